"""The VAMP iteration on one block, in the notation of `lmmse`.

The denoiser is given r with the noise variance T, and returns x with the error variances e:

    T = max(t (1 + NOISE_MARGIN / d), STRUCTURED_NOISE_FACTOR u D / d, two lower bounds)
    a = h (u + (1 - u) mean(e) / (T d))      the Onsager coefficient
    m = (x - a r) / (1 - a)                  the next belief, which is then damped

D is the variance of the differences between adjacent pixels of the estimate, and u the operator's
`structure`. At u = 0 this is VAMP, with mean(e) / T as the denoiser's divergence. At u = 1 it is a
Peaceman-Rachford splitting, whose fixed points fit the measurements whatever T is: the error in r
is then not white, so the image's detail sets the denoiser's strength.

The estimate is a running mean of the x, which is better than any one of them.
"""

import numpy as np

from node.methods.ep.image.lmmse import LinearStep
from node.methods.ep.image.noisy_image import NoisyImage, compute_differences

# The weight of each new belief at the low and the high rate, and its factor whenever an oscillation
# grows.
DAMPINGS, DAMPING_DECAY = (0.9, 1.0), 0.7
# Bounds on a: absolute, and relative to h. Far above h, the iteration would amplify errors.
MAX_ONSAGER, MAX_ONSAGER_FACTOR = 0.98, 1.5
# A denoiser that is given too small a T amplifies its own errors, most at low rates.
NOISE_MARGIN = 0.01
STRUCTURED_NOISE_FACTOR = 0.8
# The factor on the divergence at two rates. At low rates a smaller T recovers more texture.
LOW_AND_HIGH_RATES, SLOPE_FACTORS = (0.1, 0.4), (0.85, 1.0)
# What remains without a background is sparser than a denoiser expects, and gains from a larger T.
# The factor raises the divergence to at most this, as 1 / (1 - a) amplifies any excess.
INNOVATION_SLOPE_FACTOR, MAX_RAISED_SLOPE = 1.4, 0.8
# The factor on the background's error variance in the expected v; without it, g is overestimated.
BACKGROUND_ERROR_FACTOR = 3.0
# The fraction of that variance that is added to e at u = 0.
BACKGROUND_ERROR_FRACTION = 0.3
# The least multiple of state evolution's value that T keeps, by rate. Near rate 1 the denoiser
# passes the image's grain, which shrinks the residual but not the error.
EVOLVED_RATES, EVOLVED_FRACTIONS = (0.1, 0.4, 0.65, 0.9), (0.3, 0.9, 0.9, 2.0)
# The decaying bound on T, at u = 0 and at u = 1, and its factor in each iteration. Starting high
# finds sensor noise that the operator does not reveal, and fills gaps between measured pixels.
INITIAL_NOISE_VARIANCES, NOISE_DECAYS = (0.3, 4.0), (0.4, 0.6)
MIN_NOISE_VARIANCE = 1e-8
# The fraction of the predicted v that is expected, at two rates. At low rates the denoiser's
# variances are too small; at high rates it takes some sensor noise for grain.
EXPECTED_FRACTION_RATES, EXPECTED_FRACTIONS = (0.15, 0.55), (0.8, 0.6)
# At u = 1, this fraction of T is expected in v besides, times the fraction left unmeasured.
UNMEASURED_ERROR = 0.3
# Sensor noise that only the denoiser infers is as likely the image's grain if its variance is below
# the first value, and is kept. The error bars then allow for at least the second (40 dB).
MAX_GRAIN_VARIANCE, MIN_SENSOR_VARIANCE = 0.015, 1e-4
# The denoiser's variances are right at this rate, and are scaled by this power of the rate.
CALIBRATED_RATE, CALIBRATION_EXPONENT = 0.38, -0.25
# At u = 1, the denoiser's variances are too small. The mean error variance that is added, in
# multiples of theirs: everywhere, for each unmeasured pixel per measurement, and where the local
# leverage is a fraction p of its mean, for each unit of 1 / p - 1.
BASE_INFLATION, RATE_INFLATION, DENSITY_INFLATION = 0.8, 0.25, 1.0
MIN_DENSITY = 0.05
# The factor on the variances for a separable operator, which mixes only along rows and columns.
SEPARABLE_FACTOR = 1.4
# The fraction of the denoiser's variance that fitting noiseless measurements removes at rate 1.
PROJECTED_FRACTION = 0.7
# Weak rows are fitted too if that moves the estimate by at most this many error variances.
MAX_INVERSION_DISTANCE = 3.0
# The radius of the local leverage. A pixel is unknown if none within it is measured.
LOCAL_RADIUS = 3
# An iteration's weight in the running mean is its number over this power of its T.
FORGETTING_EXPONENT = 5
# Successive x differ by their orientation alone, so only this fraction of a step is progress.
PROGRESS_FRACTION = 0.4
# An error variance below this is not worth more iterations.
NEGLIGIBLE_VARIANCE = 1e-6
# The first estimates can be near zero, and change little, although nothing has converged.
MIN_ITERATION_COUNT = 3


