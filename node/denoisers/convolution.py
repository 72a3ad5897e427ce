"""3x3 convolution by the Toom-Cook algorithm down the columns, which halves the multiplications.

`TILE_HEIGHT` rows of the result need two more rows of the input. With V the Vandermonde matrix of
that many points, and V_n its first n columns, they are V_4' ((V_3 kernel) * (V'^-1 input)).

Reference: Lavin and Gray, "Fast algorithms for convolutional neural networks", CVPR 2016.
"""

import numpy as np

TILE_HEIGHT = 4
POINT_COUNT = TILE_HEIGHT + 2
# These points keep the matrix well conditioned.
VANDERMONDE = np.vander([-1.25, -0.9, -0.35, 0.35, 0.9, 1.25], increasing=True)
KERNEL_TRANSFORM, INPUT_TRANSFORM, OUTPUT_TRANSFORM = (
    np.ascontiguousarray(matrix, np.float32)
    for matrix in (VANDERMONDE[:, :3], np.linalg.inv(VANDERMONDE).T, VANDERMONDE[:, :TILE_HEIGHT].T)
)
# Pixels per matrix product. It keeps the unrolled input in the processor's cache.
PIXELS_PER_PRODUCT = 2048


def transform_kernels(matrix: np.ndarray) -> np.ndarray:
    """Return a `matrix` of (9 x inputs, outputs) as `convolve` takes it."""
    return (KERNEL_TRANSFORM @ matrix.reshape(3, -1)).reshape(POINT_COUNT, -1, matrix.shape[1])


def convolve(features: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Correlate `features` of (1, height, width, inputs), padded with zeros, with `kernels`."""
    _, height, width, channels = features.shape
    tile_count = -(-height // TILE_HEIGHT)
    padded = np.zeros((tile_count * TILE_HEIGHT + 2, width + 2, channels), np.float32)
    padded[1 : height + 1, 1:-1] = features
    row, pixel, item = padded.strides
    shape = tile_count, POINT_COUNT, padded[0].size
    tiles = np.ndarray(shape, np.float32, padded, strides=(TILE_HEIGHT * row, row, item))
    result = np.empty((tile_count, TILE_HEIGHT, width * kernels.shape[2]), np.float32)
    band_size = max(PIXELS_PER_PRODUCT // (TILE_HEIGHT * width), 1)
    for start in range(0, tile_count, band_size):
        band = INPUT_TRANSFORM @ tiles[start : start + band_size]
        layout = POINT_COUNT, len(band), width, 3 * channels
        taps = np.ndarray(layout, np.float32, band, strides=(row, POINT_COUNT * row, pixel, item))
        products = taps.reshape(POINT_COUNT, -1, 3 * channels) @ kernels
        products = products.reshape(POINT_COUNT, len(band), -1).swapaxes(0, 1)
        np.matmul(OUTPUT_TRANSFORM, products, out=result[start : start + band_size])
    return result.reshape(1, tile_count * TILE_HEIGHT, width, -1)[:, :height]
