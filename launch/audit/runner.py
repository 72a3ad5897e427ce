"""Run a simulation with observers, and score their two estimates of every other signal."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np

from launch.audit import ep, variational
from launch.audit.knowledge import Knowledge
from launch.audit.recording import ObserverLog, Recorder
from launch.errors import InputError
from launch.simulation.evaluation import compute_node_errors
from launch.simulation.plan import Plan
from launch.simulation.runner import simulate
from protocol.transport.communicator import Communicator

type Estimator = Callable[[Knowledge, Collection[int]], dict[int, np.ndarray]]
type Signals = list[dict[int, np.ndarray]]  # For each epoch and target.

ESTIMATORS: dict[str, Estimator] = {
    "ep": ep.estimate_signals,
    "wbdcs-bkf": variational.estimate_signals,
    "dcs-gauss": variational.estimate_signals,
}


@dataclass
class Audit:
    """The targets' signals and the observers' estimates, in the epochs in which an observer ran.

    A waveform is disclosed even if its gain or offset is wrong. So the signals have their mean
    removed in each epoch, and each estimate is scaled to fit its signal.

    Attributes:
        unused_names: Arrays that the observers received, but that the estimator does not read.
    """

    truths: Signals = field(default_factory=list)
    from_averages: Signals = field(default_factory=list)
    from_messages: Signals = field(default_factory=list)
    unused_names: set[str] = field(default_factory=set)

    def compute_errors(self) -> list[tuple[int, float | None, float | None]]:
        """Return each target with its two values of `norm(x - estimate) / norm(x)`."""
        first, second = (
            compute_node_errors(self.truths, estimates)
            for estimates in (self.from_averages, self.from_messages)
        )
        return [(node, first[node], second[node]) for node in sorted(first)]


def run_audit(plan: Plan, observers: frozenset[int]) -> Audit:
    """Simulate `plan` in this process."""
    _validate_plan(plan, observers)
    audit, recorder = Audit(), Recorder(observers, plan.network.size)
    graph = nx.from_dict_of_lists(dict(enumerate(plan.network.neighbours)))
    used_names: set[str] = set()

    def estimate_epoch(epoch: int, logs: Mapping[int, ObserverLog]) -> None:
        truths = plan.get_truths(epoch)
        targets = sorted(truths.keys() - observers)
        audit.truths.append({node: truths[node] - np.nanmean(truths[node]) for node in targets})
        for estimates, uses_messages in (audit.from_averages, False), (audit.from_messages, True):
            knowledge = Knowledge(logs, graph, uses_messages)
            signals = ESTIMATORS[plan.settings.method.method](knowledge, targets)
            estimates.append({n: _fit_gain_and_offset(signals[n], truths[n]) for n in targets})
            used_names.update(knowledge.used_names)

    def release_logs(current_epoch: int, iteration: int = 0) -> None:
        """Estimate from the logs of finished epochs, which frees their memory."""
        for epoch in [epoch for epoch in recorder.logs if epoch < current_epoch]:
            logs = {node: log for node, log in recorder.logs.pop(epoch).items() if log.last_iterate}
            if logs:
                estimate_epoch(epoch, logs)

    method = recorder.instrument_method(plan.method)
    consensus = recorder.instrument_consensus(plan.consensus)
    simulate(
        replace(plan, method=method, consensus=consensus), Communicator(), on_progress=release_logs
    )
    release_logs(plan.epochs)
    if not any(audit.truths):
        raise InputError("no target has a signal in an epoch in which an observer runs")
    audit.unused_names = recorder.names - used_names
    return audit


def _fit_gain_and_offset(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the multiple of the variation of `estimate` that is closest to that of `truth`."""
    is_sensed = ~np.isnan(truth)
    variation = estimate - estimate[is_sensed].mean()
    energy = np.linalg.norm(variation[is_sensed]) ** 2
    # The variation of a constant is rounding error, to which no gain should be fitted.
    is_constant = energy <= np.finfo(float).eps * np.linalg.norm(estimate) ** 2
    return variation * (
        0 if is_constant else np.vdot(variation[is_sensed], truth[is_sensed]) / energy
    )


def _validate_plan(plan: Plan, observers: frozenset[int]) -> None:
    settings, node_count = plan.settings, plan.network.size
    if not observers < set(range(node_count)):
        raise InputError(f"--observer takes some, but not all, of the nodes 0 to {node_count - 1}")
    if settings.method.method not in ESTIMATORS:
        raise InputError(
            f"audit has no estimator for --method {settings.method.method}; "
            f"use {', '.join(ESTIMATORS)}"
        )
    if settings.network.mode != "decentralized":
        raise InputError(f"audit needs --mode decentralized, not {settings.network.mode}")
    if settings.network.budget:
        raise InputError("audit lengthens the messages with a tracer, so it cannot take --budget")
    if settings.input.measurements and not settings.input.truth:
        raise InputError("audit needs --truth with --measurements, to score the estimates")
