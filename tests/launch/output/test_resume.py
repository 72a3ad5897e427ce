"""`--resume` and the lock on `--out`: a run directory holds one run of one input."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from launch.api import InputError, load, run
from launch.output.run_directory import lock_directory
from node.method import Method
from protocol.requests import Iterate

SIGNALS = np.random.default_rng(0).standard_normal((3, 48))
# Called before each run of `back_project`, in order. As a closure it would be part of the digest.
CALLBACKS = []


def back_project(observation):
    if CALLBACKS and (callback := CALLBACKS.pop(0)):
        callback()
    yield Iterate(0.01 * observation.sensing.adjoint(observation.y), 0.0)


def create_method(callback=None):
    """Return a back-projection that calls `callback` as the second epoch of 3 nodes starts."""
    CALLBACKS[:] = [None, None, None, callback]
    return back_project


def interrupt():
    raise KeyboardInterrupt


def write_measurements(directory, sign=1):
    for epoch, node in np.ndindex(2, 3):
        (directory / f"epoch_{epoch}").mkdir(parents=True, exist_ok=True)
        phi = np.random.default_rng([epoch, node]).standard_normal((12, 48))
        path = directory / f"epoch_{epoch}" / f"node_{node}"
        np.savez(path, y=phi @ SIGNALS[node], phi=sign * phi, shape=48)


@pytest.mark.parametrize("changed_signals", [-SIGNALS, SIGNALS[:, :32], np.tile(SIGNALS, 2)])
def test_resuming_a_finished_run_rejects_changed_signals(tmp_path, changed_signals):
    options = {"method": create_method(), "window": 16, "out": tmp_path, "resume": True}
    expected = run(SIGNALS, **options)
    with pytest.raises(InputError, match="input has changed"):
        run(changed_signals, **options)
    assert run(SIGNALS, **options).summary == expected.summary


def test_resuming_an_unfinished_run_rejects_a_changed_matrix(tmp_path):
    options = {"measurements": tmp_path / "input", "out": tmp_path / "run", "resume": True}
    write_measurements(tmp_path / "input")
    with pytest.raises(KeyboardInterrupt):
        run(method=create_method(interrupt), **options)
    write_measurements(tmp_path / "input", sign=-1)
    with pytest.raises(InputError, match="input has changed"):
        run(method=create_method(), **options)
    write_measurements(tmp_path / "input")
    expected = run(method=create_method(), measurements=tmp_path / "input")
    np.testing.assert_array_equal(
        run(method=create_method(), **options).estimate, expected.estimate
    )


def test_resuming_rejects_a_changed_graph_file(tmp_path):
    graph_path = tmp_path / "graph.txt"
    options = {"topology": graph_path, "window": 16, "out": tmp_path / "run", "resume": True}
    graph_path.write_text("0 1\n1 2\n")
    with pytest.raises(KeyboardInterrupt):
        run(SIGNALS, method=create_method(interrupt), **options)
    graph_path.write_text("0 1\n0 2\n")
    with pytest.raises(InputError, match="input has changed"):
        run(SIGNALS, method=create_method(), **options)


@pytest.mark.parametrize("name", ["finished", "unfinished"])
def test_format_1_directory_rejects_a_changed_recording(
    format1_directory, monkeypatch, launch, name
):
    monkeypatch.chdir(format1_directory)
    lines = Path("recording.csv").read_text().splitlines()
    lines[3] = lines[3].rpartition(",")[0] + ",99"
    Path("recording.csv").write_text("\n".join(lines))
    status, _, errors = launch("--resume", "--out", name, "--no-report")
    assert status == 2
    assert "input has changed" in errors


def test_format_1_run_resumes_from_python_with_its_original_options(format1_directory):
    options = {"input": format1_directory / "recording.csv", "window": 64, "rate": 0.5}
    result = run(**options, out=format1_directory / "unfinished", resume=True)
    assert result.summary["epochs"] == 3
    assert run(**options, out=result.directory, resume=True).summary == result.summary


def test_second_run_cannot_resume_a_directory_in_use(tmp_path):
    options = {"window": 16, "out": tmp_path, "resume": True}
    messages = []

    def start_second_run():
        with pytest.raises(InputError) as error:
            run(SIGNALS, method=create_method(), **options)
        messages.append(str(error.value))

    result = run(SIGNALS, method=create_method(start_second_run), **options)
    assert messages == [
        f"{tmp_path} is in use by another run; wait for it, or choose another --out"
    ]
    np.testing.assert_array_equal(load(tmp_path).estimate, result.estimate)


def test_checkpoints_written_during_set_up_are_not_adopted(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(SIGNALS, method=create_method(interrupt), window=16, out=tmp_path / "other")

    def copy_other_run(observation):
        shutil.copytree(tmp_path / "other", tmp_path / "run", dirs_exist_ok=True)

    method = Method(create_method(), check=copy_other_run)
    with pytest.raises(InputError, match="not empty"):
        run(SIGNALS, method=method, window=16, out=tmp_path / "run")


@pytest.mark.parametrize("command", ["run", "compare", "sense"])
def test_commands_reject_a_locked_directory(launch, command):
    with lock_directory(Path("output")):
        status, _, errors = launch(command, "--scene", "jsm1", "--nodes", 3, "--out", "output")
        assert [path.name for path in Path("output").iterdir()] == [".lock"]
    assert status == 2
    assert "in use by another run" in errors


@pytest.mark.parametrize("edited_file", ["scaled.py", "scaled_gain.py"])
def test_resuming_rejects_an_edited_plugin(tmp_path, edited_file):
    (tmp_path / "scaled_gain.py").write_text("GAIN = 0.01\n")
    (tmp_path / "scaled.py").write_text(
        "from protocol.requests import Iterate\n"
        "from scaled_gain import GAIN\n"
        "def recover(observation):\n"
        "    yield Iterate(GAIN * observation.sensing.adjoint(observation.y), 0.0)\n"
    )
    options = {"method": f"{tmp_path}/scaled.py:recover", "out": tmp_path / "run", "resume": True}
    try:
        assert run(SIGNALS, **options).summary == run(SIGNALS, **options).summary
        with (tmp_path / edited_file).open("a") as stream:
            stream.write("GAIN = 0.02\n")
        with pytest.raises(InputError, match="plug-in"):
            run(SIGNALS, **options)
    finally:
        sys.modules.pop("scaled_gain", None)
        sys.path.remove(str(tmp_path))


SCRIPT = """
import functools, threading
import numpy as np
from launch.api import run
from node.method import method
from protocol.requests import Iterate

