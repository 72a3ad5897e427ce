import math

import networkx as nx
import pytest

from tests.protocol.harness import make_graph
from topology.settings import FAMILIES


def to_networkx(network):
    return nx.Graph(dict(enumerate(network.neighbours)))


@pytest.mark.parametrize(("nodes", "degree"), [(16, 5), (9, 3), (7, 4), (11, 5), (4, 3), (2, 1)])
def test_harary_graphs_have_the_minimum_edge_count_for_their_connectivity(nodes, degree):
    graph = to_networkx(make_graph(nodes, degree=degree))
    assert nx.node_connectivity(graph) == degree
    assert graph.number_of_edges() == math.ceil(nodes * degree / 2)


def test_a_rings_spectrum_and_diameter_match_their_formulas():
    ring = make_graph(10, "ring")
    assert ring.connectivity == pytest.approx(2 - 2 * math.cos(2 * math.pi / 10))
    assert (ring.largest_eigenvalue, ring.diameter) == (4, 5)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("nodes", [1, 2, 3, 7, 30])
def test_every_family_is_connected_at_every_size(name, nodes):
    network = make_graph(nodes, name)
    assert network.size == nodes
    assert network.diameter == nx.diameter(to_networkx(network))
