"""The benchmark of whole training steps."""

import jax
import jax.numpy as jnp
import pytest

import jaxacts
from benchmarks.speed import steps, tables
from inspection import h100
from inspection.traffic import traffic
from models import MODELS
from models.gradients import gradient_errors, random_arguments
from models.model import Step, array
from tests.support.processes import finish, script

MEBIBYTE = jax.ShapeDtypeStruct((512, 1024), jnp.bfloat16)


def test_traffic_counts_each_operand_and_result_once():
    assert traffic(h100.compile_on_one(lambda a, b: a * a + b, MEBIBYTE, MEBIBYTE)) == (1, 3)


def test_traffic_counts_a_slice_at_its_own_size():
    half = MEBIBYTE.shape[0] // 2
    assert traffic(h100.compile_on_one(lambda a: jnp.sin(a[:half]), MEBIBYTE)) == (1, 1)


def test_traffic_counts_each_iteration_of_a_loop_and_only_its_slice():
    stack = jax.ShapeDtypeStruct((10, *MEBIBYTE.shape), MEBIBYTE.dtype)
    counted = traffic(h100.compile_on_one(lambda xs: jax.lax.map(jnp.sin, xs), stack))
    # Ten slices are read and written, and XLA may first fill the result with zeros.
    assert counted.kernels >= 10 and round(counted.mebibytes) in (20, 30)


@pytest.mark.parametrize("name", ["decoder-plain", "lora", "ragged"])
@pytest.mark.slow
def test_an_optimized_model_has_the_same_gradients(name):
    step = MODELS[name].step(tiny=True)
    assert any(place.replacement for place in jaxacts.explain(step.loss, *step.arguments))
    versions = {"original": step, "optimized": step.optimized()}
    assert gradient_errors(versions, random_arguments(step))["optimized"] < 0.05


@pytest.mark.slow
def test_the_tables():
    code = """
        from benchmarks import models
        from models.costs import Cost
        costs = [(100, 1, 1000, 2), (80, 1, 900, 2), (70, 1, 1100, 2), (50, 1, 1000, 3)]
        models.cost = lambda _: Cost(*costs.pop(0))
        table = models.cost_table(["vit"])
        print(models.with_other_rows(table, f"| {models.MODELS['llama'].title} | as before |"))
    """
    output = finish(script(code))
    assert "| as before |" in output
    assert "| 100 | 0.70 | 0.50 | **1.10** | 1.00 | **1** |" in output


def test_a_step_with_wrong_gradients_is_reported_and_not_timed():
    original = Step(lambda w, x: jnp.square(x @ w).sum(), (array(4, 4), array(2, 4)))
    doubled = original._replace(loss=lambda *arguments: 2 * original.loss(*arguments))
    versions = {"original": original, "remat": original, "`optimize`": doubled}
    (record,) = steps.time_steps(iter([("small", versions)]), rounds=1)
    assert record["wrong"] == pytest.approx({"`optimize`": 1})
    assert record["seconds"].keys() == {"original", "remat"}
    assert tables.model_table([record]).endswith("| wrong | 1.00 | wrong |")
