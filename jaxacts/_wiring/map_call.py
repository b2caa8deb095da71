"""The two ways of presenting arrays to the elementwise handlers."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.core import ShapedArray

from jaxacts._wiring.custom_call import Emitter, Operand
from jaxacts._wiring.hlo import Shape, reshape
from jaxacts._wiring.operation import Values
from jaxacts._wiring.tiles import Tiles


def _handler(backward: bool) -> str:
    return "elementwise_backward" if backward else "elementwise_forward"


def _restored(emitter: Emitter, results: Values) -> Values:
    return [
        reshape(value, aval.shape) for value, aval in zip(results, emitter.outputs, strict=True)
    ]


def emit_viewed(
    emitter: Emitter,
    operands: Values,
    view: Callable[[ShapedArray], Shape],
    independent: Sequence[int],
    *,
    backward: bool,
    **attributes: Any,
) -> Values:
    results = [ShapedArray(view(aval), aval.dtype) for aval in emitter.outputs]
    pairs = zip(operands, emitter.inputs, strict=True)
    viewed = [Operand(reshape(value, view(aval)), aval.dtype) for value, aval in pairs]
    return _restored(
        emitter, emitter.call(_handler(backward), viewed, results, independent, **attributes)
    )


def emit_flat(emitter: Emitter, operands: Values, runs: int | None, **call: Any) -> Values:
    """For arrays of one shape, and perhaps a mask whose last axis has `runs` runs."""

    def view(aval: ShapedArray) -> Shape:
        if runs is not None:
            return (*aval.shape[:-1], runs, aval.shape[-1] // runs)
        return (*aval.shape, 1) if emitter.devices > 1 else aval.shape

    return emit_viewed(emitter, operands, view, range(emitter.inputs[0].ndim), **call)


def emit_tiled(
    emitter: Emitter,
    operands: Values,
    tiles: Tiles,
    *,
    backward: bool,
    reads_columns: bool = True,
    **attributes: Any,
) -> Values:
    """For x or y with columns. They and their gradient each come second."""
    x = emitter.inputs[0]

    def view(aval: ShapedArray) -> Shape:
        return tiles.shape(aval.shape[-1], tiles.halves if aval.shape == x.shape else 1)

    viewed = [
        tiles.columns(value, aval)
        if reads_columns and index == 1
        else Operand(reshape(value, view(aval)), aval.dtype)
        for index, (value, aval) in enumerate(zip(operands, emitter.inputs, strict=True))
    ]
    types = [ShapedArray(view(aval), aval.dtype) for aval in emitter.outputs]
    if backward:
        types[1] = tiles.sums_type(emitter.outputs[1])
    results = emitter.call(
        _handler(backward), viewed, types, tiles.independent, axis=tiles.axis, **attributes
    )
    if backward:
        results[1] = tiles.finish_sums(results[1], emitter.outputs[1])
    return _restored(emitter, results)
