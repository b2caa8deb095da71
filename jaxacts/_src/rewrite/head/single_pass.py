"""The statistics that a reading asks for, and the one pass over the classes that gives them all."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.loss import arguments
from jaxacts._src.loss.heads import Head, Softmax
from jaxacts._src.loss.linear import linear_summaries
from jaxacts._src.loss.summary import Summary, weighted
from jaxacts._src.lowering.sharding import explicit_shards
from jaxacts._src.rewrite.graph import Node, Value, is_float
from jaxacts._src.rewrite.head.lazy import Expression, Lazy
from jaxacts._src.runtime.dtypes import arithmetic_dtype

# Beside a whole model this many bytes are little, and wider chunks read x less often.
_SPARE = 40 * 2**20


@dataclass(eq=False)
class Matmul:
    node: Node
    side: int  # Which operand holds the weights.
    devices: int = 1  # Along the automatic mesh axes.
    is_live: bool = True  # Whether its result can get a cotangent.
    constraint: Any = None  # The program's sharding of that result.

    @classmethod
    def readings(cls, node: Node, devices: int = 1) -> list["Matmul"]:
        """Either operand may be a matrix of weights. The one with more classes comes first."""
        summed, batch = node.params["dimension_numbers"]
        is_static = all(isinstance(n, int) for value in node.inputs for n in value.shape)
        is_plain = len(summed[0]) == 1 and not any(batch) and node.output.is_supported
        if not (is_static and is_plain and all(value.is_supported for value in node.inputs)):
            return []
        found = [cls(node, side, devices) for side in (1, 0) if len(node.inputs[side].shape) == 2]
        return sorted(found, key=lambda matmul: -matmul.classes)

    @property
    def axis(self) -> int:
        """Of the classes, in the result."""
        return (len(self.node.output.shape) - 1) * self.side

    @property
    def classes(self) -> int:
        return self.node.output.shape[self.axis]

    @property
    def shards(self) -> int:
        """The devices that the logits' type or their constraint spreads the classes over."""
        explicit = explicit_shards(self.node.output.aval, self.axis)
        spec = tuple(self.constraint.spec) if self.constraint else ()
        entry = spec[self.axis] if self.axis < len(spec) else None
        names = [name for name in jax.tree.leaves(entry) if name is not jax.P.UNCONSTRAINED]
        return max(explicit, math.prod(self.constraint.mesh.shape[name] for name in names))

    @property
    def x(self) -> Value:
        return self.node.inputs[1 - self.side]

    def _summed_axis(self, side: int) -> int:
        return int(self.node.params["dimension_numbers"][0][side][0])

    def stored_weights(self) -> tuple[Value, int]:
        """Before any transposes and a cast, which would be whole copies, with their class axis."""
        value, axis = self.node.inputs[self.side], -1 - self._summed_axis(self.side)
        is_cast = False
        while node := value.made_by("transpose", *["convert_element_type"] * (not is_cast)):
            if not is_float(node.inputs[0].aval):
                break
            is_cast |= node.name != "transpose"
            axis = -3 - axis if tuple(node.params.get("permutation", ())) == (1, 0) else axis
            value = node.inputs[0]
        return value, axis

    def head(self, x: Any, weights: Any, bias: Any = None, dtypes: Any = (None, None)) -> Head:
        """Of arrays or their types. `dtypes` are the product's and the logits', if those differ."""
        summed, dtype = self._summed_axis(1 - self.side), self.node.output.aval.dtype
        if isinstance(x, Array):
            x = jnp.moveaxis(x, summed, -1)
        else:
            x = jax.ShapeDtypeStruct(
                (*x.shape[:summed], *x.shape[summed + 1 :], x.shape[summed]), x.dtype
            )
        operands = jnp.promote_types(*(value.aval.dtype for value in self.node.inputs))
        product, logits = dtypes[0] or dtype, dtypes[1] or dtypes[0] or dtype
        axis, precision = self.stored_weights()[1], self.node.params["precision"]
        return Head(
            x, weights, bias, axis, operands, product, logits, precision, self.shards, _SPARE
        )

    def constrained(self, head: Head) -> Head:
        """The operands take over the constraint, since the logits are gone."""
        if self.constraint is None:
            return head
        free, spec = jax.P.UNCONSTRAINED, list(self.constraint.spec)
        spec += [None] * (head.x.ndim - len(spec))
        classes = spec.pop(self.axis)

        def constrain(array: Array, *entries: Any) -> Array:
            return lax.with_sharding_constraint(array, self.constraint.update(spec=jax.P(*entries)))

        head = head._replace(x=constrain(head.x, *spec, free))
        entries = (free, classes) if head.class_axis == -1 else (classes, free)
        return head._replace(weights=constrain(head.weights, *entries)) if classes else head


