"""The linear step: the exact Gaussian posterior under a diagonal prior covariance.

With `y = D theta + noise` and Gaussian sites `theta ~ N(m, diag(v))`:

    S = D diag(v) D' + noise_variance I
    score = D' S^-1 (y - D m),   precision = diag(D' S^-1 D)

The rows are rotated so that only the last, the offset row, depends on the signal's offset; complex
signals have two. It determines the offset, and says nothing about `theta` unless the offset is
zero. `D` and `y` are normalized so that the coefficients have a mean square of one.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from node.bases.base import Basis
from node.numerics import invert_cholesky_factor, multiply_lower_triangular
from node.observation import Observation

# The noise variance, relative to the measurements' variance: its initial value, which is also the
# centre of its log-normal prior, that prior's precision, and its lower bound.
INITIAL_NOISE = 0.02
NOISE_PRIOR_PRECISION = 0.2
MIN_NOISE = 1e-9
# The step size of Fisher scoring on the log noise variance.
NOISE_STEP = 0.8
# Added to the Fisher information, which vanishes when the noise is negligible.
NOISE_REGULARISATION = 0.3
ROUNDING = 1e-12
# Float32 is used while the largest site variance is below this multiple of the noise variance.
FLOAT32_RANGE = 3e4
# A lower bound on `precision` that keeps the extrinsic variance of unsensed coefficients finite.
MIN_RELATIVE_PRECISION = 1e-9
# The prior deviation of an offset that is not zero, in deviations of the signal.
OFFSET_DEVIATION = 10.0
# Stands for the unbounded deviation of an offset that no measurement senses.
UNSENSED_OFFSET_DEVIATION = 1e4
# Prior precisions of the log spectrum's level, and of its slope per scale.
SPECTRUM_PRECISIONS = 0.01, 0.25
# The log of a variance inflation is at most this, and at most this many posterior deviations.
MAX_LOG_INFLATION, MAX_INFLATION_DEVIATIONS = 12.0, 2.0
# This quantile of the site variances is the white part of the prior, which may be noise instead.
WHITE_QUANTILE = 0.3


@dataclass(frozen=True)
class LinearPosterior:
    """The result of a linear step. Arrays are `(N,)` in normalized units, unless stated."""

    prior_mean: np.ndarray
    prior_variance: np.ndarray
    score: np.ndarray
    precision: np.ndarray
    # `S^-1/2`, `(M, M)`; `S^-1/2 D`, `(M, N)`; and `S^-1/2 (y - D m)`, `(M,)`.
    whitener: np.ndarray
    whitened: np.ndarray
    residual: np.ndarray
    # `log N(y; D m, S) - log N(y; 0, I)`, without the offset rows.
    log_likelihood: float
    noise_variance: float

    def whiten(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `S^-1/2 D c`, `(rows, M)`, for each row `c` of `coefficients`."""
        return coefficients.astype(self.whitened.dtype) @ self.whitened.T

    def multiply_covariance(self, vector: np.ndarray) -> np.ndarray:
        """Return the coefficients' posterior covariance times an `(N,)` vector."""
        product = self.prior_variance * vector
        return product - self.prior_variance * (self.whiten(product) @ self.whitened)

    @cached_property
    def extrinsic_mean(self) -> np.ndarray:
        """The mean of each coefficient's posterior divided by its own site."""
        return self.prior_mean + self.score / self.precision

    @cached_property
    def extrinsic_variance(self) -> np.ndarray:
        """The variance of `extrinsic_mean`."""
        return np.maximum(1 / self.precision - self.prior_variance, ROUNDING * self.prior_variance)

    @cached_property
    def posterior_mean(self) -> np.ndarray:
        return self.prior_mean + self.prior_variance * self.score

    @cached_property
    def posterior_variance(self) -> np.ndarray:
        return self.prior_variance * self.precision * self.extrinsic_variance


