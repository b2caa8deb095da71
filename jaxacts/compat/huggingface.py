"""The functions that a Hugging Face model config's `hidden_act` names."""

from collections.abc import Callable
from functools import partial

from jax import Array

import jaxacts
from jaxacts._src.core.arguments import one_of

__all__ = ["ACT2FN"]


class _UnknownActivation(KeyError, ValueError):
    """A missing key to code that treats ACT2FN as a dict, and a wrong argument to the rest."""


class _Table(dict[str, Callable[..., Array]]):
    def __missing__(self, name: str) -> Callable[..., Array]:
        try:
            return self[one_of("hidden_act", name, self)]
        except ValueError as error:
            raise _UnknownActivation(str(error)) from None


_exact_gelu = partial(jaxacts.gelu, approximate=False)

ACT2FN = _Table(
    gelu=_exact_gelu,
    gelu_accurate=jaxacts.gelu,
    gelu_fast=jaxacts.gelu,
    gelu_new=jaxacts.gelu,
    gelu_python=_exact_gelu,
    gelu_python_tanh=jaxacts.gelu,
    gelu_pytorch_tanh=jaxacts.gelu,
    hardswish=jaxacts.hard_swish,
    leaky_relu=jaxacts.leaky_relu,
    linear=jaxacts.identity,
    mish=jaxacts.mish,
    quick_gelu=partial(jaxacts.swish, beta=1.702),
    relu=jaxacts.relu,
    relu2=jaxacts.squared_relu,
    relu6=jaxacts.relu6,
    sigmoid=jaxacts.sigmoid,
    silu=jaxacts.silu,
    swish=jaxacts.silu,
    tanh=jaxacts.tanh,
)
