"""The gated forms' arguments, and their values in jax.numpy."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.lookup import Function
from jaxacts._src.activations.reference import evaluate
from jaxacts._src.activations.saturating import Sigmoid
from jaxacts._src.core.arguments import as_array, as_axes, as_bias
from jaxacts._src.core.columns import add_columns
from jaxacts._src.core.operation import Arrays
from jaxacts._src.gated.clamped import ClampedSwiglu

# One array for a packed input, and for two arrays a pair: the gate's and the up's.
Bias = ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | list[ArrayLike | None] | None
BIASES = ("bias", "up_bias")


class Packing(NamedTuple):
    """Where one array holds the gate and the values that it multiplies."""

    axis: int = -1
    gate_first: bool = True

    def split(self, x: Array) -> tuple[Array, Array]:
        first, second = jnp.split(x, 2, self.axis)
        return (first, second) if self.gate_first else (second, first)

    def join(self, gate: Array, up: Array) -> Array:
        return jnp.concatenate([gate, up] if self.gate_first else [up, gate], self.axis)

    def half_type(self, x: ShapedArray) -> ShapedArray:
        return self._with_length(x, x.shape[self.axis] // 2)

    def whole_type(self, half: ShapedArray) -> ShapedArray:
        return self._with_length(half, half.shape[self.axis] * 2)

    def _with_length(self, aval: ShapedArray, length: int) -> ShapedArray:
        shape = list(aval.shape)
        shape[self.axis] = length
        return aval.update(shape=tuple(shape))


class GatedCall(NamedTuple):
    """A checked call.

    The arrays are "gate", "up" and perhaps both BIASES, or with a packing "x" and perhaps "bias".
    """

    activation: Activation | Function
    packing: Packing | None
    arrays: Arrays

    def unpacked(self) -> "GatedCall":
        if self.packing is None:
            return self
        halves = [half for array in self.arrays.values() for half in self.packing.split(array)]
        names = ("gate", "up", *BIASES)
        return GatedCall(self.activation, None, dict(zip(names, halves, strict=False)))


def gated_call(
    activation: Activation | Function, gate: ArrayLike, up: ArrayLike | None, bias: Bias
) -> GatedCall:
    gate = as_array("gate", gate)
    if up is None:
        _require_halves(gate, -1)
        arrays = {"x": gate} if bias is None else {"x": gate, "bias": as_bias(bias, gate)}
        return GatedCall(activation, Packing(), arrays)
    up = as_array("up", up)
    if gate.shape != up.shape:
        raise ValueError(
            f"gate and up must have the same shape, but have {gate.shape} and {up.shape}"
        )
    dtype = jnp.result_type(gate, up)
    gate, up = gate.astype(dtype), up.astype(dtype)
    return GatedCall(activation, None, {"gate": gate, "up": up, **_bias_pair(bias, gate)})


def _bias_pair(bias: Bias, gate: Array) -> Arrays:
    if bias is None:
        return {}
    if not isinstance(bias, tuple | list) or len(bias) != 2:
        raise ValueError(
            "bias must be a pair, (the gate's, the up's), since gate and up are two arrays"
        )
    if all(each is None for each in bias):
        return {}
    return {
        name: jnp.zeros(gate.shape[-1:], gate.dtype) if each is None else as_bias(each, gate)
        for name, each in zip(BIASES, bias, strict=True)
    }


def glu_call(x: ArrayLike, axis: int) -> GatedCall:
    x = as_array("x", x)
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    (axis,) = as_axes(axis, x)
    _require_halves(x, axis)
    return GatedCall(Sigmoid(), Packing(axis, gate_first=False), {"x": x})


def _require_halves(x: Array, axis: int) -> None:
    if x.ndim == 0 or x.shape[axis] % 2 != 0:
        raise ValueError(
            f"an array of shape {x.shape} has no two equal halves along axis {axis}: "
            "its length must be even"
        )


def gate_and_up(packing: Packing | None, arrays: Arrays) -> tuple[Array, Array]:
    """The two factors of real arrays, widened and with any bias added."""
    if packing is None:
        gate_bias, up_bias = map(arrays.get, BIASES)
        return add_columns(arrays["gate"], gate_bias), add_columns(arrays["up"], up_bias)
    return packing.split(add_columns(arrays["x"], arrays.get("bias")))


def evaluate_gate(activation: Activation | Function, gate: Array) -> Array:
    if isinstance(activation, Activation):
        return evaluate(activation, gate)
    activated = as_array("the result of activation", activation(gate))
    if activated.shape != gate.shape:
        raise ValueError(
            f"activation must be elementwise, but maps shape {gate.shape} to {activated.shape}"
        )
    return activated


def evaluate_gated(call: GatedCall, activate: Function = evaluate_gate) -> Array:
    activation, packing, arrays = call
    dtype = arrays["x" if packing else "gate"].dtype
    if is_real := jnp.issubdtype(dtype, jnp.floating):
        gate, up = gate_and_up(packing, arrays)
    else:
        gate, up, *biases = call.unpacked().arrays.values()
        if biases:
            gate, up = gate + biases[0], up + biases[1]
    activated = activate(activation, gate)
    if isinstance(activation, ClampedSwiglu):
        up = activation.with_arrays(activated.dtype).up_factor(up.astype(activated.dtype))
    return (activated * up).astype(dtype) if is_real else activated * up
