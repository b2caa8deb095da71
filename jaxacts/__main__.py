"""Reports what jaxacts will run on this machine, and checks it against the reference.

Exits with 1 only if an available implementation is wrong.
"""

import argparse
import os
import sys

import jax

import jaxacts
from jaxacts import _self_check
from jaxacts._src.core.dispatch import choose_backend
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE
from jaxacts._src.runtime import diagnosis
from jaxacts._src.runtime.backends import BACKENDS


def what_will_run() -> str:
    on_gpu = jax.local_devices()[0] in diagnosis.local_devices("cuda")
    device_platform = "cuda" if on_gpu else jax.default_backend()
    try:
        preference, save = IMPLEMENTATION.choose(None), SAVE.choose(None).value
    except ValueError as error:
        return f"nothing, because {error}"
    backend = choose_backend(preference, device_platform)
    name = backend.name if backend else "reference"
    if name == preference.value:
        reason = f"{IMPLEMENTATION.variable} asks for it"
    elif on_gpu:
        reason = BACKENDS["cuda"].problem or "JAX's default device is an NVIDIA GPU"
    else:
        reason = f"JAX's default device is a {device_platform}, not an NVIDIA GPU"
    if preference.value not in (None, name):
        reason += f", and {IMPLEMENTATION.variable}={preference.value} cannot be followed"
    if save:
        reason += f". {SAVE.variable} prefers save={save!r}"
    return f"{name}, because {reason}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jaxacts", description=__doc__)
    parser.add_argument("--version", action="version", version=f"jaxacts {jaxacts.__version__}")
    parser.parse_args()
    # JAX would claim most of the GPU's memory, which a running job may hold.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    print(*diagnosis.describe_build(jaxacts.__version__), sep="\n")
    if problem := diagnosis.why_jax_cannot_start():
        print(f"Will run: nothing, because JAX cannot start. {problem}")
        return 0
    print(f"Devices: {diagnosis.describe_devices()}")
    print(f"Will run: {what_will_run()}\n")

    available, failed = diagnosis.available_implementations(), False
    for name in ("reference", *BACKENDS):
        if name not in available:
            print(f"{name:10} unavailable: {diagnosis.why_unavailable(name)}")
            continue
        fault = _self_check.find_fault(name, available[name])
        failed |= fault is not None
        print(f"{name:10} {f'WRONG: {fault}' if fault else 'ok'}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
