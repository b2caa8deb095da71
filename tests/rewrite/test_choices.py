"""What the estimate of cost chooses, and what `explain` says of it. Nothing is compiled."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxacts
from inspection import h100
from jaxacts._src.rewrite import candidates
from jaxacts._src.rewrite.plan import Plan
from models import MODELS, Step
from models.costs import program
from models.model import array
from tests.rewrite.programs import (
    ARGUMENTS,
    HIDDEN_BYTES,
    TOKENS,
    assert_same_results,
    between_products,
    dropout,
    kept_bytes,
    normal,
    replacements,
    scanned,
)

gelu_block = between_products(jax.nn.gelu)


@jax.custom_vjp
def own_matmul(x, w):
    return x @ w


own_matmul.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, dy: (dy @ kept[1].T, kept[0].T @ dy))


def _ragged(x, w):
    return lax.ragged_dot(x, w[None], jnp.array([len(x)]))


FROM_OUTPUT = ['gelu(x, save="output")']
CHOICES = {
    "between products": (gelu_block, FROM_OUTPUT),
    "between ragged products": (
        lambda x, v, w: _ragged(jax.nn.gelu(_ragged(x, v)), w),
        FROM_OUTPUT,
    ),
    "between rules": (lambda x, v, w: own_matmul(jax.nn.gelu(own_matmul(x, v)), w), FROM_OUTPUT),
    "relu": (between_products(jax.nn.relu), []),
    "tanh, which keeps its output anyway": (between_products(jnp.tanh), []),
    "after a norm": (between_products(lambda x: jax.nn.silu(jax.nn.standardize(x))), []),
    "before dropout": (
        between_products(lambda x: dropout(jax.nn.gelu(x))),
        ['gelu(x, save="output", implementation="reference")'],
    ),
    "before frozen weights": (lambda x, v, w: jax.nn.silu(x @ v) @ lax.stop_gradient(w), []),
    "in a teacher": (lambda x, v, w: x * lax.stop_gradient(gelu_block(x, v, w)), []),
    "an input that is kept anyway": (between_products(lambda x: (jax.nn.silu(x) @ x.T) @ x), []),
    "under a checkpoint": (scanned(jax.checkpoint(gelu_block)), []),
    "under scan": (scanned(gelu_block), [*FROM_OUTPUT, "checkpoint(body)"]),
    "under a scan that runs again": (
        jax.checkpoint(scanned(gelu_block)),
        [*FROM_OUTPUT, "checkpoint(body)"],
    ),
    "under a scan that a policy sees": (
        jax.checkpoint(scanned(gelu_block), policy=jax.checkpoint_policies.dots_saveable),
        [],
    ),
    "under scan, with a cast": (
        scanned(between_products(lambda x: jax.nn.gelu(x.astype("float32")).astype(x.dtype))),
        ["checkpoint(body)"],
    ),
}


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("name", CHOICES)
def test_the_choice_follows_the_surroundings(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function, expected = CHOICES[name]
    assert replacements(function, *ARGUMENTS) == expected


@pytest.mark.parametrize("name", ["inference", "float32", "packed"])
def test_what_cannot_gain_lowers_to_the_very_same_program(name):
    step = MODELS[name].step()
    assert program(step.optimized()) == program(step)


def test_a_jitted_function_is_rewritten_only_if_it_is_differentiated():
    def loss(weights, x):
        return gelu_block(x, *weights).sum()

    plain, ours = (
        Step(jax.jit(f), (ARGUMENTS[1:], ARGUMENTS[0])) for f in (loss, jaxacts.optimize(loss))
    )
    assert program(ours._replace(is_training=False)) == program(plain._replace(is_training=False))
    assert kept_bytes(ours.loss, *ours.arguments) < 0.4 * kept_bytes(plain.loss, *plain.arguments)


def test_inside_a_checkpoint_of_the_callers_nothing_changes():
    inside = jax.checkpoint(jaxacts.optimize(gelu_block))
    assert (
        "jaxacts_"
        not in h100.lower_on_one(jax.grad(lambda *a: inside(*a).sum()), *ARGUMENTS).as_text()
    )


def test_a_checkpointed_scan_may_lie_in_a_scan_of_no_trips():
    def function(x, *weights):
        body = jax.checkpoint(lambda h, _: (scanned(gelu_block)(h, *weights), None))
        return lax.scan(body, x, length=0)[0]

    assert jax.eval_shape(jaxacts.optimize(function), *ARGUMENTS) == ARGUMENTS[0]


def _accumulated(loss):
    return lambda x, *weights: lax.map(lambda x: jax.grad(loss, (1, 2))(x, *weights), x[None])


def _second_order(loss):
    return jax.grad(lambda *arguments: jax.grad(loss, 2)(*arguments).sum(), 1)


@pytest.mark.parametrize("step, dtype", [(_accumulated, "float32"), (_second_order, "bfloat16")])
def test_the_transformations_around_it_count_in_their_order(step, dtype):
    def loss(*arguments):
        return jnp.square(gelu_block(*arguments)).sum()

    arguments = [array(*each.shape, dtype=dtype) for each in ARGUMENTS]
    assert "jaxacts_" not in h100.lower_on_one(step(jaxacts.optimize(loss)), *arguments).as_text()


LABELS = np.arange(TOKENS)
loss_of = partial(optax.softmax_cross_entropy_with_integer_labels, labels=LABELS)
CONTRASTIVE = {
    "one way": (loss_of, True),
    "both ways": (lambda z: loss_of(z) + loss_of(z.T), False),
    "along both axes": (lambda z: loss_of(z) + loss_of(z, axis=0), False),
    "scaled and transposed": (lambda z: loss_of((z * 3).T), False),
}


@pytest.mark.parametrize("loss, is_replaced", CONTRASTIVE.values(), ids=CONTRASTIVE)
def test_a_loss_stays_where_xla_fuses_it_with_its_neighbours(loss, is_replaced):
    assert bool(replacements(lambda x: loss(x @ x.T), ARGUMENTS[0])) == is_replaced


def test_explain_admits_that_a_distillation_moves_more_bytes():
    def loss(x, student, teacher):
        return optax.softmax_cross_entropy(x @ student, jax.nn.softmax(x @ teacher))

    (place,) = jaxacts.explain(loss, array(4096, 768), *[array(768, 32_000)] * 2)
    assert place.frees > 0 and place.moves > 0


@pytest.mark.parametrize("name", ["under scan", "under scan, with a cast"])
def test_explain_counts_the_bytes_that_a_loop_no_longer_keeps(name):
    function = CHOICES[name][0]
    freed = kept_bytes(function, *ARGUMENTS) - kept_bytes(jaxacts.optimize(function), *ARGUMENTS)
    places = jaxacts.explain(function, *ARGUMENTS)
    np.testing.assert_allclose(sum(place.frees for place in places), freed, rtol=0.1)


def test_explain_says_what_the_output_would_free():
    arguments = [array(*each.shape, dtype="float32") for each in ARGUMENTS]
    (place,) = places = jaxacts.explain(gelu_block, *arguments)
    # The input goes, and one bit for each element comes.
    assert (place.replacement, place.frees) == (None, 0)
    assert place.output_frees == 2 * HIDDEN_BYTES * 31 // 32
    assert 'save="output" would free 15.5 MiB more.' in str(places)
    (place,) = jaxacts.explain(jaxacts.optimize(gelu_block, save="output"), *arguments)
    assert (place.frees, place.output_frees) == (2 * HIDDEN_BYTES * 31 // 32, 0)


def test_the_table_fits_120_columns_and_has_a_total():
    step = MODELS["llama"].step()
    places = jaxacts.explain(step.loss, *step.arguments)
    long = places[0]._replace(file="a_long_name_" * 9, found="x" * 99, frees=-(2**45), moves=2**45)
    for table in (places, type(places)([long] * 1000)):
        assert max(map(len, str(table).splitlines())) <= 120
    table = type(places)([places[0]._replace(frees=2**29), places[-1]._replace(frees=2**30)])
    assert str(table).splitlines()[-1].split()[:3] == ["Total", "1.5", "GiB"]
    assert "It adds matmuls of 537 GFLOP." in str(places)


def test_the_recipe_for_a_pattern(monkeypatch):
    monkeypatch.setitem(candidates.PATTERNS, "sin", [])
    page = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")
    section = page.split("## Adding a pattern")[1]
    exec(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1], {})

    def snake(x):
        return x + jnp.sin(x) ** 2

    function = scanned(between_products(snake))
    with monkeypatch.context() as patch:  # The loop's own checkpoint would do as well.
        patch.setattr(Plan, "_plans", Plan.plain_plans)
        (place,) = jaxacts.explain(function, *ARGUMENTS)
        assert (place.found, place.replacement) == ("snake", 'snake(x, implementation="reference")')
        assert kept_bytes(jaxacts.optimize(function), *ARGUMENTS) < kept_bytes(function, *ARGUMENTS)
        x, v, w = normal((8, 4), (4, 16), (16, 4))
        assert_same_results(scanned(between_products(snake), 2), x, v / 4, w / 4)
