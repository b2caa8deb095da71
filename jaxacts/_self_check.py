"""Compares a few functions with the reference, which shows a build that has gone wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxacts


class Trial(NamedTuple):
    function: str
    save: str
    dtype: str
    atol: float


# Each launcher, and each dtype that needs no x64, since the dtypes are compiled apart.
TRIALS = [
    Trial("gelu", "output", "float32", 5e-4),
    Trial("gelu", "input", "bfloat16", 1e-6),
    Trial("mish", "input", "float32", 1e-6),
    Trial("relu", "output", "float16", 0),
    Trial("swiglu", "input", "float32", 1e-6),
    Trial("softmax", "output", "float32", 1e-6),
]


@partial(jax.jit, static_argnums=0)
def _value_and_gradient(function: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
    y, pullback = jax.vjp(function, x)
    return jnp.concatenate([y, *pullback(x[::-1, : y.shape[1]] / 8)], -1).astype(jnp.float32)


def _agrees(trial: Trial, implementation: str, device: Any) -> bool:
    x = np.linspace(-6, 6, 3 * 202).reshape(3, 202).astype(jnp.dtype(trial.dtype))
    ours = partial(jaxacts.get(trial.function), save=trial.save, implementation=implementation)
    got, want = (
        _value_and_gradient(function, jax.device_put(x, device))
        for function in (ours, getattr(jaxacts.reference, trial.function))
    )
    rtol = max(1e-4, 2 * float(jnp.finfo(x.dtype).eps))
    return np.allclose(got, want, rtol=rtol, atol=trial.atol)


def find_fault(implementation: str, device: Any) -> str | None:
    try:
        wrong = [trial for trial in TRIALS if not _agrees(trial, implementation, device)]
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # A handler's error is either.
        return str(error)
    listed = ", ".join(f"{trial.function} in {trial.dtype}" for trial in wrong)
    return f"{listed}: not what the reference gives" if wrong else None
