"""For `save="int8"`: an activation and the matmul after it, under `int8_checkpoint`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from jaxacts._src.int8.checkpoint import int8_checkpoint
from jaxacts._src.rewrite.candidates import Candidate
from jaxacts._src.rewrite.graph import PRODUCTS, Node, Value, between
from jaxacts._src.rewrite.replay import replayed
from jaxacts._src.rewrite.surroundings import Surroundings, is_fused
from jaxacts._src.rewrite.views import View, before_widening

_BYTES_PER_SCALE = 32


def _way_to_matmul(y: Value) -> list[Node]:
    """Through casts, names, dropout and the like. It ends with the matmul, or is empty."""
    way = []
    while (node := y.only_user) and len(node.outputs) == 1:
        way.append(node)
        if node.name in PRODUCTS or node.name == "custom_vjp_call":
            return way
        if not is_fused(node.name, node.params):
            break
        y = node.output
    return []


def rounded(found: str, arrays: list[Value], y: Value, around: Surroundings) -> Iterator[Candidate]:
    if not (way := _way_to_matmul(y)):
        return
    made = {y, *(node.output for node in way)}
    factors = [v for node in way if node.name == "mul" for v in node.inputs if v not in made]
    ups = [v for v in factors if v.is_supported and len(View.of(v).spans) >= len(View.of(y).spans)]
    rounds = tuple(dict.fromkeys(map(before_widening, [*arrays, *ups])))
    nodes = sorted({*between(rounds, [y]), *way}, key=lambda node: node.index)
    # A policy that keeps what is cheap would keep the second run's arrays too.
    if any(around.is_saved(node) for node in nodes[:-1] if node.name != "name"):
        return
    made = {*rounds, *(value for node in nodes for value in node.outputs)}
    others = (v for node in nodes for v in node.inputs if v not in made and not v.literal)
    inputs = {["x", "up"][i] if i < 2 else f"up{i}": value for i, value in enumerate(rounds)}
    inputs |= {f"other{i}": value for i, value in enumerate(dict.fromkeys(others))}
    # Blocks lie along the axis that is last in memory.
    orders = list(map(around.memory_order, rounds))
    yield Candidate(
        f"{found}, matmul",
        (nodes[-1].output,),
        inputs,
        partial(_compute, nodes, inputs, orders),
        "int8_checkpoint",
        rounds=rounds,
        is_local=True,
        extra=sum(v.bytes // v.aval.dtype.itemsize + v.bytes // _BYTES_PER_SCALE for v in rounds),
        moves=sum(value.bytes for value in rounds),
    )


def _compute(
    nodes: list[Node], inputs: dict[str, Value], orders: list[Any], /, **arrays: Array
) -> Array:
    def original(moved: list[Array]) -> Array:
        back = [
            lax.transpose(x, np.argsort(o).tolist()) for x, o in zip(moved, orders, strict=True)
        ]
        known = dict(
            zip(inputs.values(), [*back, *list(arrays.values())[len(back) :]], strict=True)
        )
        # Without their names, a policy cannot keep these arrays.
        return replayed(nodes, known, drops_names=True)[nodes[-1].output]

    return int8_checkpoint(original)(list(map(lax.transpose, arrays.values(), orders)))
