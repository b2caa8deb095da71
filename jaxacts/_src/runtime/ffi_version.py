"""Whether this jaxlib accepts handlers that were built with another version's FFI headers."""

import functools
import re
from pathlib import Path
from typing import Any

import jax

from jaxacts._src.internals import is_handler_refused

Version = tuple[int, ...]


@functools.cache
def of_jaxlib() -> Version:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJOR|INOR) (\d+)", header)))


def find_problem(built: Version, target: str, stages: dict[str, Any]) -> str | None:
    """The cause and the cure, or None. `stages` is any one handler of the build."""
    running = of_jaxlib()
    cause = "the kernels were built for XLA's FFI {}.{}, but this jaxlib has {}.{}".format(
        *built, *running
    )
    if built > running:
        return (
            f"{cause}. Upgrade jax and jaxlib, or reinstall jaxacts with "
            "`pip install --force-reinstall --no-deps --no-cache-dir`"
        )
    if built[0] < running[0] or (built < running and is_handler_refused(target, stages)):
        return (
            f"{cause} and no longer accepts that. Upgrade jaxacts, or rebuild it against this "
            "jaxlib with `pip install --force-reinstall --no-deps --no-build-isolation`"
        )
    return None
