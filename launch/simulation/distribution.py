"""Give each node its measurements for one epoch, and validate them before any method starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from launch.errors import InputError, broadcast_from_root, run_on_all_ranks, run_on_root
from launch.simulation.acquisition import Sensor, assume_noise_std
from launch.simulation.measurement import Measurement
from launch.simulation.memory import require_memory
from launch.simulation.plan import Plan
from launch.sources.base import NodeInput
from node.observation import Observation
from node.sensing.base import SensingOperator
from protocol.requests import Arrays
from protocol.transport.communicator import Communicator, assign_ranks, group_by_rank

MEMORY_HINT = "use a smaller --block or --window, or --sensing separable"


class ProblemSignature(NamedTuple):
    """The properties of a node's problem that decide which requests its method makes."""

    shape: tuple[int, ...]
    is_separable: bool
    is_complex: bool

    def __str__(self) -> str:
        return f"shape {self.shape} with {'left and right' if self.is_separable else 'one matrix'}"


@dataclass(eq=False)
class RankInput:
    """One rank's input in one epoch. The mappings are keyed by node."""

    plan: Plan
    epoch: int
    node_inputs: Mapping[int, NodeInput]  # Of this rank's nodes; on rank 0, of all nodes.
    measurements: dict[int, Measurement] = field(default_factory=dict)  # Relays' too.
    holdouts: dict[int, Measurement] = field(default_factory=dict)
    operators: dict[int, SensingOperator] = field(default_factory=dict)
    noise_stds: dict[int, float] = field(default_factory=dict)
    relays: frozenset[int] = frozenset()  # The nodes without a signal, on any rank.
    signature: ProblemSignature | None = None  # None if all nodes are relays.

    def create_observation(
        self, node: int, measurement: Measurement, previous_state: Arrays | None = None
    ) -> Observation:
        network = self.plan.network
        match self.plan.settings.network.mode:
            case "decentralized":
                neighbours = network.neighbours[node]
            case "isolated":
                neighbours = ()
            case _:
                neighbours = tuple(sorted(set(range(network.size)) - self.relays - {node}))
        sensor = Sensor(self.plan, self.epoch, node)
        return sensor.create_observation(
            measurement, self.operators.get(node), neighbours, previous_state
        )


def scatter_inputs(
    plan: Plan, epoch: int, communicator: Communicator
) -> tuple[Mapping[int, NodeInput], Mapping[int, NodeInput]]:
    """Return the inputs of this rank's nodes, and on rank 0 those of all nodes."""
    network = plan.network
    inputs = run_on_root(
        communicator, lambda: plan.source.get_node_inputs(epoch, network.neighbours)
    )
    return communicator.scatter(
        group_by_rank(inputs or {}, network.size, communicator)
    ), inputs or {}


def read_measurement(node_input: NodeInput) -> Measurement | None:
    """Return the measurements that the user provided for a node, if any."""
    arrays = node_input.measurements
    if node_input.file:
        from launch.readers.measurements import read_measurements

        arrays = read_measurements(node_input.file)
    return Measurement.from_arrays(arrays) if arrays else None


def distribute_epoch(plan: Plan, epoch: int, communicator: Communicator) -> RankInput:
    """Collectively read or simulate the epoch's measurements. Without any, all nodes are relays."""
    local_inputs, all_inputs = scatter_inputs(plan, epoch, communicator)
    rank_input = RankInput(plan, epoch, all_inputs or local_inputs)
    if epoch == 0 and plan.settings.network.mode != "raw":
        matrix_bytes = sum(
            plan.sensing_family.estimate_memory(math.prod(shape), plan.settings.sensing.rate)
            for shape in (i.shape for i in local_inputs.values() if not (i.file or i.measurements))
        )
        require_memory(communicator, matrix_bytes, "the sensing matrices", MEMORY_HINT)
    local_signatures = run_on_all_ranks(
        communicator, lambda: {node: _acquire_node(rank_input, node) for node in local_inputs}
    )
    gathered = communicator.gather(local_signatures)
    signatures = {node: value for by_node in gathered for node, value in by_node.items()}
    signature, rank_input.relays = broadcast_from_root(
        communicator,
        lambda: (
            _merge_signatures(plan, signatures) if signatures else None,
            frozenset(range(plan.network.size)).difference(signatures),
        ),
    )
    if signature is None:
        return rank_input
    rank_input.signature = signature
    placement = assign_ranks(plan.network.size, communicator.size)
    rank_input.measurements |= {
        node: Measurement.create_placeholder(signature.shape, signature.is_separable)
        for node in rank_input.relays
        if placement[node] == communicator.rank
    }
    if signature.is_complex:
        rank_input.measurements = {
            node: replace(measurement, y=measurement.y + 0j)
            for node, measurement in rank_input.measurements.items()
        }
    if epoch == 0:
        _require_method_memory(rank_input, signature.shape, communicator)
    run_on_all_ranks(communicator, lambda: _check_method(rank_input))
    return rank_input


