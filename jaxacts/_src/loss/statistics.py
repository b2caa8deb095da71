"""The few numbers to which a row of logits is reduced, in jax.numpy.

This is the twin of ops/logit_statistics.h. Below, z is a logit after any soft cap, a gap is z less
its value at the row's peak, and a weight is exp(gap), or with a scale exp(scale · gap).

| Name | Holds |
| --- | --- |
| peak | The largest logit. The others are relative to it, so it has no derivative. |
| others | The sum of the weights without the label's, which would round it away. |
| spread | The sum of target · gap. |
| mass | The sum of the targets. |
| label_logit | 0 if the label is not among these classes. |
| has_label | 1 if it is, and `where` admits it. |
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.activations.derivatives import clip, logistic_pair
from jaxacts._src.core.operation import Arrays
from jaxacts._src.runtime.dtypes import widen
from jaxacts._src.softmax.reference import difference, keep

# With integer labels, every admitted class has this target: kEvenTarget.
EVEN_TARGET = 2.0**-32
# A gap below this has no weight at any reasonable scale, and its products do not overflow.
_FAR = -1e30


def rounded(logits: Array) -> Array:
    """Widened, with no more digits than their dtype has.

    XLA may skip a cast to 16 bits and back, and may do so in one pass only. The peak that the
    forward pass keeps would then belong to other logits than the backward pass sees.
    """
    wide = widen(logits)
    if wide.dtype == logits.dtype:
        return wide
    return _with_digits(wide, jnp.finfo(logits.dtype).nmant)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _with_digits(x: Array, digits: int) -> Array:
    return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, digits)


_with_digits.defjvp(lambda digits, x, dx: (_with_digits(x[0], digits), dx[0]))


def product(weight: Array, value: Array) -> Array:
    """0 for a weight of 0, whatever the value."""
    return weight * jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)


def gap(x: Array, peak: Array, softcap: float | None) -> Array:
    if softcap is None:
        return difference(x, jnp.minimum(peak, jnp.finfo(peak.dtype).max))
    return _capped_gap(x, peak, softcap)


def scaled(gaps: Array, scale: Array | None) -> Array:
    """For an exponent. The derivative by the scale stays finite at a gap of −inf."""
    return gaps if scale is None else scale * jnp.where(gaps < _FAR, _FAR, gaps)


def _cap_slope(x: Array, softcap: float) -> Array:
    rising, falling = logistic_pair(x * (2 / softcap))
    return 4 * rising * falling


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _capped_gap(x: Array, peak: Array, softcap: float) -> Array:
    """As in ops/logit_cap.h, which explains it."""
    far, rate = 20 * softcap, 2 / softcap
    top = clip(peak, -far, far)
    p, q = logistic_pair(top * rate)
    exponent = difference(clip(x, -far, far), top) * rate
    return jnp.expm1(exponent) * (1 / (q + p * jnp.exp(exponent))) * (2 * softcap * p * q)


@_capped_gap.defjvp
def _capped_gap_jvp(
    softcap: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The peak is a constant."""
    return _capped_gap(*primals, softcap), _cap_slope(primals[0], softcap) * tangents[0]


