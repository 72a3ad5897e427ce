import io
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from scipy.io import savemat

from launch.api import load, run
from launch.errors import InputError
from launch.readers.settings import InputSettings
from launch.sources.factory import create_source
from launch.sources.network import create_network
from topology.errors import ValidationError
from topology.settings import GraphSettings

ROOMS = "Porch,Living room,Küche,Attic"
PATH = ((1,), (0, 2), (1, 3), (2,))
EDGES = "Küche,Living room\nAttic,Küche\nPorch,Living room\n"
POSITIONS = "Attic,12,0.5\nPorch,0,0\nKüche,8,1\nLiving room,4.5,0\n"


@pytest.fixture
def load_network(tmp_path):
    """Return the network of a graph file for four channels with the names in `header`."""

    def create(text, header=ROOMS, encoding="utf-8", suffix="csv", **options):
        (tmp_path / "signals.csv").write_text(
            header + "\n" + "0.5,0.2,0.3,0.4\n0.1,0.1,0.5,0.3\n" * 3, "utf-8"
        )
        (file := tmp_path / f"graph.{suffix}").write_bytes(text.encode(encoding))
        settings = InputSettings(input=(str(tmp_path / "signals.csv"),))
        source = create_source(settings, nodes=None, ranks=1, seed=0, basis=None, levels=None)
        return create_network(GraphSettings(str(file), **options), source, 0)

    return create


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        EDGES,
        "source,target\r\n" + EDGES.replace("\n", "\r\n"),
        "Links, first floor\n\nroom,neighbour\n" + EDGES,
        "sep=;\nnode_a;node_b;metres\n" + EDGES.replace(",", ";").replace("\n", ";2,5\n"),
        "cost,to,from\n" + "".join(f"7,{line}\n" for line in EDGES.splitlines()),
        EDGES.replace(",", " ").replace("Living room", '"Living room"'),
        EDGES.upper().replace(",", "\t") + "Attic\tShed\n",
        ",Attic,Küche,Living room,Porch\nAttic,0,1,0,0\nKüche,1,0,1,0\n"
        "Living room,0,1,0,1\nPorch,0,0,1,0\n",
        "Living room,Attic,Porch,Küche,room\n0,0,0,1,Attic\n1,0,0,0,Porch\n"
        "1,1,0,0,Küche\n0,0,1,1,Living room\n",
        ",Porch,Living room,Küche,Attic\nPorch,,x,,\nLiving room,,,x,\nKüche,,,,x\nAttic,,,,\n",
        EDGES.replace(" ", "_"),
        "Küche,Attic,Porch,Living room\n1,.5,0,.2\n.5,1,0,0\n0,0,1,.7\n.2,0,.7,1\n",
    ],
)
def test_edges_are_matched_to_channels_by_name(load_network, text, encoding):
    network = load_network(text, encoding=encoding)
    assert (network.neighbours, network.names) == (PATH, tuple(ROOMS.split(",")))


@pytest.mark.parametrize("header", ["", ROOMS])
@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 3\n",
        "1,2\n2,3\n3,4\n",
        "\ufefffrom,to,cost\r\n1,2,0.5\r\n2,3,7\r\n3,4,1\r\n\r\n",
        "# a path\nm1\tm2 {}\nm2\tm3 {'weight': 2, 'by': 1}\nm2 m1  # again\nm2 m2\nm3 m4",
        "1.0,2.0\n2.0,3.0\n3E+00,4.0\n",
        "A -> B\nB -> C\nC -> D\n",
        ",u,v,weight\n0,0,1,2\n1,1,2,1\n2,2,3,5\n3,0,3,0\n",
        "0,2,inf,inf\n2,0,3,inf\ninf,3,0,1\ninf,inf,1,0\n",
        ",V1,V2,V3,V4\n1,0,1,0,0\n2,1,0,1,0\n3,0,1,0,1\n4,0,0,1,0\n",
        "0,1,1\n1,2,1\n2,3,1\n",
        "0 1 0 0\n1 0 1 0\n0 1 0 1\n0 0 1 0\n",
        "0,1,0,0\n0,0,1,0\n0,0,0,1\n0,0,0,0\n",
        ",0,1,2,3\n0,0,1,0,0\n1,1,0,1,0\n2,0,1,0,1\n3,0,0,1,0\n",
    ],
)
def test_enumerated_nodes_follow_the_order_of_the_channels(load_network, text, header):
    assert load_network(text, header).neighbours == PATH


