"""`python -m jaxacts`, which tells a user what runs."""

import re
import sys

import jaxlib.version
import pytest

import jaxacts
from jaxacts import __main__ as command
from jaxacts import _self_check
from jaxacts._src.runtime import diagnosis
from jaxacts._src.runtime.backends import BACKENDS
from tests.support.processes import finish, start


@pytest.mark.slow
def test_the_self_check():
    output = finish(start("-m", "jaxacts", JAXACTS_IMPLEMENTATION="CUDA"))
    assert f"jaxlib {jaxlib.version.__version__}" in output
    assert re.search(r"CUDA architectures: .*(sm|compute)_90", output)
    assert "Will run: reference, because" in output and "cuda cannot be followed" in output
    assert "cpu        ok" in output and "emulator   ok" in output
    assert "cuda       unavailable: JAX sees no NVIDIA GPU" in output


@pytest.mark.parametrize("platform", ["rocm", "nonsense"])
@pytest.mark.slow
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


def test_a_build_that_lacks_the_processor_s_best_instructions_says_so(monkeypatch):
    assert "not built" not in list(diagnosis.describe_build("1"))[-1]
    monkeypatch.setattr(BACKENDS["cpu"].module, "best_level", lambda: "avx10")
    line = list(diagnosis.describe_build("1"))[-1]
    assert "this processor has avx10, which was not built" in line and "ALL_MACHINES=1" in line
