"""Layers for Flax: dense layers that fuse their bias into the activation, and gated MLPs.

`jaxacts.layers.linen` and `jaxacts.layers.nnx` import Flax, and so load only on first use.
"""

import importlib as _importlib
import types as _types
import typing as _typing

if _typing.TYPE_CHECKING:
    from jaxacts.layers import linen as linen
    from jaxacts.layers import nnx as nnx
else:

    def __getattr__(name: str) -> _types.ModuleType:
        if name not in ("linen", "nnx"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f"{__name__}.{name}")
