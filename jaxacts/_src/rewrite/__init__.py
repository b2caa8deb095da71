"""`optimize` and `explain`. Importing a module here registers its patterns."""

from jaxacts._src.rewrite import activations, head, losses, softmaxes

__all__ = ["activations", "head", "losses", "softmaxes"]
