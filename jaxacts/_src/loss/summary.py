"""A softmax as a few numbers for each row, and how those of a row's parts are merged.

Beside the numbers of statistics.py, a summary may have these. Only XLA computes them.

| Name | Holds |
| --- | --- |
| total | The sum of all the weights. |
| other_gaps | The spread without the label's part. |
| weighted_N | The sum of weight · gap, with the gaps of the N-th softmax of the same pass. |
| argmax | The first class at the peak. |
| ties | How many classes are at the peak. |
| tied | The sum of their gaps. It is 0, but its derivative is that of a maximum. |
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxacts._src.core.operation import Arrays
from jaxacts._src.loss.statistics import EVEN_TARGET, gap, product, scaled


def weighted(other: int) -> str:
    return f"weighted_{other}"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Summary:
    """Of softmax(scale · z). It is indexed by a number's name."""

    numbers: Arrays
    softcap: float | None = dataclasses.field(default=None, metadata={"static": True})
    scale: Array | None = None

    def __getitem__(self, name: str) -> Array:
        return self.numbers[name]

    def holding(self, numbers: Arrays) -> Self:
        return dataclasses.replace(self, numbers=numbers)

    def only(self, *names: str) -> Self:
        """With the peak. A number that is left out gets no cotangent, not even a zero."""
        return self.holding({name: self[name] for name in ("peak", *names)})

    def times_scale(self, z: Array) -> Array:
        return z if self.scale is None else self.scale * z

    @property
    def top(self) -> Array:
        """scale · z at the peak."""
        peak, cap = self["peak"], self.softcap
        return self.times_scale(peak if cap is None else cap * jnp.tanh(peak / cap))

    @property
    def label_gap(self) -> Array:
        return self.times_scale(gap(self["label_logit"], self["peak"], self.softcap))

    @property
    def total(self) -> Array:
        if "total" in self.numbers or "has_label" not in self.numbers:
            return self["total" if "total" in self.numbers else "others"]
        label_gap = scaled(gap(self["label_logit"], self["peak"], self.softcap), self.scale)
        return self["others"] + jnp.exp(jnp.where(self["has_label"] > 0, label_gap, -jnp.inf))


class Reduction(NamedTuple):
    """Over parts that lie along an axis, or on several devices."""

    highest: Callable[[Array], Array] = lambda array: array
    add: Callable[[Array], Array] = lambda array: array
    multiply: Callable[[Array, Array], Array] = jnp.multiply


_NO_REDUCTION = Reduction()


def merge(
    parts: Sequence[Sequence[Summary]], reduction: Reduction = _NO_REDUCTION
) -> list[Summary]:
    """Merges the listed parts, each of which has every softmax of a pass, and then reduces them."""
    softmaxes = list(zip(*parts, strict=True))
    peaks = [
        reduction.highest(functools.reduce(jnp.maximum, (part["peak"] for part in each)))
        for each in softmaxes
    ]

    def combined(name: str, arrays: list[Array]) -> Array:
        if name == "argmax":
            return -reduction.highest(-functools.reduce(jnp.minimum, arrays))
        return reduction.add(functools.reduce(jnp.add, arrays))

    rebased = zip(*(_rebased(part, peaks, reduction.multiply) for part in parts), strict=True)
    return [
        first.holding({"peak": peak} | {n: combined(n, [r[n] for r in each]) for n in each[0]})
        for first, peak, each in zip(parts[0], peaks, rebased, strict=True)
    ]


def _rebased(part: Sequence[Summary], peaks: Sequence[Array], multiply: Any) -> list[Arrays]:
    """Every number but the peak, relative to higher peaks."""
    shifts = [
        gap(jnp.minimum(own["peak"], jnp.finfo(peak.dtype).max), peak, own.softcap)
        for own, peak in zip(part, peaks, strict=True)
    ]
    sources = {weighted(other): shift for other, shift in enumerate(shifts)}

    def number(name: str, own: Summary, peak: Array, shift: Array) -> Array:
        factor = jnp.exp(scaled(shift, own.scale))
        if name in ("others", "total"):
            return multiply(factor, own[name])
        if name in sources:
            moved = own[name] + product(own["total"], sources[name])
            return multiply(factor, jnp.where(factor == 0, 0, moved))
        if name == "spread":
            return own[name] + product(own["mass"], shift)
        if name == "other_gaps":
            return own[name] + product(own["mass"] - EVEN_TARGET * own["has_label"], shift)
        if name in ("argmax", "ties", "tied"):
            behind = jnp.iinfo(jnp.int32).max if name == "argmax" else 0
            return jnp.where(own["peak"] == peak, own[name], behind)
        return own[name]

    return [
        {name: number(name, own, peak, shift) for name in own.numbers if name != "peak"}
        for own, peak, shift in zip(part, peaks, shifts, strict=True)
    ]


def merge_along(parts: Sequence[Summary], axes: tuple[int, ...]) -> list[Summary]:
    """The axes count from the end. A scale must have length 1 along them."""

    def highest(array: Array) -> Array:
        is_float = jnp.issubdtype(array.dtype, jnp.floating)
        lowest = (jnp.finfo if is_float else jnp.iinfo)(array.dtype).min
        return jnp.max(array, axes, keepdims=True, initial=lowest)

    merged = merge(
        [parts], Reduction(highest, functools.partial(jnp.sum, axis=axes, keepdims=True))
    )
    return jax.tree.map(functools.partial(jnp.squeeze, axis=axes), merged)
