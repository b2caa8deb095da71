"""The porting tables."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxacts.compat import huggingface, mxnet, paddle
from tests.support.tools import assert_close, normal, residuals, value_and_pullback

RECORDED = json.loads((Path(__file__).parents[1] / "data/paddle-1.8.5.json").read_text())["cases"]
X = normal((2, 3, 8))


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: f"{case['op']}{case['kwargs']}")
def test_paddle_recording(case, implementation):
    x, dy, *recorded = (np.array(case[key], np.float32) for key in ("x", "dy", "y", "dx"))

    def operator(x):
        return getattr(paddle, case["op"])(x, **case["kwargs"], implementation=implementation)

    for got, want in zip(jax.jit(value_and_pullback(operator))(dy, x), recorded, strict=True):
        known = ~np.isnan(want)  # Null marks a point where Paddle is wrong.
        assert_close(np.asarray(got)[known], want[known], rtol=1e-4, atol=1e-6)


def test_paddle_has_its_thirty_operators():
    assert sorted(paddle.__all__) == sorted({case["op"] for case in RECORDED})
    assert len(paddle.__all__) == 30


def test_mxnet():
    same = {name: name for name in ("relu", "sigmoid", "tanh", "log_sigmoid", "mish")}
    for act_type, name in (same | {"SoftReLU": "softplus", "softsign": "soft_sign"}).items():
        assert_close(mxnet.Activation(X, act_type), getattr(jax.nn, name)(X))
    assert len(residuals(lambda x: mxnet.Activation(x, "mish", save="output"), X)) == 2
    assert_close(mxnet.SoftmaxActivation(X), jax.nn.softmax(X))
    assert_close(mxnet.SoftmaxActivation(X, "channel"), jax.nn.softmax(X, 1))
    with pytest.raises(ValueError, match="act_type must be one of 'relu'"):
        mxnet.Activation(X, "gelu")
    with pytest.raises(ValueError, match="at least 3 axes"):
        mxnet.SoftmaxActivation(X[0], "channel")


def test_huggingface():
    expected = {
        "gelu": jax.nn.gelu(X, approximate=False),
        "gelu_new": jax.nn.gelu(X),
        "gelu_pytorch_tanh": jax.nn.gelu(X),
        "quick_gelu": X * jax.nn.sigmoid(1.702 * X),
        "relu2": np.maximum(X, 0) ** 2,
        " SiLU": jax.nn.silu(X),
    }
    for name, want in expected.items():
        assert_close(huggingface.ACT2FN[name](X, save="input", implementation="reference"), want)
    with pytest.raises(KeyError, match="Did you mean 'gelu_new'"):
        huggingface.ACT2FN["gelu-new"]
