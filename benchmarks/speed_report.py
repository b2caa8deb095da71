"""The tables and the chart of a run of the speed benchmark."""

import statistics
from pathlib import Path
from typing import Any

from devtools import report

Record = dict[str, Any]


def label(record: Record) -> str:
    return record["name"] + (
        f" ({' × '.join(map(str, record['shape']))})" if "shape" in record else ""
    )


def _total(record: Record, name: str) -> float:
    return sum(record["seconds"][name].values())


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:.0f}"


def _contenders(records: list[Record]) -> list[str]:
    names = dict.fromkeys(
        name for record in records for name in (*record["seconds"], *record["wrong"])
    )
    return list(names)


def kernel_table(records: list[Record]) -> str:
    names = _contenders(records)

    def cell(record: Record, name: str) -> str:
        if name not in record["seconds"]:
            return "wrong" if name in record["wrong"] else ""
        return " / ".join(map(_milliseconds, record["seconds"][name].values()))

    def ratio(record: Record, name: str) -> str:
        return (
            f"{_total(record, name) / _total(record, record['default']):.2f}"
            if {name, record["default"]} <= record["seconds"].keys()
            else ""
        )

    rows = (
        [label(r), r["dtype"], *(cell(r, n) for n in names), ratio(r, "jax.nn"), ratio(r, "copy")]
        for r in records
    )
    return report.table(
        ["ms, forward / backward", "dtype", *names, "jax.nn ÷ jaxacts", "copy ÷ jaxacts"], rows
    )


def share_table(records: list[Record]) -> str:
    """How much of a copy's bandwidth each of jaxacts's kernels reaches."""
    dtypes = list(dict.fromkeys(record["dtype"] for record in records))
    cells: dict[str, dict[str, str]] = {}
    for record in records:
        for name in (name for name in _contenders([record]) if name.startswith("jaxacts")):
            copy, own = record["seconds"]["copy"], record["seconds"].get(name)
            shares = (
                " / ".join(f"{100 * copy[way] / own[way]:.0f}" for way in copy) if own else "wrong"
            )
            row = f"{label(record)}, {name.rpartition('=')[2]}"
            cells.setdefault(row, {})[record["dtype"]] = shares
    rows = ([row, *(of.get(dtype, "") for dtype in dtypes)] for row, of in cells.items())
    return report.table(["% of a copy's bandwidth, forward / backward", *dtypes], rows)


def means(records: list[Record]) -> str:
    """How many times as long the others take for forward plus backward."""
    names = [name for name in _contenders(records) if "jaxacts" not in name]

    def cell(dtype: str, name: str) -> str:
        both = [
            r
            for r in records
            if r["dtype"] == dtype and {name, r["default"]} <= r["seconds"].keys()
        ]
        ratios = [_total(r, name) / _total(r, r["default"]) for r in both]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    dtypes = dict.fromkeys(record["dtype"] for record in records)
    header = ["time ÷ jaxacts's: geometric mean (least)", *names]
    return report.table(
        header, ([dtype, *(cell(dtype, name) for name in names)] for dtype in dtypes)
    )


def step_table(records: list[Record]) -> str:
    names = _contenders(records)

    def cell(record: Record, name: str) -> str:
        if name not in record["seconds"]:
            return "wrong" if name in record["wrong"] else ""
        peak = record["peak_bytes"][name] / 2**20
        return f"{_milliseconds(record['seconds'][name])} ms, {peak:.0f} MiB"

    return report.table(
        ["training step", *names], ([r["name"], *(cell(r, n) for n in names)] for r in records)
    )


def chart(records: list[Record], title: str, path: Path) -> None:
    dtypes = list(dict.fromkeys(record["dtype"] for record in records))
    figure, axes = report.subplots(
        1, len(dtypes), 5.5 * len(dtypes), 1 + 0.7 * len(records) / len(dtypes)
    )
    for each, dtype in zip(axes, dtypes, strict=True):
        groups = {
            r["name"]: {
                name: _total(r, name) / _total(r, "copy") for name in r["seconds"] if name != "copy"
            }
            for r in records
            if r["dtype"] == dtype
        }
        report.grouped_bars(each, groups, f"{dtype}: forward plus backward, in copies", digits=1)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def show(run: dict[str, Any], chart_path: Path, update_docs: bool) -> None:
    suites = run["suites"]
    versions = ", ".join(f"{package} {version}" for package, version in run["versions"].items())
    parts = [f"{run['device']}; {versions}."]
    for suite, records in suites.items():
        parts.append(step_table(records) if suite == "steps" else kernel_table(records))
        if suite == "common":
            parts.append(means(records))
            chart(records, run["device"], chart_path)
    report.show("\n\n".join(parts), "performance.md", run["implementation"], update_docs)
