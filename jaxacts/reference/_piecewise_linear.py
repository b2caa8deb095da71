"""Functions whose slope takes a few constant values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import arithmetic_dtype
from jaxacts._exports import publish
from jaxacts.reference._activation import Activation, Output, require
from jaxacts.reference._derivatives import clip, finite
from jaxacts.reference._evaluation import evaluate
from jaxacts.reference._rounding import next_after, round_to


class PiecewiseLinear(Activation):
    """Has slope `slopes()[0]` where `side` is true, and `slopes()[1]` elsewhere."""

    has_flat_pieces = True
    prefers_output = True

    def slopes(self) -> tuple[Any, Any]:
        return 1, 0

    def side_from_output(self, y: Array) -> Array:
        return self.side(y)

    def slope(self, x: Array) -> Array:
        return self.slope_from_output(Output(x, self.side(x), 0))

    def slope_from_output(self, saved: Output) -> Array:
        side = self.side_from_output(saved.y) if saved.side is None else saved.side
        return jnp.where(side, *self.slopes()).astype(saved.y.dtype)

    def needs_mask(self, dtype: np.dtype) -> bool:
        return False


class Identity(Activation):
    name = "identity"
    prefers_output = True
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return x

    def slope(self, x: Array) -> Array:
        return jnp.ones_like(x)

    def slope_from_output(self, saved: Output) -> Array:
        return self.slope(saved.y)

    plain = value


@publish
def identity(x: ArrayLike) -> Array:
    """`jaxacts.identity` in jax.numpy."""
    return evaluate(Identity(), x)


class Relu(PiecewiseLinear):
    name = "relu"
    keeps_integers = True
    fuses_gate = True

    def value(self, x: Array) -> Array:
        return jnp.maximum(x, 0)

    def side(self, x: Array) -> Array:
        return x > 0

    def plain(self, x: Array) -> Array:
        return jax.nn.relu(x)


@publish
def relu(x: ArrayLike, *, bias: ArrayLike | None = None) -> Array:
    """`jaxacts.relu` in jax.numpy."""
    return evaluate(Relu(), x, bias)


class LeakyRelu(PiecewiseLinear):
    name = "leaky_relu"
    negative_slope: Any

    def value(self, x: Array) -> Array:
        # -0 gives +0, so that y's sign bit tells the side even where the product underflows.
        multiplied = jnp.where(self.negative_slope == 0, finite(x), x)
        return jnp.where(x >= 0, jnp.abs(x), self.negative_slope * multiplied)

    def slopes(self) -> tuple[Any, Any]:
        return 1, self.negative_slope

    def side(self, x: Array) -> Array:
        return x >= 0

    def side_from_output(self, y: Array) -> Array:
        return ~jnp.signbit(y)

    def needs_mask(self, dtype: np.dtype) -> bool:
        return self.negative_slope < 0

    def plain(self, x: Array) -> Array:
        return jax.nn.leaky_relu(x, self.negative_slope)


@publish
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`jaxacts.leaky_relu` in jax.numpy."""
    return evaluate(LeakyRelu(negative_slope), x)


