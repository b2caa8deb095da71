"""Reads the calls that have derivative rules: jaxacts's own, and a loss with a custom_vjp."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxacts._src import internals
from jaxacts._src.core.operation import Operation
from jaxacts._src.core.primitives import forward_p
from jaxacts._src.loss.operation import LogitStatistics
from jaxacts._src.loss.statistics import EVEN_TARGET
from jaxacts._src.rewrite.graph import Node, Value, is_float
from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.forms import (
    ONE,
    Choice,
    Columns,
    Form,
    Labels,
    Logits,
    Monomial,
    Terms,
    Unreadable,
    as_form,
    of_rows,
    require,
)
from jaxacts._src.rewrite.head.frames import Frame, filled
from jaxacts._src.rewrite.head.lazy import Expression, Program
from jaxacts._src.rewrite.head.single_pass import Mask

if TYPE_CHECKING:
    from jaxacts._src.rewrite.head.reader import Reader


def _operation(params: Any) -> Operation | None:
    for body in internals.bodies(params):
        for equation in internals.open_jaxpr(body).eqns:
            if equation.primitive is forward_p:
                return equation.params["op"]
            if found := _operation(internals.describe(equation.primitive, equation.params).params):
                return found
    return None


def _minus(form: Form, row: Expression) -> Form:
    return form.minus(Form.of(Choice.row(row)))


def read_own(reader: "Reader", node: Node, frame: Frame) -> None:
    op, reductions = _operation(node.params), reader.reductions
    require(op and node.inputs[0] in reader.forms)
    assert op is not None
    given, axes = reader.forms[node.inputs[0]], (frame.axis - len(frame.rows),)
    if isinstance(op, LogitStatistics) and (op.axis,) == axes:
        numbers = _statistics(reader, op, dict(zip(op.inputs, node.inputs, strict=True)), frame)
        for name, value in zip(op.outputs, node.outputs, strict=True):
            squeezed = lazy.lazy(
                lambda a: jnp.squeeze(filled(a, frame.rows), frame.axis), numbers[name]
            )
            reader.define(value, squeezed)
    elif op.name == "tanh" and isinstance(given, Logits):
        reader.forms[node.output] = given.tanh()
    else:
        require(op.name in ("softmax", "log_softmax") and len(node.inputs) == 1)
        require(getattr(op, "axes", None) == axes)
        form = as_form(given)
        shifted = _minus(form, lazy.stopped(reductions.max(form, is_live=False)))
        logs = _minus(shifted, lazy.apply("log", reductions.sum(shifted.exp())))
        reader.forms[node.output] = logs.exp() if op.name == "softmax" else logs


def _statistics(
    reader: "Reader", op: LogitStatistics, inputs: dict[str, Value], frame: Frame
) -> dict[str, Expression]:
    """The numbers of loss/statistics.py, each as the sum that defines it."""
    reductions, raw = reader.reductions, reader.forms[inputs["logits"]]
    unmasked = capped = raw
    if "where" in inputs:
        flags = reader.describe(inputs["where"], frame.axis)
        require(isinstance(flags, Columns) and isinstance(raw, Logits))
        assert isinstance(flags, Columns) and isinstance(raw, Logits)
        capped = raw = raw.masked(Mask(flags.vector), -jnp.inf)
    if op.softcap:
        require(isinstance(raw, Logits))
        assert isinstance(raw, Logits)
        capped = raw.scaled(1 / op.softcap).tanh().scaled(op.softcap)
    z = as_form(capped)
    gaps = _minus(z, lazy.stopped(reductions.max(z, is_live=False)))
    ones = of_rows({ONE: 1.0})
    admitted = Form(ones, frame, z.mask, {} if "where" in inputs else ones)
    weights = gaps.exp().times(admitted)
    numbers = {"peak": lazy.stopped(reductions.max(as_form(raw), is_live=False))}
    if "targets" in inputs:
        targets, numbers["others"] = (
            as_form(reader.describe(inputs["targets"], frame.axis)),
            reductions.sum(weights),
        )
    else:
        reader.operands.append(inputs["labels"])
        labels = Labels(lazy.lazy(partial(jnp.expand_dims, axis=frame.axis), inputs["labels"]))
        targets, one_hot = Form.of(Choice.row(EVEN_TARGET)), Form.of(Choice(labels, 1.0, 0.0))
        numbers["has_label"] = reductions.sum(admitted.times(one_hot))
        numbers["label_logit"] = reductions.sum(as_form(unmasked).times(one_hot))
        numbers["others"] = reductions.sum(weights.times(Form.of(Choice(labels, 0.0, 1.0))))
    targets = targets.times(admitted)
    return numbers | {
        "mass": reductions.sum(targets),
        "spread": reductions.sum(targets.times(gaps)),
    }


def _both_rules(node: Node, moving: Sequence[int]) -> Any:
    """A jaxpr from the inputs and the results' cotangents to the results and the inputs'."""
    count, floats = len(node.inputs), [is_float(value.aval) for value in node.outputs]

    def both(*arrays: Any) -> list[Any]:
        def call(*moved: Any) -> Any:
            new = dict(zip(moving, moved, strict=True))
            results = internals.bind(
                node.equation, [new.get(i, array) for i, array in enumerate(arrays[:count])]
            )
            return [
                y for y, has_cotangent in zip(results, floats, strict=True) if has_cotangent
            ], results

        _, pullback, results = jax.vjp(call, *(arrays[i] for i in moving), has_aux=True)
        return [*results, *pullback(list(arrays[count:]))]

    types = [value.aval for value in node.inputs] + [
        v.aval for v in node.outputs if is_float(v.aval)
    ]
    try:
        with internals.where_written(node.source):
            return jax.make_jaxpr(both)(*types)
    except Exception as error:  # The rules are the user's code, which may never have run.
        raise Unreadable from error


def read_rules(reader: "Reader", node: Node, frame: Frame) -> None:
    """The backward rule then gives cotangents to statistics whose gradients are its terms."""
    shape = next(value.shape for value in node.inputs if value in reader.forms)
    forms = {
        index: as_form(reader.describe(value, frame.axis))
        for index, value in enumerate(node.inputs)
        if value in reader.forms or (value.shape == shape and is_float(value.aval))
    }

    def can_move(index: int, value: Value) -> bool:
        if form := forms.get(index):
            return form.frame is not None or not _is_constant(form.terms)
        is_closed_over = index < node.params.get("num_consts", 0)
        return is_float(value.aval) and value.constant is None and not is_closed_over

    moving = [index for index, value in enumerate(node.inputs) if can_move(index, value)]
    cotangents = [Value(value.aval) for value in node.outputs if is_float(value.aval)]
    reader.dependent.update(cotangents)
    reader.is_in_rules = True
    primal = reader.enter(internals.bodies(node.params)[0], node.inputs)
    both = reader.enter(_both_rules(node, moving), [*node.inputs, *cotangents])
    reader.is_in_rules = False
    results, gradients = both[: len(primal)], both[len(primal) :]
    require(reader.forms.keys().isdisjoint([*primal, *results]))

    pairs: list[tuple[Expression, Expression]] = []  # What has a gradient, and its cotangent.
    for index, gradient in zip(moving, gradients, strict=True):
        if index in forms:
            given = as_form(reader.describe(gradient, frame.axis))
            pairs += _potentials(reader, forms[index], given, frame)
        else:
            require(gradient not in reader.forms)
            pairs.append((node.inputs[index], gradient))
    handles, wanted = zip(*pairs, strict=True)
    kept = _residuals(reader.program, wanted, cotangents)
    calls_itself = all(value.made_by("custom_vjp_call") for value in results)
    run = partial(_with_rule, reader.program, node.outputs, cotangents, wanted, kept, calls_itself)
    arguments = (
        lazy.lazy(lambda *arrays: arrays, *each) for each in (primal, results, handles, kept)
    )
    outputs = lazy.lazy(run, *arguments)
    for index, value in enumerate(node.outputs):
        reader.define(value, lazy.lazy(partial(_item, index), outputs))


def _is_constant(terms: Terms) -> bool:
    return all(lazy.is_number(number) for each in terms.values() for number in each[1:])


def _item(index: int, arrays: Sequence[Any]) -> Any:
    return arrays[index]


def _potentials(
    reader: "Reader", form: Form, gradient: Form, frame: Frame
) -> list[tuple[Expression, Expression]]:
    """Numbers per row, with the cotangents that give this gradient to the array of this form."""
    reductions, pairs = reader.reductions, []
    mask = form.mask if form.frame else gradient.mask
    gradient = gradient.plus(Form({}, frame, mask))
    require(not form.frame or _is_constant(form.outside))
    for monomial, (labels, at_label, elsewhere) in form.terms.items():
        places = [(at_label, Choice(labels, 1.0, 0.0)), (elsewhere, Choice(labels, 0.0, 1.0))]
        for coefficient, place in places if labels else [(elsewhere, Choice.row(1.0))]:
            if not lazy.is_number(coefficient):
                alone = Form({monomial: place}, form.frame, form.mask)
                pairs.append((coefficient, reductions.sum(gradient.times(alone))))
    if form.frame:
        gap, slope, _ = form.affine()
        for (weight, other), choice in gradient.terms.items():
            require(other is None and (weight is None or weight.source == gap.source))
            # exp(a · G) is the derivative of exp(a · G) / a, and 1 is that of G.
            potential = Monomial(gap._replace(rate=weight.rate)) if weight else Monomial(gap=gap)
            factor = slope / (weight.rate if weight else 1)
            parts = reductions.parts(potential, choice, form, inside=True, may_overlap=not weight)
            pairs += ((number, lazy.multiply(factor, coefficient)) for coefficient, number in parts)
    whole = partial(lazy.lazy, lambda array: filled(jnp.asarray(array), frame.rows))
    return [(whole(handle), whole(cotangent)) for handle, cotangent in pairs]


def _residuals(
    program: Program, roots: Sequence[Expression], cotangents: Sequence[Value]
) -> list[Expression]:
    """The largest parts of these expressions that do not depend on the cotangents."""
    kept, seen, waiting = [], set(), list(roots)
    while waiting:
        if not lazy.is_number(each := waiting.pop()) and each not in seen:
            seen.add(each)
            if any(part in cotangents for part in program.walk([each])):
                waiting += program.operands(each)
            elif not getattr(each, "literal", None):
                kept.append(each)
    return kept


def _with_rule(
    program: Program,
    outputs: Sequence[Value],
    cotangents: Sequence[Value],
    wanted: Sequence[Expression],
    kept: Sequence[Expression],
    calls_itself: bool,
    *arguments: Any,
) -> Any:
    types = list(map(jax.typeof, arguments[2]))

    def typed(arrays: Sequence[Any]) -> list[Any]:
        return [lazy.as_type(a, v.aval) for a, v in zip(arrays, outputs, strict=True)]

    def backward(residuals: Sequence[Any], given: Sequence[Any]) -> Any:
        floats = [d for d, value in zip(given, outputs, strict=True) if is_float(value.aval)]
        known = dict(zip([*kept, *cotangents], [*residuals, *floats], strict=True))
        gradients = (program.evaluate(each, known) for each in wanted)
        return None, None, tuple(map(lazy.as_type, gradients, types)), None

    def forward(primal: Any, results: Any, handles: Any, residuals: Any) -> Any:
        """If the user's calls the function itself, a second derivative takes the rule again."""
        own = call(primal, results, handles, residuals) if calls_itself else typed(results)
        return own, residuals

    call = jax.custom_vjp(lambda primal, *_: typed(primal))
    call.defvjp(forward, backward)
    return call(*arguments)
