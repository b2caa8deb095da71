"""activation(gate) * up, from two arrays or one packed array."""

from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray

from jaxacts._arguments import widen
from jaxacts._settings import SAVE, saves_output
from jaxacts._wiring import differentiation, elementwise
from jaxacts._wiring.custom_call import Emitter
from jaxacts._wiring.dispatch import choose_implementation, demanded_backend
from jaxacts._wiring.hlo import Shape
from jaxacts._wiring.map_call import emit_flat, emit_tiled, emit_viewed
from jaxacts._wiring.operation import Arrays, Operation, Types, Values
from jaxacts._wiring.sharding import explicit_shards, shard_like
from jaxacts._wiring.tiles import Tiles, sum_rows
from jaxacts.reference._activation import Activation
from jaxacts.reference._derivatives import chain
from jaxacts.reference._gated import GatedCall, Packing, evaluate_gated, gate_and_up


@dataclass(frozen=True, kw_only=True)
class Gated(Operation):
    """The inputs and residuals are a GatedCall's arrays."""

    activation: Activation
    packing: Packing | None
    has_bias: bool

    @property
    def name(self) -> str:
        return f"gated_{self.activation.name}"

    @property
    def arity(self) -> int:
        return 2 if self.packing is None or self.has_bias else 1

    @property
    def treats_axes_alike(self) -> bool:
        return self.packing is None

    def forward_types(self, inputs: Types) -> Types:
        shape = list(inputs[0].shape)
        if self.packing is not None:
            shape[self.packing.axis] //= 2
        return [inputs[0].update(shape=tuple(shape))]

    def forward(self, inputs: Arrays) -> Arrays:
        gate, up = gate_and_up(self.packing, tuple(inputs))
        return [(self.activation.with_arrays(gate.dtype).value(gate) * up).astype(inputs[0].dtype)]

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        gate, up = gate_and_up(self.packing, tuple(residuals))
        dgate = chain(self.activation.slope_at(gate), widen(dy) * up)
        dup = widen(dy) * self.activation.at(gate)
        if self.packing is None:
            return [dgate.astype(dy.dtype), dup.astype(dy.dtype)]
        dx = self.packing.join(dgate, dup)
        return [dx.astype(dy.dtype), *([sum_rows(dx, self.batch_rank)] if self.has_bias else [])]

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        gate, up = gate_and_up(self.packing, tuple(residuals))
        dgate, dup = gate_and_up(self.packing, tuple(tangents))
        dy = chain(self.activation.slope_at(gate), dgate * up) + self.activation.at(gate) * dup
        return dy.astype(tangents[0].dtype)

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        x = emitter.inputs[0]
        call: dict[str, Any] = {
            "backward": backward,
            **elementwise.functor_attributes(self.activation),
        }
        if self.packing is None:
            return emit_flat(emitter, operands, runs=None, form="gated", **call)
        if self.has_bias:
            tiles = Tiles.of(emitter, self.batch_rank, halves=2, runs=x.shape[-1] // 2)
            return emit_tiled(emitter, operands, tiles, form="packed_bias", **call)
        axis = x.ndim + self.packing.axis
        half = x.shape[axis] // 2

        def view(aval: ShapedArray) -> Shape:
            return (*x.shape[:axis], 1, aval.shape[axis] // half, half, *x.shape[axis + 1 :], 1)

        independent = [*range(axis), *range(axis + 2, x.ndim + 2)]
        form = "packed" if self.packing.gate_first else "glu"
        return emit_viewed(emitter, operands, view, independent, form=form, axis=axis, **call)


def apply(call: GatedCall, save: str | None, implementation: str | None) -> Array:
    activation, packing, (first, *rest) = call
    saves_output(
        SAVE.choose(save), by_default=False, obstacle="a product does not give its factors"
    )
    is_split = packing is not None and explicit_shards(jax.typeof(first), packing.axis) > 1
    obstacle = "the two halves lie on different devices" if is_split else None
    chosen = choose_implementation(implementation, first, obstacle=obstacle)
    if chosen is not None and activation.fuses_gate and activation.is_static:
        activation = activation.rounded_for(first.dtype)
        if packing is None:
            rest = [shard_like(up, first, range(first.ndim)) for up in rest]
        else:
            rest = [elementwise.as_columns(bias, first) for bias in rest]
        has_bias = packing is not None and bool(rest)
        op = Gated(implementation=chosen, activation=activation, packing=packing, has_bias=has_bias)
        return differentiation.jaxacts(op, first, *rest)

    # XLA fuses the reference with the product, so a plain kernel runs only on demand.
    inner = implementation if chosen and demanded_backend(chosen) else "reference"

    def activate(activation: Activation, gate: Array) -> Array:
        return elementwise.apply(activation, gate, "input", inner)

    @jax.checkpoint  # Recomputing leaves only the inputs as residuals.
    def composed(arrays: tuple[Array, ...]) -> Array:
        return evaluate_gated(call._replace(arrays=arrays), activate)

    return composed(call.arrays)
