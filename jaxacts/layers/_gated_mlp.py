"""What the gated MLPs of linen and nnx share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxacts._src.activations.lookup import ActivationLike
from jaxacts._src.core.settings import Implementation, Save
from jaxacts._src.gated.api import gated
from jaxacts._src.lowering.sharding import partitions
from jaxacts.layers._activate import Projected, activate, as_function, is_ours, parameters

LLAMA_NAMES = ("gate_proj", "up_proj", "down_proj")

# What Flax is to call the axis of the inputs and outputs, and the hidden axis.
Axes = tuple[Any, Any]


def checked_names(names: Sequence[str]) -> Sequence[str]:
    is_listed = isinstance(names, tuple | list) and all(isinstance(name, str) for name in names)
    if not is_listed or len(names) != 3 or len(set(names)) != 3:
        raise ValueError(
            f"names must be three different strings, for gate, up and down, not {names!r}"
        )
    return names


def initializers(
    kernel_init: Any, bias_init: Any, axes: Axes | None, annotate: Callable[..., Any]
) -> list[dict[str, Any]]:
    """The arguments of the gate, up and down layers. `annotate` is Flax's `with_partitioning`."""
    if axes is None:
        return [{"kernel_init": kernel_init, "bias_init": bias_init}] * 3
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        raise ValueError(f"partitioning must be a pair, (features, hidden), not {axes!r}")
    outer, hidden = axes
    return [
        {"kernel_init": annotate(kernel_init, pair), "bias_init": annotate(bias_init, pair[1:])}
        for pair in ((outer, hidden), (outer, hidden), (hidden, outer))
    ]


def gated_hidden(
    gate: Projected,
    up: Projected,
    activation: ActivationLike,
    save: Save | None,
    implementation: Implementation | None,
) -> Array:
    function = as_function(activation)
    second = parameters(function).get("up")
    if second is None or not (is_ours(function) or second.default is second.empty):
        function = partial(gated, activation=function)
    return activate(function, [gate, up], save, implementation)


def output_sharding(inputs: Array, hidden: Array, given: Any) -> Any:
    """With explicit mesh axes, a sum over a sharded axis needs to be told its result's sharding."""
    if given is not None or partitions(jax.typeof(hidden))[-1] is None:
        return given
    return jax.typeof(hidden).sharding.update(spec=jax.P(*partitions(jax.typeof(inputs))))
