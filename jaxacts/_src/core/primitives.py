"""Three primitives that serve every Operation, and their rules.

They are primitives rather than `ffi_call`s so that kernel or reference is chosen at lowering, when
the platform is known, and so that they can be transposed, batched and sharded.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxacts._src.core.dispatch import check_demand, choose_backend
from jaxacts._src.core.operation import Operation
from jaxacts._src.internals import ad, batching, ir, is_for_export, mlir, xla
from jaxacts._src.lowering.composition import lower_composition
from jaxacts._src.lowering.custom_call import Emitter
from jaxacts._src.lowering.sharding import Devices, on_current_mesh
from jaxacts._src.lowering.ties import Ties

forward_p = Primitive("jaxacts_forward")  # inputs -> outputs
pullback_p = Primitive("jaxacts_pullback")  # residuals, results' cotangents -> variables'
pushforward_p = Primitive("jaxacts_pushforward")  # residuals, variables' tangents -> results'

_DIRECTIONS = {forward_p: "forward", pullback_p: "backward", pushforward_p: "tangent"}


def _operand_names(primitive: Primitive, op: Operation) -> tuple[str, ...]:
    """A pushforward's tangents are left out: they have the names of their variables."""
    if primitive is forward_p:
        return op.inputs
    return op.residuals + op.cotangents if primitive is pullback_p else op.residuals


def _result_names(primitive: Primitive, op: Operation) -> tuple[str, ...]:
    return {forward_p: op.outputs, pullback_p: op.variables, pushforward_p: op.results}[primitive]


def _named(names: Sequence[str], args: Sequence[Any]) -> dict[str, Any]:
    """The first arguments, by name."""
    return dict(zip(names, args, strict=False))


