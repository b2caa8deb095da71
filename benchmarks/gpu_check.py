"""Checks jaxacts on this machine's NVIDIA GPU, in under ten minutes and with no network.

It installs the checkout into the running Python, built for this card alone. That Python needs CUDA
JAX, the `test` extra, scikit-build-core, nanobind, CMake and nvcc. Each stage's outcome goes to
benchmarks/results/CARD.json as soon as it is known, and no stage's failure stops the others.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

# Neither JAX nor jaxacts is imported here: the first stage builds the latter.
from devtools.report import RESULTS, ROOT, slug

SECONDS_IN_ALL = 580

# Odd sizes, ragged masks, cut rows and bad labels, in a few dozen launches.
SHORT_PASS = (
    "test_the_mask_is_packed_by_rows or test_misaligned_half or test_ignored_and_invalid_labels "
    "or (bfloat16 and (test_hostile_rows or test_prelu or (test_bias and gelu)))"
)


class Stage(NamedTuple):
    name: str
    seconds: float
    command: list[str]
    environment: tuple[tuple[str, str], ...] = ()


def find_card() -> tuple[str, str]:
    """The first GPU's name and architecture."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        line = subprocess.run(
            query, capture_output=True, text=True, check=True
        ).stdout.splitlines()[0]
    except (OSError, subprocess.CalledProcessError, IndexError) as error:
        sys.exit(
            f"nvidia-smi finds no GPU ({error}). To try this check without one, pass --rehearse."
        )
    name, capability = line.rsplit(",", 1)
    return name.strip(), capability.strip().replace(".", "")


def stages(implementation: str, architecture: str, timings: Path) -> list[Stage]:
    def python(arguments: str) -> list[str]:
        return [sys.executable, "-m", *arguments.split()]

    install = python(
        f"pip install --no-build-isolation --no-deps --no-index -e . "
        f"--config-settings=build-dir=build/sm_{architecture} "
        f"--config-settings=cmake.define.CMAKE_CUDA_ARCHITECTURES={architecture}"
    )
    pytest = python(f"pytest -q --tb=short --implementations={implementation} -m implementation")
    workers = ["-n", str(min(12, len(os.sched_getaffinity(0)))), "--dist=worksteal"]
    speed = python(
        f"benchmarks.speed --implementation {implementation} --pytorch --rounds 3 "
        "--dtypes bfloat16 float32 --suites common fused rows elementwise"
    )

    def sanitized(tool: str) -> Stage:
        # XLA probes the driver with calls that fail by design. Its allocator would hide overruns.
        options = (
            f"--tool {tool} --error-exitcode 9 --report-api-errors no --kernel-name kns=jaxacts"
        )
        prefix = ["compute-sanitizer", *options.split()] if implementation == "cuda" else []
        allocator = "XLA_PYTHON_CLIENT_ALLOCATOR", "platform"
        return Stage(tool, 55, [*prefix, *pytest, "-k", SHORT_PASS], (allocator,))

    return [
        Stage("build", 240, install, (("JAXACTS_EMULATOR", "1"),)),
        Stage("self_check", 40, python("jaxacts")),
        Stage("past_2_to_the_31", 40, [*pytest, "-k", "test_index_overflow"]),
        Stage("suite", 200, [*pytest, *workers, "-k", "not test_index_overflow"]),
        sanitized("memcheck"),
        sanitized("racecheck"),
        Stage("timings", SECONDS_IN_ALL, [*speed, "--output", str(timings)]),
    ]


def run(stage: Stage, seconds: float) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                stage.command,
                cwd=ROOT,
                env=os.environ | dict(stage.environment),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return {"outcome": "refused", "output": str(error)}
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
        log.seek(0)
        output = log.read()
    if outcome == "failed" and "Device not supported" in output:
        outcome = "refused"
    elif outcome == "passed" and "pytest" in stage.command and not re.search(r"\d+ passed", output):
        outcome = "skipped"
    # The file is meant to be committed, so it names no folder of this machine.
    for folder, name in ((str(ROOT), "."), (sys.prefix, "PREFIX"), (str(Path.home()), "~")):
        output = output.replace(folder, name)
    kept = output[-300:] if outcome == "passed" else output[-6000:]
    return {"outcome": outcome, "seconds": round(time.monotonic() - start, 1), "output": kept}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="use the emulator, with no time limit, and write to build/",
    )
    parser.add_argument(
        "--only", nargs="+", metavar="STAGE", help="run these stages, and keep the others' outcomes"
    )
    arguments = parser.parse_args()
    device, architecture = ("emulator", "90") if arguments.rehearse else find_card()
    folder = ROOT / "build" if arguments.rehearse else RESULTS
    folder.mkdir(exist_ok=True)
    path = folder / f"{slug(device)}.json"
    results: dict[str, Any] = (
        json.loads(path.read_text())
        if arguments.only and path.exists()
        else {"device": device, "stages": {}}
    )

    with tempfile.TemporaryDirectory() as scratch:
        timings = Path(scratch, "timings.json")
        planned = stages("emulator" if arguments.rehearse else "cuda", architecture, timings)
        names = [stage.name for stage in planned]
        if unknown := set(arguments.only or ()) - set(names):
            parser.error(f"unknown stages {sorted(unknown)}; choose from {names}")
        deadline = time.monotonic() + SECONDS_IN_ALL
        for stage in (stage for stage in planned if stage.name in (arguments.only or names)):
            print(f"{stage.name}...", end=" ", flush=True)
            left = deadline - time.monotonic()
            seconds = (
                3600 if arguments.rehearse else left if arguments.only else min(stage.seconds, left)
            )
            result = results["stages"][stage.name] = run(stage, max(seconds, 1))
            if timings.exists():
                with contextlib.suppress(json.JSONDecodeError):  # Stopped while writing.
                    results["timings"] = json.loads(timings.read_text())
            path.write_text(json.dumps(results, indent=1) + "\n")
            print(
                result["outcome"],
                "" if result["outcome"] == "passed" else f"\n{result['output']}",
                flush=True,
            )
    print(f"Wrote {path.relative_to(ROOT)}")
    sys.exit(
        any(stage["outcome"] in ("failed", "out of time") for stage in results["stages"].values())
    )


if __name__ == "__main__":
    main()
