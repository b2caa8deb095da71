"""How a user finds out what runs: `python -m jaxacts`, and the names in HLO."""

import re
import sys
from functools import partial

import jax
import jaxlib.version
import pytest

import jaxacts
from jaxacts import __main__ as command
from jaxacts import _self_check
from jaxacts._wiring import driver
from tests.support.processes import finish, start
from tests.support.tools import normal


def test_the_self_check():
    output = finish(start("-m", "jaxacts", JAXACTS_IMPLEMENTATION="CUDA"))
    assert f"jaxlib {jaxlib.version.__version__}" in output
    assert re.search(r"CUDA architectures: .*sm_90", output)
    assert "Will run: reference, because" in output and "cuda cannot be followed" in output
    assert "cpu        ok" in output and "emulator   ok" in output
    assert "cuda       unavailable: JAX sees no NVIDIA GPU" in output


@pytest.mark.parametrize("platform", ["rocm", "nonsense"])
def test_a_jax_that_cannot_start_is_explained(platform):
    output = finish(start("-m", "jaxacts", JAX_PLATFORMS=platform))
    assert re.search(f"Will run: nothing, because JAX cannot start.*{platform}", output)


@pytest.mark.parametrize(
    "flag, start", [("--version", f"jaxacts {jaxacts.__version__}\n"), ("--help", "usage: python")]
)
def test_flags(flag, start, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jaxacts", flag])
    with pytest.raises(SystemExit, match="0"):
        command.main()
    assert capsys.readouterr().out.startswith(start)


def test_the_self_check_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jaxacts"])
    monkeypatch.setattr(jaxacts.reference, "mish", jaxacts.reference.silu)
    monkeypatch.setattr(_self_check, "TRIALS", [_self_check.Trial("mish", "input", "float32", 0)])
    assert command.main() == 1
    assert "cpu        WRONG: mish in float32" in capsys.readouterr().out


def test_architectures_are_shown_as_nvidia_names_them():
    assert (
        driver.describe(["75-real", "90", "80-virtual"])
        == "sm_75, sm_90, PTX for compute_90, PTX for compute_80"
    )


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
