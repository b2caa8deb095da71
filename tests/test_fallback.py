"""What happens when the kernels cannot run."""

import subprocess
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import pytest

import jaxacts
from benchmarks import h100
from jaxacts._wiring import backends, driver
from jaxacts._wiring.driver import Driver

X = jax.ShapeDtypeStruct((8,), jnp.float32)
DEFAULT_BUILD = ["75-real", "80-virtual", "80-real", "90-real", "100-real", "120-real"]


@pytest.fixture
def use_backend(monkeypatch):
    def use(backend):
        monkeypatch.setitem(backends.BACKENDS, backend.name, backend)
        backends.warn_of_fallback.cache_clear()
        jax.clear_caches()

    yield use
    jax.clear_caches()


@pytest.mark.parametrize("cause", ["not built", "too old"])
def test_the_reference_runs_after_one_warning(cause, use_backend, monkeypatch):
    monkeypatch.setattr(driver, "find_driver", lambda: Driver(11, (90,)))
    if cause == "too old":
        use_backend(backends.Backend("cuda", "cuda", backends.BACKENDS["cuda"].module))
    else:
        use_backend(
            backends.Backend(
                "cuda", "cuda", None, backends._load("absent", "cuda", "Reinstall").problem
            )
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in (jaxacts.gelu, jaxacts.softmax):
            assert not h100.custom_calls(h100.compile_on_one(function, X))
    (message,) = (str(warning.message) for warning in caught)
    assert cause in message and "einstall" in message
    with pytest.raises(RuntimeError, match=f"'cuda' is not possible: .*{cause}"):
        jaxacts.gelu(1.0, implementation="cuda")


def test_without_a_driver_the_call_is_emitted_silently(use_backend, monkeypatch):
    monkeypatch.setattr(driver, "find_driver", lambda: None)
    use_backend(backends.Backend("cuda", "cuda", backends.BACKENDS["cuda"].module))
    assert h100.custom_calls(h100.compile_on_one(jaxacts.gelu, X)) == ["cuda_elementwise_forward"]


@pytest.mark.parametrize(
    "architectures, runs, fails",
    [
        (DEFAULT_BUILD, [75, 80, 86, 89, 90, 100, 103, 110, 120, 130], [61, 70]),
        (["90"], [90, 100], [89]),
        (["86-real"], [86, 89], [80, 90]),
        (["90a"], [90], [100]),
    ],
)
def test_which_gpus_a_build_covers(architectures, runs, fails):
    assert not any(
        driver.find_problem(Driver(13, (gpu,)), "13.0.88", architectures) for gpu in runs
    )
    for gpu in fails:
        assert f"here is sm_{gpu}" in driver.find_problem(
            Driver(13, (runs[0], gpu)), "12.8", architectures
        )


def test_the_driver_is_asked_through_its_c_interface(tmp_path, monkeypatch):
    (tmp_path / "driver.cc").write_text("""extern "C" {
        int cuInit(unsigned) { return 0; }
        int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
        int cuDeviceGetCount(int* count) { *count = 2; return 0; }
        int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
        int cuDeviceGetAttribute(int* value, int what, int device) {
          *value = what == 75 ? 8 + device : what == 76 ? 6 - 6 * device : -1;
          return 0;
        }
    }""")
    subprocess.run(
        ["c++", "-shared", "-fPIC", "driver.cc", "-o", "driver.so"], cwd=tmp_path, check=True
    )
    monkeypatch.setattr(
        driver.ctypes,
        "CDLL",
        partial(lambda load, _: load(tmp_path / "driver.so"), driver.ctypes.CDLL),
    )
    assert driver.find_driver() == Driver(12, (86, 90))
