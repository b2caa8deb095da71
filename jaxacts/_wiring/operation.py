"""What the primitives need to know about a family of kernels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from jax import Array
from jax.core import ShapedArray
from jax.extend.mlir import ir

from jaxacts._settings import Choice
from jaxacts._wiring.custom_call import Emitter

Arrays = Sequence[Array]
Types = Sequence[ShapedArray]
Values = Sequence[ir.Value]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation:
    """One call's static description: the parameter of the primitives.

    Forward, it maps its inputs to y and perhaps some extra outputs. The first `arity` inputs are
    differentiable. The pullback maps residuals and y's cotangent to those inputs' cotangents, and
    the pushforward is its transpose. Each exists in jax.numpy, and the first two as kernels.
    """

    implementation: Choice
    saves_output: bool = False
    batch_rank: int = 0  # Leading axes that vmap has added to every operand.
    higher_order: bool = False  # The jax.numpy forms are about to be differentiated.

    @property
    def name(self) -> str:
        """The function, as HLO dumps and profiles show it."""
        raise NotImplementedError

    @property
    def arity(self) -> int:
        return 1

    @property
    def is_symmetric(self) -> bool:
        """Whether the pushforward is the pullback, and so has a kernel too."""
        return False

    @property
    def treats_axes_alike(self) -> bool:
        """Whether vmap may leave its axis where it is."""
        return False

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def obstacle(self, types: Types) -> str | None:
        """Why the kernels cannot take operands of these types, if they cannot."""
        return None

    def residuals(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        return inputs

    def forward_types(self, inputs: Types) -> Types:
        return inputs[:1]

    def pullback_types(self, residuals: Types) -> Types:
        return residuals[: self.arity]

    def pushforward_type(self, residuals: Types) -> ShapedArray:
        return self.forward_types(residuals)[0]

    def forward(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        raise NotImplementedError

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        raise NotImplementedError

    def emit(self, emitter: Emitter, operands: Values, *, backward: bool) -> Values:
        """Lowers the forward pass or the pullback to a custom call."""
        raise NotImplementedError