@pytest.mark.parametrize("names", ["m1,m2,m10,m11", "Bath,Roof,Shed,Yard", "101,102,107,109"])
def test_nodes_with_other_names_require_node_names_unless_channels_have_none(load_network, names):
    text = "".join(f"{source},{target}\n" for source, target in pairwise(names.split(",")))
    with pytest.raises(InputError, match=r"no node for Porch, Living room.*--node-names"):
        load_network(text)
    assert load_network(text, node_names=(names,)).neighbours == PATH
    assert load_network(text, header="").neighbours == PATH


def test_channel_numbers_are_not_shifted_to_fit_the_nodes(load_network):
    with pytest.raises(InputError, match="no node for m7"):
        load_network("1,2\n2,3\n3,4\n", "m2,m3,m4,m7")
    assert load_network("1,2\n2,3\n3,4\n", "m0,m1,m2,m3").neighbours == PATH


@pytest.mark.parametrize("suffix", ["gml", "gexf", "npy", "mat"])
def test_graph_is_read_from_other_formats(load_network, suffix):
    graph, stream = nx.path_graph(ROOMS.split(",")), io.BytesIO()
    writers = {
        "gml": lambda: nx.write_gml(graph, stream),
        "gexf": lambda: nx.write_gexf(graph, stream),
        "npy": lambda: np.save(stream, nx.to_numpy_array(graph)),
        "mat": lambda: savemat(stream, {"W": nx.to_numpy_array(graph), "count": 4}),
    }
    writers[suffix]()
    text = stream.getvalue().decode("latin-1")
    assert load_network(text, encoding="latin-1", suffix=suffix).neighbours == PATH


@pytest.mark.parametrize(
    "header",
    [
        "30,4,17,2",
        "mote_30,mote_4,mote_17,mote_2",
        "30 (C),4 (C),17 (C),2 (C)",
        "30_T,4_T,17_T,2_T",
    ],
)
def test_numbered_channels_find_their_nodes(load_network, header):
    assert load_network("4,30\n4,17\n2,17\n2,9\n", header).neighbours == PATH


@pytest.mark.parametrize(
    "text",
    [
        POSITIONS,
        "name,x [m],y [m]\n" + POSITIONS + "Shed,90,90\nRoof,n/a,n/a\n",
        "Plan of the house,,\n,,\nRaum,Ost,Nord\n" + POSITIONS,
        "id;x;y\n" + POSITIONS.replace(",", ";").replace(".", ","),
        "y (cm),x (cm),id\n50,1200,Attic\n0,0,Porch\n100,800,Küche\n0,450,Living room\n",
        "x y\n0 0\n4,5 0\n8 1\n12 0,5\n",
        "# id x y\n1 0 0\n2 4.5 0\n3 8 1\n4 12 0.5\n",
    ],
)
def test_positions_are_read_by_header(load_network, text):
    network = load_network(text, radio_range=5)
    assert network.neighbours == PATH
    np.testing.assert_allclose(network.positions, [(0, 0), (4.5, 0), (8, 1), (12, 0.5)])


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1,1,0\n2,1,4\n3,1,8\n4,1,12\n",
        "0.5 1 0\n1.5 1 4\n2.5 1 8\n3.5 1 12\n",
        "1 1 1 0\n2 2 1 4\n3 3 1 8\n4 4 1 12\n",
    ],
)
def test_distances_include_height(load_network, text):
    assert load_network(text, radio_range=5).neighbours == PATH


@pytest.mark.parametrize("header", ["1,2,3,4", "s3,s0,s2,s1"])
def test_file_without_names_follows_the_order_of_the_channels(load_network, header):
    assert load_network("0 0\n4 0\n8 0\n12 0\n", header, radio_range=5).neighbours == PATH
    assert load_network("0 1 0 0\n1 0 1 0\n0 1 0 1\n0 0 1 0\n", header).neighbours == PATH


@pytest.mark.parametrize("header", ["1,2,3,4", "T3,C0,O1,O2"])
def test_edges_may_join_indices_of_channels_that_have_other_numbers(load_network, header):
    assert load_network("0 1\n1 2\n2 3\n", header).neighbours == PATH


