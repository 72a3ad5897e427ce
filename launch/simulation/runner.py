"""The epoch loop of a run."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, cast

from launch.errors import broadcast_from_root, run_on_root
from launch.simulation.distribution import distribute_epoch
from launch.simulation.epoch import ProgressCallback, solve_epoch
from launch.simulation.input_digest import compute_input_digest
from launch.simulation.plan import Plan
from protocol.transport.communicator import Communicator

if TYPE_CHECKING:  # Only rank 0 imports these modules.
    from launch.output.checkpoint import CheckpointStore
    from launch.output.result import Result
    from launch.simulation.coordinator import Coordinator


def simulate(
    plan: Plan,
    communicator: Communicator,
    *,
    output_directory: Path | None = None,
    always_store: bool = False,
    resume: bool = False,
    on_progress: ProgressCallback = lambda epoch, iteration: None,
) -> Result | None:
    """Collectively run all epochs, and return the result on rank 0.

    The run is stored in `output_directory`; without one, in a new directory if `always_store`.
    """
    store = None
    if output_directory or always_store:
        store = _create_store(plan, communicator, output_directory, resume)
        stored_result = run_on_root(communicator, lambda: store.load_result() if store else None)
        if communicator.reduce_any(stored_result is not None):
            return stored_result

    def create_coordinator() -> Coordinator:
        from launch.simulation.coordinator import Coordinator

        return Coordinator(plan, communicator.size, store, cleanup)

    def run_epoch(epoch: int) -> None:
        """Returning frees the epoch's matrices before the next epoch's are drawn."""
        rank_input = distribute_epoch(plan, epoch, communicator)
        if start := broadcast_from_root(communicator, lambda: coordinator.begin_epoch(rank_input)):
            states = coordinator.states if coordinator else {}
            outputs = solve_epoch(rank_input, start, states, communicator, on_progress)
            run_on_root(communicator, lambda: coordinator.end_epoch(rank_input, start, outputs))

    with ExitStack() as cleanup:
        coordinator = cast("Coordinator", run_on_root(communicator, create_coordinator))
        for epoch in range(plan.epochs):
            run_epoch(epoch)
        return run_on_root(communicator, lambda: coordinator.finish_run())


def _create_store(
    plan: Plan, communicator: Communicator, directory: Path | None, resume: bool
) -> CheckpointStore | None:
    """Return the store on rank 0, once the directory is known to be empty or of the same run."""

    def create_store() -> CheckpointStore:
        from launch.output.checkpoint import CheckpointStore

        return CheckpointStore(directory, plan.settings, plan.epochs, resume)

    store = run_on_root(communicator, create_store)
    if directory and communicator.broadcast(store is not None and store.lacks_digest()):
        from launch.simulation.format1 import verify_input

        verify_input(plan, directory, communicator)
    digest = compute_input_digest(plan, communicator)
    if store:
        store.input_digest = digest
    return store
