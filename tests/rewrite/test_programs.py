"""`optimize` around whole functions: control flow, meshes, frameworks, errors and warnings."""

import inspect
import warnings

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import P, lax

import jaxacts
from jaxacts._src.rewrite import rules
from tests.rewrite.programs import assert_same_results, normal, replacements


def layer(x, w):
    return jax.nn.gelu(x @ w) @ w


def _scanned(body):
    return lambda x, w: lax.scan(lambda h, w: (body(h, w), None), x, jnp.stack([w, -w]))[0]


NESTED = {
    "jit": jax.jit(layer),
    "scan": _scanned(layer),
    "checkpoint": jax.checkpoint(layer, policy=jax.checkpoint_policies.dots_saveable),
    "cond": lambda x, w: lax.cond(x.sum() > 0, layer, lambda x, w: layer(-x, w), x, w),
    "all": jax.jit(_scanned(jax.checkpoint(jax.jit(layer)))),
    "vmap": jax.vmap(layer, (0, None)),
    "jitted neighbours": lambda x, w: jax.jit(jnp.dot)(jax.nn.gelu(jax.jit(jnp.dot)(x, w)), w),
}


def _program(function, *args):
    return str(jax.make_jaxpr(function)(*args))


@pytest.mark.parametrize("name", NESTED)
def test_it_looks_inside(name):
    narrow = normal((3, 4), (4, 4), dtype="bfloat16")
    assert set(replacements(NESTED[name], *narrow)) == {'gelu(x, save="output")'}
    assert " tanh " not in _program(jaxacts.optimize(NESTED[name]), *narrow)
    assert_same_results(NESTED[name], *normal((3, 4), (4, 4)))


@pytest.mark.kernels
def test_the_settings_reach_every_call(implementation):
    def loss(x, w):
        return optax.softmax_cross_entropy_with_integer_labels(layer(x, w), jnp.arange(3))

    arguments, settings = normal((3, 4), (4, 4)), dict(save="output", implementation=implementation)
    for found in replacements(jaxacts.optimize(loss, **settings), *arguments):
        assert f'implementation="{implementation}"' in found
    assert_same_results(loss, *arguments, tolerance=1e-3, **settings)


def test_options_beat_its_own_choice():
    with jaxacts.options(save="input"):
        found = replacements(jax.jit(layer), *normal((3, 4), (4, 4), dtype="bfloat16"))
    assert found == ['gelu(x, save="input")']


def test_twice_is_once():
    arguments, once = normal((3, 4), (4, 4)), jaxacts.optimize(NESTED["all"])
    for twice in (jaxacts.optimize(once), jaxacts.optimize(lambda x, w: once(x, w))):
        assert _program(twice, *arguments) == _program(once, *arguments)


def test_a_jitted_function_is_compiled_once(caplog):
    function, arguments = jaxacts.optimize(jax.jit(layer)), normal((3, 4), (4, 4))
    function(*arguments)
    with jax.log_compiles():
        function(*arguments)
    assert "Compiling" not in caplog.text


def test_what_is_no_array_passes_through():
    def function(x, w, mode, *, times, marker):
        assert type(times) is int and mode == "train"
        return {"y": layer(x, w) * times, "mode": mode, "marker": marker, "none": None, "x": x}

    (x, w), marker = normal((3, 4), (4, 4)), object()
    optimized = jaxacts.optimize(function)
    result = optimized(x, w, "train", times=2, marker=marker)
    np.testing.assert_allclose(result.pop("y"), 2 * layer(x, w), rtol=1e-4, atol=1e-5)
    assert result.pop("x") is x and result == {"mode": "train", "marker": marker, "none": None}
    assert inspect.signature(optimized) == inspect.signature(function)


def test_effects_happen_once_and_in_order():
    seen = []

    def function(x, w):
        jax.debug.callback(lambda: seen.append(1), ordered=True)
        total = jax.new_ref(x)
        total[...] += layer(x, w)
        jax.debug.callback(lambda: seen.append(2), ordered=True)
        return total[...]

    x, w = normal((3, 4), (4, 4))
    jaxacts.explain(function, x, w)
    y = jax.jit(jaxacts.optimize(jax.jit(function)))(x, w)
    jax.effects_barrier()
    assert seen == [1, 2]
    np.testing.assert_allclose(y, x + layer(x, w), rtol=1e-4, atol=1e-5)


def test_it_warns_once_if_it_finds_nothing():
    function = jaxacts.optimize(lambda x: 2 * x)
    with pytest.warns(UserWarning, match="found no activation") as caught:
        assert function(jnp.ones(())) + function(jnp.ones(())) == 4
    assert [warning.filename for warning in caught] == [__file__]


def test_a_function_that_branches_on_values_runs_unchanged():
    def function(x):
        return jax.nn.gelu(x).sum() if x.sum() > 0 else 0.0

    with pytest.warns(UserWarning, match="TracerBoolConversionError"):
        gradient = jax.grad(jaxacts.optimize(function))(jnp.ones(2))
    np.testing.assert_array_equal(gradient, jax.grad(function)(jnp.ones(2)))


