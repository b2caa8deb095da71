"""What `explain` returns."""

import os
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from jaxacts._src import internals
from jaxacts._src.rewrite.cost import Cost
from jaxacts._src.rewrite.graph import Node
from jaxacts._src.rewrite.plan import Option, Plan
from jaxacts._src.runtime.backends import has_quick_cpu_kernels

_LIBRARIES = frozenset({"jax", "jaxlib", "flax", "optax", "equinox", "haiku", "keras"})
_OWN = os.path.dirname(os.path.dirname(__file__))
# Each column's title and greatest width. With the gaps, a line has at most 120 characters.
_COLUMNS = {"Place": 22, "Times": 5, "Found": 22, "Becomes": 41, "Frees": 9, "Moves": 11}

_CHECKPOINTS = {
    "scan": ("checkpoint(body)", "it would stack what is cheap to compute again"),
    "checkpoint": ("the same, keeping sums and casts", "they are smaller than what it would keep"),
}


class Place(NamedTuple):
    """One function that was found, and what becomes of it. Its figures are estimates."""

    file: str
    line: int
    found: str
    array: str  # The dtype and shape of the result, as in "bfloat16[8, 512]".
    replacement: str | None  # None if it stays.
    reason: str
    frees: int = 0  # Bytes of a training step's scratch memory.
    moves: int = 0  # Bytes that the step reads and writes beyond the original's.
    flops: int = 0  # Of the matmuls that it adds.
    output_frees: int = 0  # How many more bytes `save="output"` would free.
    int8_frees: int = 0  # And `save="int8"`.


def size(count: float, sign: str = "") -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1000 or unit == "GiB":
            break
        count /= 1024
    return f"{count:{sign}.{3 + (abs(count) >= 999.5)}g} {unit}" if count else "0"


