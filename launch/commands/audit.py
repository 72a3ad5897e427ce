"""Measure what some nodes learn of the others' signals, from the averages and from all messages."""

import argparse
import json
import sys
from types import SimpleNamespace

from launch.commands.arguments import add_run_options, get_provided_options
from launch.errors import run_on_root
from launch.formatting import format_number, format_table
from launch.settings import make_settings
from protocol.transport.communicator import Communicator

COLUMNS = ("node", "error_from_averages", "error_from_messages")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--observer",
        dest="observers",
        type=int,
        nargs="+",
        action="extend",
        required=True,
        metavar="NODE",
        help="the nodes that pool what they receive",
    )
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip audit.png")
    add_run_options(parser)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    run_on_root(communicator, lambda: _report_audit(arguments))
    return 0


def _report_audit(arguments: SimpleNamespace) -> None:
    from launch.audit.runner import run_audit
    from launch.output.run_directory import claim_directory, require_empty, write_config
    from launch.simulation.plan import make_plan
    from launch.storage import format_csv, write_atomically

    plan = make_plan(make_settings(get_provided_options(arguments)), Communicator())
    if arguments.out:
        require_empty(arguments.out)
    audit = run_audit(plan, frozenset(arguments.observers))
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in audit.compute_errors()]
    cells = [["-" if v is None else format_number(v) for v in row.values()] for row in rows]
    texts = {
        "table": format_table([COLUMNS, *cells], left=0) + "\n",
        "csv": format_csv(COLUMNS, rows),
        "json": json.dumps(rows, indent=2) + "\n",
    }
    with claim_directory(arguments.out, "audit") as directory:
        write_config(directory, plan.settings)
        write_atomically(directory / "audit.csv", texts["csv"])
        if arguments.report and rows:
            from launch.audit.plot import render_figure

            write_atomically(directory / "audit.png", render_figure(audit))
    print(texts[arguments.format], end="", flush=True)
    if names := sorted(audit.unused_names):
        print(
            f"not used by the estimator, and may reveal more: {', '.join(names)}",
            file=sys.stderr,
        )
    print(f"results in {directory}", file=sys.stderr)
