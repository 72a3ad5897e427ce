"""Selects the communicator that matches how the process was started."""

import os

from protocol.transport.communicator import Communicator
from protocol.transport.environment import get_launched_size, is_shared_memory_small


def create_communicator() -> Communicator:
    """Return an MPI communicator under a launcher; otherwise one process, without loading MPI."""
    if get_launched_size() == 1:
        return Communicator()
    # MPICH then sleeps instead of spinning in its start-up and its blocking collectives.
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    if is_shared_memory_small():
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    from protocol.transport.mpi import MpiCommunicator

    return MpiCommunicator()
