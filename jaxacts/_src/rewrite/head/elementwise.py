"""What an elementwise primitive makes of the descriptions of its operands."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxacts._src.rewrite.graph import IDENTITIES, Node, is_float
from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.forms import (
    Choice,
    Columns,
    Form,
    Guard,
    Labels,
    Logits,
    Unreadable,
    as_form,
    require,
    row_of,
)
from jaxacts._src.rewrite.head.lazy import Expression
from jaxacts._src.rewrite.head.single_pass import Mask
from jaxacts._src.runtime.dtypes import KERNEL_DTYPES, arithmetic_dtype

Described = Choice | Columns | Logits | Form | Guard

PLACEMENTS = IDENTITIES | {"name", "reshard", "sharding_constraint"}
_TESTS = {"eq": "equal", "ne": "not_equal", "gt": "greater", "lt": "less"}
_LOGIC = {"and": "logical_and", "or": "logical_or", "not": "logical_not"}
# Each primitive's name in NumPy.
_FUNCTIONS = (
    {"add": "add", "add_any": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
    | {"neg": "negative", "exp": "exp", "log": "log", "tanh": "tanh", "max": "maximum"}
    | {"min": "minimum", "ge": "greater_equal", "le": "less_equal", **_TESTS, **_LOGIC}
)
ELEMENTWISE = PLACEMENTS | {*_FUNCTIONS, "convert_element_type", "select_n", "stop_gradient"}


def combine(
    node: Node, operands: Sequence[Described], *, is_live: bool, is_known: Any
) -> Described:
    """`is_known` tells whether an expression can be had before the pass over the classes."""
    name, dtype = node.name, node.output.aval.dtype
    if name in PLACEMENTS:
        return operands[0]
    require(name not in _LOGIC or dtype == np.bool_)
    require(name != "div" or is_float(node.output.aval))
    require(name != "select_n" or node.inputs[0].aval.dtype == np.bool_)
    if all(isinstance(each, Choice | Columns) for each in operands):
        return _of_plain(node, operands)
    if name == "select_n":
        return _selected(*operands)
    if dtype == np.bool_:
        return _tested(name, operands)
    require(dtype in KERNEL_DTYPES and not node.output.aval.weak_type)
    found = _of_logits(name, dtype, operands, is_live, is_known)
    if found and dtype.itemsize == 2 and (found.factor != 1 or any(found.source[2:4])):
        return found._replace(narrowest=dtype)
    return found or _of_forms(name, list(map(as_form, operands)))


def _pointwise(node: Node, *operands: Expression) -> Expression:
    if node.name == "select_n":
        return lazy.where(operands[0], operands[2], operands[1])
    if node.name == "stop_gradient":
        return lazy.stopped(operands[0])
    if node.name in ("mul", "sub") and is_float(node.output.aval):
        return (lazy.multiply if node.name == "mul" else lazy.subtract)(*operands)
    if node.name != "convert_element_type":
        return lazy.apply(_FUNCTIONS[node.name], *operands)
    dtype = node.output.aval.dtype
    if lazy.is_number(operands[0]):
        return np.asarray(operands[0]).astype(dtype).item()
    return lazy.lazy(partial(_cast, dtype), operands[0])


def _cast(dtype: np.dtype, array: Any) -> Any:
    array = jnp.asarray(array).astype(dtype)
    return array.astype(arithmetic_dtype(dtype)) if jnp.issubdtype(dtype, jnp.floating) else array


def _of_plain(node: Node, operands: Sequence[Any]) -> Described:
    columns = [each for each in operands if isinstance(each, Columns)]
    choices = [each for each in operands if isinstance(each, Choice)]
    if not columns:
        return Choice.map(partial(_pointwise, node), *choices)
    require(not any(each.labels for each in choices))
    if node.name in ("eq", "ne") and choices and columns[0].counts:
        return Choice(Labels(choices[0].elsewhere), node.name == "eq", node.name == "ne")
    require(all(lazy.is_number(each.elsewhere) for each in choices))
    arrays = (each.vector if isinstance(each, Columns) else each.elsewhere for each in operands)
    counts = node.name == "convert_element_type" and columns[0].counts and can_count(node.output)
    return Columns(_pointwise(node, *arrays), counts)


def can_count(value: Any) -> bool:
    dtype = value.aval.dtype
    return jnp.issubdtype(dtype, jnp.integer) and np.iinfo(dtype).max >= max(value.shape) - 1


def _row(described: Described) -> Expression:
    """None unless it has one number per row."""
    return described.elsewhere if isinstance(described, Choice) and not described.labels else None


def _of_logits(
    name: str, dtype: np.dtype, operands: Sequence[Described], is_live: bool, is_known: Any
) -> Logits | None:
    if name in ("add", "mul") and isinstance(operands[1], Logits):
        operands = operands[::-1]
    logits, other = operands[0], operands[-1]
    if not isinstance(logits, Logits):
        return None
    source, projection = logits.source, logits.source.projection
    if name == "stop_gradient":
        return logits._replace(is_stopped=source.is_live, filler=lazy.stopped(logits.filler))
    if name == "tanh":
        return logits.tanh()
    if name == "convert_element_type":
        product = projection.matmul.node.output.aval.dtype
        if projection.bias is None and logits.factor == 1 and not any(source[2:4]):
            narrow = dtype if dtype.itemsize < product.itemsize else projection.dtypes[0]
            wide = dtype if dtype == np.float64 else projection.dtypes[1]
            source = source._replace(projection=projection._replace(dtypes=(narrow, wide)))
        return logits._replace(source=source)

    def taken_in(expression: Expression) -> Expression:
        require(not logits.is_stopped and is_known(expression))
        return expression if is_live else lazy.stopped(expression)

    source = source._replace(is_live=source.is_live or is_live)
    if name in ("add", "sub") and isinstance(other, Columns):
        require(not any(source[2:4]) and (source.mask is None or source.mask.vector is None))
        require(logits.factor >= 1)  # The bias comes first in the pass, and a mask would overflow.
        padding = 0, projection.matmul.classes - logits.frame.classes
        vector = lazy.lazy(lambda array: jnp.pad(array, padding), taken_in(other.vector))
        vector = lazy.multiply(vector, (1 if name == "add" else -1) / logits.factor)
        bias = vector if projection.bias is None else lazy.add(projection.bias, vector)
        projection = projection._replace(bias=bias, dtypes=(projection.dtypes[0], dtype))
        return logits._replace(source=source._replace(projection=projection))
    if name not in ("mul", "div") or (row := _row(other)) is None:
        return None
    factor = row if name == "mul" else lazy.apply("divide", 1.0, row)
    if lazy.is_number(factor) and 0 < factor < math.inf:
        return logits.scaled(factor)
    if logits.is_stopped or not is_known(factor):
        return None
    scale = logits.frame.displaced(taken_in(factor), 1)
    scale = scale if source.scale is None else lazy.lazy(_joined, source.scale, scale)
    filler = lazy.multiply(logits.filler, factor)
    return logits._replace(source=source._replace(scale=scale), filler=filler)


def _joined(first: Any, second: Any) -> Any:
    return first * second


def _of_forms(name: str, forms: Sequence[Form]) -> Form:
    first, last = forms[0], forms[-1]
    match name:
        case "convert_element_type":
            return first
        case "stop_gradient":
            return first.stopped()
        case "add" | "add_any":
            return first.plus(last)
        case "sub":
            return first.minus(last)
        case "neg":
            return first.scaled(-1.0)
        case "mul":
            return first.times(last)
        case "div" if last.frame is None:
            return first.scaled(lazy.apply("divide", 1.0, row_of(last.terms)))
        case "exp":
            return first.exp()
        case "log":
            return first.log()
    raise Unreadable


def _tested(name: str, operands: Sequence[Any]) -> Guard:
    """Code guards the logarithm of a probability by comparing that with 0, or with itself."""
    first, last = operands[0], operands[-1]
    if name in _LOGIC:
        require(all(isinstance(each, Guard) for each in operands))
        weights = {each.weight for each in operands} - {None}
        require(len(weights) <= 1)
        answer = lazy.apply(_LOGIC[name], *(each.answer for each in operands))
        outside = lazy.apply(_LOGIC[name], *(each.outside for each in operands))
        return Guard(next(iter(weights), None), answer, outside, first.frame)
    is_nan_test = name == "ne" and first is last
    require(isinstance(first, Form) and name in _TESTS)
    require(is_nan_test or lazy.equals(_row(last), 0))
    weight, _ = first.exponential()
    if is_nan_test or name == "lt":
        return Guard(None, False, False, first.frame)
    outside = lazy.apply(_TESTS[name], row_of(first.outside), 0.0)
    return Guard(weight, name != "eq", outside, first.frame)


def _selected(condition: Described, if_false: Described, if_true: Described) -> Described:
    if isinstance(condition, Columns):
        is_flagged = _row(if_false) is not None
        kept, filler = (if_true, _row(if_false)) if is_flagged else (if_false, _row(if_true))
        mask = Mask(condition.vector, is_flagged)
        require(filler is not None)
        if isinstance(kept, Logits):
            return kept.masked(mask, filler)
        require(isinstance(kept, Form) and kept.mask == mask)
        return replace(as_form(kept), outside=Form.of(Choice.row(filler)).terms)
    no, yes = as_form(if_false), as_form(if_true)
    if isinstance(condition, Guard):
        chosen, other = (yes, no) if condition.answer else (no, yes)
        both = yes.where(Choice.row(condition.outside), no)
        is_settled = condition.weight is None or (
            not other.terms and condition.weight in chosen.weights
        )
        owed = {condition.weight} if condition.weight and not is_settled else set()
        return replace(both, terms=chosen.terms, guards=chosen.guards | owed)
    require(isinstance(condition, Choice))
    assert isinstance(condition, Choice)
    return yes.where(condition, no)
