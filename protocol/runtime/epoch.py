"""Runs one epoch in any mode, and merges the ranks' records."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from pkgutil import resolve_name

import numpy as np

from protocol.channel import LINK_MODELS
from protocol.consensus import CONSENSUS_ALGORITHMS
from protocol.monitoring.base import MessageObserver
from protocol.monitoring.tracing import Span, Tracer
from protocol.monitoring.traffic import HopRow, TrafficCounter, TrafficRow
from protocol.radio import SINK_MODES
from protocol.runtime.centralized import run_isolated
from protocol.runtime.job import EpochJob, NodeResult, StopReason
from protocol.runtime.scheduler import Scheduler
from protocol.settings import NetworkSettings
from protocol.transport.communicator import Communicator
from protocol.transport.router import Router
from topology.errors import ValidationError
from topology.network import Network


@dataclass
class EpochRecord:
    """One rank's results and observers. With several ranks, read rows after `merge_records`."""

    node_results: dict[int, NodeResult]
    observers: Sequence[MessageObserver]

    def get_observer[T: MessageObserver](self, observer_type: type[T]) -> T:
        return next(item for item in self.observers if isinstance(item, observer_type))

    @cached_property
    def traffic(self) -> list[TrafficRow]:
        return self.get_observer(TrafficCounter).get_traffic_rows()

    @cached_property
    def radio(self) -> list[HopRow]:
        return self.get_observer(TrafficCounter).get_hop_rows()

    @property
    def spans(self) -> list[Span]:
        return [span for item in self.observers if isinstance(item, Tracer) for span in item.spans]


def run_epoch(
    job: EpochJob, network: Network, settings: NetworkSettings, communicator: Communicator
) -> EpochRecord:
    """Run on every rank, with resolved settings; return the record of this rank's nodes."""
    _retain_freed_memory()
    router = Router(communicator, network.size)
    tracers = [Tracer(job.epoch)] if settings.trace else []
    recorders = [TrafficCounter(job.epoch), *tracers, *job.observers]
    observers = [*recorders, job.battery_meter] if job.battery_meter else recorders
    create_link_model = job.link_model or resolve_name(
        LINK_MODELS[settings.link_model or "stochastic"]
    )
    link_model = create_link_model(network, settings, job.seed, job.epoch)

    def run_decentralized(job: EpochJob) -> dict[int, NodeResult]:
        name = settings.consensus_plugin
        algorithm = job.consensus or resolve_name(CONSENSUS_ALGORITHMS.get(name, name))
        return Scheduler(job, algorithm, link_model, router, observers).run_epoch()

    # A diverging method overflows many times; its stop reason reports that once.
    with np.errstate(all="ignore"):
        if settings.mode == "isolated" or network.size == 1:
            results = {node: _trace_isolated(job, node, observers) for node in job.measurements}
        elif settings.mode == "flooding":
            from protocol.runtime.flooding import run_flooding

            results = run_flooding(job, network, settings.bits, communicator, run_decentralized)
        elif settings.mode in SINK_MODES:
            from protocol.runtime.fusion import FusionCentre

            results = FusionCentre(job, link_model, router, observers).run_epoch()
        else:
            results = run_decentralized(job)
    for result in results.values():
        result.waiting_seconds = router.waiting_seconds
    return EpochRecord(results, recorders)


@cache
def _retain_freed_memory() -> None:
    """Allocate and free a large block, so that glibc keeps smaller ones for reuse.

    It otherwise returns them to the system (mallopt(3), M_MMAP_THRESHOLD, at most 32 MiB), and
    faulting their pages in again doubles the codec's time.
    """
    np.empty(31 * 2**20, np.uint8)


def _trace_isolated(job: EpochJob, node: int, observers: Sequence[MessageObserver]) -> NodeResult:
    start_time = time.time()
    result = run_isolated(job, node)
    for observer in observers:
        observer.on_compute(0, node, start_time)
    return result


def merge_records(records: Iterable[EpochRecord]) -> EpochRecord:
    """Merge the ranks' records. Raise `ValidationError` if any node's request was rejected."""
    merged, *others = records
    for record in others:
        merged.node_results |= record.node_results
        for observer, other in zip(merged.observers, record.observers, strict=True):
            observer.merge(other)
    if errors := [result.error for result in merged.node_results.values() if result.error]:
        raise ValidationError(errors[0])
    return merged


def compute_disagreement(results: Mapping[int, NodeResult]) -> list[float | None]:
    """Return, for each iteration, the spread of the nodes' means relative to their norm."""
    spreads: list[float | None] = []
    for samples in zip_longest(*(results[node].samples for node in sorted(results))):
        present = [sample for sample in samples if sample is not None]
        matrix = np.array([sample for sample in present if sample.shape == present[0].shape])
        norm = np.linalg.norm(matrix)
        spreads.append(float(np.linalg.norm(matrix - matrix.mean(0)) / norm) if norm else None)
    return spreads


def find_partitions(results: Mapping[int, NodeResult]) -> list[list[int]]:
    """Return the surviving nodes, grouped by connected component."""
    components = defaultdict(list)
    for node, result in sorted(results.items()):
        if result.stop_reason != StopReason.CRASHED:
            components[result.root].append(node)
    return list(components.values())
