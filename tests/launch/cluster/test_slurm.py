"""`submit` against a real Slurm of one node, which these tests start and stop."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from launch.api import load, run
from tests.launch.sweeps import support
from tests.launch.sweeps.support import SMALL_EXPERIMENT, read_starts, read_untimed_rows, wait_until

PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, PROGRAMS)) or os.geteuid() != 0,
    reason="needs root, and the packages slurmctld, slurmd, slurm-client and munge",
)
CONFIG = """
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.sock,cred_expire=5
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MaxArraySize=3
MailProg=/bin/true
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName=debug Nodes=localhost Default=YES MaxTime=INFINITE State=UP
"""


def read_output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def wait_for_empty_queue():
    wait_until(lambda: not read_output("squeue", "--noheader"))


def find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        # MUNGE wants its socket where all can reach it, which pytest's directories are not.
        home = Path(stack.enter_context(TemporaryDirectory()))
        home.chmod(0o755)
        (home / "slurm.conf").write_text(CONFIG.format(home=home, ports=find_free_ports()))

        def start_daemon(*command):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)

        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        subprocess.run(["mungekey", "-c", "-k", home / "munge.key"], check=True)
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start_daemon("munged", "-F", f"--socket={home}/munge.sock", "--origin=127.0.0.1", *files)
        wait_until((home / "munge.sock").exists, 30)
        start_daemon("slurmctld", "-D", "-c")
        start_daemon("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: read_output("sinfo", "--noheader", "--format=%T").strip() == "idle", 60)
        yield
        read_output("scancel", "--me")
        wait_for_empty_queue()


def test_a_job_of_16_tasks_equals_a_local_run(launch, tmp_path):
    out = tmp_path / "it's 100%j $HOME"
    arguments = ("--scene=jsm1", "--length=32", "--max-iterations=3", "--no-report", "--out", out)
    status, _, errors = launch(
        "submit", *arguments, "--partition=debug", "--time=5", "--memory=500M"
    )
    assert status == 0, errors
    wait_for_empty_queue()
    assert "16 nodes on 16 ranks" in out.with_name(f"{out.name}.log").read_text()
    support.assert_same_run(load(out), run(scene="jsm1", length=32, max_iterations=3))


def test_an_array_equals_a_local_sweep_and_only_pending_shards_are_resubmitted(launch, tmp_path):
    grid = 'rate = [0.4, 0.6]\ntrials = 4\nmax_iterations = 3\nfigures.error.x = "rate"'
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT + grid)
    assert "8 runs in 3 tasks" in launch("submit", "e.toml", "--sbatch=--hold")[1]
    assert "8 to do\nin the queue: 4 pending" in launch("submit", "e.toml", "--status")[1]
    assert "still in the queue" in launch("submit", "e.toml")[2]
    read_output(
        "scontrol", "release", ",".join(read_output("squeue", "--noheader", "--format=%A").split())
    )
    wait_for_empty_queue()
    assert "8 done\nin the queue: nothing" in launch("submit", "e.toml", "--status")[1]
    assert (tmp_path / "e/error.png").exists()
    assert launch("sweep", "e.toml", "--jobs=1", "--runs=local", "--out=local")[0] == 0
    rows = read_untimed_rows(tmp_path / "local/runs.csv")
    assert read_untimed_rows(tmp_path / "e/runs.csv") == rows
    (tmp_path / f"results/runs/sweeps/{rows[-1]['key']}.json").unlink()
    assert "#SBATCH --array=2\n" in launch("submit", "e.toml", "--dry-run")[1]


def test_a_requeued_job_resumes_automatically(launch, tmp_path):
    arguments = [
        *support.write_recording(tmp_path, 2, epochs=4),
        "--method",
        support.write_instrumented_method(tmp_path),
    ]
    with support.limit_starts(tmp_path, 2):
        out = launch("submit", *arguments, "--out=run")[1]
        job = out.split()[2].rstrip(":")
        wait_until(lambda: len(read_starts(tmp_path)) == 3)
        assert "still in the queue" in launch("submit", "--resume", "--out=run")[2]
        read_output("scontrol", "requeue", job)
        wait_until(lambda: read_output("squeue", "--noheader", "--format=%T").strip() == "PENDING")
    wait_for_empty_queue()
    measurements = [first for _, first in read_starts(tmp_path)]
    assert [measurements.index(first) for first in measurements] == [0, 1, 2, 2, 4]
    assert launch(*arguments, "--out=uninterrupted")[0] == 0
    support.assert_same_run(load(tmp_path / "run"), load(tmp_path / "uninterrupted"))


def test_a_killed_rank_ends_a_job_that_srun_started(launch, tmp_path):
    arguments = (
        "--scene=jsm1",
        "--nodes=2",
        "--method",
        support.write_instrumented_method(tmp_path),
        "--out=run",
    )
    assert launch("submit", *arguments, "--param=fault=kill", "--launcher=srun --mpi=pmi2")[0] == 0
    wait_for_empty_queue()
    assert "srun: error: localhost: task" in (tmp_path / "run.log").read_text()
    assert not (tmp_path / "run/summary.json").exists()


def test_slurms_error_is_propagated(launch):
    status, _, errors = launch("submit", "--scene=jsm1", "--partition=nowhere", "--out=run")
    assert (status, errors.count("\n")) == (2, 1)
    assert "nvalid partition" in errors


def test_options_override_sbatch_environment_variables(launch, monkeypatch):
    inherited = {"ACCOUNT": "other", "PARTITION": "nowhere", "TIMELIMIT": "1", "ARRAY_INX": "0-1"}
    for name, value in inherited.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    options = ("--account=lab", "--partition=debug", "--time=7", "--sbatch=--hold")
    status, _, errors = launch("submit", "--scene=jsm1", "--nodes=2", "--out=run", *options)
    jobs = read_output("squeue", "--noheader", "--array", "--format=%a %P %l")
    read_output("scancel", "--me")
    wait_for_empty_queue()
    assert (status, jobs) == (0, "lab debug 7:00\n"), errors


@pytest.mark.parametrize("target", [("--scene=jsm1", "--nodes=2", "--out=run"), ("e.toml",)])
@pytest.mark.parametrize(
    ("environment", "options"),
    [({"SQUEUE_STATES": "RUNNING"}, []), ({}, ["--sbatch=--job-name=x"])],
)
def test_a_queued_job_blocks_a_second_submission(launch, tmp_path, target, environment, options):
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT)
    arguments = ("submit", *target, "--sbatch=--hold", *options)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        first, second = launch(*arguments), launch(*arguments)
    job_ids = read_output("squeue", "--noheader", "--format=%F").split()
    read_output("scancel", "--me")
    wait_for_empty_queue()
    third = launch(*arguments)
    read_output("scancel", "--me")
    wait_for_empty_queue()
    assert (first[0], second[0], third[0]) == (0, 2, 0)
    assert f"scancel {' '.join(sorted(job_ids, key=int))}" in second[2]
