"""GPT-2 in Flax, with either jaxacts's or jax.nn's and optax's functions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxacts


class Functions(NamedTuple):
    gelu: Callable[..., Array]
    softmax: Callable[..., Array]
    cross_entropy: Callable[..., Array]  # Of the last hidden state, the classifier and the labels.


def _optax_loss(h: Array, classifier: Array, labels: Array) -> Array:
    logits = (h @ classifier).astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


JAX_NN = Functions(jax.nn.gelu, jax.nn.softmax, _optax_loss)
JAXACTS = Functions(
    partial(jaxacts.gelu, save="output"),
    jaxacts.softmax,
    jaxacts.linear_softmax_cross_entropy,
)


class Config(NamedTuple):
    """The defaults are GPT-2 small."""

    functions: Functions
    dtype: Any = jnp.float32
    vocabulary: int = 50257
    positions: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12


def _layer_norm(config: Config, name: str) -> nn.Module:
    # Recomputed in the backward pass, where it would otherwise keep several float32 arrays.
    return nn.remat(nn.LayerNorm)(epsilon=1e-5, dtype=config.dtype, name=name)


class Block(nn.Module):
    config: Config

    @nn.compact
    def __call__(self, h: Array, _: None) -> tuple[Array, None]:
        config, (batch, length, width) = self.config, h.shape
        dense = partial(nn.Dense, dtype=config.dtype)

        qkv = dense(3 * width, name="attn.c_attn")(_layer_norm(config, "ln_1")(h))
        q, k, v = (part.reshape(batch, length, config.heads, -1) for part in jnp.split(qkv, 3, -1))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q * q.shape[-1] ** -0.5, k)
        attention = config.functions.softmax(scores, where=np.tri(length, dtype=bool))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(h.shape)
        h += dense(width, name="attn.c_proj")(mixed)

        hidden = config.functions.gelu(
            dense(4 * width, name="mlp.c_fc")(_layer_norm(config, "ln_2")(h))
        )
        return h + dense(width, name="mlp.c_proj")(hidden), None


class GPT2(nn.Module):
    config: Config

    def __call__(self, tokens: Array) -> Array:
        """The mean loss of predicting each token from those before it."""
        h, classifier = self.last_layer(tokens[:, :-1])
        return self.config.functions.cross_entropy(h, classifier, tokens[:, 1:]).mean()

    @nn.compact
    def last_layer(self, inputs: Array) -> tuple[Array, Array]:
        """The last hidden state and the classifier, whose product is the logits."""
        config = self.config
        words = nn.Embed(config.vocabulary, config.width, dtype=config.dtype, name="wte")
        places = nn.Embed(config.positions, config.width, dtype=config.dtype, name="wpe")
        h = words(inputs) + places(jnp.arange(inputs.shape[1]))
        blocks = nn.scan(
            Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=config.layers
        )
        h, _ = blocks(config, name="h")(h, None)
        return _layer_norm(config, "ln_f")(h), words.embedding.astype(config.dtype).T


def distillation_loss(
    student: GPT2, teacher: GPT2, variables: Any, tokens: Array, teacher_variables: Any
) -> Array:
    """The divergence from the teacher at a temperature of 2, plus the loss of the text itself."""

    def logits(model: GPT2, variables: Any) -> Array:
        h, classifier = model.apply(variables, tokens[:, :-1], method=GPT2.last_layer)
        return (h @ classifier).astype(jnp.float32)

    own, target = logits(student, variables), logits(teacher, teacher_variables)
    soft_targets = jax.lax.stop_gradient(jax.nn.softmax(target / 2))
    divergence = optax.kl_divergence(jax.nn.log_softmax(own / 2), soft_targets)
    of_text = optax.softmax_cross_entropy_with_integer_labels(own, tokens[:, 1:])
    return (4 * divergence + of_text / 2).mean()


def from_hugging_face(tensors: Mapping[str, np.ndarray], layers: int) -> dict[str, Any]:
    """The variables of GPT2, from the tensors of a Hugging Face checkpoint."""

    def module(name: str, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        weight = "scale" if name.startswith("ln_") else "kernel"
        return {weight: read(f"{name}.weight"), "bias": read(f"{name}.bias")}

    def stacked(name: str) -> np.ndarray:
        return np.stack([tensors[f"h.{layer}.{name}"] for layer in range(layers)])

    in_block = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    params = {
        "h": {name: module(name, stacked) for name in in_block},
        "ln_f": module("ln_f", tensors.__getitem__),
        **{name: {"embedding": tensors[f"{name}.weight"]} for name in ("wte", "wpe")},
    }
    return {"params": params}


def relative_distance(a: Any, b: Any) -> float:
    """‖a − b‖ / ‖b‖ over all the leaves of two trees."""
    return float(
        jax.jit(lambda a, b: optax.tree.norm(optax.tree.sub(a, b)) / optax.tree.norm(b))(a, b)
    )
