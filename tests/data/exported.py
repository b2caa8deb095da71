"""The program behind the stored exports. It makes every kind of custom call that the format has.

`python -m tests.data.exported`, on the oldest supported JAX, adds those of a new format version.
The stored ones are what users have, and are never rewritten; nor may `calls` change for them.
"""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxacts
from jaxacts._src.runtime.backends import BACKENDS, FORMAT_VERSION
from tests.support.tools import normal

FOLDER = Path(__file__).parent
X = normal((6, 16), scale=1.5)
LABELS = np.arange(6, dtype=np.int32)


def calls(module, output):
    """`output` gives a function save="output", where the module has that argument."""
    return [
        module.mish,
        module.relu,
        partial(module.brelu, t_min=-1.0, t_max=2.0),
        output(module.gelu),
        lambda x: output(module.silu)(x[:, :13]),
        lambda x: module.gelu(x, approximate=False, bias=x[0]),
        lambda x: output(module.gelu)(x, bias=x[1]),
        lambda x: module.swiglu(x, x[::-1]),
        module.reglu,
        lambda x: module.geglu(x, bias=x[2]),
        partial(module.glu, axis=0),
        lambda x: module.prelu(x, x[3]),
        lambda x: module.softmax(x, where=np.arange(16) > 2),
        lambda x: module.log_softmax(x, axis=0),
        lambda x: module.softmax(jnp.tile(x, 4000))[:, :16] * 4000,
        lambda x: module.softmax_cross_entropy_with_integer_labels(x, LABELS),
    ]


def run(functions, x):
    def value_and_gradient(function):
        y, pullback = jax.vjp(function, x)
        return y, *pullback(jnp.cos(y))

    return [value_and_gradient(function) for function in functions]


def expected():
    return jax.jit(partial(run, calls(jaxacts.reference, lambda function: function)))(X)


def export(implementation):
    program = jax.jit(
        partial(run, calls(jaxacts, lambda function: partial(function, save="output")))
    )
    platforms = [BACKENDS[implementation].platform]
    with jaxacts.options(implementation=implementation):
        return jax.export.export(
            program, platforms=platforms, disabled_checks=jaxacts.export_checks()
        )(X).serialize()


def stored(implementation):
    paths = [
        FOLDER / f"{implementation}_v{version}.jaxexport"
        for version in range(1, FORMAT_VERSION + 1)
    ]
    return [jax.export.deserialize(bytearray(path.read_bytes())) for path in paths]


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Keeps this machine's paths out.
    for name in BACKENDS:
        serialized = export(name)
        with (FOLDER / f"{name}_v{FORMAT_VERSION}.jaxexport").open("xb") as file:
            file.write(serialized)
