"""Each undocumented part of JAX does what jaxacts assumes, and only one folder uses any."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.jet import jet
from jax.extend.core import Primitive

import jaxacts
from jaxacts._src import internals
from tests.rewrite.conftest import defaults  # noqa: F401

X = np.ones((2, 2), np.float32)
pytestmark = pytest.mark.usefixtures("defaults")


def equation_of(function, *arguments):
    return jax.make_jaxpr(function)(*arguments or [X]).eqns[-1]


def described(function):
    equation = equation_of(function)
    return internals.describe(equation.primitive, equation.params)


def seen_under(transform, look):
    """What `look` gives inside the transform."""
    seen = []
    jax.eval_shape(transform(lambda x: (seen.append(look(x)), x.sum())[1]), X)
    return seen[0]


def test_no_other_module_imports_them():
    private = re.compile(
        r"jax\._src|jax\.interpreters|jax\.extend\.mlir|jaxlib\._|source_info|take_current_trace"
    )
    files = Path(jaxacts.__file__).parent.rglob("*.py")
    users = {file.parent for file in files if private.search(file.read_text("utf-8"))}
    assert users == {Path(internals.__file__).parent}


def test_the_current_trace():
    assert internals.is_eager() and not seen_under(jax.jit, lambda _: internals.is_eager())
    assert seen_under(jax.jit, lambda x: internals.is_tracer_of(internals.current_trace(), x))
    assert not internals.is_tracer_of(internals.current_trace(), X)


def test_the_staged_equations():
    def look(x):
        lax.sin(x)
        return internals.staged_equations(internals.current_trace())

    assert [each.primitive for each in seen_under(jax.jit, look)] == [lax.sin_p]


def test_jets_rules():
    def under_jet(function):
        return lambda x: jet(function, (x,), ((x,),))

    assert internals.jet_rules() is None
    assert lax.exp_p in seen_under(under_jet, lambda _: internals.jet_rules())


def test_what_is_differentiated():
    def look(x):
        return internals.differentiated([x, X])

    assert look(X) == [False, False] and seen_under(jax.jit, look) is None
    assert seen_under(jax.grad, look) == [True, False]
    assert seen_under(lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum()), look) == [True, False]


def test_who_is_staging():
    def look(_):
        return internals.staged_for()

    assert seen_under(jax.jit, look) == set()
    assert seen_under(jax.checkpoint, look) == {"checkpoint"}
    assert seen_under(lambda f: partial(lax.map, jax.jit(f)), look) == {"scan"}
    assert seen_under(lambda f: partial(lax.map, jax.grad(jax.jit(f))), look) == set()


def test_the_order_of_differentiation():
    def look(_):
        return internals.derivative_order()

    transforms = jax.jit, jax.grad, lambda f: jax.jacfwd(jax.grad(jax.jit(f)))
    assert [seen_under(each, look) for each in transforms] == [0, 1, 2]


@pytest.mark.sharding
def test_the_devices_at_lowering():
    primitive, seen = Primitive("count_devices"), []
    primitive.def_abstract_eval(lambda x: x)
    internals.mlir.register_lowering(
        primitive, lambda ctx, x: (seen.append(internals.unmapped_devices(ctx)), [x])[1]
    )
    mesh = jax.make_mesh(
        (2, 2), ("i", "j"), (jax.sharding.AxisType.Auto,) * 2, devices=jax.devices("cpu")[:4]
    )
    mapped = jax.shard_map(primitive.bind, in_specs=P("i"), out_specs=P("i"), axis_names={"i"})
    with jax.set_mesh(mesh):
        for function in (primitive.bind, mapped):
            jax.jit(function).lower(jax.device_put(X, P("i")))
    assert seen == [4, 2]


def test_xla_accepts_our_own_handler():
    module = pytest.importorskip("jaxacts._cpu", reason="the CPU kernels are not built")
    assert not internals.is_handler_refused("trial", module.handlers["elementwise_forward"])


def test_equations_have_one_description():
    policy = jax.checkpoint_policies.dots_saveable
    name, params = described(jax.checkpoint(lax.sin, policy=policy))
    assert (name, params["policy"]) == ("checkpoint", policy)
    (body,) = internals.bodies(params)
    assert internals.open_jaxpr(body).eqns[0].primitive is lax.sin_p
    assert not internals.constants_of(body)
    name, params = described(lambda x: checkpoint_name(x, "label"))
    assert (name, params["name"]) == ("name", "label")
    assert (
        len(internals.bodies(described(lambda x: lax.cond(True, lax.sin, lax.cos, x)).params)) == 2
    )


def test_rules():
    def custom(function):
        wrapped = jax.custom_jvp(function)
        wrapped.defjvps(lambda dx, y, x: dx)
        return wrapped

    def identity(function):
        name, params = described(function)
        assert name == "custom_jvp_call" and internals.rules(params)
        return internals.rule_identity(params)

    assert identity(jax.nn.relu) == identity(jax.vmap(jax.nn.relu)) is not None
    assert identity(jax.nn.relu) not in (identity(custom(jax.nn.relu)), identity(jax.nn.relu6))
    assert internals.function_name(described(custom(lax.sin)).params) == "sin"
    with jax.softmax_custom_jvp(True):
        assert internals.is_rule_of_rows(described(jax.nn.softmax).params)
    assert not internals.is_rule_of_rows(described(jax.nn.relu).params)


def test_what_a_wrapper_holds():
    assert lax.sin in internals.wrapped_by(jax.jit(lax.sin))


def test_plain_jits_and_side_effects():
    assert internals.is_plain_jit(equation_of(jax.jit(lax.sin)))
    assert not internals.is_plain_jit(equation_of(jax.jit(lax.sin, donate_argnums=0)))
    assert internals.has_side_effects(equation_of(lambda x: jax.debug.print("{}", x)))
    (collective,) = jax.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 2)])(X).eqns
    assert not internals.has_side_effects(collective)


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, lambda f: partial(lax.cond, True, f, f)])
def test_binding_with_another_body(wrap):
    equation, other = equation_of(wrap(lax.sin)), jax.make_jaxpr(lax.cos)(X)
    arguments = [np.int32(1), X][-len(equation.invars) :]
    program = str(jax.make_jaxpr(lambda *a: internals.bind(equation, a, [other] * 2))(*arguments))
    assert "cos" in program and "= sin" not in program


@pytest.mark.sharding
def test_another_body_for_shard_map():
    mesh = jax.make_mesh(
        (2,), ("i",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]
    )
    equation = equation_of(jax.shard_map(lax.sin, mesh=mesh, in_specs=P("i"), out_specs=P("i")))
    mapped = internals.shard_map_like(equation.params, lambda x: (x[:, :1],))
    assert jax.eval_shape(mapped, X)[0].shape == (2, 1)


def test_a_checkpoint_asks_of_every_equation():
    def kept(saves):
        function = internals.checkpoint(lambda x: lax.exp(lax.exp(lax.exp(x))), saves)
        return len(jax.tree.leaves(jax.eval_shape(lambda x: jax.vjp(function, x)[1], X)))

    assert kept(lambda *_: False) == 1
    assert kept(lambda name, _, x: (name, x.shape) == ("exp", X.shape)) == 3


def test_where_an_equation_was_written():
    equation = equation_of(jax.named_scope("mine")(lambda x: lax.sin(x)))

    def again(x):
        with internals.where_written([equation]):
            return lax.cos(x)

    for each in (equation, equation_of(again)):
        assert internals.scopes([each]) == ["mine"]
        own = [line for file, line in internals.frames([each]) if file == __file__]
        assert own[0] == test_where_an_equation_was_written.__code__.co_firstlineno + 1


def test_the_line_of_an_equation():
    def twice(x):
        return jnp.sin(lax.cos(x))

    def function(x):
        x = twice(twice(x))
        return lax.exp(x)

    lines = [internals.line([each]) for each in jax.make_jaxpr(function)(1.0).eqns]
    assert list(map(lines.index, lines)) == [0, 0, 2, 2, 4]


def test_a_transpose_can_be_seen():
    assert seen_under(jax.grad, lambda x: internals.was_just_transposed(x.T.astype(jnp.bfloat16)))
    assert not seen_under(jax.grad, lambda x: internals.was_just_transposed(x + 1))


def test_a_rule_of_jax_s_is_told_from_a_user_s():
    own = jax.custom_jvp(lambda x: x)
    own.defjvps(lambda dx, *_: dx)  # As relu does, so the rule itself lies in JAX.

    def is_jax_s(function):
        (equation,) = jax.make_jaxpr(function)(1.0).eqns
        return internals.is_rule_of_jax(internals.describe(equation.primitive, equation.params)[1])

    assert not is_jax_s(own)
    # With jax_custom_jvp3 a rule has no source, so relu's counts as a user's and is checked too.
    assert is_jax_s(jax.nn.relu) == (not getattr(jax.config, "jax_custom_jvp3", False))
