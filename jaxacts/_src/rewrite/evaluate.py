"""Evaluates a graph again, with a plan's calls in place of the nodes that they replace."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax
from jax import Array, lax
from jax.extend import core, source_info_util

from jaxacts._src.core.settings import options
from jaxacts._src.gated.projections import kept_apart
from jaxacts._src.rewrite.graph import Node, Statement, Value, constants_of, is_jaxpr, open_jaxpr
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.rules import Decision

_COMMON = frozenset(
    {"add", "sub", "mul", "div", "square", "rsqrt", "reduce_sum", "dot_general"}
    | {"broadcast_in_dim", "concatenate", "convert_element_type", "reshape", "split"}
)


@contextlib.contextmanager
def _where_written(node: Node) -> Iterator[None]:
    """Errors and profiles then still point at the user's code."""
    equations = (*node.callers, node.equation)
    names = source_info_util.current_name_stack()
    for equation in equations:
        names += equation.source_info.name_stack
    # A jit's body remembers its first caller, who may be someone else.
    traceback = equations[0].source_info.traceback
    with source_info_util.user_context(traceback, name_stack=names), node.equation.ctx.manager:
        yield


def _replacement(decision: Decision, arrays: dict[str, Any]) -> Array:
    assert decision.function is not None
    save: Any = decision.save
    # As a preference, `save` passes over the functions that cannot follow it.
    with options(save=save):
        y = decision.function(**arrays, **decision.keywords, implementation=decision.implementation)
    aval = decision.root.output.aval
    y = y if y.dtype == aval.dtype else y.astype(aval.dtype)
    if jax.typeof(y).sharding.spec != aval.sharding.spec and any(
        (*aval.sharding.spec, *jax.typeof(y).sharding.spec)
    ):
        y = jax.sharding.reshard(y, aval.sharding)
    return y


def _rewritten(body: Any, plan: Plan) -> Any:
    if not plan.changes:
        return body
    constants, avals = constants_of(body), [value.aval for value in plan.graph.inputs]
    if plan.rewritten is None or any(map(operator.is_not, constants, plan.constants)):

        def function(*arguments: Any) -> list[Any]:
            return evaluate(plan, constants, arguments)

        closed = jax.make_jaxpr(function)(*avals)
        if closed.consts and not constants:
            # Only a jit's body may have constants.
            closed = jax.make_jaxpr(jax.jit(function))(*avals)
        plan.rewritten, plan.constants = closed, constants
    return plan.rewritten if isinstance(body, core.ClosedJaxpr) else open_jaxpr(plan.rewritten)


def _bind(node: Node, arguments: list[Any], plans: Sequence[Plan]) -> list[Any]:
    primitive, params = node.equation.primitive, node.params
    if any(plan.changes for plan in plans):
        if node.name == "shard_map":
            return _shard_map(params, plans[0], arguments)
        remaining = iter(plans)

        def rewrite(value: Any) -> Any:
            return _rewritten(value, next(remaining)) if is_jaxpr(value) else value

        params = {
            key: tuple(map(rewrite, value)) if key == "branches" else rewrite(value)
            for key, value in params.items()
        }
    if node.name in _COMMON and all(isinstance(n, int) for n in node.output.aval.shape):
        results = _jitted(primitive, tuple(params.items()))(*arguments)
    else:
        results = primitive.bind(*arguments, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


@lru_cache(maxsize=1024)
def _jitted(primitive: core.Primitive, params: Any) -> Callable[..., Any]:
    """As in jax.numpy, jit lets JAX differentiate an operation once for all the layers."""
    return jax.jit(lambda *operands: primitive.bind(*operands, **dict(params)), inline=True)


@lru_cache(maxsize=256)
def _matmul_apart(params: Any, shared: int) -> Callable[..., Array]:
    step = -1 if shared else 1
    product = kept_apart(lambda *pair: lax.dot_general_p.bind(*pair[::step], **dict(params)))
    return jax.jit(lambda *pair: product(*pair[::step]), inline=True)


def _shard_map(params: dict[str, Any], plan: Plan, arguments: list[Any]) -> list[Any]:
    """Its body can be traced only where the mesh's axes are bound."""
    mapped = jax.shard_map(
        lambda *blocks: tuple(evaluate(plan, (), blocks)),
        mesh=params["mesh"],
        in_specs=tuple(params["in_specs"]),
        out_specs=tuple(params["out_specs"]),
        axis_names=params["newly_manual_axes"],
        check_vma=params["check_vma"],
    )
    return list(mapped(*arguments))


def _steps(plan: Plan) -> list[tuple[Node, list[Value]]]:
    """The nodes to run, and what each reads. An opened jit that is untouched runs whole."""

    def reads(node: Node) -> list[Value]:
        decision = plan.replacements.get(node)
        return list(decision.arrays.values()) if decision else node.inputs

    needed = set(plan.graph.needed(reads))
    lost = set(plan.graph.nodes) - needed
    taken = {value for node in plan.replacements for value in reads(node)}
    available = {*plan.graph.constants, *plan.graph.inputs}

    def is_intact(statement: Statement) -> bool:
        whole, nodes = statement
        inner = {value for node in nodes for value in node.outputs}.difference(whole.outputs)
        return (
            not any(node in lost or node in plan.replacements for node in nodes)
            and taken.isdisjoint(inner)
            and all(value.literal is not None or value in available for value in whole.inputs)
        )

    steps = []
    for statement in plan.graph.statements:
        nodes = [node for node in statement.nodes if node in needed]
        if nodes and nodes[0].callers and is_intact(statement):
            nodes = [statement.whole]
        for node in nodes:
            steps.append((node, reads(node)))
            available.update(node.outputs)
    return steps


def evaluate(plan: Plan, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    graph, steps = plan.graph, _steps(plan)
    arrays = dict(zip([*graph.constants, *graph.inputs], [*constants, *arguments], strict=True))
    last_reader = {value: node for node, values in steps for value in values}

    def read(value: Value) -> Any:
        return arrays[value] if value.literal is None else value.literal.val

    for node, values in steps:
        operands = list(map(read, values))
        with _where_written(node):
            if decision := plan.replacements.get(node):
                named = dict(zip(decision.arrays, operands, strict=True))
                results = [_replacement(decision, named)]
            elif node in plan.apart:
                results = [_matmul_apart(tuple(node.params.items()), plan.apart[node])(*operands)]
            else:
                results = _bind(node, operands, plan.inner.get(node, ()))
        arrays.update(zip(node.outputs, results, strict=False))
        for value in values:
            if last_reader[value] is node and not value.is_result:
                arrays.pop(value, None)  # Outside jit, this frees the array.
    return list(map(read, graph.outputs))
