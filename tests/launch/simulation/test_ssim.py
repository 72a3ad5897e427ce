"""Structural similarity, against its definition and closed forms."""

from pathlib import Path

import numpy as np
import pytest

from launch.api import load, run
from launch.simulation.evaluation import compute_ssim
from launch.storage import read_csv


def compute_window_ssim(x, y, peak):
    """Equation (13) of Wang et al., for one 11x11 window."""
    weights = np.exp(-(np.square(np.indices((11, 11)) - 5).sum(0)) / 4.5).ravel()
    mean_x, mean_y = (np.average(values.ravel(), weights=weights) for values in (x, y))
    covariance = np.cov(x.ravel(), y.ravel(), aweights=weights, bias=True)
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    numerator = (2 * mean_x * mean_y + c1) * (2 * covariance[0, 1] + c2)
    return numerator / (mean_x**2 + mean_y**2 + c1) / (covariance.trace() + c2)


def test_summary_ssim_is_the_mean_over_windows_across_blocks():
    result = run(nodes=4, size=16, block=8, prior="patches", mode="fusion")
    truth, estimate = result.truth.reshape(16, 16), result.estimate.reshape(16, 16)
    windows = [np.s_[top : top + 11, left : left + 11] for top, left in np.ndindex(6, 6)]
    expected = np.mean([compute_window_ssim(truth[w], estimate[w], 255) for w in windows])
    assert result.summary["ssim"] == pytest.approx(expected)


def test_windows_with_unknown_pixels_are_excluded():
    truth, estimate = np.full((1, 12, 30, 1), 100.0), np.full((1, 12, 30, 1), 50.0)
    estimate[:, :, 20:] = np.nan
    expected = (2 * 100 * 50 + 2.55**2) / (100**2 + 50**2 + 2.55**2)
    assert compute_ssim({"truth": truth, "estimate": estimate}, 255) == pytest.approx(expected)


@pytest.mark.parametrize(
    "truth", [np.eye(20), np.ones((1, 10, 20, 1)), np.ones((1, 20, 20, 1), complex)]
)
def test_recordings_and_small_or_complex_images_have_no_ssim(truth):
    assert compute_ssim({"truth": truth, "estimate": truth}, 1) is None


@pytest.mark.parametrize("from_files", [False, True])
def test_another_tools_estimates_get_the_ssim_of_the_same_run(launch, from_files):
    options = ("--nodes", 4, "--size", 16, "--block", 8)
    if from_files:
        assert launch("sense", *options, "--out", "sensed")[0] == 0
        options = ("--measurements", "sensed", "--truth", "sensed/truth.npz")
    options += ("--mode", "isolated", "--prior", "patches", "--no-report")
    assert launch(*options, "--out", "run")[0] == 0
    assert launch("compare", *options, "--estimates", "run", "--out", "all")[0] == 0
    rows = read_csv(Path("all/compare.csv"), ("name", "note"))
    assert [row["ssim"] for row in rows] == [pytest.approx(load("run").summary["ssim"])] * 2
    assert 0 < rows[1]["ssim"] < 1
