"""Heads whose meaning a reading could change: by their neighbours, their masks or their mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P, lax
from jax.nn import log_softmax, softmax

import jaxacts
from tests.rewrite.heads import (
    CLASSES,
    LOSSES,
    arguments,
    assert_taken_and_the_same,
    is_taken,
    one_hot,
    places,
    take,
)
from tests.rewrite.programs import assert_same_results

pytestmark = [pytest.mark.usefixtures("only_heads_at_any_size"), pytest.mark.slow]
loss = LOSSES["optax"]
ADMITTED = np.arange(CLASSES) < 11
BAN = np.where(np.arange(CLASSES) == 0, -np.inf, 0).astype(np.float32)  # The first label is 0.


def of_logits(function):
    return lambda x, w, b, scale, labels: function(x @ w, labels), *arguments()


def test_equal_heads_keep_their_own_gradients():
    @jax.checkpoint
    def policy_and_reference(x, w, b, scale, labels):
        return jnp.tanh(loss(x @ w, labels) - lax.stop_gradient(loss(x @ jnp.cos(w), labels)))

    def maxima(x, w, b, scale, labels):
        logits = x @ w, x[::-1] @ w
        first, second = (z.max(-1) for z in logits)
        return sum(loss(z, labels) for z in logits) + first + lax.stop_gradient(second)

    assert_taken_and_the_same(
        {f.__name__: (f, *arguments()) for f in (policy_and_reference, maxima)}
    )


def _after_a_callback(x, w, b, scale, labels):
    z, weights = x @ w, jax.new_ref(x[..., :1])
    jax.debug.callback(lambda _: None, jax.nn.logsumexp(z, -1))
    return (log_softmax(z) * one_hot(z, labels) * weights[...]).sum(-1)


def _weighing_each_other(x, w, b, scale, labels):
    logits = x @ w, x @ jnp.cos(w)
    weights = [lax.stop_gradient(softmax(z).max(-1, keepdims=True)) for z in logits]
    terms = (log_softmax(z) * one_hot(z, labels) for z in logits)
    return sum((own * other).sum(-1) for own, other in zip(terms, weights[::-1], strict=True))


@pytest.mark.parametrize("function", [_after_a_callback, _weighing_each_other])
def test_a_head_stays_if_an_operand_comes_after_a_result(function):
    assert "needed before" in str([place.reason for place in places(function, *arguments())])
    assert_same_results(function, *arguments())


def test_a_small_jit_may_lie_between_a_result_and_an_operand():
    def function(x, w, b, scale, labels):
        both = jax.jit(lambda log_sum, labels: (log_sum**2, jnp.maximum(labels, 1)))
        penalty, labels = both(jax.nn.logsumexp(z := x @ w, -1), labels)
        return penalty - take(z, labels)

    assert_taken_and_the_same({"": (function, *arguments())})


def test_a_head_stays_if_its_bias_could_overflow_before_its_scale():
    assert is_taken(*of_logits(lambda z, y: loss(z * 8 + BAN, y)))
    assert not is_taken(*of_logits(lambda z, y: loss(z / 8 + BAN, y)))


def test_a_head_may_wait_for_a_long_teacher():
    def function(x, w, b, scale, labels):
        hard = loss(z := x @ w, labels)
        for _ in range(1100):
            x = lax.sin(x)
        return hard + optax.softmax_cross_entropy(z, softmax(x @ w))

    assert "LinearStatistics" in str(jax.make_jaxpr(jaxacts.optimize(function))(*arguments()))


def _lowest(z):
    return jnp.where(ADMITTED, z, jnp.finfo(z.dtype).min)


def _targets(z, labels):
    return one_hot(z, labels) * (labels > 0)[..., None]


def _argmax_of_flat_rows(z, labels):
    flat = (labels % 2)[..., None]
    masked = jnp.where(~ADMITTED, z, 0) * flat, jnp.where(~ADMITTED, z * flat, -1)
    return loss(z, labels) + sum(each.argmax(-1) for each in (z * flat, z + jnp.log(flat), *masked))


HIDDEN = {
    "a banned class": lambda z, y: optax.losses.safe_softmax_cross_entropy(z + BAN, _targets(z, y)),
    "a banned class, in ours": lambda z, y: jaxacts.softmax_cross_entropy(z + BAN, _targets(z, y)),
    "where": lambda z, y: jnp.where(_targets(z, y) > 0, log_softmax(z + BAN), 0).sum(-1),
    "two flags": lambda z, y: jnp.where(
        (one_hot(z, y) > 0) & (y > 0)[..., None], log_softmax(z + BAN), 0
    ).sum(-1),
    "the lowest float": lambda z, y: (softmax(_lowest(z)) * log_softmax(_lowest(z))).sum(-1),
    "its factors swapped": lambda z, y: ((own := log_softmax(_lowest(z))) * jnp.exp(own)).sum(-1),
    "an index past the end": lambda z, y: log_softmax(z[0])[jnp.arange(3), y[0] + 10],
    "flat rows": _argmax_of_flat_rows,
}


def test_what_the_original_hides_stays_hidden():
    assert_taken_and_the_same({name: of_logits(f) for name, f in HIDDEN.items()})


def test_the_other_classes_of_a_confident_row_keep_their_digits():
    x, w, *_ = arguments()
    others = {
        "product": lambda p, at: p * (1 - at),
        "difference": lambda p, at: p - p * at,
        "where": lambda p, at: jnp.where(at > 0, 0, p),
    }

    def head(without):
        return lambda x, w, t, y: jnp.log(without(softmax(z := x @ w * t), one_hot(z, y)).sum(-1))

    rest = np.float32(30), np.argmax(x @ w, -1)
    assert_taken_and_the_same({n: (head(f), x, w, *rest) for n, f in others.items()})


WITHOUT_THE_LABEL = {
    "where": lambda z, at, weight: jnp.where(at > 0, 0, z / weight),
    "product": lambda z, at, weight: z * ((1 - at) * weight),
    "difference": lambda z, at, weight: (weighed := z * weight) - weighed * at,
    "weights by where": lambda z, at, weight: z * jnp.where(at > 0, 0 * weight.round(), weight / 7),
}


def test_a_sum_of_logits_without_the_label_s_keeps_its_digits():
    """Here the label is a class that a mask of −1e9 excludes."""
    masks = {
        "bias": lambda z: z + np.where(np.arange(CLASSES) == 8, -1e9, 0).astype(np.float32),
        "where": lambda z: jnp.where(np.arange(CLASSES) == 8, -1e9, z),
    }

    def head(without, mask):
        return lambda x, w, b, weight, y: without(
            log_softmax(z := mask(x @ w)), one_hot(z, y), weight
        ).sum(-1)

    assert_taken_and_the_same(
        {
            f"{name}, {kind}": (head(without, mask), *arguments(labels=np.full((2, 3), 8)))
            for name, without in WITHOUT_THE_LABEL.items()
            for kind, mask in masks.items()
        }
    )


def test_a_head_stays_if_it_takes_the_label_out_of_a_divergence():
    def function(x, w, b, scale, labels):
        z, other = x @ w, x @ jnp.cos(w)
        return ((1 - one_hot(z, labels)) * softmax(other) * log_softmax(z)).sum(-1)

    assert not is_taken(function, *arguments())


def test_a_row_s_weight_of_0_has_a_gradient_beside_a_huge_loss():
    def function(x, w, b, scale, labels):
        z = x @ w + np.where(np.arange(CLASSES) == 0, -1e30, 0).astype(np.float32)
        return (log_softmax(z) * one_hot(z, labels) * (b[0] - lax.stop_gradient(b[0]))).sum(-1)

    assert_taken_and_the_same({"": (function, *arguments())})


def test_a_target_of_0_has_the_gradient_of_optax_s_rule():
    def function(x, w, b, scale, labels):
        weights = (b[0] - lax.stop_gradient(b[0]) + (labels > 2))[..., None]
        targets = one_hot(z := x @ w, labels) * weights
        return optax.losses.safe_softmax_cross_entropy(z, targets)

    assert_taken_and_the_same({"": (function, *arguments())})


def test_smoothed_labels_do_not_overflow_under_a_bias_of_the_lowest_float():
    def function(z, labels):
        bias = np.where(ADMITTED, 0, np.finfo(np.float32).min).astype(np.float32)
        targets = optax.smooth_labels(one_hot(z, labels), 0.1)
        return optax.softmax_cross_entropy(z + bias, targets)

    assert_taken_and_the_same({"": of_logits(function)})


def test_a_rule_may_call_its_own_function():
    own = jax.custom_vjp(lambda z, targets: optax.softmax_cross_entropy(z, targets))
    own.defvjp(
        lambda z, targets: (own(z, targets), softmax(z) - targets),
        lambda slope, dloss: (2 * dloss[..., None] * slope, None),  # Not the true one.
    )
    function, x, *rest = of_logits(lambda z, y: own(z, one_hot(z, y)))
    assert_taken_and_the_same({"": (function, x, *rest)})

    def second(f):
        return jax.jit(jax.grad(lambda x: jax.grad(lambda x: jnp.sin(f(x, *rest)).sum())(x).sum()))(
            x
        )

    np.testing.assert_allclose(second(jaxacts.optimize(function)), second(function), atol=1e-4)


def test_a_temperature_near_1_counts_in_float64(x64):
    def head(x, w, *_):
        return jax.nn.logsumexp(x @ w * (1 + 1e-7), -1)

    assert_taken_and_the_same({"": (head, *arguments("float64"))}, tolerance=1e-13)


@pytest.mark.sharding
def test_labels_and_masks_on_an_explicit_mesh():
    mesh = jax.make_mesh(
        (2,), ("data",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    x, w, _, _, labels = arguments()
    steps = {
        "padded": (lambda z: jnp.where(ADMITTED, z, -1e9), P("data")),
        "replicated labels": (lambda z: z, P()),
        "gathered logits": (lambda z: jax.sharding.reshard(z, P()), P()),
    }
    with jax.set_mesh(mesh):
        cases = {
            name: (
                lambda x, w, labels, step=step: jnp.sin(loss(step(x @ w), labels)).sum(),
                *jax.device_put((x, w, labels), (P("data"), P(), spec)),
            )
            for name, (step, spec) in steps.items()
        }
        assert_taken_and_the_same(cases)
