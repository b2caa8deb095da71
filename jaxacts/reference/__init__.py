"""Every jaxacts function in pure jax.numpy, with the same accuracy.

JAX chooses what these keep for the backward pass. To choose that yourself and still run jax.numpy,
call the jaxacts function with `implementation="reference"`.
"""

from jaxacts.reference._cross_entropy import *
from jaxacts.reference._elementary import *
from jaxacts.reference._gated import *
from jaxacts.reference._piecewise_linear import *
from jaxacts.reference._prelu import *
from jaxacts.reference._rectifiers import *
from jaxacts.reference._saturating import *
from jaxacts.reference._self_gated import *
from jaxacts.reference._softmax import *
