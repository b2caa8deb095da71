"""MXNet's two activation operators."""

from collections.abc import Callable

from jax import Array
from jax.typing import ArrayLike

import jaxacts
from jaxacts._src.core.arguments import as_array, one_of
from jaxacts._src.core.settings import Implementation, Save

__all__ = ["Activation", "SoftmaxActivation"]

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": jaxacts.relu,
    "sigmoid": jaxacts.sigmoid,
    "tanh": jaxacts.tanh,
    "softrelu": jaxacts.softplus,
    "softsign": jaxacts.soft_sign,
    "log_sigmoid": jaxacts.log_sigmoid,
    "mish": jaxacts.mish,
}


def Activation(
    data: ArrayLike,
    act_type: str,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """Applies relu, sigmoid, tanh, softrelu (softplus), softsign, log_sigmoid or mish."""
    return _FUNCTIONS[one_of("act_type", act_type, _FUNCTIONS)](
        data, save=save, implementation=implementation
    )


def SoftmaxActivation(
    data: ArrayLike,
    mode: str = "instance",
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """Softmax over the last axis ("instance"), or over axis 1 of three or more ("channel")."""
    data = as_array("data", data)
    by_channel = one_of("mode", mode, ("instance", "channel")) == "channel"
    if by_channel and data.ndim < 3:
        raise ValueError(
            f"mode='channel' needs data with at least 3 axes, but it has shape {data.shape}"
        )
    return jaxacts.softmax(data, 1 if by_channel else -1, save=save, implementation=implementation)
