"""A jaxpr as a graph that can be walked in both directions, with its small jits opened."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

PRODUCTS = frozenset(
    {"dot_general", "conv_general_dilated", "ragged_dot", "ragged_dot_general", "scaled_dot"}
)
# These hand their operands to one body and return its results.
CALLS = frozenset({"jit", "closed_call", "remat2", "shard_map"})
LOOPS = frozenset({"scan", "while"})
# Only these are entered. Any other primitive with a body may have a derivative rule of its own.
SCOPES = CALLS | LOOPS | {"cond"}
# These change a type's mesh axes at most.
IDENTITIES = frozenset({"copy", "pvary", "mesh_cast"})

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


@dataclass(eq=False, slots=True)
class Value:
    aval: Any
    producer: "Node | None" = None
    literal: core.Literal | None = None
    constant: float | None = None  # Every element, if that is known and has no gradient.
    users: list["Node"] = field(default_factory=list)  # Only those that are needed.
    is_result: bool = False

    def made_by(self, *names: str) -> "Node | None":
        return self.producer if self.producer and self.producer.name in names else None

    @property
    def only_user(self) -> "Node | None":
        return self.users[0] if len(self.users) == 1 and not self.is_result else None


@dataclass(eq=False, slots=True)
class Node:
    name: str
    equation: core.JaxprEqn
    callers: tuple[core.JaxprEqn, ...]  # The opened jits around it, from the outside in.
    index: int
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def variables(self) -> list[Value]:
        return [value for value in self.inputs if value.constant is None]

    @property
    def is_jaxacts(self) -> bool:
        return self.name == "jit" and self.params["name"] == "jaxacts_call"


class Statement(NamedTuple):
    """An equation of the jaxpr itself, and the nodes that stand for it."""

    whole: Node
    nodes: list[Node]


def open_jaxpr(jaxpr: Any) -> core.Jaxpr:
    """Newer JAX has one class for jaxprs with and without the values of their constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def constants_of(jaxpr: Any) -> Sequence[Any]:
    return getattr(jaxpr, "consts", ())


def is_jaxpr(value: object) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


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


_SMALL: weakref.WeakKeyDictionary[core.Jaxpr, bool] = weakref.WeakKeyDictionary()


def _can_open(equation: core.JaxprEqn) -> bool:
    """Whether this is a jit like jax.nn.silu, which only saves time in tracing."""
    params = equation.params
    if equation.primitive.name != "jit" or params["name"] == "jaxacts_call" or equation.effects:
        return False
    shardings = (*params["in_shardings"], *params["out_shardings"])
    layouts = (*params["in_layouts"], *params["out_layouts"])
    if (
        constants_of(params["jaxpr"])
        or any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)
        or any((*layouts, *params["donated_invars"], *params["compiler_options_kvs"]))
    ):
        return False
    body = open_jaxpr(params["jaxpr"])
    if body not in _SMALL:
        _SMALL[body] = not any(
            inner.primitive.name in PRODUCTS | SCOPES and not _can_open(inner)
            for inner in body.eqns
        )
    return _SMALL[body]


class Graph:
    def __init__(self, closed: Any, constants: Sequence[Any] = ()) -> None:
        """With the values of its `constants`, the graph holds only for those."""
        jaxpr = open_jaxpr(closed)
        self.constants = [Value(var.aval) for var in jaxpr.constvars]
        for value, constant in zip(self.constants, constants, strict=False):
            value.constant = _number(constant) if is_float(value.aval) else None
        self.inputs = [Value(var.aval) for var in jaxpr.invars]
        self.statements: list[Statement] = []
        self.plans: dict[Any, Any] = {}  # Kept here, so that they go when the jaxpr goes.
        self._all: list[Node] = []
        self.outputs = self._add(jaxpr, [*self.constants, *self.inputs], ())
        self.nodes = self.needed(lambda node: node.inputs)
        for value in self.outputs:
            value.is_result = True
        for node in self.nodes:
            for value in node.inputs:
                value.users.append(node)

    def _add(
        self, jaxpr: core.Jaxpr, arguments: list[Value], callers: tuple[core.JaxprEqn, ...]
    ) -> list[Value]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return Value(atom.aval, literal=atom, constant=_number(atom.val))
            return values[atom]

        for equation in jaxpr.eqns:
            start, inputs = len(self._all), list(map(read, equation.invars))
            node = Node(equation.primitive.name, equation, callers, start, inputs)
            if _can_open(equation):
                body = open_jaxpr(equation.params["jaxpr"])
                node.outputs = self._add(body, inputs, (*callers, equation))
            else:
                node.outputs = [Value(var.aval, node) for var in equation.outvars]
                if node.name in _FOLDS and len(node.outputs) == 1:
                    node.output.constant = _fold(node)
                self._all.append(node)
            values.update(zip(equation.outvars, node.outputs, strict=True))
            if not callers:
                self.statements.append(Statement(node, self._all[start:]))
        return list(map(read, jaxpr.outvars))

    def needed(self, reads: Callable[[Node], Iterable[Value]]) -> list[Node]:
        """The nodes that have an effect or lead to a result, in their order."""
        wanted, nodes = set(self.outputs), []
        for node in reversed(self._all):
            if node.equation.effects or not wanted.isdisjoint(node.outputs):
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


def is_private(group: Iterable[Node], root: Node) -> bool:
    """Whether nothing outside the group uses any of its values but the root's."""
    members = set(group)
    return all(
        not value.is_result and members.issuperset(value.users)
        for node in members - {root}
        for value in node.outputs
    )


def rule_of(node: Node) -> tuple[str, str] | None:
    """Where a custom_jvp's function and its rule are defined. Their names would prove nothing."""
    parts = node.params["jvp_jaxpr_fun"], open_jaxpr(node.params["call_jaxpr"])
    rule, function = (getattr(getattr(p, "debug_info", None), "func_src_info", "") for p in parts)
    return (rule, function) if " at " in (rule or "") and " at " in (function or "") else None
