"""The interface of image priors."""

from abc import ABC, abstractmethod

import numpy as np

# The factor by which the noise in a halo may differ from the block's.
MAX_NOISE_RATIO = 5.0


class Denoiser(ABC):
    """An image prior. Each node creates its own instance, without arguments, in every epoch.

    Attributes:
        operations_per_pixel: Floating-point operations of one call, for the energy model.
        needs_warm_up: Whether the solver takes its first steps with the `patches` denoiser, which
            saves calls of one that is much slower.
        effective_rate: The measurement rate, discounted for sensor noise; set before each call. A
            denoiser that passes much more than this fraction of the noise makes recovery diverge.
    """

    operations_per_pixel: float | None = None
    needs_warm_up: bool = False
    effective_rate: float = 1.0

    @abstractmethod
    def denoise(self, noisy: np.ndarray, noise_std: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimate of an image, and the variance of each pixel's error.

        Args:
            noisy: The `(H, W)` image plus white noise, in arbitrary units. It must not be modified.
            noise_std: The noise's standard deviation, in the same units; always positive.

        Returns:
            Two `(H, W)` arrays, in those units and in their square.
        """

    def denoise_with_halo(
        self, noisy: np.ndarray, noise_std: float, relative_std: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Denoise a block that is extended by strips of its neighbours; by default, as one image.

        `relative_std` is each pixel's noise over `noise_std`: 1 in the block, from 1/5 to 5 in a
        strip, and 0 in the corners between strips, where `noisy` repeats the block's pixel.
        """
        return self.denoise(noisy, noise_std)
