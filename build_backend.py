"""scikit-build-core, after reading the build's variables and finding a CUDA compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

_TOOLKIT = ["cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm"]
_DEFAULTS = {
    "JAXACTS_CUDA": True,
    "JAXACTS_CPU": True,
    "JAXACTS_EMULATOR": False,
    "JAXACTS_ALL_MACHINES": False,
}


def _is_on(variable: str) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    if text in ("1", "on", "true", "yes", "y"):
        return True
    if text in ("0", "off", "false", "no", "n"):
        return False
    if text:
        sys.exit(f"jaxacts: {variable} must be 0 or 1, not {os.environ[variable]!r}")
    return _DEFAULTS[variable]


def _machine_nvcc() -> str | None:
    """The nvcc on the PATH, unless it predates C++20 or rejects this machine's C++ compiler."""
    if (nvcc := shutil.which("nvcc")) is None:
        return None
    host = ["-ccbin", os.environ["CUDAHOSTCXX"]] if os.environ.get("CUDAHOSTCXX") else []
    flags = os.environ.get("CUDAFLAGS", "").split()
    trial = subprocess.run(
        [nvcc, *host, *flags, "-std=c++20", "-E", "-x", "cu", os.devnull],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if trial.returncode == 0:
        return nvcc
    print(f"jaxacts: passing over {nvcc}: {trial.stderr.strip()}", file=sys.stderr)
    return None


def _builds_cuda() -> bool:
    return _is_on("JAXACTS_CUDA") and sys.platform == "linux"


def _needs_nvcc() -> bool:
    return _builds_cuda() and not os.environ.get("CUDACXX")


def compiler_requirements() -> list[str]:
    if _needs_nvcc() and not _machine_nvcc():
        return [f"nvidia-{package}==13.0.*" for package in _TOOLKIT]
    return []


def _set_variables() -> None:
    """CMake reads these, and lets a user's -D options beat those that name the compiler."""
    for variable in _DEFAULTS:
        os.environ[variable] = "ON" if _is_on(variable) else "OFF"
    if _is_on("JAXACTS_EMULATOR") and not _builds_cuda():
        sys.exit(
            "jaxacts: JAXACTS_EMULATOR=1 runs what nvcc compiles, so it needs a build with CUDA: "
            "on Linux, and without JAXACTS_CUDA=0. It needs no GPU."
        )
    if not _needs_nvcc():
        return
    if nvcc := _machine_nvcc():
        os.environ["CUDACXX"] = nvcc
        return
    for toolkit in (Path(folder, "nvidia/cu13") for folder in sys.path):
        if (toolkit / "bin/nvcc").exists():
            os.environ["CUDACXX"] = str(toolkit / "bin/nvcc")
            os.environ["CUDAFLAGS"] = f'"-L{toolkit}/lib" {os.environ.get("CUDAFLAGS", "")}'
            return


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + compiler_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_editable(config_settings) + compiler_requirements()


def build_wheel(*args: Any, **keywords: Any) -> str:  # type: ignore[no-redef]
    _set_variables()
    return build.build_wheel(*args, **keywords)


def build_editable(*args: Any, **keywords: Any) -> str:  # type: ignore[no-redef]
    _set_variables()
    return build.build_editable(*args, **keywords)
