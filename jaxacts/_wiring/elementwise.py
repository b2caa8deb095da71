"""An activation of one array, with or without a bias."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxacts._arguments import arithmetic_dtype, as_array, as_bias, widen
from jaxacts._settings import SAVE, saves_output
from jaxacts._wiring import differentiation, mask
from jaxacts._wiring.custom_call import Emitter
from jaxacts._wiring.dispatch import choose_implementation
from jaxacts._wiring.map_call import emit_flat, emit_tiled
from jaxacts._wiring.operation import Arrays, Operation, Types, Values
from jaxacts._wiring.sharding import shard_like
from jaxacts._wiring.tiles import Tiles, columns_type, sum_rows
from jaxacts.reference._activation import Activation, Output
from jaxacts.reference._derivatives import chain
from jaxacts.reference._evaluation import add_columns, evaluate
from jaxacts.reference._probing import Probe


@dataclass(frozen=True, kw_only=True)
class Elementwise(Operation):
    """The inputs are x and perhaps a bias. The residuals are those, or y and perhaps a mask."""

    activation: Activation
    has_bias: bool = False
    needs_mask: bool = False

    @property
    def name(self) -> str:
        return self.activation.name

    @property
    def arity(self) -> int:
        return 1 + self.has_bias

    @property
    def is_symmetric(self) -> bool:
        return not self.has_bias

    @property
    def has_mask(self) -> bool:
        return self.saves_output and self.needs_mask

    @property
    def treats_axes_alike(self) -> bool:
        return not self.has_bias and not self.has_mask

    def residuals(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        return outputs if self.saves_output else inputs

    def forward_types(self, inputs: Types) -> Types:
        return [inputs[0], mask.mask_type(inputs[0])] if self.has_mask else inputs[:1]

    def pullback_types(self, residuals: Types) -> Types:
        x = residuals[0]
        return [x, columns_type(x, self.batch_rank)] if self.has_bias else [x]

    def _argument(self, inputs: Arrays) -> Array:
        return add_columns(*inputs) if self.has_bias else widen(inputs[0])

    def forward(self, inputs: Arrays) -> Arrays:
        x = self._argument(inputs)
        activation = self.activation.with_arrays(x.dtype)
        outputs = [activation.value(x).astype(inputs[0].dtype)]
        if not self.has_mask:
            return outputs
        # Without the barrier, XLA may compute the bit again in the backward pass and so keep x.
        return jax.lax.optimization_barrier([*outputs, mask.pack(activation.side(x))])

    def _slope(self, residuals: Arrays) -> Array:
        if not self.saves_output:
            return self.activation.slope_at(self._argument(residuals))
        y = residuals[0]
        side = mask.unpack(residuals[1], jax.typeof(y)) if self.has_mask else None
        floor = float(jnp.finfo(y.dtype).eps) / 64 if self.higher_order else 0
        return self.activation.slope_at_output(Output(widen(y), side, floor))

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        dx = chain(self._slope(residuals), widen(dy))
        return [dx.astype(dy.dtype), *([sum_rows(dx, self.batch_rank)] if self.has_bias else [])]

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        return chain(self._slope(residuals), self._argument(tangents)).astype(tangents[0].dtype)

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        x = emitter.inputs[0]
        attributes = functor_attributes(self.activation)
        if self.has_mask or (backward and self.saves_output):
            attributes["save"] = "mask" if self.has_mask else "output"
        runs = mask.runs(x)[0] if self.has_mask else None
        if not self.has_bias:
            return emit_flat(emitter, operands, runs, backward=backward, **attributes)
        tiles = Tiles.of(emitter, self.batch_rank, halves=1, runs=runs or x.shape[-1])
        reads_bias = not (backward and self.saves_output)
        return emit_tiled(
            emitter,
            operands,
            tiles,
            backward=backward,
            reads_columns=reads_bias,
            form="bias",
            **attributes,
        )


def functor_attributes(activation: Activation) -> dict[str, Any]:
    """What a handler needs to find and construct the functor."""
    attributes: dict[str, Any] = {"function": activation.name}
    if activation.parameters:
        attributes["parameters"] = np.array(activation.parameters, np.float64)
    return attributes


def as_columns(vector: Array, x: Array) -> Array:
    """A bias or a slope as the kernels take it. JAX converts its gradient back."""
    return shard_like(vector.astype(arithmetic_dtype(x.dtype)), x, [-1])


def apply(
    activation: Activation,
    x: ArrayLike,
    save: str | None,
    implementation: str | None,
    bias: ArrayLike | None = None,
) -> Array:
    if isinstance(x, Probe):
        return evaluate(activation, x, bias)
    activation, x, choice = activation.checked(), as_array("x", x), SAVE.choose(save)
    inputs = [x] if bias is None else [x, as_bias(bias, x)]
    dynamic = None if activation.is_static else "a parameter is a JAX array and not a Python number"
    chosen = choose_implementation(implementation, x, obstacle=dynamic)
    never = not activation.defines("slope_from_output") and activation.has_slope
    obstacle = f"{activation.name}'s output does not give its gradient" if never else dynamic
    if chosen is None:
        saves_output(choice, by_default=False, obstacle=obstacle)
        # Recomputing leaves only the inputs as residuals.
        return jax.checkpoint(lambda *arrays: evaluate(activation, *arrays))(*inputs)

    activation = activation.rounded_for(x.dtype)
    op = Elementwise(implementation=chosen, activation=activation, has_bias=bias is not None)
    if not activation.has_slope:
        return differentiation.jaxacts(op, jax.lax.stop_gradient(x))
    if not obstacle and not activation.is_invertible(x.dtype):
        obstacle = f"in {x.dtype}, the output of {activation} does not give its gradient"
    needs_mask = activation.needs_mask(x.dtype)
    if saves_output(
        choice, by_default=activation.prefers_output and not needs_mask, obstacle=obstacle
    ):
        op = op.replace(saves_output=True, needs_mask=needs_mask)
    if op.has_mask and x.ndim == 0:
        return differentiation.jaxacts(op, x[None])[0]
    return differentiation.jaxacts(op, x, *(as_columns(vector, x) for vector in inputs[1:]))
