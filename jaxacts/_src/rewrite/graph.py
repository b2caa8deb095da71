"""A jaxpr as a graph that can be walked in both directions, with its small jits opened."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxacts._src import internals
from jaxacts._src.internals import open_jaxpr
from jaxacts._src.runtime.dtypes import KERNEL_DTYPES

MATMULS = frozenset({"dot_general", "ragged_dot", "ragged_dot_general", "scaled_dot"})
PRODUCTS = MATMULS | {"conv_general_dilated"}
# These hand their operands to one body and return its results.
CALLS = frozenset({"jit", "closed_call", "checkpoint", "shard_map"})
LOOPS = frozenset({"scan", "while"})
# Only these are entered. Any other primitive with a body may have a derivative rule of its own.
SCOPES = CALLS | LOOPS | {"cond"}
# These change a type's mesh axes at most.
IDENTITIES = frozenset({"copy", "pvary", "mesh_cast"})
INT8_CALL = "jaxacts_int8_call"  # The function of `int8_checkpoint`'s derivative rule.
# What a symbolic length counts as.
_NOMINAL_LENGTH = 128
# An array with a longer last axis than this is taken for logits.
_WIDEST_HIDDEN = 20_000

_FOLDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*IDENTITIES, "broadcast_in_dim", "convert_element_type", "reshard"], np.array),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
}


@dataclass(eq=False, repr=False, slots=True)
class Value:
    aval: Any
    producer: "Node | None" = None
    literal: core.Literal | None = None
    constant: float | None = None  # Every element, if that is known and has no gradient.
    users: list["Node"] = field(default_factory=list)  # Only those that are needed.
    is_result: bool = False
    array: np.ndarray | None = None  # Its elements, if it is a NumPy constant.
    shape: tuple[Any, ...] = field(init=False)
    bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.shape = getattr(self.aval, "shape", ())
        lengths = (n if isinstance(n, int) else _NOMINAL_LENGTH for n in self.shape)
        self.bytes = getattr(getattr(self.aval, "dtype", None), "itemsize", 0) * math.prod(lengths)

    def made_by(self, *names: str) -> "Node | None":
        return self.producer if self.producer and self.producer.name in names else None

    @property
    def only_user(self) -> "Node | None":
        return self.users[0] if len(self.users) == 1 and not self.is_result else None

    @property
    def is_supported(self) -> bool:
        """Scalars and weakly typed arrays gain nothing, and a call could change their type."""
        return (
            isinstance(self.aval, jax.core.ShapedArray)
            and self.aval.dtype in KERNEL_DTYPES
            and not self.aval.weak_type
            and self.shape != ()
            and 0 not in self.shape
            and self.constant is None
        )


@dataclass(eq=False, repr=False, slots=True)
class Node:
    name: str
    params: Mapping[str, Any]
    equation: core.JaxprEqn
    callers: tuple[core.JaxprEqn, ...]  # The opened calls around it, from the outside in.
    index: int
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    rule: "Node | None" = None  # The softmax around it, if that has a derivative rule of its own.

    @property
    def source(self) -> tuple[core.JaxprEqn, ...]:
        return *self.callers, self.equation

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def variables(self) -> list[Value]:
        return [value for value in self.inputs if value.constant is None]

    @property
    def is_jaxacts(self) -> bool:
        return is_jaxacts(self.name, self.params)

    @property
    def bodies(self) -> list[Any]:
        """Those that are searched."""
        return internals.bodies(self.params) if self.name in SCOPES and not self.is_jaxacts else []


class Statement(NamedTuple):
    """An equation, the nodes that stand for it, and its body's statements if that was opened."""

    whole: Node
    nodes: list[Node]
    parts: list["Statement"] | None


def is_jaxacts(name: str, params: Mapping[str, Any]) -> bool:
    """Whether this is a call of ours, or a replacement that waits to be differentiated."""
    is_call = name in ("jit", "custom_jvp_call")
    return is_call and internals.function_name(params) in ("jaxacts_call", INT8_CALL)


def between(inputs: Iterable[Value], outputs: Iterable[Value]) -> set[Node]:
    """The nodes that compute the outputs, as far back as the inputs."""
    ends, found, waiting = set(inputs), set(), list(outputs)
    while waiting:
        node = (value := waiting.pop()).producer
        if node and node not in found and value not in ends and value.constant is None:
            found.add(node)
            waiting += node.inputs
    return found


def is_float(aval: Any) -> bool:
    return hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.floating)


def _number(value: Any) -> float | None:
    if isinstance(value, jax.core.Tracer | jax.Ref) or getattr(value, "shape", ()) != ():
        return None
    is_real = isinstance(value, int | float) or (
        hasattr(value, "dtype")
        and any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer))
    )
    return float(np.asarray(value)) if is_real else None


def _fold(node: Node) -> float | None:
    numbers, aval = [value.constant for value in node.inputs], node.output.aval
    if None in numbers:
        return None
    if not is_float(aval):
        is_same = _FOLDS[node.name] is np.array and aval.dtype == node.inputs[0].aval.dtype
        return numbers[0] if is_same else None
    with np.errstate(all="ignore"):
        return float(np.asarray(_FOLDS[node.name](*numbers)).astype(aval.dtype))


