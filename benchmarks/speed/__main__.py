"""Times jaxacts beside jax.nn, PyTorch and a plain copy, in turn, in one run.

On a machine with an NVIDIA GPU it times the CUDA kernels, and otherwise the CPU's. The results go
to a JSON file as they come, and the tables and the chart are made from that file.
"""

import argparse
import gc
import importlib.metadata
import importlib.util
import itertools
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from benchmarks import report
from benchmarks.speed import contest, steps, tables, timing, workloads
from jaxacts._src.runtime.backends import BACKENDS
from jaxacts._src.runtime.diagnosis import available_implementations

SUITES = ("key", "common", "sizes", "fused", "rows", "elementwise", "steps", "models", "sweep")
DEFAULT_SUITES = {
    "cuda": SUITES[1:-1],
    "emulator": SUITES,
    "cpu": ("common", "fused", "rows", "sizes", "steps"),
}
# Well past the caches. The emulator only rehearses.
LARGE = {"cuda": (16384, 4096), "cpu": (8192, 4096), "emulator": (2, 4096)}


def cpu_module() -> Any:
    return BACKENDS["cpu"].module


def device_name(implementation: str) -> str:
    if implementation == "cuda":
        return jax.devices("cuda")[0].device_kind
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    level = cpu_module().current_level() if implementation == "cpu" else "emulator"
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {level}"


def sweep(dtype: str, rules: contest.Rules) -> Iterator[contest.Record]:
    """Varies one of cuda/planning.h's launch parameters at a time."""
    module: Any = BACKENDS[rules.implementation].module
    shape, defaults = LARGE[rules.implementation], module.get_launch_parameters()
    gelu, *_ = workloads.common(shape)
    _, _, packed, *_ = workloads.fused(shape)
    axes = [
        ("map_threads", (64, 128, 256), gelu),
        ("tile_rows", (2, 4, 8, 16), packed),
        ("row_threads", (64, 128, 256), workloads.softmax((32 * shape[0], 128))),
    ]
    try:
        for index, (parameter, values, workload) in enumerate(axes):
            for value in values:
                module.set_launch_parameters(*defaults[:index], value, *defaults[index + 1 :])
                jax.clear_caches()  # A CUDA graph would keep the earlier launch.
                labelled = workload._replace(name=f"{workload.name}, {parameter}={value}")
                yield contest.run_workload(
                    labelled, dtype, rules._replace(pytorch=(), jax_nn=False)
                )
    finally:
        module.set_launch_parameters(*defaults)


def records(suite: str, dtype: str, rules: contest.Rules) -> Iterator[contest.Record]:
    if suite == "steps":
        yield from steps.records(dtype, rules)
    elif suite == "models":
        yield from steps.model_records(rules)
    elif suite == "sweep":
        yield from sweep(dtype, rules)
    else:
        for workload in workloads.suite(suite, LARGE[rules.implementation]):
            yield contest.run_workload(workload, dtype, rules)


def parse_arguments() -> argparse.Namespace:
    parser = report.parser(__doc__)
    parser.add_argument(
        "--implementation", type=str.lower, choices=LARGE, help="emulator rehearses the GPU's run"
    )
    parser.add_argument("--suites", nargs="+", type=str.lower, choices=SUITES)
    parser.add_argument(
        "--dtypes",
        nargs="+",
        type=str.lower,
        choices=["bfloat16", "float16", "float32"],
        default=["bfloat16", "float32"],
    )
    parser.add_argument(
        "--pytorch",
        nargs="*",
        type=str.lower,
        choices=["eager", "compiled"],
        default=["eager", "compiled"],
        help="default: both",
    )
    parser.add_argument(
        "--passes",
        type=str.lower,
        choices=["together", "apart"],
        default="apart",
        help="time forward and backward each alone, as in a model (the default), or as one program",
    )
    parser.add_argument(
        "--instructions",
        type=str.lower,
        choices=cpu_module().available_levels() if cpu_module() else [],
        help="the CPU kernels' instruction set (default: the best)",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/DEVICE-speed.json")
    parser.add_argument("--show", type=Path, metavar="JSON", help="only report an earlier run")
    arguments = parser.parse_args()
    if arguments.show:
        return arguments
    available = available_implementations()
    arguments.implementation = arguments.implementation or (
        "cuda" if "cuda" in available else "cpu"
    )
    if arguments.implementation not in available:
        parser.error(f"{arguments.implementation} cannot run here; `python -m jaxacts` says why")
    if arguments.implementation == "emulator" and not arguments.output:
        parser.error("a rehearsal needs --output, since its times mean nothing")
    if arguments.pytorch and not importlib.util.find_spec("torch"):
        parser.error(
            "PyTorch is not installed: install it, or leave it out with an empty --pytorch"
        )
    return arguments


def measure(arguments: argparse.Namespace) -> Path:
    implementation = arguments.implementation
    jax.config.update("jax_default_device", available_implementations()[implementation])
    if arguments.instructions:
        cpu_module().use_level(arguments.instructions)
    together = arguments.passes == "together"
    rules = contest.Rules(
        implementation, tuple(arguments.pytorch), True, arguments.rounds, together
    )
    packages = ["jaxacts", "jax", *["torch"] * bool(rules.pytorch)]
    run: dict[str, Any] = {
        "device": device_name(implementation),
        "implementation": implementation,
        "versions": {package: importlib.metadata.version(package) for package in packages},
        "suites": {},
    }
    path = arguments.output or report.RESULTS / f"{report.slug(run['device'])}-speed.json"
    suites = arguments.suites or DEFAULT_SUITES[implementation]
    # Dtype by dtype, so that a run that is cut short has the most important one whole.
    for dtype, suite in itertools.product(arguments.dtypes, suites):
        if suite in ("models", "sweep") and dtype != arguments.dtypes[0]:
            continue
        for record in records(suite, dtype, rules):
            run["suites"].setdefault(suite, []).append(record)
            print(
                f"{suite}: {tables.label(record)} {record.get('dtype', '')}",
                file=sys.stderr,
                flush=True,
            )
            report.write_json(path, run)
            gc.collect()  # Cycles hold a workload's arrays.
    return path


def main() -> None:
    arguments = parse_arguments()
    if arguments.implementation == "cpu" and not arguments.show:
        timing.restart_keeping_freed_memory()
    path = arguments.show or measure(arguments)
    run = json.loads(path.read_text())
    tables.show(run, path, arguments.update_docs)
    wrong = [
        r
        for suite in run["suites"].values()
        for r in suite
        if any("jaxacts" in name for name in r["wrong"])
    ]
    sys.exit(
        f"jaxacts gave wrong results for {', '.join(r['name'] for r in wrong)}" if wrong else 0
    )


if __name__ == "__main__":
    main()
