"""What defines an elementwise activation, and how the reference evaluates one."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import arithmetic_dtype, as_array, as_bias, floating_dtype, is_traced, widen
from jaxacts.reference._derivatives import Formula, with_derivatives


class Output(NamedTuple):
    """What `save="output"` keeps."""

    y: Array
    side: Any  # The saved bit, or None.
    # The slope at a minimum is a square root, whose derivative is infinite at zero. For higher
    # derivatives this is a fraction of y's last place, which the root stays above. Otherwise 0.
    floor: float


@dataclass_transform(frozen_default=True)
class Activation:
    """The jax.numpy twin of a functor in ops/activations/. Annotated fields are its parameters.

    The formulas see float32 or float64 arrays, and parameters of the same dtype. The methods that
    take a dtype see Python floats. Only `value` and `slope` are required.
    """

    name: ClassVar[str]  # The functor's kName.
    has_slope: ClassVar[bool] = True
    has_flat_pieces: ClassVar[bool] = False
    prefers_output: ClassVar[bool] = False  # As the default, where that needs no mask.
    keeps_integers: ClassVar[bool] = False
    fuses_gate: ClassVar[bool] = False  # The functor's kFusesGate.

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array) -> Array:
        raise NotImplementedError

    def slope_from_output(self, saved: Output) -> Array:
        raise NotImplementedError

    def side(self, x: Array) -> Array:
        """The bit that tells apart two inputs with one output."""
        raise NotImplementedError

    def is_flat(self, x: Array) -> Array:
        return self.slope(x) == 0

    def plain(self, x: Array) -> Array:
        """The textbook formula, for complex numbers and for integers that stay integers."""
        raise TypeError(f"{self.name} is not defined for x of dtype {x.dtype}")

    def check(self) -> None:
        """Raises ValueError for parameters outside their range. Sees NumPy values."""

    def is_invertible(self, dtype: np.dtype) -> bool:
        """Whether `slope_from_output` is right for these parameters."""
        return self.defines("slope_from_output")

    def needs_mask(self, dtype: np.dtype) -> bool:
        return self.defines("side")

    def defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Activation, method)

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    @property
    def is_static(self) -> bool:
        return all(isinstance(parameter, int | float) for parameter in self.parameters)

    def converted(self, convert: Callable[[Any], Any]) -> Self:
        return type(self)(*map(convert, self.parameters))

    def checked(self) -> Self:
        """With each parameter a Python number or a JAX array, and within its range."""
        clean = type(self)(*(_as_parameter(name, value) for name, value in vars(self).items()))
        if not any(map(is_traced, clean.parameters)):
            clean.converted(np.asarray).check()
        return clean

    def rounded_for(self, dtype: np.dtype) -> Self:
        """With static parameters as the arithmetic of `dtype` sees them."""
        return self.converted(lambda parameter: round_to(parameter, arithmetic_dtype(dtype)) + 0.0)

    def formula(self, method: str) -> Formula:
        """A method as a function of x and the parameters."""
        return lambda x, *parameters: getattr(type(self)(*parameters), method)(x)

    def arrays(self, dtype: np.dtype) -> list[Array]:
        return [jnp.asarray(parameter, dtype) for parameter in self.parameters]

    def at(self, x: Array) -> Array:
        """The value at a float32 or float64 x, differentiable to any order."""
        if not self.has_slope:
            return self.value(jax.lax.stop_gradient(x))
        flat = self.formula("is_flat") if self.has_flat_pieces else None
        function = with_derivatives(self.formula("value"), self.formula("slope"), flat)
        return function(x, *self.arrays(x.dtype))

    def slope_at(self, x: Array) -> Array:
        return with_derivatives(self.formula("slope"))(x, *self.arrays(x.dtype))

    def slope_at_output(self, saved: Output) -> Array:
        def formula(y: Array, side: Any) -> Array:
            return type(self)(*self.arrays(y.dtype)).slope_from_output(Output(y, side, saved.floor))

        if saved.side is None:
            return with_derivatives(partial(formula, side=None))(saved.y)
        return with_derivatives(formula)(saved.y, saved.side)


def _as_parameter(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float):
        return as_array(name, value)
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return value


def round_to(value: float, dtype: np.dtype) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(float(value)).astype(dtype))


def next_after(value: float, direction: float, dtype: np.dtype) -> float:
    """The nearest number of `dtype` strictly beyond `value`, upwards for a positive direction."""
    nearest = round_to(value, dtype)
    if (nearest - value) * direction > 0:
        return nearest
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.array(nearest, dtype), np.array(direction * math.inf, dtype)))


def is_well_scaled(scale: float, dtype: np.dtype) -> bool:
    """Whether outputs of about this size keep all their digits in `dtype`."""
    limits = jnp.finfo(dtype)
    return 16 * float(limits.tiny) <= abs(scale) <= float(limits.max) / 16


def require(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise ValueError(problem)


class Probe:
    """Passed as x, makes an elementwise function return its Activation. `gated` uses it."""


def evaluate(activation: Activation, x: ArrayLike, bias: ArrayLike | None = None) -> Array:
    activation = activation.checked()
    if isinstance(x, Probe) and bias is None:
        return activation
    x = as_array("x", x)
    bias = None if bias is None else as_bias(bias, x)
    arrays = [p for p in activation.parameters if not isinstance(p, int | float)]
    try:
        shape = jnp.broadcast_shapes(x.shape, *(array.shape for array in arrays))
    except ValueError as error:
        shapes = ", ".join(f"{name} {jnp.shape(p)}" for name, p in vars(activation).items())
        raise ValueError(f"{shapes} cannot be broadcast with x of shape {x.shape}") from error
    is_float = jnp.issubdtype(x.dtype, jnp.inexact)
    dtype = jnp.result_type(x, *arrays, *([] if is_float or bias is None else [bias]))
    stays_integer = activation.keeps_integers and not jnp.issubdtype(dtype, jnp.inexact)
    if stays_integer or jnp.issubdtype(dtype, jnp.complexfloating):
        return activation.plain(x if bias is None else x + bias)
    dtype = floating_dtype(dtype)
    wide = x if x.dtype == arithmetic_dtype(dtype) else x.astype(arithmetic_dtype(dtype))
    if bias is not None:
        wide = add_columns(wide, bias)
    y = activation.at(wide if shape == x.shape else jnp.broadcast_to(wide, shape))
    return y if y.dtype == dtype and jax.typeof(x).weak_type else y.astype(dtype)


def spread_columns(columns: Array, x: Array) -> Array:
    """Lines up a vector along x's last axis. Any leading axes, from vmap, stay in front."""
    return jnp.expand_dims(columns, range(columns.ndim - 1, x.ndim - 1))


def add_columns(x: Array, columns: Array) -> Array:
    return widen(x) + spread_columns(columns.astype(arithmetic_dtype(x.dtype)), x)
