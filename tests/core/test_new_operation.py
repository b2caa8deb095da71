"""An operation that is defined here, and of which core/ and lowering/ know nothing."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import pytest

import jaxacts
from jaxacts._src.core.differentiation import named_results, run_operation
from jaxacts._src.core.operation import Operation
from jaxacts._src.core.settings import Choice
from jaxacts._src.lowering.elementwise_call import emit_flat
from tests.support.tools import assert_close, normal, residuals, value_and_pullback

X, DY = normal((2, 4, 16))


def slope(x):
    return jax.nn.sigmoid(x) * (1 + x * jax.nn.sigmoid(-x))


@dataclasses.dataclass(frozen=True, kw_only=True)
class InPlaceSilu(Operation):
    """Keeps an extra output in place of its input, and writes its gradient over the cotangent."""

    variables: tuple[str, ...] = ("signal",)
    name = "silu"
    outputs = ("y", "kept")
    residuals = ("kept",)
    is_symmetric = True

    def forward_types(self, inputs):
        return dict.fromkeys(self.outputs, inputs["signal"])

    def pullback_types(self, residuals):
        return {"signal": residuals["kept"]}

    def forward(self, inputs):
        return {"kept": inputs["signal"], "y": jax.nn.silu(inputs["signal"])}

    def pullback(self, residuals, cotangents):
        return {"signal": slope(residuals["kept"]) * cotangents["y"]}

    def extra_tangents(self, inputs, tangents):
        return {"kept": tangents["signal"]}

    def emit(self, emitter):
        if emitter.backward:
            return emit_flat(emitter, function="silu", aliases={"signal": "dy"})
        only_y = dataclasses.replace(emitter, result_types={"y": emitter.result_types["y"]})
        return {**emit_flat(only_y, function="silu"), "kept": emitter.operands["signal"]}


@pytest.fixture
def silu(implementation):
    op = InPlaceSilu(implementation=Choice(implementation, demanded=True), saves_output=True)
    return lambda x: run_operation(op, signal=x)


def test_it_works_under_every_transform(silu):
    def transforms(f, x):
        def loss(x):
            return jnp.sum(jnp.sin(f(x)))

        return jax.vmap(jax.grad(loss), 1)(x), jax.jvp(f, (x,), (DY,)), jax.hessian(loss)(x[0])

    run = jax.jit(transforms, static_argnums=0)
    assert_close(run(silu, X), run(jax.nn.silu, X))
    assert len(residuals(silu, X)) == 1


@pytest.mark.kernels
def test_a_result_overwrites_its_operand_but_no_array_in_use(silu):
    def step(dy, x):
        return value_and_pullback(silu)(2 * dy, x)[1], value_and_pullback(silu)(2 * dy, -x)[1]

    aliases = re.findall(r"operand_index = (\d)", jax.jit(step).lower(DY, X).as_text())
    assert set(aliases) == {"1"}
    assert_close(jax.jit(step)(DY, X), (2 * DY * slope(X), 2 * DY * slope(-X)))


def test_a_remat_policy_keeps_the_extra_output(silu):
    policy = jax.checkpoint_policies.save_only_these_names(jaxacts.OUTPUT_NAME)
    block = jax.checkpoint(lambda x: jnp.sin(silu(2 * x)).sum(), policy=policy)
    assert str(jax.make_jaxpr(jax.grad(block))(X)).count("jaxacts_forward") == 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waves(Operation):
    """Has two results, and a reading."""

    results: tuple[str, ...] = ("sin", "cos")
    readings: tuple[str, ...] = ("turns",)
    name = "waves"

    def forward_types(self, inputs):
        x = inputs["x"]
        return {"sin": x, "cos": x, "turns": x.update(dtype=jnp.dtype("int32"))}

    def forward(self, inputs):
        x = inputs["x"]
        return {"sin": jnp.sin(x), "cos": jnp.cos(x), "turns": (x // (2 * jnp.pi)).astype("int32")}

    def pushforward(self, residuals, tangents):
        x, dx = residuals["x"], tangents["x"]
        return {"sin": jnp.cos(x) * dx, "cos": -jnp.sin(x) * dx}

    def pullback(self, residuals, cotangents):
        return {"x": sum(self.pushforward(residuals, {"x": d})[n] for n, d in cotangents.items())}


def test_results_have_names_and_an_unread_one_has_no_cotangent():
    def ours(x):
        return named_results(Waves(implementation=Choice("reference")), x=x)

    def transforms(f, x):
        def loss(x):
            return jnp.sum(f(x)["sin"] ** 3 * f(x)["turns"] + f(x)["cos"])

        return jax.vmap(jax.grad(loss))(x), jax.hessian(loss)(x[0])

    run = jax.jit(transforms, static_argnums=0)
    assert_close(run(ours, X), run(lambda x: Waves.forward(None, {"x": x}), X))
    program = str(jax.make_jaxpr(jax.grad(lambda x: ours(x)["cos"].sum()))(X))
    assert re.search(r"jaxacts_pullback.*results=\('cos',\)", program, re.DOTALL)
