"""Recognises the neighbours that a call can take in: casts, a bias, a gate and a last matmul."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxacts._src.rewrite.graph import IDENTITIES, Node, Value, is_float


def before_widening(value: Value) -> Value:
    """The 16-bit array of which this is a float32 copy, or else the array itself."""
    if (cast := value.made_by("convert_element_type")) and value.aval.dtype == jnp.float32:
        narrow = cast.inputs[0].aval
        if narrow.dtype in (jnp.bfloat16, jnp.float16) and not narrow.weak_type:
            return cast.inputs[0]
    return value


def without_casts(x: Value, root: Node) -> tuple[Value, Node]:
    """Steps over a cast to float32 and the cast back, since every call computes in float32."""
    narrow, cast = before_widening(x), root.output.only_user
    if narrow is x or cast is None or cast.name != "convert_element_type":
        return x, root
    is_back = cast.output.aval.dtype == narrow.aval.dtype and not cast.output.aval.weak_type
    return (narrow, cast) if is_back else (x, root)


class Biased(NamedTuple):
    x: Value
    bias: Value  # It has one axis, or only one that is longer than 1.
    axis: int


def _vector(value: Value, shape: tuple[Any, ...]) -> tuple[Value, int] | None:
    """The vector that this array repeats, and the axis along which it lies."""
    while node := value.made_by(*IDENTITIES):
        value = node.inputs[0]
    own = value.aval.shape
    if value.constant is not None or len(own) != len(shape):
        return None
    if len(long := [axis for axis, n in enumerate(own) if n != 1]) == 1 and own != shape:
        return (value, long[0]) if own[long[0]] == shape[long[0]] else None
    if (node := value.made_by("broadcast_in_dim")) and len(node.inputs) == 1:
        small, places = node.inputs[0], node.params["broadcast_dimensions"]
        long = [place for place, n in zip(places, small.aval.shape, strict=True) if n != 1]
        return (small, long[0]) if len(long) == 1 else None
    return None


def biased(value: Value) -> Biased | None:
    if node := value.made_by("add"):
        for x, other in (node.inputs, node.inputs[::-1]):
            is_whole = x.aval.shape == value.aval.shape and not x.aval.weak_type
            if is_whole and (vector := _vector(other, x.aval.shape)):
                return Biased(x, *vector)
    return None


def gate_product(root: Node) -> tuple[Value, Node] | None:
    """The array that an activation's result multiplies, and that product."""
    y, product = root.output, root.output.only_user
    if product is None or product.name != "mul":
        return None
    (up,) = (value for value in product.inputs if value is not y)
    types = {(v.aval.shape, v.aval.dtype, v.aval.weak_type) for v in (y, up, product.output)}
    return (up, product) if len(types) == 1 and up.constant is None else None


class Half(NamedTuple):
    whole: Value
    axis: int
    which: int


def half(value: Value) -> Half | None:
    if (node := value.made_by("split", "slice")) is None:
        return None
    whole, own = node.inputs[0], value.aval.shape
    axes = [axis for axis, n in enumerate(whole.aval.shape) if n != own[axis]]
    if len(axes) != 1 or whole.aval.shape[axis := axes[0]] != 2 * own[axis]:
        return None
    if node.name == "split":
        return Half(whole, axis, node.outputs.index(value)) if len(node.outputs) == 2 else None
    start = node.params["start_indices"][axis]
    if any(step != 1 for step in node.params["strides"] or ()) or start not in (0, own[axis]):
        return None
    return Half(whole, axis, int(start != 0))


def _before_casts(value: Value) -> Value:
    while node := value.made_by("convert_element_type", *IDENTITIES):
        value = node.inputs[0]
    return value


def twin_matmul(gate: Value, up: Value) -> tuple[Node, int] | None:
    """The matmul that makes `up`, and which of its operands the gate's matmul reads too."""

    def matmul(value: Value) -> Node | None:
        while node := value.made_by("transpose", "reshape"):
            value = node.inputs[0]
        return value.made_by("dot_general")

    if (first := matmul(gate)) and (second := matmul(up)):
        for side in (0, 1):
            if _before_casts(first.inputs[side]) is _before_casts(second.inputs[side]):
                return second, side
    return None


class Projection(NamedTuple):
    """Logits as features @ weights + bias, followed by slices and reshapes of the rows alone."""

    features: Value
    weights: Value
    is_transposed: bool  # Whether the weights are (classes, features).
    bias: Value | None
    precision: str | None
    views: list[Node]


_PRECISIONS = {
    None: None,
    (lax.Precision.DEFAULT,) * 2: "bfloat16",
    (lax.Precision.HIGH,) * 2: "tensorfloat32",
    (lax.Precision.HIGHEST,) * 2: "float32",
}


def _keeps_rows(node: Node) -> bool:
    before, after = node.inputs[0].aval, node.output.aval
    if len(node.inputs) != 1 or before.shape[-1:] != after.shape[-1:]:
        return False
    # With explicit mesh axes, the same reshape of the features would need a sharding of its own.
    return node.params.get("dimensions") is None and not any(before.sharding.spec)


def projection(logits: Value) -> Projection | None:
    """The matmul that gives these logits, if it has no other use."""
    views: list[Node] = []
    bias = None
    while True:
        if (node := logits.made_by("slice", "reshape")) and _keeps_rows(node):
            views.insert(0, node)
            earlier = node.inputs[0]
        elif bias is None and (found := biased(logits)) and found.axis == logits.aval.ndim - 1:
            earlier, bias = found.x, found.bias
        elif (earlier := before_widening(logits)) is logits:
            break
        if earlier.only_user is None:
            return None
        logits = earlier

    order = tuple(range(logits.aval.ndim))
    is_swapped = False
    if node := logits.made_by("transpose"):
        logits, is_swapped = node.inputs[0], True  # Equinox multiplies as weights @ x.
        if tuple(node.params["permutation"]) != (*order[1:], 0) or logits.only_user is None:
            return None
    if (node := logits.made_by("dot_general")) is None:
        return None
    summed, batch = node.params["dimension_numbers"]
    step = -1 if is_swapped else 1
    (features, weights), (along, across) = node.inputs[::step], summed[::step]
    if (
        any(batch)
        or tuple(along) != (features.aval.ndim - 1,)
        or weights.aval.ndim != 2
        or not (is_float(features.aval) and is_float(weights.aval))
        or jnp.promote_types(features.aval.dtype, weights.aval.dtype) != logits.aval.dtype
        or (bias is not None and bias.aval.dtype != logits.aval.dtype)
        or node.params["precision"] not in _PRECISIONS
    ):
        return None
    precision = _PRECISIONS[node.params["precision"]]
    return Projection(features, weights, across[0] == 1, bias, precision, views)


def size_in_bytes(value: Value) -> int:
    """0 if it is symbolic."""
    size = math.prod(value.aval.shape) * value.aval.dtype.itemsize
    return size if isinstance(size, int) else 0
