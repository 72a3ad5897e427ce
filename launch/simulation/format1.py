"""Verify the input of a format-1 run directory, which has no input digest, before resuming it."""

import json
from pathlib import Path

import numpy as np

from launch.errors import InputError, run_on_root
from launch.output.checkpoint import INPUT_CHANGED
from launch.output.run_directory import PROGRESS_DIRECTORY, is_complete, load
from launch.simulation.distribution import distribute_epoch
from launch.simulation.plan import Plan
from launch.sources.base import select_arrays
from protocol.transport.communicator import Communicator


def verify_input(plan: Plan, directory: Path, communicator: Communicator) -> None:
    """Raise `InputError` on every rank if the stored data contradicts the current input."""
    if communicator.broadcast(is_complete(directory)):
        run_on_root(communicator, lambda: _verify_finished_run(plan, directory))
        return
    paths = communicator.broadcast(sorted((directory / PROGRESS_DIRECTORY).glob("epoch_*.json")))
    for epoch, path in enumerate(paths):
        _verify_checkpoint(plan, epoch, path, communicator)


def _verify_finished_run(plan: Plan, directory: Path) -> None:
    """Compare the graph, the epoch count and the truth. Measurements were not stored."""
    stored, neighbours = load(directory), plan.network.neighbours
    truths = list(map(plan.get_truths, range(plan.epochs)))
    is_equal = (stored.network.neighbours, len(stored.nodes)) == (neighbours, plan.epochs)
    if is_equal and any(truths):
        truth = plan.source.assemble(truths, neighbours, select_arrays(stored.nodes, "origin"))
        is_equal = _is_close(stored.signals.get("truth", np.empty(0)), truth)
    if not is_equal:
        raise InputError(INPUT_CHANGED.format(directory))


def _verify_checkpoint(plan: Plan, epoch: int, path: Path, communicator: Communicator) -> None:
    """Compare the norm of each node's `y` with the checkpoint's `fingerprint`."""
    norms = []
    if epoch < plan.epochs:
        rank_input = distribute_epoch(plan, epoch, communicator)
        norms = [np.linalg.norm(rank_input.measurements[node].y) for node in rank_input.operators]
    gathered_norms = communicator.gather(norms)

    def compare_norms() -> None:
        stored_norms = np.array(json.loads(path.read_text()).get("fingerprint", []))
        if not _is_close(stored_norms, np.concatenate(gathered_norms)):
            raise InputError(INPUT_CHANGED.format(path.parent.parent))

    run_on_root(communicator, compare_norms)


def _is_close(stored: np.ndarray, current: np.ndarray) -> bool:
    return stored.shape == current.shape and np.allclose(
        stored, current, rtol=1e-9, atol=0, equal_nan=True
    )
