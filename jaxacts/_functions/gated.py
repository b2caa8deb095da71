"""The gated forms."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._exports import publish
from jaxacts._settings import Implementation, Save
from jaxacts._wiring.gated import apply
from jaxacts.reference._gated import gated_call, glu_call
from jaxacts.reference._piecewise_linear import Relu
from jaxacts.reference._probing import ActivationLike
from jaxacts.reference._self_gated import Silu, gelu_activation


@publish
def gated(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    activation: ActivationLike = "silu",
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """activation(gate) · up.

    Without `up`, the last axis of `gate` holds the gate half and then the up half, and a 1-D `bias`
    may first be added to both. `activation` is an elementwise jaxacts function, its name, or a
    `functools.partial` that sets its parameters. Silu, gelu, relu, squared_relu and sigmoid have
    fused kernels. With any activation, the backward pass keeps only the inputs.

    >>> jaxacts.gated(jnp.array([-2.0, 3.0]), jnp.array([10.0, 10.0]), "squared_relu")
    Array([ 0., 90.], dtype=float32)
    """
    return apply(gated_call(activation, gate, up, bias), save, implementation)


@publish
def swiglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """silu(gate) · up, from two arrays or one, as in `gated`.

    >>> jaxacts.swiglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
    Array([-2.3841, 28.5772], dtype=float32)
    """
    return apply(gated_call(Silu(), gate, up, bias), save, implementation)


@publish
def geglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    approximate: bool = True,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """gelu(gate, approximate) · up, from two arrays or one, as in `gated`.

    >>> jaxacts.geglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
    Array([-0.454 , 29.9636], dtype=float32)
    """
    return apply(gated_call(gelu_activation(approximate), gate, up, bias), save, implementation)


@publish
def reglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """relu(gate) · up, from two arrays or one, as in `gated`.

    >>> jaxacts.reglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
    Array([ 0., 30.], dtype=float32)
    """
    return apply(gated_call(Relu(), gate, up, bias), save, implementation)


@publish
def glu(
    x: ArrayLike,
    axis: int = -1,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """a · σ(b), where a and b are the first and second halves of x along `axis`.

    As in jax.nn, and unlike `gated`, the gate comes second.

    >>> jaxacts.glu(jnp.array([10.0, 10.0, -2.0, 3.0]))
    Array([1.192 , 9.5257], dtype=float32)
    """
    return apply(glu_call(x, axis), save, implementation)
