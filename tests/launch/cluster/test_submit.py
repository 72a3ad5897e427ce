"""The scripts of `submit --dry-run`, which need no Slurm."""

import json
import os
import subprocess
import sys

import pytest

from tests.launch.sweeps.support import SMALL_EXPERIMENT

SPECIAL_CHARACTERS = """it's "$(touch oops)" `touch oops`; *"""


@pytest.fixture(autouse=True)
def without_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_jobs_values_reach_the_program_unchanged(launch, tmp_path):
    (tmp_path / f"{SPECIAL_CHARACTERS}.csv").write_text(
        "".join(f"{n * n % 11}.5,{n**3 % 13}.5\n" for n in range(32))
    )
    (tmp_path / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    status, script, errors = launch(
        *(
            "submit",
            "--dry-run",
            "--input",
            f"{SPECIAL_CHARACTERS}.csv",
            "--snr=-3",
            "--out",
            SPECIAL_CHARACTERS,
        ),
        *("--module", SPECIAL_CHARACTERS, "--account=lab", "--hosts=2", "--sbatch=--qos=long"),
        f"--launcher={sys.executable} echo.py",
    )
    assert status == 0, errors
    for directive in ("--account=lab", "--ntasks=2", "--nodes=2", "--qos=long", "--requeue"):
        assert f"#SBATCH {directive}\n" in script
    module = 'module() { printf "%s\\n" "$2"; }\n'
    process = subprocess.run(["/bin/bash", "-c", module + script], capture_output=True, text=True)
    loaded, arguments = process.stdout.splitlines()
    assert (loaded, process.stderr) == (SPECIAL_CHARACTERS, "")
    assert json.loads(arguments)[:6] == ["-n", "2", sys.executable, "-P", "-m", "launch"]
    expected = {
        f"--input={tmp_path / SPECIAL_CHARACTERS}.csv",
        f"--out={tmp_path / SPECIAL_CHARACTERS}",
        "--snr=-3.0",
    }
    assert expected < set(json.loads(arguments))
    assert len(list(tmp_path.iterdir())) == 2


def test_an_array_omits_finished_shards(launch, tmp_path):
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT + "max_iterations = 2\ntrials = 12")
    arguments = ("submit", "e.toml", "--dry-run", "--max-array=5", "--at-once=2")
    script = launch(*arguments)[1]
    assert "#SBATCH --array=0-4%2\n" in script
    assert "--gather" in script
    environment = os.environ | {"SLURM_ARRAY_TASK_ID": "1"}
    subprocess.run(["/bin/bash", "-c", script], env=environment, check=True, timeout=120)
    assert "#SBATCH --array=0,2-4%2\n" in launch(*arguments)[1]
    assert "2 done, 10 to do" in launch("submit", "e.toml", "--status")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scene=jsm1", "--out=run"], "no sbatch here"),
        (["--scene=jsm1", "--dry-run", "--partition=a\nb"], "one line"),
        (["--scene=jsm1", "--nodes=2", "--ranks=3"], "3 ranks"),
        (["--scene=jsm1", "--out=."], "never overwritten"),
        (["--input=absent.png"], "absent.png"),
        (["--trials=3"], "needs an experiment file"),
        (["e.toml", "--rate=0.2"], "go in its file"),
        (["e.toml", "--max-array=0"], "at least 1"),
    ],
)
def test_bad_input_is_rejected_before_the_queue(launch, tmp_path, arguments, message):
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT)
    status, out, errors = launch("submit", *arguments)
    assert (status, out) == (2, "")
    assert message in errors
