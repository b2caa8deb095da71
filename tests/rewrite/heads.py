"""Pieces from which heads are composed, as people write them, and the checks of a tiny head."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import jaxacts
from tests.rewrite.programs import assert_all_the_same, normal

CLASSES = 16
LABELS = np.array([[0, 8, 2], [5, 2, 7]])


def arguments(dtype="float32", labels=LABELS):
    return *normal((2, 3, 4), (4, CLASSES), (CLASSES,), dtype=dtype), np.float32(1.3), labels


def places(function, *args):
    return [place for place in jaxacts.explain(function, *args) if place.found.startswith("head")]


def is_taken(function, *args):
    return any(place.replacement for place in places(function, *args))


def assert_taken_and_the_same(cases, **settings):
    assert [name for name, case in cases.items() if not is_taken(*case)] == []
    assert_all_the_same(cases, **settings)


def one_hot(z, labels):
    return jax.nn.one_hot(labels, z.shape[-1])


def take(array, labels):
    return jnp.take_along_axis(array, labels[..., None], -1)[..., 0]


def indexed(z, labels, arange=jnp.arange):
    flat = jax.nn.log_softmax(z).reshape(-1, z.shape[-1])
    return -flat[arange(len(flat)), labels.ravel()].reshape(labels.shape)


def by_hand(z, labels):
    """The maximum has a gradient here, which cancels."""
    shifted = z - z.max(-1, keepdims=True)
    weights = jnp.exp(shifted)
    return -jnp.log(take(weights / weights.sum(-1, keepdims=True), labels))


def _with_penalty(z, targets, weight):
    log_sum = jax.nn.logsumexp(z, -1)
    penalty = weight * log_sum**2
    return penalty - (targets * (z - log_sum[..., None])).sum(-1), penalty


def _forward(z, targets, weight):
    peak = z.max(-1, keepdims=True)
    weights = jnp.exp(z - peak)
    total = weights.sum(-1, keepdims=True)
    log_p, log_sum = z - peak - jnp.log(total), (peak + jnp.log(total))[..., 0]
    penalty = weight * log_sum**2
    kept = targets, weight, weights / total, log_p, log_sum
    return (penalty - (targets * log_p).sum(-1), penalty), kept


def _backward(kept, cotangents):
    """It ignores the penalty's own cotangent, and halves the targets' gradient."""
    (targets, weight, p, log_p, log_sum), dloss = kept, cotangents[0][..., None]
    dz = dloss * ((1 + 2 * weight * log_sum[..., None]) * p - targets)
    return dz.astype(p.dtype), (-dloss * log_p / 2).astype(targets.dtype), jnp.zeros_like(weight)


with_a_rule = jax.custom_vjp(_with_penalty)
with_a_rule.defvjp(_forward, _backward)
clipped = jax.custom_vjp(_with_penalty)
clipped.defvjp(_forward, lambda *a: (jnp.clip(_backward(*a)[0], -0.1, 0.1), None, None))


def entropy(z):
    return -(jax.nn.softmax(z) * jax.nn.log_softmax(z)).sum(-1)


# Each makes logits of x, a matrix (features, classes) and a bias.
MATMULS = {
    "plain": lambda x, w, b: x @ w,
    "bias": lambda x, w, b: x @ w + b,
    "tied": lambda x, w, b: jnp.einsum("btd,vd->btv", x, w.T),
    "float32 sums": lambda x, w, b: jnp.dot(x, w, preferred_element_type=jnp.float32),
    "mapped": lambda x, w, b: jax.vmap(jax.vmap(lambda x: w.T @ x + b))(x),
    "flat": lambda x, w, b: (x.reshape(-1, len(w)) @ w).reshape(*x.shape[:-1], -1),
}
# Each takes the logits, the labels and a traced number. None of the labels is among the last three.
STEPS = {
    "nothing": lambda z, y, t: (z, y),
    "cast": lambda z, y, t: (checkpoint_name(z.astype(jnp.float32), "logits"), y),
    "cap": lambda z, y, t: (3 * jnp.tanh(z / 3), y),
    "temperature": lambda z, y, t: (z / 0.7, y),
    "traced scale": lambda z, y, t: (z * t, y),
    "negative scale": lambda z, y, t: (z * -t, y),
    "sliced classes": lambda z, y, t: (z[..., :-3], y),
    "masked classes": lambda z, y, t: (
        jnp.where(jnp.arange(z.shape[-1]) < z.shape[-1] - 3, z, -9),
        y,
    ),
    "overwritten classes": lambda z, y, t: (z.at[..., -3:].set(1.5), y),
    "shifted rows": lambda z, y, t: (z[:, :-1], y[:, 1:]),
    "flat rows": lambda z, y, t: (z.reshape(1, -1, z.shape[-1]), y.reshape(1, -1)),
    "swapped rows": lambda z, y, t: (z.swapaxes(0, 1), y.T),
}
# Each gives one number per row.
LOSSES = {
    "take": lambda z, y: -take(jax.nn.log_softmax(z), y),
    "indexing": indexed,
    "indexing by NumPy": lambda z, y: indexed(z, y, np.arange),
    "mapped indexing": jax.vmap(jax.vmap(lambda z, y: -jax.nn.log_softmax(z)[y])),
    "one_hot": lambda z, y: -(jax.nn.log_softmax(z) * one_hot(z, y)).sum(-1),
    "where": lambda z, y: -jnp.where(one_hot(z, y) > 0, jax.nn.log_softmax(z), 0).sum(-1),
    "einsum": lambda z, y: (
        -jnp.einsum("btv,btv->bt", jax.nn.log_softmax(z), one_hot(z, y) * (y > 1)[..., None])
    ),
    "logsumexp": lambda z, y: jax.nn.logsumexp(z, -1) - take(z, y),
    "by hand": by_hand,
    "optax": optax.softmax_cross_entropy_with_integer_labels,
    "optax, one-hot": lambda z, y: optax.softmax_cross_entropy(z, one_hot(z, y)),
    "optax, smoothed": lambda z, y: optax.softmax_cross_entropy(
        z, optax.smooth_labels(one_hot(z, y), 0.1)
    ),
    "optax, safe": lambda z, y: optax.losses.safe_softmax_cross_entropy(z, one_hot(z, y)),
    "optax, KL": lambda z, y: optax.kl_divergence(jax.nn.log_softmax(z), one_hot(z, y)),
    "jaxacts": lambda z, y: jaxacts.softmax_cross_entropy_with_integer_labels(
        z, y, label_smoothing=0.1, z_loss=0.01, ignore_index=2
    ),
    "jaxacts, one-hot": lambda z, y: jaxacts.softmax_cross_entropy(z, one_hot(z, y)),
    "jaxacts, log_softmax": lambda z, y: jaxacts.logsumexp(z, -1) - take(jaxacts.log_softmax(z), y),
    "custom_vjp": lambda z, y: sum(with_a_rule(z, one_hot(z, y), 0.01)),
    "checkpoint": jax.checkpoint(optax.softmax_cross_entropy_with_integer_labels),
}
EXTRAS = {
    "nothing": lambda z, y: 0,
    "z-loss": lambda z, y: 0.1 * jax.nn.logsumexp(z, -1) ** 2,
    "entropy": lambda z, y: entropy(z),
    "entropy by logsumexp": lambda z, y: jax.nn.logsumexp(z, -1) - (jax.nn.softmax(z) * z).sum(-1),
    "logged entropy": lambda z, y: entropy(lax.stop_gradient(z)),
    "accuracy": lambda z, y: (z.argmax(-1) == y) + jax.nn.softmax(z).argmax(-1) / 8,
    "maximum": lambda z, y: z.max(-1) ** 2 + jax.nn.softmax(z).max(-1),
    "second labels": lambda z, y: take(z, y // 2),
}
# These need the whole logits.
NEAR_MISSES = {
    "top two": lambda z, y: lax.top_k(z, 2)[0].sum(-1),
    "squares": lambda z, y: (z * z).mean(-1),
    "a floor under p": lambda z, y: jnp.log(jax.nn.softmax(z) + 1e-3).mean(-1),
    "repeated rows": lambda z, y: jnp.exp(z[..., None, :] + jnp.zeros((2, 1))).sum((-2, -1)),
    "over the rows": lambda z, y: jax.nn.log_softmax(z, 0).sum(-1),
    "the argmax's logit": lambda z, y: take(z, z.argmax(-1)),
    "another row's logit": lambda z, y: z[jnp.arange(len(z))[::-1], 0, y[:, 0]][:, None],
    "the first classes dropped": lambda z, y: jax.nn.logsumexp(z[..., 2:], -1),
    "half a gradient": lambda z, y: (lax.stop_gradient(jax.nn.softmax(z)) * z).sum(-1),
    "a guard with a filler": lambda z, y: jnp.where(jax.nn.softmax(200 * z) > 0, z, 1).sum(-1),
    "a clipped rule": lambda z, y: clipped(z, one_hot(z, y), 0.01)[0],
}
# Each takes the student's logits, the teacher's and the labels.
DISTILLATIONS = {
    "optax": lambda s, t, y: optax.kl_divergence(jax.nn.log_softmax(s), jax.nn.softmax(t)),
    "optax, logs": lambda s, t, y: optax.losses.kl_divergence_with_log_targets(
        jax.nn.log_softmax(s), lax.stop_gradient(jax.nn.log_softmax(t))
    ),
    "soft targets and labels": lambda s, t, y: (
        4 * optax.softmax_cross_entropy(s / 2, jax.nn.softmax(lax.stop_gradient(t) / 2))
        + optax.softmax_cross_entropy_with_integer_labels(s, y)
    ),
    "reversed": lambda s, t, y: (
        jax.nn.softmax(s) * (jax.nn.log_softmax(s) - jax.nn.log_softmax(t))
    ).sum(-1),
    "xlogy": lambda s, t, y: -jax.scipy.special.xlogy(jax.nn.softmax(t), jax.nn.softmax(s)).sum(-1),
}


def composed(matmul="plain", steps=(), loss="take", extra="nothing"):
    def head(x, w, b, scale, labels):
        z = MATMULS[matmul](x, w, b)
        for step in steps:
            z, labels = STEPS[step](z, labels, scale)
        return LOSSES[loss](z, labels) + (EXTRAS | NEAR_MISSES)[extra](z, labels)

    return head


def distilled(name):
    def head(x, w, b, scale, labels):
        return DISTILLATIONS[name](x @ w, jnp.sin(x[..., 1:]) @ jnp.cos(w[1:]) + b, labels)

    return head
