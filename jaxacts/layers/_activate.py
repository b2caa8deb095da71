"""What the layers do after their matmul."""

import inspect
from functools import partial

import jax
from jax import Array

from jaxacts._lookup import functions, get
from jaxacts._src.activations.composition import compose
from jaxacts._src.activations.lookup import ActivationLike, Function, identify
from jaxacts._src.core.columns import spread_columns
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Implementation, Save, saves_output


def as_function(activation: ActivationLike) -> Function:
    """Looks up a name, and puts the jaxacts function in place of one from jax.nn."""
    if isinstance(activation, str):
        return get(activation)
    name, keywords = identify(activation, "jax.nn")
    return partial(functions()[name], **keywords) if name in functions() else activation


def activate(
    activation: ActivationLike,
    x: Array,
    bias: Array | None,
    save: Save | None,
    implementation: Implementation | None,
) -> Array:
    """activation(x + bias), in one kernel if the activation takes a bias."""
    function = as_function(activation)
    parameters = inspect.signature(
        function.func if isinstance(function, partial) else function
    ).parameters
    if bias is not None and "bias" in parameters:
        function = partial(function, bias=bias)
    elif bias is not None:
        x = x + spread_columns(bias.astype(x.dtype), x)
    settings = {"save": save, "implementation": implementation}
    keywords = {name: value for name, value in settings.items() if value is not None}
    if keywords.keys() <= parameters.keys() or any(
        p.kind == p.VAR_KEYWORD for p in parameters.values()
    ):
        return function(x, **keywords)
    obstacle = f"the activation {activation!r} is not a jaxacts function"
    saves_output(SAVE.choose(save), by_default=False, obstacle=obstacle)
    composed = partial(compose, function, implementation=IMPLEMENTATION.choose(implementation))
    # Recomputing leaves only the input as a residual.
    return (jax.checkpoint(composed) if save else composed)(x)
