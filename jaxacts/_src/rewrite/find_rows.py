"""Finds softmaxes and losses, by comparing graphs with those that JAX and optax trace."""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

from jaxacts._src.rewrite.graph import (
    IDENTITIES,
    PRODUCTS,
    SCOPES,
    Graph,
    Node,
    Value,
    graph_of,
    is_jaxpr,
    rule_of,
)
from jaxacts._src.rewrite.match import Match, configuration, is_supported, trace

INTEGER_LOSS, SOFT_LOSS = "softmax_cross_entropy_with_integer_labels", "softmax_cross_entropy"
_REACH = 48  # No pattern has more nodes.
# Placement changes no number, and `rule_of` stands for a rule.
_IGNORED = frozenset({"sharding", "out_sharding", "jvp_jaxpr_fun"})
_Type = tuple[tuple[Any, ...], Any]


class _Comparison:
    """Pairs a pattern's values with a program's, from the result backwards."""

    def __init__(self) -> None:
        self.pairs: dict[Value, Value] = {}
        self.group: set[Node] = set()

    def same(self, pattern: Value, value: Value) -> bool:
        if pattern.constant is not None or value.constant is not None:
            return pattern.constant == value.constant
        while pattern.producer and pattern.producer.name in IDENTITIES:
            pattern = pattern.producer.inputs[0]
        while (copy := value.made_by(*IDENTITIES)) and len(copy.inputs) == 1:
            if pattern.producer:
                self.group.add(copy)
            value = copy.inputs[0]
        if pattern in self.pairs:
            return self.pairs[pattern] is value
        if _type(pattern) != _type(value):
            return False
        self.pairs[pattern] = value
        ours, theirs = pattern.producer, value.producer
        if ours is None:
            return True
        if theirs is None or not _same_operation(ours, theirs):
            return False
        self.group.add(theirs)
        return ours.outputs.index(pattern) == theirs.outputs.index(value) and all(
            map(self.same, ours.inputs, theirs.inputs)
        )


def _type(value: Value) -> _Type:
    return getattr(value.aval, "shape", ()), getattr(value.aval, "dtype", None)


def _same_operation(ours: Node, theirs: Node) -> bool:
    if (ours.name, len(ours.inputs)) != (theirs.name, len(theirs.inputs)):
        return False
    if ours.name == "custom_jvp_call" and (rule_of(ours) or ()) != rule_of(theirs):
        return False
    return all(
        key in _IGNORED or _same_parameter(value, theirs.params.get(key))
        for key, value in ours.params.items()
    )


def _same_parameter(ours: Any, theirs: Any) -> bool:
    if not (is_jaxpr(ours) and is_jaxpr(theirs)):
        return bool(ours == theirs) or bool(ours != ours and theirs != theirs)
    pattern, body, comparison = graph_of(ours), graph_of(theirs), _Comparison()
    comparison.pairs.update(zip(pattern.inputs, body.inputs, strict=False))
    return len(pattern.outputs) == len(body.outputs) and all(
        map(comparison.same, pattern.outputs, body.outputs)
    )


def _function(name: str) -> Callable[..., Any] | None:
    """A program cannot hold optax's losses unless its author has imported optax."""
    library = sys.modules.get("optax") if name in (INTEGER_LOSS, SOFT_LOSS) else jax.nn
    return getattr(library, name, None)


@lru_cache(maxsize=256)
def _pattern(
    name: str, axes: tuple[int, ...], mapped: int, types: tuple[_Type, ...], _flags: Any
) -> Graph | None:
    """The function under `mapped` vmaps, or None if it refuses such arguments."""
    plain: Any = _function(name)
    inner = tuple(axis - mapped for axis in axes)
    axis = inner[0] if len(inner) == 1 else inner

    def function(x: Any, *others: Any) -> Any:
        if name in (INTEGER_LOSS, SOFT_LOSS):
            return plain(x, *others, **({} if inner == (x.ndim - 1,) else {"axis": axis}))
        return plain(x, axis, *others)

    for _ in range(mapped):
        function = jax.vmap(function)
    try:
        return trace(function, *types)
    except (TypeError, ValueError):
        return None


