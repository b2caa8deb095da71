"""Presents arrays to the handlers of the softmax family."""

import math
from collections.abc import Sequence
from typing import Any

from jax.core import ShapedArray
from jax.extend.mlir import ir

from jaxacts._arguments import arithmetic_dtype
from jaxacts._wiring.custom_call import Emitter, Operand
from jaxacts._wiring.hlo import Shape, broadcast, inverse, reshape, shape_of, transpose
from jaxacts._wiring.operation import Values
from jaxacts._wiring.sharding import explicit_shards

# The kernels may cut a longer row into pieces, with a summary of four numbers for each.
_CONTIGUOUS_PIECE, _STRIDED_PIECE = 2048, 256


def split_row_obstacle(x: ShapedArray, axes: Sequence[int]) -> str | None:
    is_split = any(explicit_shards(x, axis) > 1 for axis in axes)
    return "the rows are split across devices" if is_split else None


class _View:
    """x as (outer..., length, inner...), with its row axes merged into one.

    An axis along which `where` is broadcast becomes two, (shards, rest), and `where` is repeated
    along the first alone: XLA splits a call only along axes that all of its operands have.
    """

    def __init__(self, emitter: Emitter, axes: Sequence[int], where: Shape | None) -> None:
        self.x = x = emitter.inputs[0]
        self.row_axes = sorted(axis % x.ndim for axis in axes)
        self.others = [axis for axis in range(x.ndim) if axis not in self.row_axes]
        # Row axes that are not neighbours cost a transposition.
        before = [axis for axis in self.others if not self.row_axes or axis < self.row_axes[-1]]
        self.order = [*before, *self.row_axes, *self.others[len(before) :]]
        self.length = math.prod(x.shape[axis] for axis in self.row_axes)
        self.parts: dict[int, Shape] = {}
        for axis in self.others:
            size = x.shape[axis]
            if where is not None and where[axis] != size:
                shards = emitter.possible_shards(x, axis)
                self.parts[axis] = (shards, size // shards)
            else:
                self.parts[axis] = (size,)
        starts = [0]
        for axis in self.others:
            starts.append(starts[-1] + len(self.parts[axis]))
        self.axis = starts[len(before)]
        self.independent = [start + (start >= self.axis) for start in starts[:-1]]

    def _around(self, parts: Sequence[Shape], length: int) -> Shape:
        sizes = [size for part in parts for size in part]
        return (*sizes[: self.axis], length, *sizes[self.axis :])

    def shape(self, length: int) -> Shape:
        return self._around(list(self.parts.values()), length)

    def result(self, aval: ShapedArray) -> ShapedArray:
        return ShapedArray(self.shape(self.length if aval.ndim == self.x.ndim else 1), aval.dtype)

    def operand(self, value: ir.Value, aval: ShapedArray) -> Operand:
        if aval.dtype == bool:
            return Operand(self._where(value), aval.dtype)
        value = transpose(value, self.order) if aval.ndim == self.x.ndim else value
        return Operand(reshape(value, self.result(aval).shape), aval.dtype)

    def restore(self, value: ir.Value, aval: ShapedArray) -> ir.Value:
        if aval.ndim < self.x.ndim:
            return reshape(value, aval.shape)
        return transpose(
            reshape(value, tuple(aval.shape[axis] for axis in self.order)), inverse(self.order)
        )

    def _where(self, value: ir.Value) -> ir.Value:
        own = shape_of(value)
        varies_in_row = any(own[axis] > 1 for axis in self.row_axes)
        needed = [
            self.x.shape[a] if a in self.row_axes and varies_in_row else n
            for a, n in enumerate(own)
        ]
        needed = [self.parts[a][0] if a in self.parts else n for a, n in enumerate(needed)]
        parts = [(part[0], *[1] * (len(part) - 1)) for part in self.parts.values()]
        value = transpose(broadcast(value, tuple(needed)), self.order)
        return reshape(value, self._around(parts, self.length if varies_in_row else 1))

    def scratch(self) -> list[ShapedArray]:
        is_contiguous = math.prod(self.shape(1)[self.axis :]) == 1
        piece = _CONTIGUOUS_PIECE if is_contiguous else _STRIDED_PIECE
        if self.length <= piece:
            return []
        return [
            ShapedArray(self.shape(4 * (self.length // piece + 2)), arithmetic_dtype(self.x.dtype))
        ]


def emit_rows(
    emitter: Emitter,
    operands: Values,
    axes: Sequence[int],
    *,
    backward: bool,
    reduces: bool = True,
    **attributes: Any,
) -> Values:
    """The operands are as the primitives have them: x first, and backward the cotangent last."""
    pairs = list(zip(operands, emitter.inputs, strict=True))
    where = [pair for pair in pairs if pair[1].dtype == bool]
    view = _View(emitter, axes, where[0][1].shape if where else None)
    ordered = [pair for pair in pairs if pair[1].dtype != bool] + where
    results = emitter.call(
        "rows_backward" if backward else "rows_forward",
        [view.operand(*pair) for pair in ordered],
        [*map(view.result, emitter.outputs), *(view.scratch() if reduces else [])],
        view.independent,
        axis=view.axis,
        **attributes,
    )
    return list(map(view.restore, results, emitter.outputs))
