"""Runs an Operation so that the backward pass keeps its residuals and nothing else."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import zero_from_primal

from jaxacts._src.core.operation import Operation
from jaxacts._src.core.primitives import forward_p, pullback_p, select_residuals
from jaxacts._src.core.taylor import enter_jet
from jaxacts._src.lowering.sharding import vary_alike, with_reduced

OUTPUT_NAME = "jaxacts_output"
MASK_NAME = "jaxacts_mask"

# Arrays pass through JAX by position, in the order in which the operation names them.
Listed = Sequence[Array]
Returned = tuple[Listed, Listed]  # The results and the readings.


def _returned(op: Operation, outputs: Listed) -> Returned:
    count = len(op.results)
    return tuple(outputs[:count]), tuple(outputs[count : count + len(op.readings)])


def _primal(op: Operation, variables: Listed, constants: Listed) -> Returned:
    # Nothing is kept without differentiation, so no mask is written.
    return _returned(op, forward_p.bind(*variables, *constants, op=op.replace(saves_output=False)))


def _vjp_forward(op: Operation, variables: Listed, constants: Listed) -> tuple[Returned, Listed]:
    outputs = forward_p.bind(*variables, *constants, op=op)
    if op.saves_output:
        names = (MASK_NAME if name == "mask" else OUTPUT_NAME for name in op.outputs)
        outputs = list(map(checkpoint_name, outputs, names))
    # The residual is the very variable that is returned: after even a reshape, scan stores y twice.
    return _returned(op, outputs), select_residuals(op, [*variables, *constants], outputs)


def _vjp_backward(op: Operation, residuals: Listed, cotangents: Returned) -> tuple[Listed, None]:
    return tuple(pullback_p.bind(*residuals, *cotangents[0], op=op)), None


_with_vjp = jax.custom_vjp(_primal, nondiff_argnums=(0,))
_with_vjp.defvjp(_vjp_forward, _vjp_backward)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_jvp(op: Operation, variables: Listed, constants: Listed) -> Returned:
    return _with_vjp(op, variables, constants)


@_with_jvp.defjvp
def _jvp(op: Operation, primals: Any, tangents: Any) -> tuple[Returned, Returned]:
    # custom_vjp refuses forward mode, so this transposes its pullback. Reverse mode transposes that
    # once more, which gives back the pullback and its residuals.
    variables, constants = primals
    results, pullback, readings = jax.vjp(
        lambda *moving: _with_vjp(op, moving, constants), *variables, has_aux=True
    )
    (moved,) = jax.linear_transpose(pullback, results)(tangents[0])
    return (results, readings), (moved, zero_from_primal(readings))


# A parameter's value is part of the operation, so a schedule makes a new one for each step. JAX
# frees the compiled programs of a function that is dropped here.
@lru_cache(maxsize=64)
def _jitted(op: Operation) -> Callable[..., Listed]:
    @jax.jit
    def jaxacts_call(*inputs: Array) -> Listed:
        """Jitted, so that an eager call is one cached dispatch. Profiles show this name."""
        return _call(_with_jvp, op, inputs)

    return jaxacts_call


def _call(function: Callable[..., Returned], op: Operation, inputs: Listed) -> Listed:
    # Along reduced axes a cotangent's type is not its primal's, as the primitives' rules assume.
    reduced, count = jax.typeof(inputs[0]).sharding.spec.reduced, len(op.variables)
    inputs = vary_alike([with_reduced(array, frozenset()) for array in inputs])
    results, readings = function(op, inputs[:count], inputs[count:])
    return [with_reduced(array, reduced) for array in (*results, *jax.lax.stop_gradient(readings))]


def named_results(op: Operation, /, **inputs: Array) -> dict[str, Array]:
    """The results and the readings."""
    listed = [inputs[name] for name in op.inputs]
    arrays = _call(_primal, op, listed) if enter_jet() else _jitted(op)(*listed)
    return dict(zip(op.results + op.readings, arrays, strict=True))


def run_operation(op: Operation, /, **inputs: Array) -> Array:
    return named_results(op, **inputs)["y"]
