"""The steps by which a graph is evaluated again, and how they are ordered and bundled."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacts._src import internals
from jaxacts._src.rewrite.graph import Graph, Node, Value, graph_of, is_float
from jaxacts._src.rewrite.repetition import Repetition
from jaxacts._src.rewrite.replay import fingerprint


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


def by_need(steps: list[Step], graph: Graph, first: Iterable[Step] = ()) -> list[Step]:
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
        has_parts = node.equation.effects or internals.bodies(node.params)
        is_simple = not (has_parts or _has_keys(node.outputs))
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


def _hides_an_effect(step: Step) -> bool:
    """One in a derivative rule shows only when that is traced. A checkpoint would repeat it."""

    def is_moving(aval: Any) -> bool:
        return isinstance(aval, jax.core.ShapedArray) and is_float(aval)

    def both_passes(arrays: list[Any]) -> Any:
        def floats(moved: dict[int, Any]) -> list[Any]:
            results = step.run([moved.get(i, array) for i, array in enumerate(arrays)])
            return [array for array in results if is_moving(jax.typeof(array))]

        moving = {i: arrays[i] for i, value in enumerate(step.reads) if is_moving(value.aval)}
        results, pullback = jax.vjp(floats, moving)
        return pullback(results)

    try:
        return internals.has_side_effects(jax.make_jaxpr(both_passes)([v.aval for v in step.reads]))
    except Exception:  # That is for a real differentiation to raise, if one comes.
        return False


def _has_keys(values: Iterable[Value]) -> bool:
    """JAX's check of key reuse fails on a call with an array of keys, some of them used."""
    return not all(isinstance(getattr(value.aval, "dtype", None), np.dtype) for value in values)


def checkpointed(steps: list[Step], graph: Graph, repetition: Repetition) -> Iterator[Step]:
    """A loop's body, with a checkpoint around each stretch between the steps that stand apart."""
    checks_keys = jax.config.values["jax_debug_key_reuse"]

    def saves(*equation: Any) -> bool:
        return not repetition.repeats(*equation)

    if apart := [step for step in steps if step.node in repetition.apart]:
        # What is needed later comes later, so that a cast of weights joins its matmul.
        first = [step for step in apart if step.outputs]
        steps = by_need(sorted(steps, key=lambda step: not step.outputs), graph, first)
    stretches = [
        list(own) for _, own in itertools.groupby(steps, lambda s: s.node in repetition.apart)
    ]
    for index, own in enumerate(stretches):
        later = (value for other in stretches[index + 1 :] for s in other for value in s.reads)
        whole = _bundle(own, {*later, *graph.outputs}.__contains__)
        if not (
            own[0].node in repetition.apart
            or (checks_keys and len(stretches) > 1 and _has_keys([*whole.reads, *whole.outputs]))
            or (any(_has_users_rule(step.node) for step in own) and _hides_an_effect(whole))
        ):
            whole = whole._replace(run=internals.checkpoint(whole.run, saves))
        yield whole._replace(has_source=False)
