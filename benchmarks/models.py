"""Whole training steps and losses, compiled for an H100: their scratch memory and bytes moved.

Nothing runs, so no GPU is needed.
"""

from collections.abc import Iterable, Sequence

import jax

from benchmarks import losses, report
from models import MODELS
from models.costs import cost

IN_THE_MANUAL = [
    "llama",
    "vit",
    "resnet",
    "decoder-full",
    "decoder-plain",
    "decoder-plain-mesh",
    "lora-dots",
    "dit",
    "inference",
]


def _ratio(value: float, baseline: float) -> str:
    """A loss stands in bold."""
    text = f"{value / baseline if baseline else 1 + value:.2f}"
    return f"**{text}**" if float(text) > 1 else text


def _costs(name: str) -> list[str]:
    print(f"Compiling {name} with JAX {jax.__version__}...", flush=True)
    model = MODELS[name]
    plain, best = cost(model.step()), min(map(cost, model.rematerialized()), default=None)
    ours = cost(model.step().optimized(save=model.save))
    added = ours.collectives - plain.collectives
    return [
        model.title,
        f"{plain.scratch:.0f}",
        *(_ratio(own.scratch, plain.scratch) if own else "—" for own in (best, ours)),
        *(_ratio(own.moved, plain.moved) if own else "—" for own in (best, ours)),
        f"**{added}**" if added > 0 else "0",
    ]


def cost_table(names: Sequence[str]) -> str:
    ratios = (f"{a}: {b}" for a in ("Scratch", "Bytes moved") for b in ("remat", "`optimize`"))
    header = ["Model", "Original scratch, MiB", *ratios, "Collectives added"]
    return report.table(header, map(_costs, names))


def with_other_rows(table: str, page: str, names: Iterable[str] = MODELS) -> str:
    """These models' rows. One that was not measured this time comes from the page."""
    lines = table.splitlines()
    known = lines + page.splitlines()
    rows = (
        next((line for line in known if line.startswith(f"| {model.title} |")), None)
        for model in map(MODELS.__getitem__, names)
    )
    return "\n".join([*lines[:2], *filter(None, rows)])


def loss_table() -> str:
    print(f"Compiling the losses with JAX {jax.__version__}...", flush=True)
    rows = (
        [case, version, f"{own.scratch:.0f}", f"{own.moved:.0f}"]
        for case, versions in (losses.cases() | losses.heads()).items()
        for version, own in zip(versions, map(cost, versions.values()), strict=True)
    )
    return report.table(["Loss", "Computed by", "Scratch, MiB", "Moved, MiB"], rows)


def main() -> None:
    parser, choices = report.parser(__doc__), [*MODELS, "losses"]
    parser.add_argument(
        "--only", nargs="+", choices=choices, default=choices, help="measure only these"
    )
    arguments = parser.parse_args()
    if names := [name for name in arguments.only if name in MODELS]:
        table = cost_table(names)
        if arguments.update_docs:
            table = with_other_rows(table, (report.RESULTS / "models.md").read_text("utf-8"))
            report.show(with_other_rows(table, "", IN_THE_MANUAL), "optimize.md", "models", True)
        report.keep("models.md", [table], arguments.update_docs)
    if "losses" in arguments.only:
        report.show(loss_table(), "losses.md", "losses", arguments.update_docs)


if __name__ == "__main__":
    main()
