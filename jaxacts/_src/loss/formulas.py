"""The losses and the other results, as formulas of a row's summary."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxacts._src.loss.arguments import IGNORED, INVALID
from jaxacts._src.loss.rowwise import rowwise
from jaxacts._src.loss.statistics import product
from jaxacts._src.loss.summary import Summary, weighted


def per_row(number: Any, like: Array) -> Array:
    return jnp.zeros_like(like) + jnp.asarray(number, like.dtype)


def counted(row: Summary, labels: Array | None, result: Array) -> Array:
    """0 for a row that is ignored or wholly excluded, and so is its cotangent."""
    is_left_out = row["mass"] == 0
    return jnp.where(
        is_left_out if labels is None else is_left_out | (labels == IGNORED), 0, result
    )


def _label_loss(
    row: Summary, labels: Array | None, smoothing: Array | None, z_loss: Array | None
) -> Array:
    label_gap, log_total = row.label_gap, jnp.log(row.total)
    # With the label at the peak, the loss is a log1p whose derivative does not cancel either.
    leads = (row["has_label"] > 0) & (label_gap == 0)
    if_leading = jnp.log1p(row["others"] * jnp.exp(-jnp.where(leads, label_gap, 0)))
    loss = jnp.where(leads, if_leading, log_total - label_gap)
    if smoothing is not None:
        even = log_total - row.times_scale(row["spread"] / row["mass"])
        loss = product(1 - smoothing, loss) + product(smoothing, even)
    if z_loss is not None:
        log_sum = row.top + log_total
        # A weight of 0 must not overflow for logits near the largest float.
        log_sum = jnp.where((z_loss == 0) & ~jnp.isfinite(2 * log_sum * log_sum), 0, log_sum)
        loss += z_loss * log_sum * log_sum
    return loss if labels is None else loss * jnp.where(labels == INVALID, jnp.nan, 1)


def label_loss(
    row: Summary, labels: Array | None, smoothing: Any = None, z_loss: Any = None
) -> Array:
    """A label that is INVALID gives NaN. Without `labels`, its logit counts as a constant 0."""
    spread = () if smoothing is None else ("spread", "mass")
    weights = (None if w is None else per_row(w, row["peak"]) for w in (smoothing, z_loss))
    needed = row.only("others", "label_logit", "has_label", *spread)
    return rowwise(_label_loss, needed, labels, *weights)


def _target_loss(row: Summary) -> Array:
    return row["mass"] * jnp.log(jnp.where(row.total == 0, 1, row.total)) - row["spread"]


def target_loss(row: Summary) -> Array:
    return rowwise(_target_loss, row)


def _logsumexp(row: Summary) -> Array:
    is_empty = row.total == 0
    return jnp.where(is_empty, -jnp.inf, row.top + jnp.log(jnp.where(is_empty, 1, row.total)))


def log_sum_exp(row: Summary, *, has_labels: bool = False) -> Array:
    return rowwise(_logsumexp, row.only("others", *("label_logit", "has_label") * has_labels))


def _cross_entropy(p: Summary, q: Summary, weighted_gaps: Array) -> Array:
    return jnp.log(q.total) - q.times_scale(weighted_gaps / p.total)


def cross_entropy(rows: list[Summary], of: int, relative_to: int) -> Array:
    """−Σ p · log q, where p and q are softmaxes of one pass. Of one softmax, it is the entropy."""
    p, q = rows[of], rows[relative_to]
    return rowwise(_cross_entropy, p.only("total"), q.only("total"), p[weighted(relative_to)])