def _acquire_node(rank_input: RankInput, node: int) -> ProblemSignature:
    """Store the node's measurements, holdout and operator in `rank_input`."""
    sensor, node_input = (
        Sensor(rank_input.plan, rank_input.epoch, node),
        rank_input.node_inputs[node],
    )
    has_holdout = rank_input.plan.settings.sensing.holdout > 0
    if measurement := read_measurement(node_input):
        if rank_input.plan.settings.network.mode == "raw":
            raise InputError("--mode raw sends samples, so it needs signals, not measurements")
        if has_holdout:
            measurement, rank_input.holdouts[node] = sensor.split_holdout(measurement)
        operator = sensor.create_operator(measurement)
        noise_std = assume_noise_std(measurement.y, operator)
    elif has_holdout:
        raise InputError("--holdout is for --measurements; simulated signals have their truth")
    else:
        assert node_input.signal is not None
        measurement, operator, noise_std = sensor.measure_signal(
            node_input.signal, node_input.origin
        )
    rank_input.measurements[node], rank_input.operators[node] = measurement, operator
    rank_input.noise_stds[node] = noise_std
    is_complex = np.iscomplexobj(measurement.y) or np.iscomplexobj(operator.adjoint(measurement.y))
    return ProblemSignature(operator.shape, operator.is_separable, is_complex)


def _merge_signatures(plan: Plan, signatures: Mapping[int, ProblemSignature]) -> ProblemSignature:
    """Return the signature of all nodes. If one node's problem is complex, all are."""
    first_node, name = min(signatures), plan.settings.method.method
    is_complex = any(signature.is_complex for signature in signatures.values())
    merged = signatures[first_node]._replace(is_complex=is_complex)
    for node, signature in signatures.items():
        if signature._replace(is_complex=is_complex) != merged:
            raise InputError(
                f"node {node} has {signature}, but node {first_node} has {merged}; "
                "the nodes of an epoch must agree, so put the others in an epoch of their own"
            )
    if is_complex and not plan.method.takes_complex:
        raise InputError(f"{name} cannot take complex data; use --method ep or 2d-ifsbl")
    if merged.is_separable and not plan.method.takes_separable:
        raise InputError(f"{name} cannot take separable sensing; use --method ep or 2d-ifsbl")
    return merged


def _require_method_memory(
    rank_input: RankInput, shape: tuple[int, ...], communicator: Communicator
) -> None:
    plan, sample_count = rank_input.plan, math.prod(shape)
    is_decentralized = plan.settings.network.mode == "decentralized"
    basis_bytes = 24 * max(shape) ** 2
    method_bytes = sum(
        plan.method.memory(
            len(measurement.y),
            sample_count,
            len(plan.network.neighbours[node]) if is_decentralized else 0,
        )
        for node, measurement in rank_input.measurements.items()
    )
    if plan.solving_node is not None:  # One rank runs the method of all nodes.
        host = assign_ranks(plan.network.size, communicator.size)[plan.solving_node]
        total_bytes = communicator.broadcast(sum(communicator.gather(method_bytes)))
        method_bytes = total_bytes if communicator.rank == host else 0
    if plan.settings.network.mode == "flooding":
        # Each node holds a copy of all measurements, which are taken to be as large as this rank's.
        arrays = (a for m in rank_input.measurements.values() for a in m.to_arrays().values())
        method_bytes += plan.network.size * sum(array.nbytes for array in arrays)
    name = plan.settings.method.method
    hint = MEMORY_HINT if name == "ep" else "use --method ep, or a smaller --block or --window"
    purpose = f"{name} with N = {sample_count:,}"
    require_memory(communicator, basis_bytes + method_bytes, purpose, hint)


def _check_method(rank_input: RankInput) -> None:
    for node, measurement in rank_input.measurements.items():
        observation = rank_input.create_observation(node, measurement)
        if observation.basis_name or observation.levels is not None:
            _ = observation.basis  # Rejects an unknown wavelet or too many levels.
        try:
            rank_input.plan.method.check(observation, **rank_input.plan.params)
        except ValueError as error:  # The documented way for a method to reject its input.
            raise InputError(str(error)) from error
