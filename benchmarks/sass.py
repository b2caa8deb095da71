"""Parses the sm_90 machine code of the installed kernels."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

from jaxacts._src.runtime.backends import BACKENDS

TYPES = {"__nv_bfloat16": 2, "__half": 2, "float": 4, "double": 8}


class Instruction(NamedTuple):
    address: int
    conditional: bool
    opcode: str
    target: int | None


class Kernel(NamedTuple):
    function: str  # The functor, such as "GeluTanh".
    kind: str  # The pass, such as "Biased BackwardFromMask".
    type: str
    is_elementwise: bool
    per_element: float
    loads: list[int]  # Their widths in bytes on the main path, masks and columns aside.
    stores: list[int]
    registers: int
    stack_bytes: int  # Spills, or the scratch array of sin and cos.
    uses_double: bool


def _cuobjdump(*options: str) -> str:
    folders = os.pathsep.join(
        [str(Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")), os.environ["PATH"]]
    )
    tool, module = shutil.which("cuobjdump", path=folders), BACKENDS["cuda"].module
    if tool is None or module is None:
        raise RuntimeError(
            BACKENDS["cuda"].load_problem
            or "install nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm"
        )
    command = [tool, *options, "-arch", "sm_90", str(module.__file__)]
    text = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | {"PATH": folders}
    ).stdout
    return subprocess.run(
        ["c++filt"], input=text, capture_output=True, text=True, check=True
    ).stdout


def _parse(listing: str) -> list[Instruction]:
    lines = re.findall(r"/\*([0-9a-f]+)\*/ +(@\S+ +)?(\S+?)(?: ([^;]*))?;", listing)
    return [
        Instruction(
            int(address, 16),
            bool(guard) or "P" in rest,
            opcode,
            int(rest.split()[-1], 16) if opcode.startswith("BRA") else None,
        )
        for address, guard, opcode, rest in lines
    ]


def _width(instruction: Instruction) -> int:
    bits = re.search(r"\.[US]?(8|16|64|128)\b", instruction.opcode)
    return int(bits[1]) // 8 if bits else 4


def _main_path(code: list[Instruction]) -> list[Instruction]:
    """The kernel's first branch chooses between packs and singles."""
    fork = next(index for index, each in enumerate(code) if each.target is not None)
    landing = next(index for index, each in enumerate(code) if each.address == code[fork].target)

    def until_exit(start: int) -> list[Instruction]:
        end = next(
            i
            for i in range(start, len(code))
            if code[i].opcode == "EXIT" and not code[i].conditional
        )
        return code[start : end + 1]

    def widest_store(path: list[Instruction]) -> int:
        return max((_width(each) for each in path if each.opcode.startswith("STG")), default=0)

    path = max(until_exit(fork + 1), until_exit(landing), key=widest_store)
    for branch in path:
        if branch.target is not None and branch.target < branch.address:
            loop = [each for each in path if branch.target <= each.address <= branch.address]
            if widest_store(loop):
                return loop
    return code[: fork + 1] + path


def _describe(name: str, code: list[Instruction], registers: int, stack_bytes: int) -> Kernel:
    launcher, *words = re.findall(r"\w+", name.replace("jaxacts::", "").split(">(")[0])[1:]
    type_ = [word for word in words if word in TYPES][-1]
    names = [word for word in words if word not in TYPES and word[0].isalpha()]
    is_elementwise = launcher == "Elementwise"
    path = _main_path(code) if is_elementwise else code
    loads, stores = (
        [w for each in path if each.opcode.startswith(opcode) and (w := _width(each)) > 1]
        for opcode in ("LDG", "STG")
    )
    if is_elementwise:
        function, kind = names[-1], " ".join(names[:-1])
        elements = sum(stores) // TYPES[type_] // (2 if "GatedBackward" in kind else 1)
        per_element = len(path) / elements
    else:
        # Of Rows<Pass<T, settings...>, S, Layout<S>> and MergePieces<Pass<T, settings...>, S>.
        has_layout = launcher == "Rows"
        settings, layout = (words[2:-3], names[-1:]) if has_layout else (words[2:-1], [])
        function, kind, per_element = names[0], " ".join([launcher, *settings, *layout]), len(path)
    uses_double = any(re.match(r"D(FMA|ADD|MUL|SETP)|.*F64", each.opcode) for each in code)
    return Kernel(
        function,
        kind,
        type_,
        is_elementwise,
        per_element,
        loads,
        stores,
        registers,
        stack_bytes,
        uses_double,
    )


def read_kernels() -> list[Kernel]:
    usage = {
        name: (int(registers), int(stack))
        for name, registers, stack in re.findall(
            r"Function (.*):\n *REG:(\d+) STACK:(\d+)", _cuobjdump("-res-usage")
        )
    }
    if not usage:
        raise RuntimeError("the installed kernels have no sm_90 code: reinstall with CUDAARCHS=90")
    listings = (part.split("\n", 1) for part in _cuobjdump("-sass").split("Function : ")[1:])
    kernels = (_describe(name, _parse(listing), *usage[name]) for name, listing in listings)
    return sorted(
        kernels,
        key=lambda kernel: (not kernel.is_elementwise, kernel.type, kernel.function, kernel.kind),
    )
