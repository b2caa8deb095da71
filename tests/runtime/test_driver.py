"""Whether a driver and its GPUs can run a build."""

import re
import subprocess
from functools import partial

import pytest

from jaxacts._src.runtime import driver
from jaxacts._src.runtime.driver import Driver

DEFAULT_BUILD = ["75-real", "80-virtual", "80-real", "90-real", "100-real", "120-real"]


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
        driver.find_problem(Driver((13, 0), (gpu,)), "13.0.88", architectures) for gpu in runs
    )
    for gpu in fails:
        assert f"here is sm_{gpu}" in driver.find_problem(
            Driver((13, 0), (runs[0], gpu)), "12.8", architectures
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
    assert driver.find_driver() == Driver((12, 4), (86, 90))


def test_architectures_are_shown_as_nvidia_names_them():
    assert (
        driver.describe(["75-real", "90", "80-virtual"])
        == "sm_75, sm_90, PTX for compute_90, PTX for compute_80"
    )


@pytest.mark.parametrize(
    "architectures, gpu, needs_ptx",
    [
        (DEFAULT_BUILD, 90, False),
        (DEFAULT_BUILD, 89, False),  # sm_80's machine code runs on the rest of its family.
        (DEFAULT_BUILD, 110, True),
        (["90"], 90, False),
        (["80"], 90, True),
        (["90-virtual"], 90, True),
    ],
)
def test_only_ptx_needs_a_driver_as_new_as_the_compiler(architectures, gpu, needs_ptx):
    def problem(version):
        return driver.find_problem(Driver(version, (gpu,)), "12.8.93", architectures)

    assert [problem(version) for version in [(12, 8), (12, 10), (13, 0)]] == [None] * 3
    assert "supports CUDA 11.8. Update the driver" in problem((11, 8))
    if needs_ptx:
        assert re.search(f"too old.*12.4.*only PTX for sm_{gpu}.*CUDAARCHS={gpu}", problem((12, 4)))
    else:
        assert problem((12, 4)) is None
