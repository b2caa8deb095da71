"""Compiled for an H100, an optimized step needs less scratch memory and moves no more bytes."""

import jax
import jax.numpy as jnp
import pytest

import jaxacts
from devtools import h100
from devtools.models import mean_square
from devtools.models.model import array
from devtools.traffic import traffic

pytestmark = [pytest.mark.optimized, pytest.mark.slow]


def swiglu(h, w):
    """The two matmuls are small enough for XLA to merge them."""
    return h + (jax.nn.silu(h @ w[0]) * (h @ w[1])) @ w[2].T


def masked_attention(h, w):
    scores = jnp.where(jnp.tri(h.shape[1], dtype=bool), h @ (h @ w[0]).mT, -1e4)
    return h + jax.nn.softmax(scores.astype("float32")).astype(h.dtype) @ h


def channels_first(h, w):
    return jax.lax.conv(jax.nn.silu(jax.lax.conv(h, w[0], (1, 1), "SAME")), w[1], (1, 1), "SAME")


@pytest.mark.parametrize(
    ("block", "weights", "inputs"),
    [
        (swiglu, [array(1024, 2816)] * 3, array(8192, 1024)),
        (masked_attention, [array(64, 64)], array(16, 512, 64)),
        (channels_first, [array(64, 64, 3, 3)] * 2, array(8, 64, 32, 32)),
    ],
    ids=["swiglu", "masked attention", "channels first"],
)
def test_a_step_gains(block, weights, inputs):
    def loss(layers, h):
        for w in layers:
            h = block(h, w)
        return mean_square(h)

    before, after = (
        h100.compile_on_one(jax.grad(version), [weights] * 3, inputs)
        for version in (loss, jaxacts.optimize(loss))
    )
    assert h100.scratch_bytes(after) < h100.scratch_bytes(before)
    assert traffic(after).mebibytes <= 1.02 * traffic(before).mebibytes
