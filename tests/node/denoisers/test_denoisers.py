"""The built-in denoisers, against independent truths."""

from pkgutil import resolve_name

import numpy as np
import pytest
from pywt import data
from scipy.signal import correlate

from node.denoisers import BUILT_IN_DENOISERS
from node.denoisers.convolution import convolve, transform_kernels
from node.denoisers.patch_groups import Grouping, filter_patch_groups

PHOTOGRAPH = data.camera().reshape(128, 4, 128, 4).mean((1, 3))


@pytest.mark.parametrize("shape", [(1, 1), (8, 3), (57, 50)])
def test_convolution_matches_scipy(shape):
    rng = np.random.default_rng(0)
    features, matrix = rng.standard_normal((1, *shape, 4)), rng.standard_normal((36, 2))
    kernels = matrix.T.reshape(2, 3, 3, 4)
    padded = np.pad(features[0], ((1, 1), (1, 1), (0, 0)))
    expected = np.dstack([correlate(padded, kernel, "valid") for kernel in kernels])
    (actual,) = convolve(features, transform_kernels(matrix))
    np.testing.assert_allclose(actual, expected, atol=3e-5)  # Single precision, on values up to 25


def test_one_patch_group_is_filtered_by_the_gaussian_posterior_mean():
    # The 3 x 3 positions of a 4 x 4 patch all fall in the group of each reference.
    pilot, noise = np.random.default_rng(0).standard_normal((2, 6, 6))
    noisy = 2 * pilot + noise
    windows = [np.s_[top : top + 4, left : left + 4] for top, left in np.ndindex(3, 3)]
    covariance = np.cov([2 * pilot[window].ravel() for window in windows], rowvar=False, bias=True)
    gain = covariance @ np.linalg.inv(covariance + np.eye(16))
    mean = np.mean([noisy[window].ravel() for window in windows], 0)
    total, count = np.zeros((2, 6, 6))
    for window in windows:
        total[window] += (mean + gain @ (noisy[window].ravel() - mean)).reshape(4, 4)
        count[window] += 1
    filtered = filter_patch_groups(noisy, 2 * pilot, Grouping(side=4, stride=1, group_size=20))
    np.testing.assert_allclose(filtered, total / count, atol=1e-4)


def test_the_large_prior_gains_on_a_repeating_pattern():
    rng = np.random.default_rng(0)
    image = np.tile(rng.standard_normal((5, 7)), (12, 8))
    noisy = image + 0.2 * rng.standard_normal(image.shape)
    default, large = (
        np.std(resolve_name(BUILT_IN_DENOISERS[name])().denoise(noisy, 0.2)[0] - image)
        for name in ("learned", "learned-large")
    )
    assert large < 0.9 * default


@pytest.mark.parametrize(
    ("name", "max_error"), [("learned", 0.17), ("learned-large", 0.17), ("patches", 0.2)]
)
def test_denoisers_remove_noise_and_report_their_error(name, max_error):
    image = PHOTOGRAPH[10:71, 30:105]
    noisy = image + 25 * np.random.default_rng(0).standard_normal(image.shape)
    estimate, variances = resolve_name(BUILT_IN_DENOISERS[name])().denoise(noisy, 25)
    squared_error = np.mean((estimate - image) ** 2)
    assert squared_error < max_error * 25**2
    assert variances.mean() == pytest.approx(squared_error, rel=0.35)
