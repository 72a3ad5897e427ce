"""Recordings of several windows: warm starts, silence, changes, and the window boundary."""

from collections import Counter

import numpy as np
import pytest
from scipy.signal import lfilter

from launch.api import run
from node.bases.transforms import make_basis
from node.methods.ep import stream
from node.methods.ep.method import recover
from node.observation import Observation
from tests.support import compute_nmse, measure_signals, run_method

WINDOW = 128


def make_sources(count, window_count, seed, slope=0.9):
    """Return independent signals whose power falls with frequency."""
    length = window_count * WINDOW
    white = np.random.default_rng(seed).standard_normal((count, length))
    spectrum = (np.arange(length) / window_count + 3) ** -slope
    return make_basis((length,), "dct").synthesise(white * spectrum)


def make_mixtures(window_count, seed=0, node_count=6):
    gains = np.random.default_rng(seed).standard_normal((node_count, 2))
    innovations = 0.1 * make_sources(node_count, window_count, seed + 1)
    return gains @ make_sources(2, window_count, seed + 2) + innovations


def run_windows(signals, **options):
    return run(signals, window=WINDOW, **{"rate": 0.3, **options})


def count_epoch_bytes(result):
    counts = Counter()
    for row in result.traffic:
        counts[row.epoch] += row.bytes
    return np.array([counts[epoch] for epoch in range(len(result.nodes))])


def compute_error(result, start=0, stop=None):
    return np.linalg.norm((result.estimate - result.truth)[:, start:stop])


@pytest.fixture
def run_cold(monkeypatch):
    """Return a `run_windows` with exact averages in which every window starts cold."""

    def run_without_state(signals, **options):
        with monkeypatch.context() as patch:
            patch.setattr(stream.Stream, "export_state", lambda self: {})
            return run_windows(signals, mode="fusion", **options)

    return run_without_state


def test_warm_starts_send_less_for_the_same_error_and_follow_a_change_of_sources(run_cold):
    signals = np.hstack([make_mixtures(3), make_mixtures(2, seed=10)])
    result, cold = run_windows(signals, consensus="tree"), run_cold(signals)
    sent = count_epoch_bytes(result)
    assert sent[1:3].max() < 0.6 * sent[0]
    for window in (WINDOW, 3 * WINDOW), (3 * WINDOW, None):
        assert compute_error(result, *window) < 1.06 * compute_error(cold, *window)
    assert 0.9 < np.mean(np.abs(result.estimate - signals) <= 1.96 * result.std) < 0.99


def test_a_restart_within_a_warm_start_loses_no_source():
    rng, positions = np.random.default_rng(5), np.arange(2, 9) / 9
    signals = 0.05 * rng.standard_normal((7, 4 * WINDOW))
    for mode, frequency in enumerate([0.1, 0.275], 1):  # Narrow resonances trigger restarts.
        denominator = [1, -1.9 * np.cos(2 * np.pi * frequency), 0.95**2]
        source = lfilter([1], denominator, rng.standard_normal(4 * WINDOW))
        signals += np.outer(np.sin(mode * np.pi * positions), source)
    result = run_windows(signals, rate=0.25, mode="fusion", seed=5)
    for start in range(WINDOW, 4 * WINDOW, WINDOW):
        window = signals[:, start : start + WINDOW]
        assert compute_error(result, start, start + WINDOW) < 0.25 * np.linalg.norm(window)


def test_unrelated_nodes_fall_silent_and_find_common_sources_on_a_retry(monkeypatch):
    monkeypatch.setattr(stream, "RETRY_EPOCHS", 2)
    signals = np.hstack([make_sources(5, 2, seed=5), make_mixtures(1, node_count=5)])
    result, isolated = (
        run_windows(signals, rate=0.5),
        run_windows(signals, rate=0.5, mode="isolated"),
    )
    sent = count_epoch_bytes(result)
    assert sent[1] < 0.02 * sent[0]
    assert compute_error(result, 0, 2 * WINDOW) < 1.03 * compute_error(isolated, 0, 2 * WINDOW)
    assert compute_error(result, 2 * WINDOW) < 0.75 * compute_error(isolated, 2 * WINDOW)


def observe_second_window(signals, rate, states):
    return [
        Observation(each.y, each.sensing, each.node, seed=each.seed, epoch=1, previous_state=state)
        for each, state in zip(measure_signals(signals, rate, seed=1), states, strict=True)
    ]


@pytest.fixture(scope="module")
def first_window_states():
    first = make_mixtures(2)[:, :WINDOW]
    return [result.state for result in run_method(recover, measure_signals(first, 0.3))]


@pytest.mark.parametrize(("has_state", "length"), [(False, 96), (True, WINDOW)])
def test_a_node_with_no_state_or_wrong_gains_joins_a_warm_start(
    has_state, length, first_window_states
):
    states, second = list(first_window_states), make_mixtures(2)[:, WINDOW : WINDOW + length]
    wrong = {name: -states[2][name] for name in ("gains", "gain_weighted_mean")}
    states[2] = {**states[2], **wrong} if has_state else None
    observations = observe_second_window(second, 0.3, states)
    shared, isolated = (run_method(recover, observations, alone) for alone in (False, True))
    assert [stream.Plan(*result.state["plan"]).age for result in shared] == [2] * 6
    assert compute_nmse(second[2:3], shared[2:3]) < 0.7 * compute_nmse(second[2:3], isolated[2:3])


def test_overdetermined_components_need_fewer_operations_for_the_same_error(monkeypatch):
    first, second = np.hsplit(make_mixtures(2, node_count=10), 2)
    results = run_method(recover, measure_signals(first, 0.5), components=2, prior="tree")
    observations = observe_second_window(second, 0.5, [result.state for result in results])
    single = run_method(recover, observations, components=2, prior="tree")
    monkeypatch.setattr("node.methods.ep.coefficient.model.OVERDETERMINED_RATIO", np.inf)
    repeated = run_method(recover, observations, components=2, prior="tree")
    assert sum(single[0].operations) < 0.8 * sum(repeated[0].operations)
    assert compute_nmse(second, single) < 1.05 * compute_nmse(second, repeated)


@pytest.mark.parametrize("is_continuous", [True, False])
def test_the_previous_window_improves_the_first_samples_only_if_adjacent(is_continuous, run_cold):
    windows = make_sources(1, 12, seed=7, slope=1.5).reshape(12, WINDOW)
    signal = (windows if is_continuous else windows[::-1]).reshape(1, -1)
    options = {"rate": 0.1, "prior": "spectrum"}
    steps = []
    for result in run_windows(signal, **options), run_cold(signal, **options):
        errors = (result.estimate - signal).reshape(12, WINDOW)
        steps.append(np.linalg.norm(errors[1:, 0] - is_continuous * errors[:-1, -1]))
    assert steps[0] < (0.8 if is_continuous else 1.15) * steps[1]
