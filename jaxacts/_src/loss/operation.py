"""The cross-entropy as an operation."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.dispatch import choose_implementation
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import SAVE, saves_output
from jaxacts._src.loss.reference import (
    LossCall,
    counted_rows,
    is_label,
    loss_peak_and_total,
    validity,
)
from jaxacts._src.lowering.custom_call import Emitter, Types, Values
from jaxacts._src.lowering.row_call import emit_rows, split_row_obstacle
from jaxacts._src.lowering.sharding import select_axes, shard_like
from jaxacts._src.runtime.dtypes import arithmetic_dtype, widen
from jaxacts._src.softmax.reference import keep, probabilities


def _row_axes(rank: int, class_axis: int) -> list[int]:
    return [axis for axis in range(-rank, 0) if axis != class_axis]


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Operation):
    """The inputs are logits, labels and perhaps `where`. The residuals add two numbers per row:
    the largest logit, and the sum of the exponentials of the logits less that one."""

    axis: int
    variables: tuple[str, ...] = ("logits",)
    broadcasts = ("where",)

    @property
    def name(self) -> str:
        return "cross_entropy"

    @property
    def outputs(self) -> tuple[str, ...]:
        return "y", "peak", "total"

    @property
    def residuals(self) -> tuple[str, ...]:
        return *self.inputs, "peak", "total"

    def obstacle(self, types: Types) -> str | None:
        return split_row_obstacle(types["logits"], [self.axis])

    def forward_types(self, inputs: Types) -> Types:
        logits = inputs["logits"]
        axes, dtype = _row_axes(logits.ndim, self.axis), arithmetic_dtype(logits.dtype)
        return dict.fromkeys(self.outputs, select_axes(logits, axes, dtype))

    def _call(self, arrays: Arrays) -> LossCall:
        return LossCall(arrays["logits"], arrays["labels"], arrays.get("where"), self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        return dict(zip(self.outputs, loss_peak_and_total(self._call(inputs)), strict=True))

    def _gradient(self, residuals: Arrays) -> tuple[Array, Array]:
        """Each row's gradient, and whether the row counts."""
        call = self._call(residuals)
        counted = counted_rows(call)
        x = jnp.where(counted, widen(call.logits), 0)
        if self.higher_order:  # The two saved numbers carry no derivative.
            p = probabilities(x, call.where, (self.axis,))
        else:
            peak, total = (jnp.expand_dims(residuals[n], self.axis) for n in ("peak", "total"))
            p = keep(call.where, jnp.exp(x - peak) / total)
        return (p - is_label(call).astype(p.dtype)) * validity(call, p.dtype), counted

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        gradient, counted = self._gradient(residuals)
        dlogits = jnp.where(counted, gradient * jnp.expand_dims(dy, self.axis), 0)
        return {"logits": dlogits.astype(residuals["logits"].dtype)}

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        gradient, counted = self._gradient(residuals)
        return jnp.where(counted, gradient * widen(tangents["logits"]), 0).sum(self.axis)

    def emit(self, emitter: Emitter) -> Values:
        per_row, reduces = ("labels", *self.outputs, "dy"), not emitter.backward
        return emit_rows(emitter, [self.axis], per_row, reduces, function=self.name)


def apply(call: LossCall, save: str | None, implementation: str | None) -> Array:
    logits, labels, where, axis = call
    saves_output(
        SAVE.choose(save), by_default=False, obstacle="the loss does not give the probabilities"
    )
    chosen = choose_implementation(implementation, logits)
    if chosen is None:
        return loss_peak_and_total(call)[0]
    constants = {"labels": shard_like(labels, logits, _row_axes(logits.ndim, axis))}
    if where is not None:
        constants["where"] = shard_like(where, logits, range(logits.ndim))
    op = CrossEntropy(implementation=chosen, constants=tuple(constants), axis=axis)
    return run_operation(op, logits=logits, **constants)