class Clipped(PiecewiseLinear):
    def bounds(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def value(self, x: Array) -> Array:
        low, high = self.bounds()
        return jnp.where(x >= high, high, jnp.where(x <= low, low, x))

    def side(self, x: Array) -> Array:
        low, high = self.bounds()
        return (x > low) & (x < high)

    def needs_mask(self, dtype: np.dtype) -> bool:
        # A bound that rounds inwards is also the output of an unclipped x.
        low, high = self.bounds()
        return round_to(low, dtype) > low or round_to(high, dtype) < high


class Brelu(Clipped):
    name = "brelu"
    t_min: Any
    t_max: Any

    def bounds(self) -> tuple[Any, Any]:
        return self.t_min, self.t_max

    def check(self) -> None:
        require(
            self.t_min <= self.t_max, f"t_min ({self.t_min}) must not exceed t_max ({self.t_max})"
        )


@publish
def brelu(x: ArrayLike, t_min: ArrayLike = 0.0, t_max: ArrayLike = 24.0) -> Array:
    """`jaxacts.brelu` in jax.numpy."""
    return evaluate(Brelu(t_min, t_max), x)


class Relu6(Clipped):
    name = "relu6"
    threshold: Any

    def bounds(self) -> tuple[Any, Any]:
        return 0, self.threshold

    def check(self) -> None:
        require(self.threshold >= 0, f"threshold must not be negative, but is {self.threshold}")

    def plain(self, x: Array) -> Array:
        return self.value(x)


@publish
def relu6(x: ArrayLike, threshold: ArrayLike = 6.0) -> Array:
    """`jaxacts.relu6` in jax.numpy."""
    return evaluate(Relu6(threshold), x)


class HardTanh(PiecewiseLinear):
    name = "hard_tanh"
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return clip(x, -1, 1)

    def side(self, x: Array) -> Array:
        return jnp.abs(x) <= 1

    def needs_mask(self, dtype: np.dtype) -> bool:
        return True

    def plain(self, x: Array) -> Array:
        return jax.nn.hard_tanh(x)


@publish
def hard_tanh(x: ArrayLike) -> Array:
    """`jaxacts.hard_tanh` in jax.numpy."""
    return evaluate(HardTanh(), x)


class HardSigmoid(PiecewiseLinear):
    name = "hard_sigmoid"
    slope_: Any  # Plain `slope` is the method.
    offset: Any

    # x is compared with the rounded kinks: with a rounded 1/6, the line misses 0 and 1 at -3 and 3.
    def kinks(self, x: Array) -> tuple[Array, Array, Array]:
        """x, and where y reaches 0 and 1, all mirrored if the line falls."""
        steepness = jnp.abs(self.slope_)
        along = jnp.where(self.slope_ < 0, -finite(x), finite(x))
        return along, -self.offset / steepness, (1 - self.offset) / steepness

    def value(self, x: Array) -> Array:
        along, zero_at, one_at = self.kinks(x)
        line = clip(self.slope_ * finite(x) + self.offset, 0, 1)
        return jnp.where(along <= zero_at, 0, jnp.where(along >= one_at, 1, line))

    def slopes(self) -> tuple[Any, Any]:
        return self.slope_, 0

    def side(self, x: Array) -> Array:
        along, zero_at, one_at = self.kinks(x)
        return (along > zero_at) & (along < one_at)

    def side_from_output(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def needs_mask(self, dtype: np.dtype) -> bool:
        """Whether an x just inside a kink can round to 0 or 1, with or without a fused multiply."""
        if self.slope_ == 0:
            return False
        wide = arithmetic_dtype(dtype)
        for edge, inwards in ((0, 1), (1, -1)):
            kink = round_to(round_to(edge - self.offset, wide) / self.slope_, wide)
            product = self.slope_ * next_after(kink, inwards * np.sign(self.slope_), dtype)
            y = product + self.offset - inwards * math.fabs(product) * float(np.finfo(wide).eps)
            if not float(np.finfo(wide).tiny) <= round_to(y, dtype) < 1:
                return True
        return False

    def plain(self, x: Array) -> Array:
        return jnp.minimum(jnp.maximum(self.slope_ * x + self.offset, 0), 1)


@publish
def hard_sigmoid(x: ArrayLike, slope: ArrayLike = 1 / 6, offset: ArrayLike = 0.5) -> Array:
    """`jaxacts.hard_sigmoid` in jax.numpy."""
    return evaluate(HardSigmoid(slope, offset), x)


class SparseSigmoid(PiecewiseLinear):
    name = "sparse_sigmoid"

    def value(self, x: Array) -> Array:
        return clip(0.5 * x + 0.5, 0, 1)

    def slopes(self) -> tuple[Any, Any]:
        return 0.5, 0

    def side(self, x: Array) -> Array:
        return jnp.abs(x) < 1

    def needs_mask(self, dtype: np.dtype) -> bool:
        return True  # The last x below 1 rounds to y = 1 in every dtype.


@publish
def sparse_sigmoid(x: ArrayLike) -> Array:
    """`jaxacts.sparse_sigmoid` in jax.numpy."""
    return evaluate(SparseSigmoid(), x)


class Softshrink(PiecewiseLinear):
    name = "softshrink"
    lambda_: Any

    def value(self, x: Array) -> Array:
        shrunk = jnp.where(x > 0, x - self.lambda_, x + self.lambda_)
        return jnp.where(jnp.abs(x) <= self.lambda_, 0, shrunk)

    def side(self, x: Array) -> Array:
        return jnp.abs(x) > self.lambda_

    def side_from_output(self, y: Array) -> Array:
        return y != 0

    def needs_mask(self, dtype: np.dtype) -> bool:
        smallest = round_to(next_after(self.lambda_, 1, dtype) - self.lambda_, dtype)
        return self.lambda_ > 0 and smallest < float(np.finfo(arithmetic_dtype(dtype)).tiny)

    def check(self) -> None:
        require(self.lambda_ >= 0, f"lambda_ must not be negative, but is {self.lambda_}")


@publish
def softshrink(x: ArrayLike, lambda_: ArrayLike = 0.5) -> Array:
    """`jaxacts.softshrink` in jax.numpy."""
    return evaluate(Softshrink(lambda_), x)


class HardShrink(PiecewiseLinear):
    name = "hard_shrink"
    threshold: Any

    def value(self, x: Array) -> Array:
        return jnp.where(jnp.abs(x) <= self.threshold, 0, x)

    def side(self, x: Array) -> Array:
        return jnp.abs(x) > self.threshold


@publish
def hard_shrink(x: ArrayLike, threshold: ArrayLike = 0.5) -> Array:
    """`jaxacts.hard_shrink` in jax.numpy."""
    return evaluate(HardShrink(threshold), x)


class ThresholdedRelu(PiecewiseLinear):
    name = "thresholded_relu"
    threshold: Any

    def value(self, x: Array) -> Array:
        return jnp.where(x <= self.threshold, 0, x)

    def side(self, x: Array) -> Array:
        return x > self.threshold

    def needs_mask(self, dtype: np.dtype) -> bool:
        return self.threshold < 0  # Then x = 0 has slope 1.


@publish
def thresholded_relu(x: ArrayLike, threshold: ArrayLike = 1.0) -> Array:
    """`jaxacts.thresholded_relu` in jax.numpy."""
    return evaluate(ThresholdedRelu(threshold), x)


class Abs(Activation):
    name = "abs"
    has_flat_pieces = True
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return jnp.abs(x)

    def slope(self, x: Array) -> Array:
        return jnp.sign(x)

    def side(self, x: Array) -> Array:
        return x > 0

    def slope_from_output(self, saved: Output) -> Array:
        return jnp.where(saved.side, 1, -jnp.sign(saved.y))

    plain = value


@publish
def abs(x: ArrayLike) -> Array:
    """`jaxacts.abs` in jax.numpy."""
    return evaluate(Abs(), x)


class Step(Activation):
    has_slope = False
    keeps_integers = True

    def plain(self, x: Array) -> Array:
        return self.value(x)


class Ceil(Step):
    name = "ceil"

    def value(self, x: Array) -> Array:
        return jnp.ceil(x)


@publish
def ceil(x: ArrayLike) -> Array:
    """`jaxacts.ceil` in jax.numpy."""
    return evaluate(Ceil(), x)


class Floor(Step):
    name = "floor"

    def value(self, x: Array) -> Array:
        return jnp.floor(x)


@publish
def floor(x: ArrayLike) -> Array:
    """`jaxacts.floor` in jax.numpy."""
    return evaluate(Floor(), x)


class Round(Step):
    name = "round"

    def value(self, x: Array) -> Array:
        return jnp.round(x)


@publish
def round(x: ArrayLike) -> Array:
    """`jaxacts.round` in jax.numpy."""
    return evaluate(Round(), x)
