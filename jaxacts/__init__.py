"""Activation functions for JAX: CUDA kernels on NVIDIA GPUs, and jax.numpy elsewhere.

Every function takes two keyword arguments, which `options` can set for a whole model.

`save` is what the backward pass keeps: "input", "output" (y, and for some functions one bit per
element) or None for the function's default.

`implementation` is what computes it: "cuda", "cpu", "reference", "emulator", or None for "cuda"
when the program is compiled for an NVIDIA GPU and "reference" otherwise.
"""

import pkgutil as _pkgutil

# In a checkout this folder hides the installed copy, which has the compiled modules.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jaxacts._functions.cross_entropy import *
from jaxacts._functions.elementary import *
from jaxacts._functions.gated import *
from jaxacts._functions.piecewise_linear import *
from jaxacts._functions.prelu import *
from jaxacts._functions.rectifiers import *
from jaxacts._functions.saturating import *
from jaxacts._functions.self_gated import *
from jaxacts._functions.softmax import *
from jaxacts._lookup import get as get
from jaxacts._settings import options as options
from jaxacts._wiring.backends import export_checks as export_checks
from jaxacts._wiring.differentiation import MASK_NAME as MASK_NAME
from jaxacts._wiring.differentiation import OUTPUT_NAME as OUTPUT_NAME

# isort: split
# These are built from the functions above.
from jaxacts import compat as compat
from jaxacts import layers as layers
from jaxacts import reference as reference

__version__ = "0.1.0"
