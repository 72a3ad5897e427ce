"""The linear step of VAMP on an image block.

The operator is rotated to orthonormal rows Q with energies l, and the block's offset and scale are
removed, so that z = Q x + n / sqrt(l) with white noise n. For a belief x ~ N(m, v (I + 11')), in
which 11' lets the offset vary, and the noise ratio g = var(n) / v:

    w = l / (l + g)                     the weight of each row
    s = Q'(w (z - Q (m + c)))           the step to the posterior mean, after the fitted offset c
    d = sum(w) / N                      the effective rate
    r = m + c + s / h                   x plus noise of variance t = v d (1 - h) / h^2

For a random operator h = d, which gives vector approximate message passing (Rangan, Schniter and
Fletcher, IEEE Transactions on Information Theory 65(10), 2019). A denoiser passes smooth images
and bright pixels, so a step of 1 / d diverges if the operator measures those far more than a
random one would. h is therefore raised: by the excess on the most measured smooth image, and in
each pixel to a fraction of its leverage, w' Q^2.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from node.bases.transforms import get_dct_matrix
from node.numerics import compute_softmax
from node.sensing.base import SensingOperator
from node.sensing.operators import DenseOperator, SeparableOperator

# The candidates for g, where l is 1 at this quantile, so that a few strong rows do not matter.
NOISE_RATIOS = np.geomspace(1e-4, 1e4, 33)
ENERGY_QUANTILE = 0.9
# Relative to the largest energy, or to the offset, smaller values are rounding errors.
ROUNDING_ERROR = 1e-12
# The g at which the offset, the scale and the most measured smooth image are found.
INITIAL_NOISE_RATIO = 0.1
# The standard deviation of the prior on log v.
VARIANCE_PRIOR_STD = 0.3
# The smooth images are products of the lowest quarter of the cosines, at most this many on an axis.
MAX_FREQUENCY_COUNT = 7
# h exceeds d by this fraction of the excess on smooth images.
COHERENCE_FACTOR = 0.7
# The largest gain of the step on one pixel. Above 2, the undamped iteration diverges.
MAX_PIXEL_GAIN = 1.7
# Noise is evident if some g is this much more likely than the least, as a natural logarithm.
MIN_NOISE_EVIDENCE = 2.0
FINGERPRINT_LENGTH = 64


class Extrinsic(NamedTuple):
    """The result of a linear step."""

    image: np.ndarray  # r
    noise_variance: float  # t
    rate: float  # d
    divisors: np.ndarray  # h, for each pixel
    structure: float  # u: 0 for a random operator, up to 1 for one that is coherent or uneven
    leverage: np.ndarray  # The measured fraction of each pixel
    sensor_variance: float  # g v
    is_noise_evident: bool  # Whether the residual alone shows noise, which takes unequal l


class LinearStep:
    """Works on `gain * (x - offset) / scale`. `scale` is 0 if the offset explains all measurements.

    `gain` is the smooth part of the operator's sensitivity, such as a vignette. Moving it into the
    image makes the error equal in all pixels. A separable operator stays separable.
    """

    def __init__(self, sensing: SensingOperator, y: np.ndarray) -> None:
        self.shape = shape = sensing.shape
        if not sensing.compute_energy():
            # A zero operator is replaced by one that measures a zero pixel.
            sensing, y = DenseOperator(np.eye(1, np.prod(shape)), shape), np.zeros(1)
        matrices = sensing.factors or (sensing.matrix(),)
        factor_shapes = zip(shape) if sensing.is_separable else [shape]
        gains = list(map(_fit_gain, matrices, factor_shapes, strict=True))
        self.gain = reduce(np.kron, gains).reshape(shape)
        equalised = (matrix * (1 / gain) for matrix, gain in zip(matrices, gains, strict=True))
        whitenings, rows, factor_energies = zip(*map(_orthonormalise, equalised), strict=True)
        self._rows = _create_operator(rows, shape)
        self._squared_rows = _create_operator([factor**2 for factor in rows], shape)
        energies = reduce(np.kron, factor_energies)
        self._energies = energies / np.sort(energies)[int(ENERGY_QUANTILE * len(energies))]
        self.is_separable = sensing.is_separable
        self.measured_fraction = len(energies) / np.prod(shape)
        self._candidate_weights = self._compute_weights(NOISE_RATIOS[:, None])
        self._log_determinants = np.log(self._candidate_weights).sum(1)

        # The offset can dwarf the variation, so it is removed in double precision.
        whitening = _create_operator(whitenings, y.shape)
        measurements, response, self._offset_response = (
            whitening.forward(values.reshape(whitening.shape))
            for values in (y, sensing.forward(np.ones(shape)), sensing.forward(1 / self.gain))
        )
        weights = self._compute_weights(INITIAL_NOISE_RATIO)
        self.offset = float(weights * response @ measurements / max(weights @ response**2, 1e-9))
        measurements -= self.offset * response
        self.scale = float(np.sqrt(np.average(measurements**2, weights=weights)))
        if self.scale <= ROUNDING_ERROR * abs(self.offset):
            self.scale = 0.0
        self._measurements = measurements / (self.scale or np.inf)

        # The smooth images after the fit of the offset, rotated to those measured most and least.
        cosines = [
            get_dct_matrix(length)[: min(length // 4 + 1, MAX_FREQUENCY_COUNT)].astype(np.float32)
            for length in shape
        ]
        if sensing.is_separable:
            smooth = np.kron(cosines[0] @ rows[0].T, cosines[1] @ rows[1].T).astype(float)
        else:
            smooth = (np.kron(*cosines) @ rows[0].T).astype(float)
        response = self._offset_response
        smooth -= np.outer(smooth @ (weights * response) / (weights @ response**2 + 1), response)
        self._smooth_energies = (np.linalg.eigh(smooth * weights @ smooth.T)[1].T @ smooth) ** 2
        # The Gram matrices, their eigenvectors and the rotation; then five products in each step.
        self.setup_operations = sum(len(m) ** 2 * (3 * m.shape[1] + 9 * len(m)) for m in matrices)
        self.step_operations = 10 * sum(np.prod(shape) * len(factor) for factor in rows)

    def _measure(self, image: np.ndarray) -> np.ndarray:
        """Return `Q image`."""
        return self._rows.forward(image.astype(np.float32)).astype(float)

    def compute_extrinsic(self, belief: np.ndarray, expected_variance: float) -> Extrinsic:
        """Run the step for the `belief` m. `expected_variance` is the prior's centre for v."""
        residual, response = self._measurements - self._measure(belief), self._offset_response
        variance, ratio, is_noise_evident = self._estimate_variances(residual, expected_variance)
        weights = self._compute_weights(ratio)
        offset = weights * response @ residual / (weights @ response**2 + 1)
        step = self._rows.adjoint(np.float32(weights * (residual - offset * response)))
        leverage = self._squared_rows.adjoint(np.float32(weights)).astype(float)
        rate = weights.sum() / belief.size
        # What a random operator measures of its best smooth image: the Marchenko-Pastur edge.
        random_fraction = (rate**0.5 + (len(self._smooth_energies) / belief.size) ** 0.5) ** 2
        coherence = max((self._smooth_energies @ weights).max() - random_fraction, 0)
        least_divisor = rate + COHERENCE_FACTOR * coherence
        divisors = np.maximum(leverage / MAX_PIXEL_GAIN, least_divisor)
        divisor = np.average(divisors, weights=leverage)
        # Both are 1 for a random operator, after a margin for its fluctuations.
        mixing = 1.1 * rate / divisor
        evenness = (1 + 4 / len(weights)) * rate**2 / np.mean(leverage**2)
        return Extrinsic(
            image=belief + offset + step / divisors,
            noise_variance=variance * rate * (1 - divisor) / divisor**2,
            rate=rate,
            divisors=divisors,
            structure=max(1 - mixing, 1 - evenness, 0) ** 0.5,
            leverage=leverage,
            sensor_variance=variance * ratio,
            is_noise_evident=is_noise_evident,
        )

    def project(self, image: np.ndarray, max_squared_step: float) -> np.ndarray:
        """Return the image nearest to `image` that has exactly these measurements.

        Weak rows amplify any noise, and are left out if the step would exceed `max_squared_step`.
        """
        residual = self._measurements - self._measure(image)
        if residual @ residual > max_squared_step:
            residual *= self._candidate_weights[0]
        return image + self._rows.adjoint(residual.astype(np.float32))

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """A unit vector: equal for equal row spaces, and uncorrelated for independent ones."""
        probe = np.random.default_rng(0).standard_normal(self.shape)
        projection = self._rows.adjoint(self._measure(probe).astype(np.float32))
        deviation = (projection - self.measured_fraction * probe).ravel()
        values = deviation[:: max(probe.size // FINGERPRINT_LENGTH, 1)][:FINGERPRINT_LENGTH]
        return values / max(np.linalg.norm(values), 1e-3)

    def _compute_weights(self, ratio: np.ndarray | float) -> np.ndarray:
        return self._energies / (self._energies + ratio)

    def _estimate_variances(
        self, residual: np.ndarray, expected: float
    ) -> tuple[float, float, bool]:
        """Return v and g, as posterior means of their logarithms, and whether noise is evident.

        Rows of equal energy cannot separate v from the noise; then the `expected` v decides.
        """
        weights, response = self._candidate_weights, self._offset_response
        explained = (weights @ (response * residual)) ** 2 / (weights @ response**2 + 1)
        variances = (weights @ residual**2 - explained) / len(residual)
        log_variances = np.log(variances.clip(ROUNDING_ERROR))
        prior = ((log_variances - np.log(expected)) / VARIANCE_PRIOR_STD) ** 2
        log_likelihoods = (self._log_determinants - len(residual) * log_variances) / 2
        posterior = compute_softmax(log_likelihoods - prior / 2)
        variance, ratio = np.exp([log_variances, np.log(NOISE_RATIOS)] @ posterior)
        return variance, ratio, log_likelihoods.max() > log_likelihoods[0] + MIN_NOISE_EVIDENCE


def _fit_gain(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the trend of the columns' norms: quadratic in their logarithm, and 1 on average.

    Unmeasured pixels are left out, and the trend is shrunk by the scatter around it.
    """
    energies = np.einsum("mn,mn->n", matrix, matrix)
    is_measured = energies > ROUNDING_ERROR * energies.max()
    coordinates = np.indices(shape).reshape(len(shape), -1) / max(shape)
    terms = np.array(
        [*coordinates, *(a * b for a, b in combinations_with_replacement(coordinates, 2))]
    )
    terms -= terms[:, is_measured].mean(1, keepdims=True)
    log_norms = np.log(energies[is_measured]) / 2
    trend = np.linalg.lstsq(terms[:, is_measured].T, log_norms)[0] @ terms
    fitted = trend[is_measured]
    return np.exp(trend.clip(fitted.min(), fitted.max()) * fitted.var() / (log_norms.var() + 1e-9))


def _orthonormalise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return W, the orthonormal rows `W @ matrix` in single precision, and their energies."""
    energies, vectors = np.linalg.eigh(matrix @ matrix.T)
    # The energies ascend. Both factors are scaled into the range of single precision.
    norm, first = np.sqrt(energies[-1]), np.searchsorted(energies, ROUNDING_ERROR * energies[-1])
    whitening = (vectors[:, first:] / np.sqrt(energies[first:])).T
    scaled = np.multiply(matrix, 1 / norm, out=np.empty(matrix.shape, np.float32))
    rows = (norm * whitening).astype(np.float32) @ scaled
    return whitening, rows, energies[first:]


def _create_operator(factors: Sequence[np.ndarray], shape: tuple[int, ...]) -> SensingOperator:
    return SeparableOperator(*factors) if len(factors) == 2 else DenseOperator(factors[0], shape)
