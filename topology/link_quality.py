"""Select the links that a network uses, from their delivery ratios."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import networkx as nx

from topology.generators import describe_graph, require_connected
from topology.network import Network
from topology.routes import compute_route_costs

# A link is usable if both directions deliver at least this fraction of the frames.
MIN_DELIVERY_RATIO = 0.1


def remove_unusable_links(network: Network, ratios: Mapping[tuple[int, int], float]) -> Network:
    """`ratios` has both directions of each link. Any ratio above 0 can cause interference."""
    usable = ((a, b) for a, b in ratios if min(ratios[a, b], ratios[b, a]) >= MIN_DELIVERY_RATIO)
    interference = nx.empty_graph(network.size)
    interference.add_edges_from(link for link, ratio in ratios.items() if ratio)
    interferers = tuple(tuple(sorted(interference[node])) for node in interference)
    return _keep_edges(replace(network, interferers=interferers), usable, ratios)


def remove_detoured_links(network: Network) -> Network:
    """Keep only the links that are a best route between their ends, by expected transmissions.

    A spanning tree of minimum depth then cannot choose one poor link over several good ones.
    """
    costs = network.get_link_costs()
    min_costs = [
        compute_route_costs(network.neighbours, costs, node) for node in range(network.size)
    ]
    edges = ((a, b) for (a, b), cost in costs.items() if cost <= min_costs[a][b])
    return _keep_edges(network, edges, network.get_delivery_ratios())


def _keep_edges(
    network: Network, edges: Iterable[tuple[int, int]], ratios: Mapping[tuple[int, int], float]
) -> Network:
    graph = nx.empty_graph(network.size)
    graph.add_edges_from(edges)
    hint = f"more links that deliver {MIN_DELIVERY_RATIO:.0%} of the frames in both directions"
    require_connected(graph, network.names or range(network.size), hint)
    reduced = describe_graph(graph)
    return replace(
        reduced,
        positions=network.positions,
        names=network.names,
        delivery_ratios=tuple(
            tuple(ratios[node, other] for other in others)
            for node, others in enumerate(reduced.neighbours)
        ),
        interferers=network.interferers,
    )
