"""Traces one call of a user's function, whatever it takes, returns and changes."""

import contextlib
import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxacts._src import internals
from jaxacts._src.tracing import nnx_objects, stores

# Where frameworks keep the state of the model that is running, which no argument leads to.
_AMBIENT = {
    "flax.linen.module": "_context.module_stack",
    "haiku._src.base": "frame_stack",
    "keras.src.backend.common.global_state": "GLOBAL_STATE_TRACKER.__dict__",
}


def _rules(equations: Any, seen: set[int]) -> Iterator[Any]:
    for equation in equations:
        name, params = internals.describe(equation.primitive, equation.params)
        if name == "custom_jvp_call" and internals.is_rule_of_rows(params):
            continue
        yield from internals.rules(params)
        for body in map(internals.open_jaxpr, internals.bodies(params)):
            if id(body) not in seen:
                seen.add(id(body))
                yield from _rules(body.eqns, seen)


class Call(contextlib.ExitStack):
    """The function gets the very arguments that it was given, so only arrays are ever traced.

    The jaxpr has no arguments: the arrays that the call read are its constants. Its results are
    the arrays that the call returned or stored. Unless `finish` is reached, they are taken back.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__()
        self._call: list[Any] = [function, args, kwargs]
        self._returned: list[Any] = []
        ambient = [
            (sys.modules[name], path) for name, path in _AMBIENT.items() if name in sys.modules
        ]
        self._roots = [self._call, *(operator.attrgetter(path)(owner) for owner, path in ambient)]
        self._changed: list[stores.Store] = []

    def trace(self) -> Any:
        snapshot = stores.Snapshot(self._roots)
        modules = nnx_objects.among(snapshot.holders)
        self._roots += [self._returned, modules]  # The function may drop one of the latter.
        self._undo = self.enter_context(contextlib.ExitStack())
        self._undo.callback(snapshot.restore_whole, modules)
        self._undo.callback(lambda: snapshot.restore(self._changed))
        lent = nnx_objects.lending(self._roots)
        # Our tracers outlive their trace until they are exchanged, but the function's must not.
        as_the_caller_checks = jax.check_tracer_leaks(jax.check_tracer_leaks.value)

        def jaxacts_optimize() -> list[Any]:
            try:
                function, args, kwargs = self._call
                with lent, as_the_caller_checks:
                    self._returned.append(function(*args, **kwargs))
            finally:
                tracers = self._collect()
            return tracers

        try:
            with jax.check_tracer_leaks(False):
                return jax.make_jaxpr(jaxacts_optimize)()
        except jax.errors.JAXTypeError as error:
            error.add_note(
                "jaxacts.optimize traces its function, as jax.jit does. Optimize a part that does "
                "not need an array's value in Python."
            )
            raise

    def _collect(self) -> list[Any]:
        """The tracers that outlive the function."""
        trace = internals.current_trace()
        is_ours = functools.partial(internals.is_tracer_of, trace)
        # A derivative rule runs later, and may read the function's arrays from its closure.
        rules = list(_rules(internals.staged_equations(trace), set()))
        self._changed, fixed = stores.find(self._roots, is_ours)
        for cache in [each for each in fixed if hasattr(type(each), "cache_clear")]:
            cache.cache_clear()
            fixed.remove(cache)
        if fixed and self._returned:
            raise TypeError(
                f"jaxacts.optimize cannot put an array into the {type(fixed[0]).__name__} in which "
                "the function left it. Return the array, or store it in a list, a dict or an "
                "attribute."
            )
        self._changed += stores.find(rules, is_ours)[0]
        self._readers: defaultdict[int, list[stores.Store]] = defaultdict(list)
        self._arrays: dict[int, Any] = {}
        for store in self._changed:
            for tracer in store.things:
                self._readers[id(tracer)].append(store)
        self._tracers = list({id(x): x for store in self._changed for x in store.things}.values())
        return self._tracers

    def receive(self, index: int, array: Any) -> None:
        """One of the jaxpr's results, as soon as it is known."""
        key = id(self._tracers[index])
        self._arrays[key] = array if isinstance(array, jax.Array) else jax.numpy.asarray(array)
        for store in self._readers[key]:
            if all(id(tracer) in self._arrays for tracer in store.things):
                store.exchange(self._arrays)

    def finish(self) -> Any:
        self._undo.pop_all()
        return self._returned[0]
