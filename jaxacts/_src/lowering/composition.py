"""Lowers a jax.numpy function that leaves all of its sharding to XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.sharding import AxisType

from jaxacts._src.internals import ir, mlir


def lower_composition(
    ctx: mlir.LoweringRuleContext, function: Callable[..., Any], args: Sequence[ir.Value]
) -> Any:
    """The function sees no explicit mesh axes. XLA follows its operands' shardings all the same."""
    types: Any = ctx.avals_in
    # Explicitly sharded arrays need no current mesh.
    meshes = (aval.sharding.mesh for aval in types if aval.sharding.mesh.explicit_axes)
    mesh = next(meshes, jax.sharding.get_abstract_mesh())
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(automatic):
        plain = ctx.replace(avals_in=_unsharded(types), avals_out=_unsharded(ctx.avals_out))
        return mlir.lower_fun(function, multiple_results=True)(plain, *args)


def _unsharded(types: Sequence[ShapedArray]) -> list[ShapedArray]:
    return [ShapedArray(each.shape, each.dtype) for each in types]
