"""Compiled for an H100, an optimized step is never worse, and better where it should be."""

import dataclasses
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import P

import jaxacts
from inspection import h100
from inspection.traffic import exchanged
from models import MODELS, blocks
from models.assembled import Recipe
from models.costs import PROMISED, cost, outcome
from models.model import Step, array, mean_square
from tests.rewrite.programs import between_products, replacements

pytestmark = pytest.mark.slow
SMALL = Recipe((), batch=4, width=256, hidden=1024, norm=False, triton=False)


def _costs(*parts, **changes):
    recipe = dataclasses.replace(SMALL, blocks=parts, **changes)
    return [cost(step, **recipe.xla_options) for step in (recipe.step(), recipe.step().optimized())]


@pytest.mark.parametrize(
    ("block", "changes"),
    [
        (blocks.gated, {"width": 1024, "hidden": 4096, "norm": True}),
        (blocks.gated, {"width": 1024, "hidden": 4096, "norm": True, "triton": True}),
        (blocks.gated, {"batch": 32, "length": 1024, "layers": 2, "triton": True}),
        (partial(blocks.gated, form="pair"), {"scan": True, "layers": 8}),
    ],
    ids=["twins in cuBLAS", "twins in Triton", "matmuls too large to merge", "a scanned pair"],
)
def test_a_step_gains(block, changes):
    before, after = _costs(block, **changes)
    assert after.scratch < 0.9 * before.scratch and after.moved <= before.moved


def test_a_kernel_follows_the_layout_of_its_convolutions():
    step = MODELS["nchw"].step()
    before, after = cost(step), cost(step.optimized())
    assert after.scratch < 0.7 * before.scratch and after.moved <= 1.02 * before.moved


def _packed(x):
    gate, up = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * up


_SPECS = P(), P(None, "model"), P("model")
SPLIT = {
    "538 bits on each device": (
        between_products(jax.nn.gelu),
        [(256, 64), (64, 4304), (4304, 64)],
        _SPECS,
    ),
    "packed halves": (between_products(_packed), [(256, 64), (64, 2048), (1024, 64)], _SPECS),
    "keys": (between_products(jax.nn.softmax), [(256, 64), (64, 1024), (1024, 64)], _SPECS),
}


@pytest.mark.parametrize("name", SPLIT)
@pytest.mark.usefixtures("whatever_the_cost")
def test_nothing_is_gathered_even_if_the_mesh_cannot_be_seen(name):
    function, shapes, specs = SPLIT[name]
    mesh = h100.mesh(model=8)
    shardings = [jax.NamedSharding(mesh, spec) for spec in specs]

    def collectives(function):
        step = jax.value_and_grad(lambda *a: mean_square(function(*a)), (0, 1, 2))
        lowered = jax.jit(step, in_shardings=shardings).lower(*(array(*shape) for shape in shapes))
        return Counter(h100.collectives(lowered.compile(h100.UNPOLISHED | SMALL.xla_options)))

    assert replacements(function, *(array(*shape) for shape in shapes))
    assert collectives(jaxacts.optimize(function)) <= collectives(function)


@pytest.mark.parametrize("block", [blocks.gated, blocks.attention])
@pytest.mark.usefixtures("whatever_the_cost")
def test_sequence_parallelism_gains_no_exchange(block):
    sizes = {"width": 512, "hidden": 2048, "length": 1024, "norm": True}
    recipe = dataclasses.replace(
        SMALL, blocks=(block,), sharding="fsdp", splits_sequence=True, **sizes
    )
    steps = recipe.step(), recipe.step().optimized()
    before, after = (each.lower().compile(h100.UNPOLISHED | SMALL.xla_options) for each in steps)
    assert "jaxacts_" in after.as_text() and exchanged(after) <= exchanged(before)


def _grouped_by_hand(q, k, v, is_causal):
    scores = jnp.einsum("btkgd,bskd->bkgts", q.reshape(4, 512, 2, 4, 64), k).astype("float32")
    p = jax.nn.softmax(jnp.where(jnp.tri(512, dtype=bool), scores, -1e30)).astype(v.dtype)
    return jnp.einsum("bkgts,bskd->btkgd", p, v)


@pytest.mark.parametrize("attend", [_grouped_by_hand, jax.nn.dot_product_attention])
def test_a_softmax_follows_the_layout_of_grouped_scores(attend):
    def loss(layers, h):
        for w in layers:
            q, k = (h @ w).reshape(4, 512, 8, 64), (h @ w[:, :128]).reshape(4, 512, 2, 64)
            h += attend(q, k, k, is_causal=True).reshape(h.shape)
        return mean_square(h)

    step = Step(loss, ([array(512, 512)] * 2, array(4, 512, 512)))
    before, after = cost(step), cost(step.optimized())
    assert after.scratch < before.scratch and after.moved <= PROMISED * before.moved


@pytest.mark.parametrize("seed", [0, 4])
def test_a_random_model_is_no_worse(seed):
    ratios = outcome(seed)
    assert ratios.scratch < 1 and not ratios.exceeds(PROMISED)


MISLEADING = {
    "small twin matmuls": 399,
    "merged ragged matmuls": 1058,
    "a gate that is half of a merged matmul": 1158,
    "a scanned split along a sharded axis": 1178,
    "twin matmuls of the model's input": 308,
}


@pytest.mark.parametrize("name", MISLEADING)
def test_a_gain_that_xla_would_undo_is_not_taken(name):
    assert not outcome(MISLEADING[name]).exceeds(PROMISED)
