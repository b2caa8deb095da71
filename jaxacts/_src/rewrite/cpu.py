"""Where the CPU kernels pay. The estimate of cost follows the GPU compiler, and counts no time."""

from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp

from jaxacts._src import internals
from jaxacts._src.rewrite.candidates import Candidate
from jaxacts._src.rewrite.graph import Node, graph_of
from jaxacts._src.rewrite.surroundings import Keeper, Surroundings
from jaxacts._src.rewrite.views import is_slice

# XLA's code takes longer over one of these than a kernel of ours over a whole activation.
_TRANSCENDENTAL = frozenset({"exp", "expm1", "log", "log1p", "logistic", "tanh", "erf", "erfc"})
# Later versions fuse a float32 softmax with its matmul, and are then about as quick as we are.
_HAS_SLOW_REDUCTIONS = jax.__version_info__ < (0, 11)
_FEWEST = 2**15  # Elements. On fewer, a call's own cost outweighs the gain.


def _primitives(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        yield node.name
        for body in internals.bodies(node.params):
            yield from _primitives(graph_of(body).nodes)


def fuses_softmaxes(around: Surroundings) -> bool:
    return around.context.may_run_on_cpu and not _HAS_SLOW_REDUCTIONS


def beats_the_reference(candidate: Candidate, nodes: Iterable[Node]) -> bool:
    """In float64 the kernels have no vectors."""
    if candidate.compute is None:
        return False
    itemsize = next(iter(candidate.inputs.values())).aval.dtype.itemsize
    is_large = itemsize <= 4 and candidate.size >= _FEWEST * itemsize
    is_slow = candidate.save == "output" or not _TRANSCENDENTAL.isdisjoint(_primitives(nodes))
    return is_large and is_slow


def beats_the_original(candidate: Candidate, nodes: Iterable[Node]) -> bool:
    names = set(_primitives(nodes))
    if "reduce_sum" in names:  # From the input, a row kernel can need more memory.
        is_cast = candidate.inputs["x"].bytes > candidate.outputs[0].bytes
        return candidate.save == "output" and (_HAS_SLOW_REDUCTIONS or not is_cast)
    return not _TRANSCENDENTAL.isdisjoint(names)


def costs_nothing(candidate: Candidate, around: Surroundings, *, keeps_more: bool) -> bool:
    """In memory, bytes or collectives."""
    keeper, (y, *_) = around.context.keeper, candidate.outputs
    if around.may_be_split(y):
        return False
    is_apart = around.is_read_from_memory(y) and not any(map(is_slice, candidate.inputs.values()))
    if keeper is Keeper.POLICY:  # In other dtypes, XLA's second run can need less than ours.
        return is_apart and candidate.is_unfused_on_cpu and y.aval.dtype == jnp.bfloat16
    # A loop would stack y once for the kernel, and once for the matmul.
    keeps_more |= keeper is Keeper.STACK and candidate.save == "output"
    is_lean = keeper is Keeper.RECOMPUTE or not keeps_more
    return is_lean and (is_apart or candidate.is_unfused_on_cpu)
