"""Vertex connectivity, which bounds the coalitions that pairwise masks withstand."""

from collections.abc import Iterable
from itertools import chain, combinations

import networkx as nx
import numpy as np
from scipy.sparse import block_array, eye_array
from scipy.sparse.csgraph import maximum_flow


def compute_vertex_connectivity(graph: nx.Graph) -> int:
    """Return the size of a minimum vertex cut of `graph`; K - 1 if it is complete.

    A minimum cut separates a node of minimum degree from a non-neighbour, or separates two of its
    neighbours. This is `networkx.node_connectivity` with compiled flows, for thousands of nodes.
    """
    graph = nx.convert_node_labels_to_integers(graph)
    size, pivot = len(graph), min(graph, key=graph.degree)
    # Node k becomes an arc of capacity 1 from vertex k to vertex size + k.
    blocks = [[None, eye_array(size)], [nx.adjacency_matrix(graph, range(size), weight=None), None]]
    capacities = block_array(blocks, format="csr", dtype=np.int32)
    pairs: Iterable[tuple[int, int]] = chain(
        ((pivot, other) for other in graph if other != pivot), combinations(graph[pivot], 2)
    )
    flows = (
        maximum_flow(capacities, size + source, target, method="edmonds_karp").flow_value
        for source, target in pairs
        if not graph.has_edge(source, target)
    )
    return int(min([graph.degree(pivot), *flows]))
