"""What the process's environment says about its launcher."""

import os
from pathlib import Path

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID")
# Set by `mpirun -pmi-port` and `prterun`, which export a rank but no size.
SIZELESS_LAUNCHER_VARIABLES = ("PMI_PORT", "PMIX_RANK")
SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_MEMORY_BYTES = 256e6


def get_launched_size() -> int | None:
    """Return the launcher's process count: 1 without a launcher, None if it exports no size."""
    default = None if any(name in os.environ for name in SIZELESS_LAUNCHER_VARIABLES) else 1
    return next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), default)


def get_launcher_rank() -> int:
    """Return this process's rank according to the launcher; 0 without a launcher."""
    return next((int(os.environ[name]) for name in RANK_VARIABLES if name in os.environ), 0)


def is_shared_memory_small() -> bool:
    """MPICH's default transport crashes on the 64 MB that containers get by default."""
    if not SHARED_MEMORY.exists():
        return False
    file_system = os.statvfs(SHARED_MEMORY)  # `shutil` would cost every rank its compressors.
    return file_system.f_blocks * file_system.f_frsize < MIN_SHARED_MEMORY_BYTES
