"""The statistics of the logits x @ weights + bias, as an operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.core.operation import Arrays
from jaxacts._src.loss.chunks import Chunks, Projection
from jaxacts._src.loss.operation import RowStatistics, statistics_type
from jaxacts._src.loss.statistics import Rows, Statistics
from jaxacts._src.lowering.custom_call import Types
from jaxacts._src.lowering.sharding import Devices, partitions


@dataclass(frozen=True, kw_only=True)
class LinearStatistics(RowStatistics):
    """The variables are x, the weights and any bias. The constants are the labels and `where`."""

    projection: Projection
    shared = ("weights", "bias")

    @property
    def name(self) -> str:
        return "linear_cross_entropy"

    def forward_types(self, inputs: Types) -> Types:
        return {"y": statistics_type(inputs["x"], -1, self.projection.logits_dtype(inputs))}

    def composition(self, types: Types, devices: Devices) -> Self:
        return self.replace(
            pieces=devices.possible_shards(types["weights"], self.projection.class_axis)
        )

    def _chunks(self, arrays: Arrays) -> Chunks:
        return Chunks(arrays, self.projection, self.pieces, self.softcap, self.implementation)

    def forward(self, inputs: Arrays) -> Arrays:
        return {
            "y": self._for_each_batch(
                lambda arrays: self._chunks(arrays).statistics().stacked(), inputs
            )
        }

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        dy = cotangents["y"]

        def gradients(arrays: Arrays, dy: Array) -> Arrays:
            peak, cotangent = Statistics.of(arrays["y"]).peak, Statistics.of(dy)
            # A row without a cotangent adds nothing to the weights' gradient, even if it is NaN.
            x, is_idle = arrays["x"], (dy == 0).all(-1, keepdims=True)
            arrays = {**arrays, "x": jnp.where(is_idle & ~jnp.isfinite(x), 0, x)}
            variables = {name: arrays[name] for name in self.variables}
            if not self.higher_order:
                return self._chunks(arrays).gradients(variables, peak, cotangent)
            logits, pullback = jax.vjp(self._all_logits, variables)
            return pullback(self._rows(logits, arrays).logits_gradient(peak, cotangent))[0]

        return self._for_each_batch(gradients, residuals, dy)

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        def tangent(arrays: Arrays, tangents: Arrays) -> Array:
            peak = Statistics.of(arrays["y"]).peak
            if not self.higher_order:
                return self._chunks(arrays).tangent(peak, tangents).stacked()
            variables = {name: arrays[name] for name in self.variables}
            logits, dlogits = jax.jvp(self._all_logits, (variables,), (tangents,))
            return self._rows(logits, arrays).tangent(peak, dlogits).stacked()

        return {"y": self._for_each_batch(tangent, residuals, tangents)}

    def _all_logits(self, variables: Arrays) -> Array:
        """For higher derivatives, which JAX takes and which would keep every chunk anyway."""
        x, weights = (variables[name].astype(self.projection.dtype) for name in ("x", "weights"))
        weights = jnp.moveaxis(weights, self.projection.class_axis, -1)
        by_row, by_class = partitions(jax.typeof(x)), partitions(jax.typeof(weights))
        sharding = jax.P(*by_row[:-1], by_class[-1]) if any(by_row + by_class) else None
        logits = jnp.einsum("...f,fc->...c", x, weights, out_sharding=sharding)
        if "bias" not in variables:
            return logits
        return logits + lax.broadcast_to_rank(variables["bias"], logits.ndim)

    def _rows(self, logits: Array, arrays: Arrays) -> Rows:
        return Rows(logits, arrays["labels"], None, arrays.get("where"), -1, self.softcap)

    def _for_each_batch(self, function: Callable[..., Any], arrays: Arrays, *rest: Any) -> Any:
        """vmap's axes are in front of every array, where the weights differ along them."""
        if "where" in arrays:
            batch, where = arrays["x"].shape[: self.batch_rank], arrays["where"]
            arrays = {**arrays, "where": jnp.broadcast_to(where, batch + where.shape[len(batch) :])}
        for _ in range(self.batch_rank):
            function = jax.vmap(function)
        with jax.default_matmul_precision(self.projection.precision):
            return function(arrays, *rest)
