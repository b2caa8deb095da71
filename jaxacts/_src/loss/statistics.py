"""The few numbers to which a row of logits is reduced, in jax.numpy.

This is the twin of ops/logit_statistics.h. The numbers of a row's parts can be merged, so a row may
be spread over chunks and over devices. Below, z is a logit after any soft cap, and a gap is z less
its value at the peak.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.activations.derivatives import clip, logistic_pair
from jaxacts._src.runtime.dtypes import widen
from jaxacts._src.softmax.reference import difference, keep

# With integer labels, every admitted class has this target: kEvenTarget.
EVEN_TARGET = 2.0**-32


class Statistics(NamedTuple):
    peak: Array  # The largest logit. The others are relative to it, so it has no derivative.
    others: Array  # The sum of exp(gap) without the label's term, which would round it away.
    spread: Array  # The sum of target · gap.
    mass: Array  # The sum of the targets.
    label_logit: Array  # 0 if the label is not among these classes.
    has_label: Array  # 1 if it is, and `where` admits it.

    def stacked(self) -> Array:
        return jnp.stack(self, -1)

    @classmethod
    def of(cls, stacked: Array) -> Self:
        peak, *rest, has_label = jnp.unstack(stacked, axis=-1)
        return cls(lax.stop_gradient(peak), *rest, lax.stop_gradient(has_label))  # type: ignore[call-arg]

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*map(function, self))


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


def _cap_terms(x: Array, peak: Array, softcap: float) -> tuple[Array, Array, Array, Array]:
    """As in ops/logit_cap.h, which explains them."""
    far, rate = 20 * softcap, 2 / softcap
    top = clip(peak, -far, far)
    p, q = logistic_pair(top * rate)
    exponent = difference(clip(x, -far, far), top) * rate
    return p, q, exponent, 1 / (q + p * jnp.exp(exponent))


def gap(x: Array, peak: Array, softcap: float | None) -> Array:
    if softcap is None:
        return difference(x, jnp.minimum(peak, jnp.finfo(peak.dtype).max))
    return _capped_gap(x, peak, softcap)


def cap_slope(x: Array, softcap: float) -> Array:
    rising, falling = logistic_pair(x * (2 / softcap))
    return 4 * rising * falling


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _capped_gap(x: Array, peak: Array, softcap: float) -> Array:
    p, q, exponent, inverse = _cap_terms(x, peak, softcap)
    return jnp.expm1(exponent) * inverse * (2 * softcap * p * q)


@_capped_gap.defjvp
def _capped_gap_jvp(
    softcap: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The peak is a constant."""
    return _capped_gap(*primals, softcap), cap_slope(primals[0], softcap) * tangents[0]


def _merge(
    parts: Statistics,
    softcap: float | None,
    highest: Callable[[Array], Array],
    add: Callable[[Array], Array],
) -> Statistics:
    peak = highest(lax.stop_gradient(parts.peak))
    shift = gap(
        jnp.minimum(lax.stop_gradient(parts.peak), jnp.finfo(peak.dtype).max), peak, softcap
    )
    others = parts.others * jnp.exp(shift)
    spread = parts.spread + parts.mass * jnp.where(parts.mass == 0, 0, shift)
    # One sum, and so one collective if the parts lie on several devices.
    sums = add(jnp.stack([others, spread, parts.mass, parts.label_logit, parts.has_label]))
    return Statistics(peak, *jnp.unstack(sums))


def merge_along(parts: Statistics, axes: tuple[int, ...], softcap: float | None) -> Statistics:
    """The axes count from the end."""
    highest = partial(jnp.max, axis=axes, keepdims=True, initial=jnp.finfo(parts.peak.dtype).min)
    merged = _merge(parts, softcap, highest, partial(jnp.sum, axis=axes, keepdims=True))
    return merged.map(partial(jnp.squeeze, axis=axes))


def merge_across(parts: Statistics, axis_name: Hashable, softcap: float | None) -> Statistics:
    return _merge(
        parts,
        softcap,
        partial(lax.pmax, axis_name=axis_name),
        partial(lax.psum, axis_name=axis_name),
    )


