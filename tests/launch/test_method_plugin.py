import runpy
import shlex
from pathlib import Path

import pytest

from launch.api import load, run
from launch.cluster.scripts import format_arguments
from launch.conformance import check_method
from tests.support import read_manual_blocks, run_mpi

SCENE = {"scene": "jsm1", "length": 64, "common_sparsity": 8, "innovation_sparsity": 0, "nodes": 8}


@pytest.fixture
def diffusion(tmp_path):
    (tmp_path / "diffusion.py").write_text(read_manual_blocks("plugins/method.md", "python")[0])
    return f"{tmp_path / 'diffusion.py'}:recover"


@pytest.mark.usefixtures("diffusion")
def test_manual_example_runs_with_the_manual_command(launch):
    arguments = shlex.split(read_manual_blocks("plugins/method.md", "sh")[0].replace("\\\n", ""))
    assert launch(*arguments[3:], "--no-report")[0] == 0
    network, fusion, isolated = map(load, sorted(Path("results/runs").glob("*/[123]-*")))
    assert max(network.nmse, fusion.nmse) < 0.1 < 0.3 < isolated.nmse
    assert network.summary["bytes_by_kind"]["proposal"] > 0


@pytest.mark.parametrize("fault", [{"loss": 0.3}, {"crash": "2@5"}, {"topology": "ring"}])
def test_manual_example_tolerates_faults_and_other_graphs(diffusion, fault):
    assert run(method=diffusion, rate=0.25, **SCENE, **fault).nmse < 0.2


def test_manual_example_conforms_and_runs_under_mpi(diffusion, tmp_path):
    check_method(runpy.run_path(str(tmp_path / "diffusion.py"))["recover"])
    options = {**SCENE, "method": diffusion, "max_iterations": 20}
    flags = list(format_arguments(options))
    process = run_mpi(2, "-m", "launch", *flags, "--no-report", "--out", "result", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert load(tmp_path / "result").nmse == run(**options).nmse