def _split(op: Operation, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The residuals, and the operands in which a pullback or a pushforward is linear."""
    return list(args[: len(op.residuals)]), list(args[len(op.residuals) :])


def select_residuals(
    op: Operation, inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[Array]:
    arrays = _named(op.inputs, inputs) | _named(op.outputs, outputs)
    return [arrays[name] for name in op.residuals]


def _result_types(primitive: Primitive, *types: ShapedArray, op: Operation) -> list[ShapedArray]:
    if primitive is forward_p:
        results = op.forward_types(_named(op.inputs, types))
    elif primitive is pullback_p:
        results = op.pullback_types(_named(op.residuals, types))
    else:
        results = op.pushforward_types(_named(op.residuals, types))
    return [on_current_mesh(results[name]) for name in _result_names(primitive, op)]


def _reference(primitive: Primitive, op: Operation, *args: Array) -> list[Array]:
    residuals, linear = _named(op.residuals, args), _split(op, args)[1]
    if primitive is forward_p:
        results = op.forward(_named(op.inputs, args))
    elif primitive is pullback_p:
        results = op.pullback(residuals, _named(op.results, linear))
    else:
        results = op.pushforward(residuals, _named(op.variables, linear))
    return [results[name] for name in _result_names(primitive, op)]


def _lowered_reference(primitive: Primitive, op: Operation, *args: Array) -> list[Array]:
    if primitive is pullback_p and not (op.saves_output or op.implementation.is_recomputed):
        # Otherwise XLA shares subexpressions with the forward pass, and keeps those as well as x.
        args = jax.lax.optimization_barrier(args)
    return _scoped_reference(primitive, op, *args)


def _scoped_reference(primitive: Primitive, op: Operation, *args: Array) -> list[Array]:
    with jax.named_scope(f"{op.name}_{_DIRECTIONS[primitive]}"):
        return _reference(primitive, op, *args)


def _lower(
    primitive: Primitive,
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *args: ir.Value,
    op: Operation,
) -> Any:
    names, result_names = _operand_names(primitive, op), _result_names(primitive, op)
    types, backward = _named(names, ctx.avals_in), primitive is pullback_p
    if composed := op.composition(types, Devices.of(ctx)):
        return lower_composition(ctx, partial(_scoped_reference, primitive, composed), args)
    backend = choose_backend(op.implementation, platform, is_exported=is_for_export(ctx))
    # Checked here and not at the call, which cannot see an axis that vmap adds.
    symbolic = any(jax.export.is_symbolic_dim(size) for t in types.values() for size in t.shape)
    obstacle = "the shape is symbolic" if symbolic else op.obstacle(types)
    wants_kernel = primitive is not pushforward_p and not (op.higher_order and op.saves_output)
    kernel = {"direction": _DIRECTIONS[primitive], **op.kernel(backward=backward)}
    if backend and wants_kernel and not backend.has_kernel(**kernel):
        obstacle = f"its module has no kernel with {kernel}"
    check_demand(op.implementation, obstacle)
    if backend is None or obstacle or types[names[0]].size == 0 or not wants_kernel:
        reference = partial(_lowered_reference, primitive, op)
        return mlir.lower_fun(reference, multiple_results=True)(ctx, *args)
    result_types = _named(result_names, ctx.avals_out)
    tied = Ties(Devices.of(ctx).automatic(types[names[0]]))
    operands = _named(names, list(map(tied, args)))
    results = op.emit(Emitter(ctx, backend, operands, types, result_types, backward))
    return [tied(results[name]) for name in result_names]


def _batch(
    primitive: Primitive,
    axis: Any,
    args: Sequence[Array],
    dims: Sequence[int | None],
    op: Operation,
) -> tuple[Sequence[Array], Sequence[int | None]]:
    if set(dims) == {None} or (op.treats_axes_alike and len(set(dims)) == 1):
        results = primitive.bind(*args, op=op)
        return results, [dims[0]] * len(results)

    names = _operand_names(primitive, op) + (op.variables if primitive is pushforward_p else ())
    # A pullback must give each member of the batch its own gradient of what they share.
    only_adds_rows = (
        {dim for name, dim in zip(names, dims, strict=True) if name in op.shared} == {None}
        and primitive is not pullback_p
        and op.batch_rank == 0
    )

    def to_front(name: str, arg: Any, dim: int | None) -> Array:
        if only_adds_rows and name in op.shared:
            return arg
        if dim is None and name in op.broadcasts:
            return arg[None]
        return batching.bdim_at_front(arg, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)

    batched = op if only_adds_rows else op.replace(batch_rank=op.batch_rank + 1)
    results = primitive.bind(*map(to_front, names, args, dims), op=batched)
    return results, [0] * len(results)


def _pushforward(op: Operation, residuals: Sequence[Array], tangents: Sequence[Any]) -> list[Array]:
    primitive = pullback_p if op.is_symmetric else pushforward_p
    return primitive.bind(*residuals, *map(ad.instantiate_zeros, tangents), op=op)


def _forward_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], op: Operation
) -> tuple[Sequence[Array], list[Any]]:
    # Only higher derivatives get here. With a saved output they pass through y's tangent and divide
    # by the slope again in _linear_jvp, so both must use the very same slope.
    outputs = forward_p.bind(*primals, op=op)
    moving = list(map(ad.instantiate_zeros, tangents[: len(op.variables)]))
    dy = _pushforward(op.replace(higher_order=True), select_residuals(op, primals, outputs), moving)
    extra = op.extra_tangents(_named(op.inputs, primals), _named(op.variables, moving))
    known = {**_named(op.results, dy), **extra}
    zeros = (ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs)
    return outputs, list(map(known.get, op.outputs, zeros))


def _linear_jvp(
    primitive: Primitive, primals: Sequence[Array], tangents: Sequence[Any], op: Operation
) -> tuple[Sequence[Array], Sequence[Array]]:
    residuals, linear = _split(op, primals)
    residual_tangents, linear_tangents = _split(op, tangents)
    terms = []
    if any(type(tangent) is not ad.Zero for tangent in linear_tangents):
        terms.append(primitive.bind(*residuals, *map(ad.instantiate_zeros, linear_tangents), op=op))
    moving = {
        index: tangent
        for index, tangent in enumerate(residual_tangents)
        if type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0
    }
    if moving:

        def along(moved: dict[int, Array]) -> list[Array]:
            args = (moved.get(index, residual) for index, residual in enumerate(residuals))
            return _reference(primitive, op.replace(higher_order=True), *args, *linear)

        terms.append(jax.jvp(along, ({index: residuals[index] for index in moving},), (moving,))[1])
    results = primitive.bind(*primals, op=op)
    if not terms:
        return results, list(map(jnp.zeros_like, results))
    return results, terms[0] if len(terms) == 1 else list(map(jnp.add, *terms))


def _transpose(
    primitive: Primitive, cotangents: Sequence[Any], *args: Any, op: Operation
) -> list[Any]:
    residuals, linear = _split(op, args)
    if all(type(cotangent) is ad.Zero for cotangent in cotangents):
        return [None] * len(args)
    if primitive is pullback_p:
        results = _pushforward(op, residuals, cotangents)
    else:
        # A result that nobody reads costs the backward pass nothing.
        live = {n: c for n, c in _named(op.results, cotangents).items() if type(c) is not ad.Zero}
        results = pullback_p.bind(*residuals, *live.values(), op=op.replace(results=tuple(live)))
    wanted = (
        r if ad.is_undefined_primal(arg) else None for r, arg in zip(results, linear, strict=True)
    )
    return [None] * len(residuals) + list(wanted)


ad.primitive_jvps[forward_p] = _forward_jvp
for _primitive in (pullback_p, pushforward_p):
    ad.primitive_jvps[_primitive] = partial(_linear_jvp, _primitive)
    ad.primitive_transposes[_primitive] = partial(_transpose, _primitive)
for _primitive in _DIRECTIONS:
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(partial(_result_types, _primitive))
    _primitive.def_impl(partial(xla.apply_primitive, _primitive))  # For jax.disable_jit().
    batching.fancy_primitive_batchers[_primitive] = partial(_batch, _primitive)
    mlir.register_lowering(_primitive, partial(_lower, _primitive, "other than cpu and cuda"))
    for _platform in ("cpu", "cuda"):
        mlir.register_lowering(_primitive, partial(_lower, _primitive, _platform), _platform)
