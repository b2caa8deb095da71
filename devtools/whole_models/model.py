"""What describes a model and its versions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from devtools.models import Step

Parts = Mapping[str, Callable[..., jax.Array]]


class Model(NamedTuple):
    """One architecture, whose versions differ only in a few parts and take the same arguments.

    `build` takes the parts and the sizes by keyword. A version lists the parts in which it differs
    from `plain`.
    """

    title: str
    build: Callable[..., Step]
    sizes: Mapping[str, int]
    tiny_sizes: Mapping[str, int]  # For tests that run the model.
    plain: Parts  # Written with jax.nn and optax.
    checkpointed: Parts  # With jax.checkpoint around each activation and the product after it.
    swapped: Parts  # With jaxacts's functions and save="output" in place, and no other change.
    edited: Parts  # The best use of jaxacts that we know, which may be none.
    edit: str  # What `edited` does, in a few words.

    def step(self, version: Parts | None = None, *, tiny: bool = False) -> Step:
        sizes = self.tiny_sizes if tiny else self.sizes
        return self.build(**{**self.plain, **(version or {})}, **sizes)


def array(*shape: int, dtype: Any = jnp.bfloat16) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)