class Explanation(tuple[Place, ...]):
    """The places in the program's order. It prints as a table, with equal rows counted."""

    def __repr__(self) -> str:
        if not self:
            return "No activation, softmax or loss was found."
        rows = [[[title] for title in _COLUMNS]]
        for place, count in Counter(self).items():
            becomes = [place.replacement or f"stays: {place.reason}"]
            if place.flops:
                becomes.append(f"It adds matmuls of {count * place.flops / 1e9:.3g} GFLOP.")
            for save, more in (("output", place.output_frees), ("int8", place.int8_frees)):
                becomes += [f'save="{save}" would free {size(count * more)} more.'] * (more > 0)
            where = f"{os.path.basename(place.file)}:{place.line}"
            sizes = [size(count * place.frees)], [size(count * place.moves, "+")]
            rows.append([[where], [str(count)], [place.found, place.array], becomes, *sizes])
        frees, moves = (sum(getattr(place, key) for place in self) for key in ("frees", "moves"))
        rows.append([["Total"], [], [], [], [size(frees)], [size(moves, "+")]])
        lines = [
            line
            for row in rows
            for line in zip_longest(*map(_wrapped, row, _COLUMNS.values()), fillvalue="")
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _wrapped(paragraphs: list[str], width: int) -> list[str]:
    """A name that is too long for the column breaks after an underscore."""
    long = re.compile(rf"\w{{{width},}}")
    marked = (long.sub(lambda name: name[0].replace("_", "_ "), each) for each in paragraphs)
    return [line.replace("_ ", "_") for each in marked for line in textwrap.wrap(each, width)]


def _is_library(file: str) -> bool:
    folders = file.split(os.sep)[:-1]
    installed = [i for i, name in enumerate(folders[:-1]) if name.endswith("-packages")]
    is_installed = bool(installed) and folders[installed[-1] + 1] in _LIBRARIES
    is_from_source = any(
        name in _LIBRARIES and folders[i + 1] == "_src" for i, name in enumerate(folders[:-1])
    )
    is_plumbing = file.startswith((_OWN, "<frozen")) or file.endswith("contextlib.py")
    return is_installed or is_from_source or is_plumbing


def location(node: Node) -> tuple[str, int]:
    """The innermost file and line that are the user's."""
    frames = internals.frames(node.source)
    return next((frame for frame in frames if not _is_library(frame[0])), ("unknown", 0))


def _type(aval: Any) -> str:
    return f"{np.dtype(aval.dtype).name}[{', '.join(map(str, aval.shape))}]"


def _place(option: Option, cost: Cost, on_cpu: bool) -> Place:
    candidate, replacement = option.candidate, option.replacement
    start = *location(replacement.root), candidate.found, _type(candidate.outputs[0].aval)
    if option.objection:
        exception = ", except on the CPU, where our kernel is quicker" * replacement.only_on_cpu
        return Place(*start, None, option.objection + exception)
    choice = replacement.implementation
    is_swapped = choice.value == "reference" and choice.pays_on_cpu and on_cpu
    settings = {"save": candidate.save, "implementation": "cpu" if is_swapped else choice.value}
    keywords = {**candidate.keywords, **{key: value for key, value in settings.items() if value}}
    arguments = [*candidate.inputs, *(f"{key}={value!r}" for key, value in keywords.items())]
    arguments = arguments[: len(candidate.rounds) or None]
    call = f"{candidate.call}({', '.join(arguments)})".replace("'", '"')
    reason = "it keeps less" if cost.peak < 0 else "it moves less"
    reason = "its kernel was asked for" if replacement.is_demanded else reason
    flops = candidate.flops * replacement.trips
    return Place(*start, call, reason, -cost.peak, cost.moved, flops)


def _places(plan: Plan, plain: Plan) -> Iterator[tuple[list[Any], Place]]:
    """With keys for its nodes, which all plans share. `plain` has no checkpoint added."""
    entries: list[tuple[Node, list[tuple[Any, Place]]]] = []
    on_cpu = plan.around.context.may_run_on_cpu and has_quick_cpu_kernels()
    for option in (*plan.chosen, *plan.refused):
        root, nodes = option.replacement.root, option.replacement.nodes
        is_own = plain is plan or option.objection
        cost = option.cost if is_own else plain.ledger.estimate(option.candidate, nodes)
        entries.append((root, [([root, *nodes], _place(option, cost, on_cpu))]))
    for node, plans in plan.inner.items():
        others = plain.plain_plans(node)
        rows: list[tuple[Any, Place]] = [
            ([(node, key) for key in keys], p)
            for pair in zip(plans, others, strict=True)
            for keys, p in _places(*pair)
        ]
        is_leaner = plan.checkpoints(node) if node.name == "scan" else plans[0].around.context.holds
        if node.name in _CHECKPOINTS and is_leaner:
            # It is credited with what the places inside it leave over.
            new, old = plans[0].cost, others[0].original
            frees = old.peak - new.peak - sum(place.frees for _, place in rows)
            moves = new.moved - old.moved - sum(place.moves for _, place in rows)
            trips = f"{node.params['length']} trips" if node.name == "scan" else ""
            # A checkpoint that JAX itself calls has no line of the user's.
            where = location(node if trips else plans[0].graph.nodes[-1])
            place = Place(*where, node.name, trips, *_CHECKPOINTS[node.name], frees, moves)
            rows.append(([node], place))
        entries.append((node, rows))
    for _, rows in sorted(entries, key=lambda entry: entry[0].index):
        yield from rows


def explanation(plan_with: Callable[[str | None], Plan]) -> Explanation:
    """`plan_with` takes another `save`, or None for the user's."""
    plan = plan_with(None)
    pairs = list(_places(plan, plan))

    def gains(other: Plan) -> list[int]:
        others = {key: place for keys, place in _places(other, other) for key in keys}
        more = [max(others.get(keys[0], p).frees - p.frees, 0) for keys, p in pairs]
        # In a loop, what one place would gain its checkpoint may lose.
        share = min(max(plan.cost.peak - other.cost.peak, 0) / max(sum(more), 1), 1)
        return [int(share * each) for each in more]

    columns = zip(pairs, gains(plan_with("output")), gains(plan_with("int8")), strict=True)
    return Explanation(p._replace(output_frees=a, int8_frees=b) for (_, p), a, b in columns)
