"""What jaxacts can run on this machine, and why."""

import os
import platform
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib.version

import jaxacts
from jaxacts._settings import IMPLEMENTATION, SAVE
from jaxacts._wiring import driver, ffi_version
from jaxacts._wiring.backends import BACKENDS
from jaxacts._wiring.dispatch import choose_backend

_INSTALL_CUDA_JAX = "install jax[cuda13] or jax[cuda12]"


def _devices(platform_name: str) -> list[Any]:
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
    if backend.problem or _devices(backend.platform):
        return backend.problem
    if backend.platform == "cuda":
        return f"JAX sees no NVIDIA GPU. If there is one, {_INSTALL_CUDA_JAX}"
    return "JAX_PLATFORMS leaves out the CPU"


def available_implementations() -> dict[str, Any]:
    """Each implementation that can run here, with a device for it."""
    usable = {
        name: _devices(backend.platform)[0]
        for name, backend in BACKENDS.items()
        if not why_unavailable(name)
    }
    return {"reference": jax.local_devices()[0], **usable}


def describe_build() -> Iterator[str]:
    ffi = ".".join(map(str, ffi_version.of_jaxlib()))
    yield (
        f"jaxacts {jaxacts.__version__}, jax {jax.__version__}, "
        f"jaxlib {jaxlib.version.__version__} (FFI {ffi}), Python {platform.python_version()}"
    )
    cuda, cpu = BACKENDS["cuda"].module, BACKENDS["cpu"].module
    built = "none"
    if cuda:
        built = f"{driver.describe(cuda.architectures.split())} (nvcc {cuda.cuda_version})"
    yield f"CUDA architectures: {built}"
    yield f"CPU instructions: {cpu.current_level() if cpu else 'none'}"


def describe_devices() -> str:
    return ", ".join(f"{device.device_kind} ({device})" for device in jax.local_devices())


def what_will_run() -> str:
    on_gpu = jax.local_devices()[0] in _devices("cuda")
    device_platform = "cuda" if on_gpu else jax.default_backend()
    try:
        preference, save = IMPLEMENTATION.choose(None), SAVE.choose(None).value
    except ValueError as error:
        return f"nothing, because {error}"
    backend = choose_backend(preference, device_platform)
    name = backend.name if backend else "reference"
    if name == preference.value:
        reason = f"{IMPLEMENTATION.variable} asks for it"
    elif on_gpu:
        reason = BACKENDS["cuda"].problem or "JAX's default device is an NVIDIA GPU"
    else:
        reason = f"JAX's default device is a {device_platform}, not an NVIDIA GPU"
    if preference.value not in (None, name):
        reason += f", and {IMPLEMENTATION.variable}={preference.value} cannot be followed"
    if save:
        reason += f". {SAVE.variable} prefers save={save!r}"
    return f"{name}, because {reason}"
