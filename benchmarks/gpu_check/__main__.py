"""Checks jaxacts on this machine's NVIDIA GPU, in under ten minutes and with no network.

It builds the CUDA kernels for this card into build/gpu-check/, and writes nothing into the Python
environment. That needs CUDA JAX, Flax, optax, Equinox, scikit-learn, pytest with xdist, hypothesis,
mpmath, matplotlib, flatbuffers, scikit-build-core, nanobind and CMake. nvcc and
compute-sanitizer must be on the PATH.

The results are written as they come: CARD.json has each stage's outcome, CARD.log all the output,
and CARD-key-speed.json and CARD-speed.json the timings. Only a failed build stops the later stages.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.gpu_check import running
from benchmarks.gpu_check.installation import Installation
from benchmarks.gpu_check.stages import Stage, plan
from benchmarks.speed import tables

REHEARSAL_SECONDS = 3600


def find_cards() -> list[tuple[str, str]]:
    """Each GPU's name and architecture."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        listed, reason = "", str(error)
    else:
        reason = "it lists none"
    cards = [line.rpartition(",") for line in listed.splitlines() if "," in line]
    if not cards:
        sys.exit(
            f"nvidia-smi finds no GPU ({reason}). To try this check without one, pass --rehearse."
        )
    return [(name.strip(), capability.strip().replace(".", "")) for name, _, capability in cards]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu_check",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [stage.name for stage in plan(Installation([]), Path(), 0)]
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="STAGE",
        type=lambda name: name.strip().lower().replace("-", "_"),
        choices=names,
        default=names,
        help="run these stages, after the build if it is out of date, and keep the others' "
        f"outcomes: {', '.join(names)}",
    )
    parser.add_argument(
        "--results",
        "--output",
        type=Path,
        metavar="FOLDER",
        help="where the results go (default: benchmarks/results, or build for a rehearsal)",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=570,
        help="the time for all the stages together (default: 570)",
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="use the emulator, with no time limit"
    )
    return parser


def time_limit(stage: Stage, later: list[Stage], left: float) -> float:
    """Leaves the later stages their shares. All need the build, so it takes what it needs."""
    reserved = sum(each.seconds for each in later if each.command)
    fair = left * stage.seconds / (stage.seconds + reserved)
    return max(1, left if stage.name == "build" else max(left - reserved, fair))


def summary(outcomes: dict[str, Any], stages: list[Stage]) -> str:
    """It ends with the stages, since only the end of a long output may be kept."""
    paths = [stage.timings for stage in stages if stage.timings and stage.timings.exists()]
    runs = [json.loads(path.read_text()) for path in paths]
    suites = [suite for run in runs for suite in run["suites"].values()]
    records = [record for suite in suites for record in suite if "bytes" in record]
    rows = (
        [stage.name, *(outcomes[stage.name].get(key, "") for key in ("outcome", "seconds", "note"))]
        for stage in stages
        if stage.name in outcomes
    )
    shares = [tables.share_table(records)] if records else []
    return "\n\n".join([*shares, report.table(["stage", "outcome", "seconds", "note"], rows)])


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")
    deadline = time.monotonic() + arguments.seconds
    cards = [] if arguments.rehearse else find_cards()
    device = cards[0][0] if cards else "emulator"
    folder = arguments.results or (report.RESULTS if cards else report.ROOT / "build")
    prefix = folder.resolve() / report.slug(device)
    path = prefix.with_suffix(".json")
    installation = Installation(
        sorted({architecture for _, architecture in cards}) or ["90"], not cards
    )
    stages = plan(installation, prefix, len(cards))
    is_whole = len(set(arguments.only)) == len(stages)
    wanted = {*arguments.only, *([] if installation.is_current() else ["build"])}
    chosen = [stage for stage in stages if stage.name in wanted]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        log = prefix.with_suffix(".log").open("w" if is_whole else "a", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write the results to {folder}: {error.strerror}")
    outcomes = json.loads(path.read_text())["stages"] if path.exists() and not is_whole else {}

    failed = False
    with log:
        for index, stage in enumerate(chosen):
            print(f"{stage.name}...", end=" ", flush=True)
            seconds = time_limit(stage, chosen[index + 1 :], deadline - time.monotonic())
            result = outcomes[stage.name] = running.run(
                stage, seconds if cards else REHEARSAL_SECONDS, installation.variables(), log
            )
            report.write_json(path, {"device": device, "stages": outcomes})
            is_bad = result["outcome"] in (running.FAILED, running.OUT_OF_TIME)
            print(result["outcome"], f"\n{result['output'][-1500:]}" * is_bad, flush=True)
            failed |= is_bad
            if stage.name == "build":
                if is_bad:
                    break
                installation.finish()
    print(f"\n{summary(outcomes, stages)}\n\nThe results are in {folder}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
