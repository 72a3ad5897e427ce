"""Condition a window's first sample on the previous window's last.

If the windows are adjacent, the previous estimate `e` of the last sample measures `x[0]` with a
variance `s`: that of `e`, plus that of one sampling step. With `C = Cov(x, x[0])` the update is

    x += p C (e - x[0]) / (C[0] + s)

`p` is the posterior probability that the signal is continuous there. Its prior is a running mean,
so windows that are not adjacent, and jumps, are left as they are. Nothing is sent.
"""

import numpy as np

from node.methods.ep.coefficient.lmmse import LinearStep
from protocol.requests import Arrays

# The prior probability of continuity: its initial value, the weight of each boundary in its
# running mean, and its bounds.
INITIAL_CONTINUITY, CONTINUITY_WEIGHT, CONTINUITY_BOUNDS = 0.7, 0.25, (0.02, 0.98)
# A window does not sense its level, and takes it from the previous one, if its first sample's
# variance is this many times that of the difference between any two samples.
UNSENSED_RATIO = 100.0


class Boundary:
    """The update of one real signal of shape `(N,)`; `state` is empty without a previous window."""

    def __init__(self, state: Arrays) -> None:
        self._previous = state.get("boundary")
        self._prior = INITIAL_CONTINUITY if self._previous is None else self._previous[-1]
        self._probability = self._prior
        self._shift = self._reduction = np.zeros(1)

    def update_estimate(self, estimate: np.ndarray, linear_step: LinearStep) -> np.ndarray:
        """Return `estimate` given the previous window; `linear_step` holds its posterior."""
        size = len(estimate)
        step_error = linear_step.compute_step_variance(size // 2)
        self._step_variance = np.sum(np.diff(estimate) ** 2) / size + step_error
        if self._previous is None or linear_step.is_constant:
            return estimate
        end, end_variance, step_variance, signal_variance, _ = self._previous
        covariance = linear_step.compute_covariance(0)
        variance = covariance[0] + end_variance + max(step_variance, self._step_variance)
        # Without continuity, the two samples differ as any two samples do.
        variances = variance + np.array([0, signal_variance + estimate.var()])
        residual = end - estimate[0]
        continuous, independent = -(np.log(variances) + residual**2 / variances) / 2
        log_odds = np.log(self._prior / (1 - self._prior)) + continuous - independent
        self._probability = np.exp(-np.logaddexp(0, -log_odds))
        if covariance[0] > UNSENSED_RATIO * (variances[1] - covariance[0]):
            self._probability = 1.0
        self._shift, self._reduction = covariance * residual / variance, covariance**2 / variance
        return estimate + self._probability * self._shift

    def update_std(self, std: np.ndarray) -> np.ndarray:
        """Return the deviations after the last `update_estimate`, given those before it."""
        probability = self._probability
        variance = std**2 - probability * self._reduction
        return np.sqrt(variance.clip(0) + probability * (1 - probability) * self._shift**2)

    def export_state(self, estimate: np.ndarray, std: np.ndarray) -> Arrays:
        prior = self._prior + CONTINUITY_WEIGHT * (self._probability - self._prior)
        values = estimate[-1], std[-1] ** 2, self._step_variance, estimate.var()
        return {"boundary": np.array([*values, np.clip(prior, *CONTINUITY_BOUNDS)])}
