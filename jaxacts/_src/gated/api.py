"""The gated forms."""

from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.lookup import ActivationLike, find_activation
from jaxacts._src.activations.piecewise_linear import Relu
from jaxacts._src.activations.self_gated import Silu, gelu_activation
from jaxacts._src.core.settings import Implementation, Save, options
from jaxacts._src.gated.operation import apply
from jaxacts._src.gated.reference import gated_call, glu_call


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

    silu, gelu, relu, squared_relu and sigmoid have fused kernels, and a jax.nn function stands for
    the jaxacts function of the same name. Any other activation is composed with the product. Either
    way, the backward pass keeps only the inputs.

    Args:
        gate: The array that is activated. Without `up`, its last axis holds the gate half and then
            the up half.
        up: The array that the activated gate multiplies. It has the shape of `gate`.
        activation: An elementwise function, as a name, a jaxacts or jax.nn function, a
            `functools.partial` of one, or any other callable. A partial's `save` and
            `implementation` count as preferences.
        bias: A 1-D array that is first added to both halves along the last axis. It cannot be
            combined with `up`.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array like `gate`. Without `up`, its last axis is half as long.

    Examples:
        >>> jaxacts.gated(jnp.array([-2.0, 3.0]), jnp.array([10.0, 10.0]), "squared_relu")
        Array([ 0., 90.], dtype=float32)
    """
    found, preferences = find_activation(activation)
    with options(**preferences):
        return apply(gated_call(found, gate, up, bias), save, implementation)


def swiglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """silu(gate) · up, from two arrays or one, as in `gated`.

    Args:
        gate: The array that is activated. Without `up`, its last axis holds the gate half and then
            the up half.
        up: The array that the activated gate multiplies. It has the shape of `gate`.
        bias: A 1-D array that is first added to both halves along the last axis. It cannot be
            combined with `up`.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array like `gate`. Without `up`, its last axis is half as long.

    Examples:
        >>> jaxacts.swiglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
        Array([-2.3841, 28.5772], dtype=float32)
    """
    return apply(gated_call(Silu(), gate, up, bias), save, implementation)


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

    Args:
        gate: The array that is activated. Without `up`, its last axis holds the gate half and then
            the up half.
        up: The array that the activated gate multiplies. It has the shape of `gate`.
        approximate: True for gelu's tanh form, and False for its exact form.
        bias: A 1-D array that is first added to both halves along the last axis. It cannot be
            combined with `up`.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array like `gate`. Without `up`, its last axis is half as long.

    Examples:
        >>> jaxacts.geglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
        Array([-0.454 , 29.9636], dtype=float32)
    """
    return apply(gated_call(gelu_activation(approximate), gate, up, bias), save, implementation)


def reglu(
    gate: ArrayLike,
    up: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """relu(gate) · up, from two arrays or one, as in `gated`.

    Args:
        gate: The array that is activated. Without `up`, its last axis holds the gate half and then
            the up half.
        up: The array that the activated gate multiplies. It has the shape of `gate`.
        bias: A 1-D array that is first added to both halves along the last axis. It cannot be
            combined with `up`.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array like `gate`. Without `up`, its last axis is half as long.

    Examples:
        >>> jaxacts.reglu(jnp.array([-2.0, 3.0, 10.0, 10.0]))
        Array([ 0., 30.], dtype=float32)
    """
    return apply(gated_call(Relu(), gate, up, bias), save, implementation)


def glu(
    x: ArrayLike,
    axis: int = -1,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """a · σ(b), where a and b are the first and second halves of x along `axis`.

    As in jax.nn, and unlike `gated`, the gate comes second.

    Args:
        x: The input array.
        axis: The axis to split. Its length must be even.
        save: "input" or None. The backward pass of this function cannot work from its output.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array like x, with half the length along `axis`.

    Examples:
        >>> jaxacts.glu(jnp.array([10.0, 10.0, -2.0, 3.0]))
        Array([1.192 , 9.5257], dtype=float32)
    """
    return apply(glu_call(x, axis), save, implementation)
