"""The candidates for an activation, alone or as the gate of a unit."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.activations.definition import Activation
from jaxacts._src.activations.lookup import ELEMENTWISE, find_activation
from jaxacts._src.activations.operation import apply as activate
from jaxacts._src.gated.clamped import ClampedSwiglu
from jaxacts._src.gated.operation import apply as apply_unit
from jaxacts._src.gated.projections import kept_apart
from jaxacts._src.gated.reference import GatedCall, Packing, gated_call
from jaxacts._src.internals import inlined_jit
from jaxacts._src.rewrite import formulas, neighbours, rounding
from jaxacts._src.rewrite.candidates import Candidate, pattern
from jaxacts._src.rewrite.cost import may_merge
from jaxacts._src.rewrite.graph import MATMULS, Node, Value
from jaxacts._src.rewrite.neighbours import Operand
from jaxacts._src.rewrite.spellings import Found, activation_at
from jaxacts._src.rewrite.surroundings import Keeper, Surroundings
from jaxacts._src.rewrite.views import View, after_narrowing, in_order, is_slice
from jaxacts._src.runtime.backends import lacks_kernel

# A gradient of this many weights fills only half an H100, so XLA stores partial sums of it.
_SUMMED_IN_PARTS = 2**20


class _Call(NamedTuple):
    """A function of one or two arrays and their biases, as the program has it."""

    found: str
    name: str
    keywords: dict[str, Any]
    function: Callable[[list[Array], list[Array | None]], Array]
    definition: Activation
    arrays: list[Value]
    y: Value
    takes_bias: bool
    is_unit: bool = False
    is_cast: bool = False  # Whether the model computes it in float32.


@lru_cache
def _definition(name: str, keywords: tuple[tuple[str, Any], ...]) -> tuple[Any, bool]:
    """And whether it takes a bias."""
    function = ELEMENTWISE[name][0]
    definition = find_activation(partial(function, **dict(keywords)))[0]
    return definition, "bias" in inspect.signature(function).parameters


@pattern(*formulas.ELEMENTWISE)
def _activations(node: Node, around: Surroundings) -> Iterator[Candidate]:
    if (found := activation_at(node)) is None:
        return
    definition, takes_bias = _definition(found.name, tuple(found.keywords.items()))
    is_rounded = around.settings(node).save == "int8"
    for unit in _units(found, definition, around):
        yield from _candidates(unit, around)
        if is_rounded and len(unit.arrays) == 2:
            yield from rounding.rounded(unit.found, unit.arrays, unit.y, around)
    if is_rounded:
        yield from rounding.rounded(found.name, [found.x], found.y, around)
    if definition.is_cheap:
        yield Candidate(found.name, (found.y,), {"x": found.x}, obstacle="XLA fuses it at no cost")
        return

    def function(arrays: list[Array], biases: list[Array | None]) -> Array:
        return activate(definition, arrays[0], None, None, biases[0])

    name, keywords, x, y = found
    yield from _candidates(
        _Call(name, name, keywords, function, definition, [x], y, takes_bias), around
    )


def _units(found: Found, definition: Activation, around: Surroundings) -> Iterator[_Call]:
    name, keywords, gate, y = found
    # A cast may stand around the gate's function alone.
    if (narrow := after_narrowing(y)) is not y:
        gate, y = neighbours.before_widening(gate), narrow
    if (product := neighbours.factor(y)) is None or gate.aval.dtype != y.aval.dtype:
        return
    up, y = product
    label, call, keywords = f"{name} · up", "gated", {"activation": name, **keywords}
    if clamped := _clamped(found, gate, up):
        (definition, gate, up), label = clamped, "clamped swiglu"
        call, keywords = definition.name, vars(definition)
    elif lacks_kernel(function=definition.name, arity=2):
        return

    def of_two(arrays: list[Array], biases: list[Array | None]) -> Array:
        return apply_unit(gated_call(definition, arrays[0], arrays[1], list(biases)), None, None)

    is_cast = narrow is not found.y
    unit = _Call(label, call, keywords, of_two, definition, [gate, up], y, True, True, is_cast)
    yield unit
    first, second = (neighbours.half(neighbours.before_widening(each)) for each in (gate, up))
    if first and second == first._replace(which=1 - first.which):
        yield from _packed(unit, first, around)


def _clamped(found: Found, gate: Value, up: Value) -> tuple[Activation, Value, Value] | None:
    """gpt-oss's unit, with the arrays before its clamps."""
    up, offset = neighbours.bounded(up, "add") or (up, 0.0)
    limits = {}
    for name in ("min", "max", "min"):
        if name not in limits and (step := neighbours.bounded(up, name)):
            up, limits[name] = step
    gate, limit = neighbours.bounded(gate, "min") or (gate, -1.0)
    if found.name in ("silu", "swish") and limit >= 0 and limits == {"min": limit, "max": -limit}:
        return ClampedSwiglu(limit, found.keywords.get("beta", 1.0), offset), gate, up
    return None


