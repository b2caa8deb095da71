"""jaxacts's functions under the names and defaults of other frameworks."""

from jaxacts.compat import huggingface, mxnet, paddle

__all__ = ["huggingface", "mxnet", "paddle"]
