"""The gated forms."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import as_array, as_axes, as_bias, widen
from jaxacts._exports import publish
from jaxacts.reference._activation import Activation
from jaxacts.reference._evaluation import add_columns, evaluate
from jaxacts.reference._piecewise_linear import Relu
from jaxacts.reference._probing import ActivationLike, find_activation
from jaxacts.reference._saturating import Sigmoid
from jaxacts.reference._self_gated import Silu, gelu_activation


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
    """A checked call. `arrays` is (gate, up), or with a packing (x,) or (x, bias)."""

    activation: Activation
    packing: Packing | None
    arrays: tuple[Array, ...]


def gated_call(
    activation: Activation | ActivationLike,
    gate: ArrayLike,
    up: ArrayLike | None,
    bias: ArrayLike | None,
) -> GatedCall:
    gate = as_array("gate", gate)  # First, since find_activation probes `gated` too.
    if not isinstance(activation, Activation):
        activation = find_activation(activation)
    if up is None:
        _require_halves(gate, -1)
        return GatedCall(
            activation, Packing(), (gate,) if bias is None else (gate, as_bias(bias, gate))
        )
    up = as_array("up", up)
    if bias is not None:
        raise ValueError("bias needs gate and up in one packed array, but up was given separately")
    if gate.shape != up.shape:
        raise ValueError(
            f"gate and up must have the same shape, but have {gate.shape} and {up.shape}"
        )
    dtype = jnp.result_type(gate, up)
    return GatedCall(activation, None, (gate.astype(dtype), up.astype(dtype)))


def glu_call(x: ArrayLike, axis: int) -> GatedCall:
    x = as_array("x", x)
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    (axis,) = as_axes(axis, x)
    _require_halves(x, axis)
    return GatedCall(Sigmoid(), Packing(axis, gate_first=False), (x,))


def _require_halves(x: Array, axis: int) -> None:
    if x.ndim == 0 or x.shape[axis] % 2 != 0:
        raise ValueError(
            f"an array of shape {x.shape} has no two equal halves along axis {axis}: "
            "its length must be even"
        )


def gate_and_up(packing: Packing | None, arrays: tuple[Array, ...]) -> tuple[Array, Array]:
    """The two factors of real arrays, widened and with any bias added."""
    if packing is None:
        return widen(arrays[0]), widen(arrays[1])
    return packing.split(add_columns(*arrays) if len(arrays) == 2 else widen(arrays[0]))


def evaluate_gated(
    call: GatedCall, activate: Callable[[Activation, Array], Array] = evaluate
) -> Array:
    activation, packing, arrays = call
    dtype = arrays[0].dtype
    if jnp.issubdtype(dtype, jnp.floating):
        gate, up = gate_and_up(packing, arrays)
        return (activate(activation, gate) * up).astype(dtype)
    gate, up = arrays if packing is None else packing.split(sum(arrays[1:], arrays[0]))
    return activate(activation, gate) * up


@publish
def gated(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    activation: ActivationLike = "silu",
    *,
    bias: ArrayLike | None = None,
) -> Array:
    """`jaxacts.gated` in jax.numpy."""
    return evaluate_gated(gated_call(activation, gate, up, bias))


@publish
def swiglu(gate: ArrayLike, up: ArrayLike | None = None, *, bias: ArrayLike | None = None) -> Array:
    """`jaxacts.swiglu` in jax.numpy."""
    return evaluate_gated(gated_call(Silu(), gate, up, bias))


@publish
def geglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    approximate: bool = True,
    *,
    bias: ArrayLike | None = None,
) -> Array:
    """`jaxacts.geglu` in jax.numpy."""
    return evaluate_gated(gated_call(gelu_activation(approximate), gate, up, bias))


@publish
def reglu(gate: ArrayLike, up: ArrayLike | None = None, *, bias: ArrayLike | None = None) -> Array:
    """`jaxacts.reglu` in jax.numpy."""
    return evaluate_gated(gated_call(Relu(), gate, up, bias))


@publish
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """`jaxacts.glu` in jax.numpy."""
    return evaluate_gated(glu_call(x, axis))
