"""Trained denoisers for white noise. `node.denoisers.training.train` makes the weights."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from node.denoisers.base import Denoiser
from node.denoisers.patch_dct import PatchGrid, create_grid, threshold_patches
from node.denoisers.patch_groups import Grouping, filter_patch_groups
from node.denoisers.unet import STRIDE, prepare_weights, run_unet

# Patch DCTs as (side, stride). What they take for noise is an input, as they find fine stripes.
PATCH_SIZES = ((8, 2), (16, 4), (28, 6))
INPUT_COUNT = 3 + len(PATCH_SIZES)
# Bounds on the outputs, in units of the noise, for images far cleaner than any in training.
MAX_NOISE = 6.0
LOG_VARIANCE_RANGE = (-7, 1)
# The non-local filter's patch groups, and its weight at two effective rates. Below the first rate
# it passes enough noise to make the iteration diverge.
GROUPINGS = Grouping(side=6, stride=5, group_size=32), Grouping(side=9, stride=7, group_size=28)
FILTER_RATES, FILTER_WEIGHTS = (0.06, 0.095), (0.0, 0.5)


class LearnedDenoiser(Denoiser):
    # Twice the multiplications in the convolutions, if done directly, and the patch DCTs.
    operations_per_pixel = 1.3e5
    needs_warm_up = True

    def denoise(self, noisy: np.ndarray, noise_std: float) -> tuple[np.ndarray, np.ndarray]:
        return self.denoise_with_halo(noisy, noise_std, np.ones(noisy.shape))

    def denoise_with_halo(
        self, noisy: np.ndarray, noise_std: float, relative_std: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        normalised = (noisy - noisy[relative_std == 1].mean()) / noise_std
        noise, variances = self._predict_noise(normalised, relative_std)
        return noisy - noise_std * noise, noise_std**2 * variances

    def _predict_noise(
        self, noisy: np.ndarray, relative_std: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the noise in an image that is in its units, and the variance of that value."""
        height, width = noisy.shape
        grids = (create_grid(noisy.shape, *size) for size in PATCH_SIZES)
        channels = compute_inputs(noisy.astype(np.float32), relative_std, grids)
        shape = 1, height + -height % STRIDE, width + -width % STRIDE, INPUT_COUNT
        inputs = np.zeros(shape, np.float32)
        inputs[0, :height, :width] = np.stack(channels, -1)
        outputs = run_unet(inputs, read_weights())[0, :height, :width].astype(float)
        variances = np.exp(outputs[..., 1].clip(*LOG_VARIANCE_RANGE))
        return outputs[..., 0].clip(-MAX_NOISE, MAX_NOISE), variances


class LargeLearnedDenoiser(LearnedDenoiser):
    """The same network, averaged with a non-local filter that takes its estimate as the pilot."""

    operations_per_pixel = 1.7e5

    def _predict_noise(
        self, noisy: np.ndarray, relative_std: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        noise, variances = super()._predict_noise(noisy, relative_std)
        weight = np.interp(self.effective_rate, FILTER_RATES, FILTER_WEIGHTS)
        if not weight:
            return noise, variances
        pilot = noisy - noise
        # The filter expects equal noise, so that of noisier halos is scaled down.
        equalised = pilot + noise / relative_std.clip(1)
        filtered = np.mean([filter_patch_groups(equalised, pilot, each) for each in GROUPINGS], 0)
        return noise - weight * (filtered - pilot), variances


@cache
def read_weights() -> dict[str, np.ndarray]:
    with np.load(Path(__file__).with_suffix(".npz")) as arrays:
        return prepare_weights(arrays)


def compute_inputs(
    noisy: np.ndarray, relative_std: np.ndarray, grids: Iterable[PatchGrid]
) -> list[np.ndarray]:
    """Return the input channels for images (..., H, W) in units of their noise."""
    is_known = relative_std > 0
    noisy = noisy * is_known
    removed = [is_known * (noisy - threshold_patches(noisy, grid)) for grid in grids]
    return [noisy, relative_std, is_known, *removed]
