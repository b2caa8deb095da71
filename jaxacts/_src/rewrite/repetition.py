"""What the checkpoint that `optimize` gives a loop computes again, and what it leaves alone."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jaxacts._src import internals
from jaxacts._src.gated.projections import UNSHARED
from jaxacts._src.int8.checkpoint import INT8_NAME
from jaxacts._src.lowering.sharding import explicit_shards, partitions
from jaxacts._src.rewrite.graph import INT8_CALL, Graph, Node, graph_of
from jaxacts._src.rewrite.surroundings import (
    KEEPING_NOTHING,
    KEPT_NAME,
    PLACEMENTS,
    SHIFTS,
    is_fused,
)

# The starts of the names of those that are cheap, unless their axes lie on several devices.
_ALONG_AXES = "reduce_max", "reduce_sum", "reduce_window", "cum"


def _is_light_checkpoint(name: str, params: Mapping[str, Any]) -> bool:
    """Whether it keeps nothing, and repeats only what a loop's checkpoint would."""
    if name != "checkpoint" or params["policy"] not in KEEPING_NOTHING:
        return False
    nodes = graph_of(internals.bodies(params)[0]).nodes
    return all(is_fused(n.name, n.params) or n.name.startswith(_ALONG_AXES) for n in nodes)


def _stands_apart(node: Node) -> bool:
    """From a loop's checkpoint, which would override another's policy and refuse an effect."""
    return (
        (node.name == "checkpoint" and not _is_light_checkpoint(node.name, node.params))
        or (node.name == "custom_jvp_call" and internals.function_name(node.params) == INT8_CALL)
        or internals.has_side_effects(node.equation)
        or any(any(map(_stands_apart, graph_of(b).nodes)) for b in internals.bodies(node.params))
    )


class Repetition:
    def __init__(self, graph: Graph, automatic_devices: int | None) -> None:
        self._graph, self.is_split = graph, (automatic_devices or 1) > 1

    @cached_property
    def apart(self) -> set[Node]:
        return set(filter(_stands_apart, self._graph.nodes))

    def recomputes(self, node: Node) -> bool:
        is_inside = self.apart.isdisjoint(u for v in node.outputs for u in v.users if u.outputs)
        return is_inside and self.repeats(node.name, node.params, *(v.aval for v in node.inputs))

    def repeats(self, name: str, params: Mapping[str, Any], *operands: Any) -> bool:
        """As a checkpoint's policy is asked. It repeats nothing that could become a collective."""
        if name == "gather":  # Only one that gives more than it reads.
            source, indices = operands
            sizes = source.size, math.prod([*indices.shape[:-1], *params["slice_sizes"]])
            is_whole = not (self.is_split or any(partitions(source)))
            return is_whole and all(type(n) is int for n in sizes) and sizes[0] < sizes[1]
        if name.startswith(_ALONG_AXES):
            axes = params.get("axes", range(operands[0].ndim))
            shards = (explicit_shards(operands[0], axis) > 1 for axis in axes)
            return not (self.is_split or operands[0].sharding.spec.unreduced or any(shards))
        is_rule_of_rows = name == "custom_jvp_call" and internals.is_rule_of_rows(params)
        if is_rule_of_rows or _is_light_checkpoint(name, params):
            nodes = graph_of(internals.bodies(params)[0]).nodes
            return all(self.repeats(n.name, n.params, *(v.aval for v in n.inputs)) for n in nodes)
        if name == "name":
            return params["name"] not in (KEPT_NAME, INT8_NAME)
        if name == "custom_jvp_call" and internals.function_name(params) == UNSHARED:
            return True
        if name == "jaxacts_forward":
            return params["op"].implementation.is_recomputed
        if name == "convert_element_type" and (dtype := params["new_dtype"]) != np.bool_:
            return dtype.itemsize > 1  # What is quantized was meant to be kept.
        may_exchange = name in PLACEMENTS or (name in SHIFTS and self.is_split)
        return not may_exchange and is_fused(name, params)
