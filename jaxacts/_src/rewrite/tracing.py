"""Traces one call of a user's function, whatever its arguments and results are."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax


class Traced(NamedTuple):
    jaxpr: Any  # It has no arguments: the arrays that the call read are its constants.
    finish: Callable[[Sequence[Any]], Any]  # Makes the call's result from the jaxpr's results.


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _unbound(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    """Makes arguments of what a method or a partial holds, which may be a module."""
    if type(function) is functools.partial:
        return _unbound(function.func, (*function.args, *args), function.keywords | kwargs)
    if isinstance(function, types.MethodType):
        return function.__func__, (function.__self__, *args), kwargs
    return function, args, kwargs


def _functional(call: tuple[Any, Any, Any]) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """A function that also returns its changes to nnx objects, and one that applies them.

    Flax forbids changing an object in another trace than the one that made it, so this copies them.
    """
    nnx: Any = sys.modules.get("flax.nnx")
    if nnx is None:
        return lambda: _call(*call), lambda result: result

    def is_stateful(leaf: object) -> bool:
        return isinstance(leaf, nnx.Module | nnx.Variable | nnx.Rngs | nnx.RngStream)

    def is_leaf(leaf: object) -> bool:
        return is_stateful(leaf) or isinstance(leaf, nnx.Optimizer | nnx.Metric)

    leaves, tree = jax.tree.flatten(_unbound(*call), is_leaf)
    objects = [leaf for leaf in leaves if is_leaf(leaf)]
    if not objects:
        return lambda: _call(*call), lambda result: result
    structure, state = nnx.split(objects)

    def run() -> Any:
        copies = nnx.merge(structure, state, copy=True)
        before = {path: jax.tree.leaves(v) for path, v in nnx.to_flat_state(nnx.state(copies))}
        remaining = iter(copies)
        copied = [next(remaining) if is_leaf(leaf) else leaf for leaf in leaves]
        result = _call(*jax.tree.unflatten(tree, copied))
        changed = [
            (path, variable)
            for path, variable in nnx.to_flat_state(nnx.state(copies))
            if list(map(id, jax.tree.leaves(variable))) != list(map(id, before.get(path, ())))
        ]
        return result, nnx.from_flat_state(changed)

    def apply(pair: Any) -> Any:
        result, changes = pair
        if changes:
            nnx.update(objects, changes)
        return result

    return run, apply


def trace_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Traced:
    """The function gets the very arguments that it was given, so only arrays are ever traced."""
    run, apply = _functional((function, args, kwargs))
    result: Any = None

    def arrays_of_result() -> list[Any]:
        nonlocal result
        returned = run()
        leaves, tree = jax.tree.flatten(returned)
        is_traced = [isinstance(leaf, jax.core.Tracer) for leaf in leaves]
        others = [None if traced else leaf for leaf, traced in zip(leaves, is_traced, strict=True)]
        result = tree, is_traced, others
        return [leaf for leaf, traced in zip(leaves, is_traced, strict=True) if traced]

    def finish(arrays: Sequence[Any]) -> Any:
        tree, is_traced, others = result
        remaining = (a if isinstance(a, jax.Array) else jax.numpy.asarray(a) for a in arrays)
        pairs = zip(is_traced, others, strict=True)
        return apply(tree.unflatten(next(remaining) if traced else x for traced, x in pairs))

    return Traced(jax.make_jaxpr(arrays_of_result)(), finish)
