"""Finds softmax and log_softmax by what they compute, so by any spelling and under any vmap.

Neither depends on what is subtracted from a whole row, so the maximum is never looked at.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxacts._src.rewrite import cpu
from jaxacts._src.rewrite.candidates import Candidate, pattern
from jaxacts._src.rewrite.graph import (
    PRODUCTS,
    Node,
    Value,
    is_float,
)
from jaxacts._src.rewrite.surroundings import VIEWS, Keeper, Surroundings, is_fused
from jaxacts._src.rewrite.views import View, after_narrowing, before_widening, in_order
from jaxacts._src.runtime.dtypes import widen
from jaxacts._src.softmax.operation import apply
from jaxacts._src.softmax.reference import from_row_numbers, softmax_call


class Rows(NamedTuple):
    """The arguments of a softmax, in the frame of its result."""

    name: str
    x: View
    axes: tuple[int, ...]
    where: View | None = None


def _masked(view: View, filler: float) -> tuple[View, View | None]:
    """The array and the flags of `where(flags, array, filler)`, or else the array itself."""
    match view.operands("select_n"):
        case [flags, other, array] if other.value.constant == filler and not is_float(
            flags.value.aval
        ):
            return array, flags
    return view, None


def _uncast(view: View) -> View:
    while (operands := view.operands("convert_element_type")) and is_float(view.value.aval):
        (view,) = operands
    return view


def _summands(total: View, frame: View) -> tuple[View, tuple[int, ...]] | None:
    """What a sum adds up, and along which axes: those of the frame that the sum lacks."""
    total = _uncast(total)
    if (node := total.value.made_by("reduce_sum")) is None:
        return None
    rows = tuple(axis for axis in frame.spans if axis not in total.axes)
    shape, kept, lacking = node.inputs[0].shape, iter(total.axes), iter(rows)
    axes = tuple(
        next(kept) if axis not in node.params["axes"] else None if n == 1 else next(lacking, -1)
        for axis, n in enumerate(shape)
    )
    is_whole = all(
        n == 1 or (a is not None and a >= 0 and frame.value.shape[a] == n)
        for a, n in zip(axes, shape, strict=True)
    )
    if not rows or not is_whole or next(lacking, None) is not None:
        return None
    return _uncast(View.of(node.inputs[0], axes)), rows


def _unshifted(shifted: View, rows: tuple[int, ...]) -> View:
    match shifted.operands("sub"):
        case [x, shift] if set(rows).isdisjoint(shift.axes):
            return x
    return shifted


def _normalizer(total: View, frame: View) -> tuple[View, Rows] | None:
    """For Σ exp(shifted): that array, and the softmax of which the sum is the denominator."""
    if (found := _summands(total, frame)) is None:
        return None
    (weights, where), rows = _masked(found[0], 0), found[1]
    if not (operands := _uncast(weights).operands("exp")):
        return None
    x = _unshifted(operands[0], rows)
    if where:
        x, same = _masked(x, -np.inf)
        if same != where:
            return None
    return operands[0], Rows("softmax", x, rows, where)


def _inverted(view: View) -> View | None:
    match view.operands("div", "integer_pow"):
        case [one, divisor] if one.value.constant == 1:
            return divisor
        case [base] if view.value.producer and view.value.producer.params["y"] == -1:
            return base
    return None


def _softmax(y: View, frame: View) -> Rows | None:
    pair = y.operands("div", "mul")
    for weights, factor in (pair, pair[::-1]) if y.value.made_by("mul") else filter(None, [pair]):
        total = _inverted(factor) if y.value.made_by("mul") else factor
        found = _normalizer(total, frame) if total else None
        if found and weights.operands("exp") == [found[0]]:
            return found[1]
    if (operands := y.operands("exp")) and (rows := _log_softmax(operands[0], frame)):
        return None if rows.where else rows._replace(name="softmax")
    return None


def _log_softmax(y: View, frame: View) -> Rows | None:
    if not (operands := y.operands("sub")):
        return None
    first, second = operands
    # Either shifted − log Σ, or x − (log Σ + shift) as logsumexp has it.
    terms = second.operands("add")
    for log, shift in (terms, terms[::-1]) if terms else [(second, None)]:
        for total in log.operands("log"):
            if found := _normalizer((total.operands("abs") or [total])[0], frame):
                shifted, rows = found
                if (shifted.operands("sub") == [first, shift]) if shift else shifted == first:
                    return rows._replace(name="log_softmax")
    return None


def rows_of(y: Value) -> Rows | None:
    """The softmax or log_softmax that gives y."""
    frame = View(y, tuple(None if n == 1 else axis for axis, n in enumerate(y.shape)))
    for find, filler in ((_softmax, 0), (_log_softmax, -np.inf)):
        inner, where = _masked(frame, filler)
        if (rows := find(inner, frame)) and rows.where == where and rows.x.value.is_supported:
            return rows
    return None


def _is_kept_by_product(value: Value) -> bool:
    return any(
        _is_kept_by_product(node.output)
        if node.name in VIEWS
        else node.name in {*PRODUCTS, "custom_vjp_call"}
        for node in value.users
    )


def _starts_narrow(x: Value, y: Value) -> bool:
    """Whether the scores were no wider than y, before any mask or bias."""
    while x.bytes > y.bytes and (node := x.producer) and is_fused(node.name, node.params):
        if not (floats := [v for v in node.variables if v.is_supported]):
            break
        x = max(floats, key=lambda value: len(View.of(value).spans))
    return x.bytes <= y.bytes


def _compute(rows: Rows, order: tuple[int, ...], dtype: Any, x: Array, where: Any = None) -> Array:
    def function(x: Array, where: Any = None) -> Array:
        call = softmax_call(x, [order.index(axis) for axis in rows.axes], where)
        return apply(call, None, None, is_log=rows.name == "log_softmax", dtype=dtype)

    pairs = ((rows.x, x), (rows.where, where))
    return in_order(order, function, *(view.placed(a, len(order)) for view, a in pairs if view))


def _reading_in_order(y: Value, order: tuple[int, ...]) -> Iterator[Candidate]:
    """The matmul after y, with y's rows in their order in memory, or XLA would transpose them."""
    operand, axes = y, tuple(range(len(y.shape)))
    while (node := operand.only_user) and node.name == "transpose":
        operand, axes = node.output, tuple(axes[a] for a in node.params["permutation"])
    if not node or node.name != "dot_general" or node.params.get("out_sharding") is not None:
        return
    side, params = node.inputs.index(operand), node.params
    summed, batch = params["dimension_numbers"]
    rows = [axis for a, axis in enumerate(axes) if a not in (*summed[side], *batch[side])]
    stored = sorted(rows, key=order.index)
    if [a for a in rows if y.shape[a] != 1] == [a for a in stored if y.shape[a] != 1]:
        return

    def moved(pair: Any) -> Any:
        own = tuple(order.index(axes[a]) for a in pair[side])
        return (pair[0], own) if side else (own, pair[1])

    def compute(p: Array, v: Array) -> Array:
        operands = (p.transpose(order), v)[:: -1 if side else 1]
        numbers = moved(summed), moved(batch)
        product = lax.dot_general_p.bind(*operands, **{**params, "dimension_numbers": numbers})
        back, start = list(range(product.ndim)), product.ndim - len(rows) if side else len(batch[0])
        back[start : start + len(rows)] = (start + stored.index(axis) for axis in rows)
        return product.transpose(back)

    inputs = {"p": y, "v": node.inputs[1 - side]}
    yield Candidate("matmul", (node.output,), inputs, compute, is_local=True)


