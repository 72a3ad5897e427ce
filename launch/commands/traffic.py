"""Bytes, messages, airtime and energy of finished runs, side by side."""

import argparse
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from launch.analysis.comparison_loader import is_comparison, load_comparison
from launch.analysis.traffic import Traffic
from launch.commands.arguments import add_cost_options, create_cost_models
from launch.errors import InputError, run_on_root
from launch.formatting import format_table
from launch.metrics import format_metric, get_label
from launch.output.result import Result, Table
from launch.output.run_directory import load
from launch.storage import format_csv
from protocol.transport.communicator import Communicator

# The columns that identify a row of each table.
KEY_COLUMNS = {
    "kind": ("kind",),
    "node": ("node",),
    "link": ("source", "target"),
    "iteration": ("epoch", "iteration"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's directory, or a comparison's"
    )
    parser.add_argument(
        "--by", choices=KEY_COLUMNS, help="one table in full, instead of the overview"
    )
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    add_cost_options(parser)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    if text := run_on_root(communicator, lambda: _format_traffic(arguments)):
        with suppress(BrokenPipeError):  # A reader such as `head` has closed the pipe.
            print(text, flush=True)
    return 0


def _format_traffic(arguments: SimpleNamespace) -> str:
    create_cost_models(arguments)  # Validates the options before any run is read.
    runs = {
        name: Traffic(result, *create_cost_models(arguments, result.config))
        for name, result in _load_results(arguments.runs).items()
    }
    by = arguments.by
    if arguments.format == "json":
        objects = [
            _to_json_object(name, run, [by] if by else [*KEY_COLUMNS]) for name, run in runs.items()
        ]
        return json.dumps({"constants": objects[0]["constants"], "runs": objects}, indent=2)
    tables = {name: _get_table(run, by) if by else [run.overview] for name, run in runs.items()}
    rows = [{"run": name, **row} for name, table in tables.items() for row in table]
    if arguments.format == "csv":
        return format_csv(
            _list_columns(rows) if rows else ["run", *KEY_COLUMNS[by]], rows
        ).removesuffix("\n")
    return _format_rows(rows, KEY_COLUMNS[by], len(runs) > 1) if by else _format_overview(runs)


def _load_results(directories: list[Path]) -> dict[str, Result]:
    results: list[Result] = []
    for directory in directories:
        results += (
            load_comparison(directory)[1].values()
            if is_comparison(directory)
            else [load(directory)]
        )
    if not results:
        raise InputError(f"no run in {directories[0]} gave a result; name another directory")
    paths = {Path(str(result.directory)): result for result in results}
    by_name = {path.resolve().name: result for path, result in paths.items()}
    return by_name if len(by_name) == len(paths) else {str(p): r for p, r in paths.items()}


def _list_columns(rows: Table) -> list[str]:
    """Runs differ in their optional columns."""
    return list(dict.fromkeys(name for row in rows for name in row))


def _get_table(run: Traffic, by: str) -> Table:
    return getattr(run, f"by_{by}")


def _to_json_object(name: str, run: Traffic, tables: list[str]) -> dict[str, Any]:
    return {
        "run": name,
        **run.overview,
        "constants": asdict(run.model.radio) | asdict(run.model.mote),
        **{f"by_{by}": _get_table(run, by) for by in tables},
    }


def _format_overview(runs: dict[str, Traffic]) -> str:
    """A column for each run."""
    overviews = [run.overview for run in runs.values()]
    kinds = [run.result.summary["bytes_by_kind"] for run in runs.values()]
    lines = [["", *runs]]
    for name in overviews[0]:
        if name in ("frames", "latency_seconds"):
            lines.append([""] * len(lines[0]))
        lines.append(
            [get_label(name), *(format_metric(name, metrics[name]) for metrics in overviews)]
        )
        if name == "bytes_sent":
            lines += [
                [f"  {kind}", *(format_metric("bytes", sizes.get(kind)) for sizes in kinds)]
                for kind in sorted(set().union(*kinds))
            ]
    notes = [
        f"{name}: computing is left out, because the run has no operation counts"
        for name, run in runs.items()
        if not run.result.summary.get("computing_is_costed")
    ]
    notes += [
        f"{name}: the network cannot keep up with the period, so there is no lifetime"
        for name, run in runs.items()
        if run.overview["overload_factor"]
    ]
    return "\n".join([format_table(lines), *notes])


def _format_rows(rows: Table, keys: tuple[str, ...], has_several_runs: bool) -> str:
    """Rows of different runs with equal keys are adjacent."""
    if not rows:
        return "nothing was sent"
    rows = sorted(rows, key=lambda row: [row[key] for key in keys])
    first = [*keys, "run"] if has_several_runs else list(keys)
    names = first + [name for name in _list_columns(rows) if name not in (*keys, "run")]
    # Headings take two lines, or the nodes' table would overflow a wide terminal.
    upper, _, lower = zip(*(get_label(name).rpartition(" ") for name in names), strict=True)
    cells = [[format_metric(name, row.get(name)) for name in names] for row in rows]
    return format_table([upper, lower, *cells] if any(upper) else [lower, *cells], len(first))
