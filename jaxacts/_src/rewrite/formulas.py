"""Elementwise formulas of one array, multiplied out so that the order of writing does not matter.

A formula is a sum of terms. A term is a coefficient and a product of factors, and a factor is the
array itself or a primitive applied to formulas.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxacts._src.rewrite.graph import IDENTITIES, Node, Value, rule_of

_ARITHMETIC = IDENTITIES | {"add", "sub", "mul", "div", "neg", "square", "integer_pow", "pow"}
_FUNCTIONS = frozenset(
    {"erf", "erfc", "exp", "expm1", "log", "log1p", "logistic", "sqrt", "tanh", "custom_jvp_call"}
    | {"abs", "eq", "ge", "gt", "le", "lt", "max", "min", "select_n"}
)
ELEMENTWISE = _ARITHMETIC | _FUNCTIONS
_MOST_NODES, _MOST_TERMS, _HIGHEST_POWER = 20, 8, 3


class Factor(NamedTuple):
    name: str
    arguments: tuple["Formula", ...] = ()


Formula = tuple[tuple[tuple[Factor, ...], float], ...]
_X: Formula = (((Factor("x"),), 1.0),)


def _sum(terms: Any) -> Formula:
    total: defaultdict[tuple[Factor, ...], float] = defaultdict(float)
    for factors, coefficient in terms:
        total[factors] += coefficient
    return tuple(sorted(total.items()))


def _constant(number: float) -> Formula:
    return (((), number),)


def _product(first: Formula, second: Formula) -> Formula:
    return _sum((tuple(sorted(f + g)), a * b) for f, a in first for g, b in second)


def _apply(node: Node, arguments: list[Formula]) -> Formula | None:
    name, first, last = node.name, arguments[0], arguments[-1]
    number = node.inputs[-1].constant
    if name in IDENTITIES:
        return first
    if name == "add":
        return _sum(first + last)
    if name in ("sub", "neg"):
        return _sum((first if name == "sub" else ()) + _product(_constant(-1), last))
    if name in ("mul", "square"):
        return _product(first, last)
    if name == "div":
        inverse = _constant(1 / number) if number else (((Factor("1/", (last,)),), 1.0),)
        return _product(first, inverse)
    if name in ("integer_pow", "pow"):
        power: Any = node.params.get("y", number)
        if power not in range(1, _HIGHEST_POWER + 1):
            return None
        for _ in range(int(power) - 1):
            arguments[0] = _product(arguments[0], first)
        return arguments[0]
    if name == "custom_jvp_call":
        if (rule := rule_of(node)) is None:
            return None
        name = " ".join(rule)
    return (((Factor(name, tuple(arguments)),), 1.0),)


def formula(x: Value, group: Sequence[Node]) -> Formula | None:
    """What the last of these nodes computes from x."""
    known = {x: _X}
    for node in group:
        arguments = [known[v] if v.constant is None else _constant(v.constant) for v in node.inputs]
        if (result := _apply(node, arguments)) is None or len(result) > _MOST_TERMS:
            return None
        known[node.output] = result
    return known[group[-1].output]


def same(first: Formula, second: Formula, tolerance: float) -> bool:
    return len(first) == len(second) and all(
        len(f) == len(g)
        and math.isclose(a, b, rel_tol=tolerance)
        and all(_same_factor(p, q, tolerance) for p, q in zip(f, g, strict=True))
        for (f, a), (g, b) in zip(first, second, strict=True)
    )


def _same_factor(first: Factor, second: Factor, tolerance: float) -> bool:
    return (first.name, len(first.arguments)) == (second.name, len(second.arguments)) and all(
        same(a, b, tolerance) for a, b in zip(first.arguments, second.arguments, strict=True)
    )


def functions_in(group: Sequence[Node]) -> frozenset[str]:
    return _FUNCTIONS.intersection(node.name for node in group)


def groups_ending_at(root: Node) -> Iterator[tuple[Value, list[Node]]]:
    """Each array of which the root's result is an elementwise function, with the nodes between."""
    aval, frontier = root.output.aval, {root.output}
    group: list[Node] = []
    while frontier and len(group) < _MOST_NODES:
        value = max(frontier, key=lambda v: v.producer.index if v.producer else -1)
        node = value.producer
        if node is None or node.name not in ELEMENTWISE or value is not node.output:
            return
        # A derivative rule may have further results, which only that rule needs.
        if any(other.users or other.is_result for other in node.outputs[1:]):
            return
        if any(
            v.aval.shape != aval.shape or v.aval.dtype not in (aval.dtype, bool)
            for v in node.variables
        ):
            return
        group.append(node)
        frontier = (frontier - {value}) | set(node.variables)
        if len(frontier) == 1 and (x := next(iter(frontier))).aval.dtype == aval.dtype:
            yield x, group[::-1]
