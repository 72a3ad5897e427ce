"""Slurm options, and the `sbatch` scripts generated from them. Every value is shell-quoted."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple

from launch.errors import InputError
from launch.options import format_flag

# With -P, a node.py or launch.py in the working directory cannot shadow these packages.
PROGRAM = (sys.executable, "-P", "-m", "launch")


@dataclass(frozen=True)
class SlurmSettings:
    partition: Annotated[str | None, "(default: the cluster's)"] = None
    account: Annotated[str | None, "(default: the user's)"] = None
    time: Annotated[str | None, "limit for the job or for each array task, such as 2:00:00"] = None
    memory: Annotated[str | None, "for each process, such as 2G"] = None
    module: Annotated[tuple[str, ...], "environment modules to load"] = ()
    sbatch: Annotated[tuple[str, ...], "any other directive, as in --sbatch=--qos=long"] = ()
    launcher: Annotated[
        str | None, "starts the ranks, as in 'srun --mpi=pmi2' (default: this Python's mpirun)"
    ] = None
    ranks: Annotated[int | None, "MPI ranks of a single run (default: one per node)"] = None
    hosts: Annotated[int | None, "machines over which a single run is distributed"] = None
    max_array: Annotated[int, "maximum tasks in a sweep's array, if the cluster allows them"] = 1000
    at_once: Annotated[int | None, "maximum array tasks that run concurrently"] = None

    def __post_init__(self) -> None:
        for name in ("ranks", "hosts", "max_array", "at_once"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{format_flag(name)} must be at least 1, not {value}")
        for directive in self.sbatch:
            if not directive.startswith("--"):
                raise InputError(
                    f"--sbatch takes a long option such as --qos=long, not {directive!r}"
                )


class Script(NamedTuple):
    text: str
    directives: list[str]  # The `sbatch` options in the text's `#SBATCH` lines.


def get_default_launcher() -> str:
    """Prefer the `mpirun` that the `mpich` package installs beside the interpreter."""
    launcher = Path(sys.executable).with_name("mpirun")
    return shlex.quote(str(launcher)) if launcher.exists() else "mpirun"


def create_run_script(
    slurm: SlurmSettings,
    job_name: str,
    rank_count: int,
    arguments: Sequence[str],
    output_directory: Path,
) -> Script:
    """One MPI job. Its log is beside `output_directory`, because that must start empty."""
    launcher = [*shlex.split(slurm.launcher or get_default_launcher()), "-n", str(rank_count)]
    log = f"{_escape_log_path(output_directory)}.log"
    body = [
        "# Without this, srun leaves the other ranks waiting for one that has died.",
        "export SLURM_KILL_BAD_EXIT=1",
        "# A requeued job resumes from its last finished epoch.",
        _format_exec([*launcher, *PROGRAM], [*arguments, f"--out={output_directory}", "--resume"]),
    ]
    options = {"ntasks": rank_count, "nodes": slurm.hosts, "output": log}
    return _create_script(slurm, job_name, options, body)


def create_array_script(
    slurm: SlurmSettings,
    job_name: str,
    arguments: Sequence[str],
    shards: Sequence[int],
    shard_count: int,
    log_directory: Path,
) -> Script:
    array = ",".join(_format_ranges(shards)) + (f"%{slurm.at_once}" if slurm.at_once else "")
    command = _format_exec([*PROGRAM, "sweep"], [*arguments, "--jobs=1"])
    command += f' \\\n    --share="$SLURM_ARRAY_TASK_ID/{shard_count}"'
    log = f"{_escape_log_path(log_directory)}/%A_%a.log"
    body = ["# Each task executes the pending runs of its shard.", command]
    return _create_script(slurm, job_name, {"ntasks": 1, "array": array, "output": log}, body)


def create_gather_script(
    slurm: SlurmSettings, job_name: str, arguments: Sequence[str], log_directory: Path
) -> Script:
    log = f"{_escape_log_path(log_directory)}/%j_gather.log"
    body = [
        "# Tables and figures. Submit it with --dependency=afterany:ARRAY_JOB_ID.",
        _format_exec([*PROGRAM, "sweep"], [*arguments, "--gather"]),
    ]
    return _create_script(slurm, job_name, {"ntasks": 1, "output": log}, body)


def format_arguments(options: Mapping[str, object]) -> Iterator[str]:
    """Convert options to command-line arguments. With `=`, a value may start with a dash."""
    for name, value in options.items():
        if isinstance(value, bool):
            yield format_flag(name if value else f"no_{name}")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            yield from (f"{format_flag(name)}={item}" for item in items)


def _create_script(
    slurm: SlurmSettings, job_name: str, job_options: Mapping[str, object], body: Sequence[str]
) -> Script:
    options = {
        "job-name": job_name,
        "partition": slurm.partition,
        "account": slurm.account,
        "time": slurm.time,
        "mem-per-cpu": slurm.memory,
        **job_options,
        "open-mode": "append",
    }
    directives = [f"--{key}={value}" for key, value in options.items() if value is not None]
    directives += ["--requeue", *slurm.sbatch]
    lines = [
        # `module` may be defined only in a login shell.
        "#!/bin/bash -l" if slurm.module else "#!/bin/bash",
        *map(_format_directive, directives),
        "set -e",
        *(f"module load {shlex.quote(module)}" for module in slurm.module),
        f"cd {shlex.quote(str(Path.cwd()))}",
        *body,
    ]
    return Script("\n".join(lines) + "\n", directives)


def _format_directive(directive: str) -> str:
    """`sbatch` parses quotes like a shell, except that a backslash also escapes inside them."""
    if not directive.isprintable():
        raise InputError(f"a Slurm directive must be one line of plain text, not {directive!r}")
    return "#SBATCH " + _quote_argument(directive.replace("\\", "\\\\"))


def _quote_argument(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return shlex.quote(flag) + (equals and "=" + shlex.quote(value))


def _format_exec(command: Sequence[str], arguments: Sequence[str]) -> str:
    return " \\\n    ".join([f"exec {shlex.join(command)}", *map(_quote_argument, arguments)])


def _escape_log_path(path: Path) -> str:
    """Slurm expands patterns such as `%j` in the path of a log."""
    return str(path).replace("%", "%%")


def _format_ranges(numbers: Sequence[int]) -> Iterator[str]:
    for _, group in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        yield f"{first}-{rest[-1]}" if rest else str(first)
