"""What `--secure` protected in a run, and what it did not."""

from collections.abc import Iterable, Iterator, Sequence

import networkx as nx

from launch.output.result import EpochResult
from protocol.consensus.secure import MASKED_PREFIX, PUBLIC_KEY
from topology.connectivity import compute_vertex_connectivity
from topology.network import Network

type Edges = frozenset[tuple[int, int]]


def summarise_privacy(
    network: Network, epochs: Sequence[EpochResult], kinds: Iterable[str]
) -> dict[str, object]:
    """Return the summary's keys, for the weakest graph that the run's faults left."""
    colluder_counts, unprotected = [], set()
    for edges, sensors in {state for epoch in epochs for state in _list_states(network, epoch)}:
        graph = nx.Graph(list(edges))
        for component in map(graph.subgraph, nx.connected_components(graph)):
            if members := sensors.intersection(component):
                # A coalition must neither cut the graph nor include all signals but one.
                limit = min(compute_vertex_connectivity(component) - 1, len(members) - 2)
                colluder_counts.append(max(limit, 0))
                unprotected |= _find_unprotected(component, members)
    return {
        "colluders_withstood": min(colluder_counts, default=0),
        "unprotected_nodes": sorted(unprotected),
        "revealed_kinds": [
            kind for kind in sorted(kinds) if not kind.startswith((MASKED_PREFIX, PUBLIC_KEY))
        ],
    }


def _list_states(network: Network, epoch: EpochResult) -> Iterator[tuple[Edges, frozenset[int]]]:
    """Yield the working edges and the nodes with a signal: at the start, and after each crash."""
    crashed = {r["node"]: r["iterations"] for r in epoch.nodes if r["stop_reason"] == "crashed"}
    sensors = frozenset(row["node"] for row in epoch.nodes if row["has_signal"])
    # An edge that timed out counts as absent throughout.
    dropped = {
        (min(row["node"], other), max(row["node"], other))
        for row in epoch.nodes
        for other in row["dropped_neighbours"]
        if other not in crashed
    }
    edges = {(a, b) for a, others in enumerate(network.neighbours) for b in others if a < b}
    for iteration in {0, *crashed.values()}:
        stopped = {node for node, last in crashed.items() if last <= iteration}
        yield frozenset(filter(stopped.isdisjoint, edges - dropped)), sensors


def _find_unprotected(graph: nx.Graph, sensors: frozenset[int]) -> set[int]:
    """Return those of `sensors` whose input a single other node can compute from its messages."""
    if len(sensors) <= 2:
        return set(sensors)
    parts = (
        sensors.intersection(part)
        for observer in nx.articulation_points(graph)
        for part in nx.connected_components(nx.restricted_view(graph, [observer], []))
    )
    return {min(part) for part in parts if len(part) == 1}
