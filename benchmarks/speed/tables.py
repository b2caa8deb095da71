"""The tables and the chart of a run of the speed benchmark."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks import report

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

    def cell(record: Record, name: str, way: str) -> str:
        if name not in record["seconds"]:
            return "wrong" if name in record["wrong"] else ""
        return _milliseconds(record["seconds"][name][way])

    rows = (
        [label(r), r["dtype"], way, *(cell(r, name, way) for name in names)]
        for r in records
        for way in r["bytes"]
    )
    return report.table(["Time, ms", "dtype", "Pass", *names], rows)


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


def _peers(records: list[Record]) -> list[str]:
    return [name for name in _contenders(records) if "jaxacts" not in name and name != "copy"]


def means(suites: dict[str, list[Record]]) -> str:
    """Forward plus backward, as a geometric mean over each suite and over them all."""
    everything = [record for records in suites.values() for record in records]
    names = ["jaxacts, save=input", "jaxacts, save=output", *_peers(everything)]

    def cell(records: list[Record], dtype: str, name: str) -> str:
        timed = (r for r in records if r["dtype"] == dtype and name in r["seconds"])
        ratios = [_total(r, name) / _total(r, "copy") for r in timed]
        return f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""

    groups = suites | ({"all": everything} if len(suites) > 1 else {})
    rows = (
        [group, dtype, *(cell(records, dtype, name) for name in names)]
        for dtype in dict.fromkeys(record["dtype"] for record in everything)
        for group, records in groups.items()
    )
    return report.table(["Times a copy's time", "dtype", *names], rows)


def defeats(records: list[Record]) -> str:
    """A sentence about the cases in which a peer is quicker than the default `save`."""
    lost = [
        f"{label(r)} in {r['dtype']} takes {ratio:.2f} of the time of {peer}"
        for r in records
        for peer in _peers([r])
        if {peer, r["default"]} <= r["seconds"].keys()
        and (ratio := _total(r, r["default"]) / _total(r, peer)) > 1
    ]
    start = f"With its default `save`, jaxacts is the quickest in all {len(records)} cases"
    return f"{start}{' but these: ' * bool(lost)}{'; '.join(lost)}."


def step_table(records: list[Record]) -> str:
    names = [name for name in _contenders(records) if name != "original"]

    def cell(record: Record, name: str) -> str:
        if name not in record["seconds"]:
            return "wrong" if name in record["wrong"] else ""
        return f"{record['seconds'][name] / record['seconds']['original']:.2f}"

    rows = (
        [
            r["name"],
            r["dtype"],
            _milliseconds(r["seconds"]["original"]),
            *(cell(r, n) for n in names),
        ]
        for r in records
    )
    return report.table(["Times the original's time", "dtype", "Original, ms", *names], rows)


def model_table(records: list[Record]) -> str:
    names = ["remat", "`optimize`"]

    def ratio(record: Record, figure: str, name: str) -> str:
        if name in record["wrong"]:
            return "wrong"
        figures = record[figure]
        return f"{figures[name] / figures['original']:.2f}" if name in figures else "—"

    rows = (
        [
            r["name"],
            _milliseconds(r["seconds"]["original"]),
            *(ratio(r, figure, name) for figure in ("seconds", "scratch") for name in names),
        ]
        for r in records
    )
    ratios = (f"{figure}: {name}" for figure in ("Time", "Scratch") for name in names)
    return report.table(["Model", "Original, ms", *ratios], rows)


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
        report.grouped_bars(each, groups, f"{dtype}: both passes, times a copy's time", digits=1)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def show(run: dict[str, Any], path: Path, update_docs: bool) -> None:
    """The whole tables and the chart go beside the run's file, and the summary into the manual."""
    suites = dict(run["suites"])
    versions = ", ".join(f"{package} {version}" for package, version in run["versions"].items())
    summary = [f"{run['device']}; {versions}."]
    if steps := suites.pop("steps", None):
        summary.append(step_table(steps))
    if models := suites.pop("models", None):
        summary.append(model_table(models))
    # The other suites vary the size or the launch of a few functions.
    if functions := {s: r for s, r in suites.items() if s not in ("sizes", "sweep")}:
        summary += means(functions), defeats([r for each in functions.values() for r in each])
    if "common" in suites:
        chart(suites["common"], run["device"], path.with_suffix(".png"))
    whole = "\n\n".join(map(kernel_table, suites.values()))
    path.with_suffix(".md").write_text("\n\n".join([*summary, whole]) + "\n", encoding="utf-8")
    print(whole)
    report.show("\n\n".join(summary), "performance.md", run["implementation"], update_docs)
