"""Whole training steps, compiled for an H100: scratch memory, kernels and the bytes that they move.

Nothing runs, so no GPU is needed. Where there is one, the steps are also checked and timed on it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax

from benchmarks import steps
from devtools import h100, report
from devtools.models import Step
from devtools.traffic import traffic
from devtools.whole_models import MODELS
from devtools.whole_models.versions import COLUMNS, versions


class Cost(NamedTuple):
    scratch: float  # MiB
    kernels: int
    moved: float  # MiB


def cost(step: Step) -> Cost:
    compiled = h100.compile_on_one(step.run, *step.arguments)
    return Cost(h100.scratch_bytes(compiled) / 2**20, *traffic(compiled))


def _ratio(value: float, baseline: float) -> str:
    text = f"{value / baseline:.2f}"
    return f"**{text}**" if float(text) > 1 else text


def cost_table(costs: Mapping[str, Mapping[str, Cost]]) -> str:
    """A loss against jax.nn stands in bold."""

    def cell(own: Cost, plain: Cost) -> str:
        if own is plain:
            return f"{own.scratch:.0f} / {own.kernels} / {own.moved:.0f}"
        scratch, moved = _ratio(own.scratch, plain.scratch), _ratio(own.moved, plain.moved)
        return f"{own.scratch:.0f} ({scratch}) / {own.kernels} / {own.moved:.0f} ({moved})"

    rows = (
        [MODELS[name].title, *(cell(own, row["jax.nn"]) for own in row.values()), MODELS[name].edit]
        for name, row in costs.items()
    )
    return report.table(["Scratch, MiB / kernels / MiB moved", *COLUMNS, "The edit"], rows)


def with_other_rows(table: str, page: str) -> str:
    """Adds the manual's rows for the models that were not measured this time."""
    lines = table.splitlines()
    known = lines + page.splitlines()
    rows = (
        next((line for line in known if line.startswith(f"| {model.title} |")), None)
        for model in MODELS.values()
    )
    return "\n".join([*lines[:2], *filter(None, rows)])


def time_table(names: list[str], rounds: int, *, tiny: bool = False) -> str:
    """Times on the default device, for the versions whose gradients agree with jax.nn's."""
    rows = []
    for name in names:
        seconds, wrong = steps.check_and_time(versions(MODELS[name], tiny=tiny), rounds)
        cells = (
            f"wrong by {wrong[column]:.2g}" if column in wrong else f"{1e3 * seconds[column]:.3g}"
            for column in COLUMNS
        )
        rows.append([MODELS[name].title, *cells])
    return report.table([f"ms on {jax.devices()[0].device_kind}", *COLUMNS], rows)


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, help="measure only these models")
    arguments = parser.parse_args()
    names, costs = arguments.only or list(MODELS), {}
    for name in names:
        print(f"Compiling {name} with JAX {jax.__version__}...", flush=True)
        costs[name] = {column: cost(step) for column, step in versions(MODELS[name]).items()}
    table = cost_table(costs)
    if arguments.update_docs:
        table = with_other_rows(table, (report.DOCS / "performance.md").read_text(encoding="utf-8"))
    report.show(table, "performance.md", "models", arguments.update_docs)
    if jax.default_backend() == "gpu":
        print(f"\n{time_table(names, rounds=7)}")


if __name__ == "__main__":
    main()
