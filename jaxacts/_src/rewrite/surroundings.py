"""What is known of a graph's arrays: which are differentiated, and which are in memory anyway."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import jax

from jaxacts._src import internals
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE, Choice
from jaxacts._src.lowering.sharding import (
    automatic_devices,
    explicit_devices,
    explicit_shards,
    likely_shards,
    visible_meshes,
)
from jaxacts._src.rewrite import formulas
from jaxacts._src.rewrite.graph import (
    IDENTITIES,
    PRODUCTS,
    Graph,
    Node,
    Value,
    graph_of,
    is_float,
    is_jaxacts,
)
from jaxacts._src.rewrite.views import View

# These may move data between devices, but on one they move none.
PLACEMENTS = frozenset({"sharding_constraint", "reshard"})
VIEWS = IDENTITIES | PLACEMENTS | {"reshape", "squeeze", "transpose", "name", "stop_gradient"}
# Along an axis that XLA has split, these send elements to other devices.
SHIFTS = frozenset({"slice", "split", "concatenate", "pad", "rev", "tile"})
_OTHERS = (
    "add_any and or not xor ne is_finite sign clamp floor ceil round rem rsqrt exp2 sin cos erf_inv"
    " nextafter reduce_precision convert_element_type bitcast_convert_type broadcast_in_dim iota"
    " stack unstack shift_left shift_right_logical random_bits"
    " random_seed random_split random_fold_in random_wrap random_unwrap one_minus_square polynomial"
    " jaxacts_linked"
)
# XLA computes these inside the kernels that read them.
_FUSED = VIEWS | SHIFTS | formulas.ELEMENTWISE - {"custom_jvp_call"} | set(_OTHERS.split())
# Fused with these, a product is written in its own order, and their results follow that.
_IN_ORDER = frozenset({"add", "mul", "div", "tanh", "select_n", "convert_element_type"})
# These only name a body. XLA fuses across their edges.
_INLINED = frozenset({"jit", "closed_call", "shard_map"})
KEPT_NAME = "jaxacts_kept"  # Makes a checkpoint keep an array.
KEEPING_NOTHING = None, jax.checkpoint_policies.nothing_saveable
_USUAL_TRIPS = 8  # For a loop whose length is not known.


def is_fused(name: str, params: Mapping[str, Any]) -> bool:
    if name in ("custom_jvp_call", "jit") and not is_jaxacts(name, params):
        nodes = graph_of(internals.bodies(params)[0]).nodes
        return all(is_fused(node.name, node.params) for node in nodes)
    return name in _FUSED


def before_views(value: Value) -> Value:
    while node := value.made_by(*VIEWS):
        value = node.inputs[0]
    return value


def _is_product(value: Value) -> bool:
    return bool((value := before_views(value)).made_by("dot_general") and value.only_user)


class Keeper(Enum):
    """Who decides what the backward pass keeps."""

    XLA = "it computes cheap arrays again"
    STACK = "a loop or a branch keeps all that JAX's derivatives read"
    RECOMPUTE = "the checkpoint that `optimize` gives a loop"
    POLICY = "a checkpoint of the user's"


class Settings(NamedTuple):
    save: str | None
    implementation: Choice

    @property
    def exact_save(self) -> str | None:
        """For a place that has no matmul to take in."""
        return None if self.save == "int8" else self.save


class Input(NamedTuple):
    is_moving: bool  # Whether it has a tangent.
    is_invariant: bool = False  # Whether all of a loop's trips share it.
    is_carried: bool = False  # Whether keeping it costs memory of its own.


class Context(NamedTuple):
    """What a body knows of the program around it."""

    inputs: tuple[Input, ...]
    settings: Settings
    devices: int | None  # Along the automatic mesh axes. None if no mesh can be seen.
    is_certain: bool  # Whether the tangents are known, or only assumed.
    may_run_on_cpu: bool  # Only lowering can tell for certain.
    keeper: Keeper = Keeper.XLA
    trips: int = 1
    is_inlined: bool = False
    policy: Any = None  # That of the user's innermost checkpoint.
    holds: bool = False  # Whether the checkpoint around it keeps what has `KEPT_NAME`.
    keeps_nothing: bool = False  # Whether all of the user's checkpoints recompute everything.


class Surroundings:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.firsts: dict[Any, Any] = {}  # One replacement for each set of equal ones.
        self.inputs = dict(zip([*graph.constants, *graph.inputs][::-1], context.inputs[::-1]))  # noqa: B905
        self.moving = {value for value, known in self.inputs.items() if known.is_moving}
        self.varying = {value for value, known in self.inputs.items() if not known.is_invariant}
        for node in graph.nodes:
            if not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)
            if node.name != "stop_gradient" and not self.moving.isdisjoint(node.inputs):
                self.moving.update(value for value in node.outputs if is_float(value.aval))
        # Those that have a tangent and get a cotangent.
        self.active = self.moving.intersection(graph.outputs)
        for node in reversed(graph.nodes):
            if internals.has_side_effects(node.equation) or not self.active.isdisjoint(
                node.outputs
            ):
                self.active.update(self.moving.intersection(node.inputs))

    def settings(self, node: Node) -> Settings:
        """A block of `options` around the node is more specific than `optimize`'s arguments."""
        scopes, (save, implementation) = internals.scopes(node.source), self.context.settings
        inner = IMPLEMENTATION.in_scopes(scopes)
        return Settings(SAVE.in_scopes(scopes) or save, Choice(inner) if inner else implementation)

    def is_saved(self, node: Node) -> bool:
        """Whether the policy of the user's checkpoint keeps the node's results on the device."""
        return internals.policy_saves(self.context.policy, node.equation)

    def is_in_memory(self, value: Value) -> bool:
        """Whether the forward pass stores the array in any case."""
        node = (value := before_views(value)).producer
        if node and node.name in _INLINED and node.bodies:
            inner = graph_of(node.bodies[0]).outputs[node.outputs.index(value)]
            if inner.made_by(*PRODUCTS):
                return True
        elif node and node.name == "add" and all(map(_is_product, node.inputs)):
            return True  # The second matmul adds to the first one's result.
        elif not (is_fused(node.name, node.params) if node else self.context.is_inlined):
            return True
        return self.is_read_from_memory(value)

    def is_read_from_memory(self, value: Value) -> bool:
        return (value.is_result and not self.context.is_inlined) or any(
            self.is_read_from_memory(node.output)
            if node.name in VIEWS
            else not (node.name.startswith(("reduce_", "arg")) or is_fused(node.name, node.params))
            and (node.name not in _INLINED or node.is_jaxacts)
            for node in value.users
        )

    def is_padded(self, value: Value) -> bool:
        """Whether XLA may pad a 16-bit array for the tensor cores, in the kernels that it fuses."""
        if not (value.is_supported and value.aval.dtype.itemsize == 2 and len(value.shape) > 1):
            return False
        length = value.shape[axis := self.memory_order(value)[-1]]
        shards = likely_shards(value.aval, axis, self.context.devices or 1)
        return isinstance(length, int) and length // shards % 8 != 0

    def memory_order(self, value: Value, last: int | None = -1) -> tuple[int, ...]:
        """An order of the axes that the array's product can write: its own, or with this `last`."""
        own = places = tuple(range(len(value.shape)))
        passed = VIEWS - {"reshape", "squeeze"} | (_IN_ORDER if last is None else set())
        while (node := value.made_by(*passed)) and len(value.shape) == len(own):
            if node.name == "transpose":
                places = tuple(places[node.params["permutation"].index(axis)] for axis in own)
            value = max(node.inputs, key=lambda v: (v in self.moving, len(View.of(v).spans)))
        orders = [own]
        if node := value.made_by("conv_general_dilated"):
            batch, channels, *space = node.params["dimension_numbers"].out_spec
            orders = [(batch, *space, channels)]
        elif node := value.made_by("dot_general"):
            (summed, _), (batch, _) = node.params["dimension_numbers"]
            start, middle = len(batch), node.inputs[0].aval.ndim - len(summed)
            orders.append(own[:start] + own[middle:] + own[start:middle])
        choices = [tuple(places[axis] for axis in order) for order in orders]
        if last is None:
            return choices[0]
        return max(choices, key=lambda order: (order[-1] == own[last], order == own))

    def may_be_split(self, value: Value, *axes: int) -> bool:
        """Along these axes, or else any. A kernel that would gather checks again at lowering."""
        shards = (explicit_shards(value.aval, axis) for axis in axes or range(len(value.shape)))
        return max(shards, default=1) > 1 or (self.context.devices or 1) > 1

    def devices(self, value: Value) -> int:
        """Over how many the array may be split."""
        return (self.context.devices or 1) * explicit_devices(value.aval)

    def can_pack_bits(self, value: Value, axis: int) -> bool:
        """Whether each device would hold whole bytes of a mask along this axis."""
        if not isinstance(length := value.shape[axis], int):
            return False
        shards = likely_shards(value.aval, axis, self.context.devices)
        return shards == explicit_shards(value.aval, axis) or length % (8 * shards) == 0

    def inside(self, node: Node, body: Graph) -> Context:
        context = self.context._replace(
            settings=self.settings(node), is_inlined=node.name in _INLINED
        )
        is_used = node.name != "while" and not self.active.isdisjoint(node.outputs)
        operands = node.inputs[len(node.inputs) - len(body.inputs) :]
        inputs = [Input(is_used and v in self.active, v not in self.varying) for v in operands]
        if node.name == "scan":
            pairs = zip(node.outputs, body.outputs, strict=True)
            carries = sum(outer.shape == inner.shape for outer, inner in pairs)
            whole = sum(a.shape == b.shape for a, b in zip(operands, body.inputs, strict=True))
            for index, value in enumerate(body.inputs):
                if whole - carries <= index < whole:
                    inputs[index] = Input(is_used and is_float(value.aval), is_carried=True)
                else:
                    inputs[index] = Input(inputs[index].is_moving, is_invariant=index < whole)
            if context.keeper is Keeper.POLICY and context.keeps_nothing:
                # The checkpoint's second run stacks as much as a loop without one.
                context = context._replace(keeper=Keeper.STACK, trips=1)
            length = node.params["length"]
            context = context._replace(
                trips=context.trips * (length if type(length) is int else _USUAL_TRIPS)
            )
        if node.name in ("scan", "cond") and context.keeper is Keeper.XLA:
            context = context._replace(keeper=Keeper.STACK)
        elif node.name == "shard_map":
            mesh, manual = node.params["mesh"], node.params["newly_manual_axes"]
            context = context._replace(devices=automatic_devices([mesh], manual))
        elif node.name == "checkpoint":
            policy, context = node.params["policy"], context._replace(holds=False)
            if policy is not jax.checkpoint_policies.everything_saveable:
                keeps_nothing = policy in KEEPING_NOTHING
                keeps_nothing &= context.keeper is not Keeper.POLICY or context.keeps_nothing
                context = context._replace(
                    keeper=Keeper.POLICY, policy=policy, keeps_nothing=keeps_nothing
                )
                if node.params is not node.equation.params:  # jax_remat3 sees no rule's names.
                    context = context._replace(policy=None)
        return context._replace(inputs=tuple(inputs))


def outermost(graph: Graph, settings: Settings, moving: list[bool] | None) -> Context:
    """`moving` says which of the graph's constants have a tangent, if that is known yet."""
    floats = [is_float(value.aval) and value.constant is None for value in graph.constants]
    if internals.derivative_order() > 1:  # The estimate knows only what first derivatives keep.
        moving = [False] * len(floats)
    inputs = tuple(map(Input, floats if moving is None else moving))
    constraints = (n.params["sharding"] for n in graph.nodes if n.name == "sharding_constraint")
    meshes = visible_meshes(*(value.aval for value in graph.constants), *constraints)
    kinds = {mesh.abstract_device.device_kind for mesh in meshes if mesh.abstract_device}
    on_cpu = internals.is_staged() and (kinds or {jax.default_backend()}) == {"cpu"}
    context = Context(inputs, settings, automatic_devices(meshes), moving is not None, on_cpu)
    staged = internals.staged_for()
    if "checkpoint" in staged:
        return context._replace(keeper=Keeper.POLICY)
    return context._replace(keeper=Keeper.STACK, trips=_USUAL_TRIPS) if staged else context
