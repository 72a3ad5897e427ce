"""Tables and curves from records with known values, against SciPy's own tests."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from launch.analysis.history import merge_epoch_histories
from launch.sweeps import export
from launch.sweeps.experiment import read_experiment
from launch.sweeps.metrics import find_settling_iteration
from launch.sweeps.run_cache import RunCache, RunRecord
from tests.launch.sweeps.support import read_table

GRID = """
rate = [0.2, 0.4]
snr = [20, 30]
trials = 6
[variants.a]
[variants.b]
mode = "fusion"
"""
ERRORS = np.random.default_rng(0).uniform(1, 2, (2, 2, 2, 6)) + np.reshape([0, 1], (2, 1, 1, 1))


def create_record(run):
    values = run.point.values
    index = values["variant"] == "b", values["rate"] == 0.4, values["snr"] == 30, run.trial
    return RunRecord("done", measures={"nmse": ERRORS[tuple(map(int, index))]})


@pytest.fixture
def export_records(tmp_path, monkeypatch):
    def export_tables(text, record=create_record, is_rendered=False):
        if not is_rendered:
            monkeypatch.setattr(export, "render_figure", lambda *_: {})
        (tmp_path / "e.toml").write_text(text)
        experiment, cache = read_experiment(tmp_path / "e.toml"), RunCache(tmp_path)
        for run in experiment.runs:
            if created := record(run):
                cache.write_record(run, created)
        export.export_results(experiment, cache, tmp_path)
        return lambda name: read_table(tmp_path / f"{name}.csv")

    return export_tables


def assert_interval(row, values, transform=lambda value: value):
    expected = values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()
    assert [row["mean"], row["low"], row["high"]] == pytest.approx(transform(expected), rel=1e-5)
    assert row["trials"] == len(values)


def test_means_and_paired_differences(export_records):
    read_output = export_records(
        GRID
        + """
        [differences]
        each = { first = "a", second = "b" }
        pooled = { first = "b", second = "a", average = "snr", where.rate = 0.4, ratio = true }
        """
    )
    for row, values in zip(read_output("means"), ERRORS.reshape(8, 6), strict=True):
        assert_interval(row, values)
    *each, pooled = read_output("differences")
    for row, values in zip(each, (ERRORS[0] - ERRORS[1]).reshape(4, 6), strict=True):
        assert_interval(row, values)
        assert row["verdict"] == "lower"
    a, b = ERRORS[:, 1].mean(axis=1)
    assert_interval(pooled, np.log(b / a), np.exp)
    assert pooled["verdict"] == "higher"


def test_an_average_takes_only_complete_trials(export_records):
    def record(run):
        if run.point.values["snr"] == 30 and run.trial >= 4:
            return None if run.trial == 5 else RunRecord("diverged", "=1+1")
        return create_record(run)

    read_output = export_records(GRID + '[figures.f]\naverage = "snr"', record)
    for row, values in zip(read_output("f"), ERRORS.mean(axis=2).reshape(4, 6), strict=True):
        assert_interval(row, values[:4])
        assert row["left_out"] == 1
    assert {row["error"] for row in read_output("runs")} == {"", "'=1+1"}


def test_a_history_pads_stopped_runs_with_their_last_values(export_records):
    histories = [{"nmse": [4, 2], "bytes": [10, 20]}, {"nmse": [6, 4, 1], "bytes": [10, 20, 40]}]
    read_output = export_records(
        'trials = 2\nfigures.a.x = "iteration"\nfigures.b = { x = "bytes", history = true }',
        lambda run: RunRecord("done", history=histories[run.trial]),
    )
    assert [(row["iteration"], row["mean"]) for row in read_output("a")] == [
        (1, 5),
        (2, 3),
        (3, 1.5),
    ]
    assert [row["bytes"] for row in read_output("b")] == [10, 20, 30]


def test_epochs_are_merged_by_iteration():
    names = ("epoch", "nmse", "disagreement", "rounds", "bytes")
    rows = [
        (0, 4, 0, 1, 10),
        (0, 2, 0, 2, 20),
        (1, 8, 0, 3, 25),
        (2, 3, 0, 4, 26),
        (2, 2, 0, 5, 27),
    ]
    history = merge_epoch_histories(
        SimpleNamespace(history=[dict(zip(names, r, strict=True)) for r in rows])
    )
    assert (history["nmse"], history["bytes"], history["rounds"]) == ([5, 4], [16, 27], [3, 5])


def test_settling_requires_the_error_to_stay_within_tolerance():
    assert find_settling_iteration([5, 1, 2, 1.005, 1]) == 4


def test_a_variant_without_the_option_is_a_horizontal_line(export_records, tmp_path):
    read_output = export_records(
        r"""
        trials = 2
        variants.'$\oops$'.rounds = [1, 2]
        variants.centre.mode = "fusion"
        figures.f = { x = "rounds", log = "xy", title = '$\oops$' }
        differences.gap = { first = '$\oops$', second = "centre" }
        """,
        lambda run: RunRecord(
            "done", measures={"nmse": 1 + run.options.get("rounds", 0) + run.trial}
        ),
        is_rendered=True,
    )
    assert [(row["rounds"], row["mean"]) for row in read_output("f")] == [
        (1, 2.5),
        (2, 3.5),
        (None, 1.5),
    ]
    assert [(row["rounds"], row["mean"]) for row in read_output("differences")] == [(1, 1), (2, 2)]
    pixels = np.asarray(Image.open(tmp_path / "f.png").convert("RGB"), int)
    orange = (pixels[..., 0] > 200) & (pixels[..., 2] < 100)
    assert orange.sum(axis=1).max() > pixels.shape[1] / 3
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
