"""Simulated time and energy of a run, epoch by epoch. Only rank 0 imports this module."""

import math
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import fmean

from launch.formatting import format_duration
from launch.output.result import EpochResult, Result
from launch.simulation.epoch import EpochStart
from launch.simulation.plan import Plan
from protocol.channel.tsch import TschSchedule
from protocol.monitoring.capture import PCAP_HEADER, EpochCapture
from protocol.monitoring.energy import ActivityRow
from protocol.monitoring.hop_log import HopLog
from protocol.monitoring.timeline import Computation, simulate_timeline
from protocol.runtime.epoch import EpochRecord
from protocol.runtime.job import NodeResult, StopReason

_get_schedule = lru_cache(1)(TschSchedule)


class EpochAccounting:
    """Schedules an epoch's frames and drains the batteries.

    A node whose battery is empty before it has its answer loses its result in `record`.
    """

    def __init__(self, plan: Plan, start: EpochStart, record: EpochRecord) -> None:
        self._plan, self._start, self._record = plan, start, record
        self._log, settings = record.get_observer(HopLog), plan.settings
        self._schedule = _get_schedule(
            plan.network.neighbours, settings.tsch.radio_channels, plan.network.interferers
        )
        self._is_synchronous = settings.network.mode == "decentralized"
        self._timeline = simulate_timeline(
            self._log,
            self._schedule,
            self._list_computations(),
            plan.create_link_model(start.epoch).is_awake if plan.has_rounds else None,
        )
        self._activity = list(map(self._create_row, range(plan.network.size)))
        if start.remaining_joules:
            self._activity = list(self._drain_batteries(start.remaining_joules))
            self._discard_results()

    def complete_result(self, result: EpochResult) -> EpochResult:
        """Add the activity, the times and any capture to `result`."""
        settings, start, starts = self._plan.settings, self._start, self._timeline.iteration_starts
        duration = max(row.finish_seconds for row in self._activity)
        result.activity = self._activity
        result.end_seconds = start.seconds + max(duration, self._plan.energy_model.cycle_seconds)
        for index, row in enumerate(result.history, 1):
            row["seconds"] = self._to_seconds(starts[index]) if index in starts else duration
        if self._log.keeps_payloads:
            capture = EpochCapture(
                start.epoch, start.seconds, self._log, self._timeline, settings.radio
            )
            if settings.tsch.capture:
                result.messages = capture.list_messages()
                result.pcap_records = b64encode(capture.encode_frames(self._schedule)).decode()
            if settings.network.trace and settings.tsch.trace_time == "simulated":
                result.spans = list(capture.list_spans())
        return result

    def _list_computations(self) -> dict[int, list[Computation]]:
        """An iteration's operations precede its rounds; in a routed mode, all follow the uplink."""
        computations = defaultdict(list)
        for node, result in sorted(self._record.node_results.items()):
            slots_per_operation = (
                self._plan.energy_model.seconds_per_operation[node]
                / self._plan.settings.radio.slot_seconds
            )
            last_round = self._log.last_rounds.get(node, 0)
            first_rounds = dict(enumerate([0, *result.rounds] if self._is_synchronous else []))
            for iteration, operations in enumerate(result.operations):
                slot_count = math.ceil((operations or 0) * slots_per_operation)
                round_index = min(first_rounds.get(iteration, last_round), last_round)
                computations[round_index].append(Computation(node, iteration, slot_count))
        return computations

    def _create_row(self, node: int) -> ActivityRow:
        result = self._record.node_results.get(node, NodeResult())
        seconds = self._to_seconds(self._timeline.finish_slots[node])
        return ActivityRow(
            self._start.epoch,
            node,
            seconds,
            self._timeline.idle_slots[node],
            None if None in result.operations else float(sum(filter(None, result.operations))),
            seconds if result.stop_reason == StopReason.CRASHED else None,
        )

    def _drain_batteries(self, charges: Sequence[float]) -> Iterator[ActivityRow]:
        """A node's power is taken as constant until it finishes, and as the baseline after."""
        model, epochs = self._plan.energy_model, range(self._start.epoch, self._start.epoch + 1)
        costs = model.compute_costs(self._record.radio, self._activity, epochs)
        energies, uptimes = costs.joules[0].tolist(), costs.powered_seconds[0].tolist()
        for row, charge, joules, uptime in zip(
            self._activity, charges, energies, uptimes, strict=True
        ):
            if row.node == model.mains_node:
                yield row
                continue
            stop = row.stop_seconds
            if stop is None and joules >= charge:
                active_joules = joules - model.baseline_watts * (uptime - row.finish_seconds)
                if charge <= active_joules:
                    stop = row.finish_seconds * charge / active_joules if charge else 0.0
                else:
                    stop = row.finish_seconds + (charge - active_joules) / model.baseline_watts
            yield row._replace(stop_seconds=stop, remaining_joules=max(charge - joules, 0.0))

    def _discard_results(self) -> None:
        results, sink = self._record.node_results, self._plan.sink
        is_sink_lost = sink is not None and not self._activity[sink].has_finished
        for node, result in results.items():
            if not self._activity[node].has_finished:
                result.arrays, result.stop_reason = None, StopReason.CRASHED
            elif is_sink_lost:
                result.arrays, result.stop_reason = None, StopReason.NO_FUSION_CENTRE

    def _to_seconds(self, slot: int) -> float:
        return round(slot * self._plan.settings.radio.slot_seconds, 6)


