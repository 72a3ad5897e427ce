"""Record all that the observer nodes hold and receive during a run.

Consensus is linear, so every message is a weighted sum of the nodes' inputs and of the quantization
errors so far, with weights that follow from the algorithm and the graph. To obtain the weights for
any algorithm, each `Average` gets one more array, `TRACER`, with a column for each node:

- Row t is for input t of a series of averages. A node's input has a 1 in its column of that row.
- Row `MAX_SERIES_LENGTH + r` is for the errors of round r. A node adds an impulse as it sends.

In any message, that array then holds the weights. It contains no data of any node.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np

from node.method import Method
from node.observation import Observation
from protocol.consensus.base import Consensus, ConsensusContext, Vectors
from protocol.consensus.secure.aggregation import SecureAggregation
from protocol.consensus.secure.fixed_point import FixedPointFormat, Residues
from protocol.encoding.layout import Layout, get_signature
from protocol.messages import BytesByKind, RoundGenerator
from protocol.requests import Agree, Arrays, Average, Exchange, Iterate, Means, NodeProgram

TRACER = "tracer"
# The averages and rounds of each series that are recorded. They bound the tracer's size.
MAX_SERIES_LENGTH, MAX_ROUNDS = 16, 80
# So small that an average converges as soon as it would without the impulses.
IMPULSE = 2.0**-40


class MaskedSum(NamedTuple):
    """An observer's view of one secure sum. All arrays are residues modulo `moduli`.

    `flows[j]` is the partial sum received from j, less that sent to j, plus the observer's mask on
    that edge. `total` is None if the sum failed.
    """

    flows: Mapping[int, np.ndarray]
    total: np.ndarray | None
    moduli: np.ndarray
    root: int
    format: FixedPointFormat
    layout: Layout


@dataclass
class AverageRecord:
    """One `Average` at one observer. All arrays include the tracer.

    Attributes:
        participants: The nodes that are running, which failure detection makes public.
        messages: The decoded vectors that it sent and received, by round and source.
    """

    request: Average
    participants: set[int]
    means: Means | None = None
    messages: dict[tuple[int, int], Arrays] = field(default_factory=dict)
    masked_sum: MaskedSum | None = None


@dataclass
class ObserverLog:
    """One observer in one epoch.

    Attributes:
        series: The averages that share a consensus state, in the order of their last use.
        exchanges: The responses to its `Exchange` requests.
    """

    observation: Observation
    series: dict[Hashable, list[AverageRecord]] = field(default_factory=dict)
    exchanges: list[Mapping[int, Arrays]] = field(default_factory=list)
    last_iterate: Iterate | None = None

    @cached_property
    def arrays(self) -> Arrays:
        """The observer's own result. Read it only after the epoch has ended."""
        assert self.last_iterate
        estimate = self.last_iterate.estimate.reshape(self.observation.shape)
        return {**self.last_iterate.details(), "estimate": estimate}


class Recorder:
    """Instruments a method and a consensus algorithm, for a run in one process.

    Attributes:
        logs: For each epoch, the log of each observer.
        names: The arrays that the observers sent or received, in any request.
    """

    def __init__(self, observers: frozenset[int], node_count: int) -> None:
        self._observers, self._node_count = observers, node_count
        self.logs: dict[int, dict[int, ObserverLog]] = defaultdict(dict)
        self.names: set[str] = set()
        self._participants: dict[Hashable, set[int]] = defaultdict(set)
        # The record of the average that each observer is in, if that is recorded.
        self._current: dict[int, AverageRecord] = {}

    def instrument_method(self, method: Method) -> Method:
        @wraps(method.recover)
        def recover(observation: Observation, **params: object) -> NodeProgram:
            yield from self._run_program(method(observation, **params), observation)

        return replace(method, recover=recover)

    def instrument_consensus(self, algorithm: type[Consensus]) -> type[Consensus]:
        if algorithm is SecureAggregation:
            return type(algorithm.__name__, (_RecordingAggregation,), {"records": self._current})

        def initialise(consensus: Consensus, context: ConsensusContext) -> None:
            _RoundTracer(context, self._current)
            algorithm.__init__(consensus, context)

        return type(algorithm.__name__, (algorithm,), {"__init__": initialise})

    def _run_program(self, program: NodeProgram, observation: Observation) -> NodeProgram:
        log, response = ObserverLog(observation), None
        if observation.node in self._observers:
            self.logs[observation.epoch][observation.node] = log
        counts: dict[Hashable, int] = defaultdict(int)
        while True:
            try:
                request = program.send(response)
            except StopIteration:
                return
            if isinstance(request, Average | Agree):
                self.names.update(request.values)
            if isinstance(request, Average):
                key = sum(counts.values()) if request.once else get_signature(request.values)
                response = yield from self._run_average(request, log, key, counts[key])
                counts[key] += 1
                continue
            if isinstance(request, Iterate):
                log.last_iterate = request
            response = yield request
            if isinstance(request, Exchange):
                log.exchanges.append(response)
                self.names.update(*response.values() if observation.node in self._observers else ())

    def _run_average(
        self, request: Average, log: ObserverLog, key: Hashable, index: int
    ) -> Generator[Average, Any, Means]:
        node = log.observation.node
        tracer = np.zeros((MAX_SERIES_LENGTH + MAX_ROUNDS, self._node_count))
        tracer[index : min(index + 1, MAX_SERIES_LENGTH), node] = 1
        values, precise = {**request.values, TRACER: tracer}, (*request.precise, TRACER)
        record = AverageRecord(
            replace(request, values=values, precise=precise),
            self._participants[log.observation.epoch, key, index],
        )
        record.participants.add(node)
        is_recorded = node in self._observers and index < MAX_SERIES_LENGTH
        if is_recorded:
            self._current[node] = record
        record.means = means = yield record.request
        if is_recorded:
            log.series[key] = [*log.series.pop(key, ()), self._current.pop(node)]
        return means


