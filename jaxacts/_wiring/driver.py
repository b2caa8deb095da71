"""Whether this machine's NVIDIA driver and GPUs can run the kernels that were built."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_CAPABILITY = (75, 76)


class Driver(NamedTuple):
    cuda_major: int
    capabilities: tuple[int, ...]  # 90 for an H100.


def find_driver() -> Driver | None:
    """Asks the driver directly, which creates no context and so takes no GPU memory."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None

    def ask(function: str, *args: int) -> int:
        answer = ctypes.c_int(0)
        getattr(cuda, function)(ctypes.byref(answer), *args)
        return answer.value

    if not (version := ask("cuDriverGetVersion")):
        return None  # The toolkit's stub, for linking.
    cuda.cuInit(0)
    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    pairs = (
        [ask("cuDeviceGetAttribute", part, device) for part in _CAPABILITY] for device in devices
    )
    return Driver(version // 1000, tuple(10 * major + minor for major, minor in pairs))


def describe(architectures: Sequence[str]) -> str:
    """Each is as in CMAKE_CUDA_ARCHITECTURES: 90, 90-real, 80-virtual or 90a."""
    parts = [architecture.partition("-") for architecture in architectures]
    machines = [f"sm_{name}" for name, _, kind in parts if kind != "virtual"]
    ptx = [f"PTX for compute_{name}" for name, _, kind in parts if kind != "real"]
    return ", ".join(machines + ptx)


def _runs_on(architecture: str, capability: int) -> bool:
    name, _, kind = architecture.partition("-")
    built = int(name.rstrip("af"))
    if name.endswith("a"):
        return capability == built
    same_family = capability // 10 == built // 10
    return capability >= built and (same_family or (kind != "real" and name.isdigit()))


def find_problem(
    driver: Driver | None, cuda_version: str, architectures: Sequence[str]
) -> str | None:
    """The cause and the cure, or None. Without a driver, the program is for another machine."""
    if driver is None:
        return None
    if driver.cuda_major < int(cuda_version.split(".")[0]):
        return (
            f"the kernels were built with CUDA {cuda_version}, but the NVIDIA driver is too old: "
            f"it supports CUDA {driver.cuda_major}. Update the driver, or reinstall jaxacts with "
            f"nvcc {driver.cuda_major} on the PATH"
        )
    for capability in driver.capabilities:
        if not any(_runs_on(architecture, capability) for architecture in architectures):
            return (
                f"the kernels were built for architectures {describe(architectures)}, but a GPU "
                f"here is sm_{capability}. Reinstall jaxacts with CUDAARCHS={capability}"
            )
    return None
