"""What jaxacts can run on this machine, and why."""

import os
import platform
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib.version

from jaxacts._src.runtime import driver, ffi_version
from jaxacts._src.runtime.backends import BACKENDS

_INSTALL_CUDA_JAX = "install jax[cuda13] or jax[cuda12]"


def local_devices(platform_name: str) -> list[Any]:
    try:
        return jax.local_devices(backend=platform_name)
    except RuntimeError:
        return []


def why_jax_cannot_start() -> str | None:
    try:
        jax.local_devices()
    except RuntimeError as error:
        return str(error)
    except AssertionError:  # What JAX raises when it has skipped every platform that it was given.
        return (
            f"JAX_PLATFORMS={os.environ.get('JAX_PLATFORMS')} names nothing that JAX finds here. "
            f"Unset it, or for an NVIDIA GPU {_INSTALL_CUDA_JAX}"
        )
    return None


def why_unavailable(implementation: str) -> str | None:
    backend = BACKENDS[implementation]
    if backend.problem or local_devices(backend.platform):
        return backend.problem
    if backend.platform == "cuda":
        return f"JAX sees no NVIDIA GPU. If there is one, {_INSTALL_CUDA_JAX}"
    return "JAX_PLATFORMS leaves out the CPU"


def available_implementations() -> dict[str, Any]:
    """Each implementation that can run here, with a device for it."""
    usable = {
        name: local_devices(backend.platform)[0]
        for name, backend in BACKENDS.items()
        if not why_unavailable(name)
    }
    return {"reference": jax.local_devices()[0], **usable}


def describe_build(version: str) -> Iterator[str]:
    ffi = ".".join(map(str, ffi_version.of_jaxlib()))
    yield (
        f"jaxacts {version}, jax {jax.__version__}, "
        f"jaxlib {jaxlib.version.__version__} (FFI {ffi}), Python {platform.python_version()}"
    )
    cuda, cpu = BACKENDS["cuda"].module, BACKENDS["cpu"].module
    built = "none"
    if cuda:
        built = f"{driver.describe(cuda.architectures.split())} (nvcc {cuda.cuda_version})"
    yield f"CUDA architectures: {built}"
    instructions = cpu.current_level() if cpu else "none"
    if cpu and cpu.best_level() not in cpu.available_levels():
        instructions += (
            f", though this processor has {cpu.best_level()}, which was not built. For quicker CPU "
            "kernels, reinstall jaxacts here with --no-cache-dir, or with JAXACTS_ALL_MACHINES=1"
        )
    yield f"CPU instructions: {instructions}"


def describe_devices() -> str:
    return ", ".join(f"{device.device_kind} ({device})" for device in jax.local_devices())
