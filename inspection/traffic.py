"""Counts the kernels of a compiled GPU program, and the bytes that they read and write.

Activation kernels are bound by memory, so with no GPU this is the nearest thing to a timing. It is
only a model: it knows nothing of caches, arithmetic or the gaps between launches. A slice counts at
its own size. But it counts all of the gate that a gated unit keeps in place, of which our kernel
writes almost nothing.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax

from inspection.hlo import Computation, Instruction, parse

_FREE = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "fusion-done"}
_SLICES, _UPDATE = ("slice", "dynamic-slice"), "dynamic-update-slice"


class Traffic(NamedTuple):
    kernels: int
    mebibytes: float


def _read(computation: Computation, name: str, users: Iterable[tuple[str, Instruction]]) -> int:
    """The bytes that these instructions read of an array."""
    whole = computation[name].size

    def part(label: str, user: Instruction) -> int:
        if user.opcode == "bitcast" and label != next(reversed(computation)):
            return _read(computation, label, computation.items())
        if user.operands[0] != name or user.opcode not in (*_SLICES, _UPDATE):
            return whole
        return user.size * (user.opcode in _SLICES)

    return min(whole, sum(part(label, user) for label, user in users if name in user.operands))


def _untouched(computation: Computation, instruction: Instruction) -> int:
    """The bytes of a loop's stacked array that an update in place does not write."""
    if instruction.opcode != _UPDATE:
        return 0
    return instruction.size - computation[instruction.operands[1]].size


def _kernel_bytes(
    program: dict[str, Computation], computation: Computation, kernel: Instruction
) -> int:
    if kernel.opcode.endswith("-done"):
        return 0
    if kernel.opcode == "async-start":  # Its type lists its operands too.
        return kernel.size
    if kernel.opcode not in ("fusion", "fusion-start"):
        read = sum(_read(computation, name, [("", kernel)]) for name in set(kernel.operands))
        return read + kernel.size - _untouched(computation, kernel)
    fused = program[kernel.callee]
    parameters = (name for name, each in fused.items() if each.opcode == "parameter")
    read = sum(_read(fused, name, fused.items()) for name in parameters)
    # The last instruction is the result. An asynchronous fusion's own type also has its operands.
    written = next(reversed(fused.values())).size
    return read + written - sum(_untouched(fused, each) for each in fused.values())


def _executed(
    program: dict[str, Computation], name: str = "ENTRY", times: int = 1
) -> Iterator[tuple[int, Computation, Instruction]]:
    """Each instruction that does work, with how often it runs and where it stands."""
    for each in program[name].values():
        if each.opcode == "while":
            trips = int(each.attribute(r'"known_trip_count":\{"n":"(\d+)"'))
            yield from _executed(program, each.callee, times * trips)
        elif each.opcode not in _FREE:
            yield times, program[name], each


def traffic(compiled: jax.stages.Compiled) -> Traffic:
    """A loop's body counts once for each iteration."""
    program = parse(compiled.as_text() or "")
    kernels = [(n, _kernel_bytes(program, at, each)) for n, at, each in _executed(program)]
    return Traffic(sum(n for n, _ in kernels), sum(n * size for n, size in kernels) / 2**20)


def exchanged(compiled: jax.stages.Compiled) -> float:
    """The MiB of the whole arrays that are gathered or scattered. An all-reduce does both."""
    program = parse(compiled.as_text() or "")

    def size(computation: Computation, each: Instruction) -> int:
        if each.opcode == "async-start":
            return sum(size(*inner[1:]) for inner in _executed(program, each.callee))
        if re.fullmatch("(all-reduce|reduce-scatter|all-to-all)(-start)?", each.opcode):
            read = sum(computation[operand].size for operand in each.operands)
            return read * (2 if "all-reduce" in each.opcode else 1)
        return each.size if each.opcode in ("all-gather", "all-gather-done") else 0

    return sum(times * size(at, each) for times, at, each in _executed(program)) / 2**20
