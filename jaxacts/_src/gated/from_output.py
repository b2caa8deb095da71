"""The gated forms' `save="output"`: the twin of the passes in ops/gated_passes.h.

The backward pass keeps y = f(gate) · up and the gate, and finds up as y / f(gate). Near a zero of
f, y says nothing of up, but the gradient of up is negligible. There the kept array holds
up · f′(gate) in the gate's place, and a bit of the mask says that it was replaced.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray

from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.derivatives import chain, finite
from jaxacts._src.core import mask
from jaxacts._src.core.columns import add_columns
from jaxacts._src.gated.clamped import ClampedSwiglu
from jaxacts._src.gated.factors import Factors
from jaxacts._src.runtime.dtypes import widen


def _negligible(dtype: np.dtype) -> float:
    """Below this, f(gate) counts as 0. It balances that error against y's underflow above it."""
    return {"float16": 2.0**-12, "float64": 2.0**-500}.get(dtype.name, 2.0**-61)


def mask_type(activation: Activation, y: ShapedArray) -> ShapedArray:
    """Under a clamp, each element of the mask has a second byte, whose bits mark a clipped up."""
    bits = np.uint16 if isinstance(activation, ClampedSwiglu) else np.uint8
    return mask.mask_type(y).update(dtype=np.dtype(bits))


def kept_and_mask(factors: Factors, unbiased_gate: Array) -> tuple[Array, Array]:
    activation, gate, up, clipped = factors
    formulas = activation.with_arrays(gate.dtype)
    value, slope = formulas.value(gate), formulas.slope(gate)
    # The second term leaves out a tail, where the value has merely underflowed before the slope.
    size = jnp.abs(value) / _negligible(unbiased_gate.dtype)
    size += jnp.abs(gate) * (64 * float(jnp.finfo(gate.dtype).tiny))
    replaced = size < jnp.minimum(jnp.abs(slope), 1)
    kept = jnp.where(replaced, (up * slope).astype(unbiased_gate.dtype), unbiased_gate)
    bits = mask.pack(replaced)
    if clipped is not None:
        bits = bits.astype(jnp.uint16) | mask.pack(clipped).astype(jnp.uint16) << 8
    return kept, bits


class Saved(NamedTuple):
    """The residuals, with the mask unpacked. It answers the same questions as Factors."""

    activation: Activation
    y: Array
    kept: Array
    gate_bias: Array | None
    replaced: Array
    clipped: Array | None

    @classmethod
    def of(
        cls, activation: Activation, y: Array, kept: Array, gate_bias: Array | None, bits: Array
    ) -> "Saved":
        def unpack(byte: Array) -> Array:
            return mask.unpack(byte.astype(jnp.uint8), jax.typeof(y))

        clipped = unpack(bits >> 8) if bits.dtype == jnp.uint16 else None
        return cls(activation, y, kept, gate_bias, unpack(bits), clipped)

    def _where_not_replaced(self) -> Factors:
        gate = add_columns(self.kept, self.gate_bias)
        up = _quotient(widen(self.y), self.activation.at(gate))
        return Factors(self.activation, gate, up, self.clipped)

    def through_gate(self, change: Array) -> Array:
        usual = self._where_not_replaced().through_gate(change)
        return jnp.where(self.replaced, chain(widen(self.kept), change), usual)

    def through_up(self, change: Array) -> Array:
        return jnp.where(self.replaced, 0, self._where_not_replaced().through_up(change))

    def differentiable(self) -> Factors:
        """The factors, with the tangents that the inputs had: for higher derivatives."""
        gate, up = _recover(self.activation, self.y, self.kept, self.gate_bias, self.replaced)
        return Factors(self.activation, gate, up, self.clipped)


def _quotient(dividend: Array, divisor: Array) -> Array:
    """0 where the divisor has underflowed."""
    vanishes = jnp.abs(divisor) < jnp.finfo(divisor.dtype).tiny
    return jnp.where(vanishes, 0, finite(dividend / jnp.where(vanishes, 1, divisor)))


# Higher derivatives need the tangents of gate and up, and get those of y and the kept array. y's is
# the component along the product's gradient. If the kept array's were the gate's, finding up's
# would cancel wherever f(gate) is small. So it is defined as the component at right angles instead.


def _gradient_direction(factors: Factors) -> tuple[Array, Array, Array]:
    """The product's gradient, as a size and a direction whose larger component is ±1."""
    activation, gate, up, _ = factors
    by_gate, by_up = activation.slope_at(gate) * up, activation.at(gate)
    size = jax.lax.stop_gradient(jnp.maximum(jnp.abs(by_gate), jnp.abs(by_up)))
    vanishes = size < np.sqrt(jnp.finfo(size.dtype).tiny)
    size = jnp.where(vanishes, 1, size)
    return size, by_gate / size, jnp.where(vanishes, 1, by_up / size)


def kept_tangent(factors: Factors, dgate: Array, dup: Array) -> Array:
    _, along_gate, along_up = _gradient_direction(factors)
    return along_gate * factors.unless_clipped(dup) - along_up * dgate


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _recover(
    activation: Activation, y: Array, kept: Array, gate_bias: Array | None, replaced: Array
) -> tuple[Array, Array]:
    formulas = activation.with_arrays(widen(y).dtype)
    # A replaced gate was next to 0, and for relu it was above it.
    gate = jnp.where(replaced, _negligible(y.dtype) / 2, add_columns(kept, gate_bias))
    divisor = jnp.where(replaced, formulas.slope(gate), formulas.value(gate))
    return gate, _quotient(widen(jnp.where(replaced, kept, y)), divisor)


@_recover.defjvp
def _recover_jvp(
    activation: Activation, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    gate, up = _recover(activation, *primals)
    size, along_gate, along_up = _gradient_direction(Factors(activation, gate, up))
    squared = along_gate**2 + along_up**2
    parallel, across = widen(tangents[0]) / (size * squared), widen(tangents[1]) / squared
    dgate, dup = (
        along_gate * parallel - along_up * across,
        along_up * parallel + along_gate * across,
    )
    return (gate, up), (dgate, dup)
