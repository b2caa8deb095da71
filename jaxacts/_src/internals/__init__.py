"""The parts of JAX that jaxacts uses and JAX does not document. A new JAX breaks only this folder.

tests/core/test_internals.py has a test for each.
"""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.ad_checkpoint
from jax import lax
from jax._src import config
from jax._src.source_info_util import is_user_filename
from jax.extend import core, source_info_util
from jax.extend.mlir import ir as ir
from jax.extend.mlir.dialects import sdy as sdy
from jax.extend.mlir.dialects import stablehlo as stablehlo
from jax.interpreters import ad as ad
from jax.interpreters import batching as batching
from jax.interpreters import mlir as mlir
from jax.interpreters import xla as xla

# Traces and tracers. JAX exports none of their classes.


def _traces() -> list[Any]:
    """The active ones, from the innermost outwards."""
    with core.take_current_trace() as trace:
        found = [trace]
    while (parent := getattr(found[-1], "parent_trace", None)) is not None:
        found.append(parent)
    return found


def current_trace() -> object:
    return _traces()[0]


def is_tracer_of(trace: object, value: Any) -> bool:
    return issubclass(type(value), jax.core.Tracer) and value._trace is trace


def staged_equations(trace: Any) -> list[core.JaxprEqn]:
    """What the trace of `jax.make_jaxpr` holds so far."""
    return trace.frame.get_eqns()


def wrapped_by(wrapper: Any) -> list[Any]:
    """The Python functions inside one of JAX's objects, such as a jitted function or a rule."""
    names = ("__wrapped__", "f", "f_transformed", "func")
    return [] if isinstance(wrapper, jax.Array) else [getattr(wrapper, n, None) for n in names]


def is_eager() -> bool:
    return type(current_trace()).__name__ == "EvalTrace"


def is_staged() -> bool:
    """Whether the caller is being traced into a program, and does not run step by step."""
    return any(type(trace).__name__ == "DynamicJaxprTrace" for trace in _traces())


def inlined_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Has jit's caches, and leaves no call in the jaxpr. In newer JAX, inline=True leaves one."""
    inline: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)
    return jax.jit(function, inline=inline)


def jet_rules() -> dict[Any, Any] | None:
    """The table of jax.experimental.jet's rules, if jet is tracing."""
    jet = sys.modules.get("jax.experimental.jet")
    return jet.jet_rules if jet and any(isinstance(t, jet.JetTrace) for t in _traces()) else None


def _differentiates(trace: Any) -> bool:
    return type(trace).__name__ in ("JVPTrace", "LinearizeTrace")


def derivative_order() -> int:
    """How many differentiations around the caller have begun."""
    return sum(map(_differentiates, _traces()))


def differentiated(arrays: Sequence[Any]) -> list[bool] | None:
    """Which have a tangent. None if they are being staged, and may be differentiated later."""
    trace = next(each for each in _traces() if type(each).__name__ != "BatchTrace")
    if not (type(trace).__name__ == "EvalTrace" or _differentiates(trace)):
        return None

    def has_tangent(array: Any) -> bool:
        while type(array).__name__ == "BatchTracer":
            array = array.val
        return is_tracer_of(trace, array) and type(array.tangent) is not ad.Zero

    return list(map(has_tangent, arrays))


def staged_for() -> set[str]:
    """Which of "scan" and "checkpoint" are tracing the caller, inside any differentiation."""
    inner = itertools.takewhile(lambda trace: not _differentiates(trace), _traces())
    infos = (getattr(getattr(trace, "frame", None), "debug_info", None) for trace in inner)
    names = {"scan": "scan", "checkpoint / remat": "checkpoint", "remat3": "checkpoint"}
    return {names[info.traced_for] for info in infos if info and info.traced_for in names}


# Lowering


def unmapped_devices(ctx: mlir.LoweringRuleContext) -> int:
    """Over how many devices XLA may split what is being lowered."""
    context: Any = ctx.module_context.axis_context
    if not hasattr(context, "manual_axes"):
        return context.num_devices
    sizes = context.mesh.shape  # Inside shard_map, shapes are already per device.
    return math.prod(sizes[name] for name in sizes if name not in context.manual_axes)


