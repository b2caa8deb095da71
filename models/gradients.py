"""Runs the versions of a training step on random arguments, and compares their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import models

_DIFFERENT_VALUES = 1_000_003  # A larger array repeats them, which is quicker than drawing more.


def random_arguments(step: models.Step) -> tuple[Any, ...]:
    random = np.random.default_rng(0)

    def fill(spec: jax.ShapeDtypeStruct) -> Array:
        if spec.dtype == jnp.int32:
            return jax.device_put(random.integers(64, size=spec.shape).astype(spec.dtype))
        values = random.standard_normal(min(spec.size, _DIFFERENT_VALUES), np.float32) * 0.02
        return jax.device_put(np.resize(values.astype(spec.dtype), spec.shape))

    return jax.tree.map(fill, step.arguments)


@jax.jit
def distance(got: Any, want: Any) -> Array:
    """‖got − want‖ / ‖want‖ over all the leaves of two trees."""
    got, want = optax.tree.cast((got, want), jnp.float32)
    return optax.tree.norm(optax.tree.sub(got, want)) / optax.tree.norm(want)


def gradient_errors(steps: Mapping[str, models.Step], arguments: Sequence[Any]) -> dict[str, float]:
    """How far each later version's gradients are from the first's, relative to their norm."""
    gradients = (jax.jit(step.run)(*arguments)[1] for step in steps.values())
    expected = next(gradients)
    later = zip(list(steps)[1:], gradients, strict=True)
    return {label: float(distance(got, expected)) for label, got in later}
