"""A dense layer for `flax.nnx`."""

from collections.abc import Callable
from typing import Any

from flax import nnx
from jax import Array

from jaxacts._src.core.settings import Implementation, Save
from jaxacts.layers._activate import activate

__all__ = ["Linear"]


class Linear(nnx.Linear):
    """`nnx.Linear` and then an activation, whose kernel adds the bias.

    It has the state and the other arguments of `nnx.Linear`, so checkpoints load unchanged.

    Args:
        activation: A name, a jaxacts or jax.nn function, a `functools.partial` of one, or any other
            callable. A gated one gives `out_features // 2` outputs.
        save: What the activation's backward pass keeps, as for `jaxacts.gelu`.
        implementation: What computes the activation, as for `jaxacts.gelu`.

    Examples:
        >>> layer = Linear(4, 8, activation=jaxacts.swiglu, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((2, 4))).shape
        (2, 4)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        activation: str | Callable[..., Array] = "gelu",
        save: Save | None = None,
        implementation: Implementation | None = None,
        **linear: Any,
    ) -> None:
        super().__init__(in_features, out_features, **linear)
        self.activation, self.save, self.implementation = activation, save, implementation

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        bias = None if self.bias is None else self.bias[...]
        # The bias goes to the kernel unrounded, and its gradient comes back so.
        x, weights, _ = self.promote_dtype((inputs, self.kernel[...], bias), dtype=self.dtype)
        optional = {
            "out_sharding": out_sharding,
            "preferred_element_type": self.preferred_element_type,
        }
        keywords = {name: value for name, value in optional.items() if value is not None}
        y = self.dot_general(
            x, weights, (((inputs.ndim - 1,), (0,)), ((), ())), precision=self.precision, **keywords
        )
        return activate(self.activation, y, bias, self.save, self.implementation)
