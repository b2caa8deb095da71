"""Models that are put together from blocks: those of the benchmark, and random ones."""

import dataclasses
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, P, lax
from jax.sharding import AxisType

from inspection import h100
from models.blocks import Block, attention, experts, gated, mlp, modulated
from models.decoder import POLICIES, rematerialized
from models.model import Model, Step, mean_square
from models.norms import rms_norm

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "integer labels": optax.softmax_cross_entropy_with_integer_labels,
    "one-hot labels": lambda z, y: optax.softmax_cross_entropy(z, jax.nn.one_hot(y, z.shape[-1])),
    "log_softmax": lambda z, y: -(jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[-1])).sum(-1),
}


@dataclasses.dataclass
class _Layer:
    """Hands out a block's weights. If it has none yet, it notes what the block asks for."""

    recipe: "Recipe"
    weights: dict[str, Any]
    asked: dict[str, tuple[tuple[int, ...], int | None]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.hidden = self.recipe.hidden

    def __call__(self, name: str, *shape: int, split: int | None = None) -> Array:
        self.asked[name] = shape, split
        weight = self.weights[name] if self.weights else jnp.zeros(shape)
        is_frozen = self.recipe.only_adapters and not name.endswith(("_a", "_b"))
        return (lax.stop_gradient(weight) if is_frozen else weight).astype(self.recipe.dtype)

    def down(self, y: Array, width: int) -> Array:
        sharding = P("data") if self.recipe.sharding == "explicit" and self.weights else None
        return jnp.matmul(y, self("down", y.shape[-1], width, split=0), out_sharding=sharding)


@dataclasses.dataclass(frozen=True)
class Recipe:
    blocks: tuple[Block, ...]
    layers: int = 2
    batch: int = 8
    length: int = 1024
    width: int = 1024
    hidden: int = 4096
    dtype: str = "bfloat16"
    weights_dtype: str | None = None
    norm: bool = True
    scan: bool = False
    remat: str | None = None
    loss: str | None = None  # Or else the mean square.
    classes: int = 0
    sharding: str | None = None  # "automatic", "fsdp" or "explicit".
    devices: tuple[int, int] = (2, 4)  # For the batch, and for the hidden axes.
    only_adapters: bool = False
    is_training: bool = True
    splits_sequence: bool = False  # Between the blocks, on an automatic mesh.
    triton: bool = True  # Whether XLA may write its own matmuls, or must call cuBLAS.

    def _block(self, block: Block, w: _Layer, h: Array) -> Array:
        h += block(w, rms_norm(w("norm", self.width), h) if self.norm else h)
        is_automatic = self.sharding in ("automatic", "fsdp")
        spec = P("data", "model") if self.splits_sequence else P("data")
        return lax.with_sharding_constraint(h, spec) if is_automatic else h

    def _loss(self, weights: Any, h: Array, labels: Array) -> Array:
        def layer(h: Array, own: list[Any]) -> tuple[Array, None]:
            for block, each in zip(self.blocks, own, strict=True):
                h = self._block(block, _Layer(self, each), h)
            return h, None

        if self.scan:
            h, _ = lax.scan(rematerialized(layer, self.remat), h, weights["layers"])
        for own in () if self.scan else weights["layers"]:
            h, _ = rematerialized(layer, self.remat, in_loop=False)(h, own)
        if self.loss is None:
            return mean_square(h)
        logits = (h @ weights["head"].astype(h.dtype)).astype(jnp.float32)
        return LOSSES[self.loss](logits, labels).mean()

    def step(self) -> Step:
        kind = AxisType.Explicit if self.sharding == "explicit" else AxisType.Auto
        data, model = self.devices
        mesh = h100.mesh(kind, data=data, model=model) if self.sharding else None

        def array(shape: tuple[int, ...], dtype: Any, *spec: Any) -> Any:
            return jax.ShapeDtypeStruct(
                shape, dtype, sharding=mesh and jax.NamedSharding(mesh, P(*spec))
            )

        def weight(shape: tuple[int, ...], split: int | None, stack: tuple[int, ...] = ()) -> Any:
            spec: list[Any] = ["model" if axis == split else None for axis in range(len(shape))]
            if (
                self.sharding == "fsdp"
                and split is not None
                and self.width in shape[:split] + shape[split + 1 :]
            ):
                spec[next(a for a, n in enumerate(shape) if n == self.width and a != split)] = (
                    "data"
                )
            return array(
                (*stack, *shape), self.weights_dtype or self.dtype, *[None] * len(stack), *spec
            )

        inputs = array((self.batch, self.length, self.width), self.dtype, "data")
        layer, stack = [], (self.layers,) * self.scan
        for block in self.blocks:
            asking = _Layer(self, {})
            with jax.sharding.use_abstract_mesh(h100.mesh(data=data, model=model).abstract_mesh):
                jax.eval_shape(
                    partial(self._block, block, asking),
                    jax.ShapeDtypeStruct(inputs.shape, self.dtype),
                )
            layer.append({name: weight(*asked, stack) for name, asked in asking.asked.items()})
        weights = {"layers": layer if self.scan else [layer] * self.layers}
        head = {"head": weight((self.width, self.classes), 1)} if self.loss else {}
        labels = array(inputs.shape[:2], jnp.int32, "data")
        return Step(partial(self._loss), (weights | head, inputs, labels), mesh, self.is_training)

    @property
    def xla_options(self) -> dict[str, Any]:
        return {} if self.triton else {"xla_gpu_enable_triton_gemm": False}


def _model(title: str, *parts: Block, **settings: Any) -> Model:
    tiny = dict(layers=2, batch=2, length=8, width=16, hidden=32, classes=8, sharding=None)
    recipe = Recipe(parts, **settings)
    has_checkpoint = recipe.scan and recipe.is_training and not recipe.remat
    return Model(
        title,
        lambda **changes: dataclasses.replace(recipe, **changes).step(),
        sizes={},
        tiny_sizes=tiny,
        checkpointed={"remat": "all dots"} if has_checkpoint else None,
    )


_scanned = partial(_model, scan=True, layers=12)
_flash = partial(attention, form="flash")
_on_eight = partial(_model, sharding="automatic", devices=(1, 8), norm=False)
MODELS = {
    "gelu": _scanned("Twelve scanned gelu MLPs", partial(mlp, bias=False), norm=False),
    "pair": _scanned(
        "Twelve scanned GeGLUs from one einsum",
        partial(gated, activation="gelu", form="pair first"),
    ),
    "lora": _scanned(
        "Twelve scanned SwiGLUs with LoRA", partial(gated, form="low rank"), only_adapters=True
    ),
    "lora-dots": _scanned(
        "Twelve scanned SwiGLUs with LoRA, under a policy that keeps all matmuls",
        partial(gated, form="low rank"),
        only_adapters=True,
        remat="all dots",
    ),
    "gpt-oss": _scanned(
        "Twelve scanned units of gpt-oss",
        partial(gated, activation="clamped", bias=True, form="interleaved"),
    ),
    "ragged": _scanned(
        "Twelve scanned mixtures of experts with `ragged_dot`", experts, hidden=1024
    ),
    "dit": _scanned(
        "DiT, twelve scanned blocks on [32, 256, 1152]",
        modulated(partial(attention, causal=False)),
        modulated(mlp),
        batch=32,
        length=256,
        width=1152,
        hidden=4608,
    ),
    "sequence": _scanned(
        "Twelve scanned attentions with a float32 softmax, with FSDP and sequence parallelism",
        partial(attention, form="cast"),
        sharding="fsdp",
        splits_sequence=True,
    ),
    "attention": _model(
        "Four blocks with `jax.nn.dot_product_attention`", attention, mlp, layers=4
    ),
    "float32": _model(
        "Three float32 gelu MLPs of 768 → 3072",
        mlp,
        layers=3,
        batch=64,
        length=197,
        width=768,
        hidden=3072,
        dtype="float32",
    ),
    "inference": _model(
        "Four blocks with flash attention, not differentiated",
        _flash,
        mlp,
        layers=4,
        is_training=False,
    ),
    "odd-width": _on_eight(
        "Two gelu MLPs of hidden width 4304, split 8 ways", mlp, width=1152, hidden=4304
    ),
    "packed": _on_eight("Two packed SwiGLUs, split 8 ways", partial(gated, form="packed")),
    "split-keys": _on_eight(
        "Two attentions with their keys split 8 ways", partial(attention, form="split keys")
    ),
    "split-classes": _on_eight(
        "log_softmax of 32,000 classes, split 8 ways", layers=0, loss="log_softmax", classes=32000
    ),
    "one-hot": _model(
        "optax's loss with one-hot labels of 128,256 classes",
        layers=0,
        loss="one-hot labels",
        classes=128256,
    ),
    "segmentation": _model(
        "A head of 256 → 150 classes on 8 × 512 × 512 pixels",
        layers=0,
        length=512 * 512,
        width=256,
        loss="integer labels",
        classes=150,
    ),
}


def random_recipe(seed: int) -> Recipe:
    """Small enough to compile in seconds, and with activations that outweigh the weights."""
    choose = random.Random(seed).choice
    sharding = choose([None, None, None, "automatic", "fsdp", "explicit"])
    is_explicit, either = sharding == "explicit", partial(choose, [False, True])

    def block() -> Block:
        kind = choose([mlp, mlp, gated, gated, gated, attention] + [experts] * (sharding is None))
        if kind is mlp:
            activation = choose(["gelu", "gelu", "silu", "mish", "relu", "tanh", "elu", "softplus"])
            return partial(
                mlp,
                activation=activation,
                bias=either(),
                form=choose(["plain", "plain", "cast", "dropout"]),
            )
        if kind is attention:
            forms = ["flash"] if is_explicit else ["library", "plain", "cast", "by hand", "flash"]
            return partial(attention, form=choose(forms), causal=either())
        forms = ["plain", "plain", "cast", "pair", "low rank"] + ["packed", "interleaved"] * (
            not is_explicit
        )
        activation = choose(["silu", "silu", "gelu", "relu", "sigmoid", "clamped"])
        if kind is experts:
            return partial(experts, activation=activation)
        return partial(gated, activation=activation, bias=either(), form=choose(forms))

    scan = either()
    return Recipe(
        tuple(block() for _ in range(choose([1] * 7 + [2]))),
        layers=choose([2, 4, 12] if scan else [1, 1, 2]),
        batch=choose([4, 16]),
        length=choose([256, 1024]),
        width=choose([256, 512]),
        hidden=choose([512, 1072, 2048]),
        dtype=choose(["bfloat16"] * 4 + ["float16", "float32"]),
        weights_dtype=choose([None, None, "float32"]),
        norm=either(),
        scan=scan,
        remat=choose([None] * 8 + list(POLICIES)),
        loss=None if is_explicit else choose([None] * 9 + list(LOSSES)),
        classes=choose([10, 1000]) * 4,
        sharding=sharding,
        is_training=choose([True] * 11 + [False]),
        triton=either(),
        splits_sequence=choose([False, False, True]),
    )
