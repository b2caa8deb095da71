"""The calls of the two kernels, on rows that each lie whole on one device."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.primitives import forward_p, pullback_p
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss.statistics import Rows, Statistics
from jaxacts._src.lowering.custom_call import Emitter, Types, Values
from jaxacts._src.lowering.row_call import emit_rows
from jaxacts._src.lowering.sharding import select_axes
from jaxacts._src.runtime.dtypes import arithmetic_dtype

_PER_ROW = "labels", *Statistics._fields, "dothers", "dspread", "dy"


def row_axes(rank: int, class_axis: int) -> list[int]:
    return [axis for axis in range(-rank, 0) if axis != class_axis]


@dataclass(frozen=True, kw_only=True)
class _Kernels(Operation):
    """Only lowered, and never differentiated: the operations that bind it have the rules.

    The backward kernel's operands are all residuals but for the last, which is "dy".
    """

    axis: int
    softcap: float | None
    variables: tuple[str, ...] = ("logits",)
    broadcasts = ("where",)

    @property
    def has_labels(self) -> bool:
        return "labels" in self.constants

    @property
    def name(self) -> str:
        kind = "label" if self.has_labels else "target"
        return f"{kind}_statistics" if self.softcap is None else f"capped_{kind}_statistics"

    @property
    def outputs(self) -> tuple[str, ...]:
        return Statistics._fields[: 6 if self.has_labels else 4]

    @property
    def residuals(self) -> tuple[str, ...]:
        return *self.inputs, "peak", "dothers", *["dspread"] * self.has_labels

    def forward_types(self, inputs: Types) -> Types:
        logits = inputs["logits"]
        axes, dtype = row_axes(logits.ndim, self.axis), arithmetic_dtype(logits.dtype)
        return dict.fromkeys(self.outputs, select_axes(logits, axes, dtype))

    def obstacle(self, types: Types) -> str | None:
        if "targets" in types and types["targets"].dtype != types["logits"].dtype:
            return f"labels are {types['targets'].dtype}, and logits {types['logits'].dtype}"
        return None

    def _rows(self, arrays: Arrays) -> Rows:
        return Rows.named(arrays, self.axis, self.softcap)

    def forward(self, inputs: Arrays) -> Arrays:
        return self._rows(inputs).statistics()._asdict()

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        dy = cotangents["y"]
        peak, dspread = residuals["peak"], residuals.get("dspread", dy)
        cotangent = Statistics(peak, residuals["dothers"], dspread, peak, dy, peak)
        return {"logits": self._rows(residuals).logits_gradient(peak, cotangent)}

    def emit(self, emitter: Emitter) -> Values:
        call: dict[str, Any] = {"function": self.name}
        if self.softcap is not None:
            call["parameters"] = np.array([self.softcap], np.float64)
        if emitter.backward:
            call["aliases"] = {"logits": "logits"}
        return emit_rows(emitter, [self.axis], _PER_ROW, not emitter.backward, **call)


def _prepare(rows: Rows, implementation: Choice) -> tuple[_Kernels, list[Array]]:
    given = {"labels": rows.labels, "targets": rows.targets, "where": rows.where}
    constants = {name: array for name, array in given.items() if array is not None}
    op = _Kernels(
        implementation=implementation,
        constants=tuple(constants),
        axis=rows.axis,
        softcap=rows.softcap,
    )
    return op, [rows.logits, *constants.values()]


def statistics(rows: Rows, implementation: Choice) -> Statistics:
    op, inputs = _prepare(rows, implementation)
    results = forward_p.bind(*inputs, op=op)
    return Statistics(*results, *[jnp.zeros_like(results[0])] * (6 - len(results)))


def logits_gradient(
    rows: Rows, peak: Array, cotangent: Statistics, implementation: Choice
) -> Array:
    op, inputs = _prepare(rows, implementation)
    cotangents = cotangent.others, cotangent.spread, *[cotangent.label_logit] * op.has_labels
    return pullback_p.bind(*inputs, peak, *cotangents, op=op)[0]
