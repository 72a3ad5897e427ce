"""Error metrics. Samples that were never sensed (NaN in the truth) are excluded."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from launch.sources.base import NodeArrays, NodeInput

SCORE_NAMES = ("nmse", "nmse_variation", "psnr", "rmse", "max_error", "coverage")
# The half-width of a Gaussian's 95% interval, in standard deviations.
COVERAGE_HALF_WIDTH = 1.96
# SSIM's Gaussian window, in pixels, and its two constants as fractions of the full scale.
SSIM_RADIUS, SSIM_STD, SSIM_CONSTANTS = 5, 1.5, (0.01, 0.03)


def select_truths(inputs: Mapping[int, NodeInput]) -> dict[int, np.ndarray]:
    return {node: value.signal for node, value in inputs.items() if value.signal is not None}


def compute_relative_error(truth: np.ndarray, estimate: np.ndarray) -> float | None:
    """Return `norm(truth - estimate) / norm(truth)`, not squared; None if the truth is zero."""
    sensed = ~np.isnan(truth)
    truth_norm = np.linalg.norm(truth[sensed])
    return float(np.linalg.norm((truth - estimate)[sensed]) / truth_norm) if truth_norm else None


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, if there are any."""
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def compute_node_errors(truths: NodeArrays, estimates: NodeArrays) -> dict[int, float | None]:
    pairs = _join_epochs(truths, estimates)
    return {node: compute_relative_error(*pair) for node, pair in pairs.items()}


def compute_scores(
    truths: NodeArrays, estimates: NodeArrays, stds: NodeArrays = (), peak: float | None = None
) -> dict[str, float | None]:
    """Return `SCORE_NAMES` over the nodes that have an estimate, with their epochs concatenated.

    `peak` is the full scale for PSNR; by default the range of the truth.
    """
    pairs = list(_join_epochs(truths, estimates).values())
    if not pairs:
        return dict.fromkeys(SCORE_NAMES)
    truth, estimate = map(np.concatenate, zip(*pairs, strict=True))
    error = np.abs(truth - estimate)
    peak = peak or float(np.abs(truth).max() if np.iscomplexobj(truth) else np.ptp(truth))
    rmse = float(np.sqrt(np.mean(error**2)))
    # A method may report `std` for only some nodes or epochs.
    errors = [
        {node: np.abs(x[node] - x_hat[node]) for node in x.keys() & x_hat.keys()}
        for x, x_hat in zip(truths, estimates, strict=False)
    ]
    is_covered = [e <= COVERAGE_HALF_WIDTH * std for e, std in _join_epochs(errors, stds).values()]
    return {
        "nmse": compute_mean(compute_relative_error(*pair) for pair in pairs),
        "nmse_variation": compute_mean(
            compute_relative_error(x - x.mean(), x_hat - x.mean())
            for x, x_hat in pairs
            if (x != x[0]).any()
        ),
        "psnr": 20 * math.log10(peak / rmse) if peak and rmse else None,
        "rmse": rmse,
        "max_error": float(error.max()),
        "coverage": float(np.mean(np.concatenate(is_covered))) if is_covered else None,
    }


def compute_ssim(signals: Mapping[str, np.ndarray], peak: float | None) -> float | None:
    """Return the mean structural similarity of the assembled `estimate` and `truth` of an image.

    It is taken over the windows of all frames and colour channels in which neither is NaN, and is
    None if there are none or the signals are not real images. `peak` is as for PSNR.

    Source: Wang, Bovik, Sheikh and Simoncelli, IEEE Transactions on Image Processing 13(4), 2004.
    """
    truth, estimate = (signals.get(name, np.zeros(0)) for name in ("truth", "estimate"))
    window = np.exp(-((np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) / SSIM_STD) ** 2) / 2)
    window /= window.sum()
    if truth.ndim != 4 or truth.shape != estimate.shape or min(truth.shape[1:3]) < len(window):
        return None
    sensed = truth[~np.isnan(truth + estimate)]
    if np.iscomplexobj(truth) or np.iscomplexobj(estimate) or not sensed.size:
        return None
    offset, peak = sensed.mean(), peak or np.ptp(sensed) or np.nan

    def average_locally(values: np.ndarray) -> np.ndarray:
        for axis in 1, 2:
            values = sliding_window_view(values, len(window), axis) @ window
        return values

    # Variances are computed without the offset, which could swamp them.
    x, y = (truth - offset) / peak, (estimate - offset) / peak
    mean_x, mean_y = average_locally(x), average_locally(y)
    variances = average_locally(x**2 + y**2) - mean_x**2 - mean_y**2
    covariance = average_locally(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + offset / peak, mean_y + offset / peak
    c1, c2 = np.square(SSIM_CONSTANTS)
    similarity = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    similarity *= (2 * covariance + c2) / (variances + c2)
    return None if np.isnan(similarity).all() else float(np.nanmean(similarity))


def _join_epochs(truths: NodeArrays, arrays: NodeArrays) -> dict[int, tuple[np.ndarray, ...]]:
    """Return each node's sensed samples of the truth and of `arrays`, as two vectors."""
    parts = defaultdict(list)
    for epoch_truths, epoch_arrays in zip(truths, arrays, strict=False):
        for node in sorted(epoch_truths.keys() & epoch_arrays.keys()):
            sensed = ~np.isnan(epoch_truths[node])
            parts[node].append((epoch_truths[node][sensed], epoch_arrays[node][sensed]))
    return {
        node: tuple(map(np.concatenate, zip(*pairs, strict=True))) for node, pairs in parts.items()
    }
