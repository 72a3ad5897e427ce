"""The command line. It imports little, so that `--help` and option errors are fast."""

import atexit
import gc
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence
from types import SimpleNamespace

from launch.commands import COMMANDS, HELP_FLAGS
from launch.errors import (
    InputError,
    RunError,
    abort_on_exception,
    broadcast_from_root,
    convert_to_input_error,
    report_error,
)
from launch.options import suggest_name
from protocol.transport.communicator import Communicator
from protocol.transport.environment import get_launcher_rank
from protocol.transport.launcher import create_communicator
from topology.errors import ValidationError

SIMULATING_COMMANDS = ("run", "compare", "sweep")
THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Allocations between garbage collections. Imports create many objects and little garbage.
GC_THRESHOLD = 50_000
# A launcher ends all processes when one exits, so the others wait while the first prints.
ERROR_EXIT_DELAY_SECONDS = 10


def main(argv: Sequence[str] | None = None) -> int:
    # Set before NumPy loads. The matrices are small and ranks share cores, so threads are slower.
    if not any(name in os.environ for name in THREAD_LIMIT_VARIABLES):
        os.environ.update(dict.fromkeys(THREAD_LIMIT_VARIABLES, "1"))
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not cover a channel's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = list(sys.argv[1:] if argv is None else argv)
    name = argv.pop(0) if argv and not argv[0].startswith("-") else "run"
    try:
        communicator = create_communicator()
    except ValidationError as error:
        if get_launcher_rank() > 0:
            time.sleep(ERROR_EXIT_DELAY_SECONDS)
            return 2
        if name in SIMULATING_COMMANDS and HELP_FLAGS.isdisjoint(argv):
            report_error(error)
            return 2
        # The launcher's variables may only be inherited, as in an interactive Slurm step.
        communicator = Communicator()
    try:
        with abort_on_exception(communicator):
            return _dispatch_command(name, argv, communicator)
    except (InputError, RunError) as error:
        if communicator.rank == 0:
            report_error(error)
        communicator.broadcast(None)  # No rank exits before rank 0 has printed.
        return error.exit_status
    except KeyboardInterrupt:
        print("\ndcsnet: interrupted", file=sys.stderr)
        return 130


def _dispatch_command(name: str, argv: list[str], communicator: Communicator) -> int:
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; {suggest_name(name, COMMANDS)}")
    command = importlib.import_module(f"launch.commands.{name}")

    def parse_on_root() -> SimpleNamespace | None:
        from launch.commands.parser import parse_arguments

        return parse_arguments(name, command, argv)

    arguments = broadcast_from_root(communicator, parse_on_root)
    if arguments is None:
        return 0
    if communicator.size > 1:
        return command.main(arguments, communicator)
    try:
        return command.main(arguments, communicator)
    except OSError as error:
        raise convert_to_input_error(error) from error
