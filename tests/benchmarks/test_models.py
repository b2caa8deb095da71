"""The benchmark of whole training steps."""

import jax
import jax.numpy as jnp
import pytest

from benchmarks import models, steps
from devtools import h100
from devtools.traffic import traffic
from devtools.whole_models import MODELS

MEBIBYTE = jax.ShapeDtypeStruct((512, 1024), jnp.bfloat16)


def test_traffic_counts_each_operand_and_result_once():
    assert traffic(h100.compile_on_one(lambda a, b: a * a + b, MEBIBYTE, MEBIBYTE)) == (1, 3)


def test_traffic_counts_each_iteration_of_a_loop_and_only_its_slice():
    stack = jax.ShapeDtypeStruct((10, *MEBIBYTE.shape), MEBIBYTE.dtype)
    counted = traffic(h100.compile_on_one(lambda xs: jax.lax.map(jnp.sin, xs), stack))
    # Ten slices are read and written, and XLA may first fill the result with zeros.
    assert counted.kernels >= 10 and round(counted.mebibytes) in (20, 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_edited_model_has_the_same_gradients(name):
    versions = models.versions(MODELS[name], tiny=True)
    arguments = steps.random_arguments(versions["jax.nn"])
    assert {jax.eval_shape(step.loss, *arguments).shape for step in versions.values()} == {()}
    ours = "jaxacts, edited" if MODELS[name].edited else "jaxacts, swapped in"
    compared = {label: versions[label] for label in ("jax.nn", ours)}
    assert steps.gradient_errors(compared, arguments)[ours] < 0.05


def test_a_loss_stands_out_in_the_table():
    row = dict.fromkeys(models.COLUMNS, models.Cost(50, 12, 1100))
    table = models.cost_table({"vit": row | {"jax.nn": models.Cost(100, 10, 1000)}})
    assert "| 100 / 10 / 1000 | 50 (0.50) / 12 / 1100 (**1.10**) |" in table


@pytest.mark.slow
def test_the_table_of_times_has_a_number_for_each_version():
    cells = models.time_table(["experts"], rounds=1, tiny=True).splitlines()[-1].split("|")[2:-1]
    assert len(list(map(float, cells))) == len(models.COLUMNS)