class LinearStep:
    """One node's measurements in `basis`, with a fitted noise variance.

    The offset has a flat prior. With `may_lack_offset` it is zero at even odds. An offset that
    no row senses is zero with `is_sparse`, and otherwise unbounded.

    Attributes:
        unit: The deviation of the signal, in the user's units, that normalized values refer to.
        is_constant: Whether an offset alone explains the measurements.
        operation_count: The floating-point operations so far, to leading order.
        posterior: The result of the last `compute_posterior`.
    """

    posterior: LinearPosterior

    def __init__(
        self,
        observation: Observation,
        basis: Basis,
        may_lack_offset: bool = False,
        is_sparse: bool = False,
    ) -> None:
        self._basis = basis
        phi = observation.sensing.matrix()
        constants = np.eye(basis.part_count).repeat(basis.size // basis.part_count, 1)
        responses = phi @ constants.T
        self._offset_gain = np.linalg.norm(responses[:, 0])
        min_energy = ROUNDING * np.vdot(phi, phi)
        offset_count = len(constants) if self._offset_gain**2 > min_energy else 0
        self._constants = constants[:offset_count]
        rows = len(phi) - offset_count
        matrix, y = _rotate_rows(responses[:, :offset_count], phi, observation.y)
        energy = np.vdot(matrix[:rows], matrix[:rows])
        if offset_count and energy <= min_energy:  # Every row senses only the offset.
            matrix, y, rows, energy = matrix[rows:], y[rows:], 0, 0.0
        self._row_count, matrix = rows, matrix.reshape(-1, *basis.shape)
        offset_rows = np.column_stack([basis.analyse(matrix[rows:]), y[rows:]])
        self._offset_rows = offset_rows / (self._offset_gain or 1.0)
        self._row_norm = np.sqrt(energy / max(rows, 1)) or 1.0
        self.is_constant = bool(np.linalg.norm(y[:rows]) <= ROUNDING * np.linalg.norm(y))
        rms = 0.0 if self.is_constant else np.sqrt(np.mean(y[:rows] ** 2))
        # A single measurement bounds only the scale of the variation.
        self.unit = rms / self._row_norm if rows else np.linalg.norm(y) / np.linalg.norm(phi)
        stop = len(y) if may_lack_offset and rms else rows
        self._rows, self._y = matrix[:stop], y[:stop] / (rms or np.inf)
        self._matrices: dict[type, np.ndarray] = {}
        self.noise_variance = INITIAL_NOISE
        self._offset_probability = 1.0
        # Each row of `phi` is transformed by a dense matrix along each axis.
        self.operation_count = 2.0 * phi.size * sum(basis.shape) * (basis.name != "identity")
        self._unsensed_variance = UNSENSED_OFFSET_DEVIATION**2 * (not (offset_count or is_sparse))

    def compute_posterior(
        self, mean: np.ndarray, variance: np.ndarray, step_size: float
    ) -> LinearPosterior:
        """Return the posterior under the sites, and refit the noise variance."""
        rows, noise = self._row_count, self.noise_variance
        is_float32 = variance.max() < FLOAT32_RANGE * noise
        matrix = self._get_matrix(np.float32 if is_float32 else np.float64)
        self.operation_count += len(matrix) ** 2 * (3 * len(variance) + 2 * len(matrix))
        scaled = matrix * np.sqrt(variance, dtype=matrix.dtype)
        covariance = scaled @ scaled.T
        covariance.flat[:: len(covariance) + 1] += noise
        whitener = invert_cholesky_factor(covariance)
        residual = whitener @ (self._y - matrix @ mean.astype(matrix.dtype)).astype(matrix.dtype)
        # Each row's log density given the rows before it.
        logs = np.log(whitener.diagonal()) - residual**2 / 2
        if len(logs) > rows:
            scale = OFFSET_DEVIATION * self._offset_gain / self._row_norm
            self._offset_probability = math.exp(
                -np.logaddexp(0, np.sum(logs[rows:] + np.log(scale)))
            )
            whitener[rows:] *= (1 - self._offset_probability) ** 0.5
            residual[rows:] *= (1 - self._offset_probability) ** 0.5
        self._refit_noise(whitener[:rows, :rows], residual[:rows], step_size)
        whitened = multiply_lower_triangular(whitener, matrix)
        precision = np.einsum("mn,mn->n", whitened, whitened)
        self.posterior = LinearPosterior(
            prior_mean=mean,
            prior_variance=variance,
            score=(residual @ whitened).astype(float),
            precision=precision + MIN_RELATIVE_PRECISION / (variance + 1),
            whitener=whitener,
            whitened=whitened,
            residual=residual,
            log_likelihood=float(np.sum(logs[:rows] + self._y[:rows] ** 2 / 2)),
            noise_variance=noise,
        )
        return self.posterior

    def _get_matrix(self, dtype: type) -> np.ndarray:
        """Return `D`, which is computed on first use in each precision."""
        if dtype not in self._matrices:
            rows = np.divide(self._rows, self._row_norm, dtype=dtype)
            self._matrices[dtype] = self._basis.analyse(rows).astype(dtype, copy=False)
        return self._matrices[dtype]

    def _refit_noise(self, whitener: np.ndarray, residual: np.ndarray, step_size: float) -> None:
        """Take a Fisher scoring step on the log noise variance."""
        noise, precision, weighted = self.noise_variance, whitener.T @ whitener, residual @ whitener
        gradient = noise * float(weighted @ weighted - precision.trace()) / 2
        gradient -= NOISE_PRIOR_PRECISION * math.log(noise / INITIAL_NOISE)
        information = noise**2 * float(np.vdot(precision, precision)) / 2 + NOISE_PRIOR_PRECISION
        step = min(max(NOISE_STEP * gradient / (information + NOISE_REGULARISATION), -1), 1)
        self.noise_variance = max(noise * math.exp(step_size * step), MIN_NOISE)

    def synthesise_variation(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the signal of `coefficients` without an offset, in the user's units."""
        signal = self._basis.synthesise(coefficients.astype(self.posterior.whitened.dtype))
        return np.multiply(self.unit, signal, dtype=float)

    def synthesise_signal(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the signal of `coefficients` with the offset's posterior mean."""
        offsets = self._offset_rows @ np.append(-self.unit * coefficients, 1)
        offset = self._offset_probability * offsets @ self._constants
        return self.synthesise_variation(coefficients) + offset.reshape(self._basis.shape)

    def compute_std(self, posterior: LinearPosterior) -> np.ndarray:
        """Return each sample's posterior deviation in the user's units, for known parameters."""
        basis, prior_variance = self._basis, posterior.prior_variance
        reduction = posterior.whitened * prior_variance.astype(posterior.whitened.dtype)
        variance, atoms = basis.compute_sample_variance(prior_variance), basis.synthesise(reduction)
        for row, constant in zip(self._offset_rows[:, :-1], self._constants, strict=True):
            row, constant = self._offset_probability * row, constant.reshape(basis.shape)
            noise = posterior.noise_variance * (self._row_norm / self._offset_gain) ** 2
            offset_variance = prior_variance @ row**2 + self._offset_probability * noise
            variance += constant * (offset_variance - 2 * basis.synthesise(prior_variance * row))
            offsets = reduction @ row.astype(reduction.dtype)
            atoms = atoms - np.multiply.outer(offsets, constant.astype(reduction.dtype))
        variance -= np.einsum("m...,m...->...", atoms, atoms)
        rounding = ROUNDING * np.abs(self._offset_rows[:, -1]).sum()
        return self.unit * np.sqrt(variance.clip(0) + self._unsensed_variance) + rounding

    def compute_covariance(self, index: int) -> np.ndarray:
        """Return each sample's posterior covariance with sample `index`, in the user's units."""
        posterior, probability = self.posterior, self._offset_probability
        rows, totals = probability * self._offset_rows[:, :-1], self._constants[:, index]
        product = posterior.multiply_covariance(
            _analyse_impulse(self._basis, index) - totals @ rows
        )
        noise = posterior.noise_variance * (self._row_norm / (self._offset_gain or 1.0)) ** 2
        offsets = (probability * noise * totals - rows @ product) @ self._constants
        variation = self.synthesise_variation(product)
        return self.unit * variation + self.unit**2 * (offsets + self._unsensed_variance)

    def compute_step_variance(self, index: int) -> float:
        """Return the posterior variance of `signal[index] - signal[index - 1]`, in user units."""
        weights = _analyse_impulse(self._basis, index) - _analyse_impulse(self._basis, index - 1)
        return self.unit**2 * float(weights @ self.posterior.multiply_covariance(weights))

    def compute_spectrum_inflation(self) -> float:
        """Return the factor on the posterior variance for the uncertainty of the fitted spectrum.

        The log spectrum's level and slope have about the Fisher information of M coefficients,
        drawn in proportion to their Wiener gains. With s^2 the variance of a log variance,
        the factor is about `exp(s^2)`, as for Student's t. It is large for few measurements, and at
        scales that they do not sense.
        """
        if self.is_constant:  # `unit` is then zero, or already a bound on the variation.
            return 1.0
        posterior = self.posterior
        gain = posterior.prior_variance * posterior.precision
        features = np.array([np.ones(len(gain)), self._basis.scale])
        information = (features * gain) @ features.T * self._row_count / gain.sum() / 2
        weights = np.linalg.solve(information + np.diag(SPECTRUM_PRECISIONS), features)
        variance = np.sum(features * weights, 0)
        logs = np.minimum(variance, MAX_INFLATION_DEVIATIONS * np.sqrt(variance))
        factors = np.exp(np.minimum(logs, MAX_LOG_INFLATION))
        return float(np.average(factors, weights=posterior.posterior_variance))

    def compute_noise_ambiguity(self, column_energy: np.ndarray) -> np.ndarray:
        """Return each sample's extra variance, in user units, for the uncertainty of the noise.

        Moving a variance t from the noise to every coefficient adds `t (D D' - I)` to S, which is
        zero for orthonormal rows. The error grows by t if white signal was taken for noise, and by
        `|t| (2 h - 1)` in the opposite case. t is taken one deviation from its estimate. A sample's
        leverage h is M / N times its `column_energy`, which has a mean of one.
        """
        posterior = self.posterior
        residual, whitened, whitener = posterior.residual, posterior.whitened, posterior.whitener
        contrast = whitened @ whitened.T - whitener @ whitener.T
        information = float(np.vdot(contrast, contrast)) / 2 + ROUNDING
        shift = float(residual @ contrast @ residual - contrast.trace()) / 2 / information
        deviation, rate = information**-0.5, min(len(residual) / self._basis.size, 1)
        white_variance = np.quantile(posterior.prior_variance, WHITE_QUANTILE)
        missed_signal = np.clip(deviation + shift, 0, posterior.noise_variance)
        missed_noise = np.clip(deviation - shift, 0, white_variance)
        leverage = np.minimum(rate * column_energy, 1)
        return self.unit**2 * np.maximum(missed_signal, missed_noise * (2 * leverage - 1))

    def compute_loo_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the leave-one-out residuals and their predicted variances, without offset rows."""
        whitener = self.posterior.whitener[: self._row_count, : self._row_count]
        weighted = self.posterior.residual[: self._row_count] @ whitener
        variances = 1 / np.einsum("mn,mn->n", whitener, whitener)
        return weighted * variances, variances


@cache
def _analyse_impulse(basis: Basis, index: int) -> np.ndarray:
    """Return the coefficients of the one-dimensional signal that is 1 at `index`, else 0."""
    return basis.analyse(np.eye(1, basis.size, index)[0])


def _rotate_rows(directions: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """Apply Householder reflections that map the orthogonal `(M, q)` columns to the last q axes."""
    count, rotated = directions.shape[1], [array.astype(float) for array in (directions, *arrays)]
    for index in range(count):
        normal, row = rotated[0][:, index] / np.linalg.norm(rotated[0][:, index]), index - count
        sign = np.copysign(1, normal[row])
        normal[row] += sign
        for array in rotated:
            array -= np.multiply.outer(normal, normal @ array / abs(normal[row]))
            array[row] *= -sign
    return rotated[1:]
