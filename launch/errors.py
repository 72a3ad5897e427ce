"""The errors of a run, and their propagation: a failure on one rank must not block the others."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from protocol.transport.communicator import Communicator
from topology.errors import ValidationError


class InputError(ValueError):
    """Invalid input or an unusable file."""

    exit_status = 2
    errno: int | None = None  # That of the `OSError` that caused it, if any.


class RunError(RuntimeError):
    """The run produced no result."""

    exit_status = 1


def convert_to_input_error(error: ValidationError | OSError | MemoryError) -> InputError:
    message = str(error)
    if isinstance(error, MemoryError):
        message = "out of memory; use a smaller --block or --window, or raise the memory limit"
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    input_error = InputError(message)
    input_error.errno = getattr(error, "errno", None)
    return input_error


def run_on_all_ranks[T](communicator: Communicator, function: Callable[[], T]) -> T:
    """Call `function` collectively. If it fails on any rank, all raise the lowest rank's error.

    Only `InputError`, `RunError` and the errors of `convert_to_input_error` are propagated. Any
    other exception is a programming error, which `abort_on_exception` reports with its traceback.
    """
    local_error: InputError | RunError | None = None
    try:
        result = function()
    except (InputError, RunError) as error:
        local_error = error
    except (ValidationError, OSError, MemoryError) as error:
        local_error = convert_to_input_error(error)
    if communicator.reduce_any(local_error is not None):
        first_error = next(filter(None, communicator.gather(local_error)), None)
        raise cast(Exception, communicator.broadcast(first_error))
    return result


def run_on_root[T](communicator: Communicator, function: Callable[[], T]) -> T | None:
    """Like `run_on_all_ranks`, but only rank 0 calls `function`; the others return None."""
    return run_on_all_ranks(communicator, lambda: function() if communicator.rank == 0 else None)


def broadcast_from_root[T](communicator: Communicator, function: Callable[[], T]) -> T:
    """Like `run_on_root`, but every rank returns the result."""
    return cast(T, communicator.broadcast(run_on_root(communicator, function)))


def report_error(error: Exception) -> None:
    print(f"dcsnet: {error}", file=sys.stderr, flush=True)


@contextmanager
def abort_on_local_error(communicator: Communicator) -> Iterator[None]:
    """Abort the MPI job on an error in a block in which other ranks await this one's messages."""
    try:
        yield
    except (InputError, RunError) as error:
        if communicator.size == 1:
            raise
        report_error(error)
        communicator.abort(error.exit_status)


@contextmanager
def abort_on_exception(communicator: Communicator) -> Iterator[None]:
    """Abort the MPI job on an exception or exit that was not propagated to the other ranks."""
    try:
        yield
    except InputError, RunError:
        raise
    except (ValidationError, MemoryError) as error:
        if communicator.size == 1:
            raise convert_to_input_error(error) from error
        report_error(convert_to_input_error(error))
        communicator.abort(InputError.exit_status)
    except BaseException as error:
        if communicator.size == 1:
            raise
        if isinstance(error, KeyboardInterrupt):
            communicator.abort(130)
        import traceback

        message = f"rank {communicator.rank} failed:\n{traceback.format_exc()}"
        print(message, file=sys.stderr, flush=True)
        communicator.abort(1)
