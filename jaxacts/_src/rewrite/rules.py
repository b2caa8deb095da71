"""Decides what replaces a match, from what the step would keep and move."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxacts._src.rewrite import calls, neighbours
from jaxacts._src.rewrite.find_activations import CHEAP
from jaxacts._src.rewrite.find_rows import INTEGER_LOSS
from jaxacts._src.rewrite.graph import Node, Value, is_private
from jaxacts._src.rewrite.match import Match
from jaxacts._src.rewrite.surroundings import Origin, Surroundings, Use

LARGE_LOGITS = 128 * 2**20  # Bytes. Smaller logits are not worth a fourth matmul.
_TILE = 128  # Matmuls run best on multiples of this many columns.
_TAKES_BIAS = frozenset({"gelu", "silu", "swish", "mish"})
_TAKES_GATE = frozenset({"gelu", "silu", "sigmoid", "relu", "squared_relu"})
# The first has no gradient from its output, and the second a poor one in 16 bits.
_KEEPS_INPUT = frozenset({"log1mexp", "log_softmax"})


class Settings(NamedTuple):
    save: str | None
    implementation: str | None  # As demanded of `optimize`.
    preferred_implementation: str | None  # From `options` or the environment.


@dataclass(eq=False)
class Decision:
    root: Node
    found: str
    reason: str
    name: str = ""  # Of the public function that replaces it, if any does.
    function: Callable[..., Array] | None = None
    arrays: dict[str, Value] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)
    save: str | None = None
    implementation: str | None = None
    # A matmul that XLA must not merge with the gate's, and the operand that they share.
    apart: tuple[Node, int] | None = None


class _Operand(NamedTuple):
    x: Value
    bias: Value | None
    origin: Origin
    is_fused: bool  # Whether XLA would fuse what makes x into the function.
    is_shared: bool  # Whether something else reads x, and so may keep it.


class Rules:
    def __init__(self, surroundings: Surroundings, settings: Settings) -> None:
        self._around, self._settings = surroundings, settings

    def decide(self, match: Match) -> Decision:
        if not is_private(match.group, match.root):
            return Decision(match.root, match.name, "a value inside it is used elsewhere")
        if match.kind == "loss":
            return self._loss(match)
        x, root = neighbours.without_casts(match.x, match.root)
        is_shared = any(
            value.is_result or not set(value.users) <= {*match.group, match.x.producer}
            for value in (x, match.x)
        )
        if match.kind == "softmax":
            return self._softmax(match, x, root)
        return self._gated(match, x, root, is_shared) or self._activation(match, x, root, is_shared)

    def _operand(self, x: Value, *, takes_bias: bool, is_shared: bool) -> _Operand:
        if (found := neighbours.biased(x)) and (origin := self._around.origin(found.x)).is_stored:
            last = origin.order[-1] if origin.order else x.aval.ndim - 1
            if takes_bias and found.axis == last and not is_shared:
                return _Operand(found.x, found.bias, origin, False, found.x.only_user is None)
            return _Operand(x, None, origin, True, is_shared)
        origin = self._around.origin(x)
        return _Operand(x, None, origin, not origin.is_stored, is_shared)

    def _finish(self, decision: Decision, *, kernel: bool, frees: bool = False) -> Decision:
        save, demanded, preferred = self._settings
        is_narrow = decision.root.output.aval.dtype.itemsize == 2
        decision.save = save or ("output" if frees and is_narrow else None)
        decision.implementation = demanded or (None if kernel or preferred else "reference")
        return decision

    def _activation(self, match: Match, x: Value, root: Node, is_shared: bool) -> Decision:
        name = match.name
        if name in CHEAP:
            return Decision(root, name, "XLA fuses it at no cost")
        operand = self._operand(x, takes_bias=name in _TAKES_BIAS, is_shared=is_shared)
        uses = self._around.uses(root.output)
        if not operand.origin.is_stored and not (self._around.in_loop and Use.KEPT in uses):
            return Decision(root, name, "XLA fuses it with what comes before")
        kernel = not operand.is_fused and Use.FUSED not in uses
        order = operand.origin.order
        arrays = {"x": operand.x} | ({"bias": operand.bias} if operand.bias else {})
        decision = Decision(
            root,
            _found(name, x is not match.x, bias=operand.bias is not None),
            _reason(kernel, order),
            name,
            partial(calls.activation, name, order),
            arrays,
            match.keywords,
        )
        frees = Use.KEPT in uses and not operand.is_shared and name not in _KEEPS_INPUT
        return self._finish(decision, kernel=kernel, frees=frees)

    def _gated(self, match: Match, x: Value, root: Node, is_shared: bool) -> Decision | None:
        if match.name not in _TAKES_GATE or (found := neighbours.gate_product(root)) is None:
            return None
        up, product = found
        gate_half, up_half = neighbours.half(x), neighbours.half(up)
        is_shared_up = up.only_user is None
        function: Callable[..., Array] = calls.gated_unit
        name, can_be_kernel = "gated", True
        keywords = {"activation": match.name, **match.keywords}
        if (
            gate_half
            and up_half == gate_half._replace(which=1 - gate_half.which)
            and not (is_shared or is_shared_up)
        ):
            whole = gate_half.whole
            shared = whole.is_result or not set(whole.users) <= {x.producer, up.producer}
            first = self._operand(whole, takes_bias=gate_half.which == 0, is_shared=shared)
            order = first.origin.order
            operands, arrays = [first], {"x": first.x, "bias": first.bias}
            is_last = gate_half.axis == (order[-1] if order else whole.aval.ndim - 1)
            if is_last and gate_half.which == 1 and match.name == "sigmoid":
                name, function, keywords = "glu", calls.gated_linear_unit, {}
            elif not is_last or gate_half.which == 1:
                # XLA would copy the halves out for a kernel.
                arrays, can_be_kernel = {"x": x, "up": up}, False
        else:
            first = self._operand(x, takes_bias=True, is_shared=is_shared)
            second = self._operand(up, takes_bias=True, is_shared=is_shared_up)
            if first.origin != second.origin or first.x is second.x:
                return None
            operands = [first, second]
            arrays = {"x": first.x, "up": second.x, "bias": first.bias, "up_bias": second.bias}
        if not first.origin.is_stored:
            return None
        uses, order = self._around.uses(product.output), first.origin.order
        kernel = can_be_kernel and Use.FUSED not in uses and not any(o.is_fused for o in operands)
        given = {key: value for key, value in arrays.items() if value is not None}
        has_bias = "bias" in given or "up_bias" in given
        decision = Decision(
            product,
            _found(f"{match.name} · up", x is not match.x, bias=has_bias),
            _reason(kernel, order),
            name,
            partial(function, order),
            given,
            keywords,
        )
        if kernel and "up" in given:
            decision.apart = neighbours.twin_matmul(given["x"], given["up"])
        frees = Use.KEPT in uses and not operands[-1].is_shared
        return self._finish(decision, kernel=kernel, frees=frees)

    def _softmax(self, match: Match, x: Value, root: Node) -> Decision:
        origin, uses = self._around.origin(x), self._around.uses(root.output)
        has_casts = x is not match.x
        if not (origin.is_stored or has_casts or Use.KEPT in uses or self._around.in_loop):
            return Decision(root, match.name, "XLA fuses it with what comes before and after")
        kernel = origin.is_stored and Use.FUSED not in uses and not match.arrays
        order = origin.order if kernel else None
        decision = Decision(
            root,
            _found(match.name, has_casts),
            _reason(kernel, order),
            match.name,
            partial(calls.row_function, match.name, order),
            {"x": x, **match.arrays},
            match.keywords,
        )
        frees = uses == {Use.KEPT} and match.name not in _KEEPS_INPUT
        return self._finish(decision, kernel=kernel, frees=frees)

    def _loss(self, match: Match) -> Decision:
        x, axis = neighbours.before_widening(match.x), match.keywords["axis"]
        found = _found(match.name, x is not match.x)
        if match.name == INTEGER_LOSS and not isinstance(axis, int):
            return Decision(match.root, found, "its classes lie along several axes")
        is_alone = not match.x.is_result and set(match.x.users) <= set(match.group)
        if (
            match.name == INTEGER_LOSS
            and axis == x.aval.ndim - 1
            and is_alone
            and neighbours.size_in_bytes(x) >= LARGE_LOGITS
            and (head := neighbours.projection(match.x))
        ):
            views = [(node.name, node.params) for node in head.views]
            arrays = {"x": head.features, "weights": head.weights, **match.arrays}
            decision = Decision(
                match.root,
                f"matmul, {found}",
                "the logits are large, and nothing else reads them",
                "linear_softmax_cross_entropy",
                partial(calls.linear_loss, views, head.is_transposed, head.precision),
                arrays | ({"bias": head.bias} if head.bias else {}),
                {"chunk_size": _chunk_size(head.features.aval.shape[-1], x.aval.shape[-1])},
            )
            return self._finish(decision, kernel=True)
        kernel = self._around.origin(x) == Origin()
        function = calls.integer_loss if match.name == INTEGER_LOSS else calls.soft_loss
        arrays = {"x": x, **match.arrays}
        decision = Decision(
            match.root, found, _reason(kernel, None), match.name, function, arrays, match.keywords
        )
        return self._finish(decision, kernel=kernel)


def _chunk_size(features: int, classes: int) -> int:
    """Each chunk reads x and adds to its gradient, so narrow chunks move many bytes."""
    chunks = min(max(round(classes / (4 * features)), 4), 32)
    return -(-classes // (chunks * _TILE)) * _TILE


def _found(name: str, has_casts: bool, *, bias: bool = False) -> str:
    return ", ".join(["bias"] * bias + ["cast"] * has_casts + [name])


def _reason(kernel: bool, order: calls.Order) -> str:
    if not kernel:
        return "XLA can fuse the reference with its neighbours"
    layout = f", with its axes in the order {order}" if order else ""
    return f"its input and output are in memory anyway{layout}"
