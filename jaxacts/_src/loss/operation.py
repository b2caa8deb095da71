"""The summary of given logits, as an operation."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.core.differentiation import named_results
from jaxacts._src.core.dispatch import demanded_backend
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss import kernels, split
from jaxacts._src.loss.statistics import Rows
from jaxacts._src.loss.summary import Summary, merge_along
from jaxacts._src.lowering.custom_call import Types
from jaxacts._src.lowering.sharding import Devices, partitions, select_axes, shard_like
from jaxacts._src.runtime.dtypes import arithmetic_dtype


@dataclass(frozen=True, kw_only=True)
class LogitStatistics(Operation):
    """The variables are the logits and any targets. The constants are any labels and `where`."""

    axis: int
    softcap: float | None
    # Set at lowering. On several devices, XLA lets our kernel overwrite the logits only inside
    # shard_map, which needs their sharding. Where that is unknown, XLA's own kernel works in place.
    pieces: int = 1
    explicit_spec: tuple[Any, ...] = ()
    is_split_automatically: bool = False
    broadcasts = ("where",)

    @property
    def name(self) -> str:
        return "cross_entropy"

    @property
    def residuals(self) -> tuple[str, ...]:
        return *self.inputs, "peak", *["mass"] * ("targets" in self.variables)

    def forward_types(self, inputs: Types) -> Types:
        logits = inputs["logits"]
        axes, dtype = kernels.row_axes(logits.ndim, self.axis), arithmetic_dtype(logits.dtype)
        return dict.fromkeys(self.outputs, select_axes(logits, axes, dtype))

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
            name: (split.labels_in_pieces if name == "labels" else split.cut)(arrays[name], *view)
            for name in self.inputs
        }

    def forward(self, inputs: Arrays) -> Arrays:
        rows, needs_spread = self._rows(self._in_pieces(inputs)), "spread" in self.results
        parts = kernels.statistics(rows, self.implementation, needs_spread=needs_spread)
        return merge_along([Summary(parts, self.softcap)], (self.axis,))[0].numbers

    def _run_backward_kernel(self, residuals: Arrays, cotangents: Arrays) -> Array:
        def run(arrays: Arrays) -> Array:
            return kernels.logits_gradient(
                self._rows(arrays), arrays["peak"], arrays, self.implementation
            )

        arrays = self._in_pieces(residuals) | {
            name: split.for_each_piece(per_row, self.axis, self.pieces)
            for name, per_row in {**cotangents, "peak": residuals["peak"]}.items()
        }
        if not any(self.explicit_spec) or self.is_split_automatically:
            return run(arrays)
        return split.on_each_device(run, arrays, self.axis, self.explicit_spec)

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        rows, peak = self._rows(residuals), residuals["peak"]
        gradients = {}
        if rows.targets is not None:
            # A row without targets is padding, whose cotangent is infinite if all rows are.
            is_padding = residuals["mass"] == 0
            cotangents = {
                name: jnp.where(is_padding & ~jnp.isfinite(d), 0, d)
                for name, d in cotangents.items()
            }
            dtargets = rows.targets_gradient(peak, cotangents)  # XLA drops it if it is not wanted.
            gradients["targets"] = dtargets.astype(rows.targets.dtype)
        is_left_to_xla = self.is_split_automatically and not demanded_backend(self.implementation)
        if self.higher_order or is_left_to_xla:
            # Otherwise XLA keeps the forward pass's exponentials as well as the logits. A barrier
            # on those would keep it from writing over them, if they have three axes.
            peak, cotangents = lax.optimization_barrier((peak, cotangents))
            return gradients | {"logits": rows.logits_gradient(peak, cotangents)}
        dlogits = self._run_backward_kernel(residuals, cotangents)
        return gradients | {"logits": dlogits.reshape(rows.logits.shape)}

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        def sums(variables: Arrays) -> Arrays:
            return self._rows({**residuals, **variables}).sums(residuals["peak"])

        variables = {name: residuals[name] for name in self.variables}
        return jax.jvp(sums, (variables,), (dict(tangents),))[1]


def summary_of(rows: Rows, implementation: Choice, *, needs_spread: bool = False) -> Summary:
    logits, axis = rows.logits, rows.axis
    every_axis, per_row = range(logits.ndim), kernels.row_axes(logits.ndim, axis)
    optional = (
        ("targets", rows.targets, every_axis),
        ("labels", rows.labels, per_row),
        ("where", rows.where, every_axis),
    )
    arrays = {name: shard_like(a, logits, axes) for name, a, axes in optional if a is not None}
    has_targets = "targets" in arrays
    with_labels = "others", "label_logit", *["spread"] * needs_spread
    op = LogitStatistics(
        implementation=implementation,
        variables=("logits", "targets") if has_targets else ("logits",),
        constants=tuple(name for name in arrays if name != "targets"),
        results=("others", "spread", "mass") if has_targets else with_labels,
        readings=("peak",) if has_targets else ("peak", "mass", "has_label"),
        axis=axis,
        softcap=rows.softcap,
    )
    return Summary(named_results(op, logits=logits, **arrays), rows.softcap)
