"""activation(gate) * up, from two arrays or one packed array."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray

from jaxacts._src.activations import operation as elementwise
from jaxacts._src.activations.composition import compose
from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.derivatives import chain
from jaxacts._src.activations.lookup import Function
from jaxacts._src.core.columns import as_columns, sum_rows
from jaxacts._src.core.differentiation import run_operation
from jaxacts._src.core.dispatch import choose_implementation, demanded_backend
from jaxacts._src.core.operation import Arrays, Operation
from jaxacts._src.core.settings import SAVE, Choice, saves_output
from jaxacts._src.gated.reference import (
    GatedCall,
    Packing,
    evaluate_gate,
    evaluate_gated,
    gate_and_up,
)
from jaxacts._src.lowering.custom_call import Emitter, Types, Values
from jaxacts._src.lowering.elementwise_call import emit_flat, emit_tiled, emit_viewed
from jaxacts._src.lowering.hlo import Shape
from jaxacts._src.lowering.sharding import explicit_shards, shard_like
from jaxacts._src.lowering.tiles import Tiles
from jaxacts._src.runtime.backends import lacks_kernel
from jaxacts._src.runtime.dtypes import widen


@dataclass(frozen=True, kw_only=True)
class Gated(Operation):
    """The inputs and residuals are a GatedCall's arrays."""

    activation: Activation
    packing: Packing | None

    @property
    def name(self) -> str:
        return f"gated_{self.activation.name}"

    @property
    def has_bias(self) -> bool:
        return "bias" in self.variables

    @property
    def treats_axes_alike(self) -> bool:
        return self.packing is None

    def forward_types(self, inputs: Types) -> Types:
        if self.packing is None:
            return {"y": inputs["gate"]}
        shape = list(inputs["x"].shape)
        shape[self.packing.axis] //= 2
        return {"y": inputs["x"].update(shape=tuple(shape))}

    def forward(self, inputs: Arrays) -> Arrays:
        gate, up = gate_and_up(self.packing, inputs)
        y = self.activation.with_arrays(gate.dtype).value(gate) * up
        return {"y": y.astype(inputs[self.variables[0]].dtype)}

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        gate, up = gate_and_up(self.packing, residuals)
        dgate = chain(self.activation.slope_at(gate), widen(dy) * up)
        dup = widen(dy) * self.activation.at(gate)
        if self.packing is None:
            return {"gate": dgate.astype(dy.dtype), "up": dup.astype(dy.dtype)}
        dx = self.packing.join(dgate, dup)
        cotangents = {"x": dx.astype(dy.dtype)}
        return cotangents | {"bias": sum_rows(dx, self.batch_rank)} if self.has_bias else cotangents

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        gate, up = gate_and_up(self.packing, residuals)
        dgate, dup = gate_and_up(self.packing, tangents)
        dy = chain(self.activation.slope_at(gate), dgate * up) + self.activation.at(gate) * dup
        return dy.astype(tangents[self.variables[0]].dtype)

    def kernel(self, *, backward: bool) -> dict[str, Any]:
        columns = "bias" if self.has_bias else "none"
        return {"function": self.activation.name, "arity": 2, "columns": columns}

    def emit(self, emitter: Emitter) -> Values:
        x, call = emitter.leading, elementwise.functor_attributes(self.activation)
        if self.packing is None:
            return emit_flat(emitter, form="gated", **call)
        if self.has_bias:
            tiles = Tiles.of(emitter, self.batch_rank, halves=2, runs=x.shape[-1] // 2)
            return emit_tiled(emitter, tiles, ["bias"], packed=["x"], form="packed_bias", **call)
        axis = x.ndim + self.packing.axis
        half = x.shape[axis] // 2

        def view(aval: ShapedArray) -> Shape:
            return (*x.shape[:axis], 1, aval.shape[axis] // half, half, *x.shape[axis + 1 :], 1)

        independent = [*range(axis), *range(axis + 2, x.ndim + 2)]
        form = "packed" if self.packing.gate_first else "glu"
        return emit_viewed(emitter, view, independent, form=form, axis=axis, **call)


def apply(call: GatedCall, save: str | None, implementation: str | None) -> Array:
    activation, packing, arrays = call
    first = arrays["x" if packing else "gate"]
    saves_output(
        SAVE.choose(save), by_default=False, obstacle="a product does not give its factors"
    )
    is_split = packing is not None and explicit_shards(jax.typeof(first), packing.axis) > 1
    obstacle = "the two halves lie on different devices" if is_split else None
    chosen = choose_implementation(implementation, first, obstacle=obstacle)
    if chosen is None or not isinstance(activation, Activation) or not _fuses(activation):
        # XLA fuses the reference with the product, so a plain kernel runs only on demand.
        return _composed(
            call, chosen if chosen and demanded_backend(chosen) else Choice("reference")
        )
    inputs = dict(arrays)
    if "up" in inputs:
        inputs["up"] = shard_like(inputs["up"], first, range(first.ndim))
    if "bias" in inputs:
        inputs["bias"] = as_columns(inputs["bias"], first)
    activation = activation.rounded_for(first.dtype)
    op = Gated(
        implementation=chosen, variables=tuple(inputs), activation=activation, packing=packing
    )
    return run_operation(op, **inputs)


def _fuses(activation: Activation) -> bool:
    # With no module built this is still an operation, which warns of that when lowered for a GPU.
    is_possible = activation.is_static and activation.has_slope
    return is_possible and not lacks_kernel(function=activation.name, arity=2)


def _composed(call: GatedCall, implementation: Choice) -> Array:
    def activate(activation: Activation | Function, gate: Array) -> Array:
        if isinstance(activation, Activation):
            return elementwise.apply(activation, gate, "input", implementation.value)
        return evaluate_gate(partial(compose, activation, implementation=implementation), gate)

    @jax.checkpoint  # Recomputing leaves only the inputs as residuals.
    def composed(*arrays: Array) -> Array:
        named = dict(zip(call.arrays, arrays, strict=True))
        return evaluate_gated(call._replace(arrays=named), activate)

    return composed(*call.arrays.values())
