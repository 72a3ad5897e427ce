"""The `audit` command: it finds the leaks of plain consensus, and none under `--secure`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

JSM1 = ("--scene", "jsm1", "--length", 64, "--nodes", 10, "--rate", 0.35, "--max-iterations", 25)
WBDCS = (*JSM1, "--method", "wbdcs-bkf")
# On Harary(5, 10), these are the neighbours of node 3.
SURROUNDING = (1, 2, 4, 5, 8)


@pytest.fixture
def run_audit(launch):
    """Return each target's `(error_from_averages, error_from_messages)`."""

    def compute_errors(*options, observers):
        arguments = "--observer", *observers, "--format", "json", "--no-report"
        status, output, error = launch("audit", *options, *arguments)
        assert status == 0, error
        rows = json.loads(output)
        return {r["node"]: (r["error_from_averages"], r["error_from_messages"]) for r in rows}

    return compute_errors


@pytest.fixture
def mixtures(tmp_path):
    """Options for 8 channels that mix two shared random walks with one of their own."""
    walks = np.random.default_rng(0).standard_normal((10, 256)).cumsum(1).reshape(10, 2, 128)
    walks = (walks - walks.mean(2, keepdims=True)) / walks.std(2, keepdims=True)
    signals = walks[0] + np.linspace(-0.5, 0.5, 8)[:, None, None] * walks[1] + 0.7 * walks[2:]
    signals /= signals.std(2, keepdims=True)
    np.save(tmp_path / "mixtures.npy", signals.reshape(8, -1))
    return "--input", tmp_path / "mixtures.npy", "--window", 128, "--rate", 0.4


@pytest.mark.parametrize("options", [(), ("--consensus", "admm", "--loss", 0.1)])
def test_one_observer_recovers_its_neighbours_under_wbdcs_bkf(run_audit, options):
    errors = run_audit(*WBDCS, *options, observers=[3])
    assert sorted(errors) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    from_averages, from_messages = np.transpose([errors[node] for node in SURROUNDING])
    assert from_messages.mean() < from_averages.mean() / 4


@pytest.mark.parametrize("observers", [SURROUNDING[:1], SURROUNDING[:4]])
def test_secure_messages_add_nothing_for_up_to_four_observers(run_audit, observers):
    from_averages, from_messages = np.transpose(
        [*run_audit(*WBDCS, "--secure", observers=observers).values()]
    )
    assert len(from_averages) == 10 - len(observers)
    assert from_messages == pytest.approx(from_averages, rel=0.03)


@pytest.mark.parametrize(("observers", "crashes"), [(SURROUNDING, ()), ((1, 2, 4, 5), ("8@0",))])
def test_observers_that_surround_a_node_recover_it_despite_the_masks(run_audit, observers, crashes):
    faults = [f"--crash={crash}" for crash in crashes]
    errors = run_audit(*WBDCS, "--secure", *faults, observers=observers)
    assert errors[3][1] < min(0.03, errors[3][0] / 4)
    assert errors[6][1] == pytest.approx(errors[6][0], rel=0.03)


def test_ep_leaks_without_masks_only(run_audit, mixtures):
    plain, secure = (
        np.mean([*run_audit(*mixtures, *options, observers=[0]).values()], 0)
        for options in ((), ("--secure",))
    )
    assert plain[1] < 0.85 * plain[0]
    assert secure[1] == pytest.approx(secure[0], rel=0.03)


def test_an_observer_without_a_signal_also_learns_from_ep(run_audit, mixtures):
    signals = np.load(mixtures[1])[:, :128]
    signals[0] = np.nan
    np.save(mixtures[1], signals)
    from_averages, from_messages = np.mean([*run_audit(*mixtures, observers=[0]).values()], 0)
    assert from_messages < from_averages < 0.9


def test_image_borders_leak_and_are_omitted_under_secure(run_audit):
    options = "--size", 32, "--block", 16
    plain, secure = (
        np.mean([*run_audit(*options, *flags, observers=[0]).values()], 0)
        for flags in ((), ("--secure",))
    )
    assert plain[1] < 0.95 * plain[0]
    assert secure[1] == pytest.approx(secure[0], rel=0.03)


def test_audit_writes_a_table_csv_and_figure(launch):
    status, table, _ = launch("audit", *WBDCS, "--nodes", 3, "--observer", 1, "--out", "audit")
    assert status == 0
    rows = list(csv.reader(Path("audit/audit.csv").read_text().splitlines()))
    assert table.split()[:3] == rows[0] == ["node", "error_from_averages", "error_from_messages"]
    assert np.array(table.split()[3:], float) == pytest.approx(
        np.ravel(rows[1:]).astype(float), 1e-3
    )
    assert [row[0] for row in rows[1:]] == ["0", "2"]
    assert Path("audit/audit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--observer", 10), "nodes 0 to 9"),
        (("--observer", *range(10)), "not all"),
        (("--observer", 0, "--method", "tswcs"), "no estimator for --method tswcs"),
        (("--observer", 0, "--mode", "fusion"), "needs --mode decentralized"),
        (("--observer", 0, "--crash", "0@0"), "in which an observer runs"),
        ((), "--observer"),
    ],
)
def test_bad_options_leave_no_files(launch, options, message):
    status, _, error = launch("audit", *WBDCS, "--max-iterations", 1, *options, "--out", "audit")
    assert status == 2
    assert message in error
    assert not Path("audit").exists()
