"""Small arrays that are described now, and computed only if the head is replaced.

An expression is a Python or NumPy number, a graph's value, a `Lazy`, or a leaf that the caller
supplies. Numbers are folded at once, so that the reader can see what is 0 or 1.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src import internals
from jaxacts._src.core.arguments import strongly_typed
from jaxacts._src.lowering.sharding import partitions, shard_like
from jaxacts._src.rewrite.graph import Value
from jaxacts._src.rewrite.replacement import conformed

Expression = Any

_DECIDING = {"logical_and": False, "logical_or": True}
# A number past this is a mask, and its cotangent may overflow when summed over the classes.
_HUGE = 1e25


@dataclass(eq=False, frozen=True)
class Lazy:
    function: Callable[..., Any]
    operands: tuple[Expression, ...]
    is_positive: bool = False

    @cached_property
    def may_hide(self) -> bool:
        """Whether a 0 in it may stand for a `where`, or for weights that have underflowed."""
        inner = (getattr(each, "may_hide", False) for each in self.operands)
        return self.function in (jnp.where, jnp.exp) or any(inner)


def lazy(function: Callable[..., Any], *operands: Expression) -> Lazy:
    return Lazy(function, operands)


def is_number(expression: Expression) -> bool:
    return isinstance(expression, int | float | np.generic)


def equals(expression: Expression, number: float) -> bool:
    return is_number(expression) and bool(expression == number)


def is_positive(expression: Expression) -> bool:
    return bool(expression > 0 if is_number(expression) else getattr(expression, "is_positive", 0))


def apply(name: str, *operands: Expression) -> Expression:
    """The function of this name in NumPy and jax.numpy."""
    if all(map(is_number, operands)):
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np, name)(*operands)).item()
    if name in _DECIDING and any(equals(each, _DECIDING[name]) for each in operands):
        return _DECIDING[name]
    keeps_sign = name in ("add", "multiply", "divide") and all(map(is_positive, operands))
    return Lazy(getattr(jnp, name), operands, keeps_sign or name == "exp")


def rearranged(function: Callable[..., Any], expression: Expression) -> Expression:
    """For a function that leaves a number as it is, such as a reshape."""
    if is_number(expression):
        return expression
    return Lazy(function, (expression,), is_positive(expression))


stopped = partial(rearranged, lax.stop_gradient)


def add(*terms: Expression) -> Expression:
    total: Expression = 0.0
    for term in terms:
        total = (
            term if equals(total, 0) else total if equals(term, 0) else apply("add", total, term)
        )
    return total


def subtract(a: Expression, b: Expression) -> Expression:
    """At the label, w − w · one_hot is 0 and gives w no cotangents that would have to cancel."""
    return 0.0 if a is b else add(a, multiply(-1.0, b))


def multiply(a: Expression, b: Expression) -> Expression:
    if equals(a, 0) or equals(b, 0):
        return 0.0
    return b if equals(a, 1) else a if equals(b, 1) else apply("multiply", a, b)


def weigh(weight: Expression, value: Expression) -> Expression:
    """Their product, but a weight of 0 hides a value that is not finite, from the gradient too."""
    if is_number(weight) or (is_number(value) and abs(value) < _HUGE):
        return multiply(weight, value)
    function = partial(_weigh, _HUGE if getattr(weight, "may_hide", False) else np.inf)
    return Lazy(function, (weight, value), is_positive(weight) and is_positive(value))


def _weigh(limit: float, weight: Any, value: Any) -> Array:
    return weight * jnp.where((weight == 0) & ~(jnp.abs(value) < limit), 0, value)


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    if is_number(condition):
        return a if condition else b
    return a if is_number(a) and equals(b, a) else lazy(jnp.where, condition, a, b)


def as_type(array: Any, aval: Any) -> Any:
    array = jnp.asarray(array)
    return conformed(array if aval.weak_type else strongly_typed(array), aval)


def _sharded_alike(arrays: list[Any]) -> list[Any]:
    """On explicit axes, labels may be replicated where the rows are split, or the reverse."""
    split = {a.shape: a for a in arrays if isinstance(a, Array) and any(partitions(jax.typeof(a)))}
    return [
        shard_like(a, split[a.shape], range(a.ndim))
        if isinstance(a, Array) and a.shape in split and not any(partitions(jax.typeof(a)))
        else a
        for a in arrays
    ]


@dataclass
class Program:
    """Says which of a graph's values are computed, and how. The others are leaves."""

    definitions: dict[Value, Expression] = field(default_factory=dict)
    replayed: set[Value] = field(default_factory=set)  # By their own nodes.

    def operands(self, expression: Expression) -> Iterable[Expression]:
        if isinstance(expression, Lazy):
            return expression.operands
        if not isinstance(expression, Value):
            return ()
        if expression in self.definitions:
            return [self.definitions[expression]]
        is_replayed = expression.producer and expression in self.replayed
        return expression.producer.inputs if expression.producer and is_replayed else ()

    def walk(self, roots: Iterable[Expression]) -> Iterator[Expression]:
        """Each expression that these need, once, but for numbers and literals."""
        seen, waiting = set(), list(roots)[::-1]
        while waiting:
            each = waiting.pop()
            if not (is_number(each) or getattr(each, "literal", None) or each in seen):
                seen.add(each)
                yield each
                waiting += self.operands(each)

    def evaluate(self, expression: Expression, known: dict[Any, Any]) -> Any:
        """`known` holds the leaves, and gains what is computed."""
        if is_number(expression):
            return expression
        if isinstance(expression, Value) and expression.literal is not None:
            return expression.literal.val
        if expression not in known:
            arrays = [self.evaluate(each, known) for each in self.operands(expression)]
            if isinstance(expression, Lazy):
                known[expression] = expression.function(*_sharded_alike(arrays))
            elif expression in self.definitions:
                known[expression] = as_type(arrays[0], expression.aval)
            else:
                node = expression.producer
                known.update(zip(node.outputs, internals.bind(node.equation, arrays), strict=True))
        return known[expression]
