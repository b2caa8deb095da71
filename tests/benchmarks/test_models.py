"""The benchmark of whole training"""

import re

import jax
import jax.numpy as jnp
import pytest

from devtools import h100
from devtools.gradients import gradient_errors, random_arguments
from devtools.models import MODELS
from devtools.models.versions import COLUMNS, versions
from devtools.traffic import traffic
from tests.support.processes import finish, script

MEBIBYTE = jax.ShapeDtypeStruct((512, 1024), jnp.bfloat16)


def test_traffic_counts_each_operand_and_result_once():
    assert traffic(h100.compile_on_one(lambda a, b: a * a + b, MEBIBYTE, MEBIBYTE)) == (1, 3)


def test_traffic_counts_each_iteration_of_a_loop_and_only_its_slice():
    stack = jax.ShapeDtypeStruct((10, *MEBIBYTE.shape), MEBIBYTE.dtype)
    counted = traffic(h100.compile_on_one(lambda xs: jax.lax.map(jnp.sin, xs), stack))
    # Ten slices are read and written, and XLA may first fill the result with zeros.
    assert counted.kernels >= 10 and round(counted.mebibytes) in (20, 30)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MODELS)
def test_an_edited_model_has_the_same_gradients(name):
    steps = versions(MODELS[name], tiny=True)
    arguments = random_arguments(steps["jax.nn"])
    assert {jax.eval_shape(step.loss, *arguments).shape for step in steps.values()} == {()}
    ours = "jaxacts, edited" if MODELS[name].edited else "jaxacts, swapped in"
    compared = {label: steps[label] for label in ("jax.nn", ours)}
    assert gradient_errors(compared, arguments)[ours] < 0.05


@pytest.mark.exhaustive
def test_the_tables():
    code = """
        from benchmarks import models
        row = dict.fromkeys(models.COLUMNS, models.Cost(50, 12, 1100))
        table = models.cost_table({"vit": row | {"jax.nn": models.Cost(100, 10, 1000)}})
        print(models.with_other_rows(table, f"| {models.MODELS['llama'].title} | as before |"))
        print(models.time_table(["experts"], rounds=1, tiny=True))
        print(models.loss_table(models.losses.cases((8, 16, 64))))
    """
    output = finish(script(code))
    assert "| 100 / 10 / 1000 | 50 (0.50) / 12 / 1100 (**1.10**) |" in output
    assert "| as before |" in output
    assert re.search(r"^\| soft targets \| \d+ / \d+ \| \d+ / \d+ \| — \|$", output, re.MULTILINE)
    times = re.search(r"^\| Experts[^|]*\|(.*)\|$", output, re.MULTILINE)[1].split("|")
    assert len(list(map(float, times))) == len(COLUMNS)
