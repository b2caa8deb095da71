"""What is known, at tracing or at lowering, of how an array is split across devices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.sharding import AbstractMesh
from jax.typing import DTypeLike

from jaxacts._src.internals import mlir, unmapped_devices

USUAL_SHARDS = 8  # The GPUs of one machine, over which tensor parallelism splits an axis.


def partitions(aval: ShapedArray) -> tuple[Any, ...]:
    return tuple(aval.sharding.spec.partitions)


def explicit_shards(aval: ShapedArray, axis: int) -> int:
    """Into how many parts the type splits an axis. Automatic sharding is not in the type."""
    names = partitions(aval)[axis] or ()
    return math.prod(
        aval.sharding.mesh.shape[n] for n in (names if isinstance(names, tuple) else [names])
    )


def explicit_devices(aval: ShapedArray) -> int:
    """Into how many parts the type splits the whole array."""
    return math.prod(explicit_shards(aval, axis) for axis in range(aval.ndim))


def visible_meshes(*placed: Any) -> list[AbstractMesh]:
    """The current one, and those that these types or shardings name.

    One that only jit's `in_shardings` name cannot be seen while tracing.
    """
    named = (getattr(getattr(each, "sharding", each), "mesh", None) for each in placed)
    meshes = {jax.sharding.get_abstract_mesh(), *named}
    return [mesh.abstract_mesh for mesh in meshes if mesh and not mesh.empty]


def automatic_devices(meshes: Sequence[Any], manual: Any = ()) -> int | None:
    sizes = ([mesh.shape[name] for name in mesh.auto_axes if name not in manual] for mesh in meshes)
    return max(map(math.prod, sizes), default=None)


def likely_shards(aval: ShapedArray, axis: int, devices: int | None) -> int:
    """A multiple of the number of parts into which these automatic devices may split an axis."""
    explicit, length = explicit_shards(aval, axis), aval.shape[axis]
    if jax.export.is_symbolic_dim(length):
        return explicit
    if devices is None:
        devices = USUAL_SHARDS if length >= 8 * USUAL_SHARDS else 1
    return explicit * math.gcd(length // explicit, devices)


@dataclass(frozen=True)
class Devices:
    """Those over which XLA may split what is being lowered."""

    count: int

    @classmethod
    def of(cls, ctx: mlir.LoweringRuleContext) -> "Devices":
        return cls(unmapped_devices(ctx))

    def automatic(self, aval: ShapedArray) -> int:
        """Along the mesh axes that the type says nothing of."""
        mesh = aval.sharding.mesh
        return self.count // math.prod(mesh.shape[name] for name in mesh.explicit_axes)

    def possible_shards(self, aval: ShapedArray, axis: int) -> int:
        """A multiple of the number of parts into which any even sharding may split an axis."""
        return likely_shards(aval, axis, self.automatic(aval))


def on_current_mesh(aval: ShapedArray) -> ShapedArray:
    """A NumPy input's type has no mesh. A result must have one, for vmap to shard it."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or not aval.sharding.mesh.empty:
        return aval
    return aval.update(sharding=aval.sharding.update(mesh=mesh))


def select_axes(aval: ShapedArray, axes: Sequence[int], dtype: DTypeLike) -> ShapedArray:
    """The type of an array that has only some of another's axes."""
    sharding = aval.sharding.update(spec=jax.P(*(partitions(aval)[axis] for axis in axes)))
    shape = tuple(aval.shape[axis] for axis in axes)
    return aval.update(
        shape=shape, dtype=jax.numpy.dtype(dtype), sharding=sharding, weak_type=False
    )


def shard_like(array: Array, like: Array, axes: Sequence[int]) -> Array:
    """Gives `array` the explicit sharding of some of `like`'s axes, where it is not broadcast."""
    sharding: Any = jax.typeof(like).sharding
    sizes = zip(axes, array.shape, strict=True)
    spec = jax.P(
        *(
            partitions(jax.typeof(like))[axis] if size == like.shape[axis] else None
            for axis, size in sizes
        )
    )
    if tuple(spec) == partitions(jax.typeof(array)):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=spec))


def with_reduced(array: Array, axes: frozenset[Any]) -> Array:
    sharding = jax.typeof(array).sharding
    if sharding.spec.reduced == axes:
        return array
    return jax.sharding.reshard(array, sharding.update(spec=sharding.spec.update(reduced=axes)))


def vary_alike(arrays: Sequence[Array]) -> tuple[Array, ...]:
    """Inside shard_map, marks every array as varying wherever one does."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [frozenset().union(*varying) - own for own in varying]
    return tuple(
        jax.lax.pcast(array, tuple(sorted(axes, key=str)), to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    )
