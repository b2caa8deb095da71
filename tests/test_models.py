"""Flax and Equinox models."""

from functools import partial

import equinox as eqx
import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxacts
from benchmarks import h100
from examples import digits, gpt2
from jaxacts.layers.linen import Dense
from jaxacts.layers.nnx import Linear
from tests.support.tools import assert_close, normal
from tests.support.twins import swiglu

X, Y = normal((16, 6), scale=1), normal((16, 3), seed=1, scale=1)


def linen_model(activation):
    model = nn.Sequential([nn.Dense(16), activation, nn.Dense(3)])
    return model.apply, model.init(jax.random.key(0), X)


def nnx_model(activation):
    rngs = nnx.Rngs(0)
    graph, state = nnx.split(
        nnx.Sequential(nnx.Linear(6, 16, rngs=rngs), activation, nnx.Linear(16, 3, rngs=rngs))
    )
    return lambda state, x: nnx.merge(graph, state)(x), state


def equinox_model(activation):
    model = eqx.nn.MLP(6, 3, 16, 1, activation=activation, key=jax.random.key(0))
    arrays, rest = eqx.partition(model, eqx.is_array)
    return lambda arrays, x: jax.vmap(eqx.combine(arrays, rest))(x), arrays


each_framework = pytest.mark.parametrize("build", [linen_model, nnx_model, equinox_model])


def training_step(apply):
    def step(weights):
        loss, gradients = jax.value_and_grad(lambda w: jnp.mean((apply(w, X) - Y) ** 2))(weights)
        return jax.tree.map(lambda w, g: w - 0.2 * g, weights, gradients), loss

    return step


@each_framework
def test_training_follows_jax_nn(build, implementation):
    def losses(activation):
        apply, weights = build(activation)
        step = training_step(apply)
        return jax.lax.scan(lambda weights, _: step(weights), weights, length=150)[1]

    ours = losses(partial(jaxacts.mish, implementation=implementation))
    assert_close(ours, losses(jax.nn.mish))
    assert ours[-1] < 0.6 * ours[0]


@each_framework
def test_training_compiles_for_an_h100(build):
    apply, weights = build(jaxacts.mish)
    compiled = h100.compile_on_one(training_step(apply), weights)
    assert h100.custom_calls(compiled) == ["cuda_elementwise_backward", "cuda_elementwise_forward"]


each_layer = pytest.mark.parametrize(
    "activation, save, plain",
    [
        (jaxacts.gelu, "output", jax.nn.gelu),
        ("swiglu", None, swiglu),
        (jaxacts.elu, None, jax.nn.elu),
    ],
    ids=["gelu", "swiglu", "unfused"],
)


def outputs_and_gradients(apply, weights):
    return jax.jit(
        lambda w: (apply(w, X), jax.tree.leaves(jax.grad(lambda w: jnp.sin(apply(w, X)).sum())(w)))
    )(weights)


def shifted(weights):
    """Initial biases are zero, which would hide one that is dropped."""
    return jax.tree.map(lambda w: w + normal(w.shape, scale=0.2), weights)


@each_layer
def test_a_linen_checkpoint_loads_into_the_fused_model(activation, save, plain, implementation):
    class Plain(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = plain(nn.Dense(16)(x))
            return nn.Dense(3)(x)

    class Fused(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = Dense(16, activation=activation, save=save, implementation=implementation)(x)
            return nn.Dense(3)(x)

    weights = shifted(Plain().init(jax.random.key(0), X))
    loaded = flax.serialization.from_bytes(
        Fused().init(jax.random.key(1), X), flax.serialization.to_bytes(weights)
    )
    assert_close(
        outputs_and_gradients(Fused().apply, loaded),
        outputs_and_gradients(Plain().apply, weights),
        atol=1e-3,
    )


@each_layer
def test_an_nnx_checkpoint_loads_into_the_fused_layer(activation, save, plain, implementation):
    graph, state = nnx.split(nnx.Linear(6, 16, rngs=nnx.Rngs(0)))
    state = shifted(state)
    fused = Linear(
        6, 16, activation=activation, save=save, implementation=implementation, rngs=nnx.Rngs(1)
    )
    nnx.update(fused, nnx.to_pure_dict(state))
    fused_graph, loaded = nnx.split(fused)
    assert_close(
        outputs_and_gradients(lambda s, x: nnx.merge(fused_graph, s)(x), loaded),
        outputs_and_gradients(lambda s, x: plain(nnx.merge(graph, s)(x)), state),
        atol=1e-3,
    )


@pytest.mark.parametrize("use_bias", [True, False])
def test_mixed_precision(use_bias):
    layer = Dense(16, dtype=jnp.bfloat16, use_bias=use_bias)
    weights = layer.init(jax.random.key(0), X)
    y, gradients = outputs_and_gradients(layer.apply, weights)
    assert y.dtype == jnp.bfloat16
    assert [g.dtype for g in gradients] == [jnp.float32] * (1 + use_bias)


def test_the_demo_trains_as_well_from_the_output():
    runs = {
        save: [digits.train(partial(jaxacts.mish, save=save), seed, 4, print) for seed in range(2)]
        for save in ("input", "output")
    }
    accuracies = {
        save: np.mean([run.accuracy for run in outcomes]) for save, outcomes in runs.items()
    }
    assert accuracies["output"] >= accuracies["input"] - 0.005 > 0.9
    assert runs["output"][0].saved_bytes < 0.6 * runs["input"][0].saved_bytes


@pytest.mark.kernels
def test_a_tiny_gpt2_agrees_with_jax_nn_and_optax(implementation):
    tiny = {"vocabulary": 101, "positions": 16, "width": 16, "heads": 2, "layers": 2}
    shapes = {
        "ln_1": 16,
        "ln_2": 16,
        "attn.c_attn": (16, 48),
        "attn.c_proj": (16, 16),
        "mlp.c_fc": (16, 64),
        "mlp.c_proj": (64, 16),
    }
    shapes = {f"h.{layer}.{name}": shape for layer in range(2) for name, shape in shapes.items()}
    shapes |= {"ln_f": 16, "wte": (101, 16), "wpe": (16, 16)}
    tensors = {
        f"{name}.weight": normal(shape, seed=seed, scale=0.4)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    tensors |= {
        name.replace("weight", "bias"): normal(w.shape[-1], scale=0.1)
        for name, w in tensors.items()
    }
    variables, tokens = (
        gpt2.from_hugging_face(tensors, 2),
        np.random.default_rng(0).integers(101, size=(2, 13)),
    )
    with jaxacts.options(implementation=implementation):
        ours, theirs = (
            jax.jit(jax.value_and_grad(gpt2.GPT2(gpt2.Config(functions, **tiny)).apply))(
                variables, tokens
            )
            for functions in (gpt2.JAXACTS, gpt2.JAX_NN)
        )
    assert optax.tree.norm(theirs[1]) > 0.1
    assert max(map(gpt2.relative_distance, ours, theirs)) < 1e-4
