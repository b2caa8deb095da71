"""Searches a graph and the bodies inside it, and collects the decisions."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxacts._src.rewrite.find_activations import activation_at
from jaxacts._src.rewrite.find_rows import rows_from
from jaxacts._src.rewrite.graph import SCOPES, Graph, Node, graph_of, is_jaxpr
from jaxacts._src.rewrite.match import Match, configuration
from jaxacts._src.rewrite.rules import Decision, Rules, Settings
from jaxacts._src.rewrite.surroundings import Context, Surroundings


def _matches(graph: Graph) -> Iterator[Match]:
    """No two share a node. From the end backwards, silu is met before the sigmoid inside it."""
    taken: set[Node] = set()
    rows = (match for node in graph.nodes for match in rows_from(node))
    activations = (activation_at(node) for node in reversed(graph.nodes) if node not in taken)
    for matches in (rows, activations):
        for match in matches:
            if match and taken.isdisjoint(match.group):
                taken.update(match.group)
                yield match


def bodies(node: Node) -> Iterator[Any]:
    for parameter in node.params.values():
        yield from filter(is_jaxpr, parameter if isinstance(parameter, tuple) else [parameter])


class Plan:
    def __init__(self, graph: Graph, context: Context, settings: Settings) -> None:
        self.graph = graph
        around = Surroundings(graph, context)
        rules = Rules(around, settings)
        self.decisions: list[Decision] = list(map(rules.decide, _matches(graph)))
        self.replacements = {d.root: d for d in self.decisions if d.function}
        self.apart = dict(d.apart for d in self.decisions if d.apart)
        self.inner: dict[Node, list[Plan]] = {}
        for node in graph.nodes:
            if node.name in SCOPES and not node.is_jaxacts:
                inside = around.inside(node)
                self.inner[node] = [_plan(graph_of(b), inside, settings) for b in bodies(node)]
        plans = [plan for plans in self.inner.values() for plan in plans]
        self.changes: bool = bool(self.replacements) or any(plan.changes for plan in plans)
        self.is_empty: bool = (
            not self.decisions
            and not any(node.is_jaxacts for node in graph.nodes)
            and all(plan.is_empty for plan in plans)
        )
        # The new jaxpr of a body, once it has been traced, and the constants that went into it.
        self.rewritten: Any = None
        self.constants: Sequence[Any] = ()

    def in_order(self) -> Iterator[Decision]:
        own = [(decision.root.index, [decision]) for decision in self.decisions]
        nested = [
            (node.index, [decision for plan in plans for decision in plan.in_order()])
            for node, plans in self.inner.items()
        ]
        for _, decisions in sorted(own + nested, key=lambda pair: pair[0]):
            yield from decisions


def _plan(graph: Graph, context: Context, settings: Settings) -> Plan:
    """A jitted function gets the same new body each time, so that it is compiled only once."""
    key = context, settings, configuration()
    if key not in graph.plans:
        graph.plans[key] = Plan(graph, context, settings)
    return graph.plans[key]