GAINS, LOCK, NAMES = np.array([1.0]), threading.Lock(), {"a", "b", "c"}
estimate = "unused"

class Offset:
    @property
    def value(self):
        return 2.0

@functools.cache
def compute_level(depth):
    return compute_level(depth - 1) if depth else 3.0

def create_method(scale):
    @method()
    def recover(observation, shift=4.0):
        with LOCK:
            level = GAINS[0] * Offset().value * compute_level(2) * scale + shift + len(NAMES)
        estimate = np.full(observation.shape, level / 6.0)
        yield Iterate(estimate, 0)
    return recover

print(run(np.full((2, 16), 6.0), method=create_method(5.0), out="run", resume=True).nmse)
"""


def run_script(source):
    exec(source, {"__name__": "__main__"})


@pytest.mark.parametrize("constant", ["[1.0]", "2.0", "3.0", "4.0", "5.0", "/ 6.0"])
def test_resuming_rejects_an_edited_plugin_in_the_calling_script(tmp_path, monkeypatch, constant):
    monkeypatch.chdir(tmp_path)
    run_script(SCRIPT)
    with pytest.raises(InputError, match="plug-in"):
        run_script(SCRIPT.replace(constant, constant.replace(".0", ".5")))


def test_the_rest_of_the_calling_script_may_be_edited(tmp_path):
    outputs = []
    for hash_seed, source in enumerate([SCRIPT, "# New.\n" + SCRIPT.replace("unused", "edited")]):
        (tmp_path / "script.py").write_text(source)
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        command = [sys.executable, "script.py"]
        outputs.append(subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=60))
    assert float(outputs[1]) == float(outputs[0]) == pytest.approx(1 / 36)
