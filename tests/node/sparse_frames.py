"""Sparse frames under separable sensing, and the error that knowing their support would give."""

import numpy as np

from node.observation import Observation
from node.sensing.operators import SeparableOperator


def draw_normal(rng, shape, is_complex=False):
    real, imaginary = rng.standard_normal((2, *shape))
    return real + 1j * imaginary if is_complex else real


def draw_points(nodes=1, common=0, own=10, shape=(80, 80), is_complex=False, seed=0):
    rng = np.random.default_rng([seed, 1])

    def draw_frame(count):
        values = np.zeros(shape, complex if is_complex else float)
        values.flat[rng.choice(values.size, count, False)] = draw_normal(rng, (count,), is_complex)
        return values

    shared = draw_frame(common)
    return np.array([shared + draw_frame(own) for _ in range(nodes)])


def measure_frames(signals, rows, snr=20.0, seed=0, **fields):
    rng, is_complex = np.random.default_rng([seed, 2]), np.iscomplexobj(signals)
    observations = []
    for node, signal in enumerate(signals):
        sensing = SeparableOperator(
            *(draw_normal(rng, (rows, length), is_complex) for length in signal.shape)
        )
        y, noise = sensing.forward(signal), draw_normal(rng, (rows**2,), is_complex)
        y = y + noise * np.linalg.norm(y) / np.linalg.norm(noise) * 10 ** (-snr / 20)
        observations.append(Observation(y, sensing, node, **fields))
    return observations


def to_measurement_files(observations):
    return [
        {"y": o.y, "left": o.sensing.left, "right": o.sensing.right, "shape": o.shape}
        for o in observations
    ]


def compute_oracle_error(signal, observation):
    """Return the relative error of least squares on the true support."""
    rows, columns = np.nonzero(signal)
    matrix = observation.sensing.left[:, None, rows] * observation.sensing.right[:, columns]
    fitted = np.linalg.lstsq(matrix.reshape(-1, len(rows)), observation.y)[0]
    return np.linalg.norm(fitted - signal[rows, columns]) / np.linalg.norm(signal)


def draw_aircraft(rng, size=48):
    """A compressible complex scene: speckle that decays with the distance from a cross."""
    rows, columns = np.indices((size, size)) - size // 2
    distance = np.minimum(np.abs(rows), np.abs(columns - rows // 3)) + np.hypot(rows, columns) / 8
    return draw_normal(rng, (size, size), True) / (1 + distance) ** 3


def sample_half_spectrum(signal, rng, node=0):
    factors = (np.fft.fft(np.eye(n), norm="ortho")[rng.permutation(n)[::2]] for n in signal.shape)
    sensing = SeparableOperator(*factors)
    return Observation(sensing.forward(signal), sensing, node)
