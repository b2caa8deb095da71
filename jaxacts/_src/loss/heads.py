"""Heads, which make logits, and the softmaxes of those logits that one pass sums up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxacts._src.core.dispatch import demanded_backend
from jaxacts._src.core.operation import Arrays
from jaxacts._src.core.settings import Choice
from jaxacts._src.loss import kernels
from jaxacts._src.loss.statistics import EVEN_TARGET, Rows, product, rounded
from jaxacts._src.loss.summary import Summary, weighted


class Head(NamedTuple):
    """The logits x @ weights + bias."""

    x: Any
    weights: Any
    bias: Any
    class_axis: int  # Of the weights: -1, or -2 for an embedding.
    operand_dtype: np.dtype  # To which x and the weights are cast.
    product_dtype: np.dtype
    logits_dtype: np.dtype
    precision: Any
    shards: int = 1  # The devices that are known to split the classes.
    spare_bytes: int = 0  # What a chunk may take in any case.

    @property
    def classes(self) -> int:
        return self.weights.shape[self.class_axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.x.shape[:-1], self.classes

    @property
    def gradient_dtype(self) -> np.dtype:
        """In which the logits' gradient enters the matmuls. float16 would lose its small parts."""
        return self.product_dtype if self.operand_dtype == np.float16 else self.operand_dtype

    def logits(self, subscripts: str, out_sharding: Any = None) -> Array:
        products = jnp.einsum(
            subscripts,
            self.x.astype(self.operand_dtype),
            self.weights.astype(self.operand_dtype),
            precision=self.precision,
            preferred_element_type=self.product_dtype,
            out_sharding=out_sharding,
        )
        if self.bias is None:
            return products.astype(self.logits_dtype)
        total = rounded(products) + lax.broadcast_to_rank(self.bias, products.ndim)
        return total.astype(self.logits_dtype)


class Softmax(NamedTuple):
    """softmax(scale · z), where z is a head's logits, times any sign, after any cap."""

    head: int  # Its position among those of the pass.
    labels: Any
    where: Any = None
    softcap: float | None = None
    scale: Any = None  # Not negative. Like the sign, it has a number for each row.
    sign: Any = None
    # Those of summary.py's numbers that it needs, and "spread". The kernel gives the rest anyway.
    extras: tuple[str, ...] = ()

    @property
    def results(self) -> tuple[str, ...]:
        extras = (name for name in self.extras if name not in self.readings)
        return "others", "label_logit", *extras

    @property
    def readings(self) -> tuple[str, ...]:
        return "peak", "mass", "has_label", *(n for n in self.extras if n in ("argmax", "ties"))

    def rows(self, logits: Sequence[Array]) -> Rows:
        own = logits[self.head]
        own = own if self.sign is None else own * self.sign[..., None].astype(own.dtype)
        return Rows(own, self.labels, None, self.where, -1, self.softcap, self.scale)


def sums(
    softmaxes: Sequence[Softmax], logits: Sequence[Array], peaks: Sequence[Array]
) -> list[dict[str, Array]]:
    """Each softmax's numbers, given its peak. JAX can differentiate them."""
    every = [softmax.rows(logits) for softmax in softmaxes]
    gaps = list(map(Rows.gaps, every, peaks))

    def numbers(index: int) -> dict[str, Array]:
        rows, peak, extras = every[index], peaks[index], softmaxes[index].extras
        weights, leads, count = rows.weights(gaps[index]), rows.leads(peak), rows.logits.shape[-1]
        summands = {weighted(other): product(weights, each) for other, each in enumerate(gaps)} | {
            "total": weights,
            "ties": leads.astype(weights.dtype),
            "tied": jnp.where(leads, gaps[index], 0),
        }
        if "other_gaps" in extras:
            summands["other_gaps"] = rows.at_label(0, EVEN_TARGET * gaps[index])
        found = rows.sums(peak) | {n: each.sum(-1) for n, each in summands.items() if n in extras}
        if "argmax" in extras:  # Unlike jnp.argmax, a plain maximum joins the sums in one kernel.
            found["argmax"] = -jnp.where(leads, count - rows.classes(), 0).max(-1) % count
        return found

    return list(map(numbers, range(len(softmaxes))))


def differentiable_sums(
    softmaxes: Sequence[Softmax], logits: Sequence[Array], peaks: Sequence[Array]
) -> list[Arrays]:
    found = zip(softmaxes, sums(softmaxes, list(map(rounded, logits)), peaks), strict=True)
    return [{name: numbers[name] for name in softmax.results} for softmax, numbers in found]


def summaries(
    softmaxes: Sequence[Softmax], logits: Sequence[Array], implementation: Choice
) -> list[Summary]:
    """The kernel reads the logits once, and XLA reads them again if more is needed."""
    first = [
        kernels.statistics(
            softmax.rows(logits),
            implementation if softmax.sign is None else _unless_demanded(implementation),
            needs_spread="spread" in softmax.extras,
        )
        for softmax in softmaxes
    ]
    second = sums(softmaxes, logits, [numbers["peak"] for numbers in first])

    def summary(softmax: Softmax, kernel: Arrays, xla: Arrays) -> Summary:
        numbers = {name: xla[name] for name in softmax.extras} | dict(kernel)
        if softmax.scale is not None:
            numbers["others"] = xla["others"]
        return Summary(numbers, softmax.softcap, softmax.scale)

    return list(map(summary, softmaxes, first, second))


def _unless_demanded(implementation: Choice) -> Choice:
    """For a place where a kernel would need an array that XLA's own never stores."""
    return implementation if demanded_backend(implementation) else Choice("reference")


def kernel_gradient(
    head: Head, rows: Rows, peak: Array, cotangents: Arrays, implementation: Choice
) -> Array:
    is_narrowed = head.gradient_dtype != head.logits_dtype
    choice = _unless_demanded(implementation) if is_narrowed else implementation
    return kernels.logits_gradient(rows, peak, cotangents, choice)


def is_idle(cotangents: Sequence[Arrays]) -> Array:
    return jnp.stack([d == 0 for d in jax.tree.leaves(cotangents)]).all(0)


def gradients(
    softmaxes: Sequence[Softmax],
    logits: Sequence[Array],
    peaks: Sequence[Array],
    cotangents: Sequence[Arrays],
) -> tuple[list[Array], list[Array | None]]:
    """Those of the logits, widened, and of the scales. A row without a cotangent has 0 in them."""

    def read(logits: list[Array], scales: list[Array | None]) -> list[Arrays]:
        scaled = [each._replace(scale=s) for each, s in zip(softmaxes, scales, strict=True)]
        found = zip(sums(scaled, logits, peaks), cotangents, strict=True)
        return [{name: numbers[name] for name in wanted} for numbers, wanted in found]

    pullback = jax.vjp(read, list(map(rounded, logits)), [each.scale for each in softmaxes])[1]
    idle = is_idle(cotangents)

    def unless_idle(gradient: Array) -> Array:
        return jnp.where(idle if gradient.ndim == idle.ndim else idle[..., None], 0, gradient)

    return jax.tree.map(unless_idle, pullback(list(map(dict, cotangents))))
