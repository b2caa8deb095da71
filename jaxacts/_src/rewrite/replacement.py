"""A candidate in its place: the nodes that it makes needless, and how it runs in their stead."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxacts._src import internals
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Choice
from jaxacts._src.rewrite import cpu
from jaxacts._src.rewrite.candidates import Candidate
from jaxacts._src.rewrite.graph import Node, between
from jaxacts._src.rewrite.replay import fingerprint, replayed
from jaxacts._src.rewrite.surroundings import KEPT_NAME, VIEWS, Keeper, Surroundings

# Another user of one of these does not keep the original's arithmetic alive.
_SHAREABLE = VIEWS | {"broadcast_in_dim", "convert_element_type", "slice", "split"}


def conformed(array: Any, aval: Any) -> Any:
    array = array if array.dtype == aval.dtype else array.astype(aval.dtype)
    own = jax.typeof(array)
    if missing := aval.manual_axis_type.varying - own.manual_axis_type.varying:
        array = lax.pcast(array, tuple(sorted(missing, key=str)), to="varying")
    if own.shape == aval.shape and own.sharding.spec != aval.sharding.spec:
        array = jax.sharding.reshard(array, aval.sharding)
    return array


def _whole_type(aval: Any) -> tuple[Any, ...]:
    placement = aval.sharding.spec, aval.manual_axis_type, aval.memory_space
    return aval.shape, aval.dtype, aval.weak_type, *placement


class Replacement:
    def __init__(
        self, candidate: Candidate, around: Surroundings, *, only_on_cpu: bool = False
    ) -> None:
        self.only_on_cpu = only_on_cpu
        self._traced: Any = None  # By the check of its types.
        self._firsts = around.firsts
        self.candidate, self.outputs = candidate, list(candidate.outputs)
        self.trips = around.context.trips
        makers = {value.producer for value in self.outputs if value.producer}
        self.root = min(makers, key=lambda node: node.index)
        self.nodes, self._shared = self._between() if candidate.inputs else ([self.root], [])
        is_shared = any(
            node.name not in _SHAREABLE and node.output in around.moving for node in self._shared
        )
        self.objection = "a value inside it is used elsewhere" if is_shared else ""

        wish = around.settings(self.root).implementation
        # Where kernels are asked for by name, they are wanted for more than memory.
        self.is_demanded = wish.value != "reference" and (wish.demanded or wish.value == "cpu")
        self.implementation = wish if candidate.is_kernel else Choice("reference")
        if wish.value in (None, "cpu") and cpu.beats_the_reference(candidate, self.nodes):
            self.implementation = self.implementation._replace(
                pays_on_cpu=True, is_recomputed=only_on_cpu
            )
        self.companions = [Replacement(c, around) for c in candidate.companions if not only_on_cpu]
        # JAX then picks the original if it turns out that nothing is differentiated.
        self._waits = not (around.context.is_certain or self.is_demanded or candidate.in_inference)
        is_recomputed = around.context.keeper is Keeper.RECOMPUTE and not only_on_cpu
        self._pinned = [
            v for v in candidate.inputs.values() if is_recomputed and v in candidate.keeps
        ]
        made = {value for node in self.nodes for value in node.outputs}
        # A softmax runs whole, or else it would lose its derivative rule.
        whole = (n.rule if n.rule and made.issuperset(n.rule.outputs) else n for n in self.nodes)
        self._original = list(dict.fromkeys(whole))
        others = [value for node in self._original for value in node.inputs if value not in made]
        others = [v for v in others if (self._waits or only_on_cpu) and not v.literal]
        reads = [*candidate.inputs.values(), *others]
        self.reads = list(dict.fromkeys(reads))

    def _between(self) -> tuple[list[Node], list[Node]]:
        """The nodes from the inputs to the outputs: those that only they need, and the others."""
        ends = set(self.candidate.inputs.values())
        found = between(ends, self.outputs)
        own: set[Node] = set()
        for node in sorted(found, key=lambda node: -node.index):
            if not internals.has_side_effects(node.equation) and all(
                value in self.outputs
                or not (value.is_result or value in ends or not own.issuperset(value.users))
                for value in node.outputs
            ):
                own.add(node)
        return sorted(own, key=lambda node: node.index), list(found - own)

    @cached_property
    def first(self) -> "Replacement":
        """The graph's first that does just the same, so that equal layers are traced once."""
        if not (candidate := self.candidate).is_local:
            return self
        nodes = sorted([*self.nodes, *self._shared], key=lambda node: node.index)
        key = (
            *(candidate.call, *candidate.inputs, repr(candidate.keywords), candidate.save),
            *(self.implementation, self.only_on_cpu, self._waits, candidate.is_repeated),
            internals.context(self.root.source),
            fingerprint(
                [*candidate.inputs.values()], nodes, self.reads, self.outputs, self._pinned
            ),
        )
        return self._firsts.setdefault(key, self)

    @cached_property
    def type_error(self) -> str:
        """Why the results' whole types would differ from the original's, if they would."""
        try:
            with internals.where_written(self.root.source):
                self._traced = jax.make_jaxpr(self._new)(*(value.aval for value in self.reads))
        except Exception as error:  # JAX's errors of types and shardings have no common base.
            if self.implementation.demanded:
                raise
            return f"a call would raise {type(error).__name__}"
        is_same = list(map(_whole_type, self._traced.out_avals)) == [
            _whole_type(v.aval) for v in self.outputs
        ]
        return "" if is_same else "a call would change its type"

    def _new(self, *arrays: Any) -> list[Any]:
        candidate, known = self.candidate, dict(zip(self.reads, arrays, strict=True))
        assert candidate.compute is not None
        known |= {value: checkpoint_name(known[value], KEPT_NAME) for value in self._pinned}
        careful = self.implementation._replace(never_gathers=True)
        with SAVE.context(Choice(candidate.save)), IMPLEMENTATION.context(careful):
            results = candidate.compute(**{k: known[v] for k, v in candidate.inputs.items()})
        results = results if isinstance(results, list | tuple) else [results]
        return [conformed(y, value.aval) for y, value in zip(results, self.outputs, strict=True)]

    def _old(self, *arrays: Any) -> list[Any]:
        known = replayed(self._original, dict(zip(self.reads, arrays, strict=True)))
        return [known[value] for value in self.outputs]

    def _differentiable(self, *arrays: Any) -> list[Any]:
        new = self._new if self._traced is None else core.jaxpr_as_fun(self._traced)
        if not self.only_on_cpu:
            return new(*arrays)
        return lax.platform_dependent(*arrays, cpu=new, default=self._old)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        # Step by step, a jit would compile in every call.
        return (self.first._jitted if internals.is_staged() else self.first._run)(*arrays)

    @cached_property
    def _jitted(self) -> Callable[..., list[Any]]:
        return internals.inlined_jit(self._run)

    def _run(self, *arrays: Any) -> list[Any]:
        if not self._waits:
            return self._differentiable(*arrays)

        def rule(primals: Any, tangents: Any) -> Any:
            moving = {i: t for i, t in enumerate(tangents) if type(t) is not SymbolicZero}

            def along(moved: dict[int, Any]) -> list[Any]:
                return self._differentiable(
                    *(moved.get(i, primal) for i, primal in enumerate(primals))
                )

            return jax.jvp(along, ({i: primals[i] for i in moving},), (moving,))

        @jax.custom_jvp
        def jaxacts_call(*arrays: Any) -> list[Any]:
            return self._old(*arrays)

        jaxacts_call.defjvp(rule, symbolic_zeros=True)
        return jaxacts_call(*arrays)
