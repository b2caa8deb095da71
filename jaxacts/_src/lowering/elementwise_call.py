"""Presents arrays to the elementwise handlers."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from jax.core import ShapedArray

from jaxacts._src.lowering.custom_call import Emitter, Operand, Values
from jaxacts._src.lowering.hlo import Shape, reshape
from jaxacts._src.lowering.tiles import Tiles


def _restored(emitter: Emitter, results: Values) -> Values:
    return {name: reshape(results[name], t.shape) for name, t in emitter.result_types.items()}


def emit_viewed(
    emitter: Emitter, view: Callable[[ShapedArray], Shape], independent: Sequence[int], **call: Any
) -> Values:
    """Reshapes every operand and result to `view` of its type."""
    operands = {
        name: Operand(reshape(emitter.operands[name], view(t)), t.dtype)
        for name, t in emitter.operand_types.items()
    }
    types = {name: ShapedArray(view(t), t.dtype) for name, t in emitter.result_types.items()}
    return _restored(emitter, emitter.call("elementwise", operands, types, independent, **call))


def emit_flat(emitter: Emitter, runs: int | None = None, **call: Any) -> Values:
    """For arrays of one shape, and perhaps a mask whose last axis has `runs` runs."""

    def view(aval: ShapedArray) -> Shape:
        if runs is not None:
            return (*aval.shape[:-1], runs, aval.shape[-1] // runs)
        return (*aval.shape, 1) if emitter.devices > 1 else aval.shape

    return emit_viewed(emitter, view, range(emitter.leading.ndim), **call)


def emit_tiled(
    emitter: Emitter,
    tiles: Tiles,
    columns: Collection[str],
    packed: Collection[str] = (),
    **call: Any,
) -> Values:
    """For arrays with vectors of `columns`, whose cotangents the kernel gives as partial sums.

    The `packed` arrays have `tiles.halves` halves, and the others one.
    """

    def view(name: str, aval: ShapedArray) -> Shape:
        return tiles.shape(aval.shape[-1], tiles.halves if name in packed else 1)

    operands = {
        name: tiles.columns(emitter.operands[name], t)
        if name in columns
        else Operand(reshape(emitter.operands[name], view(name, t)), t.dtype)
        for name, t in emitter.operand_types.items()
    }
    types = {
        name: tiles.sums_type(t) if name in columns else ShapedArray(view(name, t), t.dtype)
        for name, t in emitter.result_types.items()
    }
    results = emitter.call(
        "elementwise", operands, types, tiles.independent, axis=tiles.axis, **call
    )
    for name in columns if emitter.backward else ():
        results[name] = tiles.finish_sums(results[name], emitter.result_types[name])
    return _restored(emitter, results)
