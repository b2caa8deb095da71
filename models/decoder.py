"""A language model as large training runs write it, at the sizes of Llama 3.2 1B.

It has scanned layers under remat, float32 weights, flash attention and a loss of its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, P, lax
from jax.ad_checkpoint import checkpoint_name

from inspection import h100
from models.model import Model, Step
from models.norms import rms_norm

POLICIES = {
    "full": jax.checkpoint_policies.nothing_saveable,
    "named": jax.checkpoint_policies.save_only_these_names(*"qkvo", "context", "gate", "up"),
    "dots": jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
    "all dots": jax.checkpoint_policies.dots_saveable,
}


def rematerialized(body: Any, remat: str | None, *, in_loop: bool = True) -> Any:
    return jax.checkpoint(body, policy=POLICIES[remat], prevent_cse=not in_loop) if remat else body


@jax.custom_vjp
def flash_attention(q: Array, k: Array, v: Array) -> Array:
    """Keeps what flash attention keeps, and nothing fuses into it. Its values mean nothing."""
    q, k, v = lax.optimization_barrier((q, k, v))
    repeated = jnp.broadcast_to((k + v)[..., None], (*k.shape, q.shape[-1] // k.shape[-1]))
    return lax.optimization_barrier(q * repeated.reshape(q.shape))


def _attention_forward(q: Array, k: Array, v: Array) -> tuple[Array, Any]:
    context = checkpoint_name(flash_attention(q, k, v), "context")
    return context, (q, k, v, context)


def _attention_backward(kept: Any, dy: Array) -> Any:
    q, k, v, context, dy = lax.optimization_barrier((*kept, dy))
    narrow = (dy * q + context).reshape(*k.shape, -1)[..., 0]
    return lax.optimization_barrier((dy * context + q, narrow * v, narrow * k))


flash_attention.defvjp(_attention_forward, _attention_backward)


def decoder(
    remat: str | None,
    *,
    layers: int,
    width: int,
    hidden: int,
    classes: int,
    batch: tuple[int, int],
    devices: dict[str, int] | None = None,
) -> Step:
    """With `devices`, "data" splits the batch and the weights, and "model" the hidden axes."""
    mesh = h100.mesh(**devices) if devices else None  # type: ignore[arg-type]

    def placed(x: Array) -> Array:
        return lax.with_sharding_constraint(x, P("data")) if mesh else x

    def norm(x: Array, scale: Array) -> Array:
        return rms_norm(scale.astype(x.dtype), x)

    def layer(x: Array, w: dict[str, Array]) -> tuple[Array, None]:
        def project(h: Array, name: str) -> Array:
            return checkpoint_name(h @ w[name].astype(h.dtype), name)

        h = norm(x, w["norm_1"])
        x = placed(x + project(flash_attention(*(project(h, name) for name in "qkv")), "o"))
        h = norm(x, w["norm_2"])
        return placed(x + project(jax.nn.silu(project(h, "gate")) * project(h, "up"), "down")), None

    def loss(w: dict[str, Any], tokens: Array, labels: Array) -> Array:
        x = placed(w["embedding"].astype(jnp.bfloat16)[tokens])
        x, _ = lax.scan(rematerialized(layer, remat), x, w["layers"])
        logits = (norm(x, w["norm"]) @ w["head"].astype(x.dtype)).astype(jnp.float32)
        each = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, classes)).sum(-1)
        return (each * (labels != 0)).sum() / (labels != 0).sum()

    def array(shape: tuple[int, ...], *spec: Any, dtype: Any = jnp.float32) -> Any:
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=mesh and jax.NamedSharding(mesh, P(*spec))
        )

    def inward(size: int) -> Any:
        return array((layers, width, size), None, "data", "model")

    stacked = {
        "q": inward(width),
        **dict.fromkeys("kv", inward(width // 4)),
        **dict.fromkeys(["gate", "up"], inward(hidden)),
        **dict.fromkeys(["norm_1", "norm_2"], array((layers, width))),
        "o": array((layers, width, width), None, "model", "data"),
        "down": array((layers, hidden, width), None, "model", "data"),
    }
    weights = {
        "embedding": array((classes, width), "model", "data"),
        "layers": stacked,
        "norm": array((width,)),
        "head": array((width, classes), "data", "model"),
    }
    tokens = array(batch, "data", dtype=jnp.int32)
    return Step(loss, (weights, tokens, tokens), mesh)


_SIZES = dict(layers=16, width=2048, hidden=8192, classes=128256, batch=(4, 4096))
_TINY = dict(layers=2, width=16, hidden=32, classes=64, batch=(2, 4))
_TITLES = {
    "full": "under full remat",
    "named": "under a policy that keeps named matmuls",
    "dots": "under a policy that keeps all matmuls",
    None: "with no remat",
}
_MESH = {"devices": dict(data=4, model=2)}
MODELS = {
    f"decoder-{remat or 'plain'}{suffix}": Model(
        f"Decoder of 16 scanned layers {_TITLES[remat]}{where}",
        decoder,
        sizes={**_SIZES, **mesh, "remat": remat},
        tiny_sizes={**_TINY, "remat": remat},
        checkpointed=None if remat else {"remat": "dots"},
    )
    for suffix, where, mesh, remats in [
        ("", "", {}, list(_TITLES)),
        ("-mesh", ", with FSDP 4 and tensor parallelism 2", _MESH, ["full", None]),
    ]
    for remat in remats
}
_named = MODELS["decoder-named"]
MODELS["decoder-int8"] = _named._replace(title=f'{_named.title}, with `save="int8"`', save="int8")
