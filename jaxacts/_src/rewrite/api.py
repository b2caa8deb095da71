"""optimize and explain."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Implementation, Save
from jaxacts._src.rewrite.evaluate import evaluate
from jaxacts._src.rewrite.explanation import Explanation, explanation
from jaxacts._src.rewrite.graph import Graph
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.rules import Settings
from jaxacts._src.rewrite.surroundings import Context
from jaxacts._src.rewrite.tracing import Traced, trace_call

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _origin(function: Any) -> tuple[Callable[..., Any], str | None, str | None]:
    """What `optimize` made this function from, with its `save` and `implementation`."""
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")
    # functools.wraps copies attributes to other wrappers, so the record names its owner.
    owner, *record = getattr(function, "__dict__", {}).get("_jaxacts_origin", (None,))
    return tuple(record) if owner is function else (function, None, None)


def _plan(traced: Traced, save: str | None, implementation: str | None) -> Plan:
    settings = Settings(SAVE.choose(save).value, implementation, IMPLEMENTATION.choose(None).value)
    return Plan(Graph(traced.jaxpr, traced.jaxpr.consts), Context(), settings)


def optimize(
    function: Callable[_Arguments, _Result],
    *,
    save: Save | None = None,
    implementation: Implementation | None = None,
) -> Callable[_Arguments, _Result]:
    """The same function, with jaxacts in place of its activations, softmaxes and losses.

    It traces the function as `jax.jit` would, finds what jax.nn, Flax and optax have put there, and
    replaces those places where that keeps or moves less. Results change only by rounding, and by
    the error of `save="output"`. Apply it inside `jax.grad`. If it finds nothing, it warns once.

    Args:
        function: Any function that JAX can trace, such as a model's loss. Arguments and results
            that are not arrays pass through.
        save: What the backward passes keep, wherever they can: "input" or "output". None chooses
            "output" for 16-bit arrays where that frees one, and else each function's default.
        implementation: What computes every replacement: "cuda", "cpu", "reference" or "emulator".
            None chooses for each place.

    Returns:
        A function with the same arguments and results.

    Examples:
        >>> def loss(w, x):
        ...     return (jax.nn.silu(x @ w) @ w).sum()
        >>> jax.grad(jaxacts.optimize(loss))(jnp.eye(2), jnp.ones((1, 2)))
        Array([[1.6587, 1.6587],
               [1.6587, 1.6587]], dtype=float32)
    """
    original, earlier_save, earlier_implementation = _origin(function)
    saved = SAVE.parse(save) or earlier_save
    demanded = IMPLEMENTATION.parse(implementation) or earlier_implementation
    name, has_warned = getattr(original, "__name__", type(original).__name__), False

    def warn_once(problem: str) -> None:
        nonlocal has_warned
        if not has_warned:
            has_warned = True
            warnings.warn(f"jaxacts.optimize leaves {name} as it is: {problem}", stacklevel=3)

    @functools.wraps(original, updated=())
    def optimized(*args: Any, **kwargs: Any) -> Any:
        try:
            traced = trace_call(original, args, kwargs)
        except Exception as error:
            traced, obstacle = None, type(error).__name__
        if traced is None:
            # This either works, or raises what the user would have seen without us.
            result = original(*args, **kwargs)
            warn_once(f"tracing it, as jax.jit would, raises {obstacle}.")
            return result
        plan = _plan(traced, saved, demanded)
        if plan.is_empty:
            warn_once(
                "it found no activation, softmax or loss. It must go inside jax.grad, and it does "
                "not look into a function that has a derivative rule of its own."
            )
        return traced.finish(evaluate(plan, traced.jaxpr.consts, ()))

    vars(optimized)["_jaxacts_origin"] = optimized, original, saved, demanded
    return optimized


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `optimize` would do to this call. It traces the function, and runs nothing.

    Args:
        function: The function, or what `optimize` has made of it with a `save` or `implementation`.
        *args: Its arguments. A `jax.ShapeDtypeStruct` may stand for an array.
        **kwargs: Its keyword arguments.

    Returns:
        A tuple of places that prints as a table. Each has a `file` and a `line`, what was `found`,
        the type of its result as `array`, its `replacement` or None if it stays, and the `reason`.

    Examples:
        >>> x = jax.ShapeDtypeStruct((4, 4), jnp.bfloat16)
        >>> (place,) = jaxacts.explain(lambda x: jax.nn.gelu(x @ x) @ x, x)
        >>> place.found, place.replacement
        ('gelu', 'gelu(x, save="output")')
    """
    original, save, implementation = _origin(function)
    leaves, tree = jax.tree.flatten((args, kwargs))
    shapes = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}
    plans = []

    def search(arrays: dict[int, Any]) -> None:
        call = (args, kwargs)
        if arrays:
            call = jax.tree.unflatten(tree, (arrays.get(i, leaf) for i, leaf in enumerate(leaves)))
        plans.append(_plan(trace_call(original, *call), save, implementation))

    jax.eval_shape(search, shapes)
    return explanation(plans[0].in_order())
