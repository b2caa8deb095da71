"""Collects the candidates of a graph and of the bodies inside it, and chooses among them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from jaxacts._src import internals
from jaxacts._src.rewrite import cpu
from jaxacts._src.rewrite.candidates import PATTERNS, Candidate
from jaxacts._src.rewrite.cost import Cost, Ledger, total
from jaxacts._src.rewrite.graph import Graph, Node, configuration, graph_of
from jaxacts._src.rewrite.replacement import Replacement
from jaxacts._src.rewrite.surroundings import Context, Keeper, Surroundings

# A gain counts from this share of the array's size, or of what a loop keeps.
_CLEAR_GAIN = 0.05
# For a gain in one respect, a graph may pay this share in the other, or what fits into a cache.
_TOLERANCE, _CACHED = 0.02, 2**20


class Option(NamedTuple):
    replacement: Replacement
    cost: Cost
    objection: str = ""  # Why it is not taken.

    @property
    def candidate(self) -> Candidate:
        return self.replacement.candidate


class Plan:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.around = graph, Surroundings(graph, context)
        self.ledger = Ledger(self.around)
        self.chosen: list[Option] = []
        self.refused: list[Option] = []
        self._choose(list(self._options()))
        self.replacements = [option.replacement for option in self.chosen]
        self.replacements += (o.replacement for o in self.refused if o.replacement.only_on_cpu)
        self.inner = {node: self._plans(node) for node in graph.nodes if node.bodies}
        plans = [plan for plans in self.inner.values() for plan in plans]
        self.own_cost = total([self.ledger.cost, *(option.cost for option in self.chosen)])
        self.cost: Cost = total([self.own_cost, *(plan.cost for plan in plans)])
        is_changed = bool(self.replacements or self.ledger.held)
        self.changes: bool = is_changed or any(map(self.changes_body, self.inner))
        self.is_empty: bool = (
            not (self.changes or self.refused)
            and not any(node.is_jaxacts for node in graph.nodes)
            and all(plan.is_empty for plan in plans)
        )
        # The new jaxpr of a body, once it has been traced, and what went into it.
        self.rewritten: dict[bool, tuple[Any, Sequence[Any]]] = {}

    def checkpoints(self, node: Node) -> bool:
        """Whether its bodies get one. Under an outer loop's alone, a loop would stack all again."""
        return (
            self.inner[node][0].around.context.keeper is Keeper.RECOMPUTE
            and (node.name == "scan" or node in self.ledger.repetition.apart)
            and any(plan.around.active for plan in self.inner[node])
        )

    def changes_body(self, node: Node) -> bool:
        return self.checkpoints(node) or any(plan.changes for plan in self.inner[node])

    @property
    def original(self) -> Cost:
        inner = (plan.original for node in self.inner for plan in self.plain_plans(node))
        return total([self.ledger.cost, *inner])

    @property
    def rounds(self) -> bool:
        """Whether it keeps arrays in 8 bits, which the checkpoint around it must then allow."""
        inner = (plans for node, plans in self.inner.items() if node.name != "checkpoint")
        is_own = any(option.candidate.rounds for option in self.chosen)
        return is_own or any(plan.rounds for plans in inner for plan in plans)

    def _options(self) -> Iterator[Option]:
        around = self.around
        for node in reversed(self.graph.nodes):
            for find in PATTERNS.get(node.name, ()):
                for candidate in find(node, around):
                    replacement = Replacement(candidate, around)
                    if candidate.is_kernel and replacement.implementation.value == "reference":
                        continue
                    if objection := candidate.obstacle or replacement.objection:
                        yield Option(replacement, Cost(), objection)
                    else:
                        yield Option(
                            replacement, self.ledger.estimate(candidate, replacement.nodes)
                        )

    def _choose(self, options: list[Option]) -> None:
        def rank(option: Option) -> tuple[Any, ...]:
            candidate, cost = option.candidate, option.cost
            if candidate.is_trade:
                return 0, cost.peak
            if option.replacement.is_demanded:
                return 1, -len(option.replacement.nodes), not candidate.is_kernel, cost.score
            # Among equal layers the first gains most, since its arrays live longest.
            return 2, cost.score, option.replacement.root.index

        taken: set[Node] = set()
        # The layers of an unrolled model take turns with one piece of working memory.
        alike = Counter(map(_kind, options))
        options = [
            each._replace(cost=each.cost._replace(working=each.cost.working // alike[_kind(each)]))
            for each in options
        ]
        refused, whole = [], self.ledger.cost
        allowance = max(_TOLERANCE * whole.moved, _CACHED)  # It grows by what is saved.
        for option in sorted(options, key=rank):
            if not taken.isdisjoint(option.replacement.nodes):
                continue
            objection = option.objection or self._objection(option, allowance)
            objection = objection or self._circularity(option.replacement)
            if objection := objection or option.replacement.first.type_error:
                refused.append(option._replace(objection=objection))
            else:
                self.chosen.append(option)
                taken.update(option.replacement.nodes)
                allowance -= 0 if option.candidate.is_trade else option.cost.moved
        best = {option.replacement.root: option for option in reversed(refused)}
        for option in sorted(map(self._for_cpu, refused), key=_rank_of_refused):
            if taken.isdisjoint(option.replacement.nodes):
                self.refused.append(
                    option._replace(objection=best[option.replacement.root].objection)
                )
                taken.update(option.replacement.nodes)

    def _circularity(self, new: Replacement) -> str:
        """A call gives all of its results at once, so none may come before what it reads."""
        if len(new.outputs) == 1:
            return ""
        calls = (option.replacement for option in self.chosen)
        reads = {value.producer: call.reads for call in calls for value in call.outputs}
        before: set[Node] = set()
        waiting = [value.producer for value in new.reads]
        while waiting:
            if (node := waiting.pop()) and node not in before:
                before.add(node)
                waiting += (value.producer for value in reads.get(node, node.inputs))
                waiting.append(self.graph.earlier_effects.get(node))
        is_circular = any(value.producer in before for value in new.outputs)
        return "one of its results is needed before all of its operands exist" * is_circular

    def _for_cpu(self, option: Option) -> Option:
        """A kernel that frees nothing may still be quicker there."""
        candidate, replacement, around = option.candidate, option.replacement, self.around
        keeps_more = option.cost.kept > _CLEAR_GAIN * candidate.size
        if (
            around.context.may_run_on_cpu
            and replacement.implementation.pays_on_cpu
            and not (candidate.is_trade or replacement.objection)
            and not around.active.isdisjoint(candidate.outputs)
            and cpu.beats_the_original(candidate, replacement.nodes)
            and cpu.costs_nothing(candidate, around, keeps_more=keeps_more)
            and not replacement.first.type_error
        ):
            return option._replace(replacement=Replacement(candidate, around, only_on_cpu=True))
        return option

    def _objection(self, option: Option, allowance: float) -> str:
        candidate, cost, keeper = option.candidate, option.cost, self.around.context.keeper
        if option.replacement.is_demanded and not candidate.is_trade:
            return ""
        if self.around.active.isdisjoint(candidate.outputs) and not candidate.in_inference:
            return "it is not differentiated"
        gain = -(cost.peak if candidate.is_trade else cost.score)
        gain = min(gain, -cost.kept) if candidate.rounds else gain
        if gain <= _CLEAR_GAIN * candidate.size or cost.peak > _TOLERANCE * self.ledger.cost.kept:
            is_checkpointed = keeper in (Keeper.POLICY, Keeper.RECOMPUTE)
            return "a checkpoint recomputes it" if is_checkpointed else "a call would free nothing"
        is_dear = cost.moved > allowance and not (candidate.is_trade or candidate.is_repeated)
        return "a call would move more bytes" if is_dear else ""

    def _plans(self, node: Node) -> list["Plan"]:
        """With a loop's checkpoint, or a better choice of what the user's keeps, if that pays."""
        plans = self.plain_plans(node)
        (first, *_), context = plans, plans[0].around.context
        if node.name == "scan" and context.keeper is Keeper.STACK:
            context = context._replace(keeper=Keeper.RECOMPUTE)
        elif node.name != "checkpoint" or context.policy is None or context.keeps_nothing:
            return plans
        other = _plan(first.graph, context._replace(holds=True))
        old, new = first.original, other.cost
        is_clear = old.score - new.score > _CLEAR_GAIN * old.peak > 0
        # A loop around another, or around a checkpoint, may have nothing of its own to gain.
        is_clear &= node.name != "scan" or other.own_cost.kept < first.ledger.cost.kept
        return [other] if is_clear and new.moved <= (1 + _TOLERANCE) * old.moved else plans

    def plain_plans(self, node: Node) -> list["Plan"]:
        """For the node's bodies, with no checkpoint added."""
        graphs = list(map(graph_of, node.bodies))
        contexts = [self.around.inside(node, graph) for graph in graphs]
        if node.name != "shard_map":
            return list(map(_plan, graphs, contexts))
        plans: list[Plan] = []

        def body() -> tuple[()]:
            plans.extend(map(_plan, graphs, contexts))
            return ()

        # Its types exist only where the mesh's axes are bound.
        with internals.where_written(node.source):
            jax.eval_shape(internals.shard_map_like(node.params, body, has_operands=False))
        return plans


def _rank_of_refused(option: Option) -> tuple[Any, ...]:
    replacement = option.replacement
    return not replacement.only_on_cpu, -len(replacement.nodes), option.candidate.save == "output"


def _kind(option: Option) -> tuple[Any, ...]:
    return option.candidate.found, option.candidate.is_kernel, option.cost


def _plan(graph: Graph, context: Context) -> Plan:
    """A jitted function gets the same new body each time, so that it is compiled only once."""
    key = context, configuration()
    if key not in graph.plans:
        graph.plans[key] = Plan(graph, context)
    return graph.plans[key]
