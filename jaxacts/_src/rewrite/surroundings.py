"""What comes before and after a place: whether XLA could fuse with it, and what it keeps."""

from enum import Enum
from typing import NamedTuple

from jaxacts._src.rewrite.graph import (
    CALLS,
    IDENTITIES,
    PRODUCTS,
    SCOPES,
    Graph,
    Node,
    Value,
    graph_of,
)

# These move no data, or XLA folds them into a product.
_VIEWS = IDENTITIES | {"reshape", "squeeze", "transpose", "name", "sharding_constraint"}


class Use(Enum):
    KEPT = "a product reads the array, and keeps it for its own gradient"
    STORED = "the array is written to memory in any case"
    FUSED = "XLA could compute the array inside the kernel that reads it"


class Origin(NamedTuple):
    is_stored: bool = True  # Whether the array is in memory in any case.
    order: tuple[int, ...] | None = None  # Its axes as they lie there, if not in their own order.


class Context(NamedTuple):
    """What a body knows of the program around it. None stands for arrays that are just stored."""

    origins: tuple[Origin, ...] | None = None
    uses: tuple[frozenset[Use], ...] | None = None
    in_loop: bool = False


def _is_view(node: Node) -> bool:
    return node.name in _VIEWS and len(node.inputs) == 1


def _orders(node: Node) -> list[tuple[int, ...]]:
    """The orders of its result's axes that a product can write at no cost."""
    axes = tuple(range(node.output.aval.ndim))
    if node.name == "conv_general_dilated":
        batch, channels, *space = node.params["dimension_numbers"].out_spec
        return [(batch, *space, channels)]
    if node.name != "dot_general":
        return [axes]
    (summed, _), (batch, _) = node.params["dimension_numbers"]
    start, middle = len(batch), node.inputs[0].aval.ndim - len(summed)
    return [axes, axes[:start] + axes[middle:] + axes[start:middle]]


class Surroundings:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.in_loop = context.in_loop
        self._origins = dict(zip(graph.inputs, context.origins or (), strict=False))
        self._uses: dict[Value, frozenset[Use]] = {}
        for value, uses in zip(graph.outputs, context.uses or (), strict=False):
            self._uses[value] = self._uses.get(value, frozenset()) | uses

    def origin(self, value: Value) -> Origin:
        rank = len(getattr(value.aval, "shape", ()))
        own = tuple(range(rank))
        # For each axis of the array that the walk has reached, its place in the first one.
        places: tuple[int, ...] | None = own
        while (node := value.producer) and _is_view(node):
            if node.name == "transpose" and places:
                places = tuple(places[node.params["permutation"].index(axis)] for axis in own)
            elif node.name in ("reshape", "squeeze"):
                places = None
            value = node.inputs[0]
        if node and node.name in PRODUCTS:
            orders = _orders(node)
        else:
            is_stored, order = self._origin_of_other(value)
            if not is_stored:
                return Origin(is_stored=False)
            orders = [order or own]
        if places is None:
            return Origin()
        choices = [tuple(places[axis] for axis in order) for order in orders]
        best = max(choices, key=lambda order: (order == own, order[-1:] == own[-1:]))
        return Origin(order=None if best == own else best)

    def _origin_of_other(self, value: Value) -> Origin:
        if (node := value.producer) is None:
            return self._origins.get(value, Origin())
        if node.name in CALLS and not node.is_jaxacts and (body := _body(node)):
            inner = Surroundings(body, Context())
            return inner.origin(body.outputs[node.outputs.index(value)])
        return Origin(is_stored=node.name in SCOPES and not node.is_jaxacts)

    def uses(self, value: Value) -> frozenset[Use]:
        uses = set(self._uses.get(value, {Use.STORED}) if value.is_result else ())
        for node in value.users:
            if _is_view(node):
                uses |= self.uses(node.output)
            elif node.name in PRODUCTS:
                uses.add(Use.KEPT)
            elif node.name in CALLS and not node.is_jaxacts and (body := _body(node)):
                inner = Surroundings(body, Context())
                uses |= inner.uses(body.inputs[node.inputs.index(value)])
            else:
                uses.add(Use.STORED if node.name in SCOPES and not node.is_jaxacts else Use.FUSED)
        return frozenset(uses)

    def inside(self, node: Node) -> Context:
        if node.name not in CALLS or _body(node) is None:
            return Context(in_loop=self.in_loop or node.name == "scan")
        origins, uses = tuple(map(self.origin, node.inputs)), tuple(map(self.uses, node.outputs))
        # What a checkpoint computes is not stacked for the backward pass.
        return Context(origins, uses, self.in_loop and node.name != "remat2")


def _body(node: Node) -> Graph | None:
    body = graph_of(node.params.get("jaxpr") or node.params["call_jaxpr"])
    return body if len(body.inputs) == len(node.inputs) else None
