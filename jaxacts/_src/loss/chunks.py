"""Works through the logits x @ weights + bias, one chunk of the classes at a time.

Looping over the classes, and not the rows, makes each part of the weights' gradient one matmul that
is written once. Only x's gradient is summed over the chunks.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src.core.operation import Arrays
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss import kernels, pieces
from jaxacts._src.loss.arguments import IGNORED
from jaxacts._src.loss.statistics import Rows, Statistics, merge_along, rounded
from jaxacts._src.lowering.custom_call import Types
from jaxacts._src.runtime.dtypes import arithmetic_dtype

Carry = TypeVar("Carry")

# By default there are this many chunks, unless their matmuls would be too small to fill a GPU.
_CHUNKS, _FEWEST_LOGITS = 32, 1 << 22
_MATMUL_TILE, _VECTOR = 128, 8


class Projection(NamedTuple):
    """How x and the weights are multiplied."""

    dtype: np.dtype
    precision: str | None  # jax.default_matmul_precision at the call.
    chunk_size: int | None
    class_axis: int  # Of the weights: -1, or -2 for an embedding.

    def logits_dtype(self, arrays: Arrays | Types) -> np.dtype:
        return (
            jnp.promote_types(self.dtype, arrays["bias"].dtype) if "bias" in arrays else self.dtype
        )


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _chunk_width(rows: int, classes: int, count_of_pieces: int, chunk_size: int | None) -> int:
    """The columns that a chunk takes of each piece."""
    per_piece = classes // count_of_pieces
    if jax.export.is_symbolic_dim(classes):
        return per_piece
    if chunk_size is not None:
        return min(per_piece, max(1, chunk_size // count_of_pieces))
    worthwhile = _CHUNKS if jax.export.is_symbolic_dim(rows) else rows * classes // _FEWEST_LOGITS
    width = _ceil_div(per_piece, max(1, min(_CHUNKS, worthwhile, classes // _MATMUL_TILE)))
    # The last chunk repeats whatever rounding adds to the others, so narrow ones are rounded less.
    step = _MATMUL_TILE if width >= 16 * _MATMUL_TILE else _VECTOR
    return min(per_piece, _ceil_div(width, step) * step)


class _Chunk(NamedTuple):
    first: Array | int  # Its first column in each piece.
    fresh: Array | int  # Its first column that the chunk before does not have too.


class Chunks:
    """A chunk takes the same columns of every piece, so that each device works on its own.

    Where the width does not divide the classes, the last chunk overlaps the one before it, and the
    overlap is masked. Padding would copy the weights.
    """

    def __init__(
        self,
        arrays: Arrays,
        projection: Projection,
        count_of_pieces: int,
        softcap: float | None,
        implementation: Choice,
    ) -> None:
        self.arrays, self.dtype, self.pieces = arrays, projection.dtype, count_of_pieces
        self.softcap, self.implementation = softcap, implementation
        self.class_axes = {"weights": projection.class_axis, "bias": -1, "where": -1}
        self.of_weights = "fpc" if projection.class_axis == -1 else "pcf"
        self.x = arrays["x"].astype(self.dtype)
        self.classes = arrays["weights"].shape[projection.class_axis]
        self.logits_dtype = projection.logits_dtype(arrays)
        self.per_piece = self.classes // self.pieces
        self.width = _chunk_width(
            math.prod(self.x.shape[:-1]), self.classes, self.pieces, projection.chunk_size
        )

    def _loop(self, step: Callable[[_Chunk, Carry], Carry], carry: Carry) -> Carry:
        if self.width == self.per_piece:
            return step(_Chunk(0, 0), carry)

        def body(carry: Carry, fresh: Array) -> tuple[Carry, None]:
            return step(_Chunk(jnp.minimum(fresh, self.per_piece - self.width), fresh), carry), None

        # Backwards, so that the overlap's gradient of zero is written before its true one.
        firsts = jnp.arange(0, self.per_piece, self.width, dtype=jnp.int32)
        return lax.scan(body, carry, firsts, reverse=True)[0]

    def _cut(self, name: str, array: Array) -> Array:
        return pieces.cut(array, self.class_axes[name], self.pieces, self.classes)

    def _columns(self, arrays: Arrays, name: str, chunk: _Chunk) -> Array:
        array, axis = self._cut(name, arrays[name]), self.class_axes[name]
        if arrays[name].shape[axis] != self.classes:
            return array
        return lax.dynamic_slice_in_dim(
            array, chunk.first, self.width, axis, allow_negative_indices=False
        )

    def _logits(self, x: Array, arrays: Arrays, chunk: _Chunk) -> Array:
        weights = self._columns(arrays, "weights", chunk).astype(self.dtype)
        logits = jnp.einsum(f"...f,{self.of_weights}->...pc", x, weights)
        if "bias" not in arrays:
            return logits
        bias = self._columns(arrays, "bias", chunk)
        return (rounded(logits) + lax.broadcast_to_rank(bias, logits.ndim)).astype(
            self.logits_dtype
        )

    def _rows(self, chunk: _Chunk) -> Rows:
        logits = self._logits(self.x, self.arrays, chunk)
        labels = pieces.labels_in_pieces(self.arrays["labels"], -1, self.pieces, self.classes)
        labels = jnp.where(labels < chunk.fresh, IGNORED, labels - chunk.first)
        where = self._columns(self.arrays, "where", chunk) if "where" in self.arrays else None
        if self.per_piece % self.width:
            columns = lax.broadcasted_iota(
                jnp.int32, (1,) * (logits.ndim - 1) + (self.width,), logits.ndim - 1
            )
            is_fresh = columns >= chunk.fresh - chunk.first
            where = is_fresh if where is None else where & is_fresh
        return Rows(logits, labels, None, where, -1, self.softcap)

    def _for_each_piece(self, per_row: Array) -> Array:
        return pieces.for_each_piece(per_row, -1, self.pieces)

    def _zeros(self) -> Statistics:
        zeros = jnp.zeros((*self.x.shape[:-1], self.pieces), arithmetic_dtype(self.logits_dtype))
        return Statistics(*[zeros] * len(Statistics._fields))

    def statistics(self) -> Statistics:
        def step(chunk: _Chunk, so_far: Statistics) -> Statistics:
            own = kernels.statistics(self._rows(chunk), self.implementation)
            both = Statistics(*(jnp.stack(pair, -1) for pair in zip(so_far, own, strict=True)))
            return merge_along(both, (-1,), self.softcap)

        zeros = self._zeros()
        empty = zeros._replace(peak=zeros.peak + jnp.finfo(zeros.peak.dtype).min)
        return merge_along(self._loop(step, empty), (-1,), self.softcap)

    def gradients(self, variables: Arrays, peak: Array, cotangent: Statistics) -> Arrays:
        if self.width == self.per_piece:
            # Otherwise XLA keeps the forward pass's logits instead of computing them again.
            self.x, cotangent = lax.optimization_barrier((self.x, cotangent))
        peak, cotangent = self._for_each_piece(peak), cotangent.map(self._for_each_piece)

        def step(chunk: _Chunk, sums: dict[str, Array]) -> dict[str, Array]:
            dlogits = kernels.logits_gradient(
                self._rows(chunk), peak, cotangent, self.implementation
            )
            narrow = dlogits.astype(self.dtype)
            weights = self._columns(self.arrays, "weights", chunk).astype(self.dtype)
            dx = jnp.einsum(
                f"...pc,{self.of_weights}->...f",
                narrow,
                weights,
                preferred_element_type=sums["x"].dtype,
            )
            parts = {"weights": jnp.einsum(f"...f,...pc->{self.of_weights}", self.x, narrow)}
            if "bias" in sums:
                rows = tuple(range(dlogits.ndim - 2))
                parts["bias"] = dlogits.sum(rows, dtype=arithmetic_dtype(dlogits.dtype))
            place = partial(
                lax.dynamic_update_slice_in_dim,
                start_index=chunk.first,
                allow_negative_indices=False,
            )
            placed = {
                name: place(sums[name], part.astype(sums[name].dtype), axis=self.class_axes[name])
                for name, part in parts.items()
            }
            return placed | {"x": sums["x"] + dx}

        zeros = {
            name: self._cut(name, jnp.zeros_like(a)) for name, a in variables.items() if name != "x"
        }
        sums = self._loop(
            step, zeros | {"x": jnp.zeros(self.x.shape, arithmetic_dtype(self.dtype))}
        )
        return {name: sums[name].reshape(a.shape).astype(a.dtype) for name, a in variables.items()}

    def tangent(self, peak: Array, tangents: Arrays) -> Statistics:
        peak, dx = self._for_each_piece(peak), tangents["x"].astype(self.dtype)

        def step(chunk: _Chunk, so_far: Statistics) -> Statistics:
            by_x = self._logits(dx, {"weights": self.arrays["weights"]}, chunk)
            own = self._rows(chunk).tangent(peak, by_x + self._logits(self.x, tangents, chunk))
            return Statistics(*map(jnp.add, so_far, own))

        return self._loop(step, self._zeros()).map(partial(jnp.sum, axis=-1))
