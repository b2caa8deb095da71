"""scikit-build-core, which also asks for NVIDIA's compiler on a Linux machine that has none."""

import os
import shutil
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

_TOOLKIT = ["cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm"]


def compiler_requirements() -> list[str]:
    # pyproject.toml reads the same values of JAXACTS_CUDA.
    unwanted = os.environ.get("JAXACTS_CUDA", "").strip().lower() in ("0", "off", "false", "no")
    if unwanted or sys.platform != "linux" or "CUDACXX" in os.environ or shutil.which("nvcc"):
        return []
    return [f"nvidia-{package}==13.0.*" for package in _TOOLKIT]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + compiler_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_editable(config_settings) + compiler_requirements()
