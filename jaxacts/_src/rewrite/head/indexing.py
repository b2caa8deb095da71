"""Reads a gather that picks one class of each row, and a scatter that fills the last classes."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src.rewrite.graph import Node, Value
from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.forms import Choice, Form, Labels, Logits, require
from jaxacts._src.rewrite.head.frames import filled
from jaxacts._src.rewrite.head.lazy import Expression
from jaxacts._src.rewrite.head.reductions import Reductions, as_class
from jaxacts._src.rewrite.head.single_pass import Mask
from jaxacts._src.rewrite.views import View


def is_arange(value: Value) -> bool:
    """Whether it is a constant vector of 0, 1, 2, ..."""
    array = value.array
    if array is None or not (
        jnp.issubdtype(array.dtype, jnp.integer) and 1 < array.size in array.shape
    ):
        return False
    return np.array_equal(array.ravel(), np.arange(array.size))


def _counted_axis(view: View) -> int | None:
    """The axis along which the array is 0, 1, 2, ..., if it is."""
    if cast := view.operands("convert_element_type"):
        is_exact = np.can_cast(cast[0].value.aval.dtype, view.value.aval.dtype)
        return _counted_axis(cast[0]) if is_exact or view.value.aval.dtype == np.int32 else None
    if wrapped := view.operands("select_n"):  # Indexing adds the length to a negative index.
        test = wrapped[0].operands("lt")
        is_kept = test and test[0] == wrapped[1] and test[1].value.constant == 0
        is_kept = is_kept or not np.any(
            True if (flags := wrapped[0].value.array) is None else flags
        )
        return _counted_axis(wrapped[1]) if is_kept else None
    if node := view.value.made_by("iota"):
        return view.axes[node.params["dimension"]]
    return view.spans[0] if is_arange(view.value) else None


def _row_places(node: Node, axis: int) -> list[int]:
    """For each long axis of the rows, the axis of the indices that runs along it."""
    (operand, indices), numbers = node.inputs, node.params["dimension_numbers"]
    places: dict[int, Any] = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    if len(numbers.start_index_map) > 1:
        joined = indices.made_by("concatenate")
        require(joined and len(joined.inputs) == len(numbers.start_index_map))
        assert joined is not None
        for own, part in zip(numbers.start_index_map, joined.inputs, strict=True):
            places[own] = _counted_axis(View.of(part))
    rows = [own for own, n in enumerate(operand.shape) if n != 1 and own != axis]
    found = [places.get(own) for own in rows]
    long = {place for place, n in enumerate(indices.shape[:-1]) if n != 1}
    require(set(found) == long and len(found) == len(long))
    require([operand.shape[own] for own in rows] == [indices.shape[place] for place in found])  # type: ignore[index]
    return found  # type: ignore[return-value]


def picked(node: Node, form: Form, reductions: Reductions) -> Expression:
    """The result of a gather from this form."""
    frame, indexed = form.frame, tuple(node.params["dimension_numbers"].start_index_map)
    assert frame is not None
    require(frame.axis in indexed and set(node.params["slice_sizes"]) == {1})
    places, shape = _row_places(node, frame.axis), node.output.shape
    # The long axes, in the order that the indices have them, and in the order of the rows.
    theirs = [node.inputs[1].shape[place] for place in sorted(places)]
    order = [sorted(places).index(place) for place in places]
    is_filled = node.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    # An index along a row axis of length 1 could be out of range too.
    require(not is_filled or all(own == frame.axis or frame.rows[own] > 1 for own in indexed))

    def given(indices: Array) -> Array:
        labels = jnp.asarray(indices)[..., indexed.index(frame.axis)]
        return labels.reshape(theirs).transpose(order).reshape(frame.rows)

    def picks(labels: Array) -> Array:
        last = min(frame.classes - 1, np.iinfo(labels.dtype).max)
        return as_class(labels if is_filled else jnp.clip(labels, 0, last), frame.classes)

    def result(values: Any, labels: Array) -> Array:
        is_class = as_class(labels, frame.classes) >= 0
        if is_filled:
            filler = node.params["fill_value"]
            # jax.debug_nans would see a NaN that is not used.
            missing = 0 / is_class.astype("float32") if filler != filler else filler
            values = jnp.where(is_class, values, missing)
        elif node.params["mode"] != lax.GatherScatterMode.CLIP:  # The gradient's scatter drops it.
            values = jnp.where(is_class, values, lax.stop_gradient(values))
        long = filled(jnp.asarray(values), frame.rows).reshape([theirs[at] for at in order])
        return long.transpose(np.argsort(order).tolist()).reshape(shape)

    labels = lazy.lazy(given, node.inputs[1])
    one_hot = Form.of(Choice(Labels(lazy.lazy(picks, labels)), 1.0, 0.0))
    return lazy.lazy(result, reductions.sum(form.times(one_hot)), labels)


def overwritten(node: Node, logits: Logits) -> Logits:
    """The result of `logits.at[..., start:].set(number)`."""
    (operand, indices, updates), numbers = node.inputs, node.params["dimension_numbers"]
    axis, start, classes = logits.frame.axis, indices.constant, logits.frame.classes
    require(indices.shape == (1,) and tuple(numbers.scatter_dims_to_operand_dims) == (axis,))
    require(start is not None and updates.constant is not None and 0 <= start < classes)
    require(updates.shape == _with_length(operand, axis, classes - int(start or 0)))
    is_kept = lazy.lazy(partial(_below, classes), int(start or 0))
    return logits.masked(Mask(is_kept), updates.constant)


def _with_length(value: Value, axis: int, length: int) -> tuple[int, ...]:
    return *value.shape[:axis], length, *value.shape[axis + 1 :]


def _below(classes: int, start: int) -> Array:
    return jnp.arange(classes) < start
