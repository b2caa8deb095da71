"""Follows the logits' rows through transposes, reshapes and slices.

What has one number per row keeps the array's rank, with length 1 along the classes.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src.rewrite.graph import Node
from jaxacts._src.rewrite.head.lazy import Expression, lazy, rearranged

Shape = tuple[int, ...]
MOVES = frozenset({"transpose", "reshape", "squeeze", "slice", "broadcast_in_dim"})


def per_row(shape: Sequence[int], axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def filled(array: Any, shape: Shape, numpy: Any = jnp) -> Any:
    return array if np.shape(array) == shape else numpy.broadcast_to(array, shape)


class Move(NamedTuple):
    """A permutation, a slice, or else a reshape."""

    before: Shape
    after: Shape
    axis: int  # Of the classes, afterwards.
    permutation: Shape | None = None
    bounds: tuple[tuple[int, int, int], ...] | None = None

    @classmethod
    def of(cls, node: Node, axis: int) -> "Move | None":
        """None unless the node keeps the classes whole, or only drops their end."""
        old, new, params = node.inputs[0].shape, node.output.shape, node.params
        if (
            node.name not in MOVES
            or len(node.inputs) != 1
            or (params.get("dimensions") and node.name == "reshape")
        ):
            return None
        before = per_row(old, axis)
        if node.name == "transpose":
            axis = params["permutation"].index(axis)
            return cls(before, per_row(new, axis), axis, tuple(params["permutation"]))
        if node.name == "slice":
            strides = params["strides"] or (1,) * len(old)
            bounds = list(
                zip(params["start_indices"], params["limit_indices"], strides, strict=True)
            )
            keeps_start, bounds[axis] = bounds[axis][::2] == (0, 1), (0, 1, 1)
            return (
                cls(before, per_row(new, axis), axis, None, tuple(bounds)) if keeps_start else None
            )
        if list(places := params.get("broadcast_dimensions", ())) != sorted(places):
            return None
        for place, length in enumerate(new):
            is_same = length == old[axis] and math.prod(new[:place]) == math.prod(old[:axis])
            if is_same and math.prod(new) == math.prod(old):
                return cls(before, per_row(new, place), place)
        return None

    def apply(self, array: Any, numpy: Any = jnp) -> Any:
        if np.ndim(array) == 0:
            return array
        array = filled(array, self.before, numpy)
        if self.bounds:
            return array[tuple(slice(*each) for each in self.bounds)]
        return array.transpose(self.permutation) if self.permutation else array.reshape(self.after)

    def undo(self, array: Array, filler: int) -> Array:
        array = filled(array, self.after)
        if self.bounds:
            sizes = zip(self.bounds, self.before, self.after, strict=True)
            padding = [(at, n - at - (m - 1) * by - 1, by - 1) for (at, _, by), n, m in sizes]
            return lax.pad(array, jnp.asarray(filler, array.dtype), padding)
        if self.permutation:
            return array.transpose(np.argsort(self.permutation).tolist())
        return array.reshape(self.before)

    def of_rows(self, expression: Expression) -> Expression:
        return rearranged(self.apply, expression)


class Frame(NamedTuple):
    """Where the rows of a matmul's result now lie."""

    start: Shape
    axis: int
    classes: int  # Fewer than the matmul's, after a slice.
    moves: tuple[Move, ...] = ()

    @property
    def rows(self) -> Shape:
        return self.moves[-1].after if self.moves else self.start

    def then(self, move: Move, classes: int) -> "Frame":
        return Frame(self.start, move.axis, classes, (*self.moves, move))

    def _places(self) -> np.ndarray:
        places = np.arange(math.prod(self.start)).reshape(self.start)
        return reduce(lambda array, move: move.apply(array, np), self.moves, places)

    def matches(self, other: "Frame") -> bool:
        return self == other or (
            self[1:3] == other[1:3]
            and math.prod(self.start) == math.prod(other.start)
            and np.array_equal(self._places(), other._places())
        )

    def placed(self, statistic: Expression) -> Expression:
        """An array with the matmul's rows, in this frame."""
        start = rearranged(partial(_reshaped, self.start), statistic)
        return reduce(lambda expression, move: move.of_rows(expression), self.moves, start)

    def displaced(self, expression: Expression, filler: int) -> Expression:
        """The reverse. The rows that a slice has dropped get the filler."""

        def undo(array: Array) -> Array:
            array = reduce(
                lambda a, move: move.undo(a, filler), self.moves[::-1], jnp.asarray(array)
            )
            return filled(array, self.start)

        return lazy(undo, expression)


def _reshaped(shape: Shape, array: Array) -> Array:
    return array.reshape(shape)