def test_degrees_become_metres(load_network):
    # At 60 degrees north, a degree is 55,800 m of longitude and 111,412 m of latitude.
    text = "lon,lat\n179.999,60\n-179.999,60\n-179.999,60.001\n-179.999,60.002\n"
    network = load_network(text, radio_range=120)
    assert network.neighbours == PATH
    np.testing.assert_allclose(network.positions[2], (111.6, 111.4, 0), atol=0.1)


@pytest.mark.parametrize(
    "text",
    [
        "0,4,8,12\n4,0,4,8\n8,4,0,4\n12,8,4,0\n",
        ",1,2,3,4\n1,0,,,\n2,4,0,,\n3,8,4,0,\n4,12,8,4,0\n",
    ],
)
def test_distance_matrix_is_linked_within_the_range(load_network, text):
    assert load_network(text, radio_range=5).neighbours == PATH


def test_node_names_select_nodes_for_unnamed_signals(load_network):
    text = "1 0 0\n2 4 0\n3 90 0\n4 8 0\n5 12 0\n"
    with pytest.raises(InputError, match=r"has 5 nodes.*the run has 4.*--node-names"):
        load_network(text, "", radio_range=5)
    network = load_network(text, "", radio_range=5, node_names=("1-2,4-5",))
    assert (network.neighbours, network.names) == (PATH, ("1", "2", "4", "5"))


def test_delivery_ratios_are_directed(load_network):
    text = "src,dst,PDR (%)\n0,1,90\n1,0,50\n1,2,75\n2,3,100\n0,3,0\n"
    assert load_network(text).delivery_ratios == ((0.9,), (0.5, 0.75), (0.75, 1), (1,))
    assert load_network("src,dst,weight\n0,1,0.5\n1,2,0.5\n2,3,0.5\n").delivery_ratios is None


def test_graphml_gives_names_positions_and_delivery_ratios(load_network):
    graph = nx.path_graph(["n3", "n1", "n2", "n0"])
    for index, (node, name) in enumerate(zip(graph, ROOMS.split(","), strict=True)):
        graph.nodes[node].update(label=name, pos=f"{index}, 0.5")
    nx.set_edge_attributes(graph, 0.8, "pdr")
    text = "\n".join(nx.generate_graphml(graph))
    for variant in (
        text,
        text.replace('"pos" attr.type="string"', '"pos" attr.type="vector_float"'),
    ):
        network = load_network(variant, suffix="graphml")
        assert (network.neighbours, network.positions[3]) == (PATH, (3, 0.5))
        assert network.delivery_ratios[1] == (0.8, 0.8)
    with pytest.raises(InputError, match=r"graph.graphml"):
        load_network(text.replace("0, 0.5", "north"), suffix="graphml")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (EDGES.replace("Porch", "Hall"), {}, "no node for Porch; its nodes are Attic, Hall"),
        ("name,x,y\n" + POSITIONS, {}, "require --radio-range"),
        (POSITIONS, {}, "require --radio-range"),
        ("from,to,cost\n0,1,5\n", {"radio_range": 5}, "omit --radio-range"),
        (POSITIONS, {"radio_range": 4.2}, r"2 components \(Porch; Living room, Küche, Attic\)"),
        (POSITIONS.replace("4.5", "far"), {"radio_range": 5}, "line 4 has 'far 0'"),
        (
            "48.1 11.5\n48.2 11.5\n48.1 11.6\n48.2 11.7\n",
            {"radio_range": 900},
            "seem to be degrees",
        ),
        (POSITIONS + "Attic,1,1\n", {"radio_range": 5}, "line 5 repeats the name"),
        ("0 1 3\n1 2\n2 3\n", {}, "several neighbours"),
        ("x,y\n9,48\n9,49\n9,50\n9,51\n", {"radio_range": 120e3}, "seem to be degrees"),
        ("from,to,pdr\n0,1,90\n1,2,80\n2,3,70\n", {}, "from 0 to 1, not 90"),
    ],
)
def test_invalid_graph_names_the_cause(load_network, text, options, message):
    with pytest.raises((InputError, ValidationError), match=message):
        load_network(text, **options)


def test_run_directory_keeps_names_and_heights(tmp_path):
    (file := tmp_path / "lab.txt").write_text("name x y z\na 0 0 0\nb 0 1 2\nc 0 1 4\n")
    run(scene="jsm1", length=32, nodes=3, topology=file, radio_range=3, out=tmp_path / "run")
    network = load(tmp_path / "run").network
    assert list(network.names) == ["a", "b", "c"]
    assert list(network.positions[2]) == [0, 1, 4]
