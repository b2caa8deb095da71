"""Functions whose slope takes a few constant values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._src.activations.definition import Activation, Output, require
from jaxacts._src.activations.derivatives import clip, finite
from jaxacts._src.activations.lookup import defined_by
from jaxacts._src.activations.operation import apply
from jaxacts._src.activations.rounding import next_after, round_to
from jaxacts._src.core.arguments import as_array
from jaxacts._src.core.dispatch import demanded_backend
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Implementation, Save
from jaxacts._src.runtime.dtypes import arithmetic_dtype


class PiecewiseLinear(Activation):
    """Has slope `slopes()[0]` where `side` is true, and `slopes()[1]` elsewhere."""

    has_flat_pieces = True
    is_cheap = True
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


@defined_by(Identity)
def identity(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """x.

    Nothing runs and nothing is saved, unless `implementation` demands a kernel, which copies x.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.identity(jnp.array([-2.0, 0.5, 3.0]))
        Array([-2. ,  0.5,  3. ], dtype=float32)
    """
    if demanded_backend(IMPLEMENTATION.choose(implementation)):
        return apply(Identity(), x, save, implementation)
    SAVE.choose(save)  # Only checks it.
    return as_array("x", x)


class Relu(PiecewiseLinear):
    name = "relu"
    keeps_integers = True

    def value(self, x: Array) -> Array:
        return jnp.maximum(x, 0)

    def side(self, x: Array) -> Array:
        return x > 0

    def plain(self, x: Array) -> Array:
        return jax.nn.relu(x)


@defined_by(Relu)
def relu(
    x: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """max(x, 0).

    The gradient at 0 is 0.

    Args:
        x: The input array.
        bias: A 1-D array that is first added to x along the last axis.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.relu(jnp.array([-2.0, 0.5, 3.0]))
        Array([0. , 0.5, 3. ], dtype=float32)
    """
    return apply(Relu(), x, save, implementation, bias)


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


@defined_by(LeakyRelu)
def leaky_relu(
    x: ArrayLike,
    negative_slope: ArrayLike = 0.01,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x ≥ 0, else negative_slope · x.

    The gradient at 0 is 1. To learn the slope, see `prelu`.

    Args:
        x: The input array.
        negative_slope: The slope where x < 0.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.leaky_relu(jnp.array([-2.0, 0.5, 3.0]))
        Array([-0.02,  0.5 ,  3.  ], dtype=float32)
    """
    return apply(LeakyRelu(negative_slope), x, save, implementation)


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


