"""What `optimize` finds, what it takes into a call, and what it leaves."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxacts
from tests.rewrite.programs import (
    MATCHES,
    NEAR_MISSES,
    assert_all_the_same,
    assert_same_results,
    between_products,
    normal,
    replacements,
)

pytestmark = pytest.mark.usefixtures("whatever_the_cost")
SHAPES = (3, 4), (4, 8), (8, 2)
DTYPES = "bfloat16", "float32"
integer_loss = optax.softmax_cross_entropy_with_integer_labels


def calls(function, *arguments):
    """With the kernels asked for by name, the largest candidate of each place is taken."""
    return replacements(jaxacts.optimize(function, implementation="cpu"), *arguments)


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("name", MATCHES)
def test_a_spelling_is_found(name):
    activation, call = MATCHES[name]
    for dtype in DTYPES:
        (found,) = calls(between_products(activation), *normal(*SHAPES, dtype=dtype))
        assert found.startswith(call)


@pytest.mark.slow
def test_every_spelling_keeps_its_results():
    cases = {name: (between_products(f), *normal(*SHAPES)) for name, (f, _) in MATCHES.items()}
    assert_all_the_same(cases, tolerance=5e-6, implementation="cpu")


def test_log1mexp_and_float64():
    with jax.enable_x64():
        arguments = list(map(abs, normal(*SHAPES, dtype="float64")))
        activations = jax.nn.log1mexp, jax.nn.gelu, MATCHES["erf-gelu"][0]
        cases = {i: (between_products(f), *arguments) for i, f in enumerate(activations)}
        assert all(len(replacements(*case)) == 1 for case in cases.values())
        assert_all_the_same(cases, tolerance=1e-13)


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    for dtype in DTYPES:
        found = calls(between_products(NEAR_MISSES[name]), *normal(*SHAPES, dtype=dtype))
        # A sigmoid or a tanh inside it is a place of its own.
        assert all(
            call.startswith(("sigmoid(", "tanh(", 'gated(x, up, activation="sigmoid'))
            for call in found
        )


def _halves(combine, split=lambda h: jnp.split(h, 2, -1)):
    return lambda x, w, b: combine(*split(x @ w + b))


def _pair(einsum, split):
    return lambda x, w, b: swiglu(*split(jnp.einsum(einsum, x, w.reshape(4, 2, 4))))


def swiglu(gate, up):
    return jax.nn.silu(gate) * up


def gpt_oss(gate, up):
    gate, up = jnp.clip(gate, max=1.5), jnp.clip(up, -1.5, 1.5)
    return (up + 1) * (gate * jax.nn.sigmoid(1.702 * gate))


def _experts(x, w, b):
    return jax.vmap(lambda x, w, b: jax.nn.gelu(x @ w + b))(
        *(jnp.stack([a, -a]) for a in (x, w, b))
    )


GATED = {
    "two arrays": (lambda x, w, b: swiglu(x @ w, x @ (2 * w)), "gated(x, up, act"),
    "up first": (lambda x, w, b: (x @ w) * jax.nn.gelu(x @ -w, False), "gated(x, up, act"),
    "two biases": (
        lambda x, w, b: jax.nn.relu(x @ w + b) * (x @ -w + 2 * b),
        "gated(x, up, bias, up_bias, act",
    ),
    "one bias": (lambda x, w, b: swiglu(x @ w, x @ -w + b), "gated(x, up, up_bias, act"),
    "split": (_halves(swiglu), "gated(x, bias, act"),
    "sliced": (_halves(swiglu, lambda h: (h[:, :4], h[:, 4:])), "gated(x, bias, act"),
    "gate second": (_halves(lambda u, g: u * jax.nn.gelu(g)), "gated(x, up, act"),
    "split rows": (lambda x, w, b: swiglu(*jnp.split(w.T @ x.T, 2, 0)), "gated(x, act"),
    "a pair in front": (_pair("td,dgf->gtf", tuple), "gated(x, act"),
    "a pair in the middle": (_pair("td,dgf->tgf", lambda h: (h[:, 0], h[:, 1])), "gated(x, act"),
    "a pair unstacked": (_pair("td,dgf->tgf", lambda h: jnp.unstack(h, axis=1)), "gated(x, act"),
    "a pair at the end": (_pair("td,dgf->tfg", lambda h: (h[..., 0], h[..., 1])), "gated(x, act"),
    "low-rank sums": (
        lambda x, w, b: swiglu(x @ w + x @ -w / 2, x @ w - x @ w**2),
        "gated(x, up, act",
    ),
    "clamped": (
        lambda x, w, b: gpt_oss(x @ w + b, x @ -w),
        "clamped_swiglu(x, up, bias, limit=1.5",
    ),
    "clamped halves": (_halves(gpt_oss), "clamped_swiglu(x, bias, limit=1.5"),
    "interleaved": (_halves(gpt_oss, lambda h: (h[:, ::2], h[:, 1::2])), "clamped_swiglu(x, up, l"),
    "glu": (lambda x, w, b: jax.nn.glu(x @ w), "glu(x"),
    "bias": (lambda x, w, b: jax.nn.mish(b + x @ w), "mish(x, bias"),
    "bias of rows": (lambda x, w, b: jax.nn.gelu(w.T @ x.T + b[:, None]), "gelu(x, impl"),
    "shared bias": (
        lambda x, w, b: jax.vmap(lambda row: jax.nn.gelu(w.T @ row + b))(x),
        "gelu(x, bias",
    ),
    "mapped bias": (_experts, "gelu(x, bias"),
    "broadcast up": (lambda x, w, b: jax.nn.silu(x @ w) * b, "silu(x, impl"),
}


@pytest.mark.usefixtures("defaults")
@pytest.mark.parametrize("name", GATED)
def test_a_gate_and_a_bias_are_taken_in(name):
    function, call = GATED[name]
    (found,) = calls(function, *normal((3, 4), (4, 8), (8,)))
    assert found.startswith(call)


@pytest.mark.slow
@pytest.mark.parametrize(("save", "tolerance"), [("input", 2e-5), ("output", 1e-3)])
def test_what_is_taken_in_keeps_its_results(save, tolerance):
    cases = {name: (f, *normal((3, 4), (4, 8), (8,))) for name, (f, _) in GATED.items()}
    assert_all_the_same(cases, tolerance, save=save, implementation="cpu")


def test_casts_are_taken_in_but_keep_the_input():
    def both(x, w):
        return swiglu((x @ w).astype("float32"), (x @ -w).astype("float32")).astype(x.dtype)

    def gate_alone(x, w):
        return jax.nn.silu((x @ w).astype("float32")).astype(x.dtype) * (x @ -w)

    def packed(x, w):
        return swiglu(*jnp.split((x @ w).astype("float32"), 2, -1)).astype(x.dtype)

    arguments = normal((3, 4), (4, 8), dtype="bfloat16")
    cases = {f.__name__: (f, *arguments) for f in (both, gate_alone, packed)}
    for function, *_ in cases.values():
        (place,) = jaxacts.explain(jaxacts.optimize(function, implementation="cpu"), *arguments)
        assert place.found == "cast, silu · up" and "output" not in place.replacement
    assert_all_the_same(cases, 0.02, implementation="cpu")


def test_the_call_follows_the_layout_of_a_convolution_or_an_einsum():
    def convolution(x, w, b):
        return jax.nn.silu(jax.lax.conv(x, w, (1, 1), "SAME") + b[:, None, None])

    def experts(x, w):
        return jax.nn.softmax(jnp.einsum("gecd,edf->gecf", x, w))

    cases = {
        "f32[2,4,6,5]": (convolution, *normal((2, 3, 4, 6), (5, 3, 1, 1), (5,))),
        "f32[3,2,5,6]": (experts, *normal((2, 3, 5, 4), (3, 4, 6))),
    }
    for operand, (function, *arguments) in cases.items():
        program = jax.make_jaxpr(jaxacts.optimize(function, implementation="cpu"))(*arguments)
        (call,) = (each for each in program.eqns if each.params.get("name") == "jaxacts_call")
        assert call.invars[0].aval.str_short(short_dtypes=True) == operand
    assert_all_the_same(cases, implementation="cpu")


@pytest.mark.parametrize("has_rule", [False, True])
def test_the_softmax_of_jaxs_attention_keeps_16_bit_probabilities(has_rule):
    def attention(q, k, v):
        return jax.nn.dot_product_attention(q, k, v)

    arguments = normal((2, 5, 4, 8), (2, 5, 2, 8), (2, 5, 2, 8), dtype="bfloat16")
    with jax.softmax_custom_jvp(has_rule):
        kept = jax.eval_shape(lambda *a: jax.vjp(jaxacts.optimize(attention), *a)[1], *arguments)
        assert_same_results(attention, *arguments, tolerance=0.02)
    squares = [each.dtype for each in jax.tree.leaves(kept) if each.shape.count(5) == 2]
    assert {dtype.name for dtype in squares} == {"bfloat16"}


LABELS = np.array([[0, 7, -1], [-8, 3, 5]], np.int32)


def test_small_logits_keep_their_matmul():
    def loss(x, w):
        return integer_loss((x @ w).astype("float32"), LABELS)

    (found,) = calls(loss, *normal((2, 3, 4), (4, 8)))
    assert found.startswith("softmax_cross_entropy_with_integer_labels(")


@pytest.mark.usefixtures("defaults")
@pytest.mark.slow
def test_the_losses_along_any_axis_and_with_any_label():
    logits, targets = normal((4, 4), (4, 4))
    labels = np.array([-1, -4, -5, 4], np.int8)  # They mean what they mean to optax.
    cases = {
        f"{loss.__name__} {axis}": (lambda x, y, f=loss, a=axis: f(x, y, axis=a), logits, second)
        for loss, second in [(optax.softmax_cross_entropy, targets), (integer_loss, labels)]
        for axis in (0, -1)
    }
    for name, case in cases.items():
        (found,) = calls(*case)
        assert found.startswith(f"{name.split()[0]}(")
    assert_all_the_same(cases, implementation="cpu")
