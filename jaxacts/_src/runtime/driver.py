"""Whether this machine's NVIDIA driver and GPUs can run the kernels that were built."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_CAPABILITY = (75, 76)


class Driver(NamedTuple):
    cuda_version: tuple[int, int]  # The newest CUDA that it supports: (12, 4).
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
    capabilities = tuple(10 * major + minor for major, minor in pairs)
    return Driver((version // 1000, version % 1000 // 10), capabilities)


def describe(architectures: Sequence[str]) -> str:
    """Each is as in CMAKE_CUDA_ARCHITECTURES: 90, 90-real, 80-virtual or 90a."""
    parts = [architecture.partition("-") for architecture in architectures]
    machines = [f"sm_{name}" for name, _, kind in parts if kind != "virtual"]
    ptx = [f"PTX for compute_{name}" for name, _, kind in parts if kind != "real"]
    return ", ".join(machines + ptx)


def _fitting_code(architecture: str, capability: int) -> str | None:
    """What a GPU would run of this architecture's code: "machine code", "PTX" or nothing."""
    name, _, kind = architecture.partition("-")
    built = int(name.rstrip("af"))
    if capability < built or (name.endswith("a") and capability != built):
        return None
    if capability // 10 == built // 10:
        return "PTX" if kind == "virtual" else "machine code"
    return "PTX" if kind != "real" and name.isdigit() else None


def find_problem(
    driver: Driver | None, cuda_version: str, architectures: Sequence[str]
) -> str | None:
    """The cause and the cure, or None. Without a driver, the program is for another machine."""
    if driver is None:
        return None
    toolkit, (major, minor) = tuple(map(int, cuda_version.split(".")[:2])), driver.cuda_version
    too_old = (
        f"the kernels were built with CUDA {cuda_version}, but the NVIDIA driver is too old: "
        f"it supports CUDA {major}.{minor}"
    )
    if major < toolkit[0]:
        return f"{too_old}. Update the driver, or reinstall jaxacts with nvcc {major} on the PATH"
    for capability in driver.capabilities:
        code = {_fitting_code(architecture, capability) for architecture in architectures} - {None}
        if not code:
            return (
                f"the kernels were built for architectures {describe(architectures)}, but a GPU "
                f"here is sm_{capability}. Reinstall jaxacts with CUDAARCHS={capability}"
            )
        # Machine code runs on any driver of its major version, but PTX on no older minor one.
        if code == {"PTX"} and driver.cuda_version < toolkit:
            return (
                f"{too_old}, and the build has only PTX for sm_{capability}, which needs a driver "
                f"as new as nvcc. Update the driver, or reinstall with CUDAARCHS={capability}"
            )
    return None