@defined_by(Brelu)
def brelu(
    x: ArrayLike,
    t_min: ArrayLike = 0.0,
    t_max: ArrayLike = 24.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(x, t_min, t_max).

    The gradient at both kinks is 0.

    Args:
        x: The input array.
        t_min: The lower bound.
        t_max: The upper bound. It must not be below `t_min`.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.brelu(jnp.array([-2.0, 0.5, 30.0]))
        Array([ 0. ,  0.5, 24. ], dtype=float32)
    """
    return apply(Brelu(t_min, t_max), x, save, implementation)


class Relu6(Clipped):
    name = "relu6"
    threshold: Any

    def bounds(self) -> tuple[Any, Any]:
        return 0, self.threshold

    def check(self) -> None:
        require(self.threshold >= 0, f"threshold must not be negative, but is {self.threshold}")

    def plain(self, x: Array) -> Array:
        return self.value(x)


@defined_by(Relu6)
def relu6(
    x: ArrayLike,
    threshold: ArrayLike = 6.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(x, 0, threshold).

    The gradient at both kinks is 0.

    Args:
        x: The input array.
        threshold: The upper bound. It must not be negative.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.relu6(jnp.array([-2.0, 0.5, 7.0]))
        Array([0. , 0.5, 6. ], dtype=float32)
    """
    return apply(Relu6(threshold), x, save, implementation)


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


@defined_by(HardTanh)
def hard_tanh(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """clip(x, −1, 1).

    The gradient at both kinks is 1.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.hard_tanh(jnp.array([-2.0, 0.5, 3.0]))
        Array([-1. ,  0.5,  1. ], dtype=float32)
    """
    return apply(HardTanh(), x, save, implementation)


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


@defined_by(HardSigmoid)
def hard_sigmoid(
    x: ArrayLike,
    slope: ArrayLike = 1 / 6,
    offset: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """clip(slope · x + offset, 0, 1).

    The gradient at both kinks is 0.

    Args:
        x: The input array.
        slope: The slope between the two kinks.
        offset: The value at 0, before clipping.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.hard_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.1667, 0.5833, 1.    ], dtype=float32)
    """
    return apply(HardSigmoid(slope, offset), x, save, implementation)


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


@defined_by(SparseSigmoid)
def sparse_sigmoid(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """clip((x + 1) / 2, 0, 1).

    The gradient at both kinks is 0.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.sparse_sigmoid(jnp.array([-2.0, 0.5, 3.0]))
        Array([0.  , 0.75, 1.  ], dtype=float32)
    """
    return apply(SparseSigmoid(), x, save, implementation)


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


@defined_by(Softshrink)
def softshrink(
    x: ArrayLike,
    lambda_: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x − λ above λ, x + λ below −λ, else 0.

    The gradient at both kinks is 0.

    Args:
        x: The input array.
        lambda_: The distance λ by which x moves towards 0. It must not be negative.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.softshrink(jnp.array([-2.0, 0.5, 3.0]))
        Array([-1.5,  0. ,  2.5], dtype=float32)
    """
    return apply(Softshrink(lambda_), x, save, implementation)


class HardShrink(PiecewiseLinear):
    name = "hard_shrink"
    threshold: Any

    def value(self, x: Array) -> Array:
        return jnp.where(jnp.abs(x) <= self.threshold, 0, x)

    def side(self, x: Array) -> Array:
        return jnp.abs(x) > self.threshold


@defined_by(HardShrink)
def hard_shrink(
    x: ArrayLike,
    threshold: ArrayLike = 0.5,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where |x| > threshold, else 0.

    The gradient at both jumps is 0.

    Args:
        x: The input array.
        threshold: The largest magnitude that gives 0.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.hard_shrink(jnp.array([-2.0, 0.5, 3.0]))
        Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(HardShrink(threshold), x, save, implementation)


class ThresholdedRelu(PiecewiseLinear):
    name = "thresholded_relu"
    threshold: Any

    def value(self, x: Array) -> Array:
        return jnp.where(x <= self.threshold, 0, x)

    def side(self, x: Array) -> Array:
        return x > self.threshold

    def needs_mask(self, dtype: np.dtype) -> bool:
        return self.threshold < 0  # Then x = 0 has slope 1.


@defined_by(ThresholdedRelu)
def thresholded_relu(
    x: ArrayLike,
    threshold: ArrayLike = 1.0,
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Array:
    """x where x > threshold, else 0.

    The gradient at the jump is 0.

    Args:
        x: The input array.
        threshold: The largest input that gives 0.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.thresholded_relu(jnp.array([-2.0, 0.5, 3.0]))
        Array([0., 0., 3.], dtype=float32)
    """
    return apply(ThresholdedRelu(threshold), x, save, implementation)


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


@defined_by(Abs)
def abs(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """|x|.

    The gradient at 0 is 0.

    Args:
        x: The input array.
        save: What the backward pass keeps: "input", "output" or None for the default.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.abs(jnp.array([-2.0, 0.5, 3.0]))
        Array([2. , 0.5, 3. ], dtype=float32)
    """
    return apply(Abs(), x, save, implementation)


class Step(Activation):
    has_slope = False
    keeps_integers = True

    def plain(self, x: Array) -> Array:
        return self.value(x)


class Ceil(Step):
    name = "ceil"

    def value(self, x: Array) -> Array:
        return jnp.ceil(x)


@defined_by(Ceil)
def ceil(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """⌈x⌉.

    The gradient is 0, and nothing is saved for it.

    Args:
        x: The input array.
        save: Any value gives the same result here.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.ceil(jnp.array([-1.5, 0.5, 3.0]))
        Array([-1.,  1.,  3.], dtype=float32)
    """
    return apply(Ceil(), x, save, implementation)


class Floor(Step):
    name = "floor"

    def value(self, x: Array) -> Array:
        return jnp.floor(x)


@defined_by(Floor)
def floor(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """⌊x⌋.

    The gradient is 0, and nothing is saved for it.

    Args:
        x: The input array.
        save: Any value gives the same result here.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.floor(jnp.array([-1.5, 0.5, 3.0]))
        Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(Floor(), x, save, implementation)


class Round(Step):
    name = "round"

    def value(self, x: Array) -> Array:
        return jnp.round(x)


@defined_by(Round)
def round(
    x: ArrayLike, *, save: Save | None = None, implementation: Implementation | None = None
) -> Array:
    """The nearest integer, with ties to even.

    The gradient is 0, and nothing is saved for it.

    Args:
        x: The input array.
        save: Any value gives the same result here.
        implementation: What computes it: "cuda", "cpu", "reference", "emulator" or None to choose.

    Returns:
        An array with x's shape, and with its dtype if that is floating-point.

    Examples:
        >>> jaxacts.round(jnp.array([-1.5, 0.5, 2.6]))
        Array([-2.,  0.,  3.], dtype=float32)
    """
    return apply(Round(), x, save, implementation)