_PRODUCTS_IN: weakref.WeakKeyDictionary[core.Jaxpr, float] = weakref.WeakKeyDictionary()


def _products_in(equation: core.JaxprEqn) -> float:
    """Infinite for a body that cannot be opened."""
    name, params = internals.describe(equation.primitive, equation.params)
    if name not in SCOPES:
        return name in PRODUCTS
    if not internals.is_plain_jit(equation) or is_jaxacts(name, params):
        return math.inf
    if (body := open_jaxpr(params["jaxpr"])) not in _PRODUCTS_IN:
        _PRODUCTS_IN[body] = sum(map(_products_in, body.eqns))
    return _PRODUCTS_IN[body]


def _returns_logits(equation: core.JaxprEqn) -> bool:
    """A jitted model is opened, so that its last matmul and the loss lie in one graph."""
    widths = (n for var in equation.outvars for n in getattr(var.aval, "shape", ())[-1:])
    is_wide = any(isinstance(n, int) and n > _WIDEST_HIDDEN for n in widths)
    return (
        is_wide and internals.is_plain_jit(equation) and equation.params["name"] != "jaxacts_call"
    )


class Graph:
    def __init__(self, closed: Any, constants: Sequence[Any] = ()) -> None:
        """With the values of its `constants`, the graph holds only for those."""
        jaxpr = open_jaxpr(closed)
        self.constants = [Value(var.aval) for var in jaxpr.constvars]
        for value, constant in zip(self.constants, constants, strict=False):
            value.constant = _number(constant) if is_float(value.aval) else None
            value.array = constant if isinstance(constant, np.ndarray) else None
        self.inputs = [Value(var.aval) for var in jaxpr.invars]
        self.statements: list[Statement] = []
        self.plans: dict[Any, Any] = {}  # Kept here, so that they go when the jaxpr goes.
        self._all: list[Node] = []
        self.outputs = self._add(jaxpr, [*self.constants, *self.inputs], (), self.statements)
        self.nodes = self.needed(lambda node: node.inputs)
        for value in self.outputs:
            value.is_result = True
        for node in self.nodes:
            for value in node.inputs:
                value.users.append(node)

    def _add(
        self, jaxpr: core.Jaxpr, arguments: list[Value], callers: Any, statements: list[Statement]
    ) -> list[Value]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return Value(atom.aval, literal=atom, constant=_number(atom.val))
            return values[atom]

        for equation in jaxpr.eqns:
            start, inputs = len(self._all), list(map(read, equation.invars))
            name, params = internals.describe(equation.primitive, equation.params)
            node = Node(name, params, equation, callers, start, inputs)
            parts: list[Statement] | None = None
            # Such a jit is like jax.nn.silu or a dense layer, and only saves time in tracing.
            is_small = name == "jit" and (_products_in(equation) <= 1 or _returns_logits(equation))
            if is_small or (name == "custom_jvp_call" and internals.is_rule_of_rows(params)):
                body, parts = open_jaxpr(internals.bodies(params)[0]), []
                node.outputs = self._add(body, inputs, (*callers, equation), parts)
                if not is_small and node.output.shape == inputs[0].shape:  # A softmax's rule.
                    for inner in self._all[start:]:
                        inner.rule = node
            else:
                node.outputs = [Value(var.aval, node) for var in equation.outvars]
                if node.name in _FOLDS and len(node.outputs) == 1:
                    node.output.constant = _fold(node)
                self._all.append(node)
            values.update(zip(equation.outvars, node.outputs, strict=True))
            statements.append(Statement(node, self._all[start:], parts))
        return list(map(read, jaxpr.outvars))

    @cached_property
    def earlier_effects(self) -> dict[Node, Node]:
        """For each node that has an effect, the last one before it that has one too."""
        effects = (node for node in self.nodes if internals.has_side_effects(node.equation))
        return {after: before for before, after in itertools.pairwise(effects)}

    def needed(self, reads: Callable[[Node], Iterable[Value]]) -> list[Node]:
        """The nodes that have an effect or lead to a result, in their order."""
        wanted, nodes = set(self.outputs), []
        for node in reversed(self._all):
            if internals.has_side_effects(node.equation) or not wanted.isdisjoint(node.outputs):
                nodes.append(node)
                wanted.update(reads(node))
        return nodes[::-1]


_GRAPHS: weakref.WeakKeyDictionary[core.Jaxpr, Graph] = weakref.WeakKeyDictionary()


def graph_of(jaxpr: Any) -> Graph:
    """Layers that share a jitted function share its graph, and so what is made from it."""
    key = open_jaxpr(jaxpr)
    if key not in _GRAPHS:
        _GRAPHS[key] = Graph(jaxpr)
    return _GRAPHS[key]


def rule_of(node: Node) -> tuple[str, str] | None:
    return internals.rule_identity(node.params)


def trace(function: Callable[..., Any], *types: tuple[tuple[Any, ...], Any]) -> Graph:
    """The graph that the installed libraries make for these shapes and dtypes."""
    arguments = [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape, dtype in types]
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return Graph(jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments))


def configuration() -> tuple[Any, ...]:
    """The flags that change what `trace` gives."""
    flags = ("jax_enable_x64", "jax_softmax_custom_jvp", "jax_custom_jvp3")
    return tuple(getattr(jax.config, name, None) for name in flags)
