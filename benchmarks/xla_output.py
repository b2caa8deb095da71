"""What XLA puts around jaxacts's calls in training steps compiled for an H100.

It lists the operations that only move, transpose or convert a large operand or result of a call,
counts the calls that are inside a command buffer (a CUDA graph), and tries input-output aliasing.
"""

import math
import re
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax

import jaxacts
from benchmarks import h100, memory, models, report
from examples import gpt2

_LARGE = 1 << 20
_MOVES = {"copy", "transpose", "convert", "dynamic-slice", "dynamic-update-slice"}
_FREE = {"bitcast", "get-tuple-element"}


def steps() -> dict[str, models.Step]:
    gelu = partial(jaxacts.gelu, save="output")
    return {
        "gelu MLP, unrolled": models.mlp(gelu, memory.SIZE, scan=False),
        "gelu MLP, under scan": models.mlp(gelu, memory.SIZE, scan=True),
        "SwiGLU MLP, unrolled": models.mlp(
            jaxacts.swiglu, memory.GATED_SIZE, scan=False, gated=True
        ),
        "SwiGLU MLP, under scan": models.mlp(
            jaxacts.swiglu, memory.GATED_SIZE, scan=True, gated=True
        ),
        "GPT-2 small, under scan": models.gpt2_small(gpt2.JAXACTS),
    }


def moves_beside_calls(hlo: str) -> Counter[str]:
    bodies = dict(re.findall(r"^(%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))
    pattern = r"^ *(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)$"
    nodes = {name: rest for name, *rest in re.findall(pattern, hlo, re.MULTILINE)}
    inputs = {name: re.findall(r"%[\w.-]+", node[2]) for name, node in nodes.items()}
    users: dict[str, list[str]] = {name: [] for name in nodes}
    for name in nodes:
        for operand in inputs[name]:
            users.get(operand, []).append(name)

    def is_large(shape: str) -> bool:
        sizes = re.search(r"\[([\d,]+)\]", shape)
        return sizes is not None and math.prod(map(int, sizes[1].split(","))) >= _LARGE

    def beside(name: str, edges: dict[str, list[str]]) -> set[str]:
        return {
            end for n in edges[name] for end in (beside(n, edges) if nodes[n][1] in _FREE else {n})
        }

    def moves(name: str) -> set[str]:
        shape, opcode, _, attributes = nodes[name]
        opcodes = {opcode} if is_large(shape) else set()
        if opcode == "fusion" and (called := re.search(r"calls=(%[\w.-]+)", attributes)):
            inside = re.findall(pattern, bodies[called[1]], re.MULTILINE)
            opcodes = set().union(*(moves(n) for n, *_ in inside))
        return opcodes - _FREE - {"parameter", "tuple"}

    calls = [name for name, node in nodes.items() if 'custom_call_target="jaxacts_' in node[3]]
    neighbours = {n for call in calls for edges in (inputs, users) for n in beside(call, edges)}
    return Counter(
        " + ".join(sorted(kinds)) for n in neighbours if (kinds := moves(n)) and kinds <= _MOVES
    )


def calls_in_command_buffers(step: models.Step) -> tuple[int, int, jax.stages.Compiled]:
    """How many custom calls XLA has put inside one, out of how many."""
    with tempfile.TemporaryDirectory() as folder:
        compiled = h100.compile_on_one(step.run, *step.arguments, xla_dump_to=folder)
        thunks = next(Path(folder).glob("*thunk_sequence_after_thunk_passes.txt")).read_text()
    depth, inside = None, []
    for indent, kind in re.findall(r"^( *)\d+: (\w+)", thunks, re.MULTILINE):
        if depth is not None and len(indent) <= depth:
            depth = None
        if kind == "kCommandBuffer":
            depth = len(indent)
        elif kind == "kCustomCall":
            inside.append(depth is not None)
    return sum(inside), len(inside), compiled


def aliased_scratch(step: models.Step, direction: str) -> float:
    """With each call's first result written over its last operand of the same type."""
    plain = jax.ffi.ffi_lowering

    def aliasing(target: str, **options: Any) -> Any:
        def lower(ctx: Any, *operands: Any, **attributes: Any) -> Any:
            alike = [i for i, aval in enumerate(ctx.avals_in) if aval == ctx.avals_out[0]]
            aliases = {alike[-1]: 0} if alike and direction in target else {}
            return plain(target, operand_output_aliases=aliases, **options)(
                ctx, *operands, **attributes
            )

        return lower

    jax.clear_caches()
    with mock.patch.object(jax.ffi, "ffi_lowering", aliasing):
        scratch = memory.on_h100(step)
    jax.clear_caches()
    return scratch


def main() -> None:
    update = report.parser(__doc__).parse_args().update_docs
    rows = []
    for name, step in steps().items():
        print(f"Compiling {name} with JAX {jax.__version__}...", flush=True)
        inside, total, compiled = calls_in_command_buffers(step)
        moves = sorted(moves_beside_calls(compiled.as_text() or "").items())
        scratch = [
            h100.scratch_bytes(compiled) / 2**20,
            *(aliased_scratch(step, d) for d in ("forward", "backward")),
        ]
        listed = ", ".join(f"{count} {kind}" for kind, count in moves) or "none"
        rows.append([name, listed, f"{inside} of {total}", *(f"{size:.0f}" for size in scratch)])
    header = [
        "step",
        "data moved beside the calls",
        "calls in a command buffer",
        "scratch, MiB",
        "aliased forward",
        "aliased backward",
    ]
    report.show(report.table(header, rows), "performance.md", "xla", update)


if __name__ == "__main__":
    main()
