"""Loads the compiled modules, registers their handlers and chooses among them."""

import functools
import importlib
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import jax

from jaxacts._settings import Choice
from jaxacts._wiring import driver

# Exported programs hold these names; docs/custom-calls.md says what each version promises.
FORMAT_VERSION = 1
HANDLERS = ("elementwise_forward", "elementwise_backward", "rows_forward", "rows_backward")


@dataclass
class Backend:
    name: str
    platform: str
    module: ModuleType | None = None
    load_problem: str | None = None  # The cause and the cure.

    def target(self, handler: str) -> str:
        return f"jaxacts_{self.name}_{handler}_v{FORMAT_VERSION}"

    @functools.cached_property
    def problem(self) -> str | None:
        """Why it cannot run on this machine. Only this asks the GPU driver."""
        if self.module is None or self.platform != "cuda":
            return self.load_problem
        architectures = self.module.architectures.split()
        return driver.find_problem(driver.find_driver(), self.module.cuda_version, architectures)


@functools.cache
def runtime_ffi_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJOR|INOR) (\d+)", header)))


def _register(backend: Backend, module: ModuleType) -> str | None:
    built, running = module.ffi_version, runtime_ffi_version()
    cure = "Upgrade jaxlib, or rebuild jaxacts against it with `pip install --no-build-isolation`"
    versions = "built for XLA's FFI {}.{}, but this jaxlib has {}.{}".format(*built, *running)
    # XLA may drop a handler that is newer than itself without a word.
    if built[0] != running[0] or built > running:
        return f"the {backend.name} kernels were {versions}. {cure}"
    try:
        for handler in HANDLERS:
            target = backend.target(handler)
            # The FFI registry spells it "CUDA", the lowering registry "cuda".
            platform = "CUDA" if backend.platform == "cuda" else backend.platform
            jax.ffi.register_ffi_target(target, module.handlers[handler], platform)
            jax.ffi.register_ffi_target_as_batch_partitionable(target)
    except jax.errors.JaxRuntimeError as error:
        return f"XLA refused the {backend.name} kernels ({error}), which were {versions}. {cure}"
    return None


def _load(name: str, platform: str, how_to_build: str) -> Backend:
    try:
        module = importlib.import_module(f"jaxacts._{name}")
    except ModuleNotFoundError:
        return Backend(name, platform, None, f"the {name} kernels were not built. {how_to_build}")
    except ImportError as error:
        return Backend(
            name, platform, None, f"the {name} kernels failed to load ({error}). {how_to_build}"
        )
    backend = Backend(name, platform)
    backend.load_problem = _register(backend, module)
    backend.module = None if backend.load_problem else module
    return backend


# On import, so that an exported program finds its handlers. This starts no JAX backend.
BACKENDS = {
    "cuda": _load("cuda", "cuda", "Reinstall jaxacts on Linux without JAXACTS_CUDA=0"),
    "cpu": _load("cpu", "cpu", "Install jaxacts with pip"),
    "emulator": _load("emulator", "cpu", "Reinstall jaxacts with JAXACTS_EMULATOR=1"),
}


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts jaxacts's custom calls.

    >>> export = jax.export.export(jax.jit(jaxacts.gelu), disabled_checks=jaxacts.export_checks())
    >>> export(jnp.ones(4)).call(jnp.zeros(4))
    Array([0., 0., 0., 0.], dtype=float32)
    """
    targets = (backend.target(handler) for backend in BACKENDS.values() for handler in HANDLERS)
    return list(map(jax.export.DisabledSafetyCheck.custom_call, targets))


def demanded_backend(choice: Choice) -> Backend | None:
    return BACKENDS.get(choice.value or "") if choice.demanded else None


def check_demand(choice: Choice, obstacle: str | None) -> None:
    """Raises if kernels were demanded but are missing, or `obstacle` keeps them from this call."""
    if (backend := demanded_backend(choice)) is None:
        return
    if obstacle:
        raise ValueError(
            f"implementation={backend.name!r} is not possible: {obstacle}. "
            "Use implementation='reference' or None."
        )
    if backend.problem:
        raise RuntimeError(f"implementation={backend.name!r} is not possible: {backend.problem}.")


@functools.cache
def _warn_once(problem: str) -> None:
    warnings.warn(
        f"jaxacts runs its jax.numpy reference on the GPU, because {problem}.", stacklevel=1
    )


def choose_backend(choice: Choice, platform: str) -> Backend | None:
    """The kernels for a program that is compiled for `platform`, or None for the reference."""
    if choice.value == "reference":
        return None
    if (wanted := BACKENDS.get(choice.value or "")) is not None:
        if wanted.platform == platform and not wanted.problem:
            return wanted
        needed = "an NVIDIA GPU" if wanted.platform == "cuda" else "the CPU"
        check_demand(
            choice, f"it runs on {needed}, but this program is compiled for platform {platform}"
        )
    if platform != "cuda":
        return None
    if problem := BACKENDS["cuda"].problem:
        _warn_once(problem)
        return None
    return BACKENDS["cuda"]
