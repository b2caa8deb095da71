"""softmax and log_softmax."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxacts import reference
from jaxacts._arguments import widen
from jaxacts._settings import SAVE, saves_output
from jaxacts._wiring import differentiation
from jaxacts._wiring.custom_call import Emitter
from jaxacts._wiring.dispatch import choose_implementation
from jaxacts._wiring.operation import Arrays, Operation, Types, Values
from jaxacts._wiring.row_call import emit_rows, split_row_obstacle
from jaxacts._wiring.sharding import shard_like
from jaxacts.reference._softmax import (
    Axes,
    SoftmaxCall,
    keep,
    log_probabilities,
    probabilities,
    row_sum,
    times_softmax_jacobian,
)


def _with_where(arrays: Arrays) -> tuple[Array, Array | None]:
    """The first array, widened, and `where` if there is one."""
    return widen(arrays[0]), arrays[1] if len(arrays) > 1 else None


@dataclass(frozen=True, kw_only=True)
class Softmax(Operation):
    """The inputs are x and perhaps `where`. The residuals are x or y, and `where`."""

    axes: Axes
    is_log: bool

    @property
    def name(self) -> str:
        return "log_softmax" if self.is_log else "softmax"

    @property
    def is_symmetric(self) -> bool:
        return not self.is_log

    def obstacle(self, types: Types) -> str | None:
        return split_row_obstacle(types[0], self.axes)

    def residuals(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [*outputs, *inputs[1:]] if self.saves_output else inputs

    def forward(self, inputs: Arrays) -> Arrays:
        x, where = _with_where(inputs)
        formula = log_probabilities if self.is_log else probabilities
        return [formula(x, where, self.axes).astype(inputs[0].dtype)]

    def _probabilities(self, residuals: Arrays) -> tuple[Array, Array | None]:
        saved, where = _with_where(residuals)
        if self.saves_output and not self.is_log:
            return saved, where
        # Log-probabilities are x shifted, and have the same softmax.
        return probabilities(saved, where, self.axes), where

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        p, where = self._probabilities(residuals)
        if not self.is_log:
            return [times_softmax_jacobian(p, widen(dy), where, self.axes).astype(dy.dtype)]
        kept = keep(where, widen(dy))
        return [keep(where, kept - p * row_sum(kept, self.axes)).astype(dy.dtype)]

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        p, where = self._probabilities(residuals)
        kept = keep(where, widen(tangents[0]))
        return keep(where, kept - row_sum(p * kept, self.axes)).astype(tangents[0].dtype)

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        save: dict[str, Any] = {"save": "output"} if backward and self.saves_output else {}
        return emit_rows(
            emitter, operands, self.axes, backward=backward, function=self.name, **save
        )


def apply(
    call: SoftmaxCall, save: str | None, implementation: str | None, *, is_log: bool
) -> Array:
    x, where, axes = call
    output = saves_output(SAVE.choose(save), by_default=not is_log, obstacle=None)
    chosen = choose_implementation(implementation, x)
    if chosen is None:
        return (reference.log_softmax if is_log else reference.softmax)(x, axes, where)
    op = Softmax(implementation=chosen, saves_output=output, axes=axes, is_log=is_log)
    masks = [] if where is None else [shard_like(where, x, range(x.ndim))]
    return differentiation.jaxacts(op, x, *masks)
