"""Checks and then times whole training steps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxacts
from benchmarks import workloads
from benchmarks.contest import Record, Rules, total_bytes
from benchmarks.timing import in_turn, jax_timer
from devtools import h100, models
from examples import gpt2


def training_steps(
    size: models.Size, gpt2_config: dict[str, int] | None
) -> dict[str, dict[str, models.Step]]:
    mlp = partial(models.mlp, size=size, scan=True)
    steps = {
        f"{name} MLP": {
            "jax.nn": mlp(getattr(jax.nn, name)),
            "jax.checkpoint": mlp(getattr(jax.nn, name), recompute=True),
            **{
                f"jaxacts, save={s}": mlp(partial(jaxacts.get(name), save=s))
                for s in workloads.BOTH
            },
        }
        for name in ("gelu", "relu")
    }
    if gpt2_config is not None:
        functions = {"jax.nn": gpt2.JAX_NN, "jaxacts, save=output": gpt2.JAXACTS}
        steps["GPT-2"] = {
            name: models.gpt2_small(f, **gpt2_config) for name, f in functions.items()
        }
    return steps


def run_step(name: str, steps: dict[str, models.Step], rules: Rules) -> Record:
    random = np.random.default_rng(0)

    def fill(spec: jax.ShapeDtypeStruct) -> Array:
        if spec.dtype == jnp.int32:
            return jnp.asarray(random.integers(64, size=spec.shape), spec.dtype)
        return jnp.asarray(random.standard_normal(spec.shape, np.float32) * 0.02, spec.dtype)

    arguments = jax.tree.map(fill, steps["jax.nn"].arguments)
    with jaxacts.options(implementation=rules.implementation):  # type: ignore[arg-type]
        compiled = {
            label: jax.jit(step.run).lower(*arguments).compile() for label, step in steps.items()
        }
        results = {
            label: jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), run(*arguments)[1])
            for label, run in compiled.items()
        }
        errors = {
            label: gpt2.relative_distance(result, results["jax.nn"])
            for label, result in results.items()
        }
        wrong = {label: error for label, error in errors.items() if not error < 0.1}
        timers = {
            label: jax_timer(step.run, *arguments)
            for label, step in steps.items()
            if label not in wrong
        }
        seconds = in_turn(timers, rules.rounds)
    peak = {
        label: h100.scratch_bytes(run) + total_bytes([arguments, arguments[0]])
        for label, run in compiled.items()
    }
    return {"name": name, "seconds": seconds, "peak_bytes": peak, "wrong": wrong}
