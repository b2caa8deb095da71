"""What must hold across processes: the import, the compilation cache and distribution."""

import socket

import pytest

from tests.support.processes import finish, script


@pytest.mark.slow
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


@pytest.mark.slow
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
