"""The input of one epoch, and its result for each node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from protocol.channel.base import LinkModel
from protocol.channel.lifecycle import Lifecycle
from protocol.consensus.base import Consensus
from protocol.monitoring.base import MessageObserver
from protocol.requests import Arrays, NodeProgram

if TYPE_CHECKING:
    from protocol.monitoring.battery import BatteryMeter


class StopReason(StrEnum):
    """Why a node stopped, in order of precedence: a run reports the first that any node had."""

    DIVERGED = "diverged"
    NO_FUSION_CENTRE = "no-fusion-centre"
    BUDGET = "budget"  # Communication ended at `--budget`, and the node finished by itself.
    MAX_ITERATIONS = "max-iterations"
    FINISHED = "finished"  # The method returned.
    CONVERGED = "converged"
    CRASHED = "crashed"


@dataclass(frozen=True, eq=False, kw_only=True)
class EpochJob:
    """One rank's part of an epoch.

    Attributes:
        measurements: The named arrays of each node on this rank. In fusion mode they are sent.
        create_program: Returns the method's generator for a node and its arrays.
        on_iterate: Called with (node, iteration, estimate) on the rank that runs the method.
            Iterations count from 1.
        noise_stds: The noise in each node's `y`, which sets the step at which `y` is sent.
        relays: Nodes, on any rank, without a signal. They run the method at zero weight.
        crashes: The iteration of this epoch at which a node stops; 0 or less if it did before.
        consensus, link_model: The classes to use; by default the built-ins that the settings name.
        observers: Notified of messages, in addition to the traffic counter and the tracer.
        battery_meter: Stops a node of this rank at the end of the iteration that empties it.
    """

    measurements: Mapping[int, Arrays]
    create_program: Callable[[int, Arrays], NodeProgram]
    tolerance: float
    max_iterations: int
    on_iterate: Callable[[int, int, np.ndarray], None] = lambda node, iteration, estimate: None
    noise_stds: Mapping[int, float] = field(default_factory=dict)
    relays: frozenset[int] = frozenset()
    epoch: int = 0
    seed: int = 0
    crashes: Mapping[int, int] = field(default_factory=dict)
    consensus: type[Consensus] | None = None
    link_model: type[LinkModel] | None = None
    observers: Sequence[MessageObserver] = ()
    battery_meter: BatteryMeter | None = None

    @cached_property
    def lifecycle(self) -> Lifecycle:
        meter = self.battery_meter
        return Lifecycle(self.crashes, meter.has_charge if meter else lambda node: True)


@dataclass(kw_only=True)
class NodeResult:
    # `estimate` and the method's details; None if the node stopped without a result.
    arrays: Arrays | None = None
    # What the method carries to the next epoch.
    state: Arrays = field(default_factory=dict)
    stop_reason: StopReason = StopReason.FINISHED
    # Why the method's last request was rejected. The node then stops as `DIVERGED`.
    error: str = ""
    iterations: int = 0
    compute_seconds: float = 0.0
    waiting_seconds: float = 0.0
    # The lowest node of this node's connected component at the end.
    root: int = 0
    dropped_neighbours: list[int] = field(default_factory=list)
    # For each iteration: rounds so far, a sample of its last means, and declared operations.
    rounds: list[int] = field(default_factory=list)
    samples: list[np.ndarray | None] = field(default_factory=list)
    operations: list[float | None] = field(default_factory=list)
