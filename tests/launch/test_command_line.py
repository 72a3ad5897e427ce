import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from launch.api import load

SMALL_RUN = ("--scene", "jsm1", "--length", 64, "--nodes", 4, "--no-report")


def write_node_files(directory, signals, rows=24):
    directory.mkdir()
    for node, signal in enumerate(signals):
        phi = np.random.default_rng(node).standard_normal((rows + node, signal.size))
        np.savez(
            directory / f"node_{node:03d}", y=phi @ signal.ravel(), phi=phi, shape=signal.shape
        )


def create_sinusoids(nodes=3, length=48):
    return np.sin(np.outer(1 + np.arange(nodes) / 9, np.linspace(0, 6, length))) + 2


def read_table(path):
    with Path(path).open() as stream:
        return list(csv.DictReader(stream))


def test_default_run_meets_its_targets(launch):
    assert launch("--out", "network", "--no-report")[0] == 0
    assert launch("--out", "isolated", "--no-report", "--mode", "isolated")[0] == 0
    network, isolated = load("network").summary, load("isolated").summary
    assert network["nmse"] <= 0.0285
    assert network["bytes_sent"] <= 32e3
    assert network["psnr"] >= isolated["psnr"] + 0.4
    assert isolated["bytes_sent"] == 0


def test_summary_agrees_with_the_files(launch, tmp_path):
    write_node_files(tmp_path / "in", create_sinusoids())
    np.save("truth.npy", create_sinusoids())
    status, out, _ = launch("--measurements", "in", "--truth", "truth.npy", "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    estimates = [np.load(f"run/nodes/node_00{node}.npz")["estimate"] for node in range(3)]
    errors = np.linalg.norm(estimates - create_sinusoids(), axis=1)
    variation = np.linalg.norm(
        create_sinusoids() - create_sinusoids().mean(1, keepdims=True), axis=1
    )
    traffic = [row for row in read_table("run/traffic.csv") if row["kind"] != "idle"]
    last = read_table("run/history.csv")[-1]
    assert status == 0
    assert summary["nmse"] == pytest.approx(
        np.mean(errors / np.linalg.norm(create_sinusoids(), axis=1))
    )
    assert summary["nmse_variation"] == pytest.approx(np.mean(errors / variation))
    assert summary["bytes_sent"] == sum(int(row["bytes"]) for row in traffic) == int(last["bytes"])
    assert summary["messages_sent"] == sum(int(row["messages"]) for row in traffic)
    assert float(last["nmse"]) == pytest.approx(summary["nmse"])
    assert f"NMSE {summary['nmse']:.4g}" in out
    assert Path("run/report.html").exists()


def test_config_repeats_a_run(launch):
    launch(*SMALL_RUN, "--seed", 5, "--snr", "inf", "--loss", 0.1, "--out", "first")
    launch("--config", "first/config.toml", "--out", "second", "--no-report")
    np.testing.assert_array_equal(load("first").estimate, load("second").estimate)
    assert load("first").traffic == load("second").traffic


def test_an_earlier_run_is_never_overwritten(launch):
    launch(*SMALL_RUN, "--out", "run")
    original_summary = Path("run/summary.json").read_text()
    status, _, errors = launch(*SMALL_RUN, "--out", "run")
    assert status == 2
    assert "--resume" in errors
    assert Path("run/summary.json").read_text() == original_summary
    assert [launch(*SMALL_RUN)[0] for _ in range(2)] == [0, 0]
    assert len(list(Path("results/runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rate 0", "--rate"),
        ("--rate 1.5", "--rate"),
        ("--rate nan", "--rate"),
        ("--snr nan", "--snr"),
        ("--rat 0.5", "did you mean --rate?"),
        ("--mode fusoin", "did you mean fusion?"),
        ("--method wbdcs", "did you mean wbdcs-bkf?"),
        ("--method nowhere:recover", "nowhere"),
        ("--param unheard=1", "no parameter unheard"),
        ("--nodes 4 --degree 4", "degree"),
        ("--basis bior2.2", "not an orthogonal wavelet"),
        ("--levels 9", "--levels"),
        ("--measurements absent", "absent"),
        ("--config absent.toml", "absent.toml"),
        ("--resume", "--out"),
        ("--mode fusion --sink 16", "--sink must be a node from 0 to 15"),
        ("--method interpolation --sensing gaussian", "--sensing regular"),
        ("--method wbdcs-bkf --sensing separable", "cannot take separable"),
        ("--method wbdcs-bkf --size 1024 --block 1024 --nodes 1", "GB of memory"),
        ("--method wbdcs-bkf --size 1024 --block 256 --rate 0.0001", "use --method ep"),
        ("sweeep", "did you mean sweep?"),
    ],
)
def test_bad_input_gives_one_message_and_writes_no_files(launch, tmp_path, arguments, message):
    status, _, errors = launch(*arguments.split())
    assert status == 2
    assert message in errors
    assert errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [("--help", "usage:"), ("compare -h", "usage:"), ("traffic finished", "lifetime")],
)
def test_inherited_task_count_does_not_block_serial_commands(
    format1_directory, arguments, expected_output
):
    process = subprocess.run(
        [sys.executable, "-m", "launch", *arguments.split()],
        cwd=format1_directory,
        env=os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert process.returncode == 0, process.stderr
    assert expected_output in process.stdout


def test_nodes_of_different_shapes_are_rejected(launch, tmp_path):
    write_node_files(tmp_path / "in", [np.ones(48), np.ones((6, 8))])
    status, _, errors = launch("--measurements", "in")
    assert status == 2
    assert "node 1 has shape (6, 8)" in errors


def test_complex_data_is_rejected_by_a_real_method(launch, tmp_path):
    write_node_files(tmp_path / "in", create_sinusoids() * 1j)
    status, _, errors = launch("--measurements", "in", "--method", "wbdcs-bkf")
    assert status == 2
    assert "cannot take complex" in errors


def test_a_crashed_fusion_centre_gives_no_result(launch):
    status, _, errors = launch(*SMALL_RUN, "--mode", "fusion", "--crash", "0@2", "--out", "run")
    assert status == 1
    assert "fusion centre" in errors
    assert load("run").estimate is None


def test_crash_of_all_nodes_gives_no_result(launch):
    status, _, errors = launch(*SMALL_RUN, "--crash", "0@1", "1@2", "2@2", "3@3")
    assert status == 1
    assert "every node crashed" in errors


def test_crash_iteration_counts_across_epochs_and_is_permanent(launch):
    np.save("signals.npy", create_sinusoids(4, 96))
    limits = ("--window", 32, "--max-iterations", 3, "--tolerance", 0, "--no-report")
    launch("--input", "signals.npy", *limits, "--crash", "2@5", "--out", "run")
    result = load("run")
    assert [sorted(nodes) for nodes in result.nodes] == [[0, 1, 2, 3], [0, 1, 3], [0, 1, 3]]
    assert result.summary["partitions"] == [[0, 1, 3]]


@pytest.mark.parametrize("sensing", ["gaussian", "separable"])
def test_sense_writes_what_a_run_would_measure(launch, sensing):
    scene = ("--size", 24, "--block", 8, "--nodes", 4, "--sensing", sensing)
    assert launch("sense", *scene, "--out", "in")[0] == 0
    launch(*scene, "--out", "direct", "--no-report")
    launch("--measurements", "in", "--truth", "in/truth.npz", "--out", "read", "--no-report")
    assert load("direct").summary["epochs"] > 1
    np.testing.assert_allclose(load("read").estimate, load("direct").estimate, rtol=1e-6)
    assert load("read").nmse == pytest.approx(load("direct").nmse)


@pytest.mark.parametrize("option", ["--budget=9000", "--secure"])
def test_compare_adds_the_baselines_where_there_are_signals(launch, option):
    assert launch("compare", *SMALL_RUN, "--max-iterations", 2, option, "--out", "all")[0] == 0
    rows = {row["name"]: row for row in read_table("all/compare.csv")}
    modes = ["decentralized", "fusion", "isolated", "flooding"]
    assert list(rows) == [*(f"ep, {mode}" for mode in modes), "raw", "interpolation, isolated"]
    assert {row["raw_bytes"] for row in rows.values()} == {str(2 * 4 * 64)}


def test_compare_scores_the_modes_and_another_tool(launch, tmp_path):
    write_node_files(tmp_path / "in", create_sinusoids())
    np.save("truth.npy", create_sinusoids())
    np.save("external.npy", 1.25 * create_sinusoids())
    arguments = ("--measurements", "in", "--truth", "truth.npy", "--estimates", "external.npy")
    assert launch("compare", *arguments, "--out", "all")[0] == 0
    rows = {row["name"]: row for row in read_table("all/compare.csv")}
    assert list(rows) == ["ep, decentralized", "ep, fusion", "ep, isolated", "external.npy"]
    assert float(rows["external.npy"]["nmse"]) == pytest.approx(0.25)
    assert rows["ep, isolated"]["bytes_sent"] == "0"
