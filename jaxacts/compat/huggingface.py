"""The functions that a Hugging Face model config's `hidden_act` names."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

import jaxacts
from jaxacts._src.core.arguments import one_of
from jaxacts._src.core.settings import Implementation, Save
from jaxacts.compat._plain import rounded_once, without_kernel

__all__ = ["ACT2FN"]


class _UnknownActivation(KeyError, ValueError):
    """A missing key to code that treats ACT2FN as a dict, and a wrong argument to the rest."""


_LEARNED = {
    "prelu": "It has a learned slope, which a table cannot hold. Call jaxacts.prelu(x, slope).",
    "xielu": "It has learned parameters, which a table cannot hold. Write it as a layer.",
}


class _Table(dict[str, Callable[..., Array]]):
    def __missing__(self, name: str) -> Callable[..., Array]:
        try:
            return self[one_of("hidden_act", name, self, _LEARNED)]
        except ValueError as error:
            raise _UnknownActivation(str(error)) from None


def _gelu_10(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The exact gelu, clipped at 10. As in PyTorch, the gradient at the kink is gelu's."""
    y = jaxacts.gelu(x, approximate=False, save=save, implementation=implementation)
    return jnp.where(y > 10, 10, y)


def _laplace(
    x: ArrayLike,
    mu: float = 0.707107,
    sigma: float = 0.282095,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """Φ((x − mu) / sigma)."""

    def formula(x: Array) -> Array:
        return 0.5 * lax.erfc((mu - x) / (sigma * math.sqrt(2)))

    return without_kernel("laplace", formula, x, save, implementation)


def _sqrt_softplus(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """√softplus(x)."""

    def formula(x: Array) -> Array:
        # Far to the left softplus is exp, which underflows long before its root does.
        is_far = x < -40
        near = jaxacts.softplus(jnp.where(is_far, 0, x), save=save, implementation=implementation)
        return jnp.where(is_far, jnp.exp(jnp.where(is_far, x, 0) / 2), jnp.sqrt(near))

    return rounded_once(formula, x)


_exact_gelu = partial(jaxacts.gelu, approximate=False)

ACT2FN = _Table(
    gelu=_exact_gelu,
    gelu_10=_gelu_10,
    gelu_accurate=jaxacts.gelu,
    gelu_fast=jaxacts.gelu,
    gelu_new=jaxacts.gelu,
    gelu_python=_exact_gelu,
    gelu_python_tanh=jaxacts.gelu,
    gelu_pytorch_tanh=jaxacts.gelu,
    hardswish=jaxacts.hard_swish,
    laplace=_laplace,
    leaky_relu=jaxacts.leaky_relu,
    linear=jaxacts.identity,
    mish=jaxacts.mish,
    quick_gelu=partial(jaxacts.swish, beta=1.702),
    relu=jaxacts.relu,
    relu2=jaxacts.squared_relu,
    relu6=jaxacts.relu6,
    sigmoid=jaxacts.sigmoid,
    silu=jaxacts.silu,
    sqrtsoftplus=_sqrt_softplus,
    swish=jaxacts.silu,
    tanh=jaxacts.tanh,
)
