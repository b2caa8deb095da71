"""The one estimate of what a step keeps and moves, and of how a candidate would change that."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacts._src.rewrite.candidates import Candidate
from jaxacts._src.rewrite.graph import PRODUCTS, Node, Value
from jaxacts._src.rewrite.repetition import Repetition
from jaxacts._src.rewrite.surroundings import VIEWS, Keeper, Surroundings, before_views, is_fused

# The derivatives of these read the result, and those of other elementwise primitives the operands.
_FROM_RESULT = frozenset({"exp", "exp2", "expm1", "logistic", "tanh", "sqrt", "rsqrt"})
_SUMS_AND_COPIES = (
    "add add_any sub neg convert_element_type broadcast_in_dim reduce_sum cumsum slice split stack"
    " unstack concatenate pad rev tile psum psum_invariant all_gather all_to_all ppermute"
)
_LINEAR = VIEWS.union(_SUMS_AND_COPIES.split())
# The derivatives of these read only operands that are no floats: flags and indices.
_SELECTIONS = frozenset({"select_n", "gather", "dynamic_slice", "dynamic_update_slice"})
_MERGED = 64 * 2**20  # XLA's xla_gpu_dot_merger_threshold_mb.
# How much a byte that is moved once counts beside one of the peak.
_WEIGHT_OF_MOVES = 0.1


class Cost(NamedTuple):
    """In bytes, for all the trips of the loops around."""

    kept: int = 0  # From the forward pass to the backward pass.
    working: int = 0  # For a moment.
    moved: int = 0

    @property
    def peak(self) -> int:
        return self.kept + self.working

    @property
    def score(self) -> float:
        return self.peak + _WEIGHT_OF_MOVES * self.moved


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


class Ledger:
    """Counts the readers that each array has in the backward pass."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._keeper, self._trips = around.context.keeper, around.context.trips
        self._recomputed: dict[Value, bool] = {}
        self.repetition = Repetition(around.graph, around.context.devices)
        self.held = set(self._worth_holding() if around.context.holds else ())
        self.readers: Counter[Value] = Counter()
        costs, nodes = [Cost()], around.graph.nodes
        costs += self._count((v for node in nodes for v in self._needs(node)), 1, self.readers)
        self.cost = total([*costs, *map(self._running, nodes)])

    def _needs(self, node: Node) -> list[Value]:
        """The arrays that the node's derivative reads."""
        active, name = self._around.active, node.name
        if name in _LINEAR or active.isdisjoint(node.outputs):
            return []
        if node.rule:
            return [value for value in node.outputs if value in node.rule.outputs]
        if name in _FROM_RESULT:
            return [] if self._factor(node) and not _factors()[name].keeps_result else node.outputs
        if name in _SELECTIONS:
            return [value for value in node.variables if not value.is_supported]
        if name == "mul" or name in PRODUCTS:
            pairs = (node.inputs[:2], node.inputs[1::-1])
            return [value for value, other in pairs if other in active and value.constant is None]
        if name == "div" and node.inputs[1] not in active:
            return [value for value in node.inputs[1:] if value.constant is None]
        return node.variables

    def _is_kept_anyway(self, node: Node) -> bool:
        """By a checkpoint's policy. JAX's rule for a softmax keeps the result."""
        if self._keeper is Keeper.POLICY:
            return self._around.is_saved(node)
        whole = node.rule if node.rule and node.output in node.rule.outputs else node
        return not self.repetition.recomputes(whole)

    def _worth_holding(self) -> Iterator[Node]:
        """What the checkpoint should keep although it would compute it again."""
        around, is_ours = self._around, self._keeper is Keeper.RECOMPUTE
        # For each array, the bytes that are kept for its sake alone.
        behind = {value: value.bytes for value, known in around.inputs.items() if known.is_carried}
        for node in around.graph.nodes:
            if self._is_kept_anyway(node):
                behind.update((v, v.bytes) for v in node.outputs if v in around.varying)
            elif len(node.outputs) != 1 or not (y := node.output).is_supported:
                continue
            elif y not in around.varying:  # Such as weights in 16 bits, which all trips share.
                if is_ours and any(
                    n.name in PRODUCTS and n.output in around.varying for n in y.users
                ):
                    yield node
            elif is_ours or is_fused(node.name, node.params):
                # A sum of two matmuls takes less than they do, and so does a cast to 16 bits.
                needs = self._needs(node)
                size = sum(behind.get(v, 0) for v in node.inputs if v.only_user and v not in needs)
                behind[y] = 0 if y in needs else min(size, y.bytes)
                # On a mesh, adding a bias again could gather it again.
                is_safer = is_ours and self.repetition.is_split and node.name == "add"
                if size > y.bytes or (size == y.bytes and is_safer):
                    yield node

    def _is_recomputed(self, value: Value) -> bool:
        if value not in self._recomputed:
            self._recomputed[value] = self._would_recompute(value)
        return self._recomputed[value]

    def _would_recompute(self, value: Value) -> bool:
        if (node := value.producer) is None or self._keeper is Keeper.STACK:
            return False
        if self._keeper is not Keeper.XLA:
            return not (node in self.held or self._is_kept_anyway(node))
        # On 16-bit data XLA will not repeat a tanh, nor a silu or an exact gelu behind a reshape.
        if node.name == "tanh" and any(map(_is_narrow, self._sources(node.inputs))):
            return False
        if _is_self_gated(node):
            whole = [each for each in self._sources(node.inputs) if each.bytes >= value.bytes]
            if len(whole) == 1 and whole[0].bytes == value.bytes and _is_reshaped(whole[0]):
                return False
        if node.name == "convert_element_type" and not self._is_recomputed(node.inputs[0]):
            return True  # Even for a matmul, which converts as it reads.
        return node.name in VIEWS or not self._around.is_in_memory(value)

    def _sources(self, values: Iterable[Value]) -> set[Value]:
        """The kept arrays from which the backward pass gets these."""
        seen, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) not in seen and value.constant is None:
                seen.add(value)
                if value.producer and self._is_recomputed(value):
                    waiting += value.producer.inputs
        return {value for value in seen if not self._is_recomputed(value)}

    def _holding(self, value: Value, *, again: bool = False) -> Cost:
        """What it takes to have the array in the backward pass, kept or computed `again`."""
        around, size = self._around, value.bytes
        if value.producer is None:
            is_carried = value in around.inputs and around.inputs[value].is_carried
            return Cost(size * self._trips, 0, 2 * size * self._trips) if is_carried else Cost()
        if self._keeper is not Keeper.XLA and value not in around.varying:
            return Cost()
        is_in_memory = around.is_in_memory(value)
        if again:
            is_written = is_in_memory and value.producer.name not in VIEWS
            is_written &= self._keeper is not Keeper.XLA
            return Cost(0, size, size * self._trips) if is_written else Cost()
        # A loop writes to its stack and reads from it, and for a matmul it makes a copy.
        passes = (not is_in_memory) if self._keeper is Keeper.XLA else 2 + is_in_memory
        return Cost(size * self._trips, 0, passes * size * self._trips)

    def _count(self, values: Iterable[Value], step: int, change: Counter[Value]) -> list[Cost]:
        """Gives each array one reader more or fewer, and so the arrays that it is computed from."""
        costs, waiting = [], list(values)
        while waiting:
            before = self._readers(value := waiting.pop(), change)
            change[value] += step
            if value.constant is None and 0 in (before, before + step):
                again = self._is_recomputed(value)
                waiting += value.producer.inputs if value.producer and again else []
                costs.append(Cost(*(step * part for part in self._holding(value, again=again))))
        return costs

    def _readers(self, value: Value, change: Counter[Value]) -> int:
        return change[value] + (0 if change is self.readers else self.readers[value])

    def _factor(self, node: Node) -> int:
        """The bytes of the derivative's factors that a loop stacks, beyond what it `_needs`."""
        around = self._around
        if self._keeper is not Keeper.STACK or node.rule or not node.inputs:
            return 0
        is_stacked = node.inputs[-1] in around.active and node.inputs[-1] in around.varying
        count = _factors().get(node.name, _Factors(0)).arrays if is_stacked else 0
        if not (count and is_fused(node.name, node.params)):
            return 0
        return count * node.inputs[-1].bytes * self._trips

    def _running(self, node: Node) -> Cost:
        """Both passes' own reads and writes, roughly, and erring on the low side."""
        if node.bodies or node.name in VIEWS or not node.outputs:
            return Cost()
        passes = 3 if node.output in self._around.active else 1
        if node.name in PRODUCTS:
            moved = passes * sum(value.bytes for value in (*node.inputs, node.output))
        else:
            moved = 2 * passes * node.output.bytes * self._around.is_in_memory(node.output)
        return Cost(factor := self._factor(node), 0, moved * self._trips + 2 * factor)

    def estimate(self, candidate: Candidate, nodes: Sequence[Node]) -> Cost:
        """The change if the candidate took the place of these nodes."""
        around, change = self._around, Counter[Value]()
        inputs, outputs = list(candidate.inputs.values()), candidate.outputs
        working, moved = candidate.working, candidate.moves
        moved += sum(companion.moves for companion in candidate.companions)
        for node in nodes:
            if node.name in PRODUCTS and node.output not in outputs:
                working, moved = working - node.output.bytes, moved - 2 * node.output.bytes
        if candidate.is_kernel:
            # XLA must store what it would have fused, and its cotangent too.
            unfused = [value for value in inputs if not around.is_in_memory(value)]
            unfused += [value for value in outputs if not around.is_read_from_memory(value)]
            unfused += [v for v in (*inputs, *outputs) if v not in unfused and around.is_padded(v)]
            working += sum(value.bytes for value in unfused)
            moved += sum(value.bytes * (4 if value in around.active else 2) for value in unfused)
        if self._keeper is Keeper.POLICY and not candidate.rounds:
            # The backward pass runs it again, where XLA fuses the original with its derivative.
            moved += sum(value.bytes for value in (*inputs, *outputs))
            return Cost(0, working + candidate.extra, moved * self._trips)

        needs = [value for node in nodes for value in self._needs(node)]
        is_repeated = candidate.is_repeated or candidate.rounds
        whole = [value for value in inputs if is_repeated and value not in candidate.rounds]
        costs = self._count(whole, 1, change) + self._count(needs, -1, change)
        kept = {v if self._keeper is Keeper.STACK else before_views(v) for v in candidate.keeps}
        for value in () if candidate.rounds else outputs:
            if (readers := self._readers(value, change)) > 0:
                costs += self._count([value] * readers, -1, change)
                if candidate.is_repeated:
                    costs.append(self._holding(value, again=True))
                else:
                    kept.add(value)
        costs += (
            self._holding(value)
            for value in kept
            if self._readers(value, change) <= 0 or self._is_recomputed(value)
        )
        if self._keeper is Keeper.XLA:
            moved += 2 * candidate.extra + sum(value.bytes for value in candidate.keeps)
            moved -= sum(value.bytes for value in self._sources(needs))
        else:
            moved += 3 * candidate.extra
        factors = sum(map(self._factor, nodes))
        own = Cost(candidate.extra * self._trips, working, moved * self._trips)
        return total([own, Cost(-factors, 0, -2 * factors), *costs])


