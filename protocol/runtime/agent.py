"""One node of a decentralized network: it runs a method and serves its requests over its links."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from protocol.consensus.averager import Averager
from protocol.consensus.base import Consensus
from protocol.consensus.maximum import flood_maximum
from protocol.encoding.bytestream import PayloadError
from protocol.encoding.layout import get_signature
from protocol.encoding.serializer import ArraySerializer
from protocol.messages import RoundGenerator
from protocol.peer.budget import BudgetExhaustedError
from protocol.peer.endpoint import Endpoint
from protocol.peer.retransmission import Retransmitter
from protocol.peer.termination import NEVER
from protocol.peer.timing import ProtocolTiming
from protocol.requests import Agree, Arrays, Average, Exchange, Iterate, Means, Request
from protocol.runtime.job import EpochJob, NodeResult, StopReason
from protocol.runtime.method_runner import MethodRunner
from protocol.settings import NetworkSettings

# An `Exchange` is one round, so no later message corrects its quantization error.
MIN_EXCHANGE_BITS = 8
# Values of each iteration's last mean from which the disagreement between nodes is computed.
SAMPLE_SIZE = 64


class Agent:
    def __init__(
        self,
        job: EpochJob,
        node: int,
        neighbours: tuple[int, ...],
        timing: ProtocolTiming,
        settings: NetworkSettings,
        algorithm: type[Consensus],
    ) -> None:
        self._job, self._timing, self._settings, self._algorithm = job, timing, settings, algorithm
        self._runner = MethodRunner(job, node, job.measurements[node])
        has_signal = not self._runner.is_relay
        self.endpoint = Endpoint(
            node, neighbours, timing, has_signal, settings.budget, (job.seed, job.epoch)
        )
        self._retransmitter = None if timing.is_reliable else Retransmitter(self.endpoint)
        self._averagers: dict[Hashable, Averager] = {}
        self._serializer = ArraySerializer(settings.bits and max(settings.bits, MIN_EXCHANGE_BITS))
        self._sample: np.ndarray | None = None
        self._needs_tree = algorithm.requires_spanning_tree
        # Set once a budget has ended communication. Requests are then served locally.
        self._is_offline = False
        self.iteration = 1

    @property
    def completed_iterations(self) -> int:
        return self._runner.result.iterations

    def run_reliably[T](self, generator: RoundGenerator[T]) -> RoundGenerator[T]:
        """Run `generator`, which drives this agent, with retransmission if the links need it."""
        return self._retransmitter.run_reliably(generator) if self._retransmitter else generator

    def discover_neighbours(self, may_be_incomplete: bool) -> RoundGenerator[bool]:
        """Count the nodes if some may be absent or relays; return whether any is in reach.

        `may_be_incomplete` says that some node may have stopped before this epoch.
        """
        endpoint = self.endpoint
        try:
            if not self._timing.is_reliable:
                yield from endpoint.exchange_payloads({}, heartbeat=True)
            if may_be_incomplete or self._job.relays:
                yield from self._run_election(self._runner.is_relay, may_be_incomplete)
        except BudgetExhaustedError:
            self._is_offline = True
        return bool(endpoint.live_neighbours)

    def run_iteration(self) -> RoundGenerator[StopReason | None]:
        """Serve the method's requests up to its next `Iterate`; return the reason to stop."""
        self.iteration = self.completed_iterations + 1
        response = None
        while not isinstance(request := self._runner.get_next_request(response), StopReason):
            try:
                response = yield from self._serve_request(request)
            except PayloadError as error:
                self._runner.result.error = (
                    f"node {self.endpoint.node} cannot decode a neighbour's "
                    f"{type(request).__name__}: {error}; all nodes must yield the same requests, "
                    "with arrays of the same names and shapes"
                )
                return StopReason.DIVERGED
            if isinstance(request, Iterate):
                result = self._runner.result
                result.rounds.append((self._retransmitter or self.endpoint).round_count)
                result.samples.append(self._sample)
                self._sample = None
                return response
            if isinstance(request, Average):
                response = self._finish_average(request, response)
        return request

    def stop_method(self, reason: StopReason) -> NodeResult:
        result, endpoint = self._runner.result, self.endpoint
        result.root = endpoint.membership.position.root
        result.dropped_neighbours = sorted({*endpoint.neighbours} - {*endpoint.live_neighbours})
        return self._runner.stop_method(reason)

    def _serve_request(self, request: Request) -> RoundGenerator[Any]:
        self.endpoint.begin_request()
        try:
            match request:
                case _ if self._is_offline:
                    pass
                case Average():
                    if self._needs_tree:
                        is_initiator = self.endpoint.node == 0 and self.endpoint.is_intact
                        yield from self._run_election(is_initiator, self.endpoint.is_degraded)
                    return (yield from self._get_averager(request).compute_means(request))
                case Agree():
                    return (yield from flood_maximum(self.endpoint, request.values))
                case Exchange():
                    return (yield from self._exchange_arrays(request))
                case Iterate():
                    return (yield from self._detect_termination())
        except BudgetExhaustedError:
            self._is_offline = True
        return self._serve_offline(request)

    def _serve_offline(self, request: Request) -> object:
        match request:
            case Average():
                return self._get_averager(request).compute_offline_means(request)
            case Agree():
                return request.values
            case Exchange():
                return {}
        is_last = self._runner.has_converged or self.iteration >= self._job.max_iterations
        return StopReason.BUDGET if is_last else None

    def _run_election(self, is_initiator: bool, may_be_degraded: bool) -> RoundGenerator[None]:
        """Wait for the wave to go out, the counts to return and the total to spread."""
        endpoint, timing, self._needs_tree = self.endpoint, self._timing, False
        if is_initiator:
            endpoint.membership.start_election()
        height = timing.compute_flood_rounds(False) if may_be_degraded else timing.diameter
        for index in range(3 * height + 3):
            yield from endpoint.exchange_payloads({}, heartbeat=index == 0)

    def _get_averager(self, request: Average) -> Averager:
        key = get_signature(request.values), tuple(request.steps)
        averager = None if request.once else self._averagers.get(key)
        averager = averager or Averager(request, self.endpoint, self._settings, self._algorithm)
        if not request.once:
            self._averagers[key] = averager
        return averager

    def _finish_average(self, request: Average, means: Means) -> Means:
        if means.values:
            largest = max(means.values.values(), key=np.size).ravel()
            self._sample = largest[:: max(len(largest) // SAMPLE_SIZE, 1)].copy()
        if not request.then:
            return means
        with self._runner.measure_cpu_time():
            return replace(means, result=request.then(means))

    def _exchange_arrays(self, request: Exchange) -> RoundGenerator[dict[int, Arrays]]:
        """Neighbours that have no arrays of their own share one broadcast."""
        neighbours = () if self._runner.is_relay else self.endpoint.live_neighbours
        groups: list[tuple[int, ...]] = [(n,) for n in neighbours if request.each.get(n)]
        groups.append(tuple(n for n in neighbours if request.values and not request.each.get(n)))
        messages = {group: request.get_arrays_for(group[0]) for group in groups if group}
        payloads = yield from self._serializer.serialize_in_batch(messages, request.precise)
        received = yield from self.endpoint.exchange_payloads(payloads)
        return {n: self._serializer.deserialize(n, data) for n, data in received.items()}

    def _detect_termination(self) -> RoundGenerator[StopReason | None]:
        endpoint, iteration = self.endpoint, self.iteration
        detector = endpoint.method_termination
        detector.set_converged(self._runner.has_converged and not endpoint.is_reconfiguring)
        for index in range(self._timing.diameter):
            yield from endpoint.exchange_payloads({}, heartbeat=index == 0)
            detector.update_counter(endpoint.live_neighbours, endpoint.diameter_bound)
        # On the intact graph all nodes decide together; otherwise the deadline must propagate, and
        # later iterations may have no rounds but these.
        margin = 0 if endpoint.is_intact else -(-endpoint.diameter_bound // self._timing.diameter)
        detector.propose_deadline(endpoint.diameter_bound, iteration + margin)
        if iteration < min(detector.deadline, self._job.max_iterations):
            return None
        return StopReason.MAX_ITERATIONS if detector.deadline == NEVER else StopReason.CONVERGED
