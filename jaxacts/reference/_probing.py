"""Finds the Activation behind an elementwise function, as `gated` needs to."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxacts._arguments import one_of
from jaxacts._exports import PUBLISHED
from jaxacts.reference._activation import Activation

ActivationLike = str | Callable[..., Array]


class Probe:
    """Passed as x, makes an elementwise function return its Activation."""


def probe_activation(function: Any) -> Activation | None:
    try:
        activation = function(Probe())
    except (TypeError, AttributeError):
        return None
    return activation if isinstance(activation, Activation) else None


@functools.cache
def elementwise_activations() -> dict[str, Activation]:
    """By the name of the function, with its default parameters."""
    probed = {name: probe_activation(f) for name, f in PUBLISHED["jaxacts.reference"].items()}
    return {name: found for name, found in sorted(probed.items()) if found is not None}


def find_activation(activation: ActivationLike) -> Activation:
    """The Activation behind a name, an elementwise jaxacts function or a `partial` of one."""
    if isinstance(activation, str):
        named = elementwise_activations()
        return named[one_of("activation", activation, named)]
    if (found := probe_activation(activation)) is None:
        raise TypeError(
            f"activation must be an elementwise jaxacts function or its name, not {activation!r}"
        )
    return found
