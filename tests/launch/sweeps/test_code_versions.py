"""A sweep never mixes the runs of two code versions unless asked to, and never deletes any."""

import shutil
import sys
from dataclasses import replace

import pytest

from launch import code_version
from launch.sweeps import export
from launch.sweeps.experiment import read_experiment
from launch.sweeps.run_cache import RunCache, RunRecord
from tests.launch.sweeps.support import read_table

SWEEP = ("sweep", "rates.toml", "--runs=runs", "--jobs=1", "--out=new")


@pytest.fixture
def stored_sweep(launch, format1_directory, monkeypatch):
    monkeypatch.chdir(format1_directory / "sweep")
    monkeypatch.setattr(export, "render_figure", lambda *_: {})
    return format1_directory / "sweep"


@pytest.mark.parametrize("pattern", ["*.py", "*.npz"])
def test_keys_depend_on_source_and_weights_but_not_their_location(tmp_path, monkeypatch, pattern):
    def get_key():
        return read_experiment(tmp_path / "empty.toml").runs[0].key

    (tmp_path / "empty.toml").touch()
    original_key = get_key()
    shutil.copytree(sys.modules["node"].__path__[0], tmp_path / "node")
    monkeypatch.setattr(
        sys.modules["node"].__spec__, "submodule_search_locations", [tmp_path / "node"]
    )
    assert code_version.list_package_files()["node/method.py"] == tmp_path / "node/method.py"
    assert get_key() == original_key
    with next((tmp_path / "node").rglob(pattern)).open("ab") as stream:
        stream.write(b"\n")
    assert get_key() != original_key


def test_format_1_runs_give_their_original_tables(launch, stored_sweep):
    assert "8 runs: 8 done" in launch(*SWEEP, "--status")[1]
    status, output, errors = launch(*SWEEP, "--gather")
    assert status == 0, errors
    assert "counting 8 runs of another code version, 0.1.0" in output
    for name in ("runs", "means", "differences", "error", "convergence"):
        actual, expected = (
            read_table(stored_sweep / f"{out}/{name}.csv") for out in ("new", "rates")
        )
        assert len(actual) == len(expected) > 0
        assert all(old.items() <= new.items() for old, new in zip(expected, actual, strict=True))


def test_format_1_runs_are_recomputed_by_default_and_preserved(launch, stored_sweep):
    contents = {file: file.read_bytes() for file in stored_sweep.glob("runs/*.json")}
    status, output, errors = launch(*SWEEP, "--trials=1")
    assert status == 0, errors
    assert "not counting 4 runs of another code version, 0.1.0; see --reuse 0.1.0" in output
    assert "4 done, 4 to do" in launch(*SWEEP, "--gather")[1]
    (version,) = {row["code_version"] for row in read_table(stored_sweep / "new/runs.csv")}
    assert version != "0.1.0"
    assert contents == {file: file.read_bytes() for file in contents}
    assert launch(*SWEEP, "--gather", "--reuse=0.1.0")[0] == 0
    assert [row["code_version"] for row in read_table(stored_sweep / "new/runs.csv")] == [
        "0.1.0"
    ] * 8


def test_reuse_continues_a_format_1_sweep_and_labels_each_run(launch, stored_sweep):
    status, output, errors = launch(*SWEEP, "--trials=3", "--reuse=0.1.0")
    assert status == 0, errors
    assert "12 runs: 12 done" in output
    rows = read_table(stored_sweep / "new/runs.csv")
    assert [row["code_version"] == "0.1.0" for row in rows] == [True] * 8 + [False] * 4
    assert "did you mean 0.1.0" in launch(*SWEEP, "--reuse=0.1")[2]


@pytest.mark.parametrize(("versions", "expected"), [("ab", "abb"), ("ba", "bbb"), ("b", "bbb")])
def test_first_listed_version_with_a_result_counts(
    launch, monkeypatch, tmp_path, versions, expected
):
    monkeypatch.setattr(export, "render_figure", lambda *_: {})
    (tmp_path / "rates.toml").write_text("trials = 4")
    runs, cache = read_experiment(tmp_path / "rates.toml").runs, RunCache(tmp_path / "runs")
    cache.directory.mkdir()
    current_version = runs[0].code_version
    statuses = {"a": ["done", "failed"], "b": 3 * ["done"], current_version: 4 * ["done"]}
    for version, run_statuses in statuses.items():
        for run, status in zip(runs, run_statuses, strict=False):
            record = RunRecord(status, measures={"stop_reason": version})
            cache.write_record(replace(run, code_version=version), record)
    assert launch(*SWEEP, "--gather", "--reuse", *versions)[0] == 0
    rows = read_table(tmp_path / "new/runs.csv")
    assert [row["code_version"] for row in rows] == [*expected, current_version]
    assert [row["stop_reason"] for row in rows] == [*expected, current_version]
