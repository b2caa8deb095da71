"""Finds elementwise activations, by comparing formulas with those that JAX traces."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.rewrite import formulas
from jaxacts._src.rewrite.graph import Node, Value, configuration, trace

_CUBIC, _SCALE = 0.044715, math.sqrt(2 / math.pi)
_EXACT, _QUICK = {"approximate": False}, {"beta": 1.702}


class Found(NamedTuple):
    """y = jaxacts.<name>(x, **keywords)."""

    name: str
    keywords: dict[str, Any]
    x: Value
    y: Value


class _Spelling(NamedTuple):
    name: str
    function: Callable[..., Array]
    keywords: dict[str, Any] = {}  # noqa: RUF012
    parameter: str | None = None  # Its value is read from the program.


def _tanh_gelu(inner: Callable[[Array], Array]) -> _Spelling:
    return _Spelling("gelu", lambda x: 0.5 * x * (1 + lax.tanh(inner(x))))


def _erf_gelu(inner: Callable[[Array], Array]) -> _Spelling:
    return _Spelling("gelu", lambda x: 0.5 * x * (1 + lax.erf(inner(x))), _EXACT)


_NAMES = (
    "gelu silu mish sigmoid log_sigmoid tanh softplus soft_sign sparse_plus selu log1mexp "
    "hard_silu relu relu6 hard_tanh hard_sigmoid"
)
_PARAMETERS = {"elu": "alpha", "celu": "alpha", "squareplus": "b", "leaky_relu": "negative_slope"}
# Spellings that differ only in the order of sums and products need no entry. Those below differ in
# which constants are rounded to the dtype.
_SPELLINGS = (
    *(_Spelling(name, getattr(jax.nn, name)) for name in _NAMES.split()),
    *(_Spelling(name, getattr(jax.nn, name), {}, key) for name, key in _PARAMETERS.items()),
    _Spelling("gelu", partial(jax.nn.gelu, approximate=False), _EXACT),
    _tanh_gelu(lambda x: _SCALE * x + (_SCALE * _CUBIC) * x**3),
    _Spelling("gelu", lambda x: x * lax.logistic(2 * _SCALE * (x + _CUBIC * x**3))),
    _erf_gelu(lambda x: x / math.sqrt(2)),
    _erf_gelu(lambda x: x * math.sqrt(0.5)),
    _Spelling("swish", lambda x: x * lax.logistic(_QUICK["beta"] * x), _QUICK),
    _Spelling("squared_relu", lambda x: jax.nn.relu(x) ** 2),
)


def _traced(function: Callable[..., Array], dtype: Any) -> tuple[Any, list[Node]]:
    graph = trace(function, ((2,), dtype))
    return graph.inputs[0], [node for node in graph.nodes if node.output.constant is None]


@lru_cache
def _spellings_by_function() -> dict[frozenset[str], list[int]]:
    """Spares most groups the work of multiplying them out."""
    table: dict[frozenset[str], list[int]] = {}
    for index, spelling in enumerate(_SPELLINGS):
        _, group = _traced(spelling.function, jnp.float32)
        table.setdefault(formulas.functions_in(group), []).append(index)
    return table


@lru_cache(maxsize=1024)
def _formula(index: int, dtype: Any, parameter: float | None, _flags: Any) -> Any:
    spelling = _SPELLINGS[index]
    keywords = {spelling.parameter: parameter} if spelling.parameter else {}
    x, group = _traced(partial(spelling.function, **keywords), dtype)
    is_elementwise = all(node.name in formulas.ELEMENTWISE for node in group)
    return formulas.formula(x, group) if is_elementwise else None


def _parameters(spelling: _Spelling, group: list[Node]) -> Iterator[float | None]:
    if spelling.parameter is None:
        yield None
    else:
        numbers = {value.constant for node in group for value in node.inputs}
        yield from sorted(n for n in numbers if n is not None and 0 < n < math.inf)


def activation_at(root: Node) -> Found | None:
    """The longest activation whose last node is `root`."""
    if root.name not in formulas.ELEMENTWISE or not root.outputs or not root.output.is_supported:
        return None
    dtype = root.output.aval.dtype
    # A constant that is computed may be off in its last place, which the error bounds cover.
    tolerance = 2.0 ** (-51 if dtype == jnp.float64 else -22)
    for x, group in reversed(list(formulas.groups_ending_at(root))):
        if not (functions := formulas.functions_in(group)):
            continue
        indices = _spellings_by_function().get(functions)
        if not indices or (found := formulas.formula(x, group)) is None:
            continue
        for index in indices:
            name, _, keywords, key = spelling = _SPELLINGS[index]
            for parameter in _parameters(spelling, group):
                known = _formula(index, dtype, parameter, configuration())
                if known is not None and formulas.same(found, known, tolerance):
                    read = {key: parameter} if key else {}
                    return Found(name, keywords | read, x, root.output)
    return None