def _packed(unit: _Call, gate: neighbours.Half, around: Surroundings) -> Iterator[_Call]:
    whole, axis = gate.whole, gate.axis
    order = around.memory_order(whole)
    is_glu = gate.which == 1 and unit.definition.name == "sigmoid"
    is_pair = whole.shape[axis] == 2
    # The kernel reads runs of each half, and XLA would gather halves that lie on two devices.
    if (gate.which and not is_glu) or (is_pair and axis == order[-1]):
        return
    if not is_pair and around.may_be_split(whole, axis):
        return
    packing = Packing(order.index(axis) - len(order), gate_first=not is_glu)

    def of_one(arrays: list[Array], biases: list[Array | None]) -> Array:
        named = {"x": arrays[0]} if biases[0] is None else {"x": arrays[0], "bias": biases[0]}
        return apply_unit(GatedCall(unit.definition, packing, named), None, None)

    takes_bias = packing == Packing()
    unit = unit._replace(name="glu", keywords={}) if is_glu else unit
    if any(neighbours.before_widening(each) is not each for each in unit.arrays):
        if after_narrowing(unit.y) is unit.y:
            return
        unit = unit._replace(is_cast=True, y=after_narrowing(unit.y))
    yield unit._replace(function=of_one, arrays=[whole], takes_bias=takes_bias)


def _operands(call: _Call, around: Surroundings) -> tuple[list[Operand], Value, tuple[int, ...]]:
    """With the neighbours that can go into the call, its result, and the order of its axes."""
    for y in (after_narrowing(call.y), call.y):
        read = partial(neighbours.operand, narrow=y is not call.y)
        operands = [read(each, takes_bias=call.takes_bias) for each in call.arrays]
        order = around.memory_order(operands[0].x)
        # A bias lies along the last axis. Under vmap, each of the first axes may have its own.
        groups = {_groups(each.bias, order) for each in operands if each.bias}
        if None in groups or len(groups) > 1:
            operands = [read(each, takes_bias=False) for each in call.arrays]
        if all(each.x.aval.dtype == y.aval.dtype for each in operands):
            break
    return operands, y, order


def _groups(bias: View, order: tuple[int, ...]) -> int | None:
    count = len(bias.spans) - 1
    return count if count >= 0 and bias.spans == sorted((*order[:count], order[-1])) else None


def _compute(call: _Call, operands: list[Operand], order: tuple[int, ...], **named: Array) -> Array:
    arrays = [named[name] for name in ("x", "up") if name in named]
    biases: list[Array | None] = []
    groups = 0
    for name, each in zip(("bias", "up_bias"), operands, strict=False):
        if each.bias:
            groups = len(each.bias.spans) - 1
            bias = lax.transpose(each.bias.placed(named[name], len(order)), order)
        biases.append(jnp.squeeze(bias, range(groups, len(order) - 1)) if each.bias else None)
    function = call.function
    for _ in range(groups):
        function = jax.vmap(function)
    y = in_order(order, lambda *moved: function(list(moved), biases), *arrays)
    return y.reshape(call.y.shape)


def _candidates(call: _Call, around: Surroundings) -> Iterator[Candidate]:
    yield from _forms(call, around, is_kernel=True)
    # XLA fuses a bias into the reference anyway, and sums its gradient better by itself.
    yield from _forms(call._replace(takes_bias=False), around, is_kernel=False)


