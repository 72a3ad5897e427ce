"""Fusion, flooding and raw mode, and the summary metrics that compare them."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest

from launch.api import InputError, load, run
from launch.cluster.scripts import format_arguments
from node.method import method
from protocol.requests import Average, Iterate
from protocol.runtime.routing import find_sink_routes
from tests.support import run_mpi

SIGNALS = np.random.default_rng(0).standard_normal((6, 200))
RING = {"topology": "ring", "rate": 1, "sensing": "subsample"}


@method(takes_complex=True)
def invert_operator(observation, std=0.01):
    """Invert the operator, and report the network's mean signal as a detail."""
    estimate = np.linalg.pinv(observation.sensing.matrix()) @ observation.y
    means = yield Average({"signal": estimate}, once=True)
    details = {"mean": means["signal"], "std": np.full(observation.shape, std)}
    yield Iterate(estimate, 0.0, lambda: details)


def count_bytes_by_source(rows):
    totals = Counter()
    for row in rows:
        totals[row.source] += row.bytes if row.kind != "idle" else 0
    return totals


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_raw_mode_sends_16_bits_a_sample_and_keeps_gaps(factor):
    signals = (1000 + SIGNALS) * factor if factor == 1 else SIGNALS * factor
    signals[2, 10:60] = np.nan
    result = run(signals, mode="raw", topology="ring")
    sample_bytes = 2 if factor == 1 else 4
    np.testing.assert_allclose(result.estimate, signals, atol=15 / 2**16, rtol=0)
    assert result.summary["raw_bytes"] == sample_bytes * (6 * 200 - 50)
    assert result.summary["bytes_by_kind"]["y"] == sample_bytes * (5 * 200 - 50)


def test_bytes_on_air_count_every_hop_to_the_sink():
    result = run(SIGNALS, mode="raw", topology="ring", sink=4)
    sizes, summary = count_bytes_by_source(result.traffic), result.summary
    distances = nx.shortest_path_length(nx.cycle_graph(6), 4)
    assert {row.target for row in result.traffic} == {4}
    assert summary["bytes_on_air"] == sum(sizes[node] * distances[node] for node in sizes)
    assert summary["busiest_node_bytes"] == 3 * sizes[0]
    assert summary["raw_multiple"] == summary["bytes_on_air"] / (2 * SIGNALS.size)


def test_raw_mode_rejects_measurements():
    with pytest.raises(InputError, match="needs signals"):
        run(measurements=[{"y": [1.0], "phi": [[1.0]], "shape": 1}], mode="raw")


def test_routes_are_shortest_and_share_the_sinks_neighbours():
    network = run(np.ones((33, 2)), mode="raw", degree=4).network
    graph = nx.Graph(dict(enumerate(network.neighbours)))
    routes = find_sink_routes(network, 0)
    assert all(nx.is_path(graph, route) for route in routes.values())
    assert {n: len(r) - 1 for n, r in routes.items()} == nx.shortest_path_length(graph, 0)
    # An even split of the 32 routes over 4 neighbours is 8.
    assert max(Counter(route[-2] for route in routes.values() if route[1:]).values()) <= 9


@pytest.mark.parametrize(("snr", "max_bits"), [(20, 7.8), (60, 14.4)])
def test_measurement_bits_follow_the_noise_and_cost_no_accuracy(snr, max_bits):
    options = {**RING, "method": invert_operator, "mode": "fusion", "snr": snr}
    options["param"] = {"std": 10 ** (-snr / 20)}
    result, exact = run(SIGNALS, **options), run(SIGNALS, bits=64, **options)
    assert result.nmse <= 1.015 * exact.nmse
    assert 8 * result.summary["bytes_by_kind"]["y"] / SIGNALS[1:].size <= max_bits


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-60), (0, 1j)])
def test_measurements_with_unknown_noise_arrive_intact(offset, scale):
    phi = np.linalg.qr(np.random.default_rng(1).standard_normal((20, 20)))[0]
    signals = offset + scale * SIGNALS[:, :20]
    nodes = [{"y": phi @ signal, "phi": phi, "shape": 20} for signal in signals]
    result = run(measurements=nodes, method=invert_operator, param={"std": 0.0}, mode="fusion")
    np.testing.assert_allclose(result.estimate, signals, atol=1e-4 * abs(scale), rtol=0)


def test_wide_error_bars_do_not_erase_the_estimate():
    signals = 20 + SIGNALS
    result = run(
        signals, method=invert_operator, param={"std": 1e6}, mode="fusion", snr=np.inf, **RING
    )
    np.testing.assert_allclose(result.estimate, signals, atol=0.04, rtol=0)


def test_uplink_only_sends_nothing_back():
    result = run(SIGNALS, method=invert_operator, mode="fusion", sink=3, uplink_only=True, **RING)
    assert {row.target for row in result.traffic} == {3}
    assert result.nmse == pytest.approx(0.01, rel=0.2)
    assert sorted(result.nodes[0]) == list(range(6))


@pytest.mark.parametrize(
    ("fault", "groups"),
    [
        ({}, [range(6)]),
        ({"loss": 0.3}, [range(6)]),
        ({"crash": "2@1"}, [[0, 1, 3, 4, 5]]),
        ({"crash": ["0@1", "3@1"]}, [[1, 2], [4, 5]]),
    ],
)
def test_flooding_gives_each_node_the_measurements_of_its_component(fault, groups):
    result = run(SIGNALS, method=invert_operator, mode="flooding", snr=np.inf, **RING, **fault)
    assert result.summary["partitions"] == [list(group) for group in groups]
    for group in groups:
        for node in group:
            mean = result.nodes[0][node]["mean"]
            np.testing.assert_allclose(mean, SIGNALS[list(group)].mean(0), atol=1e-12)


def test_flooding_broadcasts_each_measurement_once_from_each_node():
    result = run(SIGNALS, method=invert_operator, mode="flooding", snr=np.inf, **RING)
    # The node opposite a measurement's origin receives it from both sides, and does not forward it.
    assert 1 <= result.summary["bytes_on_air"] / (6 * 5 * 8 * 200) <= 1.08


@pytest.mark.parametrize("options", [{"mode": "flooding"}, {"mode": "fusion", "sink": 4}])
def test_result_is_independent_of_the_ranks(tmp_path, options):
    options = {"scene": "jsm1", "length": 16, "nodes": 5, "topology": "ring", **options}
    options |= {"method": "dcs-gauss", "max_iterations": 3, "loss": 0.2}
    arguments = list(format_arguments(options))
    process = run_mpi(2, "-m", "launch", *arguments, "--out=run", "--no-report", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    actual, expected = load(tmp_path / "run"), run(**options)
    np.testing.assert_array_equal(actual.estimate, expected.estimate)
    assert (actual.traffic, actual.radio) == (expected.traffic, expected.radio)
    assert actual.history == expected.history
