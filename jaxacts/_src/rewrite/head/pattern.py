"""Offers the pass in place of a head whose logits are large, or says why they must stay."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from jaxacts._src.internals import has_side_effects
from jaxacts._src.loss.chunks import repeated_bytes, working_bytes
from jaxacts._src.loss.heads import Head
from jaxacts._src.lowering.sharding import explicit_devices
from jaxacts._src.rewrite import explanation
from jaxacts._src.rewrite.candidates import Candidate, pattern
from jaxacts._src.rewrite.graph import PRODUCTS, SCOPES, Graph, Node, Value, graph_of
from jaxacts._src.rewrite.head.forms import Unreadable, require
from jaxacts._src.rewrite.head.reader import MeetsAnotherHead, Reader
from jaxacts._src.rewrite.head.single_pass import Matmul, Pass, Statistic
from jaxacts._src.rewrite.surroundings import Surroundings

_LARGE = 128 * 2**20  # Bytes on each device. Smaller logits are not worth a fourth matmul.
_MOST_NEEDED = 0.6  # Nor are those of which the pass would still need a larger share.
_CALLS = "linear_softmax_cross_entropy, linear_softmax_statistics or linear_kl_divergence"


def _types(matmul: Matmul) -> Head:
    return matmul.head(matmul.x.aval, matmul.stored_weights()[0].aval)


def _needed(matmul: Matmul) -> int:
    return working_bytes(_types(matmul))


def _moves(reader: Reader) -> int:
    """Both passes write the logits and read them, and any cast of the weights runs twice."""
    moves = 0
    for matmul in reader.matmuls.values():
        stored, used = matmul.stored_weights()[0], matmul.node.inputs[matmul.side]
        cast = (stored.bytes + used.bytes) * (stored.aval.dtype != used.aval.dtype)
        moves += 4 * matmul.node.output.bytes + used.bytes + cast + repeated_bytes(_types(matmul))
    # The original's gradient scatters the labels into zeros, which it writes, reads and adds up.
    picked = (value for value in reader.forms if any(n.name == "gather" for n in value.users))
    return moves - 3 * max((value.bytes for value in picked), default=0)


def is_large(matmul: Matmul) -> bool:
    logits = matmul.node.output
    is_worth_it = logits.bytes >= _LARGE * explicit_devices(logits.aval) * matmul.devices
    return is_worth_it and _needed(matmul) <= _MOST_NEEDED * logits.bytes


def _large_readings(node: Node, around: Surroundings) -> list[Matmul]:
    return list(filter(is_large, Matmul.readings(node, around.context.devices or 1)))


def _is_normalised(logits: Value) -> bool:
    """Whether something like a softmax or a loss follows, with no other matmul before it."""
    seen: set[Node] = set()
    waiting, size = [logits], math.prod(logits.shape)
    while waiting:
        for node in set(waiting.pop().users) - seen:
            seen.add(node)
            if node.name in ("reduce_max", "exp"):
                return True
            large = [value for value in node.outputs if 8 * math.prod(value.shape) >= size]
            if not large and (node.name in SCOPES or node.name.startswith("custom_")):
                return True
            waiting += [] if node.name in PRODUCTS else large
    return False


def _read(graph: Graph, matmul: Matmul) -> tuple[Reader, Candidate | None]:
    """A teacher's head joins the reading where the two meet."""
    matmuls = [matmul]
    while True:
        reader = Reader(graph, matmuls)
        try:
            reader.read()
            return reader, _candidate(reader)
        except MeetsAnotherHead as meeting:
            matmuls.append(meeting.matmul)
        except Unreadable:
            return reader, None


@pattern("dot_general")
def _heads(node: Node, around: Surroundings) -> Iterator[Candidate]:
    blockers = []
    for matmul in _large_readings(node, around):
        reader, candidate = _read(around.graph, matmul)
        if not is_large(matmul):  # The reading has found how its classes are split.
            return
        if candidate:
            is_reference = around.settings(node).implementation.value == "reference"
            yield replace(candidate, is_kernel=not is_reference)
            return
        blockers.append(reader)
    if not blockers or not _is_normalised(node.output):
        return
    reader = max(blockers, key=lambda each: each.node.index)
    blocker = reader.node
    file, line = explanation.location(blocker)
    is_returned = any(value.is_result and value in reader.forms for value in blocker.outputs)
    what = "makes a result of" if is_returned else f"({blocker.name}) needs"
    yield _stays(node.output, f"{os.path.basename(file)}:{line} {what} the whole logits")


