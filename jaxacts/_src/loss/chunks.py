"""Works through the logits of some heads, one chunk of the classes at a time.

Looping over the classes, and not the rows, makes each part of the weights' gradient one matmul that
is written once. Only x's gradient is summed over the chunks.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh

from jaxacts._src.core.operation import Arrays
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss import heads, kernels, split
from jaxacts._src.loss.heads import Head, Softmax
from jaxacts._src.loss.summary import Summary, merge, merge_along
from jaxacts._src.runtime.dtypes import arithmetic_dtype

_SHARE = 8  # By default a step needs about this fraction of the logits' memory.
_FEWEST_LOGITS = 1 << 22  # A smaller matmul would not fill a GPU.
_WORKSPACE = 1 << 23  # Bytes that the matmuls and the kernels need for themselves.
_USUAL_ROWS = 8192  # What a symbolic number counts as.
_MATMUL_TILE, _VECTOR = 128, 8
_UNROLL = 4
_ALWAYS = "peak", "others", "mass", "label_logit", "has_label"


def _bytes(given: Sequence[Head]) -> tuple[int, int, int]:
    """The rows, and what the backward pass holds: on each device, and for each column of a chunk.

    That is x and its gradient in float32, and each head's logits with the weights' gradient.
    """
    head = given[0]
    rows, features = math.prod(head.x.shape[:-1]), head.x.shape[-1]
    rows = _USUAL_ROWS if jax.export.is_symbolic_dim(rows) else max(rows, 1)
    narrowed = head.gradient_dtype.itemsize * (head.gradient_dtype != head.logits_dtype)
    logits = rows * (sum(h.logits_dtype.itemsize for h in given) + narrowed)
    operand = features * head.operand_dtype.itemsize
    return rows, rows * (operand + 4 * features), logits + operand


def default_chunk_size(given: Sequence[Head]) -> int:
    """Each chunk reads x and adds to its gradient, so chunks are as wide as the memory allows.

    A chunk much narrower than x would save little. Devices that split the classes each hold all
    of x, so this holds for each one's part of a chunk.
    """
    head, (rows, fixed, column) = given[0], _bytes(given)
    share = rows * (head.classes // head.shards * head.logits_dtype.itemsize // _SHARE)
    room = max(share - fixed - _WORKSPACE, head.spare_bytes)
    width = max(room // column, head.x.shape[-1] * 7 // 8, _MATMUL_TILE, _FEWEST_LOGITS // rows)
    return width * head.shards


def working_bytes(head: Head) -> int:
    """What the backward pass needs by default, on all the devices that split the classes."""
    _, fixed, column = _bytes([head])
    return fixed * head.shards + column * min(default_chunk_size([head]), head.classes)


def repeated_bytes(head: Head) -> int:
    """What the chunks move beyond whole logits: each reads x, and adds to its gradient."""
    return 2 * _bytes([head])[1] * head.shards * ((head.classes - 1) // default_chunk_size([head]))


def _width(given: Sequence[Head], pieces: int, chunk_size: int | None) -> int:
    """The columns that a chunk takes of each piece."""
    classes = given[0].classes
    if any(map(jax.export.is_symbolic_dim, (classes, given[0].x.shape[-1]))):
        return classes // pieces
    if chunk_size is not None:
        return min(classes // pieces, max(1, chunk_size // pieces))
    size = default_chunk_size(given)
    width = math.ceil(classes // pieces / math.ceil(classes / size))
    # The last chunk repeats whatever rounding adds to the others, so narrow ones are rounded less.
    step = _MATMUL_TILE if width >= 16 * _MATMUL_TILE else _VECTOR
    return min(classes // pieces, math.ceil(width / step) * step)


class _Chunk(NamedTuple):
    first: Array | int  # Its first column in each piece.
    width: int
    fresh: Array | None = None  # Its first column that the chunk before does not have too.


Step = Callable[[_Chunk, Any], Any]


def _weight_axes(head: Head) -> str:
    return "fpc" if head.class_axis == -1 else "pcf"


def _logits(part: Head) -> Array:
    return part.logits(f"...f,{_weight_axes(part)}->...pc")


def _add_gradients(chunk: _Chunk, part: Head, dlogits: Array, sums: Arrays) -> Arrays:
    """Adds to x's gradient, and writes the chunk's columns of the others."""
    axes, narrow = _weight_axes(part), dlogits.astype(part.gradient_dtype)
    multiply = partial(jnp.einsum, precision=part.precision)
    wide = arithmetic_dtype(part.operand_dtype)
    dx = multiply(f"...pc,{axes}->...f", narrow, part.weights, preferred_element_type=wide)
    dweights = multiply(f"...f,...pc->{axes}", part.x, narrow)
    columns = {"weights": (dweights, part.class_axis)}
    if part.bias is not None:
        rows = tuple(range(dlogits.ndim - 2))
        columns["bias"] = dlogits.sum(rows, dtype=arithmetic_dtype(dlogits.dtype)), -1
    write = partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)
    return {"x": sums["x"] + dx} | {
        name: write(sums[name], own.astype(sums[name].dtype), chunk.first, axis)
        for name, (own, axis) in columns.items()
    }


def _packed(numbers: Arrays) -> tuple[Array, Arrays]:
    """One array takes one kernel to update. The rest stay apart, so that XLA can drop them."""
    rest = {name: array for name, array in numbers.items() if name not in _ALWAYS}
    return jnp.stack([numbers[name] for name in _ALWAYS]), rest


def _unpacked(packed: tuple[Array, Arrays]) -> Arrays:
    return {**dict(zip(_ALWAYS, packed[0], strict=True)), **packed[1]}


class Chunks:
    """A chunk takes the same columns of every piece, so that each device works on its own.

    Where the width does not divide the classes, the last chunk overlaps the one before it, and the
    overlap is masked. Padding would copy the weights. That chunk is peeled off the loop, so that
    the others need no mask.
    """

    def __init__(
        self,
        given: Sequence[Head],
        softmaxes: Sequence[Softmax],
        pieces: int,
        chunk_size: int | None,
        implementation: Choice,
    ) -> None:
        self.heads, self.softmaxes, self.implementation = given, softmaxes, implementation
        self.pieces, self.classes = pieces, given[0].classes
        self.width = _width(given, pieces, chunk_size)
        self.overlaps = (
            self.width != self.classes // pieces and self.classes // pieces % self.width > 0
        )

    def _loop(self, step: Step, start: Any = None, *, peel: bool = True, unroll: int = 1) -> Any:
        """The last chunk goes first, so that the true gradient of its overlap is written later."""
        columns, width = self.classes // self.pieces, self.width
        if width == columns:
            return step(_Chunk(0, width), start)
        count = (columns - 1) // width

        def overlapping(fresh: Array) -> _Chunk:
            return _Chunk(
                jnp.minimum(fresh, columns - width), width, fresh if self.overlaps else None
            )

        # With the barrier, XLA slices and multiplies the chunks outside the loop as those inside.
        last = lax.optimization_barrier(jnp.int32(count * width))

        def body(state: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
            index, carry = state
            fresh = last - (index + peel) * width
            return (
                index + 1,
                step(_Chunk(fresh, width) if peel else overlapping(fresh), carry),
            ), None

        def loop(unroll: int, carry: Any) -> Any:
            state = jnp.int32(0), carry
            return lax.scan(body, state, length=count + (not peel), unroll=unroll)[0][1]

        start = step(overlapping(last), start) if peel else start
        if unroll == 1:
            return loop(1, start)
        return lax.platform_dependent(start, cuda=partial(loop, unroll), default=partial(loop, 1))

    def _columns(self, array: Array, axis: int, chunk: _Chunk) -> Array:
        in_pieces = split.cut(array, axis, self.pieces, self.classes)
        if array.shape[axis] != self.classes:
            return in_pieces
        return lax.dynamic_slice_in_dim(in_pieces, *chunk[:2], axis, allow_negative_indices=False)

    def _part(self, head: Head, chunk: _Chunk) -> Head:
        weights = self._columns(head.weights, head.class_axis, chunk)
        bias = None if head.bias is None else self._columns(head.bias, -1, chunk)
        return head._replace(weights=weights.astype(head.operand_dtype), bias=bias)

    def _logits(self, given: Sequence[Head], chunk: _Chunk) -> list[Array]:
        return [_logits(self._part(head, chunk)) for head in given]

    def _for_each_piece(self, per_row: Any) -> Any:
        return jax.tree.map(partial(split.for_each_piece, axis=-1, pieces=self.pieces), per_row)

    def _softmaxes(self, softmaxes: Sequence[Softmax], chunk: _Chunk) -> list[Softmax]:
        def part(softmax: Softmax) -> Softmax:
            labels = split.labels_in_pieces(softmax.labels, -1, self.pieces, self.classes)
            where = None if softmax.where is None else self._columns(softmax.where, -1, chunk)
            if chunk.fresh is not None:
                labels = jnp.where(labels < chunk.fresh, -1, labels)
                columns = chunk.first + jnp.arange(chunk.width, dtype=jnp.int32)
                is_fresh = lax.broadcast_to_rank(columns >= chunk.fresh, labels.ndim + 1)
                where = is_fresh if where is None else where & is_fresh
            scale, sign = self._for_each_piece((softmax.scale, softmax.sign))
            return softmax._replace(
                labels=labels - chunk.first, where=where, scale=scale, sign=sign
            )

        return list(map(part, softmaxes))

    def summaries(self) -> list[Arrays]:
        def located(row: Summary, softmax: Softmax, chunk: _Chunk) -> Summary:
            numbers = dict(row.numbers)
            if "argmax" in numbers:
                firsts = split.first_classes(row["argmax"].ndim, -1, self.pieces, self.classes)
                numbers["argmax"] += firsts + chunk.first
            return summary(numbers, softmax)

        def summary(numbers: Arrays, softmax: Softmax) -> Summary:
            scale = None if softmax.scale is None else softmax.scale[..., None]
            return Summary(numbers, softmax.softcap, scale)

        def step(chunk: _Chunk, state: Any) -> Any:
            so_far, operands = state
            given = [
                h._replace(x=x, weights=w) for h, (x, w) in zip(self.heads, operands, strict=True)
            ]
            softmaxes, logits = self._softmaxes(self.softmaxes, chunk), self._logits(given, chunk)
            own = heads.summaries(softmaxes, logits, self.implementation)
            # Otherwise XLA merges the slices and the matmuls of the chunks in an unrolled loop.
            peak, operands = lax.optimization_barrier((own[0]["peak"], operands))
            own[0] = own[0].holding({**own[0].numbers, "peak": peak})
            merged = list(map(partial(located, chunk=chunk), own, self.softmaxes))
            if so_far is not None:
                merged = merge([list(map(summary, map(_unpacked, so_far), self.softmaxes)), merged])
            return [_packed(row.numbers) for row in merged], operands

        # The small kernels around ours then serve several chunks. XLA's own large ones would be
        # fused across the chunks too, and so hold them all.
        only_kernels = self.implementation.value != "reference" and all(
            each.scale is None and set(each.extras) <= {"spread"} for each in self.softmaxes
        )
        start = None, [(head.x, head.weights) for head in self.heads]
        numbers = map(_unpacked, self._loop(step, start, unroll=_UNROLL if only_kernels else 1)[0])
        parts = list(map(summary, numbers, self.softmaxes))
        return [row.numbers for row in merge_along(parts, (-1,))]

    def _logits_gradients(
        self, parts: Sequence[Head], chunk: _Chunk, peaks: list[Array], cotangents: list[Arrays]
    ) -> tuple[list[Array], list[Array | None]]:
        softmaxes, logits = self._softmaxes(self.softmaxes, chunk), list(map(_logits, parts))
        first = softmaxes[0]
        is_plain = first.scale is None and set(cotangents[0]) <= set(kernels.DIFFERENTIABLE)
        if len(softmaxes) > 1 or not is_plain:
            return heads.gradients(softmaxes, logits, peaks, cotangents)
        arguments = first.rows(logits), peaks[0], cotangents[0], self.implementation
        return [heads.kernel_gradient(parts[0], *arguments)], [None]

    def gradients(
        self, peaks: list[Array], cotangents: list[Arrays], mesh: AbstractMesh | None
    ) -> tuple[list[Arrays], list[Array | None]]:
        """Those of each head's arrays, and of each softmax's scale."""
        # Otherwise XLA keeps logits from outside the loop instead of computing them again.
        xs = [head.x.astype(head.operand_dtype) for head in self.heads]
        xs, cotangents = lax.optimization_barrier((xs, cotangents))
        peaks, cotangents = self._for_each_piece((peaks, cotangents))

        def part(head: Head, x: Array, chunk: _Chunk) -> Head:
            own, features = self._part(head, chunk), _weight_axes(head).index("f") - 3
            return own._replace(x=x, weights=split.gathered_once(own.weights, features, mesh))

        def step(chunk: _Chunk, so_far: Any) -> Any:
            parts = list(map(partial(part, chunk=chunk), self.heads, xs))
            dlogits, dscales = self._logits_gradients(parts, chunk, peaks, cotangents)
            sums = list(map(partial(_add_gradients, chunk), parts, dlogits, so_far[0]))
            return sums, jax.tree.map(jnp.add, so_far[1], dscales)

        def zeros(head: Head) -> Arrays:
            arrays = {"weights": (head.weights, head.class_axis), "bias": (head.bias, -1)}
            return {"x": jnp.zeros(head.x.shape, arithmetic_dtype(head.operand_dtype))} | {
                name: split.cut(jnp.zeros_like(array), axis, self.pieces, self.classes)
                for name, (array, axis) in arrays.items()
                if array is not None
            }

        scales = self._for_each_piece([softmax.scale for softmax in self.softmaxes])
        start = list(map(zeros, self.heads)), jax.tree.map(jnp.zeros_like, scales)
        # Where devices split the classes, each chunk outside the loop costs an all-reduce of x.
        sums, dscales = self._loop(step, start, peel=self.pieces == 1 and self.overlaps)
        return [
            {
                n: a.reshape(getattr(head, n).shape).astype(getattr(head, n).dtype)
                for n, a in own.items()
            }
            for head, own in zip(self.heads, sums, strict=True)
        ], jax.tree.map(partial(jnp.sum, axis=-1), dscales)

    def tangents(
        self, peaks: list[Array], moved: Callable[[Callable[..., Any]], Any]
    ) -> list[Arrays]:
        """`moved` gives the tangent of a function of the heads and the softmaxes."""
        peaks = self._for_each_piece(peaks)

        def step(chunk: _Chunk, so_far: list[Arrays] | None) -> list[Arrays]:
            own = moved(
                lambda given, softmaxes: heads.differentiable_sums(
                    self._softmaxes(softmaxes, chunk), self._logits(given, chunk), peaks
                )
            )
            return own if so_far is None else jax.tree.map(jnp.add, so_far, own)

        return jax.tree.map(partial(jnp.sum, axis=-1), self._loop(step))
