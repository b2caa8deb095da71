"""Evaluates a graph again, with a plan's replacements in place of the nodes that they stand for."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from jaxacts._src import internals
from jaxacts._src.int8.checkpoint import INT8_NAME
from jaxacts._src.rewrite.graph import Node, Statement
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.steps import Step, by_line, by_need, checkpointed, run
from jaxacts._src.rewrite.surroundings import KEPT_NAME


def _rewritten(body: Any, plan: Plan, *, is_lean: bool) -> Any:
    constants, avals = internals.constants_of(body), [value.aval for value in plan.graph.inputs]
    closed, earlier = plan.rewritten.get(is_lean, (None, ()))
    if closed is None or any(map(operator.is_not, constants, earlier)):

        def function(*arguments: Any) -> list[Any]:
            return evaluate(plan, [*constants, *arguments], is_lean=is_lean)

        closed = jax.make_jaxpr(function)(*avals)
        if closed.consts and not constants:
            closed = jax.make_jaxpr(jax.jit(function))(*avals)  # Only a jit may have constants.
        plan.rewritten[is_lean] = closed, constants
    return closed


def _enter(outer: Plan, node: Node, arguments: list[Any]) -> list[Any]:
    plans, equation, is_lean = outer.inner[node], node.equation, outer.checkpoints(node)
    if node.name == "shard_map":  # Its body can be traced only where the mesh's axes are bound.
        body = partial(evaluate, plans[0], is_lean=is_lean)
        return list(internals.shard_map_like(node.params, lambda *a: tuple(body(a)))(*arguments))
    if node.name == "checkpoint" and plans[0].rounds and not plans[0].around.context.keeps_nothing:
        equation = internals.also_saving(equation, INT8_NAME)
    if node.name == "checkpoint" and plans[0].around.context.holds:
        equation = internals.also_saving(equation, KEPT_NAME)
    bodies = map(partial(_rewritten, is_lean=is_lean), node.bodies, plans)
    return internals.bind(equation, arguments, list(bodies))


def _kept(node: Node, arguments: list[Any]) -> list[Any]:
    return checkpoint_name(internals.bind(node.equation, arguments), KEPT_NAME)


def _steps(plan: Plan, *, is_lean: bool) -> list[Step]:
    """In the program's order. An opened call that is untouched runs whole."""
    replacements = [r for each in plan.replacements for r in (each, *each.companions)]
    new = {
        value.producer: Step(each.root, each.reads, each.outputs, each.run)
        for each in replacements
        for value in each.outputs
    }
    for node in plan.ledger.held:
        new.setdefault(node, Step(node, node.inputs, node.outputs, partial(_kept, node)))

    def step(node: Node) -> Step:
        is_entered = node in plan.inner and plan.changes_body(node)
        call = partial(_enter, plan, node) if is_entered else partial(internals.bind, node.equation)
        return new.get(node) or Step(node, node.inputs, node.outputs, call, not is_entered)

    needed = set(plan.graph.needed(lambda node: new[node].reads if node in new else node.inputs))
    touched = set(plan.graph.nodes) - needed | set(new)
    touched.update(node for node in plan.inner if plan.changes_body(node))
    touched.update(plan.ledger.repetition.apart if is_lean else ())
    for each in replacements:  # Here a call could join one of its results to one of its operands.
        last = max((value.producer.index for value in each.reads if value.producer), default=0)
        if each.root.index < last:
            touched.update(n for n in plan.graph.nodes if each.root.index < n.index <= last)
    taken = {value for each in replacements for value in each.reads}
    available = {*plan.graph.constants, *plan.graph.inputs}

    def emit(statement: Statement) -> Iterator[Step]:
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
    return by_need(steps, plan.graph)  # A replacement may read what follows its first output.


def evaluate(
    plan: Plan,
    arguments: Sequence[Any],
    receive: Callable[[int, Any], None] = lambda *_: None,
    *,
    is_lean: bool = False,
) -> list[Any]:
    """The arguments start with the graph's constants. A lean body gets a loop's checkpoint."""
    graph, steps = plan.graph, _steps(plan, is_lean=is_lean)
    if is_lean:
        steps = list(checkpointed(steps, graph, plan.ledger.repetition))
    elif internals.is_staged() and any(internals.differentiated(arguments) or ()):
        steps = list(by_line(steps))
    return run(steps, [*graph.constants, *graph.inputs], graph.outputs, arguments, receive)
