"""The product f(gate) · up and its partial derivatives, in float32 or float64."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.derivatives import chain
from jaxacts._src.gated.clamped import ClampedSwiglu


class Factors(NamedTuple):
    """`up` is what multiplies the activated gate: under a clamp, it is clipped and offset."""

    activation: Activation
    gate: Array
    up: Array
    clipped: Array | None = None

    @classmethod
    def of(cls, activation: Activation, gate: Array, up: Array) -> "Factors":
        if not isinstance(activation, ClampedSwiglu):
            return cls(activation, gate, up)
        clamp = activation.with_arrays(up.dtype)
        return cls(activation, gate, clamp.up_factor(up), clamp.clips(up))

    def product(self) -> Array:
        return self.activation.with_arrays(self.gate.dtype).value(self.gate) * self.up

    def through_gate(self, change: Array) -> Array:
        """The product's derivative by the gate, times a tangent or a cotangent."""
        return chain(self.activation.slope_at(self.gate), change * self.up)

    def through_up(self, change: Array) -> Array:
        return chain(self.activation.at(self.gate), self.unless_clipped(change))

    def unless_clipped(self, change: Array) -> Array:
        return change if self.clipped is None else jnp.where(self.clipped, 0, change)
