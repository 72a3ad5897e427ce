"""Shared components with gains for each node and subband: `theta_k = g_k' c + u_k`.

Node k sees its common part `g_k' c` as `r_k`, through noise of mean precision `p_k` in a subband.
With a weight `w_k` for each subband, the nodes average

    A = w_k g_k g_k',    gamma = w_k g_k r_k,    noise = log(w_k / p_k)

`w_k` follows `p_k` only up to a factor that all nodes share, and lags where the SNR is high, so
that `gamma` changes little between iterations and its differences are cheap to send. The other
nodes' sums `A` and `gamma` have an error of variance `Q` from inexact, quantized averages. They
therefore give a likelihood of `c` with

    precision = A (A + Q)^-1 A,    precision-weighted mean = A (A + Q)^-1 gamma

The cavity distribution combines it with the prior. Gains are fitted against the cavity, which
excludes self-feedback. Only active pairs of a component and a subband are modelled and sent.
"""

from collections.abc import Generator
from typing import Any

import numpy as np

from node.bases.base import Basis
from node.methods.ep.coefficient.gains import Gains, expand_blocks
from node.methods.ep.coefficient.lmmse import MIN_RELATIVE_PRECISION, ROUNDING, LinearPosterior
from protocol.requests import Arrays, Average, Means, Request

# Ratio of predicted to residual energy that gains reach on unrelated signals.
NULL_ENERGY_RATIO = 0.13
# Fraction of the cavity covariance added to the curvature of a gain update.
REGULARISATION = 0.2
# Weight of the previous message: `DAMPING / node_count ** 2` up to `MAX_DAMPING`, or up to
# `FINAL_DAMPING` as the step size decays. It suppresses oscillation between few nodes.
DAMPING, MAX_DAMPING, FINAL_DAMPING = 2.7, 0.45, 0.4
# Largest ratio of a coefficient's precision to its subband's; above it `gamma` overshoots.
MAX_PRECISION_RATIO = 2.0
# From this SNR of a subband's common part, its weight may lag by a factor of two.
LAGGING_SNR = 300.0
# Bounds on the quantizer step of `gamma`, in deviations of one node's noise in it and of the noise
# in the network's mean.
GAMMA_STEP, MEAN_GAMMA_STEP = 0.2, 0.8
# That step decays with the step size, down to this factor.
MIN_STEP_FACTOR = 0.3
# The multiple of a component's prior precision that is added to that noise; weak ones are coarser.
PRIOR_STEP_WEIGHT = 0.1
# Quantizer steps of `A`, relative to the step that equals `gamma`'s in effect, and of `noise`.
PRECISION_STEP, NOISE_STEP = 0.3, 0.02
# A component stays active in a subband above this mean SNR at a node. If all in a subband exceed
# `GROWTH_SNR`, one more becomes active.
MIN_SNR, GROWTH_SNR = 0.01, 0.04
# Jacobi sweeps between epochs, and the relative gap between eigenvalues below which they pause.
JACOBI_SWEEPS, MIN_EIGENVALUE_GAP = 6, 0.1


