"""The statistics of given logits, as an operation."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
from jax import Array, lax
from jax.core import ShapedArray
from jax.typing import DTypeLike

from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.dispatch import demanded_backend
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss import kernels, pieces
from jaxacts._src.loss.statistics import Rows, Statistics, merge_along
from jaxacts._src.lowering.custom_call import Types
from jaxacts._src.lowering.sharding import Devices, partitions, select_axes, shard_like
from jaxacts._src.runtime.dtypes import arithmetic_dtype


def statistics_type(array: ShapedArray, axis: int, dtype: DTypeLike) -> ShapedArray:
    """The stacked statistics have the array's axes but one, and then their own."""
    rows = select_axes(array, kernels.row_axes(array.ndim, axis), arithmetic_dtype(dtype))
    sharding = rows.sharding.update(spec=jax.P(*partitions(rows), None))
    return rows.update(shape=(*rows.shape, len(Statistics._fields)), sharding=sharding)


@dataclass(frozen=True, kw_only=True)
class RowStatistics(Operation):
    """y is the stacked statistics of some logits. The backward pass keeps it, for the peak."""

    softcap: float | None
    pieces: int = 1  # Into which the classes may be split across devices. Set at lowering.
    broadcasts = ("where",)

    @property
    def residuals(self) -> tuple[str, ...]:
        return *self.inputs, "y"


@dataclass(frozen=True, kw_only=True)
class LogitStatistics(RowStatistics):
    """The variables are the logits and any targets. The constants are any labels and `where`."""

    axis: int
    # Set at lowering. On several devices, XLA lets our kernel overwrite the logits only inside
    # shard_map, which needs their sharding. Where that is unknown, XLA's own kernel works in place.
    explicit_spec: tuple[Any, ...] = ()
    is_split_automatically: bool = False

    @property
    def name(self) -> str:
        return "cross_entropy"

    def forward_types(self, inputs: Types) -> Types:
        return {"y": statistics_type(inputs["logits"], self.axis, inputs["logits"].dtype)}

    def composition(self, types: Types, devices: Devices) -> Self:
        logits = types["logits"]
        return self.replace(
            pieces=devices.possible_shards(logits, self.axis),
            explicit_spec=partitions(logits),
            is_split_automatically=devices.automatic(logits) > 1,
        )

    def _rows(self, arrays: Arrays) -> Rows:
        return Rows.named(arrays, self.axis, self.softcap)

    def _in_pieces(self, arrays: Arrays) -> dict[str, Array]:
        view = self.axis, self.pieces, arrays["logits"].shape[self.axis]
        return {
            name: (pieces.labels_in_pieces if name == "labels" else pieces.cut)(arrays[name], *view)
            for name in self.inputs
        }

    def forward(self, inputs: Arrays) -> Arrays:
        parts = kernels.statistics(self._rows(self._in_pieces(inputs)), self.implementation)
        return {"y": merge_along(parts, (self.axis,), self.softcap).stacked()}

    def _run_backward_kernel(self, residuals: Arrays, peak: Array, cotangent: Statistics) -> Array:
        def run(arrays: Arrays, per_row: Statistics) -> Array:
            return kernels.logits_gradient(
                self._rows(arrays), per_row.peak, per_row, self.implementation
            )

        arrays = self._in_pieces(residuals)
        per_row = cotangent._replace(peak=peak).map(
            partial(pieces.for_each_piece, axis=self.axis, pieces=self.pieces)
        )
        if not any(self.explicit_spec) or self.is_split_automatically:
            return run(arrays, per_row)
        specs = {
            name: pieces.spec(array, self.axis, self.explicit_spec)
            for name, array in arrays.items()
        }
        in_specs = specs, jax.P(*self.explicit_spec)
        return jax.shard_map(
            run,
            in_specs=in_specs,
            out_specs=specs["logits"],
            axis_names=set(jax.sharding.get_abstract_mesh().auto_axes),
            check_vma=False,
        )(arrays, per_row)

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        dy = cotangents["y"]
        rows, cotangent = self._rows(residuals), Statistics.of(dy)
        peak = Statistics.of(residuals["y"]).peak
        is_left_to_xla = self.is_split_automatically and not demanded_backend(self.implementation)
        if self.higher_order or is_left_to_xla:
            # Otherwise XLA keeps the forward pass's exponentials as well as the logits.
            rows = rows._replace(logits=lax.optimization_barrier((rows.logits, dy))[0])
            gradients = {"logits": rows.logits_gradient(peak, cotangent)}
        else:
            dlogits = self._run_backward_kernel(residuals, peak, cotangent)
            gradients = {"logits": dlogits.reshape(rows.logits.shape)}
        if rows.targets is not None:  # Rarely wanted, and XLA drops it if it is not.
            gradients["targets"] = rows.targets_gradient(peak, cotangent).astype(rows.targets.dtype)
        return gradients

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        peak = Statistics.of(residuals["y"]).peak
        return {
            "y": (
                self._rows(residuals)
                .tangent(peak, tangents["logits"], tangents.get("targets"))
                .stacked()
            )
        }


def statistics_of(rows: Rows, implementation: Choice) -> Statistics:
    logits, axis = rows.logits, rows.axis
    every_axis, per_row = range(logits.ndim), kernels.row_axes(logits.ndim, axis)
    optional = (
        ("targets", rows.targets, every_axis),
        ("labels", rows.labels, per_row),
        ("where", rows.where, every_axis),
    )
    arrays = {name: shard_like(a, logits, axes) for name, a, axes in optional if a is not None}
    op = LogitStatistics(
        implementation=implementation,
        variables=("logits", "targets") if "targets" in arrays else ("logits",),
        constants=tuple(name for name in arrays if name != "targets"),
        axis=axis,
        softcap=rows.softcap,
    )
    return Statistics.of(run_operation(op, logits=logits, **arrays))