def _forms(call: _Call, around: Surroundings, *, is_kernel: bool) -> Iterator[Candidate]:
    """From the output, where that is possible and allowed, and from the input."""
    operands, y, order = _operands(call, around)
    arrays, definition = [each.x for each in operands], call.definition
    biases = zip(("bias", "up_bias"), (each.bias for each in operands), strict=False)
    inputs = dict(zip(("x", "up"), arrays, strict=False)) | {k: b.value for k, b in biases if b}
    is_cast = call.is_cast or y is not call.y
    found = "bias, " * (len(inputs) > len(arrays)) + "cast, " * is_cast + call.found
    compute, size = partial(_compute, call, operands, order), sum(x.bytes for x in arrays)
    is_split = around.may_be_split(y)
    # Kept apart on a mesh, the two matmuls could each gather their shared operand.
    twins = tuple(_apart(*arrays)) if is_kernel and len(arrays) == 2 and not is_split else ()
    if is_kernel:
        # It cannot read an array that lies in another order without a copy.
        moves = sum(4 * each.bytes for each in arrays[1:] if around.memory_order(each) != order)
    else:
        # It packs its mask in a pass of its own, and XLA joins the gradients of slices in another.
        moves = size + 2 * sum(x.bytes for x in arrays if is_slice(x))
    make = partial(
        Candidate,
        *(found, (y,), inputs, compute, call.name, call.keywords),
        is_kernel=is_kernel,
        is_unfused_on_cpu=definition.is_self_gated,
        is_local=True,
        companions=twins,
        moves=moves + (0 if twins else _copied_out(arrays, around)),
    )

    assert y.producer is not None
    save, dtype = around.settings(y.producer).exact_save, y.aval.dtype
    is_precise = call.is_unit or definition.is_precise_from_output
    is_wanted = save == "output" if save else is_precise and dtype == jnp.bfloat16 and not is_cast
    bits = (call.is_unit or definition.needs_mask(dtype)) + isinstance(definition, ClampedSwiglu)
    fits = not bits or _can_pack(arrays[0], y, order[-1], around)
    if is_wanted and fits and (call.is_unit or definition.is_invertible(dtype)):
        extra = y.bytes * call.is_unit + bits * y.bytes // (8 * dtype.itemsize)
        # A kernel overwrites only an array of its own, and only on one device.
        working = size if is_split else y.bytes * (call.is_unit and len(arrays) == 1)
        # A loop would stack the call's own result beside its transposed or reshaped copy.
        is_rearranged = list(order) != sorted(order) or len(order) != len(y.shape)
        extra += y.bytes * (is_rearranged and around.context.keeper is Keeper.STACK)
        # For a unit's mask, XLA stores the gate's function in float32 and three arrays of flags.
        stored = 7 * y.bytes // dtype.itemsize * (call.is_unit and not is_kernel)
        candidate = make(save="output", keeps=(y,), extra=extra, working=working + stored)
        yield replace(candidate, moves=candidate.moves + 2 * stored)
        if save:
            return
    is_named = save == "input" or (definition.prefers_output and not call.is_unit)
    # XLA writes a gradient over a cotangent, which our calls do only from the output.
    candidate = make(save="input" if is_named else None, keeps=tuple(inputs.values()), working=size)
    # The reference's backward pass has a barrier, across which XLA cannot keep its padding.
    padded = sum(x.bytes for x in arrays if around.is_padded(x) and not is_kernel)
    yield replace(candidate, moves=candidate.moves + 2 * padded)


def _can_pack(x: Value, y: Value, axis: int, around: Surroundings) -> bool:
    """`axis` is x's. In y it may be half as long, or come one place earlier."""
    return around.can_pack_bits(y, min(axis - (len(x.shape) - len(y.shape)), len(y.shape) - 1))


def _copied_out(arrays: list[Value], around: Surroundings) -> int:
    """The bytes that it takes to part these from a matmul that XLA has merged with theirs."""
    results = (neighbours.operand(x, narrow=True, takes_bias=True).x for x in arrays)
    terms = (term for x in results for term in getattr(x.made_by("add"), "inputs", [x]))
    products = set(filter(None, map(neighbours.matmul_behind, terms)))
    # Those that share only weights, which are given and have few axes, mostly run in turn.
    shared = (x for node in products for x in node.inputs if x.producer or len(x.shape) > 2)
    users = (user for x in shared for user in x.users)
    matmuls = (node for node in (*products, *users) if node.name in MATMULS)
    twins = {node for node in matmuls if may_merge(node, devices=around.devices(node.output))}
    return 2 * sum(node.output.bytes for node in products & twins) * (len(twins) > 1)


def _apart(gate: Value, up: Value) -> Iterator[Candidate]:
    """If XLA merged the two matmuls, it would copy their halves out and join their gradients."""
    if twin := neighbours.twin_matmul(gate, up):
        node, side = twin
        shared, own = node.inputs[side], node.inputs[1 - side]
        product = _matmul_apart(tuple(node.params.items()), side)
        merging_pays = own.bytes <= _SUMMED_IN_PARTS * own.aval.dtype.itemsize
        moves = may_merge(node, own) * (4 * shared.bytes if merging_pays else -2 * up.bytes)
        inputs = {"x": shared, "w": own}
        yield Candidate("matmul", (node.output,), inputs, product, moves=moves, is_local=True)


@lru_cache(maxsize=256)
def _matmul_apart(params: Any, shared: int) -> Callable[..., Array]:
    step = -1 if shared else 1
    product = kept_apart(lambda *pair: lax.dot_general_p.bind(*pair[::step], **dict(params)))
    return inlined_jit(lambda x, w: product(x, w))
