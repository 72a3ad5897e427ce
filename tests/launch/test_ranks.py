"""Real MPI ranks."""

import os
import subprocess
import sys

import numpy as np
import pytest

from launch.api import load, run
from launch.cluster.scripts import format_arguments
from tests.support import read_manual_blocks, run_mpi

SCENE = {"size": 32, "block": 8, "nodes": 6}


@pytest.mark.parametrize(
    ("method", "mode", "ranks"),
    [("ep", "decentralized", 6), ("wbdcs-bkf", "decentralized", 4), ("ep", "fusion", 3)],
)
def test_placement_does_not_change_the_result(tmp_path, method, mode, ranks):
    options = {**SCENE, "method": method, "mode": mode, "max_iterations": 12}
    arguments = list(format_arguments(options))
    process = run_mpi(
        ranks, "-m", "launch", *arguments, "--out", "run", "--no-report", cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr
    distributed, single_process = load(tmp_path / "run"), run(**options)
    np.testing.assert_allclose(distributed.estimate, single_process.estimate, rtol=1e-9)
    assert sorted(distributed.traffic) == sorted(single_process.traffic)
    assert len(set(distributed.summary["placement"])) == ranks
    assert process.stdout.count("NMSE") == 1


def test_invalid_file_on_one_rank_stops_all_with_one_message(tmp_path):
    for node in range(3):
        y = np.full(4, np.nan if node == 2 else 1.0)
        np.savez(tmp_path / f"node_00{node}", y=y, phi=np.eye(4, 8), shape=8)
    process = run_mpi(3, "-m", "launch", "--measurements", ".", cwd=tmp_path)
    assert process.returncode == 2
    assert process.stderr.count("dcsnet:") == 1
    assert "node_002.npz" in process.stderr
    assert "NaN" in process.stderr


@pytest.mark.parametrize(
    ("exception", "expected_status"),
    [("ValueError", 1), ("SystemExit", 1), ("InputError", 2), ("RunError", 1)],
)
def test_an_exception_in_one_rank_aborts_all(tmp_path, exception, expected_status):
    (tmp_path / "broken.py").write_text(
        "from launch.api import InputError, RunError\n"
        "from protocol.requests import Average\n"
        "def recover(observation):\n"
        "    while observation.node != 1:\n"
        "        yield Average({'y': observation.y})\n"
        f"    raise {exception}('it broke')\n"
    )
    arguments = ("--scene", "jsm1", "--method", "broken:recover")
    process = run_mpi(3, "-m", "launch", *arguments, cwd=tmp_path, timeout=60)
    assert process.returncode == expected_status
    assert "it broke" in process.stderr


def test_communicator_of_size_one_reports_the_launcher_mismatch(tmp_path):
    env = os.environ | {"SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "0"}
    command = [sys.executable, "-m", "launch"]
    process = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60
    )
    assert process.returncode == 2
    assert "launcher" in process.stderr


def test_a_users_script_runs_under_mpirun(tmp_path):
    (tmp_path / "script.py").write_text(read_manual_blocks("python.md", "python")[0])
    process = run_mpi(2, "-W", "error", "script.py", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    namespace = {}
    exec((tmp_path / "script.py").read_text(), namespace)
    assert process.stdout.count(str(namespace["measured"].nmse)) == 2


def test_other_ranks_import_no_module_that_only_rank_0_or_another_mode_needs(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, pathlib, launch.cli\n"
        "assert launch.cli.main(['--no-report', '--size', '16', '--block', '8']) == 0\n"
        "from mpi4py import MPI\n"
        "pathlib.Path(f'{MPI.COMM_WORLD.rank}.txt').write_text(' '.join(sys.modules))\n"
    )
    process = run_mpi(2, "script.py", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    root, other = (set((tmp_path / f"{rank}.txt").read_text().split()) for rank in range(2))
    root_only = {
        *("argparse", "csv", "json", "logging", "msgspec", "networkx", "PIL", "pywt"),
        *("launch.commands.console", "launch.output", "launch.readers.dispatch"),
        *("launch.simulation.accounting", "launch.simulation.summary", "launch.sources.factory"),
        *("protocol.channel.tsch", "protocol.monitoring.energy", "protocol.monitoring.timeline"),
    }
    assert root_only <= root - other
    unused = {
        *("launch.analysis", "matplotlib", "polars", "scipy", "protocol.consensus.secure"),
        *("protocol.runtime.flooding", "protocol.runtime.fusion"),
    }
    assert unused.isdisjoint(other)
