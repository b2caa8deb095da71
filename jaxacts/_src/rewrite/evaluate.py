"""Evaluates a graph again, with a plan's replacements in place of the nodes that they stand for."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxacts._src import internals
from jaxacts._src.int8.checkpoint import INT8_NAME
from jaxacts._src.rewrite.graph import Graph, Node, Statement, Value, graph_of
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.replay import fingerprint, replayed
from jaxacts._src.rewrite.surroundings import KEPT_NAME


class _Step(NamedTuple):
    node: Node
    reads: list[Value]
    outputs: list[Value]
    run: Callable[[list[Any]], list[Any]]
    is_original: bool = False


def _has_rules(graph: Graph) -> bool:
    return any(
        internals.rules(node.params) or any(map(_has_rules, map(graph_of, node.bodies)))
        for node in graph.nodes
    )


def _refuses(checkpointed: Callable[..., Any], avals: list[Any]) -> bool:
    """A checkpoint refuses an io_callback, and one in a derivative rule shows only when traced."""
    try:
        jax.eval_shape(lambda *arrays: jax.vjp(checkpointed, *arrays)[0], *avals)
    except Exception as error:  # Any other is for a real differentiation to raise, if one comes.
        return isinstance(error, NotImplementedError)
    return False


def _rewritten(body: Any, plan: Plan, *, checkpointed: bool) -> Any:
    constants, avals = internals.constants_of(body), [value.aval for value in plan.graph.inputs]
    closed, earlier = plan.rewritten.get(checkpointed, (None, ()))
    if closed is None or any(map(operator.is_not, constants, earlier)):

        def function(*arguments: Any) -> list[Any]:
            return evaluate(plan, constants, arguments)

        if checkpointed:
            lean = internals.checkpoint(function, lambda *each: not plan.around.repeats(*each))
            function = function if _has_rules(plan.graph) and _refuses(lean, avals) else lean
        closed = jax.make_jaxpr(function)(*avals)
        if closed.consts and not constants:
            closed = jax.make_jaxpr(jax.jit(function))(*avals)  # Only a jit may have constants.
        plan.rewritten[checkpointed] = closed, constants
    return closed


def _enter(outer: Plan, node: Node, arguments: list[Any]) -> list[Any]:
    plans = outer.inner[node]
    if node.name == "shard_map":  # Its body can be traced only where the mesh's axes are bound.
        mapped = internals.shard_map_like(node.params, lambda *a: tuple(evaluate(plans[0], (), a)))
        return list(mapped(*arguments))
    rewrite = partial(_rewritten, checkpointed=outer.checkpoints(node))
    equation = node.equation
    if node.name == "checkpoint" and plans[0].rounds and not plans[0].around.context.keeps_nothing:
        equation = internals.also_saving(equation, INT8_NAME)
    return internals.bind(equation, arguments, list(map(rewrite, node.bodies, plans)))


def _kept(node: Node, arguments: list[Any]) -> list[Any]:
    return checkpoint_name(internals.bind(node.equation, arguments), KEPT_NAME)


def _steps(plan: Plan) -> list[_Step]:
    """In the program's order. An opened call that is untouched runs whole."""
    replacements = [r for each in plan.replacements for r in (each, *each.companions)]
    new = {
        value.producer: _Step(each.root, each.reads, each.outputs, each.run)
        for each in replacements
        for value in each.outputs
    }
    for node in plan.ledger.held:
        new.setdefault(node, _Step(node, node.inputs, node.outputs, partial(_kept, node)))

    def step(node: Node) -> _Step:
        is_entered = node in plan.inner and plan.changes_body(node)
        run = partial(_enter, plan, node) if is_entered else partial(internals.bind, node.equation)
        return new.get(node) or _Step(node, node.inputs, node.outputs, run, not is_entered)

    needed = set(plan.graph.needed(lambda node: new[node].reads if node in new else node.inputs))
    touched = set(plan.graph.nodes) - needed | set(new)
    touched.update(node for node in plan.inner if plan.changes_body(node))
    for each in replacements:  # Here a call could join one of its results to one of its operands.
        last = max((value.producer.index for value in each.reads if value.producer), default=0)
        if each.root.index < last:
            touched.update(n for n in plan.graph.nodes if each.root.index < n.index <= last)
    taken = {value for each in replacements for value in each.reads}
    available = {*plan.graph.constants, *plan.graph.inputs}

    def emit(statement: Statement) -> Iterator[_Step]:
        whole, nodes, parts = statement
        if needed.isdisjoint(nodes):
            return
        if parts is None or (
            touched.isdisjoint(nodes)
            and all(v in whole.outputs or v not in taken for node in nodes for v in node.outputs)
            and all(value.literal is not None or value in available for value in whole.inputs)
        ):
            yield (each := step(whole))
            available.update(each.outputs)
        else:
            yield from itertools.chain.from_iterable(map(emit, parts))

    steps = [each for statement in plan.graph.statements for each in emit(statement)]
    return _by_need(steps, plan.graph)


