"""A dense layer for `flax.linen`."""

from collections.abc import Callable

import flax.linen as nn
import jax
from jax import Array

from jaxacts._src.core.settings import Implementation, Save
from jaxacts.layers._activate import activate

__all__ = ["Dense"]


class Dense(nn.Dense):
    """`nn.Dense` and then an activation, whose kernel adds the bias.

    It has the parameters and the automatic name of `nn.Dense`, so checkpoints load unchanged.

    Args:
        activation: A name, a jaxacts or jax.nn function, a `functools.partial` of one, or any other
            callable. A gated one gives `features // 2` outputs.
        save: What the activation's backward pass keeps, as for `jaxacts.gelu`.
        implementation: What computes the activation, as for `jaxacts.gelu`.

    Examples:
        >>> layer = Dense(8, activation=jaxacts.gelu, save="output")
        >>> x = jnp.ones((2, 4))
        >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
        (2, 8)
    """

    activation: str | Callable[..., Array] = "gelu"
    save: Save | None = None
    implementation: Implementation | None = None

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param(
            "kernel", self.kernel_init, (inputs.shape[-1], self.features), self.param_dtype
        )
        bias = (
            self.param("bias", self.bias_init, (self.features,), self.param_dtype)
            if self.use_bias
            else None
        )
        # The bias goes to the kernel unrounded, and its gradient comes back so.
        x, weights, _ = self.promote_dtype(inputs, kernel, bias, dtype=self.dtype)
        dot: Callable[..., Array] = (
            self.dot_general_cls()
            if self.dot_general_cls
            else self.dot_general or jax.lax.dot_general
        )
        y = dot(x, weights, (((inputs.ndim - 1,), (0,)), ((), ())), precision=self.precision)
        return activate(self.activation, y, bias, self.save, self.implementation)
