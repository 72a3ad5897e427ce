"""Run one epoch, evaluate it outside the method, and gather the outputs on rank 0."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from launch.errors import abort_on_local_error
from launch.settings import Settings
from launch.simulation.distribution import RankInput
from launch.simulation.evaluation import compute_relative_error, select_truths
from launch.simulation.fit import EstimateFit, evaluate_fit
from launch.simulation.measurement import Measurement
from launch.simulation.plan import Plan
from protocol.monitoring.hop_log import HopLog
from protocol.requests import Arrays, NodeProgram
from protocol.runtime.epoch import EpochRecord, run_epoch
from protocol.runtime.job import EpochJob
from protocol.transport.communicator import Communicator, assign_ranks, group_by_rank

type ProgressCallback = Callable[[int, int], None]  # Called with the epoch and the iteration.


class EpochStart(NamedTuple):
    """What an epoch inherits from the earlier ones."""

    epoch: int
    completed_iterations: int  # `--crash` counts through them.
    seconds: float
    remaining_joules: tuple[float, ...]  # For each node; empty without `--battery`.


class RankOutput(NamedTuple):
    """One rank's part of an epoch's result. The mappings are keyed by node."""

    record: EpochRecord
    iterate_errors: Mapping[int, list[float | None]]
    fits: Mapping[int, EstimateFit]


def solve_epoch(
    rank_input: RankInput,
    start: EpochStart,
    previous_states: Mapping[int, Arrays],
    communicator: Communicator,
    on_progress: ProgressCallback,
) -> list[RankOutput]:
    """Collectively run the epoch, and return the outputs on rank 0; none if all nodes are relays.

    `previous_states` are those of the preceding epoch, on rank 0.
    """
    plan, settings = rank_input.plan, rank_input.plan.settings
    if len(rank_input.relays) == plan.network.size:
        return []
    truths = select_truths(rank_input.node_inputs)
    if plan.solving_node is not None:
        truths = dict(_scatter_to_hosts(plan, truths, communicator))
    states = _scatter_to_hosts(plan, previous_states, communicator)
    iterate_errors: defaultdict[int, list[float | None]] = defaultdict(list)

    def create_program(node: int, arrays: Arrays) -> NodeProgram:
        state = None if node in rank_input.relays else states.get(node)
        observation = rank_input.create_observation(node, Measurement.from_arrays(arrays), state)
        return plan.method(observation, **plan.params)

    def evaluate_iterate(node: int, iteration: int, estimate: np.ndarray) -> None:
        on_progress(rank_input.epoch, iteration)
        if (truth := truths.get(node)) is not None:
            iterate_errors[node].append(
                compute_relative_error(truth, estimate.reshape(truth.shape))
            )

    empty = [node for node, joules in enumerate(start.remaining_joules) if joules == 0]
    meter = None
    # A relay's rank does not see routed messages, so those modes drain batteries after the epoch.
    if start.remaining_joules and settings.network.mode in ("decentralized", "isolated"):
        from protocol.monitoring.battery import BatteryMeter

        link_model = plan.create_link_model(start.epoch)
        meter = BatteryMeter(plan.energy_model, link_model, start.remaining_joules)
    job = EpochJob(
        measurements={node: value.to_arrays() for node, value in rank_input.measurements.items()},
        create_program=create_program,
        tolerance=plan.tolerance,
        max_iterations=plan.max_iterations,
        on_iterate=evaluate_iterate,
        noise_stds=rank_input.noise_stds,
        relays=rank_input.relays,
        epoch=rank_input.epoch,
        seed=settings.sensing.seed,
        crashes=settings.network.get_crashes(start.completed_iterations) | dict.fromkeys(empty, 0),
        consensus=plan.consensus,
        link_model=plan.link_model,
        observers=[create_hop_log(settings)],
        battery_meter=meter,
    )
    with abort_on_local_error(communicator):
        record = run_epoch(job, plan.network, settings.network, communicator)
    fits = {}
    for node, operator in rank_input.operators.items():
        if (result := record.node_results.get(node)) and result.arrays:
            estimate = result.arrays["estimate"].reshape(operator.shape)
            result.arrays = {**result.arrays, "estimate": estimate}
            if origin := rank_input.measurements[node].origin:
                result.arrays["origin"] = np.array(origin)
            fits[node] = evaluate_fit(rank_input, node, result.arrays)
            result.arrays.update(fits[node].calibration)
    return communicator.gather(RankOutput(record, iterate_errors, fits))


def create_hop_log(settings: Settings) -> HopLog:
    keeps_payloads = settings.tsch.capture or settings.tsch.trace_time == "simulated"
    return HopLog(settings.radio.frame_payload, keeps_payloads)


def _scatter_to_hosts[T](
    plan: Plan, values: Mapping[int, T], communicator: Communicator
) -> Mapping[int, T]:
    """Send each node's value from rank 0 to the rank that runs the node's method."""
    if plan.solving_node is None:
        return communicator.scatter(group_by_rank(values, plan.network.size, communicator))
    host = assign_ranks(plan.network.size, communicator.size)[plan.solving_node]
    return communicator.scatter([values if r == host else {} for r in range(communicator.size)])
