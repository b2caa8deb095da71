"""Runs an Operation so that the backward pass keeps its residuals and nothing else."""

from functools import partial
from typing import Any

import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxacts._wiring.operation import Arrays, Operation
from jaxacts._wiring.primitives import forward_p, pullback_p
from jaxacts._wiring.sharding import vary_alike, with_reduced

OUTPUT_NAME = "jaxacts_output"
MASK_NAME = "jaxacts_mask"


def _primal(op: Operation, variables: Arrays, constants: Arrays) -> Array:
    # Nothing is kept without differentiation, so no mask is written.
    return forward_p.bind(*variables, *constants, op=op.replace(saves_output=False))[0]


def _vjp_forward(op: Operation, variables: Arrays, constants: Arrays) -> tuple[Array, Arrays]:
    outputs = forward_p.bind(*variables, *constants, op=op)
    if op.saves_output:
        outputs = list(map(checkpoint_name, outputs, (OUTPUT_NAME, MASK_NAME)))
    # The residual is the very variable that is returned: after even a reshape, scan stores y twice.
    return outputs[0], op.residuals([*variables, *constants], outputs)


def _vjp_backward(op: Operation, residuals: Arrays, dy: Array) -> tuple[Arrays, None]:
    return tuple(pullback_p.bind(*residuals, dy, op=op)), None


_with_vjp = jax.custom_vjp(_primal, nondiff_argnums=(0,))
_with_vjp.defvjp(_vjp_forward, _vjp_backward)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_jvp(op: Operation, variables: Arrays, constants: Arrays) -> Array:
    return _with_vjp(op, variables, constants)


@_with_jvp.defjvp
def _jvp(op: Operation, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # custom_vjp refuses forward mode, so this transposes its pullback. Reverse mode transposes that
    # once more, which gives back the pullback and its residuals.
    variables, constants = primals
    y, pullback = jax.vjp(lambda *moving: _with_vjp(op, moving, constants), *variables)
    (dy,) = jax.linear_transpose(pullback, y)(tangents[0])
    return y, dy


@partial(jax.jit, static_argnums=0)
def jaxacts(op: Operation, *inputs: Array) -> Array:
    """Jitted, so that an eager call is one cached dispatch. Profiles show this function's name."""
    # Along reduced axes a cotangent's type is not its primal's, as the primitives' rules assume.
    reduced = jax.typeof(inputs[0]).sharding.spec.reduced
    inputs = vary_alike([with_reduced(array, frozenset()) for array in inputs])
    return with_reduced(_with_jvp(op, inputs[: op.arity], inputs[op.arity :]), reduced)
