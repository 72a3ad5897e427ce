"""Recover compressively sensed signals over a decentralized network.

mpirun -n 16 python -m launch [options]   one rank for each node
python -m launch --nodes 16 [options]     the same network in one process
"""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from launch.commands.arguments import add_report_option, add_run_options, get_provided_options
from launch.commands.progress import ProgressLine
from launch.errors import InputError, RunError, broadcast_from_root, run_on_root
from launch.options import read_toml
from launch.settings import Settings, make_settings
from protocol.transport.communicator import Communicator

if TYPE_CHECKING:
    import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add_report_option(parser)
    parser.add_argument("--resume", action="store_true", help="continue the run in --out")


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    settings = broadcast_from_root(communicator, lambda: create_settings(arguments))

    from launch.simulation.plan import make_plan
    from launch.simulation.runner import simulate

    plan = make_plan(settings, communicator)
    if communicator.rank == 0:
        print(plan.source.description, flush=True)
    with ProgressLine(plan.epochs, communicator) as progress_line:
        result = simulate(
            plan,
            communicator,
            output_directory=arguments.out,
            always_store=True,
            resume=arguments.resume,
            on_progress=progress_line,
        )

    def report_result() -> None:
        from launch.commands.console import describe_missing_centre, format_summary

        assert result
        print(format_summary(result), flush=True)
        if settings.network.trace:
            from launch.analysis.trace import write_trace

            write_trace(result)
        if arguments.report:
            from launch.analysis.report import write_report

            write_report(result)
        if result.summary["stop_reason"] == "no-fusion-centre":
            raise RunError(describe_missing_centre(result))
        if result.summary["stop_reason"] == "crashed":
            raise RunError("every node crashed, so there is no result")

    run_on_root(communicator, report_result)
    return 0


def create_settings(arguments: SimpleNamespace) -> Settings:
    """With `--resume`, options that the user omits take their stored values."""
    stored_options = {}
    if arguments.resume:
        if not arguments.out:
            raise InputError("--resume needs --out, the directory of the run to continue")
        if (config_path := arguments.out / "config.toml").exists():
            stored_options = read_toml(config_path)
    return make_settings(stored_options | get_provided_options(arguments))
