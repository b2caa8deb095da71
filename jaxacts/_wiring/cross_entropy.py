"""softmax_cross_entropy_with_integer_labels."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray

from jaxacts._arguments import arithmetic_dtype, widen
from jaxacts._settings import SAVE, saves_output
from jaxacts._wiring import differentiation
from jaxacts._wiring.custom_call import Emitter
from jaxacts._wiring.dispatch import choose_implementation
from jaxacts._wiring.operation import Arrays, Operation, Types, Values
from jaxacts._wiring.row_call import emit_rows, split_row_obstacle
from jaxacts._wiring.sharding import select_axes, shard_like
from jaxacts.reference._cross_entropy import (
    LossCall,
    counted_rows,
    is_label,
    loss_peak_and_total,
    validity,
)
from jaxacts.reference._softmax import keep, probabilities


def _row_axes(rank: int, class_axis: int) -> list[int]:
    return [axis for axis in range(-rank, 0) if axis != class_axis]


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Operation):
    """The inputs are logits, labels and perhaps `where`. The residuals add two numbers per row:
    the largest logit, and the sum of the exponentials of the logits less that one."""

    axis: int
    has_where: bool

    @property
    def name(self) -> str:
        return "cross_entropy"

    def obstacle(self, types: Types) -> str | None:
        return split_row_obstacle(types[0], [self.axis])

    def residuals(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [*inputs, *outputs[1:]]

    def forward_types(self, inputs: Types) -> Types:
        logits: ShapedArray = inputs[0]
        return [
            select_axes(logits, _row_axes(logits.ndim, self.axis), arithmetic_dtype(logits.dtype))
        ] * 3

    def _call(self, arrays: Arrays) -> LossCall:
        return LossCall(arrays[0], arrays[1], arrays[2] if self.has_where else None, self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        return loss_peak_and_total(self._call(inputs))

    def _gradient(self, residuals: Arrays) -> tuple[Array, Array]:
        """Each row's gradient, and whether the row counts."""
        call = self._call(residuals)
        counted = counted_rows(call)
        x = jnp.where(counted, widen(call.logits), 0)
        if self.higher_order:  # The two saved numbers carry no derivative.
            p = probabilities(x, call.where, (self.axis,))
        else:
            peak, total = (jnp.expand_dims(saved, self.axis) for saved in residuals[-2:])
            p = keep(call.where, jnp.exp(x - peak) / total)
        return (p - is_label(call).astype(p.dtype)) * validity(call, p.dtype), counted

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        gradient, counted = self._gradient(residuals)
        return [
            jnp.where(counted, gradient * jnp.expand_dims(dy, self.axis), 0).astype(
                residuals[0].dtype
            )
        ]

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        gradient, counted = self._gradient(residuals)
        return jnp.where(counted, gradient * widen(tangents[0]), 0).sum(self.axis)

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        return emit_rows(
            emitter,
            operands,
            [self.axis],
            backward=backward,
            reduces=not backward,
            function=self.name,
        )


def apply(call: LossCall, save: str | None, implementation: str | None) -> Array:
    logits, labels, where, axis = call
    saves_output(
        SAVE.choose(save), by_default=False, obstacle="the loss does not give the probabilities"
    )
    chosen = choose_implementation(implementation, logits)
    if chosen is None:
        return loss_peak_and_total(call)[0]
    op = CrossEntropy(implementation=chosen, axis=axis, has_where=where is not None)
    labels = shard_like(labels, logits, _row_axes(logits.ndim, axis))
    masks = [] if where is None else [shard_like(where, logits, range(logits.ndim))]
    return differentiation.jaxacts(op, logits, labels, *masks)