class _Factors(NamedTuple):
    arrays: int
    keeps_result: bool = True


@functools.cache
def _factors() -> dict[str, _Factors]:
    """What JAX's derivatives keep differs among its versions."""

    def kept(function: Any) -> int:
        arrays = jax.eval_shape(lambda x: jax.vjp(function, x)[1], np.ones(2, np.float32))
        return sum(each.shape == (2,) for each in jax.tree.leaves(arrays))

    def of(function: Any) -> _Factors:
        beside_result = kept(lambda x: function(x) * x) - 2  # The product keeps both operands.
        return _Factors(beside_result, kept(function) > beside_result)

    counted = {name: of(getattr(jax.lax, name)) for name in ("logistic", "tanh", "rsqrt")}
    return counted | dict.fromkeys(["div", "integer_pow", "custom_jvp_call"], _Factors(1))


def _is_narrow(value: Value) -> bool:
    return value.is_supported and value.aval.dtype.itemsize == 2


def _is_self_gated(node: Node) -> bool:
    gates = [value.made_by("logistic", "erfc") for value in node.inputs if _is_narrow(value)]
    return node.name == "mul" and any(
        gate.name == "erfc" or gate.inputs[0] in node.inputs for gate in gates if gate
    )


def may_merge(matmul: Node, own: Value | None = None, devices: int = 1) -> bool:
    """Whether XLA would merge it with a twin. By default the smaller operand is its own."""
    operand = own.bytes if own else min(value.bytes for value in matmul.inputs[:2])
    return operand + matmul.output.bytes <= _MERGED * devices


def _is_reshaped(value: Value) -> bool:
    """Whether a matmul of its own makes it, with more axes than a batch, rows and columns."""
    if (node := value.made_by("dot_general")) is None or may_merge(node):
        return False
    batch = node.params["dimension_numbers"][1][0]
    return sum(length != 1 for length in value.shape[len(batch) :]) > 2
