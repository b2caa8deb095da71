"""What is particular to the native CPU kernels."""

import os

import pytest

from jaxacts._src.runtime.backends import BACKENDS
from tests.support.processes import finish, script

# Large enough for many tasks, with ragged ends and subnormal numbers.
DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, jaxacts
x = np.random.default_rng(0).normal(size=(301, 2006)).astype("f")
x[::7] *= 1e-39
functions = [
    lambda x: jaxacts.gelu(x, save="output"), lambda x: jaxacts.silu(x, bias=x[1]), jaxacts.swiglu,
    jaxacts.softmax, lambda x: jaxacts.log_softmax(x, 0),
]
with jaxacts.options(implementation="cpu"):
    for function in functions:
        y, pullback = jax.vjp(function, x)
        with jaxacts.options(implementation="reference"):
            np.testing.assert_allclose(y, function(x), atol=1e-5)
        print(hashlib.sha256(np.concatenate([y, *pullback(y)], 1).tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_threads():
    cores = len(os.sched_getaffinity(0))
    if cores == 1:
        pytest.skip("needs two cores")
    one, all_ = (finish(script(DIGEST, count)) for count in (1, cores))
    assert one == all_ and len(one.split()) == 5


def test_the_best_level_is_in_use_and_an_absent_one_is_refused():
    module = BACKENDS["cpu"].module
    assert module.available_levels()[0] == "baseline"
    assert module.current_level() == module.available_levels()[-1]
    with pytest.raises(ValueError, match="no level 'mmx'"):
        module.use_level("mmx")
