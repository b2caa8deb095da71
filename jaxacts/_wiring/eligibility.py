"""Which inputs the primitives can take. The others go to the plain reference."""

from jax import Array

from jaxacts._arguments import KERNEL_DTYPES
from jaxacts._settings import IMPLEMENTATION, Choice
from jaxacts._wiring.backends import check_demand


def choose_implementation(
    argument: str | None, x: Array, obstacle: str | None = None
) -> Choice | None:
    """Resolves `implementation`, or gives None where only the plain reference will do."""
    choice = IMPLEMENTATION.choose(argument)
    if x.dtype not in KERNEL_DTYPES:
        obstacle = f"the kernels take float16, bfloat16, float32 and float64, not {x.dtype}"
    check_demand(choice, obstacle)
    return None if obstacle else choice
