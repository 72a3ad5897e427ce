"""Submit work to Slurm.

python -m launch submit [run options]   one MPI job
python -m launch submit FILE            a job array for an experiment file's pending runs,
                                        and a final job that writes its tables and figures
"""

import argparse
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

from launch.cluster import scripts
from launch.cluster.scripts import SlurmSettings
from launch.cluster.slurm import JobRegistry, get_array_limit
from launch.commands import run
from launch.errors import InputError, run_on_all_ranks
from launch.formatting import format_count
from launch.options import add_options, build_section, format_flag, get_options
from launch.settings import OPTIONS
from launch.sweeps.settings import SweepSettings
from protocol.transport.communicator import Communicator

RUN_ONLY_OPTIONS = (*OPTIONS, "config", "launcher", "ranks", "hosts")
SWEEP_ONLY_OPTIONS = (*get_options(SweepSettings), "status", "max_array", "at_once")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="an experiment file")
    parser.add_argument("--dry-run", action="store_true", help="only print the script")
    parser.add_argument(
        "--status", action="store_true", default=None, help="only report on FILE's runs and jobs"
    )
    add_options(parser.add_argument_group("slurm"), SlurmSettings)
    add_options(parser.add_argument_group("sweep"), SweepSettings)
    run.add_arguments(parser)


def main(arguments: SimpleNamespace, communicator: Communicator) -> int:
    if communicator.size > 1:
        raise InputError("submit starts the ranks itself; run it without mpirun, with --ranks")
    submit = _submit_sweep if arguments.file else _submit_run
    run_on_all_ranks(
        communicator, lambda: submit(arguments, build_section(SlurmSettings, vars(arguments)))
    )
    return 0


def _reject_options(arguments: SimpleNamespace, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(arguments, name, None) is not None:
            raise InputError(f"{format_flag(name)} {reason}")


def _submit_run(arguments: SimpleNamespace, slurm: SlurmSettings) -> None:
    from launch.output.run_directory import RUNS_DIRECTORY, check_run_directory, resolve_paths
    from launch.simulation.plan import create_source_from_settings, make_plan

    _reject_options(arguments, SWEEP_ONLY_OPTIONS, "needs an experiment file")
    # Validate the input now, instead of after the wait in the queue.
    plan = make_plan(
        run.create_settings(arguments),
        Communicator(),
        lambda settings, _: create_source_from_settings(settings, slurm.ranks or 1),
    )
    rank_count = slurm.ranks or plan.network.size
    ranks = format_count(rank_count, "rank")
    if (slurm.hosts or 1) > rank_count:
        raise InputError(f"--hosts {slurm.hosts} is more than the {ranks}")
    default_name = time.strftime(f"%Y%m%d-%H%M%S-job-{os.getpid()}")
    directory = (arguments.out or RUNS_DIRECTORY / default_name).resolve()
    check_run_directory(directory, plan.settings, arguments.resume)
    options = {k: v for k, v in resolve_paths(plan.settings).items() if v != OPTIONS[k].default}
    flags = list(
        scripts.format_arguments(options | ({} if arguments.report else {"report": False}))
    )
    jobs = JobRegistry(_get_job_name(directory), directory.with_name(f".{directory.name}.jobs"))
    script = scripts.create_run_script(slurm, jobs.job_name, rank_count, flags, directory)
    if arguments.dry_run:
        return print(script.text, end="")
    with jobs.open_submission(directory) as submit:
        print(f"submitted job {submit(script)}: {ranks}, results in {directory}")


def _submit_sweep(arguments: SimpleNamespace, slurm: SlurmSettings) -> None:
    from launch.sweeps.experiment import get_shard
    from launch.sweeps.sweep import Sweep

    _reject_options(arguments, RUN_ONLY_OPTIONS, "is for one run; a sweep's options go in its file")
    sweep = Sweep(arguments.file, build_section(SweepSettings, vars(arguments)), arguments.out)
    file, cache_directory = sweep.file.resolve(), sweep.cache.directory.resolve()
    name, logs = _get_job_name(file, cache_directory), cache_directory / "logs"
    jobs = JobRegistry(name, logs / f"{name}.jobs")
    if arguments.status:
        sweep.select_latest_version()
    for line in () if arguments.dry_run else sweep.describe_other_versions():
        print(line)
    if arguments.status:
        states = Counter(state.lower() for _, state in jobs.list_queued())
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        return print(f"{sweep.format_status(sweep.runs)}\nin the queue: {counts or 'nothing'}")
    pending = {run.key for run in sweep.filter_pending(sweep.runs)}
    shard_count = get_array_limit(min(slurm.max_array, len(sweep.runs)))
    shards = [
        index
        for index in range(shard_count)
        if any(run.key in pending for run in get_shard(sweep.runs, index, shard_count))
    ]
    data = sweep.settings.data_directory
    options = asdict(sweep.settings) | {"runs": cache_directory, "data": data and data.resolve()}
    flags = [str(file), *scripts.format_arguments({k: v for k, v in options.items() if v})]
    array = scripts.create_array_script(slurm, name, flags, shards, shard_count, logs)
    flags.append(f"--out={sweep.output_directory.resolve()}")
    gather = scripts.create_gather_script(slurm, name, flags, logs)
    if arguments.dry_run:
        return print(f"{array.text}\n{gather.text}" if shards else gather.text, end="")
    with jobs.open_submission(sweep.file) as submit:
        dependency = []
        if shards:
            job_id = submit(array)
            dependency = [f"--dependency=afterany:{job_id}"]
            counts = f"{format_count(len(pending), 'run')} in {format_count(len(shards), 'task')}"
            print(f"submitted job {job_id}: {counts}")
        job_id = submit(gather, *dependency)
        print(f"submitted job {job_id}: tables and figures in {sweep.output_directory}")


def _get_job_name(*paths: Path) -> str:
    """Return a name that is a function of `paths`: the first one's stem, and a digest of all."""
    digest = hashlib.sha256(b"\0".join(map(bytes, paths))).hexdigest()[:6]
    return "-".join([*re.findall(r"\w+", paths[0].stem, re.ASCII), digest])
