"""Keeps the gate's matmul and the up's apart."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

UNSHARED = "jaxacts_unshared"  # The name of the function below, by which `optimize` knows it.


def kept_apart(product: Callable[..., Array]) -> Callable[..., Array]:
    """`product(x, weights, ...)`, but XLA cannot see that another matmul has the same x.

    It merges two small matmuls that share an operand. It would then copy the halves of the result
    out for a custom call, and concatenate their gradients again.
    """

    def apart(x: Array, weights: Array, *args: Any, **keywords: Any) -> Array:
        def hidden(x: Array, weights: Array) -> Array:
            return product(jaxacts_unshared(x), weights, *args, **keywords)

        # Only the barrier is repeated. If its result were kept, scan would store x twice.
        return jax.checkpoint(hidden, prevent_cse=False)(x, weights)

    return apart


@jax.custom_jvp
def jaxacts_unshared(x: Array) -> Array:
    return jax.lax.optimization_barrier(x)


# A barrier on the cotangent would keep XLA from adding x's two gradients before an all-reduce.
jaxacts_unshared.defjvp(lambda primals, tangents: (jaxacts_unshared(*primals), tangents[0]))
