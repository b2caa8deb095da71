"""The steps by which a graph is evaluated again, and how they are ordered and bundled."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacts._src import internals
from jaxacts._src.rewrite.graph import Graph, Node, Value, graph_of
from jaxacts._src.rewrite.replay import fingerprint
from jaxacts._src.rewrite.surroundings import Surroundings


class Step(NamedTuple):
    node: Node
    reads: list[Value]
    outputs: list[Value]
    run: Callable[[list[Any]], list[Any]]
    is_original: bool = False
    has_source: bool = True  # Whether it runs under its node's names and mesh.


def run(
    steps: Sequence[Step],
    reads: Sequence[Value],
    outputs: Sequence[Value],
    arguments: Sequence[Any],
    receive: Callable[[int, Any], None] = lambda *_: None,
) -> list[Any]:
    """`receive` gets each result's index and array as soon as that is known."""
    arrays = dict(zip(reads, arguments, strict=True))
    last_reader = {value: step for step in steps for value in step.reads}
    indices: dict[Value, list[int]] = {value: [] for value in outputs}
    for index, value in enumerate(outputs):
        indices[value].append(index)

    def read(value: Value) -> Any:
        return arrays[value] if value.literal is None else value.literal.val

    def announce(values: Iterable[Value]) -> None:
        for value in values:
            for index in indices.get(value, ()):
                receive(index, read(value))

    announce(value for value in indices if value.producer is None)
    for step in steps:
        with internals.where_written(step.node.source) if step.has_source else nullcontext():
            results = step.run(list(map(read, step.reads)))
        arrays.update(zip(step.outputs, results, strict=True))
        announce(step.outputs)
        for value in step.reads:
            if last_reader[value] is step and value not in indices:
                arrays.pop(value, None)  # Outside jit, this frees the array.
    return list(map(read, outputs))


def by_need(steps: list[Step], first: Iterable[Step], graph: Graph) -> list[Step]:
    """Puts what a step needs before it, and starts with the `first`. Effects keep their order."""
    makers: dict[Any, Step] = {key: s for s in reversed(steps) for key in (s.node, *s.outputs)}
    ordered: dict[Node, Step] = {}
    waiting, opened = [*first, *steps][::-1], set()
    while waiting:
        if (step := waiting[-1]).node in opened:
            ordered.setdefault(step.node, waiting.pop())
        else:
            opened.add(step.node)
            needs = map(makers.get, (graph.earlier_effects.get(step.node), *step.reads))
            waiting += [each for each in needs if each and each.node not in opened][::-1]
    return list(ordered.values())


def _bundle(steps: list[Step], is_wanted: Callable[[Value], bool]) -> Step:
    made = dict.fromkeys(value for step in steps for value in step.outputs)
    inputs = (value for step in steps for value in step.reads if not value.literal)
    reads, outputs = [v for v in dict.fromkeys(inputs) if v not in made], [*filter(is_wanted, made)]
    return Step(steps[0].node, reads, outputs, partial(run, steps, reads, outputs))


def by_line(steps: list[Step]) -> Iterator[Step]:
    """Each line of Python becomes a jit, which JAX differentiates once for all the layers."""

    def line(step: Step) -> Any:
        node = step.node
        # JAX's check of key reuse fails on a jit that returns an array of keys, some of them used.
        is_numeric = all(isinstance(getattr(v.aval, "dtype", None), np.dtype) for v in node.outputs)
        is_simple = is_numeric and not (node.equation.effects or internals.bodies(node.params))
        return internals.line(node.source) if step.is_original and is_simple else node

    jitted: dict[Any, Any] = {}
    for place, group in itertools.groupby(steps, line):
        if isinstance(place, Node):
            yield from group
            continue
        own = [step._replace(has_source=False) for step in group]  # Each layer has its own names.
        whole = _bundle(own, lambda _: True)
        key = internals.context(whole.node.source), fingerprint(whole.reads, [s.node for s in own])
        if key not in jitted:
            jitted[key] = internals.inlined_jit(whole.run)
        yield whole._replace(run=jitted[key])


def _has_users_rule(node: Node) -> bool:
    if node.bodies:
        return any(any(map(_has_users_rule, graph_of(body).nodes)) for body in node.bodies)
    return bool(internals.rules(node.params)) and not internals.is_rule_of_jax(node.params)


def _refuses(step: Step) -> bool:
    """A checkpoint refuses an io_callback, and one in a derivative rule shows only when traced."""
    try:
        jax.eval_shape(lambda arrays: jax.vjp(step.run, arrays)[0], [v.aval for v in step.reads])
    except Exception as error:  # Any other is for a real differentiation to raise, if one comes.
        return isinstance(error, NotImplementedError)
    return False


def checkpointed(steps: list[Step], around: Surroundings) -> Iterator[Step]:
    """A loop's body, with a checkpoint around each stretch between the steps that stand apart."""
    if apart := [step for step in steps if step.node in around.apart]:
        steps = by_need(steps, apart, around.graph)  # Casts of weights then join their matmuls.
    stretches = [list(own) for _, own in itertools.groupby(steps, lambda s: s.node in around.apart)]
    for index, own in enumerate(stretches):
        later = (value for other in stretches[index + 1 :] for s in other for value in s.reads)
        whole = _bundle(own, {*later, *around.graph.outputs}.__contains__)._replace(
            has_source=False
        )
        lean = whole._replace(
            run=internals.checkpoint(whole.run, lambda *each: not around.repeats(*each))
        )
        may_refuse = any(_has_users_rule(step.node) for step in own)
        yield whole if own[0].node in around.apart or (may_refuse and _refuses(lean)) else lean
