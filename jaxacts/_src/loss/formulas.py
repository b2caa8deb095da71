"""The losses and logsumexp as formulas of a row's statistics."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss.arguments import IGNORED, INVALID, Recipe
from jaxacts._src.loss.statistics import Statistics, gap
from jaxacts._src.lowering.custom_call import Types
from jaxacts._src.lowering.sharding import select_axes, shard_like

_REFERENCE = Choice("reference")


@dataclass(frozen=True, kw_only=True)
class _Formula(Operation):
    """A function of the numbers along its one variable's last axis.

    It is an operation for the sake of its pullback, in which a cotangent of 0 gives 0 even where
    the derivative is NaN. A mask applied to the loss afterwards then hides a bad row completely.
    """

    implementation: Choice = _REFERENCE
    variables: tuple[str, ...] = ("numbers",)

    def value(self, numbers: Array) -> Array:
        raise NotImplementedError

    def overrule(self, inputs: Arrays, result: Array) -> Array:
        """Replaces the values or the derivatives, along a last axis, of rows that are special."""
        return result

    def forward_types(self, inputs: Types) -> Types:
        numbers = inputs["numbers"]
        return {"y": select_axes(numbers, range(numbers.ndim - 1), numbers.dtype)}

    def forward(self, inputs: Arrays) -> Arrays:
        return {"y": self.overrule(inputs, self.value(inputs["numbers"])[..., None])[..., 0]}

    def _derivatives(self, inputs: Arrays) -> Array:
        y, pullback = jax.vjp(self.value, inputs["numbers"])
        return self.overrule(inputs, *pullback(jnp.ones_like(y)))

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        dy = cotangents["y"]
        return {"numbers": _absorbing_product(dy[..., None], self._derivatives(residuals))}

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        return {"y": _absorbing_product(self._derivatives(residuals), tangents["numbers"]).sum(-1)}


def _product(weight: Array, value: Array) -> Array:
    """0 for a weight of 0, whatever the value."""
    return weight * jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)


def _absorbing_product(a: Array, b: Array) -> Array:
    """0 where either is 0."""
    return jnp.where((b == 0) & ~jnp.isfinite(a), 0, a) * jnp.where(
        (a == 0) & ~jnp.isfinite(b), 0, b
    )


@dataclass(frozen=True, kw_only=True)
class _LabelLoss(_Formula):
    """The numbers are the statistics, the smoothing and the z-loss."""

    softcap: float | None
    as_in_optax: bool
    constants: tuple[str, ...] = ("labels",)

    @property
    def name(self) -> str:
        return "label_loss"

    def value(self, numbers: Array) -> Array:
        row, smoothing, z_loss = (
            Statistics.of(numbers[..., :-2]),
            numbers[..., -2],
            numbers[..., -1],
        )
        label_gap = gap(row.label_logit, row.peak, self.softcap)
        # With the label at the peak, the loss is a log1p whose derivative does not cancel either.
        leads = (row.has_label > 0) & (label_gap == 0)
        if_leading = jnp.log1p(row.others * jnp.exp(-jnp.where(leads, label_gap, 0)))
        log_total = jnp.log(row.others + jnp.exp(jnp.where(row.has_label > 0, label_gap, -jnp.inf)))
        plain = jnp.where(leads, if_leading, log_total - label_gap)
        even = log_total - row.spread / jax.lax.stop_gradient(row.mass)
        top = row.peak if self.softcap is None else self.softcap * jnp.tanh(row.peak / self.softcap)
        log_sum = top + log_total
        # An unused z-loss must not overflow for logits near the largest float.
        log_sum = jnp.where((z_loss == 0) & ~jnp.isfinite(2 * log_sum * log_sum), 0, log_sum)
        return (
            _product(1 - smoothing, plain) + _product(smoothing, even) + z_loss * log_sum * log_sum
        )

    def overrule(self, inputs: Arrays, result: Array) -> Array:
        labels = inputs["labels"][..., None]
        is_excluded = Statistics.of(inputs["numbers"][..., :-2]).mass[..., None] == 0
        if not self.as_in_optax:
            result = jnp.where(labels == INVALID, jnp.nan, result)
        return jnp.where((labels == IGNORED) | is_excluded, 0, result)


@dataclass(frozen=True, kw_only=True)
class _TargetLoss(_Formula):
    @property
    def name(self) -> str:
        return "target_loss"

    def value(self, numbers: Array) -> Array:
        row = Statistics.of(numbers)
        return row.mass * jnp.log(jnp.where(row.others == 0, 1, row.others)) - row.spread

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        """A row without targets is padding, whose cotangent is infinite if all rows are."""
        dy = cotangents["y"]
        is_padding = Statistics.of(residuals["numbers"]).mass == 0
        return super().pullback(residuals, {"y": jnp.where(is_padding & ~jnp.isfinite(dy), 0, dy)})


@dataclass(frozen=True, kw_only=True)
class _LogSumExp(_Formula):
    @property
    def name(self) -> str:
        return "logsumexp"

    def value(self, numbers: Array) -> Array:
        row = Statistics.of(numbers)
        is_empty = row.others == 0
        return jnp.where(is_empty, -jnp.inf, row.peak + jnp.log(jnp.where(is_empty, 1, row.others)))


def label_loss(row: Statistics, labels: Array, recipe: Recipe) -> Array:
    def per_row(number: Any) -> Array:
        return jnp.zeros_like(row.peak) + jnp.asarray(number, row.peak.dtype)

    numbers = jnp.stack([*row, per_row(recipe.label_smoothing), per_row(recipe.z_loss)], -1)
    labels = shard_like(labels, numbers, range(labels.ndim))
    op = _LabelLoss(softcap=recipe.softcap, as_in_optax=recipe.as_in_optax)
    loss = run_operation(op, numbers=numbers, labels=labels)
    if recipe.as_in_optax:
        loss += 0 / (labels != INVALID).astype(loss.dtype)  # jax.debug_nans sees an unused NaN.
    return loss


def target_loss(row: Statistics) -> Array:
    return run_operation(_TargetLoss(), numbers=row.stacked())


def log_sum_exp(row: Statistics) -> Array:
    return run_operation(_LogSumExp(), numbers=row.stacked())
