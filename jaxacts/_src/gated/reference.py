"""The gated forms' arguments, and their values in jax.numpy."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.lookup import Function
from jaxacts._src.activations.reference import evaluate
from jaxacts._src.activations.saturating import Sigmoid
from jaxacts._src.core.arguments import as_array, as_axes, as_bias
from jaxacts._src.core.columns import add_columns
from jaxacts._src.core.operation import Arrays
from jaxacts._src.runtime.dtypes import widen


class Packing(NamedTuple):
    """Where one array holds the gate and the values that it multiplies."""

    axis: int = -1
    gate_first: bool = True

    def split(self, x: Array) -> tuple[Array, Array]:
        first, second = jnp.split(x, 2, self.axis)
        return (first, second) if self.gate_first else (second, first)

    def join(self, gate: Array, up: Array) -> Array:
        return jnp.concatenate([gate, up] if self.gate_first else [up, gate], self.axis)


class GatedCall(NamedTuple):
    """A checked call. The arrays are "gate" and "up", or with a packing "x" and perhaps "bias"."""

    activation: Activation | Function
    packing: Packing | None
    arrays: Arrays


def gated_call(
    activation: Activation | Function, gate: ArrayLike, up: ArrayLike | None, bias: ArrayLike | None
) -> GatedCall:
    gate = as_array("gate", gate)
    if up is None:
        _require_halves(gate, -1)
        arrays = {"x": gate} if bias is None else {"x": gate, "bias": as_bias(bias, gate)}
        return GatedCall(activation, Packing(), arrays)
    up = as_array("up", up)
    if bias is not None:
        raise ValueError("bias needs gate and up in one packed array, but up was given separately")
    if gate.shape != up.shape:
        raise ValueError(
            f"gate and up must have the same shape, but have {gate.shape} and {up.shape}"
        )
    dtype = jnp.result_type(gate, up)
    return GatedCall(activation, None, {"gate": gate.astype(dtype), "up": up.astype(dtype)})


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
        return widen(arrays["gate"]), widen(arrays["up"])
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
    elif packing is None:
        gate, up = arrays["gate"], arrays["up"]
    else:
        gate, up = packing.split(arrays["x"] + arrays["bias"] if "bias" in arrays else arrays["x"])
    activated = activate(activation, gate)
    return (activated * up).astype(dtype) if is_real else activated * up
