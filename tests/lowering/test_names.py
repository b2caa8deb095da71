"""The names by which a user finds a call in HLO."""

import re
from functools import partial

import jax
import pytest

import jaxacts
from tests.support.tools import normal


@pytest.mark.parametrize(
    "function, scope, attribute",
    [
        (partial(jaxacts.gelu, save="output"), "gelu_tanh", "gelu_tanh"),
        (jaxacts.swiglu, "gated_silu", "silu"),
        (partial(jaxacts.prelu, slope=0.1), "prelu", "leaky_relu"),
        (jaxacts.log_softmax, "log_softmax", "log_softmax"),
    ],
    ids=["gelu", "swiglu", "prelu", "log_softmax"],
)
def test_hlo_names_the_function_and_the_direction(function, scope, attribute, implementation):
    step = jax.value_and_grad(lambda x: function(x, implementation=implementation).sum())
    hlo = jax.jit(step).lower(normal((4, 16))).compile().as_text()
    for direction in ("forward", "backward"):
        call = rf'custom_call_target="jaxacts_\w+_{direction}_v1".*function = "{attribute}"'
        operation = rf'op_name="[^"]*/{scope}_{direction}/'
        assert re.search(operation if implementation == "reference" else call, hlo)
