"""leaky_relu with a learned slope."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxacts import reference
from jaxacts._arguments import arithmetic_dtype, widen
from jaxacts._settings import SAVE, saves_output
from jaxacts._wiring import differentiation
from jaxacts._wiring.custom_call import Emitter
from jaxacts._wiring.dispatch import choose_implementation
from jaxacts._wiring.elementwise import as_columns
from jaxacts._wiring.map_call import emit_tiled
from jaxacts._wiring.operation import Arrays, Operation, Values
from jaxacts._wiring.tiles import Tiles, sum_rows
from jaxacts.reference._derivatives import chain
from jaxacts.reference._evaluation import spread_columns
from jaxacts.reference._piecewise_linear import LeakyRelu
from jaxacts.reference._prelu import prelu_arrays


@dataclass(frozen=True, kw_only=True)
class Prelu(Operation):
    """The inputs and residuals are x and one slope per column."""

    @property
    def name(self) -> str:
        return "prelu"

    @property
    def arity(self) -> int:
        return 2

    def forward(self, inputs: Arrays) -> Arrays:
        x, slope = inputs
        return [LeakyRelu(spread_columns(slope, x)).value(widen(x)).astype(x.dtype)]

    def _partials(self, x: Array, slope: Array) -> tuple[Array, Array]:
        return LeakyRelu(spread_columns(slope, x)).slope(widen(x)), jnp.where(x >= 0, 0, widen(x))

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        dx, dslope = (chain(partial, widen(dy)) for partial in self._partials(*residuals))
        return [dx.astype(dy.dtype), sum_rows(dslope, self.batch_rank)]

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        (by_x, by_slope), (dx, dslope) = self._partials(*residuals), tangents
        return (chain(by_x, widen(dx)) + chain(spread_columns(dslope, dx), by_slope)).astype(
            dx.dtype
        )

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        tiles = Tiles.of(emitter, self.batch_rank, halves=1, runs=emitter.inputs[0].shape[-1])
        return emit_tiled(
            emitter, operands, tiles, backward=backward, function=LeakyRelu.name, form="slope"
        )


def apply(x: ArrayLike, slope: ArrayLike, save: str | None, implementation: str | None) -> Array:
    x, slope = prelu_arrays(x, slope)
    saves_output(
        SAVE.choose(save), by_default=False, obstacle="the gradient of prelu's slope needs x"
    )
    chosen = choose_implementation(implementation, x)
    if chosen is None:
        return reference.prelu(x, slope)
    rows = jnp.atleast_1d(x)
    # Widened before the broadcast, so that a scalar's gradient is summed in float32 too.
    slopes = jnp.broadcast_to(slope.astype(arithmetic_dtype(x.dtype)), rows.shape[-1:])
    y = differentiation.jaxacts(Prelu(implementation=chosen), rows, as_columns(slopes, rows))
    return y if x.ndim else y[0]
