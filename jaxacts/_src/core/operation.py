"""What the primitives need to know about an operation."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from jax import Array
from jax.core import ShapedArray

from jaxacts._src.core.settings import Choice
from jaxacts._src.lowering.custom_call import Emitter, Types, Values
from jaxacts._src.lowering.sharding import Devices

Arrays = Mapping[str, Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation:
    """One call's static description: the parameter of the primitives.

    Every array has a name. The forward pass maps the inputs, which are `variables` and `constants`,
    to `outputs`, of which the caller gets "y". The pullback maps `residuals` and y's cotangent "dy"
    to each variable's cotangent, under the variable's name. The pushforward is its transpose. All
    three exist in jax.numpy, and the first two as kernels.
    """

    implementation: Choice
    variables: tuple[str, ...] = ("x",)  # The inputs that have a gradient.
    constants: tuple[str, ...] = ()
    saves_output: bool = False
    batch_rank: int = 0  # Leading axes that vmap has added to every operand.
    higher_order: bool = False  # The jax.numpy forms are about to be differentiated.
    broadcasts: ClassVar[tuple[str, ...]] = ()  # Operands that may have length 1 on any axis.
    # Operands that all rows share. Unless vmap varies one, its axis is just one more axis of rows.
    shared: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        """The function, as HLO dumps and profiles show it."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.variables + self.constants

    @property
    def outputs(self) -> tuple[str, ...]:
        """The result "y", and then any arrays that exist only to be kept."""
        return ("y",)

    @property
    def residuals(self) -> tuple[str, ...]:
        """The inputs and outputs that the backward pass keeps."""
        return self.outputs + self.constants if self.saves_output else self.inputs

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

    def forward_types(self, inputs: Types) -> Types:
        return {"y": inputs[self.variables[0]]}

    def pullback_types(self, residuals: Types) -> Types:
        return {name: residuals[name if name in residuals else "y"] for name in self.variables}

    def pushforward_type(self, residuals: Types) -> ShapedArray:
        return (residuals if "y" in residuals else self.forward_types(residuals))["y"]

    def forward(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def pullback(self, residuals: Arrays, dy: Array) -> Arrays:
        raise NotImplementedError

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Array:
        raise NotImplementedError

    def extra_tangents(self, inputs: Arrays, tangents: Arrays) -> Arrays:
        """The tangents of outputs other than y through which higher derivatives must pass."""
        return {}

    def composition(self, types: Types, devices: Devices) -> Self | None:
        """For an operation whose jax.numpy forms call kernels themselves: the one to lower.

        Only at lowering is it known into how many parts the devices may split an axis.
        """
        return None

    def obstacle(self, types: Types) -> str | None:
        """Why the kernels cannot take these inputs or residuals, if they cannot."""
        return None

    def kernel(self, *, backward: bool) -> dict[str, Any]:
        """What tells this operation's kernel apart in a compiled module's table."""
        return {"function": self.name}

    def emit(self, emitter: Emitter) -> Values:
        """Lowers the forward pass or the pullback to a custom call."""
        raise NotImplementedError
