"""What the check runs, in the order of importance, and what counts as proof that a stage ran."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_check.installation import Installation

SHORT_PASS = "tests/native/test_launch_shapes.py"


class Stage(NamedTuple):
    name: str
    seconds: float  # Its share of the time. It also gets what the stages before it leave.
    command: list[str]
    # Given the output of a command that succeeded, says why the stage has failed all the same.
    objection: Callable[[str], str | None] = lambda _: None
    variables: tuple[tuple[str, str], ...] = ()
    timings: Path | None = None  # Where it writes them, as they come.
    note: str = ""


def _ran_no_test(output: str) -> str | None:
    return None if re.search(r"\b[1-9]\d* passed", output) else "no test ran"


def _was_not_sanitized(output: str) -> str | None:
    if not re.search(r"(ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards)", output):
        return "compute-sanitizer did not report a clean run"
    return _ran_no_test(output)


def _python(arguments: str) -> list[str]:
    return [sys.executable, "-m", *arguments.split()]


def plan(installation: Installation, results: Path, gpus: int) -> list[Stage]:
    """With no GPUs this is a rehearsal on the emulator. `results` starts its files' paths."""
    implementation = "cuda" if gpus else "emulator"

    def pytest(markers: str, *arguments: str) -> list[str]:
        # A stage may be killed, so failures and the place of a hang are printed as they come.
        options = "pytest -q --tb=short -p no:cacheprovider --failures-at-once"
        options += f" -o faulthandler_timeout=40 --implementations={implementation}"
        return [*_python(options), "-m", markers, *arguments]

    def tests(name: str, seconds: float, command: list[str]) -> Stage:
        return Stage(name, seconds, command, _ran_no_test)

    def timings(name: str, seconds: float, suffix: str, arguments: str) -> Stage:
        path = Path(f"{results}-{suffix}.json")
        speed = f"benchmarks.speed --implementation {implementation} --pytorch --rounds 3"
        return Stage(
            name, seconds, [*_python(f"{speed} {arguments}"), f"--output={path}"], timings=path
        )

    def sanitized(tool: str, seconds: float, *options: str) -> Stage:
        command = pytest("implementation", SHORT_PASS)
        if not gpus and not shutil.which("compute-sanitizer"):
            return tests(tool, seconds, command)._replace(
                note="rehearsed without compute-sanitizer"
            )
        # XLA probes the driver with calls that fail by design.
        common = "--error-exitcode 9 --report-api-errors no --kernel-name kns=jaxacts"
        rehearsal = [] if gpus else ["--require-cuda-init", "no"]
        sanitizer = ["compute-sanitizer", "--tool", tool, *common.split(), *options, *rehearsal]
        # XLA's own allocator would put all the arrays into one block, and so hide overruns.
        allocator = "XLA_PYTHON_CLIENT_ALLOCATOR", "platform"
        return Stage(tool, seconds, sanitizer + command, _was_not_sanitized, (allocator,))

    workers = f"-n{min(12, len(os.sched_getaffinity(0)))}", "--dist=worksteal"
    large, demo = "test_index_overflow", "test_the_demo_trains_on_the_kernels"
    rest = "implementation and not sharding", *workers, "-k", f"not {large} and not {demo}"
    # The emulator would take an hour over so many elements, so it runs only the ends of its grids.
    past_2_to_the_31 = (
        pytest("implementation", "tests/native/test_large_arrays.py")
        if gpus
        else pytest("", "tests/native/test_every_kernel.py", "-k", "huge")
    )
    stages = [
        Stage("build", 150, installation.command()),
        Stage(
            "self_check",
            20,
            _python("jaxacts"),
            lambda output: (
                None
                if re.search(rf"^{implementation} +ok", output, re.M)
                else f"{implementation} is unavailable"
            ),
        ),
        timings("key_timings", 60, "key-speed", "--dtypes bfloat16 --suites key"),
        tests("suite", 140, pytest(*rest)),
        sanitized("memcheck", 50, "--padding", "256"),
        sanitized("racecheck", 45),
        tests("past_2_to_the_31", 25, past_2_to_the_31),
        tests("demo", 25, pytest("implementation", "tests/examples", "-k", demo)),
        tests("sharding", 30, pytest("implementation and sharding", "tests/lowering")),
        timings(
            "timings",
            25,
            "speed",
            "--dtypes bfloat16 float32 float16 --suites steps common fused rows models elementwise",
        ),
    ]
    return [
        stage._replace(command=[], note="needs several GPUs")
        if stage.name == "sharding" and gpus == 1
        else stage
        for stage in stages
    ]
