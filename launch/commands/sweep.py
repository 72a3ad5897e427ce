"""Run an experiment file on this machine's cores, and write its tables and figures.

Finished runs are cached, so the same command continues an interrupted sweep.
"""

import argparse
import math
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

from launch.errors import InputError, RunError, run_on_all_ranks
from launch.formatting import format_count
from launch.options import add_options, build_section
from launch.sweeps.settings import SweepSettings
from protocol.transport.communicator import Communicator

LOG_INTERVAL_SECONDS = 60  # Between updates of the progress bar, when stderr is not a terminal.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an experiment file in TOML")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for tables and figures (default: FILE less .toml)"
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=os.process_cpu_count() or 1,
        metavar="N",
        help="concurrent runs (default: one per core)",
    )
    parser.add_argument(
        "--minutes", type=float, default=math.inf, metavar="X", help="start no run after this long"
    )
    parser.add_argument("--resume", action="store_true", help="no effect: a sweep always resumes")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--status", action="store_true", help="only count the runs that are done")
    action.add_argument("--gather", action="store_true", help="only write tables and figures")
    action.add_argument("--redo", action="store_true", help="first delete the cached runs")
    action.add_argument("--share", metavar="I/N", help="only run shard I of N, counted from 0")
    add_options(parser.add_argument_group("sweep"), SweepSettings)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    if communicator.size > 1:
        raise InputError("sweep starts its own processes; run it without mpirun, with --jobs")
    run_on_all_ranks(communicator, lambda: _run_sweep(arguments))
    return 0


def _run_sweep(arguments: SimpleNamespace) -> None:
    from tqdm import tqdm

    from launch.sweeps.experiment import get_shard
    from launch.sweeps.sweep import Sweep
    from launch.sweeps.worker_pool import complete_runs

    if arguments.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {arguments.jobs}")
    sweep = Sweep(arguments.file, build_section(SweepSettings, vars(arguments)), arguments.out)
    runs = get_shard(sweep.runs, *_parse_shard(arguments.share or "0/1"))
    if is_read_only := arguments.status or arguments.gather:
        sweep.select_latest_version()
    if arguments.redo:
        if sweep.settings.reuse:
            raise InputError("--redo recomputes every run, so it excludes --reuse")
        for run in runs:
            sweep.cache.delete_run(run)
    for line in () if arguments.share else sweep.describe_other_versions():
        print(line)
    executed = []
    if not is_read_only and (pending := sweep.filter_pending(runs)):
        print(f"{format_count(len(pending), 'run')} to make, of {len(runs):,}", flush=True)
        completions = complete_runs(pending, sweep.cache, arguments.jobs, 60 * arguments.minutes)
        interval = 0 if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
        executed = list(tqdm(completions, total=len(pending), unit="run", mininterval=interval))
    print(sweep.format_status(runs), flush=True)
    if not (arguments.status or arguments.share):
        from launch.sweeps.export import export_results

        export_results(sweep.experiment, sweep.cache, sweep.output_directory)
        print(f"tables and figures in {sweep.output_directory}")
    if failed := sweep.filter_pending(executed):
        raise RunError(f"{format_count(len(failed), 'run')} failed; the same command retries them")


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--share takes I/N with I from 0 to N - 1, not {text!r}")
    return int(match[1]), int(match[2])
