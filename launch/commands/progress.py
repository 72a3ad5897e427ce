"""The progress line of a run."""

import math
import os
import sys
import time
from typing import Self

from protocol.transport.communicator import Communicator


class ProgressLine:
    """Overwritten twice a second on a terminal; one line a minute in a log."""

    def __init__(self, epoch_count: int, communicator: Communicator) -> None:
        self._epoch_count, self._width = epoch_count, 0
        # A launcher connects standard error to a pipe, even if the user is at a terminal.
        self._is_interactive = sys.stderr.isatty() or (
            communicator.size > 1 and "SLURM_JOB_ID" not in os.environ
        )
        self._interval = 0.5 if self._is_interactive else 60
        self._start = time.monotonic()
        self._next_update = self._start + self._interval if communicator.rank == 0 else math.inf

    def __call__(self, epoch: int, iteration: int) -> None:
        if (now := time.monotonic()) >= self._next_update:
            self._next_update = now + self._interval
            prefix = f"epoch {epoch + 1} of {self._epoch_count}, " if self._epoch_count > 1 else ""
            self._print_line(f"{prefix}iteration {iteration}, {now - self._start:.0f} s")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width and self._is_interactive:
            self._print_line("")

    def _print_line(self, line: str) -> None:
        end = "\r" if self._is_interactive else "\n"
        print(line.ljust(self._width), end=end, file=sys.stderr, flush=True)
        self._width = len(line)