class Rows(NamedTuple):
    """Logits with integer labels or with targets. The labels lack the class axis."""

    logits: Array
    labels: Array | None
    targets: Array | None
    where: Array | None
    axis: int
    softcap: float | None

    @classmethod
    def named(cls, arrays: Mapping[str, Array], axis: int, softcap: float | None) -> Self:
        labels, targets, where = map(arrays.get, ("labels", "targets", "where"))
        return cls(arrays["logits"], labels, targets, where, axis, softcap)

    def _spread(self, per_row: Array) -> Array:
        return jnp.expand_dims(per_row, self.axis)

    def _at_label(self, if_label: Array | float, otherwise: Array | float) -> Array:
        shape, sharding = self.logits.shape, jax.typeof(self.logits).sharding
        if self.labels is None:
            return jnp.broadcast_to(
                otherwise, shape, out_sharding=sharding if any(sharding.spec) else None
            )
        classes = lax.broadcasted_iota(
            jnp.int32,
            shape,
            self.axis % len(shape),
            out_sharding=sharding if any(sharding.spec) else None,
        )
        return jnp.where(classes == self._spread(self.labels), if_label, otherwise)

    def _targets(self) -> Array:
        x = rounded(self.logits)
        targets = (
            jnp.full_like(x, EVEN_TARGET) if self.targets is None else self.targets.astype(x.dtype)
        )
        return keep(self.where, targets)

    def _gaps(self, peak: Array) -> Array:
        """0 where excluded, so that nothing there reaches a derivative."""
        peak = self._spread(lax.stop_gradient(peak))
        x = (
            rounded(self.logits)
            if self.where is None
            else jnp.where(self.where, rounded(self.logits), peak)
        )
        return gap(x, peak, self.softcap)

    def _other_weights(self, gaps: Array) -> Array:
        return self._at_label(0, keep(self.where, jnp.exp(gaps)))

    def _through_cap(self, dz: Array) -> Array:
        if self.softcap is None:
            return dz
        return dz * cap_slope(keep(self.where, rounded(self.logits)), self.softcap)

    def statistics(self) -> Statistics:
        x, targets = rounded(self.logits), self._targets()
        # As in the kernels, a NaN shows in the sums and not in the peak.
        candidates = keep(self.where, jnp.where(jnp.isnan(x), -jnp.inf, x), -jnp.inf)
        peak = jnp.max(lax.stop_gradient(candidates), self.axis, initial=jnp.finfo(x.dtype).min)
        gaps = self._gaps(peak)
        summands = (
            self._other_weights(gaps),
            targets * jnp.where(targets == 0, 0, gaps),
            targets,
            self._at_label(x, 0.0),
            self._at_label(keep(self.where, jnp.ones_like(x)), 0.0),
        )
        return Statistics(peak, *(each.sum(self.axis).astype(x.dtype) for each in summands))

    def logits_gradient(self, peak: Array, cotangent: Statistics) -> Array:
        """A row without a cotangent has gradient 0 even if it holds a NaN."""
        d = cotangent.map(self._spread)
        dz = self._other_weights(self._gaps(peak)) * d.others + self._targets() * d.spread
        is_idle = (d.others == 0) & (d.spread == 0)
        dx = keep(self.where, jnp.where(is_idle, 0, self._through_cap(dz)))
        return self._at_label(dx + d.label_logit, dx).astype(self.logits.dtype)

    def targets_gradient(self, peak: Array, cotangent: Statistics) -> Array:
        d = cotangent.map(self._spread)
        return keep(self.where, d.mass + d.spread * jnp.where(d.spread == 0, 0, self._gaps(peak)))

    def tangent(self, peak: Array, dlogits: Array, dtargets: Array | None = None) -> Statistics:
        gaps, dx = self._gaps(peak), widen(dlogits)
        dz = self._through_cap(keep(self.where, dx))
        dspread, dmass = self._targets() * dz, jnp.zeros_like(dx)
        if dtargets is not None:
            dmass = keep(self.where, dtargets.astype(dx.dtype))
            dspread += dmass * jnp.where((dmass == 0) & jnp.isinf(gaps), 0, gaps)
        summands = self._other_weights(gaps) * dz, dspread, dmass, self._at_label(dx, 0.0)
        zeros = jnp.zeros_like(peak)
        return Statistics(
            zeros, *(each.sum(self.axis).astype(dx.dtype) for each in summands), zeros
        )  # type: ignore[call-arg]
