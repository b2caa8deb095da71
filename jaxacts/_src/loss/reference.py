"""The losses in plain jax.numpy, on whole logits.

They share only the checks of their arguments with the rest of this folder, and so can check it.
"""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.core.arguments import as_array
from jaxacts._src.loss import arguments
from jaxacts._src.loss.arguments import IGNORED, INVALID
from jaxacts._src.loss.heads import Head
from jaxacts._src.loss.linear_api import SoftmaxStatistics
from jaxacts._src.runtime.dtypes import floating_dtype, widen
from jaxacts._src.softmax.reference import Axes, keep, log_probabilities


def _gathered(array: Array, classes: int, axis_name: Hashable | None) -> Array:
    if axis_name is None or array.shape[-1] != classes:
        return array
    return lax.all_gather(array, axis_name, axis=array.ndim - 1, tiled=True, to="invarying")


def _admitted(flags: Array | None, labels: Array | None, rank: int) -> Array:
    admitted = jnp.ones((1,) * rank, bool) if flags is None else flags
    return admitted if labels is None else admitted & (labels != IGNORED)[..., None]


class Softmax:
    """Along the last axis. Rows that are left out hold zeros, whatever their logits were."""

    def __init__(
        self,
        logits: Array,
        labels: Array | None,
        flags: Array | None,
        softcap: Any,
        temperature: Any,
        axis_name: Hashable | None,
    ) -> None:
        classes, self.labels = logits.shape[-1], labels
        self.flags = None if flags is None else _gathered(flags, classes, axis_name)
        admitted = _admitted(self.flags, labels, logits.ndim)
        self.counts = admitted.any(-1)
        self.admitted = admitted | ~self.counts[..., None]
        self.logits = widen(_gathered(logits, classes, axis_name))
        z = keep(admitted | self._is_label(self.logits), self.logits)
        if (softcap := arguments.as_softcap(softcap)) is not None:
            z = softcap * jnp.tanh(z / softcap)
        scale = arguments.as_scale(temperature, z.dtype)
        self.z = z if scale is None else jnp.where(jnp.isinf(z), z, keep(~jnp.isinf(z), z) * scale)
        self.log_p = log_probabilities(self.z, self.admitted, (-1,))
        self.log_sum = jax.nn.logsumexp(self.z, -1, where=self.admitted)

    @classmethod
    def of(cls, head: Head, labels: Array | None, where: Any, *options: Any) -> "Softmax":
        flags = arguments.as_flags(where, head.shape, (-1,))
        counts = _admitted(flags, labels, head.x.ndim).any(-1, keepdims=True)
        x = jnp.where(counts | jnp.isfinite(head.x), head.x, 0)
        logits = jnp.dot(x, head.weights, preferred_element_type=head.product_dtype)
        bias = 0 if head.bias is None else lax.broadcast_to_rank(head.bias, logits.ndim)
        return cls(logits + bias, labels, flags, *options)

    def _is_label(self, like: Array) -> Array:
        if self.labels is None:
            return jnp.zeros_like(like, bool)
        classes = lax.broadcast_to_rank(jnp.arange(like.shape[-1]), like.ndim)
        return (classes == self.labels[..., None]) & self.counts[..., None]

    def counted(self, per_row: Array) -> Array:
        return jnp.where(self.counts, per_row, 0)

    def label_loss(self) -> Array:
        log_p = jnp.where(self.admitted, self.log_p, self.z - self.log_sum[..., None])
        loss = -keep(self._is_label(log_p), log_p).sum(-1)
        return loss + 0 / (~self.counts | (self.labels != INVALID)).astype(loss.dtype)

    def loss(self, label_smoothing: Any, z_loss: Any) -> Array:
        loss = self.label_loss()
        if (smoothing := arguments.as_smoothing(label_smoothing)) is not None:
            even = -jnp.mean(self.log_p, -1, where=self.admitted)
            loss = (1 - smoothing) * loss + smoothing * even
        if (penalty := arguments.as_z_loss(z_loss)) is not None:
            loss += penalty * self.log_sum**2
        return self.counted(loss)

    def mean_of(self, values: Array) -> Array:
        p = jnp.exp(self.log_p)
        return self.counted((p * keep(p > 0, values)).sum(-1))

    def statistics(self) -> SoftmaxStatistics:
        return SoftmaxStatistics(
            None if self.labels is None else self.counted(-self.label_loss()),
            self.mean_of(-self.log_p),
            self.counted(self.log_sum),
            jnp.argmax(keep(self.flags, self.logits, -jnp.inf), -1).astype(jnp.int32),
        )

    def divergence_of(self, other: "Softmax") -> Array:
        return self.mean_of(keep(self.admitted, self.log_p) - keep(self.admitted, other.log_p))


def target_loss(logits: Array, targets: Array, flags: Array | None, axes: Axes) -> Array:
    log_p = log_probabilities(widen(logits.astype(targets.dtype)), flags, axes)
    terms = widen(targets) * jnp.where((targets == 0) & jnp.isinf(log_p), 0, keep(flags, log_p))
    return -keep(flags, terms).sum(axes)


def log_sum_exp(a: Array, axis: Any, b: Any, keepdims: bool, return_sign: Any, where: Any) -> Any:
    factors = None if b is None else as_array("b", b)
    dtype = floating_dtype(jnp.result_type(a, a if factors is None else factors))
    wide = a.astype(jnp.promote_types(dtype, jnp.float32))
    results = jax.nn.logsumexp(wide, axis, factors, keepdims, return_sign, where)
    return jax.tree.map(lambda result: result.astype(dtype), results)
