"""Small experiments, and a method that the tests can observe and block."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

from launch.storage import read_csv

SMALL_EXPERIMENT = 'scene = "jsm1"\nlength = 32\nnodes = 3\n'
TEXT_COLUMNS = (
    *("variant", "case", "scene", "input", "method", "mode", "crash", "param.fault"),
    *("status", "stop_reason", "error", "key", "code_version"),
    *("measure", "name", "first", "second", "kind", "verdict"),
)
# These depend on the host's clock.
TIMED_COLUMNS = ("compute_seconds", "wall_seconds")

INSTRUMENTED_METHOD = """
import os, pathlib, signal, time
from protocol.requests import Average, Iterate

def recover(observation, gain=0.5, pause=0.0, fault="none"):
    directory = pathlib.Path(__file__).parent
    if observation.node == 1:
        with open(directory / "starts", "a") as log:
            print(os.getpid(), float(observation.y[0]), file=log)
        start_count = len((directory / "starts").read_text().splitlines())
        while any(start_count > int(file.stem) for file in directory.glob("*.limit")):
            time.sleep(0.05)
        time.sleep(pause)
    if fault == "edit":
        os.utime(__file__, (0, 0))
    if fault == "kill" and observation.node == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "raise":
        raise KeyError("a bug")
    own = observation.sensing.adjoint(observation.y).ravel()
    shared = yield Average({"x": own})
    estimate = (float("nan") if fault == "diverge" else gain) * (own + shared["x"]) / 8
    yield Iterate(estimate, 0.0)
"""


def write_instrumented_method(directory):
    (directory / "instrumented.py").write_text(INSTRUMENTED_METHOD)
    return "instrumented.py:recover"


def read_starts(directory):
    """Return the process id and node 1's first measurement, for each start of the method."""
    log = directory / "starts"
    lines = log.read_text().splitlines() if log.exists() else []
    return [(int(line.split()[0]), line.split()[1]) for line in lines]


@contextmanager
def limit_starts(directory, max_start_count):
    """Block the method in every start after the first `max_start_count`."""
    (file := directory / f"{max_start_count}.limit").touch()
    try:
        yield
    finally:
        file.unlink()


def write_recording(directory, channels, epochs, window=16):
    samples = np.random.default_rng(0).standard_normal((epochs * window, channels))
    np.savetxt(directory / "signals.csv", samples.cumsum(axis=0), delimiter=",")
    return ["--input=signals.csv", "--layout=columns", f"--window={window}", "--no-report"]


def read_table(file):
    return read_csv(file, TEXT_COLUMNS)


def read_untimed_rows(file):
    return [{k: v for k, v in row.items() if k not in TIMED_COLUMNS} for row in read_table(file)]


def start_process(directory, *arguments, prefix=()):
    """Start the program in its own process group."""
    command = [*prefix, sys.executable, "-m", "launch", *map(str, arguments)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=directory, start_new_session=True, **streams)


def wait_until(condition, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def can_unshare(*namespaces):
    return (
        sys.platform == "linux"
        and os.geteuid() == 0
        and subprocess.run(["unshare", *namespaces, "true"], capture_output=True).returncode == 0
    )


def assert_same_run(result, expected):
    np.testing.assert_allclose(result.estimate, expected.estimate, rtol=1e-9, atol=1e-12)
    assert sorted(result.traffic) == sorted(expected.traffic)
    assert len(result.history) == len(expected.history)
    assert result.summary["bytes_sent"] == expected.summary["bytes_sent"] > 0