class Projection(NamedTuple):
    matmul: Matmul
    bias: Expression = None
    dtypes: tuple[Any, Any] = (None, None)  # As for `Matmul.head`.


class Mask(NamedTuple):
    """The classes that take part: those with this flag in the vector, or else the first ones."""

    vector: Expression
    flag: bool = True
    length: int = 0  # The others are then no part of the array.


class Source(NamedTuple):
    """z = scale · cap(logits), at the classes that the mask admits."""

    projection: Projection
    mask: Mask | None = None
    softcap: float | None = None
    scale: Expression = None  # One number for each of the matmul's rows, of either sign.
    is_live: bool = True

    def top(self) -> Expression:
        return self.read(Statistic("peak", self), lambda row: row.top)

    def read(self, statistic: "Statistic", formula: Callable[[Summary], Array]) -> Expression:
        """A formula of the summary that has the statistic, with this source's cap and scale."""

        def run(found: Any) -> Array:
            numbers, scale = found
            return formula(Summary(numbers, self.softcap, scale))

        return Lazy(run, (statistic,))


class Statistic(NamedTuple):
    """A leaf of an expression. Its value is a summary's numbers, and its source's scale."""

    name: str
    source: Source
    rate: float | None = None  # None if it does not depend on the weights.
    labels: Expression = None  # For each of the matmul's rows.
    other: Source | None = None  # Whose gaps a weighted sum takes.

    def number(self) -> Expression:
        """Any gaps in it are those of z, and so have the scale."""

        def formula(row: Summary) -> Array:
            if self.name == "label_logit":
                return row.label_gap
            if self.name in ("spread", "other_gaps"):
                return row.times_scale(row[self.name])
            if self.name == "tied":
                return row.times_scale(_mean_of_ties(row["tied"], row["ties"]))
            return row[self.name]

        if self.name == "total":
            return Lazy(lambda found: found[0]["all_weights"], (self,), is_positive=True)
        if self.other:
            return Lazy(lambda found: found[0]["weighted"], (self,))
        return self.source.read(self, formula)


@jax.custom_jvp
def _mean_of_ties(tied: Array, ties: Array) -> Array:
    """It is 0, so only a derivative needs the two sums."""
    return jnp.zeros_like(tied)


_mean_of_ties.defjvp(lambda x, dx: (_mean_of_ties(*x), dx[0] / jnp.maximum(x[1], 1)))

_RAW = "peak", "label_logit", "has_label", "argmax"  # The same under any cap.
_EXTRAS = {name: [name] for name in ("spread", "other_gaps", "argmax")} | {"tied": ["tied", "ties"]}


@dataclass(eq=False)
class _Entry:
    """One softmax of the pass. What is None is still free to choose."""

    source: Source
    rate: float | None = None
    labels: Expression = None
    extras: set[str] = field(default_factory=set)

    def accepts(self, wanted: Statistic) -> bool:
        source = wanted.source._replace(is_live=self.source.is_live)
        if wanted.name in _RAW:
            source = source._replace(softcap=self.source.softcap)
        pairs = (self.rate, wanted.rate), (self.labels, wanted.labels)
        return source == self.source and all(a is None or b is None or a == b for a, b in pairs)


