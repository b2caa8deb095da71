import inspect
from collections.abc import Callable

from jax import Array

import jaxacts
from jaxacts._settings import Implementation, Save


def activate(
    activation: str | Callable[..., Array],
    x: Array,
    bias: Array | None,
    save: Save | None,
    implementation: Implementation | None,
) -> Array:
    """activation(x + bias), in one kernel if the activation takes a bias."""
    function = activation if callable(activation) else jaxacts.get(activation)
    settings = {"save": save, "implementation": implementation}
    keywords = {name: value for name, value in settings.items() if value is not None}
    if bias is None:
        return function(x, **keywords)
    if "bias" in inspect.signature(function).parameters:
        return function(x, bias=bias, **keywords)
    return function(x + bias.astype(x.dtype).reshape((1,) * (x.ndim - 1) + (-1,)), **keywords)