def is_for_export(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def is_handler_refused(target: str, stages: dict[str, Any]) -> bool:
    """Asks XLA, which alone knows the oldest version of its FFI that it still takes.

    jax.ffi cannot ask: it holds a handler back until a backend starts, and a refusal then keeps
    all of JAX from starting. No program is compiled for the platform that is named here.
    """
    try:
        from jaxlib._jax import register_custom_call_target

        register_custom_call_target(target, stages, "jaxacts_trial", api_version=1)
    except (ImportError, TypeError):
        return False  # Without the function, the handler is trusted.
    except jax.errors.JaxRuntimeError:
        return True
    return False


# Jaxprs


def open_jaxpr(jaxpr: Any) -> core.Jaxpr:
    """Newer JAX has one class for jaxprs with and without the values of their constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def constants_of(jaxpr: Any) -> Sequence[Any]:
    return getattr(jaxpr, "consts", ())


def is_jaxpr(value: object) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


class Description(NamedTuple):
    name: str
    params: Mapping[str, Any]


def describe(primitive: core.Primitive, params: Mapping[str, Any]) -> Description:
    """An equation under one name, whether or not jax_remat3 and jax_custom_*3 are set.

    The names are "checkpoint", "name", "custom_jvp_call", "custom_vjp_call" and the primitives'.
    """
    if primitive.name != "call_hi_primitive":
        return Description("checkpoint" if primitive.name == "remat2" else primitive.name, params)
    high = params["_prim"]
    match type(high).__name__:
        case "RematTraced":
            return Description("checkpoint", high.params)
        case "CheckpointName":
            return Description("name", high.params)
        case "CustomJVPTraced":
            body = {"call_jaxpr": high.traced.jaxpr, "jvp_jaxpr_fun": high.jvp_rule}
            return Description("custom_jvp_call", body)
        case "CustomVJPTraced":
            body = {"call_jaxpr": high.traced.jaxpr, "fwd": high.fwd, "bwd": high.bwd}
            return Description("custom_vjp_call", body)
    return Description(primitive.name, params)


def bodies(params: Mapping[str, Any]) -> list[Any]:
    listed = (value if key == "branches" else [value] for key, value in params.items())
    return [each for values in listed for each in values if is_jaxpr(each)]


def rules(params: Mapping[str, Any]) -> list[Any]:
    """What holds the Python functions of a custom_jvp's or a custom_vjp's rules."""
    keys = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "fwd", "bwd")
    return [params[key] for key in keys if key in params]


def rule_identity(params: Mapping[str, Any]) -> tuple[str, str] | None:
    """Where a custom_jvp's rule and its function are defined. Their names would prove nothing."""
    rule, body = params["jvp_jaxpr_fun"], open_jaxpr(params["call_jaxpr"])
    function = body.debug_info.func_src_info or ""
    # A second rule around a function takes on that function's source.
    inner = (describe(equation.primitive, equation.params).name for equation in body.eqns)
    if " at " not in function or "custom_jvp_call" in inner:
        return None
    return rule.debug_info.func_src_info if hasattr(rule, "debug_info") else rule.__name__, function


def is_rule_of_jax(params: Mapping[str, Any]) -> bool:
    """Whether it is the custom_jvp of a function such as jax.nn.relu."""
    identity = rule_identity(params) if "jvp_jaxpr_fun" in params else None
    return identity is not None and all(f" at {jax.__path__[0]}" in each for each in identity)


def function_name(params: Mapping[str, Any]) -> str:
    """Of a jit or a custom_jvp."""
    return params.get("name") or open_jaxpr(params["call_jaxpr"]).debug_info.func_name


def is_rule_of_rows(params: Mapping[str, Any]) -> bool:
    """Whether a custom_jvp is JAX's for softmax or logsumexp, whose derivative is its body's."""
    body = params["call_jaxpr"]
    name, _, file = (open_jaxpr(body).debug_info.func_src_info or "").partition(" at ")
    is_own = name in ("_softmax", "_logsumexp_impl") and file.startswith(jax.__path__[0])
    return is_own and not constants_of(body)


def is_plain_jit(equation: core.JaxprEqn) -> bool:
    """Whether it means no more than its body does."""
    params = equation.params
    if equation.primitive.name != "jit" or equation.effects or constants_of(params["jaxpr"]):
        return False
    shardings = (*params["in_shardings"], *params["out_shardings"])
    others = ("in_layouts", "out_layouts", "donated_invars", "compiler_options_kvs")
    return not any(isinstance(each, jax.sharding.Sharding) for each in shardings) and not any(
        any(params[key]) for key in others
    )


def has_side_effects(equation: core.JaxprEqn | core.ClosedJaxpr) -> bool:
    """A collective only notes that it uses a mesh axis."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects)


def changes_state(jaxpr: Any) -> bool:
    """Whether running it twice would do more than print twice."""
    harmless = ("NamedAxisEffect", "InternalMutableArrayEffect", "DebugEffect")
    return not all(type(effect).__name__.endswith(harmless) for effect in jaxpr.effects)


def as_function(closed: Any) -> Callable[..., list[Any]]:
    """Of a closed jaxpr's constants and then its arguments. It holds none of their tracers."""
    jaxpr = open_jaxpr(closed)
    inputs, origin = [*jaxpr.constvars, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    bare = core.Jaxpr((), inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, origin)
    return lambda *arrays: jax.core.eval_jaxpr(bare, (), *arrays)


def bind(equation: core.JaxprEqn, arguments: Sequence[Any], new: Sequence[Any] = ()) -> list[Any]:
    """Applies an equation, perhaps with `new` closed jaxprs as its `bodies`."""
    primitive, params, remaining = equation.primitive, equation.params, iter(new)

    def swap(key: str, value: Any) -> Any:
        if key == "branches":
            return tuple(swap("", branch) for branch in value)
        if not is_jaxpr(value):
            return value
        body = next(remaining)
        return body if isinstance(value, core.ClosedJaxpr) else open_jaxpr(body)

    if new and (high := params.get("_prim")):
        params = {"_prim": type(high)(**{k: swap(k, v) for k, v in high.params.items()})}
    elif new:
        params = {key: swap(key, value) for key, value in params.items()}
    results = primitive.bind(*arguments, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def shard_map_like(
    params: Mapping[str, Any], function: Callable[..., Any], *, has_operands: bool = True
) -> Callable[..., Any]:
    """`function`, which returns a tuple, in the place of a shard_map equation's body."""
    return jax.shard_map(
        function,
        mesh=params["mesh"],
        in_specs=tuple(params["in_specs"]) if has_operands else (),
        out_specs=tuple(params["out_specs"]) if has_operands else (),
        axis_names=params["newly_manual_axes"],
        check_vma=params["check_vma"],
    )


def checkpoint(
    function: Callable[..., Any],
    saves: Callable[..., bool] = lambda *_: False,
) -> Callable[..., Any]:
    """`saves` takes each equation's description and then its operands' types.

    jax_remat3 would ask only of matmuls and names.
    """

    def policy(primitive: core.Primitive, *types: Any, **params: Any) -> bool:
        return saves(*describe(primitive, params), *types)

    def checkpointed(*arguments: Any) -> Any:
        with config.remat3(False):
            return jax.checkpoint(function, prevent_cse=False, policy=policy)(*arguments)

    return checkpointed


def policy_saves(policy: Any, equation: core.JaxprEqn) -> bool:
    types = (atom.aval for atom in equation.invars)
    answer = policy and policy(equation.primitive, *types, **equation.params)
    return answer is True or answer is jax.ad_checkpoint.Saveable


def also_saving(equation: core.JaxprEqn, name: str) -> core.JaxprEqn:
    """A checkpoint's equation, with a policy that saves this name too."""
    policy = _also_saving(equation.params["policy"], name)
    return equation.replace(params={**equation.params, "policy": policy})


@functools.lru_cache(maxsize=64)
def _also_saving(policy: Any, name: str) -> Any:
    """JAX's `save_from_both_policies` refuses a policy that offloads."""
    named = jax.checkpoint_policies.save_only_these_names(name)
    return lambda *args, **params: named(*args, **params) or policy(*args, **params)


# Where an equation was written. Each of these takes the calls around it and then the equation.


@contextlib.contextmanager
def where_written(equations: Sequence[core.JaxprEqn]) -> Iterator[None]:
    """Errors and profiles then still point at the user's code, and its mesh is current."""
    names = source_info_util.current_name_stack()
    for equation in equations:
        names += equation.source_info.name_stack
    # A jit's body remembers its first caller, who may be someone else.
    traceback = equations[0].source_info.traceback
    with source_info_util.user_context(traceback, name_stack=names), context(equations).manager:
        yield


def context(equations: Sequence[core.JaxprEqn]) -> Any:
    """The mesh, XLA metadata and the like. JAX has one object for equal ones."""
    return equations[-1].ctx


def frames(equations: Sequence[core.JaxprEqn]) -> list[tuple[str, int]]:
    """Files and lines, from the innermost outwards."""
    traceback: Any = equations[0].source_info.traceback
    return [(frame.file_name, frame.line_num) for frame in traceback.frames] if traceback else []


def line(equations: Sequence[core.JaxprEqn]) -> Any:
    """Equal for what one line outside JAX has made, in one call and in one scope."""
    traceback: Any = equations[0].source_info.traceback
    codes, offsets = traceback.raw_frames() if traceback else ([], [])
    for depth, code in enumerate(codes):
        if is_user_filename(code.co_filename):
            number = traceback.code_addr2line(code, offsets[depth])
            names = [equation.source_info.name_stack for equation in equations]
            return (
                number,
                codes[depth:],
                offsets[depth + 1 :],
                sum(names[1:], names[0]),
                context(equations),
            )
    return object()


def scopes(equations: Sequence[core.JaxprEqn]) -> list[str]:
    """The names of `jax.named_scope`, from the outermost inwards."""
    return [each.name for equation in equations for each in equation.source_info.name_stack.stack]


def was_just_transposed(array: Any) -> bool:
    """Whether a traced array is the transpose of another, perhaps with a cast after that."""
    if (primal := getattr(array, "primal", None)) is not None:
        return was_just_transposed(primal)
    equation = getattr(array, "parent", None)
    primitive = getattr(equation, "primitive", None)
    if primitive is lax.convert_element_type_p:
        return any(map(was_just_transposed, getattr(equation, "in_tracers", ())))
    return primitive is lax.transpose_p