def _repeatable(rows: Rows, rank: int, x: Array, where: Any = None) -> Array:
    x, flags = widen(rows.x.placed(x, rank)), rows.where and rows.where.placed(where, rank)
    return from_row_numbers(*softmax_call(x, rows.axes, flags))


@pattern("div", "mul", "sub", "exp", "select_n")
def _softmaxes(node: Node, around: Surroundings) -> Iterator[Candidate]:
    if not node.output.is_supported or (rows := rows_of(node.output)) is None:
        return
    x, y, own = rows.x.value, after_narrowing(node.output), tuple(range(len(node.output.shape)))
    x = before_widening(x) if before_widening(x).aval.dtype == y.aval.dtype else x
    inputs = {"x": x} | ({"where": rows.where.value} if rows.where else {})
    found = "cast, " * (y is not node.output) + rows.name
    keywords = {"axis": rows.axes[0] if len(rows.axes) == 1 else rows.axes}
    is_split = around.may_be_split(y, *rows.axes)

    def in_memory_order(dtype: Any, last: int | None) -> dict[str, Any]:
        stored = [to for a in around.memory_order(x, last) if (to := rows.x.axes[a]) is not None]
        order = own if stored == sorted(stored) else (*(a for a in own if a not in stored), *stored)
        companions = () if dtype is None else tuple(_reading_in_order(y, order))
        return {"compute": partial(_compute, rows, order, dtype), "companions": companions}

    def forms(dtype: Any, **fields: Any) -> Iterator[Candidate]:
        fields |= {"is_unfused_on_cpu": True, "is_local": True, **in_memory_order(dtype, None)}
        candidate = Candidate(found, (y,), inputs, call=rows.name, keywords=keywords, **fields)
        if not is_split and x.aval.dtype == y.aval.dtype:
            # Only this kernel writes the gradient over the cotangent.
            working = 0 if candidate.save == "output" else y.bytes
            last = rows.x.axes.index(rows.axes[-1]) if rows.axes[-1] in rows.x.axes else -1
            yield replace(
                candidate, is_kernel=True, working=working, **in_memory_order(dtype, last)
            )
        # On the CPU, XLA would have fused a softmax of float32 scores into the matmul that reads y.
        passes = 2 * (cpu.fuses_softmaxes(around) and not _starts_narrow(x, y))
        yield replace(candidate, working=y.bytes, moves=passes * y.bytes)

    # Where a loop's checkpoint may repeat no reduction, JAX's rule would keep its whole result.
    if around.context.keeper is Keeper.RECOMPUTE and node.rule and is_split:
        compute = partial(_repeatable, rows, len(own))
        candidate = Candidate(found, (y,), inputs, compute, rows.name, keywords, save="input")
        yield replace(candidate, is_repeated=True, is_local=True, moves=3 * y.bytes)
    save, flags = around.settings(node).exact_save, tuple(inputs.values())[1:]
    is_safe = rows.name == "softmax" and y.aval.dtype.itemsize == 2 and _is_kept_by_product(y)
    is_possible = rows.name == "softmax" or x.aval.dtype == y.aval.dtype
    if (save == "output" and is_possible) or (save is None and is_safe):
        yield from forms(y.aval.dtype, save="output", keeps=(y, *flags))
    elif is_split:
        yield Candidate(found, (y,), inputs, obstacle="its rows may lie on several devices")
    else:
        yield from forms(None, save="input", keeps=(x, *flags))