@pytest.mark.parametrize("function", [lambda x: x @ x, lambda x: x if x.sum() else -x])
def test_an_error_reads_as_it_would_without(function):
    errors = []
    for version in (function, jaxacts.optimize(function)):
        with pytest.raises(TypeError) as error:
            jax.jit(version)(jnp.ones((2, 3)))
        errors.append((error.type, str(error.value)))
    assert errors[0] == errors[1]


def test_wrong_arguments():
    with pytest.raises(TypeError, match="function must be callable"):
        jaxacts.optimize("gelu")
    with pytest.raises(ValueError, match="save"):
        jaxacts.optimize(layer, save="outputs")


def test_the_table_and_the_new_program_point_at_the_source():
    def model(x, w):
        with jax.named_scope("mlp"):
            return jax.nn.relu(layer(layer(x, w), w))

    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(3, 4), (4, 4)]]
    places, line = jaxacts.explain(model, *shapes), layer.__code__.co_firstlineno + 1
    assert [(place.file, place.line) for place in places[:2]] == [(__file__, line)] * 2
    _, gelu, relu = (row.split() for row in str(places).splitlines())
    assert gelu[:3] == [f"test_programs.py:{line}", "2", "gelu"] and "stays" in relu
    for equation in jax.make_jaxpr(jaxacts.optimize(model))(*shapes).eqns:
        assert "mlp" in str(equation.source_info.name_stack)


def language_model(x, w, b, labels):
    h = jax.nn.silu(x @ w + b) * (x @ -w)
    h = jax.nn.softmax(jax.nn.gelu(h @ w + b) @ w) @ w
    return optax.softmax_cross_entropy_with_integer_labels(h @ w, labels)


def _language_model_arguments():
    return *normal((8, 4), (4, 4), (4,)), jnp.arange(8) % 4


@pytest.mark.parametrize(
    ("kind", "threshold"), [("Auto", 2**27), ("Explicit", 0), ("shard_map", 0)]
)
@pytest.mark.slow
@pytest.mark.sharding
def test_under_a_mesh(kind, threshold, monkeypatch):
    monkeypatch.setattr(rules, "LARGE_LOGITS", threshold)
    axis_type = getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Auto)
    specs = P("data"), P(), P(), P("data")
    function = language_model
    if kind == "shard_map":
        function = jax.shard_map(function, in_specs=specs, out_specs=P("data"))
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))):
        arguments = jax.device_put(_language_model_arguments(), specs)
        assert len(replacements(function, *arguments)) == 4

        def total(*arguments):
            return function(*arguments).sum()

        assert_same_results(total, *arguments)
        ours, theirs = (
            jax.eval_shape(f, *arguments) for f in (jaxacts.optimize(function), function)
        )
        assert ours == theirs


def test_export_with_a_symbolic_batch():
    arguments = _language_model_arguments()
    shapes = jax.export.symbolic_args_specs(arguments, ("n, _", None, None, "n"))
    assert len(replacements(language_model, *shapes)) == 4
    exported = jax.export.export(jax.jit(jaxacts.optimize(language_model)))(*shapes)
    np.testing.assert_allclose(exported.call(*arguments), language_model(*arguments), atol=1e-4)


def _assert_close(ours, theirs):
    def numbers(tree):
        for x in jax.tree.leaves(tree):
            yield jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    for a, b in zip(numbers(ours), numbers(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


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
    assert replacements(loss, *arguments) == ['gelu(x, bias, implementation="reference")']
    versions = jaxacts.optimize(loss), loss
    _assert_close(*(jax.jit(jax.grad(f, has_aux=True))(*arguments) for f in versions))


class Stateful(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 8, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        hidden = self.second(nnx.silu(self.first(x)))
        self.hidden = nnx.Intermediate(hidden)
        return (self.norm(self.dropout(hidden)) ** 3).mean()


@pytest.mark.parametrize("style", ["argument", "method"])
def test_nnx_objects_are_updated(style):
    (x,), outcomes = normal((6, 4)), []
    for transform in (jaxacts.optimize, lambda function: function):

        def loss(model, x, transform=transform):
            if style == "argument":
                return transform(lambda model, x: model(x))(model, x)
            return transform(model.__call__)(x)

        model = Stateful(nnx.Rngs(0))
        outcomes.append((nnx.jit(nnx.grad(loss))(model, x), nnx.state(model)))
    _assert_close(*outcomes)
    assert replacements(model, x) == ["silu(x, bias)"]
    _assert_close(nnx.state(model), outcomes[0][1])


def test_equinox():
    model = eqx.nn.MLP(4, 3, 8, 2, jax.nn.gelu, key=jax.random.key(0))

    def loss(model, x, labels):
        return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(x), labels).mean()

    arguments = model, *normal((6, 4)), jnp.arange(6) % 3
    assert replacements(loss, *arguments)[:2] == ["gelu(x, bias)"] * 2
    with warnings.catch_warnings(action="error"):
        versions = jaxacts.optimize(loss), loss
        _assert_close(*(eqx.filter_jit(eqx.filter_grad(f))(*arguments) for f in versions))
