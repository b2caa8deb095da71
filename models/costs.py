"""What a step costs when it is compiled for H100s, and what `optimize` does to that."""

import warnings
from typing import Any, NamedTuple

from jax.extend.mlir.passmanager import PassManager

from inspection import h100
from inspection.traffic import traffic
from models.assembled import random_recipe
from models.model import Step

PROMISED = 1.02  # `optimize` lets neither scratch nor bytes grow by more.
_UNMERGED = {
    f"xla_gpu_{kind}_combine_threshold_bytes": 0
    for kind in ("all_gather", "all_reduce", "reduce_scatter")
}


class Cost(NamedTuple):
    scratch: float  # MiB
    kernels: int
    moved: float  # MiB
    collectives: int = 0


def cost(step: Step, **xla_options: Any) -> Cost:
    compiled = step.lower().compile(h100.UNPOLISHED | xla_options)
    scratch = h100.scratch_bytes(compiled) / 2**20
    return Cost(scratch, *traffic(compiled), len(h100.collectives(compiled)))


class Outcome(NamedTuple):
    scratch: float = 1  # Over the original's.
    moved: float = 1
    collectives: int = 0  # Beyond the original's.

    def exceeds(self, limit: float) -> bool:
        return max(self.scratch, self.moved) > limit or self.collectives > 0


def program(step: Step) -> str:
    """With its calls inlined and its dead code removed, as XLA starts by doing."""
    module: Any = step.lower().compiler_ir()
    passes = "builtin.module(inline,symbol-dce,cse)"
    PassManager.parse(passes, context=module.context).run(module.operation)
    return str(module).split("\n", 1)[1]  # The first line has the function's name.


def outcome(seed: int, platform: str = "cuda") -> Outcome:
    recipe = random_recipe(seed)
    step = recipe.step().on_cpus() if platform == "cpu" else recipe.step()
    with warnings.catch_warnings(action="ignore"):  # In some models it finds nothing.
        optimized = step.optimized()
        if program(step) == program(optimized):
            return Outcome()
    before, after = (cost(each, **recipe.xla_options) for each in (step, optimized))
    scratch = after.scratch / before.scratch if before.scratch else 1 + after.scratch
    moved = after.moved / before.moved
    if after.collectives > before.collectives:  # XLA merges those that happen to be ready together.
        before, after = (
            cost(each, **recipe.xla_options, **_UNMERGED) for each in (step, optimized)
        )
    return Outcome(scratch, moved, after.collectives - before.collectives)
