"""Finds optax's cross-entropies, by comparing graphs with those that the installed optax traces."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxacts._src.loss import api
from jaxacts._src.rewrite.candidates import Candidate, pattern
from jaxacts._src.rewrite.graph import (
    IDENTITIES,
    PRODUCTS,
    SCOPES,
    Graph,
    Node,
    Value,
    between,
    configuration,
    trace,
)
from jaxacts._src.rewrite.surroundings import Surroundings, before_views, is_fused
from jaxacts._src.rewrite.views import before_widening

INTEGER_LOSS, SOFT_LOSS = "softmax_cross_entropy_with_integer_labels", "softmax_cross_entropy"
_REACH = 48  # No pattern has more nodes.
_IGNORED = frozenset({"sharding", "out_sharding"})  # Placement changes no number.
_Type = tuple[tuple[Any, ...], Any]


class _Comparison:
    """Pairs a pattern's values with a program's, from the result backwards."""

    def __init__(self) -> None:
        self.pairs: dict[Value, Value] = {}

    def same(self, known: Value, value: Value) -> bool:
        if known.constant is not None or value.constant is not None:
            return known.constant == value.constant
        while known.producer and known.producer.name in IDENTITIES:
            known = known.producer.inputs[0]
        while (copy := value.made_by(*IDENTITIES)) and len(copy.inputs) == 1:
            value = copy.inputs[0]
        if known in self.pairs:
            return self.pairs[known] is value
        if _type(known) != _type(value):
            return False
        self.pairs[known] = value
        ours, theirs = known.producer, value.producer
        if ours is None:
            return True
        if theirs is None or not _same_operation(ours, theirs):
            return False
        return ours.outputs.index(known) == theirs.outputs.index(value) and all(
            map(self.same, ours.inputs, theirs.inputs)
        )


def _type(value: Value) -> _Type:
    return getattr(value.aval, "shape", ()), getattr(value.aval, "dtype", None)


def _same_operation(ours: Node, theirs: Node) -> bool:
    pairs = ((v, theirs.params.get(key)) for key, v in ours.params.items() if key not in _IGNORED)
    is_alike = (ours.name, len(ours.inputs)) == (theirs.name, len(theirs.inputs))
    return is_alike and all(a == b or (a != a and b != b) for a, b in pairs)


@lru_cache(maxsize=256)
def _traced(
    name: str, axis: int, mapped: int, types: tuple[_Type, ...], _flags: Any
) -> Graph | None:
    """The function under `mapped` vmaps, or None if it refuses such arguments."""
    keywords = {} if axis == len(types[0][0]) - 1 else {"axis": axis - mapped}
    function = partial(getattr(sys.modules["optax"], name), **keywords)
    for _ in range(mapped):
        function = jax.vmap(function)
    try:
        return trace(function, *types)
    except (TypeError, ValueError):
        return None


def _nearby(start: Node, neighbours: Callable[[Node], Iterator[Node | None]]) -> list[Node]:
    found = [start]
    for node in found:
        if len(found) > _REACH:
            break
        for other in neighbours(node):
            if other and other not in found and other.name not in PRODUCTS | SCOPES:
                found.append(other)
    return found


def _labels(name: str, x: Value, axis: int, root: Node) -> Value | None:
    """If the root gives this loss of x. The labels have all of their axes, also under vmap."""
    kind, shape = (jnp.floating, x.shape) if name == SOFT_LOSS else (jnp.integer, root.output.shape)
    before = _nearby(root, lambda node: (v.producer for v in node.variables if v is not x))
    # Symbolic dimensions of different exports cannot be compared, so they are no key for a cache.
    make: Any = _traced.__wrapped__ if any(map(jax.export.is_symbolic_dim, x.shape)) else _traced
    for own, dtype in dict.fromkeys(_type(value) for node in before for value in node.variables):
        if dtype is not None and jnp.issubdtype(dtype, kind) and own == shape:
            for mapped in range(axis + 1):
                graph = make(name, axis, mapped, (_type(x), (own, dtype)), configuration())
                comparison = _Comparison()
                if graph and comparison.same(graph.outputs[0], root.output):
                    logits, labels = map(comparison.pairs.get, graph.inputs)
                    return labels if logits is x else None
    return None


def _compute(name: str, axis: int, x: Array, labels: Array) -> Array:
    if name == SOFT_LOSS:
        return api.softmax_cross_entropy(x, labels, axis)
    return api.indexed_loss(x, labels, axis)


@pattern("reduce_max")
def _losses(node: Node, around: Surroundings) -> Iterator[Candidate]:
    """Each starts by taking its rows' maxima. A program cannot hold one without importing optax."""
    logits, (axis, *others) = node.inputs[0], node.params["axes"] or (0, 0)
    while copy := logits.made_by(*IDENTITIES):
        logits = copy.inputs[0]
    if others or not logits.is_supported or "optax" not in sys.modules:
        return
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    after = _nearby(node, lambda n: (user for value in n.outputs for user in value.users))
    for root in reversed(after):
        name = {"sub": INTEGER_LOSS, "neg": SOFT_LOSS}.get(root.name)
        if name and root.output.shape == rows and (labels := _labels(name, logits, axis, root)):
            x = before_widening(logits)
            yield from _candidates(name, x, labels, int(axis), root.output, logits, around)


def _has_other_gradients(x: Value, y: Value, around: Surroundings) -> bool:
    """As the logits of a contrastive loss have, which is taken along both axes."""
    own = between([x], [y])
    made = (value for node in own for value in node.outputs if value.bytes >= x.bytes)
    others = (user for value in (x, *made) for user in value.users if user not in own)
    return any(not around.active.isdisjoint(user.outputs) for user in others)


def _candidates(
    name: str, x: Value, labels: Value, axis: int, y: Value, logits: Value, around: Surroundings
) -> Iterator[Candidate]:
    found, inputs = "cast, " * (x is not logits) + name, {"x": x, "labels": labels}
    if _has_other_gradients(source := before_views(x), y, around):
        yield Candidate(
            found, (y,), inputs, obstacle="XLA fuses its gradient with its logits' others"
        )
        return
    # optax's gradient scatters the labels into an array of zeros, which XLA writes and reads.
    scattered = logits.bytes if name == INTEGER_LOSS else 0
    compute, keeps = partial(_compute, name, axis), tuple(inputs.values())
    candidate = Candidate(
        found,
        (y,),
        inputs,
        compute,
        name,
        {"axis": axis},
        keeps=keeps,
        working=-scattered,
        moves=-2 * scattered,
    )
    if is_in_order := around.memory_order(x) == tuple(range(len(x.shape))):
        yield replace(candidate, is_kernel=True, working=x.bytes - scattered)
    # XLA would copy what it computes in one order and reads in another.
    is_fused_in = source.producer and is_fused(source.producer.name, source.producer.params)
    copy = 2 * x.bytes if is_fused_in and not is_in_order else 0
    yield replace(candidate, working=copy - scattered, moves=candidate.moves + x.bytes + 2 * copy)