class VampSolver:
    """Works in the units of `linear_step`. The caller denoises `noisy` and calls `update`."""

    def __init__(self, linear_step: LinearStep) -> None:
        self._linear_step, self._damping_factor = linear_step, 1.0
        self._mean, self._variances, self._belief, self._step = np.zeros((4, *linear_step.shape))
        self._iteration, self._sample_count = 0, 0
        self._total_weight, self._least_noise_variance = 0.0, np.inf
        self._expected_variance = 1.0
        self._run_linear_step()
        self._initial_noise_variance = self.extrinsic.noise_variance

    def update(
        self, denoised: np.ndarray, variances: np.ndarray, background: NoisyImage | None
    ) -> float:
        """Take x and e; return the estimate's mean squared change, in error variances.

        If only the difference from a `background` was denoised, e leaves out its error.
        """
        self._iteration += 1
        rate, structure = self.extrinsic.rate, self.extrinsic.structure
        slope = min(variances.mean() / self.noisy.noise_std**2, MAX_ONSAGER)
        slope_factor, background_variance = np.interp(rate, LOW_AND_HIGH_RATES, SLOPE_FACTORS), 0.0
        if background is not None:
            slope_factor *= INNOVATION_SLOPE_FACTOR ** (1 - structure)
            background_variance = background.noise_std**2
        self._update_belief(denoised, min(slope_factor * slope, max(slope, MAX_RAISED_SLOPE)))

        calibration = (rate / CALIBRATED_RATE) ** CALIBRATION_EXPONENT * min(1, rate / slope)
        variances = variances * calibration / (1 + NOISE_MARGIN / rate) / slope_factor**2
        variances += (BACKGROUND_ERROR_FRACTION + structure) * background_variance
        change = self._add_to_mean(denoised, variances)

        expected, min_noise_variance = self._predict_variances(denoised, slope)
        expected += BACKGROUND_ERROR_FACTOR * background_variance
        # Between u = 0 and 1, the sensor noise that follows from v oscillates unless v is damped.
        memory = min(structure, 1 - structure)
        self._expected_variance = expected ** (1 - memory) * self._expected_variance**memory
        self._run_linear_step(min_noise_variance)
        return change

    def restart_mean(self) -> None:
        """Leave the x so far out of the estimate, from the next `update` on."""
        self._sample_count = 0

    def compute_estimate(self) -> np.ndarray:
        """Return the running mean, fitted exactly to measurements that seem noiseless."""
        if not self._is_noiseless():
            return self._mean
        return self._linear_step.project(self._mean, MAX_INVERSION_DISTANCE * self._variances.sum())

    def compute_variances(self) -> np.ndarray:
        """Return the variance of each pixel's error in the estimate."""
        leverage, structure = self.extrinsic.leverage, self.extrinsic.structure
        rows, columns = (
            abs(np.subtract.outer(*[np.arange(length)] * 2)) <= LOCAL_RADIUS
            for length in leverage.shape
        )
        window_means = rows @ leverage @ columns / np.outer(rows.sum(1), columns.sum(1))
        density = np.clip(window_means / leverage.mean(), MIN_DENSITY, 1)
        inflation = structure**2 * (
            BASE_INFLATION
            + RATE_INFLATION * structure * (1 / self._linear_step.measured_fraction - 1)
            + DENSITY_INFLATION * (1 / density - 1)
        )
        variances = self._variances + inflation * self._variances.mean()
        if self._linear_step.is_separable:
            variances *= SEPARABLE_FACTOR
        elif self._is_noiseless() and not structure:
            variances *= 1 - PROJECTED_FRACTION * self._linear_step.measured_fraction**4
        return np.maximum(variances, self._get_kept_variance()) + (window_means == 0)

    def _update_belief(self, denoised: np.ndarray, slope: float) -> None:
        """Step towards m. `slope` is the denoiser's divergence."""
        extrinsic, structure = self.extrinsic, self.extrinsic.structure
        factor = structure + (1 - structure) * min(slope / extrinsic.rate, MAX_ONSAGER_FACTOR)
        onsager = np.minimum(factor * extrinsic.divisors, MAX_ONSAGER)
        target = (denoised - onsager * extrinsic.image) / (1 - onsager)
        damping = np.interp((1 - structure) * extrinsic.rate, LOW_AND_HIGH_RATES, DAMPINGS)
        step = damping * self._damping_factor * (target - self._belief)
        is_oscillating = np.vdot(step, self._step) < -np.vdot(self._step, self._step)
        # With a random operator, only an oscillation that outgrows the first noise is instability.
        is_suspect = structure > 0 or extrinsic.noise_variance > self._initial_noise_variance
        if is_oscillating and is_suspect:
            self._damping_factor *= DAMPING_DECAY
        self._belief, self._step = self._belief + step, step

    def _predict_variances(self, denoised: np.ndarray, slope: float) -> tuple[float, float]:
        """Return the expected v of the new belief, and a lower bound on the next T."""
        rate, structure = self.extrinsic.rate, self.extrinsic.structure
        noise_variance = self.noisy.noise_std**2
        # With a random operator, v follows from e. Otherwise it is the belief's distance from x.
        evolved = noise_variance * slope / (1 - slope)
        predicted = np.interp(rate, EXPECTED_FRACTION_RATES, EXPECTED_FRACTIONS) * evolved
        distance = np.average((self._belief - denoised) ** 2, weights=self.extrinsic.leverage)
        observed = noise_variance * (slope + UNMEASURED_ERROR * (1 - rate)) + distance
        # If the bound on a binds, the residual shrinks without the error, and T must not follow it.
        fraction = np.interp(rate, EVOLVED_RATES, EVOLVED_FRACTIONS) * (1 - structure)
        return (
            predicted + structure * max(observed - predicted, 0),
            fraction * evolved * (1 - rate) / rate,
        )

    def _get_kept_variance(self) -> float:
        """Return the variance of the sensor noise that the estimate may have kept as grain."""
        sensor_variance = max(self.extrinsic.sensor_variance, MIN_SENSOR_VARIANCE)
        return (
            self._linear_step.measured_fraction * sensor_variance if self._is_noiseless() else 0.0
        )

    def _is_noiseless(self) -> bool:
        extrinsic = self.extrinsic
        return not extrinsic.is_noise_evident and extrinsic.sensor_variance < MAX_GRAIN_VARIANCE

    def _run_linear_step(self, min_noise_variance: float = 0) -> None:
        extrinsic = self._linear_step.compute_extrinsic(self._belief, self._expected_variance)
        detail = np.sum(compute_differences(self._mean) ** 2) / (2 * self._mean.size)
        bounds = np.multiply(INITIAL_NOISE_VARIANCES, np.power(NOISE_DECAYS, self._iteration))
        noise_variance = max(
            extrinsic.noise_variance * (1 + NOISE_MARGIN / extrinsic.rate),
            STRUCTURED_NOISE_FACTOR * extrinsic.structure * detail / extrinsic.rate,
            np.interp(extrinsic.structure, (0, 1), bounds),
            min_noise_variance,
            MIN_NOISE_VARIANCE,
        )
        self.extrinsic, self.noisy = extrinsic, NoisyImage(extrinsic.image, noise_variance**0.5)

    def _add_to_mean(self, image: np.ndarray, variances: np.ndarray) -> float:
        """Add x and its calibrated `variances` to the running means; return the change."""
        self._sample_count += 1
        least = min(self.noisy.noise_std**2, self._least_noise_variance)
        decay = (least / self._least_noise_variance) ** FORGETTING_EXPONENT
        self._total_weight = 1 + decay * (1 - 1 / self._sample_count) * self._total_weight
        self._least_noise_variance = least
        step = (image - self._mean) / self._total_weight
        self._mean = self._mean + step
        self._variances += (variances - self._variances) / self._total_weight
        variance = self._variances.mean() + self._get_kept_variance() + NEGLIGIBLE_VARIANCE
        change = float(PROGRESS_FRACTION * np.mean(step**2) / variance)
        # Progress is slower at low rates, so a step of the same size leaves more to come.
        change *= max(CALIBRATED_RATE / self._linear_step.measured_fraction, 1)
        return change if self._sample_count >= MIN_ITERATION_COUNT else max(change, 1.0)
