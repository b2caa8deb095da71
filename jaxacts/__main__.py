"""Reports what jaxacts will run on this machine, and checks it against the reference.

Exits with 1 only if an available implementation is wrong.
"""

import argparse
import os
import sys

import jaxacts
from jaxacts import _diagnosis, _self_check
from jaxacts._wiring.backends import BACKENDS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jaxacts", description=__doc__)
    parser.add_argument("--version", action="version", version=f"jaxacts {jaxacts.__version__}")
    parser.parse_args()
    # JAX would claim most of the GPU's memory, which a running job may hold.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    print(*_diagnosis.describe_build(), sep="\n")
    if problem := _diagnosis.why_jax_cannot_start():
        print(f"Will run: nothing, because JAX cannot start. {problem}")
        return 0
    print(f"Devices: {_diagnosis.describe_devices()}")
    print(f"Will run: {_diagnosis.what_will_run()}\n")

    available, failed = _diagnosis.available_implementations(), False
    for name in ("reference", *BACKENDS):
        if name not in available:
            print(f"{name:10} unavailable: {_diagnosis.why_unavailable(name)}")
            continue
        fault = _self_check.find_fault(name, available[name])
        failed |= fault is not None
        print(f"{name:10} {f'WRONG: {fault}' if fault else 'ok'}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