@pattern("jit", "checkpoint", "shard_map", "closed_call")
def _heads_inside(node: Node, around: Surroundings) -> Iterator[Candidate]:
    """A matmul in a body and a loss outside cannot become one call."""
    for body in node.bodies:
        for outer, inner in zip(node.outputs, graph_of(body).outputs, strict=True):
            while inner.producer and inner.producer.name not in PRODUCTS | SCOPES:
                inner = max(
                    inner.producer.inputs, key=lambda value: value.bytes, default=Value(None)
                )
            product = inner.made_by("dot_general")
            is_head = product and _large_readings(product, around)
            if is_head and outer.bytes >= inner.bytes and _is_normalised(outer):
                file, line = explanation.location(node)
                where = f"{os.path.basename(file)}:{line}"
                yield _stays(outer, f"the {node.name} at {where} returns the whole logits")


def _stays(logits: Value, cause: str) -> Candidate:
    advice = f"To free them, call {_CALLS} with the matmul's operands."
    return Candidate(
        "head", (logits,), obstacle=f"{cause}, {explanation.size(logits.bytes)}. {advice}"
    )


def _outputs(reader: Reader) -> list[Value]:
    """The rest of the program reads these: the reductions, and the rows that are made between."""
    program, nodes = reader.program, set(reader.graph.nodes)
    ends = [value for value in program.definitions if value.producer in nodes]
    own = {value.producer for value in (*reader.forms, *ends)}
    waiting = [node for node in nodes if node in own]
    while waiting:
        for value in waiting.pop().inputs:
            if value in reader.dependent and value.producer not in own and value.producer:
                own.add(value.producer)
                waiting.append(value.producer)
    made = (value for node in reader.graph.nodes if node in own for value in node.outputs)
    return [
        v for v in made if v not in reader.forms and (v.is_result or not own.issuperset(v.users))
    ]


def _candidate(reader: Reader) -> Candidate:
    outputs, matmuls = _outputs(reader), list(reader.matmuls.values())
    needed = list(reader.program.walk(outputs))
    statistics = [each for each in needed if isinstance(each, Statistic)]
    require(any(each.rate or each.name == "argmax" for each in statistics))  # Else it is no head.
    require(len({(m.classes, math.prod(m.node.output.shape)) for m in matmuls}) == 1)
    require(len({m.node.output.aval.dtype.itemsize == 8 for m in matmuls}) == 1)
    single = Pass(statistics)
    named = list(single.operands())
    require(all(reader.is_known(expression) for _, expression in named))
    # What lies between two reductions is run as it is, and may be left out.
    between = {v.producer for v in needed if isinstance(v, Value) and v in reader.program.replayed}
    require(not any(n and (n.name in PRODUCTS or has_side_effects(n.equation)) for n in between))

    inputs: dict[str, Value] = {}
    for name, roots in [*((n, [e]) for n, e in named), ("row", [*outputs, *reader.operands])]:
        for value in reader.leaves(roots):
            if value not in inputs.values():
                taken = sum(key.rstrip("0123456789_") == name for key in inputs)
                inputs[f"{name}_{taken + 1}" if taken else name] = value
    is_pair = len(single.projections) > 1
    operands = [v for m in matmuls for v in (m.x, m.stored_weights()[0]) if v in inputs.values()]
    return Candidate(
        "head, " + ", ".join(_found(statistics, is_pair=is_pair)),
        tuple(outputs),
        inputs,
        partial(_compute, reader, single, inputs, outputs),
        "linear_kl_divergence" if is_pair else "linear_softmax_statistics",
        keeps=tuple(operands),
        working=sum(map(_needed, matmuls)),
        moves=_moves(reader),
        flops=sum(2 * math.prod(m.x.shape) * m.classes for m in matmuls),
        in_inference=True,
    )


def _found(statistics: list[Statistic], *, is_pair: bool) -> list[str]:
    words = {"total": "logsumexp", "others": "logsumexp", "label_logit": "label", "spread": "mean"}
    words |= {"other_gaps": "mean", "argmax": "argmax"}
    words["weighted"] = "divergence" if is_pair else "entropy"
    return sorted({words[each.name] for each in statistics if each.name in words}) or ["maximum"]


def _compute(
    reader: Reader, single: Pass, inputs: dict[str, Value], outputs: list[Value], /, **arrays: Any
) -> list[Any]:
    known: dict[Any, Any] = {value: arrays[name] for name, value in inputs.items()}
    evaluate = partial(reader.program.evaluate, known=known)
    known.update(single.run(evaluate))
    return list(map(evaluate, outputs))