def add_time_and_energy(result: Result, plan: Plan, epochs: Sequence[EpochResult]) -> None:
    """Add the activity and any capture to `result`, and latency and lifetime to its summary."""
    model = plan.energy_model
    result.activity = [row for epoch in epochs for row in epoch.activity]
    if plan.settings.tsch.capture:
        result.messages = [row for epoch in epochs for row in epoch.messages]
        result.pcap = PCAP_HEADER + b"".join(b64decode(epoch.pcap_records) for epoch in epochs)
    costs = model.compute_costs(result.radio, result.activity, range(len(epochs)))
    outlook = model.compute_outlook(costs)
    latencies = [
        max(seconds)
        for epoch in epochs
        if epoch.history
        and (seconds := [row.finish_seconds for row in epoch.activity if row.has_finished])
    ]
    deaths: dict[int, float] = {}
    for epoch, start in zip(epochs, [0.0, *(e.end_seconds for e in epochs)], strict=False):
        for row in epoch.activity:
            if row.remaining_joules == 0 and row.stop_seconds is not None:
                deaths.setdefault(row.node, start + row.stop_seconds)
    remaining = {row.node: row.remaining_joules for row in result.activity}
    for node, joules in enumerate(costs.joules.sum(0).tolist()):
        result.node_table[node] |= {
            "joules": joules,
            "remaining_joules": remaining.get(node),
            "death_seconds": deaths.get(node),
        }
        if names := plan.network.names:
            result.node_table[node]["name"] = names[node]
    first_death = min(deaths.values(), default=None)
    result.summary |= {
        "latency_seconds": round(fmean(latencies), 6) if latencies else None,
        "period_seconds": model.period_seconds,
        "overload_factor": outlook.overload_factor,
        "busiest_joules": outlook.busiest_joules,
        "lifetime_seconds": (
            None if outlook.overload_factor else first_death or outlook.lifetime_seconds
        ),
        "first_death_seconds": first_death,
        "computing_is_costed": bool(result.activity)
        and all(row.operations is not None for row in result.activity),
    }
    if outlook.overload_factor:
        result.summary["warnings"].append(
            f"the network cannot keep up: an epoch takes {outlook.overload_factor:.3g} times the "
            f"period of {format_duration(model.cycle_seconds)}, so there is no lifetime"
        )
