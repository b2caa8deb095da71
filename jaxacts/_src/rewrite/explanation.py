"""What `explain` returns."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxacts._src.rewrite.graph import Node
from jaxacts._src.rewrite.rules import Decision

_LIBRARIES = frozenset({"jax", "jaxlib", "flax", "optax", "equinox", "haiku"})
_OWN = os.path.dirname(__file__)


class Place(NamedTuple):
    """One function that was found, and what becomes of it."""

    file: str
    line: int
    found: str
    array: str  # The dtype and shape of the result, as in "bfloat16[8, 512]".
    replacement: str | None  # None if it stays.
    reason: str


class Explanation(tuple[Place, ...]):
    """The places in the program's order. It prints as a table, with equal rows counted."""

    def __repr__(self) -> str:
        if not self:
            return "No activation, softmax or loss was found."
        rows = [("Place", "Times", "Found", "Result", "Becomes", "Why")]
        for place, count in Counter(self).items():
            where = f"{os.path.basename(place.file)}:{place.line}"
            becomes = place.replacement or "stays"
            rows.append((where, str(count), place.found, place.array, becomes, place.reason))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _is_library(file: str) -> bool:
    folders = file.split(os.sep)[:-1]
    installed = [i for i, name in enumerate(folders[:-1]) if name.endswith("-packages")]
    is_installed = bool(installed) and folders[installed[-1] + 1] in _LIBRARIES
    is_from_source = any(
        name in _LIBRARIES and folders[i + 1] == "_src" for i, name in enumerate(folders[:-1])
    )
    return is_installed or is_from_source or file.startswith((_OWN, "<frozen"))


def _location(node: Node) -> tuple[str, int]:
    traceback = (*node.callers, node.equation)[0].source_info.traceback
    frames: list[Any] = traceback.frames if traceback else []
    for frame in frames:
        if not _is_library(frame.file_name) and not frame.file_name.endswith("contextlib.py"):
            return frame.file_name, frame.line_num
    return "unknown", 0


def _call(decision: Decision) -> str:
    settings = {"save": decision.save, "implementation": decision.implementation}
    arguments = [
        *decision.arrays,
        *(f"{key}={value!r}".replace("'", '"') for key, value in decision.keywords.items()),
        *(f'{key}="{value}"' for key, value in settings.items() if value),
    ]
    return f"{decision.name}({', '.join(arguments)})"


def explanation(decisions: Iterable[Decision]) -> Explanation:
    def place(decision: Decision) -> Place:
        aval = decision.root.output.aval
        array = f"{np.dtype(aval.dtype).name}[{', '.join(map(str, aval.shape))}]"
        replacement = _call(decision) if decision.function else None
        return Place(*_location(decision.root), decision.found, array, replacement, decision.reason)

    return Explanation(map(place, decisions))
