"""`jax.export` programs, new and stored."""

import jax
import pytest

import jaxacts
from devtools import h100
from tests.data import exported
from tests.support.processes import finish, script
from tests.support.tools import assert_close


@pytest.mark.slow
def test_a_new_export_runs_in_a_new_process(tmp_path):
    (tmp_path / "program").write_bytes(exported.export("cpu"))
    code = """
        import pathlib, sys, jax, jaxacts
        program = jax.export.deserialize(bytearray(pathlib.Path(sys.argv[1]).read_bytes()))
        from tests.data import exported
        from tests.support.tools import assert_close
        assert_close(program.call(exported.X), exported.expected(), atol=1e-3)
        print("agrees")
    """
    assert "agrees" in finish(script(code, tmp_path / "program"))


def test_an_export_needs_the_checks_disabled():
    with pytest.raises(ValueError, match="jaxacts_cuda_elementwise_forward_v1"):
        jax.export.export(jax.jit(jaxacts.gelu), platforms=["cuda"])(exported.X)


@pytest.mark.kernels
def test_the_programs_of_earlier_releases_still_run(implementation):
    for program in exported.stored(implementation):
        assert_close(program.call(exported.X), exported.expected(), atol=1e-3)


def test_the_cuda_programs_of_earlier_releases_still_compile():
    for program in exported.stored("cuda"):
        assert len(set(h100.custom_calls(h100.compile_on_one(program.call, exported.X)))) == 4
