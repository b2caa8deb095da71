"""Reports what jaxacts will run on this machine, and checks it against the reference.

Exits with 1 only if an available implementation is wrong.
"""

import argparse
import platform
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

import jaxacts
from jaxacts._settings import IMPLEMENTATION, SAVE
from jaxacts._wiring.backends import BACKENDS, Backend, choose_backend, runtime_ffi_version


def _devices(platform_name: str) -> list[Any]:
    try:
        return jax.local_devices(backend=platform_name)
    except RuntimeError:
        return []


def _why_unavailable(backend: Backend) -> str | None:
    if backend.problem or _devices(backend.platform):
        return backend.problem
    if backend.platform == "cuda":
        return "JAX sees no NVIDIA GPU. If there is one, install jax[cuda13] or jax[cuda12]"
    return "JAX_PLATFORMS leaves out the CPU"


def available_implementations() -> dict[str, Any]:
    """Each implementation that can run here, with a device for it."""
    usable = {
        name: _devices(b.platform)[0] for name, b in BACKENDS.items() if not _why_unavailable(b)
    }
    return {"reference": jax.local_devices()[0], **usable}


def _what_will_run() -> str:
    device_platform = (
        "cuda" if jax.local_devices()[0] in _devices("cuda") else jax.default_backend()
    )
    try:
        preference, save = IMPLEMENTATION.choose(None), SAVE.choose(None).value
    except ValueError as error:
        return f"nothing, because {error}"
    backend = choose_backend(preference, device_platform)
    name = backend.name if backend else "reference"
    if name == preference.value:
        reason = f"{IMPLEMENTATION.variable} asks for it"
    elif device_platform == "cuda":
        reason = BACKENDS["cuda"].problem or "JAX's default device is an NVIDIA GPU"
    else:
        reason = f"JAX's default device is a {device_platform}, not an NVIDIA GPU"
    if preference.value not in (None, name):
        reason += f", and {IMPLEMENTATION.variable}={preference.value} cannot be followed"
    return f"{name}, because {reason}" + (
        f". {SAVE.variable} prefers save={save!r}" if save else ""
    )


_CHECKED = [
    ("gelu", "output"),
    ("mish", "input"),
    ("relu", "output"),
    ("swiglu", "input"),
    ("softmax", "output"),
]


def _wrong_functions(implementation: str, device: Any) -> list[str]:
    def value_and_gradient(function: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        y, pullback = jax.vjp(function, x)
        return jnp.concatenate([y, *pullback(jnp.cos(40 * x[:, : y.shape[1]]))], -1)

    x = jax.device_put(np.linspace(-6, 6, 3 * 202, dtype=np.float32).reshape(3, 202), device)
    wrong = []
    for name, save in _CHECKED:
        ours = partial(jaxacts.get(name), save=save, implementation=implementation)
        got, want = (
            jax.jit(partial(value_and_gradient, f))(x)
            for f in (ours, getattr(jaxacts.reference, name))
        )
        if not np.allclose(got, want, rtol=1e-4, atol=5e-4 if name == "gelu" else 1e-6):
            wrong.append(name)
    return wrong


def _check(implementation: str, device: Any) -> str | None:
    try:
        wrong = _wrong_functions(implementation, device)
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    return f"{', '.join(wrong)} differ from the reference" if wrong else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxacts", description=__doc__)
    parser.add_argument("--version", action="version", version=f"jaxacts {jaxacts.__version__}")
    parser.parse_args()

    ffi = ".".join(map(str, runtime_ffi_version()))
    print(
        f"jaxacts {jaxacts.__version__}, jax {jax.__version__}, "
        f"jaxlib {jaxlib.version.__version__} (FFI {ffi}), Python {platform.python_version()}"
    )
    print(
        "Devices:", ", ".join(f"{device.device_kind} ({device})" for device in jax.local_devices())
    )
    cuda, cpu = BACKENDS["cuda"].module, BACKENDS["cpu"].module
    print(
        "CUDA architectures:",
        f"{cuda.architectures} (nvcc {cuda.cuda_version})" if cuda else "none",
    )
    print("CPU instructions:", cpu.current_level() if cpu else "none")
    print(f"Will run: {_what_will_run()}\n")

    available, failed = available_implementations(), False
    for name in ("reference", *BACKENDS):
        if name not in available:
            print(f"{name:10} unavailable: {_why_unavailable(BACKENDS[name])}")
            continue
        problem = _check(name, available[name])
        failed |= problem is not None
        print(f"{name:10} {f'WRONG: {problem}' if problem else 'ok'}", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