@lru_cache
def _last_primitives(name: str, _flags: Any) -> set[str]:
    """Spares most candidates the tracing of a pattern."""
    x = (2, 3), jnp.float32
    calls: dict[str, Any] = {INTEGER_LOSS: [(x, ((2,), jnp.int32))], SOFT_LOSS: [(x, x)]}
    patterns = (
        _pattern(name, (1,), 0, types, _flags)
        for types in calls.get(name, [(x,), (x, ((2, 3), jnp.bool_))])
    )
    return {pattern.nodes[-1].name for pattern in patterns if pattern}


def _reduced_axes(node: Node) -> tuple[int, ...] | None:
    """Every pattern starts by taking its rows' maxima, perhaps under a rule of JAX's."""
    if node.name == "custom_jvp_call":
        body = graph_of(node.params["call_jaxpr"]).nodes
        node = next((inner for inner in body if inner.name == "reduce_max"), node)
    return tuple(map(int, node.params["axes"])) if node.name == "reduce_max" else None


def _nearby(start: Node, neighbours: Callable[[Node], Iterator[Node | None]]) -> list[Node]:
    found = [start]
    for node in found:
        if len(found) > _REACH:
            break
        for other in neighbours(node):
            if other and other not in found and other.name not in PRODUCTS | SCOPES:
                found.append(other)
    return found


def _second_arguments(name: str, x: Value, root: Node) -> Iterator[tuple[_Type, ...]]:
    """The types that the labels or the mask may have, judging by what the root depends on."""
    if name not in (INTEGER_LOSS, SOFT_LOSS):
        yield ()
    before = _nearby(root, lambda node: (v.producer for v in node.variables if v is not x))
    kind = {INTEGER_LOSS: jnp.integer, SOFT_LOSS: jnp.floating}.get(name, jnp.bool_)
    shape = {INTEGER_LOSS: root.output.aval.shape, SOFT_LOSS: x.aval.shape}.get(name)
    for own, dtype in dict.fromkeys(_type(value) for node in before for value in node.variables):
        if dtype is not None and jnp.issubdtype(dtype, kind) and shape in (None, own):
            yield ((own, dtype),)


def _match(name: str, x: Value, axes: tuple[int, ...], root: Node) -> Match | None:
    is_loss = name in (INTEGER_LOSS, SOFT_LOSS)
    # Symbolic dimensions of different exports cannot be compared, so they are no key for a cache.
    is_symbolic = any(map(jax.export.is_symbolic_dim, x.aval.shape))
    make: Any = _pattern.__wrapped__ if is_symbolic else _pattern
    for others in _second_arguments(name, x, root):
        for mapped in range(min(axes) + 1):
            pattern = make(name, axes, mapped, (_type(x), *others), configuration())
            comparison = _Comparison()
            if pattern is None or not comparison.same(pattern.outputs[0], root.output):
                continue
            found = [comparison.pairs.get(value) for value in pattern.inputs]
            if None not in found:
                arrays: Any = dict(zip(["x", "labels" if is_loss else "where"], found))  # noqa: B905
                keywords = {"axis": axes[0] if len(axes) == 1 else axes}
                kind: Any = "loss" if is_loss else "softmax"
                group = list(comparison.group)
                return Match(kind, name, arrays.pop("x"), root, group, keywords, arrays)
    return None


def rows_from(node: Node) -> Iterator[Match]:
    """The losses and then the softmaxes in which this node takes the maxima."""
    if not (axes := _reduced_axes(node)):
        return
    after = _nearby(node, lambda n: (user for value in n.outputs for user in value.users))
    for x in filter(is_supported, node.variables):
        shape = x.aval.shape
        rows = tuple(n for axis, n in enumerate(shape) if axis not in axes)
        for name in (INTEGER_LOSS, SOFT_LOSS, "softmax", "log_softmax"):
            is_loss = name in (INTEGER_LOSS, SOFT_LOSS)
            if _function(name) is None or max(axes) >= len(shape):
                continue
            last = _last_primitives(name, configuration())
            for root in reversed(after):
                fits = root.name in last and _type(root.output)[0] == (rows if is_loss else shape)
                if fits and (match := _match(name, x, axes, root)):
                    yield match
