"""Presents arrays to the row handlers, whose kernels reduce along one axis."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from jax.core import ShapedArray

from jaxacts._src.internals import ir
from jaxacts._src.lowering.custom_call import Emitter, Operand, Values
from jaxacts._src.lowering.hlo import Shape, broadcast, inverse, reshape, shape_of, transpose
from jaxacts._src.lowering.sharding import explicit_shards
from jaxacts._src.runtime.dtypes import arithmetic_dtype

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
        self.x = x = emitter.leading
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

    def result(self, aval: ShapedArray, is_per_row: bool) -> ShapedArray:
        return ShapedArray(self.shape(1 if is_per_row else self.length), aval.dtype)

    def operand(self, value: ir.Value, is_per_row: bool) -> ir.Value:
        if is_per_row:
            return reshape(value, self.shape(1))
        return reshape(transpose(value, self.order), self.shape(self.length))

    def restore(self, value: ir.Value, aval: ShapedArray, is_per_row: bool) -> ir.Value:
        if is_per_row:
            return reshape(value, aval.shape)
        ordered = reshape(value, tuple(aval.shape[axis] for axis in self.order))
        return transpose(ordered, inverse(self.order))

    def where(self, value: ir.Value) -> ir.Value:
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

    def scratch(self) -> dict[str, ShapedArray]:
        is_contiguous = math.prod(self.shape(1)[self.axis :]) == 1
        piece = _CONTIGUOUS_PIECE if is_contiguous else _STRIDED_PIECE
        if self.length <= piece:
            return {}
        shape = self.shape(4 * (self.length // piece + 2))
        return {"scratch": ShapedArray(shape, arithmetic_dtype(self.x.dtype))}


def emit_rows(
    emitter: Emitter,
    axes: Sequence[int],
    per_row: Collection[str] = (),
    reduces: bool = True,
    **call: Any,
) -> Values:
    """For rows along `axes` of the first operand.

    The `per_row` operands and results lack those axes. An operand named "where" may have length 1
    on any axis, and goes last. A kernel that `reduces` long rows gets scratch memory.
    """
    types, where = emitter.operand_types, emitter.operands.get("where")
    view = _View(emitter, axes, None if where is None else shape_of(where))
    operands = {
        name: Operand(view.operand(value, name in per_row), types[name].dtype)
        for name, value in emitter.operands.items()
        if name != "where"
    }
    if where is not None:
        operands["where"] = Operand(view.where(where), types["where"].dtype)
    results = {name: view.result(t, name in per_row) for name, t in emitter.result_types.items()}
    results |= view.scratch() if reduces else {}
    values = emitter.call("rows", operands, results, view.independent, axis=view.axis, **call)
    return {n: view.restore(values[n], t, n in per_row) for n, t in emitter.result_types.items()}
