"""What the primitives need to know about an operation."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from jax import Array

from jaxacts._src.core.settings import Choice
from jaxacts._src.lowering.custom_call import Emitter, Types, Values
from jaxacts._src.lowering.sharding import Devices

Arrays = Mapping[str, Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation:
    """One call's static description: the parameter of the primitives.

    Every array has a name. The forward pass maps the inputs, which are `variables` and `constants`,
    to `outputs`, of which the caller gets the `results` and the `readings`. The pullback maps
    `residuals` and the results' cotangents to the variables' cotangents. Each goes by the name of
    its array, except that a kernel knows y's as "dy". The pushforward is the pullback's transpose.
    All three exist in jax.numpy, and the first two as kernels.
    """

    implementation: Choice
    variables: tuple[str, ...] = ("x",)  # The inputs that have a gradient.
    constants: tuple[str, ...] = ()
    # The outputs that have a derivative. A pullback lists only those that have a cotangent.
    results: tuple[str, ...] = ("y",)
    readings: tuple[str, ...] = ()  # Outputs that the caller gets too, but that have none.
    saves_output: bool = False
    batch_rank: int = 0  # Leading axes that vmap has added to every operand.
    higher_order: bool = False  # The jax.numpy forms are about to be differentiated.

    @property
    def name(self) -> str:
        """The function, as HLO dumps and profiles show it."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.variables + self.constants

    @property
    def broadcasts(self) -> tuple[str, ...]:
        """Operands that may have length 1 on any axis."""
        return ()

    @property
    def shared(self) -> tuple[str, ...]:
        """Operands that all rows share. Unless vmap varies one, its axis is just more rows."""
        return ()

    @property
    def outputs(self) -> tuple[str, ...]:
        """What the caller gets, and then any arrays that exist only to be kept."""
        return self.results + self.readings

    @property
    def cotangents(self) -> tuple[str, ...]:
        return tuple(f"d{name}" for name in self.results)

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

    def pushforward_types(self, residuals: Types) -> Types:
        return residuals if "y" in residuals else self.forward_types(residuals)

    def forward(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def pullback(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        raise NotImplementedError

    def pushforward(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        raise NotImplementedError

    def extra_tangents(self, inputs: Arrays, tangents: Arrays) -> Arrays:
        """The tangents of kept outputs through which higher derivatives must pass."""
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
