"""The candidate for a loss together with the matmul that makes its logits."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxacts._src.loss.linear_api import linear_softmax_cross_entropy
from jaxacts._src.rewrite.candidates import Candidate
from jaxacts._src.rewrite.graph import Node, Value, is_float
from jaxacts._src.rewrite.neighbours import operand
from jaxacts._src.rewrite.surroundings import Surroundings
from jaxacts._src.rewrite.views import before_widening

LARGE_LOGITS = 128 * 2**20  # Bytes. Smaller logits are not worth a fourth matmul.
_TILE = 128  # Matmuls run best on multiples of this many columns.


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
        elif (
            bias is None
            and (found := operand(logits, narrow=False, takes_bias=True)).bias
            and found.bias.spans == [logits.aval.ndim - 1]
        ):
            earlier, bias = found.x, found.bias.value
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


def wrapped(labels: Array, classes: Any) -> Array:
    """optax indexes with its labels, so a negative one counts from the last class."""
    if not jnp.issubdtype(labels.dtype, jnp.signedinteger):
        return labels
    labels = labels.astype(jnp.promote_types(labels.dtype, jnp.int32))
    return jnp.where(labels < 0, labels + classes, labels)


def _compute(
    head: Projection, chunk: int, x: Array, weights: Array, labels: Array, bias: Any = None
) -> Array:
    """x takes the slices and reshapes of the logits' rows in their place."""
    for node in head.views:
        if node.name == "reshape":
            x = x.reshape(*node.params["new_sizes"][:-1], x.shape[-1])
        else:
            limits = (*node.params["limit_indices"][:-1], x.shape[-1])
            x = lax.slice(x, node.params["start_indices"], limits, node.params["strides"])
    weights = weights.T if head.is_transposed else weights
    labels, bias = wrapped(labels, weights.shape[1]), None if bias is None else bias.reshape(-1)
    with jax.default_matmul_precision(head.precision):
        return linear_softmax_cross_entropy(x, weights, labels, bias=bias, chunk_size=chunk)


def linear_loss(
    found: str, logits: Value, labels: Value, y: Value, around: Surroundings
) -> Iterator[Candidate]:
    size = before_widening(logits).bytes
    is_static = all(isinstance(n, int) for n in logits.shape)
    if size < LARGE_LOGITS or not is_static or (head := projection(logits)) is None:
        return
    x, classes = head.features, logits.shape[-1]
    # Each chunk reads x and adds to its gradient, so narrow chunks move many bytes.
    chunks = min(max(round(classes / (4 * x.shape[-1])), 4), 32)
    chunk = -(-classes // (chunks * _TILE)) * _TILE
    inputs = {"x": x, "weights": head.weights, "labels": labels}
    inputs |= {"bias": head.bias} if head.bias else {}
    rows = y.bytes // y.aval.dtype.itemsize
    yield Candidate(
        f"matmul, {found}",
        (y,),
        inputs,
        partial(_compute, head, chunk),
        "linear_softmax_cross_entropy",
        {"chunk_size": chunk},
        is_kernel=True,
        keeps=tuple(inputs.values()),
        # x's gradient is summed in float32, beside each chunk's own.
        working=2 * size // chunks + 8 * rows * x.shape[-1],
        flops=2 * rows * x.shape[-1] * classes,
    )
