"""Simulated time, batteries, restarts and captures of complete runs."""

import inspect
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from launch.api import load, run
from launch.cluster.scripts import format_arguments
from protocol.requests import Average, Iterate
from tests.support import run_mpi

SMALL = {"scene": "jsm1", "length": 32, "nodes": 5, "topology": "ring", "max_iterations": 4}
SIGNALS = np.random.default_rng(0).standard_normal((4, 16 * 6)).cumsum(axis=1)
STREAM = {"window": 16, "topology": "ring", "max_iterations": 3, "tolerance": 0}


def recover(observation, operations=1e6):
    estimate = observation.sensing.adjoint(observation.y) / 8
    while True:
        yield Average({"x": estimate})
        yield Iterate(estimate, 1.0, operations=operations * (1 + observation.node))


METHOD_FILE = "from protocol.requests import Average, Iterate\n" + inspect.getsource(recover)


def run_stream(**options):
    return run(SIGNALS, method=recover, **STREAM | options)


@pytest.mark.parametrize("mode", ["decentralized", "fusion"])
def test_times_energy_and_deaths_do_not_depend_on_the_ranks(launch, tmp_path, mode):
    np.save(tmp_path / "signals.npy", SIGNALS)
    (tmp_path / "own.py").write_text(METHOD_FILE)
    arguments = list(format_arguments(STREAM))
    arguments += ["--input=signals.npy", "--method=own.py:recover", f"--mode={mode}", "--capture"]
    arguments += ["--frame-loss=0.2", "--sleep=0.1", "--battery=0.15", "--no-report"]
    assert launch(*arguments, "--out=one")[0] == 0
    process = run_mpi(3, "-m", "launch", *arguments, "--out=three", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    for name in ("activity.csv", "messages.csv", "capture.pcap"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "three" / name).read_bytes()
    assert load(tmp_path / "one").summary["first_death_seconds"] > 0


def test_computing_takes_the_time_of_the_declared_operations():
    result = run_stream(mode="isolated", slowdown=50)
    assert result.summary["latency_seconds"] == approx(3 * 4e6 * 50e-9)
    assert [row["seconds"] for row in result.history[:3]] == approx([0.2, 0.4, 0.6])
    assert result.summary["busiest_joules"] == approx(6 * (0.6 * 0.1 + 600 * 60e-6))
    assert result.summary["computing_is_costed"]


def test_a_method_without_operation_counts_is_reported_as_such(launch, tmp_path):
    (tmp_path / "own.py").write_text(METHOD_FILE.replace(", operations=operations *", ")  #"))
    output = launch(
        "--scene=jsm1", "--nodes=2", "--max-iterations=1", "--method=own.py:recover", "--no-report"
    )[1]
    assert "computing is left out" in output


def test_fusion_on_a_line_takes_a_slot_for_each_frame_and_hop(tmp_path):
    (tmp_path / "line.txt").write_text("0 1\n1 2\n")
    result = run(
        **SMALL | {"nodes": 3, "topology": tmp_path / "line.txt"}, mode="fusion", slowdown=0
    )
    # Node 1 takes part in every hop, so no two can share a slot.
    frame_count = sum(hop.messages * -(-hop.size // 102) for hop in result.radio)
    assert result.summary["latency_seconds"] == approx(0.01 * frame_count)


def test_an_epoch_longer_than_the_period_gives_a_factor_and_no_lifetime():
    summary = run_stream(period=0.1).summary
    assert summary["overload_factor"] == approx(summary["latency_seconds"] / 0.1)
    assert summary["lifetime_seconds"] is None
    assert "cannot keep up" in summary["warnings"][-1]


def test_a_sleeping_radio_pays_only_for_the_frames_that_it_receives():
    hops = run(**SMALL, sleep=0.5).radio
    fraction_off = sum(hop.receiver_off for hop in hops) / sum(hop.messages for hop in hops)
    assert fraction_off == approx(0.5, abs=0.1)


def test_a_battery_runs_out_between_epochs_at_the_baseline_power():
    # Each epoch costs node 0 its three iterations, 3 mJ, and 600 s at 60 uW, 36 mJ.
    result = run_stream(mode="isolated", battery=0.1)
    assert result.node_table[0]["death_seconds"] == approx(1200 + (0.1 - 2 * 0.039 - 0.003) / 60e-6)
    assert [0 in nodes for nodes in result.nodes] == [True] * 3 + [False] * 3
    first_death = result.summary["first_death_seconds"]
    assert (
        first_death == result.summary["lifetime_seconds"] == result.node_table[3]["death_seconds"]
    )


def test_a_node_stops_transmitting_when_its_battery_is_empty():
    options = SMALL | {"max_iterations": 10, "tolerance": 0, "method": recover, "sleep_watts": 0}
    options["param"] = {"operations": 1e8}  # Node 4 spends 0.5 J on each iteration.
    result = run(**options, battery=4.3)
    assert result.summary["crashed"] == [4]
    assert max(r.iteration for r in result.traffic if r.source == 4 and r.kind != "idle") == 9
    for row in result.node_table[:4]:
        assert row["remaining_joules"] == approx(4.3 - row["joules"])


def test_the_sink_is_mains_powered_in_fusion_mode_unless_stated():
    options = {"mode": "fusion", "battery": 1, "param": {"operations": 1e8}}
    assert run_stream(**options).summary["crashed"] == []
    assert run_stream(**options, sink_power="battery").summary["stop_reason"] == "no-fusion-centre"


def test_resuming_restores_the_clock_and_the_batteries(tmp_path):
    def recover_until_interrupted(observation):
        if observation.epoch == 2 and not (tmp_path / "resumed").exists():
            raise KeyboardInterrupt
        yield from recover(observation)

    options = STREAM | {"method": recover_until_interrupted, "battery": 0.25, "capture": True}
    with pytest.raises(KeyboardInterrupt):
        run(SIGNALS, out=tmp_path / "run", **options)
    (tmp_path / "resumed").touch()
    resumed, expected = (
        run(SIGNALS, out=tmp_path / "run", resume=True, **options),
        run(SIGNALS, **options),
    )
    assert (resumed.activity, resumed.pcap) == (expected.activity, expected.pcap)
    assert resumed.summary["first_death_seconds"] > 1200


def test_a_node_restarts_in_the_first_epoch_after_its_downtime():
    result = run_stream(crash=["2@2-8", "2@16"])
    assert [2 in nodes for nodes in result.nodes] == [False] * 3 + [True] * 2 + [False]


@pytest.mark.parametrize("crash", ["1@5-5", "1@5-", "1@0-1"])
def test_an_empty_downtime_is_rejected(crash):
    with pytest.raises(ValueError, match="NODE@FROM-TO"):
        run_stream(crash=crash)


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_decodes_the_frames_of_the_traffic_log(tmp_path):
    result = run(out=tmp_path / "run", **SMALL, frame_loss=0.1, capture=True)
    fields = ("frame.time_epoch", "wpan.src16", "wpan.dst16", "data.len", "wpan.fcs_ok")
    command = ["tshark", "-r", tmp_path / "run/capture.pcap", "-T", "fields"]
    command += [f"-e{field}" for field in fields] + ["-d", "wpan.panid==0xdc5,data"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    frames, payloads, radios_in_use = Counter(), Counter(), []
    for seconds, source, target, size, is_valid in map(str.split, output.splitlines()):
        source, target = int(source, 16), int(target, 16)
        assert is_valid in ("1", "True")
        frames[source, target] += 1
        payloads[source] += int(size)
        radios_in_use += [(seconds, node) for node in {source, target} - {0xFFFF}]
    assert len(radios_in_use) == len(set(radios_in_use))
    expected_frames, expected_payloads = Counter(), Counter()
    for hop in result.radio:
        count = -(-hop.size // 102)
        unicasts, broadcasts = hop.messages - hop.broadcasts, hop.broadcasts - hop.copies
        expected_frames[hop.source, hop.target] += unicasts * count + hop.resent_frames
        expected_frames[hop.source, 0xFFFF] += broadcasts * count
        expected_payloads[hop.source] += (unicasts + broadcasts) * hop.size + hop.resent_bytes
    assert (frames, payloads) == (expected_frames, expected_payloads)
    assert frames.total() > 0
    messages = load(tmp_path / "run").messages
    assert sum(m.bytes * len(m.targets.split()) for m in messages) == result.summary["bytes_sent"]
    assert max(m.end_seconds for m in messages) <= result.summary["latency_seconds"]


def test_the_default_method_regains_its_accuracy_after_a_restart():
    rng = np.random.default_rng(0)
    sources = rng.standard_normal((5, 6 * 128)).cumsum(axis=1)
    signals = sources[0] + 0.1 * sources[1:]

    def compute_late_error(**options):
        result = run(signals, window=128, rate=0.25, **options)
        return np.linalg.norm((result.estimate - signals)[:, 3 * 128 :]), result.summary["crashed"]

    (error, crashed), (expected, _) = compute_late_error(crash="2@2-3"), compute_late_error()
    assert crashed == [2]
    assert error <= 1.03 * expected
