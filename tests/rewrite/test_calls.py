"""What a function returns, changes and stores is as it is without `optimize`."""

import collections
import contextvars
import dataclasses
import functools
import inspect
import os
import types

import equinox as eqx
import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxacts
from tests.rewrite.programs import normal, replacements

pytestmark = pytest.mark.usefixtures("whatever_the_cost")
X, W = np.float32([[1, -2], [0.5, 3]]), np.float32([[0.5, 1], [-1, 0.25]])
VERSIONS = jaxacts.optimize, lambda function: function


def layer(x, w=W):
    return jax.nn.gelu(jnp.dot(x, w)) @ w


def _assert_close(ours, theirs):
    def numbers(tree):
        for x in jax.tree.leaves(tree):
            yield jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(numbers(ours), numbers(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_what_is_no_array_passes_through():
    def function(x, mode, *, times, marker):
        assert type(times) is int and mode == "train"
        return {"y": layer(x) * times, "mode": mode, "marker": marker, "none": None, "x": x}

    optimized, marker = jaxacts.optimize(function), object()
    result = optimized(X, "train", times=2, marker=marker)
    _assert_close(result.pop("y"), 2 * layer(X))
    assert result.pop("x") is X and result == {"mode": "train", "marker": marker, "none": None}
    assert inspect.signature(optimized) == inspect.signature(function)


@dataclasses.dataclass(frozen=True)
class Plain:
    y: object


@dataclasses.dataclass(slots=True)
class Slotted:
    y: object


def test_results_come_back_as_the_function_made_them():
    Pair = collections.namedtuple("Pair", "first second")

    def function(x):
        y = layer(x)
        shared = [y]
        others = Plain((y, 1)), Slotted(y), Pair(shared, shared), lambda: y, jax.vjp(jnp.sin, y)[1]
        return {"loss": y, "accuracy": y, 3: y}, *others

    metrics, plain, slotted, pair, closure, pullback = jaxacts.optimize(function)(X)
    assert list(metrics) == ["loss", "accuracy", 3] and pair.first is pair.second
    for y in (metrics[3], plain.y[0], slotted.y, pair.first[0], closure()):
        _assert_close(y, layer(X))
    _assert_close(pullback(np.ones_like(X)), (jnp.cos(layer(X)),))


LOG = []


def test_what_the_function_stores_arrives():
    state, seen, settings = {"steps": 0, "y": "old"}, collections.deque(), types.ModuleType("own")

    def function(x, state):
        state["y"] = settings.last = y = layer(x)
        seen.append(y)
        LOG.append((y, "label"))
        return 0

    jaxacts.explain(function, X, state)
    assert (state["y"], list(seen), LOG) == ("old", [], []) and not hasattr(settings, "last")
    jaxacts.optimize(function)(X, state)
    for y in (state["y"], seen.pop(), LOG.pop()[0], settings.last):
        _assert_close(y, layer(X))


def test_what_a_function_of_another_module_stores_arrives():
    logging = types.ModuleType("own_logging")
    exec("RECORDS = []\ndef note(y): RECORDS.append(y)", vars(logging))
    jaxacts.optimize(lambda x: logging.note(layer(x)))(X)
    _assert_close(logging.RECORDS, [layer(X)])


class Noting:
    def note(self, y):
        LOG.append(y)


def test_inherited_methods_and_partial_functions_are_followed():
    class Child(Noting):
        pass

    seen = []
    noted = jax.tree_util.Partial(lambda w, x: seen.append(layer(x, w)), W)
    jaxacts.optimize(lambda child, x: (child.note(layer(x)), noted(x)))(Child(), X)
    _assert_close([LOG.pop(), *seen], [layer(X)] * 2)


def test_a_cache_of_arrays_is_emptied():
    table = functools.lru_cache(maxsize=2)(lambda count: jnp.arange(count) / 2)
    optimized = jaxacts.optimize(lambda x: layer(x) * table(2))
    _assert_close([jax.jit(optimized)(X), optimized(X)], [layer(X) * np.array([0, 0.5])] * 2)


def _in_an_object_array(y):
    (array := np.empty(1, object))[0] = y
    return array


HIDING_PLACES = {
    "generator": lambda y: (each for each in (y, y)),
    "partial": lambda y: functools.partial(print, y),
    "object array": _in_an_object_array,
    "context variable": lambda y: ((variable := contextvars.ContextVar("y")).set(y), variable)[1],
}


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_an_array_that_cannot_be_put_back_is_an_error(hide):
    with pytest.raises(TypeError, match=r"jaxacts\.optimize cannot put .* Return the array"):
        contextvars.copy_context().run(jaxacts.optimize(lambda x: hide(layer(x))), X)


def test_the_function_is_called_once_even_if_it_cannot_be_traced():
    items, state = iter(range(4)), {"y": "old"}

    def function(x):
        state["y"] = layer(x) * next(items)
        return 1 if state["y"].sum() > 0 else 0

    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"jaxacts\.optimize traces"):
        jaxacts.optimize(function)(X)
    assert next(items) == 1 and state == {"y": "old"}


@pytest.mark.usefixtures("defaults")
def test_a_rule_may_read_the_functions_arrays():
    def loss(x, step):
        scale, shift = step / 10, step * 2

        @jax.custom_vjp
        def reverse(x):
            return x

        reverse.defvjp(lambda x: (x, shift), lambda kept, dy: (-scale * kept * dy,))
        return layer(reverse(x))

    ours, theirs = (jax.jit(jax.grad(lambda *a, f=f: f(loss)(*a).sum()))(X, 3) for f in VERSIONS)
    _assert_close(ours, theirs)


def test_linen_with_dropout_and_batch_statistics():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.Dropout(0.5, deterministic=False)(nn.gelu(nn.Dense(8)(x)))
            return nn.Dense(2)(nn.BatchNorm(use_running_average=False)(x))

    def loss(variables, x, key):
        y, state = Model().apply(variables, x, rngs={"dropout": key}, mutable="batch_stats")
        return (y**2).sum(), state

    (x,), key = normal((6, 4)), jax.random.key(0)
    arguments = jax.jit(Model().init)(key, x), x, key
    assert replacements(loss, *arguments)
    _assert_close(*(jax.jit(jax.grad(f(loss), has_aux=True))(*arguments) for f in VERSIONS))


def test_inside_a_linen_module():
    class Model(nn.Module):
        transform: object

        @nn.compact
        def __call__(self, x):
            outside = nn.Dense(2)
            return self.transform(
                lambda x: outside(
                    layer(nn.Dense(2)(x), self.param("w", nn.initializers.ones, (2, 2)))
                )
            )(x)

    key = jax.random.key(0)
    _assert_close(*(jax.jit(Model(f).init_with_output)(key, X) for f in VERSIONS))


class Stateful(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(2, 8, rngs=rngs), nnx.Linear(8, 8, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        hidden = self.second(nnx.silu(self.first(x)))
        self.hidden = nnx.Intermediate(hidden)
        return (self.norm(self.dropout(hidden)) ** 3).mean()


new_model = nnx.jit(lambda: Stateful(nnx.Rngs(0)))
STYLES = {
    "argument": lambda f, model, x: f(lambda parts, x: parts["model"](x))({"model": model}, x),
    "method": lambda f, model, x: f(model.__call__)(x),
    "module": lambda f, model, x: f(model)(x),
}


def test_nnx_objects_are_updated():
    def step(model, x):
        return {
            name: [nnx.grad(functools.partial(style, f))(each, x), nnx.state(each)]
            for name, style in STYLES.items()
            for each in [nnx.clone(model)]
        }

    outcomes = []
    for f in VERSIONS:  # noqa: B007
        outcomes.append(nnx.jit(lambda model, x: step(model, x))(new_model(), X))
    _assert_close(*outcomes)


def test_the_structure_of_an_nnx_module_changes_but_not_in_explain():
    def function(model, x):
        earlier = nnx.pop(model, nnx.Intermediate)
        model.eval()
        model.count = nnx.Variable(layer(x))
        model.log.append(model.count)
        return earlier, model, nnx.Param(layer(x))

    model = new_model()
    model.hidden, model.log = nnx.Intermediate(jnp.ones(2)), nnx.data([])
    weights = model.first.kernel
    jaxacts.explain(function, model, X)
    assert hasattr(model, "hidden") and not model.dropout.deterministic and not model.log
    earlier, same, new = jaxacts.optimize(function)(model, X)
    assert same is model and model.first.kernel is weights
    assert not hasattr(model, "hidden") and model.dropout.deterministic
    new[...] += model.count[...] + earlier["hidden"][...]
    _assert_close(new[...], 2 * layer(X) + 1)


def test_an_nnx_module_may_lie_in_a_closure_and_keeps_its_identity():
    def outcome(f):
        model = new_model()
        scales = {model: 3}
        return f(lambda same, x: model(x) * scales[same])(model, X), nnx.state(model)

    _assert_close(*map(outcome, VERSIONS))


def test_an_nnx_module_of_an_outer_trace_may_be_read_but_not_changed():
    model = new_model()
    before = nnx.state(nnx.clone(model))

    def read(w, frozen):
        return layer(frozen.first(X)[:, :2], w).sum()

    _assert_close(*(jax.grad(f(read))(W, model) for f in VERSIONS))
    for f in VERSIONS:
        with pytest.raises(flax.errors.TraceContextError):
            jax.grad(f(lambda x, frozen: frozen(x)))(X, model)
    _assert_close(nnx.state(model), before)


def test_the_functional_style_of_nnx():
    structure, params, rest = nnx.split(new_model(), nnx.Param, ...)

    def loss(params, rest):
        model = nnx.merge(structure, params, rest, copy=True)
        return model(X), nnx.state(model)

    _assert_close(*(jax.jit(jax.grad(f(loss), has_aux=True))(params, rest) for f in VERSIONS))


def test_equinox():
    model = eqx.filter_jit(eqx.nn.MLP)(2, 2, 8, 2, jax.nn.gelu, key=jax.random.key(0))

    def loss(model):
        return (jax.vmap(model)(X) ** 2).mean()

    @eqx.filter_jit
    def gradients(model):
        of_module = eqx.filter_grad(loss)(jaxacts.optimize(model)).args[0]
        return of_module, *(eqx.filter_grad(f(loss))(model) for f in VERSIONS)

    assert replacements(jaxacts.optimize(loss, implementation="cpu"), model)[0].startswith(
        "gelu(x, bias"
    )
    of_module, of_loss, expected = gradients(model)
    _assert_close(of_module, expected)
    _assert_close(of_loss, expected)


def test_haiku():
    import haiku as hk  # Not at the top, since the GPU check collects this file without it.

    def forward(x):
        x = hk.dropout(hk.next_rng_key(), 0.5, jax.nn.gelu(hk.Linear(8)(x)))
        return (hk.ExponentialMovingAverage(0.9)(x) ** 3 + x).sum()

    def outcome(model, around_apply):
        params, state = model.init(key := jax.random.key(0), X)
        return params, jax.grad(around_apply(model.apply), has_aux=True)(params, state, key, X)

    inside, plain = (hk.transform_with_state(f(forward)) for f in VERSIONS)
    pairs = (inside, VERSIONS[1]), (plain, VERSIONS[0]), (plain, VERSIONS[1])
    *ours, theirs = jax.jit(lambda: [outcome(*pair) for pair in pairs])()
    _assert_close(ours, [theirs] * 2)


@pytest.mark.slow
def test_keras(monkeypatch, tmp_path):
    monkeypatch.setitem(os.environ, "KERAS_BACKEND", "jax")
    monkeypatch.setitem(os.environ, "KERAS_HOME", str(tmp_path))
    import keras

    weights = []
    for transform in VERSIONS:
        keras.utils.set_random_seed(0)
        layers = keras.layers.Dense(2, "gelu"), keras.layers.BatchNormalization()
        model = keras.Sequential([keras.Input((2,)), *layers])
        model.compute_loss_and_updates = transform(model.compute_loss_and_updates)
        model.compile("sgd", "mse")
        model.fit(X, W, verbose=0, shuffle=False)
        weights.append(model.get_weights())
    _assert_close(*weights)
