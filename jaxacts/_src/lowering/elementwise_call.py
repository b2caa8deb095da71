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
    emitter: Emitter,
    view: Callable[[str, ShapedArray], Shape],
    independent: Sequence[int],
    **call: Any,
) -> Values:
    """Reshapes every operand and result to `view` of its name and type."""
    operands = {
        name: Operand(reshape(emitter.operands[name], view(name, t)), t.dtype)
        for name, t in emitter.operand_types.items()
    }
    types = {name: ShapedArray(view(name, t), t.dtype) for name, t in emitter.result_types.items()}
    return _restored(emitter, emitter.call("elementwise", operands, types, independent, **call))


def _in_runs(shape: Shape, runs: int) -> Shape:
    return (*shape[:-1], runs, shape[-1] // runs)


def emit_flat(emitter: Emitter, runs: int | None = None, **call: Any) -> Values:
    """For arrays of one shape, and perhaps a mask whose last axis has `runs` runs."""

    def view(name: str, aval: ShapedArray) -> Shape:
        if runs is not None:
            return _in_runs(aval.shape, runs)
        return (*aval.shape, 1) if emitter.devices > 1 else aval.shape

    return emit_viewed(emitter, view, range(emitter.leading.ndim), **call)


def emit_halves(
    emitter: Emitter, axis: int, runs: int | None, packed: Collection[str], **call: Any
) -> Values:
    """As `emit_flat`, but the `packed` arrays have two halves along `axis`."""

    def view(name: str, aval: ShapedArray) -> Shape:
        halves = 2 if name in packed else 1
        half = (aval.shape[axis] // halves, *aval.shape[axis + 1 :])
        return (*aval.shape[:axis], 1, halves, *_in_runs(half, runs or half[-1]))

    independent = [*range(axis), *range(axis + 2, emitter.leading.ndim + 2)]
    return emit_viewed(emitter, view, independent, axis=axis, **call)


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
