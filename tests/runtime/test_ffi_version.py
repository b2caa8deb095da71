"""Kernels that were built for another version of XLA's FFI."""

import subprocess

import jax
import pytest

from tests.support.processes import finish, script

# Answers XLA's question about its version, which is all that registering asks of a handler.
HANDLER = """
#include "xla/ffi/api/c_api.h"
extern "C" XLA_FFI_Error* Handler(XLA_FFI_CallFrame* frame) {
  auto* asked = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start);
  asked->metadata->api_version.major_version = 0;
  asked->metadata->api_version.minor_version = MINOR;
  return nullptr;
}
"""

USER = """
    import collections, ctypes, sys, types, warnings
    import jax
    stages = {"execute": jax.ffi.pycapsule(ctypes.CDLL(sys.argv[1]).Handler)}
    for name in ("cpu", "cuda"):
        module = sys.modules[f"jaxacts._{name}"] = types.ModuleType(name)
        module.ffi_version = 0, int(sys.argv[2])
        module.handlers = collections.defaultdict(lambda: stages)
    warnings.simplefilter("always")
    import jaxacts
    with jaxacts.options(implementation="cpu"):
        print("relu gives", jaxacts.relu(2.0))
    try:
        jaxacts.relu(2.0, implementation="cpu")
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.parametrize("minor, cure", [(0, "Upgrade jaxacts"), (99, "Upgrade jax and jaxlib")])
@pytest.mark.slow
def test_a_mismatch_names_its_cure_and_leaves_jax_working(minor, cure, tmp_path):
    library = tmp_path / "handler.so"
    flags = ["-shared", "-fPIC", f"-DMINOR={minor}", "-isystem", jax.ffi.include_dir()]
    subprocess.run(
        ["c++", *flags, "-xc++", "-", "-o", library], input=HANDLER, text=True, check=True
    )
    lines = finish(script(USER, library, minor)).splitlines()
    (warning,) = (line for line in lines if "Warning: jaxacts" in line)
    (error,) = (line for line in lines if "'cpu' is not possible" in line)
    assert all(f"FFI 0.{minor}," in message and cure in message for message in (warning, error))
    assert "relu gives 2.0" in lines
