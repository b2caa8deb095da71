"""Whole training steps, compiled for an H100: scratch memory, kernels and the bytes that they move.

Nothing runs, so no GPU is needed. Where there is one, the steps are also checked and timed on it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax

from benchmarks import losses, steps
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


def cell(own: Cost, plain: Cost) -> str:
    """A loss against jax.nn stands in bold."""
    if own is plain:
        return f"{own.scratch:.0f} / {own.kernels} / {own.moved:.0f}"
    scratch, moved = _ratio(own.scratch, plain.scratch), _ratio(own.moved, plain.moved)
    return f"{own.scratch:.0f} ({scratch}) / {own.kernels} / {own.moved:.0f} ({moved})"


def cost_table(costs: Mapping[str, Mapping[str, Cost]]) -> str:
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


def _times(rows: Mapping[str, Mapping[str, Step]], columns: Sequence[str], rounds: int) -> str:
    """Times on the default device, for the versions whose gradients agree with the first's."""

    def cells(row: Mapping[str, Step]) -> list[str]:
        seconds, wrong = steps.check_and_time(row, rounds)
        texts = {column: f"{1e3 * time:.3g}" for column, time in seconds.items()}
        texts |= {column: f"wrong by {error:.2g}" for column, error in wrong.items()}
        return [texts.get(column, "—") for column in columns]

    header = [f"ms on {jax.devices()[0].device_kind}", *columns]
    return report.table(header, ([title, *cells(row)] for title, row in rows.items()))


def time_table(names: list[str], rounds: int, *, tiny: bool = False) -> str:
    rows = {MODELS[name].title: versions(MODELS[name], tiny=tiny) for name in names}
    return _times(rows, list(COLUMNS), rounds)


def loss_table(cases: Mapping[str, Mapping[str, Step]]) -> str:
    columns = list(dict.fromkeys(column for row in cases.values() for column in row))

    def cell(step: Step | None) -> str:
        return "{0.scratch:.0f} / {0.moved:.0f}".format(cost(step)) if step else "—"

    rows = ([name, *(cell(row.get(column)) for column in columns)] for name, row in cases.items())
    return report.table(["Scratch, MiB / MiB moved", *columns], rows)


def _show_losses(update_docs: bool) -> None:
    print(f"Compiling the losses with JAX {jax.__version__}...", flush=True)
    report.show(
        loss_table(losses.cases() | losses.other_sizes()), "losses.md", "losses", update_docs
    )
    report.show(loss_table(losses.heads()), "losses.md", "heads", update_docs)
    if jax.default_backend() == "gpu":
        print(f"\n{_times(losses.cases(), losses.COLUMNS, rounds=7)}")


def _show_models(names: list[str], update_docs: bool) -> None:
    costs = {}
    for name in names:
        print(f"Compiling {name} with JAX {jax.__version__}...", flush=True)
        costs[name] = {column: cost(step) for column, step in versions(MODELS[name]).items()}
    table = cost_table(costs)
    if update_docs:
        table = with_other_rows(table, (report.DOCS / "performance.md").read_text(encoding="utf-8"))
    report.show(table, "performance.md", "models", update_docs)
    if jax.default_backend() == "gpu":
        print(f"\n{time_table(names, rounds=7)}")


def main() -> None:
    parser, choices = report.parser(__doc__), [*MODELS, "losses"]
    parser.add_argument(
        "--only", nargs="+", choices=choices, default=choices, help="measure only these"
    )
    arguments = parser.parse_args()
    if names := [name for name in arguments.only if name in MODELS]:
        _show_models(names, arguments.update_docs)
    if "losses" in arguments.only:
        _show_losses(arguments.update_docs)


if __name__ == "__main__":
    main()
