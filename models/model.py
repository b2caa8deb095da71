"""What describes a step, and a model."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxacts
from inspection import h100

# Wraps each activation together with the matmul that follows it.
Checkpoint = Callable[[Callable[..., Array]], Callable[..., Array]]
_EACH_ACTIVATION = {"checkpoint": jax.checkpoint}

# Cached, so that jit knows a step again and compiles it once.
_with_gradients = functools.cache(jax.value_and_grad)


class Step(NamedTuple):
    """A loss, and the shapes and dtypes of its arguments. The first holds the parameters."""

    loss: Callable[..., Array]
    arguments: tuple[Any, ...]
    mesh: jax.sharding.Mesh | None = None  # Of H100s. The arguments then have shardings.
    is_training: bool = True
    platform: str = "cuda"

    @property
    def run(self) -> Callable[..., Any]:
        """Gives the loss and, in training, the parameters' gradients."""
        return _with_gradients(self.loss) if self.is_training else self.loss

    def optimized(self, **settings: Any) -> "Step":
        return self._replace(loss=jaxacts.optimize(self.loss, **settings))

    def on_cpus(self) -> "Step":
        """With JAX's CPU devices in place of the H100s."""
        if (old := self.mesh) is None:
            return self._replace(platform="cpu")
        devices = np.reshape(jax.devices("cpu")[: old.size], old.axis_sizes)
        mesh = jax.sharding.Mesh(devices, old.axis_names, old.axis_types)
        arguments = jax.tree.map(
            lambda each: each.update(sharding=each.sharding.update(mesh=mesh)), self.arguments
        )
        return self._replace(arguments=arguments, mesh=mesh, platform="cpu")

    def on_its_mesh(self) -> contextlib.AbstractContextManager[Any]:
        if self.mesh is None:
            return contextlib.nullcontext()
        return jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh)

    def lower(self) -> jax.stages.Lowered:
        """The gradients are sharded as the parameters are."""
        if self.mesh is None and self.platform == "cpu":
            return jax.jit(self.run).lower(*self.arguments)
        if self.mesh is None:
            return h100.lower_on_one(self.run, *self.arguments)
        shardings = jax.tree.map(lambda each: each.sharding, self.arguments[0])
        with self.on_its_mesh():
            run = jax.jit(self.run, out_shardings=(None, shardings) if self.is_training else None)
            traced = run.trace(*self.arguments)
        return traced.lower(lowering_platforms=(self.platform,))


class Model(NamedTuple):
    """An architecture, written with jax.nn and optax. `build` takes the sizes by keyword."""

    title: str
    build: Callable[..., Step]
    sizes: Mapping[str, Any]
    tiny_sizes: Mapping[str, Any]  # For tests that run the model.
    # The arguments of `build` that add an expert's jax.checkpoint, if the model has none.
    checkpointed: Mapping[str, Any] | None = _EACH_ACTIVATION
    save: str | None = None  # For `optimize`.

    def step(self, changes: Mapping[str, Any] | None = None, *, tiny: bool = False) -> Step:
        return self.build(**{**(self.tiny_sizes if tiny else self.sizes), **(changes or {})})

    def rematerialized(self) -> list[Step]:
        """With each of the checkpoints that repeat no matmul."""
        steps = [self.step(self.checkpointed)] if self.checkpointed else []
        if self.checkpointed is _EACH_ACTIVATION:
            plain, policy = self.step(), jax.checkpoint_policies.dots_saveable
            steps.append(plain._replace(loss=jax.checkpoint(plain.loss, policy=policy)))
        return steps


def unchanged(value: Any) -> Any:
    return value


def array(*shape: int, dtype: Any = jnp.bfloat16) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def mean_square(h: Array) -> Array:
    return jnp.mean(jnp.square(h.astype(jnp.float32)))


def plain_swiglu(gate: Array, up: Array) -> Array:
    return jax.nn.silu(gate) * up


def on_h100(step: Step) -> float:
    """The step's scratch memory, in MiB."""
    return h100.scratch_bytes(step.lower().compile()) / 2**20
