"""Emits a custom call that XLA runs once per shard."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from jax.typing import DTypeLike

from jaxacts._wiring.backends import Backend
from jaxacts._wiring.hlo import inverse, shape_of, transpose
from jaxacts._wiring.sharding import explicit_shards


class Operand(NamedTuple):
    value: ir.Value
    dtype: DTypeLike


class Emitter:
    def __init__(self, ctx: mlir.LoweringRuleContext, backend: Backend) -> None:
        self.ctx, self.backend = ctx, backend
        self.inputs: Sequence[ShapedArray] = ctx.avals_in  # type: ignore[assignment]
        self.outputs: Sequence[ShapedArray] = ctx.avals_out
        context: Any = ctx.module_context.axis_context
        if hasattr(context, "manual_axes"):  # Inside shard_map, shapes are already per device.
            sizes = context.mesh.shape
            self.devices = math.prod(
                sizes[name] for name in sizes if name not in context.manual_axes
            )
        else:
            self.devices = context.num_devices

    def possible_shards(self, aval: ShapedArray, axis: int) -> int:
        """A multiple of the number of parts into which any even sharding may split an axis."""
        mesh = aval.sharding.mesh
        automatic = self.devices // math.prod(mesh.shape[name] for name in mesh.explicit_axes)
        explicit = explicit_shards(aval, axis)
        return explicit * math.gcd(aval.shape[axis] // explicit, automatic)

    def call(
        self,
        handler: str,
        operands: Sequence[Operand],
        results: Sequence[ShapedArray],
        independent: Sequence[int],
        **attributes: Any,
    ) -> list[ir.Value]:
        """Calls a handler on row-major arrays of one rank.

        Along the `independent` axes all have the same size, and XLA may split them there. It wants
        those axes first, so they are transposed, and a layout makes that a mere relabelling. At
        least one axis must remain: before JAX 0.12, XLA gathers the arrays otherwise.
        """
        rank = results[0].ndim
        shared = list(independent) if self.devices > 1 else []
        axes = shared + [axis for axis in range(rank) if axis not in shared]
        order = inverse(axes)
        if axes != sorted(axes):
            attributes["order"] = np.array(order, np.int64)
        values = [transpose(operand.value, axes) for operand in operands]
        avals_in = [
            ShapedArray(shape_of(v), o.dtype) for v, o in zip(values, operands, strict=True)
        ]
        avals_out = [ShapedArray(tuple(r.shape[axis] for axis in axes), r.dtype) for r in results]
        lowering = jax.ffi.ffi_lowering(
            self.backend.target(handler),
            operand_layouts=[order[::-1]] * len(operands),
            result_layouts=[order[::-1]] * len(results),
            extra_attributes=_sharding_attributes(avals_in, avals_out, len(shared))
            if shared
            else {},
        )
        outputs: Any = lowering(
            self.ctx.replace(avals_in=avals_in, avals_out=avals_out), *values, **attributes
        )
        return [transpose(output, order) for output in outputs]


def _sharding_attributes(
    operands: Sequence[ShapedArray], results: Sequence[ShapedArray], shared: int
) -> dict[str, ir.Attribute]:
    """Unlike custom_partitioning, these keep the compilation cache and jax.export working."""
    sizes = list(operands[0].shape[:shared])

    def mapping(aval: ShapedArray) -> ir.Attribute:
        own = range(len(sizes), len(sizes) + aval.ndim - shared)
        sizes.extend(aval.shape[shared:])
        return sdy.TensorMappingAttr.get(
            [sdy.DimMappingAttr.get([f]) for f in (*range(shared), *own)]
        )

    mappings = list(map(mapping, operands)), list(map(mapping, results))
    whole = list(range(shared, len(sizes)))
    return {
        # Lets Shardy propagate shardings through the call.
        "sdy.sharding_rule": sdy.OpShardingRuleAttr.get(
            sizes, *mappings, need_replication_factors=whole, is_custom=True
        ),
        # Lets the partitioner run the call once per shard.
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(shared)}),
    }
