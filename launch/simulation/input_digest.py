"""Detect a changed input before `--resume` joins new epochs to stored ones."""

import hashlib

import numpy as np

from launch.errors import run_on_all_ranks, run_on_root
from launch.simulation.distribution import read_measurement, scatter_inputs
from launch.simulation.plan import Plan
from launch.sources.base import NodeInput
from protocol.transport.communicator import Communicator


def compute_input_digest(plan: Plan, communicator: Communicator) -> str:
    """Collectively hash the graph, the plug-ins and every node's input, in SHA-256 on rank 0.

    Each rank reads only its own nodes' measurement files. The digest does not depend on the
    number of ranks.
    """
    digest = hashlib.sha256(repr(plan.network.neighbours).encode())

    def add_plugins() -> None:
        from launch.simulation.plugin_digest import compute_plugin_digest

        digest.update(compute_plugin_digest(plan))

    run_on_root(communicator, add_plugins)
    for epoch in range(plan.epochs):
        digest.update(repr(_digest_epoch(plan, epoch, communicator)).encode())
    return digest.hexdigest()


def _digest_epoch(plan: Plan, epoch: int, communicator: Communicator) -> list[tuple[int, str]]:
    inputs, _ = scatter_inputs(plan, epoch, communicator)
    digests = run_on_all_ranks(
        communicator, lambda: [(node, _digest_node(value)) for node, value in inputs.items()]
    )
    return sorted(pair for rank_digests in communicator.gather(digests) for pair in rank_digests)


def _digest_node(node_input: NodeInput) -> str:
    measurement = read_measurement(node_input)
    arrays = measurement.to_arrays() if measurement else {}
    if node_input.signal is not None:
        arrays["signal"] = node_input.signal
    digest = hashlib.sha256(repr(node_input.origin).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
