"""Write the HTML report of finished runs or comparisons, and the trace of a traced run."""

import argparse
from pathlib import Path
from types import SimpleNamespace

from launch.commands.arguments import add_cost_options, create_cost_models
from launch.errors import run_on_root
from protocol.transport.communicator import Communicator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="an output directory")
    add_cost_options(parser)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    run_on_root(communicator, lambda: _write_reports(arguments))
    return 0


def _write_reports(arguments: SimpleNamespace) -> None:
    from launch.analysis.comparison_loader import is_comparison, load_comparison
    from launch.analysis.report import write_comparison, write_report
    from launch.analysis.trace import write_trace
    from launch.output.run_directory import load

    create_cost_models(arguments)  # Validates the options before any run is read.
    for directory in arguments.runs:
        if is_comparison(directory):
            rows, results = load_comparison(directory)
            models = create_cost_models(arguments, next((r.config for r in results.values()), None))
            print(write_comparison(directory, rows, results, *models))
            continue
        result = load(directory)
        print(write_report(result, *create_cost_models(arguments, result.config)))
        if result.spans:
            print(write_trace(result))
