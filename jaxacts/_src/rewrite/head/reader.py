"""Follows the results of some matmuls through a graph, and describes each array of their shape."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxacts._src import internals
from jaxacts._src.rewrite.graph import PRODUCTS, Graph, Node, Value, graph_of, is_float, rule_of
from jaxacts._src.rewrite.head import calls, indexing, lazy
from jaxacts._src.rewrite.head.elementwise import ELEMENTWISE, Described, can_count, combine
from jaxacts._src.rewrite.head.forms import (
    Choice,
    Columns,
    Form,
    Guard,
    Logits,
    Unreadable,
    as_form,
    require,
)
from jaxacts._src.rewrite.head.frames import MOVES, Frame, Move, filled, per_row
from jaxacts._src.rewrite.head.lazy import Expression, Lazy, Program
from jaxacts._src.rewrite.head.reductions import Reductions
from jaxacts._src.rewrite.head.single_pass import Mask, Matmul, Projection, Source, Statistic
from jaxacts._src.rewrite.views import View
from jaxacts._src.runtime.dtypes import widen

_BODIES = frozenset({"jit", "closed_call", "checkpoint", "custom_vjp_call"})
# The derivative rules of these functions of JAX and optax are those of their bodies.
_TRUE_RULES = {"xlogy": "jax", "weighted_logsoftmax": "optax"}


class MeetsAnotherHead(Exception):
    def __init__(self, matmul: Matmul) -> None:
        self.matmul = matmul


def live_values(graph: Graph) -> set[Value]:
    """Those from which a result is reached without a stop_gradient."""
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_needed = internals.has_side_effects(node.equation) or not live.isdisjoint(node.outputs)
        if is_needed and node.name != "stop_gradient":
            live.update(node.inputs)
    return live


class Reader:
    """`read` raises Unreadable where the program needs the logits, and `node` is then the place."""

    def __init__(self, graph: Graph, matmuls: Sequence[Matmul]) -> None:
        self.graph, self.matmuls = graph, {matmul.node: matmul for matmul in matmuls}
        self.live, self.program, self.reductions = live_values(graph), Program(), Reductions()
        self.forms: dict[Value, Logits | Form | Guard] = {}
        self.dependent: set[Value] = set()  # On a reduction of the logits.
        self.operands: list[Value] = []  # All that the forms' nodes read besides.
        self.node = matmuls[0].node
        self.is_in_rules = False  # Those of a custom_vjp, in which no call is differentiated.
        self._plain: dict[tuple[Value, int], Described] = {}

    def read(self) -> None:
        for node in self.graph.nodes:
            self.node = node
            if matmul := self.matmuls.get(node):
                matmul.is_live = node.output in self.live
                require(
                    self.dependent.isdisjoint(node.inputs) and not self.forms.keys() & node.inputs
                )
                source = Source(Projection(matmul), is_live=matmul.is_live)
                frame = Frame(per_row(node.output.shape, matmul.axis), matmul.axis, matmul.classes)
                self.forms[node.output] = Logits(source, frame)
            else:
                self._visit(node)
            require(not any(value.is_result and value in self.forms for value in node.outputs))

    def is_known(self, expression: Expression) -> bool:
        """Whether it can be had before the pass over the classes."""
        needed = self.program.walk([expression])
        return not any(isinstance(each, Statistic) or each in self.dependent for each in needed)

    def define(self, value: Value, expression: Expression) -> None:
        self.program.definitions[value] = expression
        self.dependent.add(value)

    def _visit(self, node: Node) -> None:
        met = [self.forms[value] for value in node.inputs if value in self.forms]
        if not met:
            if not self.dependent.isdisjoint(node.inputs):
                self.dependent.update(node.outputs)
                self.program.replayed.update(node.outputs)
            return
        frame = met[0].frame
        require(frame and not internals.has_side_effects(node.equation))
        assert frame is not None
        if node.name in ELEMENTWISE:
            require(all(each.frame and each.frame.matches(frame) for each in met))
            require(per_row(node.output.shape, frame.axis) == frame.rows)  # It repeats no row.
            self.forms[node.output] = self._combined(node, frame.axis)  # type: ignore[assignment]
            self._note_constraint(node, met[0])
        elif node.name in MOVES:
            self.forms[node.output] = self._moved(node, met[0])
        elif node.name in ("reduce_sum", "reduce_max", "argmax"):
            self.define(node.output, self._reduced(node, as_form(met[0]), node.params["axes"]))
        elif node.name == "dot_general":
            self.define(node.output, self._contracted(node, frame.axis))
        elif node.name == "gather":
            self.operands.append(node.inputs[1])
            self.define(node.output, indexing.picked(node, as_form(met[0]), self.reductions))
        elif node.name == "scatter" and isinstance(
            logits := self.forms.get(node.inputs[0]), Logits
        ):
            self.forms[node.output] = indexing.overwritten(node, logits)
        elif node.is_jaxacts:
            calls.read_own(self, node, frame)
        elif node.name == "custom_vjp_call" and not self.is_in_rules:
            calls.read_rules(self, node, frame)
        else:
            rule = _true_rule(node)
            require(node.name in _BODIES or rule)
            results = self.enter(internals.bodies(node.params)[0], node.inputs)
            if rule == "weighted_logsoftmax":
                results = [_before_its_guard(results[0])]
            for value, result in zip(node.outputs, results, strict=True):
                if result in self.forms:
                    self.forms[value] = self.forms[result]
                else:
                    self.define(value, result)

    def enter(self, body: Any, arguments: Sequence[Value]) -> list[Value]:
        """Reads a copy of the body's graph, in which its inputs are these values."""
        graph = graph_of(body)
        require(not graph.constants)
        copies, live = dict(zip(graph.inputs, arguments, strict=True)), live_values(graph)
        for node in graph.nodes:
            # What is copied is not optimized any further.
            require(node.name not in PRODUCTS and not internals.has_side_effects(node.equation))
            copy = replace(node, inputs=[copies.get(value, value) for value in node.inputs])
            copy.outputs = [
                Value(value.aval, copy, constant=value.constant) for value in node.outputs
            ]
            copies.update(zip(node.outputs, copy.outputs, strict=True))
            self.live.update(copies[value] for value in node.outputs if value in live)
            self.program.replayed.update(copy.outputs)
            self._visit(copy)
        return [copies.get(value, value) for value in graph.outputs]

    def _combined(self, node: Node, axis: int) -> Described:
        operands = [self.describe(value, axis) for value in node.inputs]
        return combine(node, operands, is_live=node.output in self.live, is_known=self.is_known)

    def _note_constraint(self, node: Node, form: object) -> None:
        sharding = node.params.get("sharding")
        is_first = isinstance(form, Logits) and not form.frame.moves
        if (
            node.name == "sharding_constraint"
            and isinstance(sharding, jax.NamedSharding)
            and is_first
        ):
            assert isinstance(form, Logits)
            form.source.projection.matmul.constraint = sharding

    def _moved(self, node: Node, form: Logits | Form | Guard) -> Logits | Form:
        assert form.frame is not None
        move = Move.of(node, form.frame.axis)
        require(move and not isinstance(form, Guard))
        assert move is not None
        classes = node.output.shape[move.axis]
        if not isinstance(form, Logits):
            require(classes == form.frame.classes)
            return as_form(form).moved(move)
        if classes != form.frame.classes:
            form = form.masked(Mask(None, length=classes), 0.0)
        return form._replace(frame=form.frame.then(move, classes), filler=move.of_rows(form.filler))

    def _contracted(self, node: Node, axis: int) -> Expression:
        """An einsum such as "btv,btv->bt" is the sum of a product."""
        (summed, other_summed), (kept, other_kept) = node.params["dimension_numbers"]
        require(node.inputs[0].shape == node.inputs[1].shape)
        require(
            list(summed) == list(other_summed) and list(kept) == list(other_kept) == sorted(kept)
        )
        require(len(summed) + len(kept) == len(node.inputs[0].shape))
        first, second = (as_form(self.describe(value, axis)) for value in node.inputs)
        return self._reduced(node, first.times(second), summed)

    def _reduced(self, node: Node, form: Form, axes: Sequence[int]) -> Expression:
        frame, axes = form.frame, tuple(map(int, axes))
        assert frame is not None
        require(frame.axis in axes)
        is_sum = node.name not in ("reduce_max", "argmax")
        if is_sum:
            number = self.reductions.sum(form)
        elif node.name == "reduce_max":
            number = self.reductions.max(form, is_live=node.output in self.live)
        else:
            number = self.reductions.argmax(form)

        def result(array: Any) -> Any:
            array = filled(jnp.asarray(array), frame.rows)
            if len(axes) == 1:
                return jnp.squeeze(array, axes)
            return array.sum(axes) if is_sum else array.max(axes)

        return Lazy(result, (number,), is_sum and form.is_positive)

    def describe(self, value: Value, axis: int) -> Described:
        """For an array whose classes lie along this axis."""
        if value in self.forms:
            return self.forms[value]
        if (value, axis) not in self._plain:
            self._plain[value, axis] = self._describe(value, axis)
        return self._plain[value, axis]

    def _operand(self, value: Value) -> Expression:
        """With floats widened."""
        self.operands.append(value)
        source = value
        while node := source.made_by("convert_element_type", "broadcast_in_dim", "reshape"):
            source = node.inputs[0]
        is_positive = lazy.is_positive(self.program.definitions.get(source))
        return Lazy(_widened, (value,), is_positive and is_float(value.aval))

    def _describe(self, value: Value, axis: int) -> Described:
        if value.constant is not None:
            return Choice.row(value.constant if is_float(value.aval) else int(value.constant))
        if value.shape == () or value.shape[axis] == 1:
            return Choice.row(self._operand(value))
        view, rank = View.of(value), len(value.shape)
        if axis not in view.spans:
            return Choice.row(
                lazy.rearranged(partial(view.placed, rank=rank), self._operand(view.value))
            )
        if view.spans == [axis] and view.value is not value:
            return self.describe(view.value, view.axes.index(axis))
        node = value.producer
        if node and node.name == "iota" and node.params["dimension"] == axis:
            return Columns(
                lazy.lazy(partial(jnp.arange, value.shape[axis], dtype=value.aval.dtype)),
                can_count(value),
            )
        if view.spans == [axis]:
            vector = lazy.rearranged(jnp.ravel, self._operand(value))
            cast = value.made_by("convert_element_type") and self._combined(node, axis)  # type: ignore[arg-type]
            return Columns(vector, indexing.is_arange(value) or getattr(cast, "counts", False))
        require(node)
        assert node is not None
        if node.name in ELEMENTWISE:
            return self._combined(node, axis)
        if node.name == "dot_general":
            others = [each for each in Matmul.readings(node) if each.axis == axis]
            require(others and value not in self.program.replayed)
            raise MeetsAnotherHead(others[0])
        return self._describe_moved(node, axis)

    def _describe_moved(self, node: Node, axis: int) -> Described:
        require(node.name in MOVES)
        for before in range(len(node.inputs[0].shape)):
            if (move := Move.of(node, before)) and move.axis == axis:
                source = self.describe(node.inputs[0], before)
                if isinstance(source, Choice):
                    return source.moved(move)
                require(node.inputs[0].shape[before] == node.output.shape[axis])
                return source
        raise Unreadable

    def leaves(self, roots: Iterable[Expression]) -> list[Value]:
        """The values of the graph that these expressions read."""
        needed = self.program.walk(roots)
        values = (each for each in needed if isinstance(each, Value))
        return [v for v in values if v not in self.program.replayed and v not in self.dependent]


def _widened(array: Any) -> Any:
    array = jnp.asarray(array)
    return widen(array) if jnp.issubdtype(array.dtype, jnp.floating) else array


def _true_rule(node: Node) -> str | None:
    rule = rule_of(node) if node.name == "custom_jvp_call" else None
    name, _, file = rule[1].partition(" at ") if rule else ("", "", "")
    is_known = name in _TRUE_RULES and f"/{_TRUE_RULES[name]}/" in file.replace("\\", "/")
    return name if is_known else None


def _before_its_guard(result: Value) -> Value:
    """Of where(w != 0, w · log p, 0), whose rule gives w a gradient at 0 too."""
    guard = result.made_by("select_n")
    require(guard)
    assert guard is not None
    return guard.inputs[-1]
