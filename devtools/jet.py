"""A value with its first two derivatives, in long double: 11 bits wider than float64 on x86."""

from __future__ import annotations

import functools
import math
from typing import Any

import mpmath
import numpy as np

Wide = np.longdouble
Numbers = Any  # A number, or a NumPy array of them.

# Stands for infinity. It is far beyond float64, but its fourth power is still a long double.
HUGE = Wide("1e1000")


class Jet:
    __array_priority__ = 1
    __array_ufunc__ = None

    def __init__(self, value: Numbers, slope: Numbers = 0, curvature: Numbers = 0) -> None:
        self.value, self.slope, self.curvature = value, slope, curvature

    def then(self, value: Numbers, slope: Numbers, curvature: Numbers) -> Jet:
        """The chain rule, for a function with these derivatives at self.value."""
        return Jet(value, slope * self.slope, curvature * self.slope**2 + slope * self.curvature)

    def __add__(self, other: Jet | Numbers) -> Jet:
        other = lift(other)
        return Jet(
            self.value + other.value, self.slope + other.slope, self.curvature + other.curvature
        )

    def __mul__(self, other: Jet | Numbers) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value * other, self.slope * other, self.curvature * other)
        return Jet(
            self.value * other.value,
            self.slope * other.value + self.value * other.slope,
            self.curvature * other.value
            + 2 * self.slope * other.slope
            + self.value * other.curvature,
        )

    def __pow__(self, p: Numbers) -> Jet:
        p, x = Wide(p), self.value
        if p == 0:
            return Jet(np.where(np.isnan(x), x, 1))
        if p != np.floor(p):  # A root of HUGE is not huge.
            x = np.where(np.abs(x) >= HUGE, x * np.inf, x)
        return self.then(x**p, p * x ** (p - 1), 0 if p == 1 else p * (p - 1) * x ** (p - 2))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Jet:
        return self * -1

    def __sub__(self, other: Jet | Numbers) -> Jet:
        return self + -other

    def __rsub__(self, other: Jet | Numbers) -> Jet:
        return -self + other

    def __truediv__(self, other: Jet | Numbers) -> Jet:
        return self * (other**-1 if isinstance(other, Jet) else 1 / Wide(other))

    def __rtruediv__(self, other: Jet | Numbers) -> Jet:
        return self**-1 * other

    def __abs__(self) -> Jet:
        return self.then(np.abs(self.value), np.sign(self.value), 0)

    def __lt__(self, other: Numbers) -> Numbers:
        return self.value < other

    def __le__(self, other: Numbers) -> Numbers:
        return self.value <= other

    def __gt__(self, other: Numbers) -> Numbers:
        return self.value > other

    def __ge__(self, other: Numbers) -> Numbers:
        return self.value >= other


def lift(x: Jet | Numbers) -> Jet:
    return x if isinstance(x, Jet) else Jet(Wide(x))


def where(condition: Numbers, a: Jet | Numbers, b: Jet | Numbers) -> Jet:
    pairs = zip(vars(lift(a)).values(), vars(lift(b)).values(), strict=True)
    return Jet(*(np.where(condition, *pair) for pair in pairs))


def exp(x: Jet) -> Jet:
    return x.then(*[np.exp(x.value)] * 3)


def expm1(x: Jet) -> Jet:
    return x.then(np.expm1(x.value), np.exp(x.value), np.exp(x.value))


def log(x: Jet) -> Jet:
    return x.then(np.where(x >= HUGE, np.inf, np.log(x.value)), 1 / x.value, -(x.value**-2))


def log1p(x: Jet) -> Jet:
    return x.then(np.log1p(x.value), 1 / (1 + x.value), -((1 + x.value) ** -2))


def sqrt(x: Jet) -> Jet:
    root = np.sqrt(x.value)
    return x.then(root, 0.5 / root, -0.25 / root**3)


def _waves(x: Jet) -> tuple[Numbers, Numbers]:
    angle = np.where(abs(x) >= HUGE, np.nan, x.value)
    return np.sin(angle), np.cos(angle)


def sin(x: Jet) -> Jet:
    s, c = _waves(x)
    return x.then(s, c, -s)


def cos(x: Jet) -> Jet:
    s, c = _waves(x)
    return x.then(c, -s, -c)


def tanh(x: Jet) -> Jet:
    t, sech2 = np.tanh(x.value), np.cosh(x.value) ** -2
    return x.then(t, sech2, -2 * t * sech2)


def sigmoid(x: Jet) -> Jet:
    half = tanh(x / 2)
    return Jet(1 / (1 + np.exp(-x.value)), half.slope / 2, half.curvature / 2)


def softplus(x: Jet) -> Jet:
    s = sigmoid(Jet(x.value, 1))
    return x.then(np.logaddexp(x.value, 0), s.value, s.slope)


def x_minus_tanh(x: Jet) -> Jet:
    """Near zero, (x cosh x - sinh x) / cosh x by the numerator's series, whose terms all add."""
    v, t = x.value, np.tanh(x.value)
    term, total = v, 0
    for n in range(1, 14):
        term = term * v * v / (2 * n * (2 * n + 1))
        total = total + 2 * n * term
    return x.then(
        np.where(np.abs(v) < 1, total / np.cosh(v), v - t), t * t, 2 * t / np.cosh(v) ** 2
    )


def to_mpf(x: Numbers) -> mpmath.mpf:
    numerator, denominator = Wide(x).as_integer_ratio()
    return mpmath.mpf(numerator) / denominator


def from_mpf(x: mpmath.mpf) -> Wide:
    return Wide(mpmath.nstr(x, 25))


PI = 4 * np.arctan(Wide(1))


@functools.cache
def _wide_normal_cdf(point: Wide) -> Wide:
    with mpmath.workdps(25):
        return from_mpf(mpmath.ncdf(to_mpf(point)))


def normal_cdf(x: Jet) -> Jet:
    v = x.value
    density = np.exp(-v * v / 2) / np.sqrt(2 * PI)
    cdf = np.where(np.abs(v) < 1, 0.5 + v * density, v > 0)
    hard = (np.abs(v) > 1e-7) & (v > -40) & (v < 10)
    if np.array_equal(v[hard], v[hard].astype(np.float32)):  # Then float64 is wide enough.
        cdf[hard] = [math.erfc(-point / math.sqrt(2)) / 2 for point in v[hard].astype(float)]
    else:
        cdf[hard] = [_wide_normal_cdf(point) for point in v[hard]]
    return x.then(cdf, density, -v * density)