class _RoundTracer:
    """Replaces a context's two ways to send vectors by versions that trace and record them."""

    def __init__(self, context: ConsensusContext, records: Mapping[int, AverageRecord]) -> None:
        self._context, self._records, self._round_index = context, records, 0
        self._broadcast, self._exchange = context.broadcast_vector, context.exchange_vectors
        vars(context).update(
            broadcast_vector=self._broadcast_vector, exchange_vectors=self._exchange_vectors
        )

    def _broadcast_vector(self, vector: np.ndarray) -> RoundGenerator[tuple[Vectors, np.ndarray]]:
        received, sent = yield from self._broadcast(self._add_impulse(vector))
        self._end_round({**received, self._context.node: sent})
        return received, sent

    def _exchange_vectors(
        self, vectors: Vectors, *arguments: Any, **options: Any
    ) -> RoundGenerator[tuple[Vectors, Vectors]]:
        traced = {id(vector): self._add_impulse(vector) for vector in vectors.values()}
        outgoing = {target: traced[id(vector)] for target, vector in vectors.items()}
        received, sent = yield from self._exchange(outgoing, *arguments, **options)
        self._end_round(
            {**received, **dict(zip([self._context.node], sent.values(), strict=False))}
        )
        return received, sent

    def _add_impulse(self, vector: np.ndarray) -> np.ndarray:
        context, vector, row = self._context, vector.copy(), MAX_SERIES_LENGTH + self._round_index
        tracer = vector[context.layout.slices[TRACER]].reshape(-1, context.timing.node_count)
        tracer[row : row + 1, context.node] += IMPULSE
        return vector

    def _end_round(self, vectors: Vectors) -> None:
        if (record := self._records.get(self._context.node)) and self._round_index < MAX_ROUNDS:
            for source, vector in vectors.items():
                record.messages[self._round_index, source] = self._context.layout.unflatten(vector)
        self._round_index += 1


class _RecordingAggregation(SecureAggregation):
    """Keeps a `MaskedSum` of the last sum of values in each recorded average."""

    records: Mapping[int, AverageRecord]

    def sum_residues(
        self, residues: Residues, kinds: dict[str, slice], height: int
    ) -> RoundGenerator[np.ndarray | None]:
        context = self.context
        self._flows: dict[int, np.ndarray] = {}
        total = yield from super().sum_residues(residues, kinds, height)
        if (record := self.records.get(context.node)) and self.format:
            flows = {neighbour: flow[:-1] for neighbour, flow in self._flows.items()}
            record.masked_sum = MaskedSum(
                flows,
                total,
                residues.moduli,
                context.tree_position.root,
                self.format,
                context.layout,
            )
        return total

    def create_mask(self, neighbour: int, nonce: int, moduli: np.ndarray) -> np.ndarray:
        self._flows[neighbour] = mask = super().create_mask(neighbour, nonce, moduli)
        return mask

    def exchange_residues(
        self, targets: tuple[int, ...], residues: Residues, kinds: BytesByKind, heartbeat: bool
    ) -> RoundGenerator[dict[int, np.ndarray]]:
        position, flows, (sent, moduli) = self.context.tree_position, self._flows, residues
        received = yield from super().exchange_residues(targets, residues, kinds, heartbeat)
        for parent in flows.keys() & targets & {position.parent}:
            flows[parent] = (flows[parent] + moduli - sent) % moduli
        for child in flows.keys() & received & set(position.children):
            flows[child] = (flows[child] + received[child]) % moduli
        return received
