"""The communicator of an MPI job. This is the only module that imports mpi4py."""

import fcntl
import os
import pickle
import stat
import sys
import termios
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import mpi4py

from protocol.transport.communicator import Communicator
from protocol.transport.environment import get_launched_size, get_launcher_rank
from topology.errors import ValidationError

# MPICH aborts as it starts under Open MPI's launcher, so that mistake must be caught before.
mpi4py.rc(initialize=False, finalize=True)
from mpi4py import MPI  # noqa: E402

# Ranks often outnumber cores, so a waiting rank sleeps between polls. The interval, in seconds,
# grows slowly, because sleeping too long delays the rank's neighbours as well.
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL, POLL_BACKOFF = 1e-4, 4e-3, 1.15
# MPI libraries before 4.0 count elements in a C int.
MAX_COUNT = 2**30
# A launcher that has not read a rank's output after this long does not delay its abort further.
DRAIN_TIMEOUT_SECONDS = 30


def _wait_until(is_ready: Callable[[], bool]) -> None:
    interval = MIN_POLL_INTERVAL
    # One probe may only advance MPI's progress engine, and the next one find the message.
    while not (is_ready() or is_ready()):
        time.sleep(interval)
        interval = min(interval * POLL_BACKOFF, MAX_POLL_INTERVAL)


def _drain_output() -> None:
    """Flush standard output and error, and wait until the launcher has read them from its pipes."""
    deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
    for stream in sys.stderr, sys.stdout:
        with suppress(OSError, ValueError):  # The stream may be closed.
            stream.flush()
    pipes = [number for number in (1, 2) if stat.S_ISFIFO(os.fstat(number).st_mode)]

    def has_unread_bytes(pipe: int) -> bool:
        return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))

    _wait_until(lambda: not any(map(has_unread_bytes, pipes)) or time.monotonic() > deadline)


def _describe_buffer(data: bytes | bytearray) -> Any:
    """Return a buffer specification whose element count is at most `MAX_COUNT`."""
    if len(data) <= MAX_COUNT:
        return data
    offsets = range(0, len(data), MAX_COUNT)
    lengths = [min(MAX_COUNT, len(data) - offset) for offset in offsets]
    return data, 1, MPI.BYTE.Create_hindexed(lengths, offsets).Commit()


class MpiCommunicator(Communicator):
    def __init__(self) -> None:
        library = MPI.get_vendor()[0]
        if {"OMPI_COMM_WORLD_SIZE", "PRTE_LAUNCHED"} & os.environ.keys() and library == "MPICH":
            raise ValidationError(
                "the launcher is Open MPI's, but the library is MPICH; use MPICH's mpirun, "
                "or set MPI4PY_LIBMPI=libmpi.so.40 (see the doctor command)"
            )
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_FUNNELED)
        self._comm = MPI.COMM_WORLD
        self.rank, self.size = self._comm.rank, self._comm.size
        if get_launched_size() not in (None, self.size) or get_launcher_rank() >= self.size:
            hint = "add --mpi=pmi2 to srun, or " if "SLURM_STEP_ID" in os.environ else ""
            raise ValidationError(
                f"the launcher started {get_launched_size() or 'several'} processes, but "
                f"{library} sees {self.size}; {hint}use the mpirun that belongs to it "
                "(see the doctor command)"
            )

    def reduce_any(self, flag: bool) -> bool:
        flags = bytearray([flag])
        _wait_until(self._comm.Iallreduce(MPI.IN_PLACE, flags, MPI.MAX).Test)
        return bool(flags[0])

    def broadcast[T](self, value: T) -> T:
        data = b"" if self.rank else pickle.dumps(value)
        chunks = [self._comm.bcast(data[part]) for part in self._agree_on_chunks(len(data))]
        return pickle.loads(b"".join(chunks))

    def scatter[T](self, values: Sequence[T]) -> T:
        shards = [] if self.rank else [pickle.dumps(value) for value in values]
        parts = self._agree_on_chunks(max(map(len, shards), default=0))
        return pickle.loads(b"".join(self._comm.scatter([s[p] for s in shards]) for p in parts))

    def gather[T](self, value: T) -> list[T]:
        data = pickle.dumps(value)
        chunks = [self._comm.gather(data[part]) or [] for part in self._agree_on_chunks(len(data))]
        return [pickle.loads(b"".join(shard)) for shard in zip(*chunks, strict=True)]

    def abort(self, status: int) -> NoReturn:
        try:
            # MPICH's launcher exits on the abort request, and discards output that it has not read.
            _drain_output()
        finally:
            self._comm.Abort(status)
            os._exit(status)  # MPICH's `MPI_Abort` may return before the launcher kills this rank.

    def exchange_messages(
        self, sends: Sequence[tuple[int, int, bytes]], sources: Sequence[int]
    ) -> list[tuple[int, bytes]]:
        comm, status = self._comm, MPI.Status()
        requests = [comm.Isend(_describe_buffer(data), rank, tag) for rank, tag, data in sends]
        received: list[tuple[int, bytearray]] = []

        def receive_messages() -> bool:
            for source in sources[len(received) :]:
                if not comm.Iprobe(source, MPI.ANY_TAG, status):
                    return False
                buffer = bytearray(status.Get_elements(MPI.BYTE))
                received.append((status.tag, buffer))
                requests.append(comm.Irecv(_describe_buffer(buffer), source, status.tag))
            return MPI.Request.Testall(requests)

        _wait_until(receive_messages)
        return [(tag, bytes(buffer)) for tag, buffer in received]

    def _agree_on_chunks(self, length: int) -> list[slice]:
        """Return slices that cover the longest `length` of any rank, `MAX_COUNT` bytes in all.

        The ranks synchronize here without the busy waiting that MPI's blocking collectives do.
        """
        longest, step = array("q", [length]), MAX_COUNT // self.size
        _wait_until(self._comm.Iallreduce(MPI.IN_PLACE, longest, MPI.MAX).Test)
        return [slice(start, start + step) for start in range(0, longest[0], step)]