def _by_need(steps: list[_Step], graph: Graph) -> list[_Step]:
    """A replacement may read what is made after its first output. Effects keep their order."""
    makers: dict[Any, _Step] = {key: s for s in reversed(steps) for key in (s.node, *s.outputs)}
    ordered: dict[Node, _Step] = {}
    waiting, opened = steps[::-1], set()
    while waiting:
        if (step := waiting[-1]).node in opened:
            ordered.setdefault(step.node, waiting.pop())
        else:
            opened.add(step.node)
            needs = map(makers.get, (graph.earlier_effects.get(step.node), *step.reads))
            waiting += [each for each in needs if each and each.node not in opened][::-1]
    return list(ordered.values())


def _by_line(steps: list[_Step]) -> Iterator[_Step]:
    """Each line of Python becomes a jit, which JAX differentiates once for all the layers."""

    def line(step: _Step) -> Any:
        node = step.node
        # JAX's check of key reuse fails on a jit that returns an array of keys, some of them used.
        is_numeric = all(isinstance(getattr(v.aval, "dtype", None), np.dtype) for v in node.outputs)
        is_simple = is_numeric and not (node.equation.effects or internals.bodies(node.params))
        return internals.line(node.source) if step.is_original and is_simple else node

    def run(nodes: list[Node], reads: list[Value], outputs: list[Value], arrays: Any) -> list[Any]:
        return list(map(replayed(nodes, dict(zip(reads, arrays, strict=True))).get, outputs))

    jitted: dict[Any, Any] = {}
    for place, group in itertools.groupby(steps, line):
        if isinstance(place, Node):
            yield from group
            continue
        nodes = [step.node for step in group]
        outputs = [value for node in nodes for value in node.outputs]
        inputs = (value for node in nodes for value in node.inputs if not value.literal)
        reads = list(dict.fromkeys([*outputs, *inputs]))[len(outputs) :]
        key = internals.context(nodes[0].source), fingerprint(reads, nodes)
        if key not in jitted:
            jitted[key] = internals.inlined_jit(partial(run, nodes, reads, outputs))
        yield _Step(nodes[0], reads, outputs, jitted[key])


def evaluate(
    plan: Plan,
    constants: Sequence[Any],
    arguments: Sequence[Any],
    receive: Callable[[int, Any], None] = lambda *_: None,
) -> list[Any]:
    """`receive` gets each result's index and array as soon as that is known."""
    graph, steps = plan.graph, _steps(plan)
    arrays = dict(zip([*graph.constants, *graph.inputs], [*constants, *arguments], strict=True))
    if internals.is_staged() and any(internals.differentiated([*arrays.values()]) or ()):
        steps = list(_by_line(steps))
    last_reader = {value: step for step in steps for value in step.reads}
    indices: defaultdict[Value, list[int]] = defaultdict(list)
    for index, value in enumerate(graph.outputs):
        indices[value].append(index)

    def read(value: Value) -> Any:
        return arrays[value] if value.literal is None else value.literal.val

    def announce(values: Iterable[Value]) -> None:
        for value in values:
            for index in indices.pop(value, ()):
                receive(index, read(value))

    announce([value for value in indices if value.producer is None])
    for step in steps:
        with internals.where_written(step.node.source):
            results = step.run(list(map(read, step.reads)))
        arrays.update(zip(step.outputs, results, strict=True))
        announce(step.outputs)
        for value in step.reads:
            if last_reader[value] is step and not value.is_result:
                arrays.pop(value, None)  # Outside jit, this frees the array.
    return list(map(read, graph.outputs))