class Rows(NamedTuple):
    """Logits with integer labels or with targets. The labels and the scale lack the class axis."""

    logits: Array
    labels: Array | None
    targets: Array | None
    where: Array | None
    axis: int
    softcap: float | None
    scale: Array | None = None  # Not negative. The kernels take none.

    @classmethod
    def named(cls, arrays: Mapping[str, Array], axis: int, softcap: float | None) -> Self:
        labels, targets, where = map(arrays.get, ("labels", "targets", "where"))
        return cls(arrays["logits"], labels, targets, where, axis, softcap)

    def _spread(self, per_row: Array) -> Array:
        return jnp.expand_dims(per_row, self.axis)

    def classes(self) -> Array:
        """Each logit's position in its row."""
        shape, sharding = self.logits.shape, jax.typeof(self.logits).sharding
        explicit = sharding if any(sharding.spec) else None
        return lax.broadcasted_iota(jnp.int32, shape, self.axis % len(shape), out_sharding=explicit)

    def at_label(self, if_label: Array | float, otherwise: Array | float) -> Array:
        if self.labels is None:
            return jnp.asarray(otherwise)
        return jnp.where(self.classes() == self._spread(self.labels), if_label, otherwise)

    def _targets(self) -> Array:
        x = widen(self.logits)
        if self.targets is None:
            return keep(self.where, jnp.full_like(x, EVEN_TARGET))
        return keep(self.where, self.targets.astype(x.dtype))

    def peak(self) -> Array:
        """As in the kernels, a NaN shows in the sums and not in the peak."""
        x = rounded(lax.stop_gradient(self.logits))
        candidates = keep(self.where, jnp.where(jnp.isnan(x), -jnp.inf, x), -jnp.inf)
        return jnp.max(candidates, self.axis, initial=jnp.finfo(x.dtype).min)

    def leads(self, peak: Array) -> Array:
        return keep(self.where, rounded(self.logits) == self._spread(peak), False)

    def gaps(self, peak: Array) -> Array:
        """0 where excluded, so that nothing there reaches a derivative."""
        x, peak = rounded(self.logits), self._spread(lax.stop_gradient(peak))
        return gap(x if self.where is None else jnp.where(self.where, x, peak), peak, self.softcap)

    def weights(self, gaps: Array) -> Array:
        scale = None if self.scale is None else self._spread(self.scale)
        return keep(self.where, jnp.exp(scaled(gaps, scale)))

    def sums(self, peak: Array) -> dict[str, Array]:
        """Every number but the peak. JAX can differentiate them."""
        x, gaps, targets = rounded(self.logits), self.gaps(peak), self._targets()
        summands = {
            "others": self.at_label(0, self.weights(gaps)),
            "spread": product(targets, gaps),
            "mass": targets,
        }
        if self.labels is not None:
            summands["label_logit"] = self.at_label(x, 0.0)
            summands["has_label"] = self.at_label(keep(self.where, jnp.ones_like(x)), 0.0)
        return {name: each.sum(self.axis).astype(x.dtype) for name, each in summands.items()}

    def gathered_at_label(self) -> dict[str, Array]:
        """The two of `sums` that have one term."""
        assert self.labels is not None
        labels = self._spread(self.labels)

        def picked(array: Array) -> Array:
            index = jnp.clip(labels, 0, array.shape[self.axis] - 1)
            return jnp.take_along_axis(array, index, self.axis, mode="promise_in_bounds")

        x = rounded(picked(self.logits))
        ones = keep(None if self.where is None else picked(self.where), jnp.ones_like(x))
        is_here = (labels >= 0) & (labels < self.logits.shape[self.axis])
        numbers = {"label_logit": x, "has_label": ones}
        return {name: keep(is_here, each).squeeze(self.axis) for name, each in numbers.items()}

    def logits_gradient(self, peak: Array, cotangents: Arrays) -> Array:
        """Without a scale. A row without a cotangent has gradient 0 even if it holds a NaN."""
        dothers, dspread, dlabel = (
            self._spread(cotangents.get(name, jnp.zeros_like(peak)))
            for name in ("others", "spread", "label_logit")
        )
        dz = self.at_label(0, self.weights(self.gaps(peak))) * dothers + self._targets() * dspread
        if self.softcap is not None:
            dz *= _cap_slope(keep(self.where, rounded(self.logits)), self.softcap)
        dx = keep(self.where, jnp.where((dothers == 0) & (dspread == 0), 0, dz))
        return self.at_label(dx + dlabel, dx).astype(self.logits.dtype)

    def targets_gradient(self, peak: Array, cotangents: Arrays) -> Array:
        dmass, dspread = (
            self._spread(cotangents.get(name, jnp.zeros_like(peak))) for name in ("mass", "spread")
        )
        return keep(self.where, dmass + product(dspread, self.gaps(peak)))
