"""Rank 0's part of a run: it keeps, stores and summarises the epochs' results."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from launch.output.result import EpochResult, Result
from launch.output.traffic_totals import compute_raw_bytes
from launch.simulation.collection import account_for_empty_epoch, merge_ranks
from launch.simulation.distribution import RankInput
from launch.simulation.epoch import EpochStart, RankOutput
from launch.simulation.evaluation import select_truths
from launch.simulation.plan import Plan
from launch.simulation.summary import summarise_run
from protocol.requests import Arrays

if TYPE_CHECKING:
    from launch.output.checkpoint import CheckpointStore


class Coordinator:
    """`store` is None if the run is not stored. `cleanup` releases the store's lock."""

    def __init__(
        self, plan: Plan, rank_count: int, store: CheckpointStore | None, cleanup: ExitStack
    ) -> None:
        self._plan, self._rank_count, self._store, self._cleanup = plan, rank_count, store, cleanup
        self._epochs: list[EpochResult] = []
        self._truths: list[dict[int, np.ndarray]] = []
        self._raw_bytes = 0
        self._start_time = time.perf_counter()

    @property
    def states(self) -> Mapping[int, Arrays]:
        """What each node's method carries over from the last epoch."""
        return self._epochs[-1].states if self._epochs else {}

    def begin_epoch(self, rank_input: RankInput) -> EpochStart | None:
        """Return None if the epoch has a checkpoint."""
        store, epochs = self._store, self._epochs
        if store and not epochs:  # After the first epoch's validation: bad input leaves no files.
            self._cleanup.enter_context(store.open())
        self._truths.append(select_truths(rank_input.node_inputs))
        if signature := rank_input.signature:
            gap_count = sum(int(np.isnan(truth).sum()) for truth in self._truths[-1].values())
            sample_count = len(rank_input.node_inputs) * math.prod(signature.shape) - gap_count
            self._raw_bytes += compute_raw_bytes(sample_count, signature.is_complex)
        if store and (checkpoint := store.load_epoch(len(epochs))):
            epochs.append(checkpoint)
            return None
        return self._get_epoch_start()

    def end_epoch(
        self, rank_input: RankInput, start: EpochStart, outputs: Sequence[RankOutput]
    ) -> None:
        """`outputs` has an item for each rank, or none if all nodes are relays."""
        if outputs:
            result = merge_ranks(rank_input, start, outputs)
        else:
            result = account_for_empty_epoch(self._plan, start)
        if self._store:
            self._store.save_epoch(len(self._epochs), result)
        if self._epochs:
            self._epochs[-1].states = {}  # Frees them.
        self._epochs.append(result)

    def finish_run(self) -> Result:
        seconds = time.perf_counter() - self._start_time
        result = summarise_run(
            self._plan, self._epochs, self._truths, self._raw_bytes, self._rank_count, seconds
        )
        if self._store:
            self._store.save_result(result, self._plan.source)
        return result

    def _get_epoch_start(self) -> EpochStart:
        plan, epochs, battery = self._plan, self._epochs, self._plan.settings.mote.battery
        # An epoch in which no node ran counts as one iteration, so that crashed nodes can restart.
        iterations = sum(len(epoch.history) or 1 for epoch in epochs)
        last = epochs[-1] if epochs else EpochResult()
        charges = [
            math.inf if r.remaining_joules is None else r.remaining_joules for r in last.activity
        ]
        if battery and not charges:
            mains_node = plan.energy_model.mains_node
            charges = [math.inf if n == mains_node else battery for n in range(plan.network.size)]
        return EpochStart(
            len(epochs), iterations, last.end_seconds, tuple(charges if battery else ())
        )
