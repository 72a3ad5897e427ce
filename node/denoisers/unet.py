"""A U-Net without biases on (batch, height, width, channels), for NumPy and for training."""

from collections.abc import Callable, Mapping

import numpy as np

from node.denoisers.convolution import convolve, transform_kernels

LEVEL_COUNT = 3
# Heights and widths must be multiples of this.
STRIDE = 2 ** (LEVEL_COUNT - 1)


def prepare_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return stored `weights` as `run_unet` takes them with its default `convolve`."""
    matrices = {name: matrix.astype(np.float32) for name, matrix in weights.items()}
    return {
        name: matrix if name.startswith(("down", "up")) else transform_kernels(matrix)
        for name, matrix in matrices.items()
    }


def run_unet(
    inputs: np.ndarray,
    weights: Mapping[str, np.ndarray],
    convolve: Callable[[np.ndarray, np.ndarray], np.ndarray] = convolve,
    rectify: Callable[[np.ndarray], np.ndarray] = lambda array: np.maximum(array, 0, out=array),
) -> np.ndarray:
    """Return two channels: the noise in each pixel, and the log variance of that value's error."""

    def run_residual_block(features: np.ndarray, name: str) -> np.ndarray:
        hidden = rectify(convolve(features, weights[f"{name}a"]))
        return features + convolve(hidden, weights[f"{name}b"])

    def run_level(features: np.ndarray, level: int) -> np.ndarray:
        features = run_residual_block(features, f"encoder{level}")
        if level + 1 < LEVEL_COUNT:
            batch, height, width, _ = features.shape
            half = batch, height // 2, width // 2
            folded = features.reshape(*half[:2], 2, half[2], -1).swapaxes(2, 3).reshape(*half, -1)
            coarse = run_level(folded @ weights[f"down{level + 1}"], level + 1)
            detail = (coarse @ weights[f"up{level + 1}"]).reshape(*half, 2, -1)
            features = features + detail.swapaxes(2, 3).reshape(features.shape)
        return run_residual_block(features, f"decoder{level}")

    return convolve(run_level(convolve(inputs, weights["input"]), 0), weights["output"])