class Pass:
    """Serves the statistics with as few softmaxes as it can."""

    def __init__(self, statistics: Iterable[Statistic]) -> None:
        self.entries: list[_Entry] = []
        self.places: dict[Statistic, int] = {}
        wanted = sorted(statistics, key=lambda s: (s.name in _RAW, s.rate is None, s.rate != 1))
        for statistic in wanted:
            self._place(statistic)
        for statistic in wanted:
            extras = self.entries[self.places[statistic]].extras
            extras.update(_EXTRAS.get(statistic.name, ()))
            if statistic.other:
                extras |= {"total", weighted(self._place(Statistic("gaps", statistic.other)))}
        self.projections = list(dict.fromkeys(each.source.projection for each in self.entries))

    def _place(self, statistic: Statistic) -> int:
        entry = next((each for each in self.entries if each.accepts(statistic)), None)
        if entry is None:
            self.entries.append(entry := _Entry(statistic.source))
        entry.rate = entry.rate if statistic.rate is None else statistic.rate
        entry.labels = entry.labels if statistic.labels is None else statistic.labels
        return self.places.setdefault(statistic, self.entries.index(entry))

    def operands(self) -> Iterator[tuple[str, Expression]]:
        """What must be known before the pass, with a name for `explain`."""
        for index, (matmul, bias, _) in enumerate(self.projections):
            prefix = "other_" * (index > 0)
            yield from ((f"{prefix}x", matmul.x), (f"{prefix}weights", matmul.stored_weights()[0]))
            yield from [(f"{prefix}bias", bias)] * (bias is not None)
        for entry in self.entries:
            source = entry.source
            named = {"labels": entry.labels, "where": source.mask and source.mask.vector}
            named["scale"] = source.scale
            yield from ((name, each) for name, each in named.items() if each is not None)

    def run(self, evaluate: Callable[[Expression], Any]) -> dict[Statistic, Any]:
        heads = [_head(projection, evaluate) for projection in self.projections]
        rows = heads[0].x.shape[:-1]
        heads = [head._replace(x=head.x.reshape(*rows, head.x.shape[-1])) for head in heads]
        softmaxes, scales = zip(
            *(self._softmax(e, heads, evaluate) for e in self.entries), strict=True
        )
        types = jax.ShapeDtypeStruct(heads[0].shape, heads[0].logits_dtype)
        summaries = linear_summaries(heads, softmaxes, arguments.choose(None, None, types))

        def found(statistic: Statistic, place: int) -> Any:
            numbers = {**summaries[place].numbers, "all_weights": summaries[place].total}
            if statistic.other:
                other = self.places[Statistic("gaps", statistic.other)]
                scale = 1 if scales[other] is None else scales[other]
                numbers["weighted"] = numbers[weighted(other)] * scale
            return numbers, scales[place]

        return {statistic: found(statistic, place) for statistic, place in self.places.items()}

    def _softmax(
        self, entry: _Entry, heads: list[Head], evaluate: Callable[[Expression], Any]
    ) -> tuple[Softmax, Array | None]:
        """With the magnitude of its source's scale."""
        source, index = entry.source, self.projections.index(entry.source.projection)
        head = heads[index]
        rows, dtype = head.shape[:-1], arithmetic_dtype(head.logits_dtype)
        labels = jnp.int32(-1) if entry.labels is None else evaluate(entry.labels).reshape(rows)
        sign = magnitude = where = None
        if source.scale is not None:
            signed = evaluate(source.scale).reshape(rows).astype(dtype)
            magnitude = signed * (sign := jnp.where(signed < 0, -1, 1).astype(dtype))
        scale = magnitude
        if entry.rate not in (None, 1):
            scale = jnp.asarray(entry.rate, dtype) * (1 if magnitude is None else magnitude)
        if mask := source.mask:
            vector = None if mask.vector is None else evaluate(mask.vector)
            where = lax.broadcast_to_rank(admitted(mask, head.classes, vector), len(head.shape))
        extras = tuple(sorted(entry.extras))
        return Softmax(index, labels, where, source.softcap, scale, sign, extras), magnitude


def admitted(mask: Mask, classes: int, vector: Any) -> Array:
    return jnp.arange(classes) < mask.length if vector is None else vector == mask.flag


def _head(projection: Projection, evaluate: Callable[[Expression], Any]) -> Head:
    matmul, bias, dtypes = projection
    operands = evaluate(matmul.x), evaluate(matmul.stored_weights()[0])
    x, weights = operands if matmul.is_live else lax.stop_gradient(operands)
    head = matmul.head(
        jnp.asarray(x), jnp.asarray(weights), None if bias is None else evaluate(bias), dtypes
    )
    return matmul.constrained(head)
