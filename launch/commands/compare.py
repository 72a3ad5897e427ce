"""Run several methods and modes on the same measurements, and tabulate the results."""

import argparse
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from launch.commands.arguments import add_report_option, add_run_options, get_provided_options
from launch.errors import run_on_all_ranks, run_on_root
from launch.formatting import format_table
from launch.metrics import format_metric, get_label
from launch.settings import Settings, make_settings
from protocol.transport.communicator import Communicator

if TYPE_CHECKING:
    from launch.output.result import Table

# The fraction of the measurements that scores the runs if there is no truth.
DEFAULT_HOLDOUT = 0.1
# Options that the other modes reject, so that their rows run without them.
DECENTRALIZED_OPTIONS = ("budget", "secure")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeated: Any = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--method", dest="methods", help="(default: ep)", **repeated)
    parser.add_argument(
        "--mode",
        dest="modes",
        help="(default: all, or the first of each of several methods; then the baselines)",
        **repeated,
    )
    parser.add_argument(
        "--estimates", metavar="PATH", help="other tools' estimates, to score too", **repeated
    )
    add_run_options(parser, skip={"method", "mode"})
    add_report_option(parser)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    settings_by_name = run_on_all_ranks(communicator, lambda: _create_run_settings(arguments))

    from launch.simulation.comparison import compare_runs

    directory, rows, results = compare_runs(
        settings_by_name, arguments.estimates, arguments.out, communicator
    )

    def report_results() -> None:
        print(_format_comparison(rows))
        for row in rows:
            if row["note"]:
                print(f"{row['name']}: {row['note']}")
        print(f"results in {directory}", flush=True)
        if arguments.report:
            from launch.analysis.report import write_comparison

            write_comparison(directory, rows, results)

    run_on_root(communicator, report_results)
    return 0


def _create_run_settings(arguments: SimpleNamespace) -> dict[str, Settings]:
    """Return the settings of each run, by the name of its row."""
    from launch.plugins import get_parameter_defaults, load_method, split_param

    options = get_provided_options(arguments)
    if options.get("measurements") and not options.get("truth"):
        options["holdout"] = options.get("holdout") or DEFAULT_HOLDOUT
    base = make_settings(options)
    methods = {
        name: load_method(name) for name in _split_names(arguments.methods) or [base.method.method]
    }
    # Each parameter goes to the methods that declare it. One that none declares is rejected later.
    declared = {name: get_parameter_defaults(method) for name, method in methods.items()}
    # With --measurements there are no samples to send or interpolate, and no seeds to flood.
    has_signals = not base.input.measurements
    default_modes = ["decentralized", "fusion", "isolated", *(["flooding"] if has_signals else [])]
    settings_by_name = {}

    def add_run(name: str, mode: str, **overrides: object) -> None:
        if mode != "decentralized":
            overrides |= dict.fromkeys(DECENTRALIZED_OPTIONS)
        settings = make_settings(options | overrides | {"method": name, "mode": mode})
        settings_by_name["raw" if mode == "raw" else f"{name}, {mode}"] = settings

    for name, method in methods.items():
        excluded = set().union(*declared.values()).difference(declared[name])
        param = [text for text in base.method.param if split_param(text)[0] not in excluded]
        prior = None if "prior" in excluded else base.method.prior
        sensing = {"sensing": "regular"} if name == "interpolation" and has_signals else {}
        supported = [mode for mode in default_modes if method.supports_mode(mode)]
        for mode in _split_names(arguments.modes) or supported[: 1 if len(methods) > 1 else None]:
            add_run(name, mode, param=param, prior=prior, **sensing)
    if has_signals and not arguments.modes:
        add_run(base.method.method, "raw")
        if "interpolation" not in methods and base.sensing.sensing != "separable":
            add_run("interpolation", "isolated", param=(), prior=None, sensing="regular")
    return settings_by_name


def _split_names(arguments: list[str]) -> list[str]:
    return [name for argument in arguments for name in argument.split(",")]


def _format_comparison(rows: Table) -> str:
    """Return a table of the errors and a table of the costs, which together are too wide."""
    metrics = [key for key in rows[0] if key not in ("name", "note", "raw_bytes")]
    split_index = metrics.index("iterations")
    tables = []
    for group in (metrics[:split_index], metrics[split_index:]):
        columns = [key for key in group if any(row[key] is not None for row in rows)]
        cells = [[row["name"], *(format_metric(key, row[key]) for key in columns)] for row in rows]
        tables.append(format_table([["", *map(get_label, columns)], *cells]))
    return "\n\n".join(tables)
