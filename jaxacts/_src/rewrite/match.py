"""What the searches return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxacts._src.rewrite.graph import Graph, Node, Value
from jaxacts._src.runtime.dtypes import KERNEL_DTYPES


@dataclass
class Match:
    """Nodes that together compute a jaxacts function of x."""

    kind: Literal["activation", "softmax", "loss"]
    name: str  # Of the jaxacts function.
    x: Value
    root: Node  # The last node, which gives the result.
    group: list[Node]
    keywords: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Value] = field(default_factory=dict)  # Further arguments, such as labels.


def is_supported(value: Value) -> bool:
    """Scalars and weakly typed arrays gain nothing, and a call could change their type."""
    aval = value.aval
    return (
        isinstance(aval, jax.core.ShapedArray)
        and aval.dtype in KERNEL_DTYPES
        and not aval.weak_type
        and aval.ndim > 0
        and 0 not in aval.shape
        and value.constant is None
    )


def trace(function: Callable[..., Any], *types: tuple[tuple[Any, ...], Any]) -> Graph:
    """The graph that the installed libraries make for these shapes and dtypes."""
    arguments = [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape, dtype in types]
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return Graph(jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments))


def configuration() -> tuple[Any, ...]:
    """The flags that change what `trace` gives."""
    return tuple(
        getattr(jax.config, name, None) for name in ("jax_enable_x64", "jax_softmax_custom_jvp")
    )
