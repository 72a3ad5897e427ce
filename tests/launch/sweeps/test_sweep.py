"""The `sweep` command, with real runs."""

import subprocess
import sys

import pytest

from launch.api import load, run
from tests.launch.sweeps.support import (
    SMALL_EXPERIMENT,
    read_starts,
    read_table,
    write_instrumented_method,
)

# A figure that these runs have no values for, to save drawing the default ones.
EMPTY_FIGURE = 'figures.none = { x = "nodes", y = "holdout_error" }\n'


def test_a_sweep_gives_the_numbers_of_single_runs(launch, tmp_path):
    text = 'rate = [0.4, 0.6]\nmode = ["decentralized", "isolated"]\nmax_iterations = 4\ntrials = 9'
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT + text)
    status, out, errors = launch("sweep", "e.toml", "--trials", 2, "--jobs", 2)
    assert status == 0, errors
    assert "8 runs: 8 done" in out
    assert "8/8" in errors
    rows = read_table(tmp_path / "e/runs.csv")
    assert len({(row["rate"], row["mode"], row["seed"]) for row in rows}) == 8
    for row in rows:
        names = ("scene", "length", "nodes", "rate", "mode", "max_iterations", "seed")
        expected = run(**{name: row[name] for name in names}).summary
        assert row["nmse"] == pytest.approx(expected["nmse"], rel=1e-9)
        assert (row["bytes_sent"], row["total_rounds"]) == (
            expected["bytes_sent"],
            expected["rounds"],
        )
        assert row["busiest_joules"] == pytest.approx(expected["busiest_joules"])
        assert row["lifetime_seconds"] == pytest.approx(expected["lifetime_seconds"])
    for name in ("error", "psnr", "time", "convergence", "bytes"):
        assert all((tmp_path / f"e/{name}.{kind}").exists() for kind in ("png", "pdf", "csv"))
    cached = list((tmp_path / "results/runs/sweeps").iterdir())
    assert all(file.is_file() and file.stat().st_size < 2000 for file in cached)


def test_only_pending_runs_are_executed_and_methods_share_measurements(launch, tmp_path):
    variants = "variants.a.param.gain = 0.1\nvariants.b.param.gain = 0.2"
    method = f'method = "{write_instrumented_method(tmp_path)}"\ntrials = 3\n'
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT + EMPTY_FIGURE + method + variants)

    def sweep_and_list_starts(*arguments):
        before = len(read_starts(tmp_path))
        assert launch("sweep", "e.toml", "--jobs", 1, *arguments)[0] == 0
        return [first for _, first in read_starts(tmp_path)[before:]]

    assert launch("sweep", "e.toml", "--gather")[0] == 2
    first = sweep_and_list_starts("--only", "a", "--minutes", 0)
    assert "6 runs: 1 done, 5 to do" in launch("sweep", "e.toml", "--status")[1]
    rest = sweep_and_list_starts()
    assert first + rest[1::2] == rest[::2]
    assert len(set(rest)) == 3
    assert sweep_and_list_starts() == []
    assert sweep_and_list_starts("--redo", "--only", "b", "--keep-folders") == rest[::2]
    last = read_table(tmp_path / "e/runs.csv")[-1]
    assert load(tmp_path / "results/runs/sweeps" / last["key"]).nmse == last["nmse"]


def test_failed_runs_are_recorded_and_retried(launch, tmp_path):
    faults = 'param.fault = ["raise", "kill", "diverge", "none"]\n'
    (tmp_path / "e.toml").write_text(
        f'{SMALL_EXPERIMENT}{EMPTY_FIGURE}{faults}method = "{write_instrumented_method(tmp_path)}"'
    )
    status, out, errors = launch("sweep", "e.toml", "--jobs", 1)
    assert status == 1
    assert "2 runs failed" in errors
    assert "1 done, 1 diverged, 2 failed" in out
    rows = read_table(tmp_path / "e/runs.csv")
    assert [row["status"] for row in rows] == ["failed", "failed", "diverged", "done"]
    assert "a bug" in rows[0]["error"]
    assert "signal 9" in rows[1]["error"]
    assert [row["nmse"] is None for row in rows] == [True, True, True, False]
    assert "2 runs to make, of 4" in launch("sweep", "e.toml", "--jobs", 1)[1]


def test_a_file_modified_during_the_sweep_is_not_run_under_its_old_key(launch, tmp_path):
    method = f'method = "{write_instrumented_method(tmp_path)}"\nparam.fault = "edit"\ntrials = 2'
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT + EMPTY_FIGURE + method)
    out = launch("sweep", "e.toml", "--jobs", 1)[1]
    assert "1 done, 1 failed" in out
    assert "instrumented.py has changed" in out


def test_tables_are_not_written_into_the_input(launch, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site.toml").write_text('measurements = "site"')
    assert "choose another --out" in launch("sweep", "site.toml")[2]


@pytest.mark.parametrize(
    "arguments", [("--jobs", 0), ("--share", "2/2"), ("--trials", 0), ("--only", "nobody")]
)
def test_bad_options_are_rejected(launch, tmp_path, arguments):
    (tmp_path / "e.toml").write_text(SMALL_EXPERIMENT)
    status, _, errors = launch("sweep", "e.toml", *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert not (tmp_path / "results").exists()


def test_sweep_workers_do_not_import_matplotlib():
    code = "import sys, launch.sweeps.worker_pool; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"False"
