"""optimize and explain."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.tree_util import Partial

from jaxacts._src import internals
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, BlockSave, Implementation
from jaxacts._src.rewrite.evaluate import evaluate
from jaxacts._src.rewrite.explanation import Explanation, explanation
from jaxacts._src.rewrite.graph import Graph, is_float
from jaxacts._src.rewrite.plan import Plan
from jaxacts._src.rewrite.surroundings import Settings, outermost
from jaxacts._src.tracing import nnx_objects
from jaxacts._src.tracing.call import Call

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Optimizer:
    """Calls any function in its optimized form."""

    def __init__(self, save: str | None = None, implementation: str | None = None) -> None:
        self.save, self.implementation, self._has_warned = save, implementation, False

    def plan(self, graph: Graph, moving: list[bool] | None, save: str | None = None) -> Plan:
        chosen = save or SAVE.choose(self.save).value
        settings = Settings(chosen, IMPLEMENTATION.choose(self.implementation))
        return Plan(graph, outermost(graph, settings, moving))

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with Call(function, args, kwargs) as call:
            jaxpr = call.trace()
            plan = self.plan(Graph(jaxpr, jaxpr.consts), internals.differentiated(jaxpr.consts))
            if plan.is_empty and not self._has_warned:
                self._has_warned = True
                name = getattr(function, "__name__", type(function).__name__)
                warnings.warn(
                    f"jaxacts.optimize leaves {name} as it is: it found no activation, softmax or "
                    "loss. It must go inside jax.grad, and it does not look into a function that "
                    "has a derivative rule of its own.",
                    stacklevel=3,
                )
            evaluate(plan, jaxpr.consts, call.receive)
            return call.finish()


def _origin(function: Any) -> tuple[Callable[..., Any], _Optimizer]:
    """What `optimize` made this function from, and with which settings."""
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")
    if isinstance(function, Partial) and isinstance(function.func, _Optimizer):
        return function.args[0], function.func
    # functools.wraps copies attributes to other wrappers, so the record names its owner.
    owner, *record = getattr(function, "__dict__", {}).get("_jaxacts_origin", (None,))
    return tuple(record) if owner is function else (function, _Optimizer())


def optimize(
    function: Callable[_Arguments, _Result],
    *,
    save: BlockSave | None = None,
    implementation: Implementation | None = None,
) -> Callable[_Arguments, _Result]:
    """The same function, with jaxacts in place of its activations, softmaxes and losses.

    It traces the function once, as `jax.jit` would, and finds what jax.nn, Flax and optax have put
    there. It replaces a place only where it estimates that a training step then needs less memory
    and moves no more bytes. Apply it inside `jax.grad`. If it finds nothing, it warns once.

    Args:
        function: Any function that JAX can trace, such as a model's loss. Arguments and results
            that are not arrays pass through.
        save: What the backward passes keep, wherever they can: "input" or "output". None works
            from the output only where that is about as accurate as the original. "int8" also puts
            `int8_checkpoint` around each activation and the matmul after it, where that frees
            memory, and so makes the gradients approximate.
        implementation: What computes the replacements: "cuda", "cpu", "reference" or "emulator".
            Kernels that are named here run wherever they can, whatever they cost. None chooses.

    Returns:
        A function with the same arguments and results. If `function` is a pytree, such as an
        Equinox module, so is the result: a `jax.tree_util.Partial` that has it as `args[0]`.

    Examples:
        >>> def loss(w, x):
        ...     return (jax.nn.silu(x @ w) @ w).sum()
        >>> jax.grad(jaxacts.optimize(loss))(jnp.eye(2), jnp.ones((1, 2)))
        Array([[1.6587, 1.6587],
               [1.6587, 1.6587]], dtype=float32)
    """
    original, earlier = _origin(function)
    optimizer = _Optimizer(
        SAVE.parse(save) or earlier.save,
        IMPLEMENTATION.parse(implementation) or earlier.implementation,
    )
    if not jax.tree_util.all_leaves([original]):
        return functools.update_wrapper(Partial(optimizer, original), original, updated=())

    @functools.wraps(original, updated=())
    def optimized(*args: Any, **kwargs: Any) -> Any:
        return optimizer(original, *args, **kwargs)

    vars(optimized)["_jaxacts_origin"] = optimized, original, optimizer
    return optimized


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `optimize` would do to this call, if all its floating-point arrays were differentiated.

    It traces the function, and runs nothing.

    Args:
        function: The function, or what `optimize` has made of it with a `save` or `implementation`.
        *args: Its arguments. A `jax.ShapeDtypeStruct` may stand for an array.
        **kwargs: Its keyword arguments.

    Returns:
        A tuple of places that prints as a table. Each has a `file` and a `line`, what was `found`,
        the type of its result as `array`, its `replacement` or None if it stays, and the `reason`.
        It also has estimates: the bytes that it `frees`, the further bytes that it `moves`, the
        `flops` of any matmul that it adds, and as `output_frees` and `int8_frees` what
        `save="output"` and `save="int8"` would free beyond that.

    Examples:
        >>> x = jax.ShapeDtypeStruct((8, 8), jnp.bfloat16)
        >>> (place,) = jaxacts.explain(lambda x: jax.nn.gelu(x @ x) @ x, x)
        >>> place.found, place.replacement
        ('gelu', 'gelu(x, save="output")')
    """
    original, optimizer = _origin(function)
    leaves, tree = jax.tree.flatten((args, kwargs))
    shapes = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}
    found, lent = [], nnx_objects.lending([original, args, kwargs])

    def search(arrays: dict[int, Any]) -> None:
        arguments = (args, kwargs)
        if arrays:
            arguments = jax.tree.unflatten(tree, (arrays.get(i, x) for i, x in enumerate(leaves)))
        with lent, Call(original, *arguments) as call:
            jaxpr = call.trace()
        graph = Graph(jaxpr, jaxpr.consts)
        moving = [is_float(value.aval) for value in graph.constants]
        found.append(explanation(functools.partial(optimizer.plan, graph, moving)))

    jax.eval_shape(search, shapes)
    return found[0]