class Components:
    """One node's view of R components of N coefficients in B subbands.

    `gains` and `is_active` are `(R, B)`; `variance`, `(R, N)`, is the components' prior variance.

    Attributes:
        common: The cavity's mean and variance of this node's common part, both `(N,)`.
        count: The number of nodes in the last exchange.
        energy_ratio: The energy of this node's measurements that the others predict, relative to
            the rest.
        mean_statistics: The network's mean of the `statistics` of the last exchange.
    """

    def __init__(
        self, basis: Basis, gains: Gains, is_active: np.ndarray, variance: np.ndarray
    ) -> None:
        self._basis, self.gains, self._is_active = basis, gains, is_active
        rank, band_count = is_active.shape
        self.count, self.energy_ratio, self.mean_statistics = 1, 0.0, np.ones(0)
        self.exchange_count = 0
        self._identity = np.eye(rank)
        self._members = np.eye(band_count)[basis.band]
        self._active_coefficients = is_active[:, basis.band]
        self._active_pairs = np.triu(is_active.T[:, :, None] & is_active.T[:, None])
        labels = np.add.outer(np.arange(rank) * band_count, basis.band)[self._active_coefficients]
        self._groups = {"A": self._active_pairs.nonzero()[0], "gamma": labels}
        self._sent: Arrays = {}
        self._weights: np.ndarray | None = None
        # The network's precision of each component, relative to this node's `p_k`, `(R, B)`.
        self._relative_precision = np.ones(is_active.shape)
        self._estimate = self._others_weighted = np.zeros_like(variance)
        self._energy = basis.average_subbands(variance)
        self._others_precision = np.zeros((rank, *variance.shape))
        self._gains = (gains.values * is_active)[:, basis.band]
        self.update_cavity(self._estimate, variance)

    def update_cavity(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Combine the prior's `(R, N)` sites with the other nodes' messages."""
        self._prior = mean, variance
        precision = self._others_precision + self._identity[:, :, None] / variance
        self._covariance = _invert_matrices(precision)
        self._mean = _multiply_columns(self._covariance, self._others_weighted + mean / variance)
        self._predict_common()

    def _predict_common(self) -> None:
        self._cross_covariance = _multiply_columns(self._covariance, self._gains)
        self.common = (
            np.einsum("rn,rn->n", self._gains, self._mean),
            np.einsum("rn,rn->n", self._gains, self._cross_covariance),
        )

    def refit_gains(
        self, posterior: LinearPosterior, innovation: float, step_size: float, shrink: bool
    ) -> None:
        """Take a Fisher scoring step on the likelihood of this node's measurements.

        `innovation` is the innovation's mean square. With `shrink`, gains decay unless their energy
        ratio exceeds `NULL_ENERGY_RATIO`.
        """
        members, precision, size = self._members, posterior.precision, self._is_active.size
        mean, cross_covariance = self._mean * self._active_coefficients, self._cross_covariance
        excess, weighted = posterior.score**2 - precision, cross_covariance * precision
        score = (mean * posterior.score + cross_covariance * excess) @ members
        dtype = posterior.whitened.dtype
        parts = mean.astype(dtype)[:, None] * members.T.astype(dtype, order="C")
        measured = posterior.whiten(parts.reshape(size, -1)).astype(float)
        variance_information = 2 * (weighted[:, None] * weighted) @ members
        # Near a gain of zero the expected curvature vanishes, but the observed one does not.
        observed = np.abs(self._covariance.diagonal().T * excess @ members)
        regulariser = REGULARISATION * self._covariance @ (precision[:, None] * members)
        target = self.gains.solve_update(
            score.ravel(),
            measured @ measured.T + expand_blocks(variance_information.T),
            expand_blocks(regulariser.T) + np.diag(observed.ravel()),
            innovation,
        )
        ratio = np.sum((target.ravel() @ measured) ** 2) / max(measured.shape[1], 1)
        self.energy_ratio = float(ratio)
        if shrink:
            target *= ratio**2 / (ratio**2 + NULL_ENERGY_RATIO**2)
        self._set_gains(self.gains.values + step_size * (target - self.gains.values))

    def exchange_messages(
        self, mean: np.ndarray, variance: np.ndarray, step_size: float, statistics: list[float]
    ) -> Generator[Request, Any]:
        """Average this node's `(N,)` extrinsic message on its common part with the others'.

        `statistics` are further values of order one to average.
        """
        band, gains = self._basis.band, (self.gains.values * self._is_active).T
        precision = self._basis.average_subbands(1 / variance)
        weights = precision if self._weights is None else self._weights
        band_count = len(precision)
        products = gains[:, :, None] * gains[:, None]
        # Linearising around the last estimate keeps the fixed point of per-coefficient precisions.
        last = (self._gains * self._estimate).sum(0)
        ratio = np.minimum(1 / (variance * precision[band]), MAX_PRECISION_RATIO)
        gamma = self._gains * weights[band] * (last + ratio * (mean - last))
        own = {
            "A": (weights[:, None, None] * products)[self._active_pairs],
            "gamma": gamma[self._active_coefficients],
            "noise": np.append(np.log(weights / precision), statistics),
        }
        if self._sent:
            damping = max(
                min(DAMPING / self.count**2, MAX_DAMPING), FINAL_DAMPING * (1 - step_size)
            )
            own = {kind: own[kind] + damping * (self._sent[kind] - own[kind]) for kind in own}
            own["noise"][band_count:] = statistics
        steps = self._get_steps(precision, weights * max(step_size, MIN_STEP_FACTOR))
        means = yield Average(own, groups=self._groups, steps=steps)
        self._sent, self.count = own, means.count
        self.mean_statistics = means["noise"][band_count:]
        self.exchange_count += 1
        scale = np.exp(-means["noise"][:band_count])
        others = self._update_others(means, scale)
        self._update_statistics(others + precision[:, None, None] * products, precision)
        lag = 1 + np.minimum(precision * (gains**2 * self._energy.T).sum(1) / LAGGING_SNR, 1)
        self._weights = np.clip(weights, precision / scale / lag, precision / scale * lag)

    def _get_steps(self, precision: np.ndarray, weights: np.ndarray) -> Arrays:
        """Return the resolution that each mean needs."""
        prior_precision = PRIOR_STEP_WEIGHT / self._energy / self.count
        noise = self._relative_precision * precision + prior_precision
        factor = min(GAMMA_STEP, MEAN_GAMMA_STEP / self.count**0.5)
        steps = factor * np.sqrt(noise) * weights / precision
        # An error in `A[i, j]` acts on `gamma[i]` in proportion to component j.
        ratios = PRECISION_STEP * steps.T[:, :, None] / np.sqrt(self._energy.T[:, None])
        return {
            "A": np.minimum(ratios, ratios.mT)[self._active_pairs],
            "gamma": steps[:, self._basis.band][self._active_coefficients],
            "noise": np.array(NOISE_STEP),
        }

    def _update_others(self, means: Means, scale: np.ndarray) -> np.ndarray:
        """Set the other nodes' likelihood; return their `A` as a precision, `(B, R, R)`."""
        band, count, deviation = self._basis.band, self.count, np.sqrt(self._energy.T)
        sums = {kind: count * means[kind] - self._sent[kind] for kind in ("A", "gamma")}
        variances = {kind: count**2 * means.variances.get(kind, 0.0) for kind in sums}
        gamma, gamma_variance = (
            _scatter(part["gamma"], self._active_coefficients) for part in (sums, variances)
        )
        matrices, matrix_variance = (
            _scatter(part["A"], self._active_pairs) for part in (sums, variances)
        )
        matrix_variance = np.maximum(matrix_variance, matrix_variance.mT)
        error = self._basis.average_subbands(gamma_variance).T + np.matvec(
            matrix_variance, self._energy.T
        )
        # Components of unit variance make the matrices comparable with the identity.
        units = deviation[:, :, None] * deviation[:, None]
        values, vectors = np.linalg.eigh(scale[:, None, None] * matrices * units, "U")
        matrices = (vectors * values.clip(0)[:, None]) @ vectors.mT
        error = error * (scale[:, None] * deviation) ** 2 + ROUNDING * (1 + values[:, -1:].clip(0))
        shrinkage = np.linalg.solve(matrices + self._identity * error[:, None], matrices).mT
        self._others_precision = (shrinkage @ matrices / units).transpose(1, 2, 0).take(band, 2)
        shrinkage *= scale[:, None, None] * deviation[:, None] / deviation[:, :, None]
        self._others_weighted = (shrinkage @ gamma)[band, :, np.arange(len(band))].T
        self.update_cavity(*self._prior)
        return matrices / units

    def _update_statistics(self, total: np.ndarray, precision: np.ndarray) -> None:
        """Record what the `(B, R, R)` precision of all nodes says about each component alone."""
        self._total, self._precision = total, precision
        covariance = np.linalg.inv(total + self._identity / self._energy.T[:, None])
        marginal = 1 / covariance.diagonal(axis1=1, axis2=2).T - 1 / self._energy
        self._relative_precision = marginal.clip(0) / precision / self.count

    def compute_extrinsic(
        self, mean: np.ndarray, variance: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's extrinsic mean and variance of the components, both `(R, N)`.

        `mean` and `variance` are this node's `(N,)` message on its common part.
        """
        return self._divide_by_prior(*self._compute_posterior(mean, variance))

    def _divide_by_prior(
        self, estimate: np.ndarray, posterior_variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        prior_mean, prior_variance = self._prior
        learned = np.maximum(1 - posterior_variance / prior_variance, MIN_RELATIVE_PRECISION)
        return prior_mean + (estimate - prior_mean) / learned, posterior_variance / learned

    def update_estimate(
        self, mean: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `compute_extrinsic`, and store the components' posterior for the next message."""
        self._estimate, posterior_variance = self._compute_posterior(mean, variance)
        self._energy = self._basis.average_subbands(self._estimate**2 + posterior_variance)
        return self._divide_by_prior(self._estimate, posterior_variance)

    def _compute_posterior(
        self, mean: np.ndarray, variance: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        cross_covariance, (common_mean, common_variance) = self._cross_covariance, self.common
        kalman_gain = cross_covariance / (common_variance + variance)
        remaining = self._covariance.diagonal().T - kalman_gain * cross_covariance
        return (
            self._mean + kalman_gain * (mean - common_mean),
            np.maximum(remaining, ROUNDING * self._prior[1]),
        )

    def export_state(self) -> tuple[Arrays, np.ndarray]:
        """Return the gains on principal components, with a proposal for `is_active`.

        Also return the `(N,)` variance of what that proposal drops from this node's common part.
        """
        deviation = np.sqrt(self._energy.T)
        rotation, snr = _diagonalise(self._total * deviation[:, :, None] * deviation[:, None])
        snr = snr.T / self.count
        is_active = snr >= min(MIN_SNR, snr.max())
        is_full = ~(self._is_active & (snr < GROWTH_SNR)).any(0)
        is_active |= is_full & (np.cumsum(~is_active, 0) == 1)
        state = self.gains.export_state(rotation.mT * deviation[:, None] / deviation[:, :, None])
        dropped = state["gains"] ** 2 * self._energy * (self._is_active & ~is_active)
        return {
            **state,
            "is_active": is_active,
            "relative_precision": snr.clip(0) / self._energy / self._precision,
            "energy_ratio": np.array(self.energy_ratio),
            "count": np.array(self.count),
        }, dropped.sum(0)[self._basis.band]

    def restore_state(self, state: Arrays) -> None:
        self.gains.restore_state(state)
        self._relative_precision, self.count = state["relative_precision"], int(state["count"])
        self._set_gains(self.gains.values)

    def _set_gains(self, values: np.ndarray) -> None:
        self.gains.values = values
        self._gains = (values * self._is_active).take(self._basis.band, 1)
        self._predict_common()


def _diagonalise(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rotations that nearly diagonalise `(B, R, R)` symmetric matrices, and the diagonals.

    All Jacobi angles are applied at once, by a Cayley transform. Unlike eigenvectors, the result is
    a smooth function of the input, so nodes whose inputs differ slightly get similar rotations.
    """
    rotation = identity = np.eye(matrices.shape[1])
    for _ in range(JACOBI_SWEEPS):
        diagonal = matrices.diagonal(axis1=1, axis2=2)[:, None]
        gap, floor = diagonal.mT - diagonal, MIN_EIGENVALUE_GAP * (diagonal.mT + diagonal)
        half_angles = -matrices * gap / (gap**2 + 4 * matrices**2 + floor**2 + ROUNDING) / 2
        sweep = np.linalg.solve(identity - half_angles, identity + half_angles)
        matrices, rotation = sweep.mT @ matrices @ sweep, rotation @ sweep
    return rotation, matrices.diagonal(axis1=1, axis2=2)


def _scatter(values: np.ndarray | float, mask: np.ndarray) -> np.ndarray:
    """Return an array in the shape of `mask` with `values` where it is true, else zeros."""
    array = np.zeros(mask.shape)
    array[mask] = values
    return array


def _multiply_columns(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply `(R, R, N)` matrices by `(R, N)` vectors."""
    return np.einsum("ijn,jn->in", matrices, vectors)


def _invert_matrices(matrices: np.ndarray) -> np.ndarray:
    """Invert `(R, R, N)` positive definite matrices in place, by Gauss-Jordan steps on all N."""
    for index in range(len(matrices)):
        pivot = 1 / matrices[index, index]
        row, column = matrices[index] * pivot, matrices[:, index].copy()
        matrices -= column[:, None] * row
        matrices[index], matrices[:, index], matrices[index, index] = row, -column * pivot, pivot
    return matrices
