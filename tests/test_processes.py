"""What must hold across processes: imports, exports, the compilation cache and distribution."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jaxlib.version
import pytest

import jaxacts
from benchmarks import h100
from tests.data import exported
from tests.support.tools import assert_close

ROOT = Path(__file__).parent.parent


def start(*arguments, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def script(code, *arguments):
    return start("-c", textwrap.dedent(code), *arguments)


def test_a_sharded_step_across_two_processes():
    code = """
        import sys
        import jaxacts
        assert "flax" not in sys.modules
        import jax, jax.numpy as jnp, numpy as np
        # This raises if the import has started a backend.
        address, rank = sys.argv[1], int(sys.argv[2])
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        mesh = jax.sharding.Mesh(jax.devices(), ("data",))
        x = np.linspace(-3, 3, 8 * 16, dtype="f").reshape(8, 16)
        sharding = jax.NamedSharding(mesh, jax.P("data"))
        sharded = jax.make_array_from_callback(x.shape, sharding, x.__getitem__)
        weights = np.eye(16, dtype="f"), x[0]

        def step(activation):
            def loss(weights, x):
                return jnp.mean(activation(x @ weights[0], weights[1]) ** 2)
            return jax.jit(lambda w, x: jax.tree.map(jnp.subtract, w, jax.grad(loss)(w, x)))

        with jaxacts.options(save="output", implementation="cpu"):
            ours = step(lambda h, b: jaxacts.gelu(h, bias=b))(weights, sharded)
        for got, want in zip(ours, step(lambda h, b: jax.nn.gelu(h + b))(weights, x)):
            np.testing.assert_allclose(got.addressable_data(0), want, atol=1e-4)
        print("devices", jax.device_count())
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for process in [script(code, address, rank) for rank in range(2)]:
        assert "devices 2" in finish(process)


def test_the_compilation_cache_hits_in_a_second_process(tmp_path):
    code = """
        import sys, jax, numpy as np, jaxacts
        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_compilation_cache_dir", sys.argv[1])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.monitoring.register_event_listener(lambda event, **_: print(event))
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("data",)), jax.P("data"))
        x = jax.device_put(np.ones((4, 8), "f"), sharding)
        gelu = lambda x: jaxacts.gelu(x, save="output", implementation="cpu")
        step = jax.jit(jax.grad(lambda x: gelu(x).sum()))
        print("%.3f" % np.asarray(step(x))[0, 0])
    """
    first, second = (finish(script(code, tmp_path)) for _ in range(2))
    assert "cache_misses" in first and "cache_hits" not in first
    assert "cache_hits" in second and "cache_misses" not in second
    assert "1.083" in second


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


def test_the_self_check():
    output = finish(start("-m", "jaxacts", JAXACTS_IMPLEMENTATION="CUDA"))
    assert f"jaxlib {jaxlib.version.__version__}" in output
    assert "Will run: reference, because" in output and "cuda cannot be followed" in output
    assert "cpu        ok" in output and "emulator   ok" in output
    assert "cuda       unavailable: JAX sees no NVIDIA GPU" in output
    assert finish(start("-m", "jaxacts", "--version")) == f"jaxacts {jaxacts.__version__}\n"


def test_the_self_check_fails_on_a_wrong_result():
    code = """
        import jaxacts.__main__ as command
        command.jaxacts.reference.mish = command.jaxacts.reference.silu
        command._CHECKED = [("mish", "input")]
        command.main()
    """
    assert "WRONG: mish" in finish(script(code), status=1)
