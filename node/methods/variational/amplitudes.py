"""The Gaussian posterior q(w) of the amplitudes in `y = D (z * w) + noise`, given q(z).

With `G = D'D / noise_variance` and `h = D'y / noise_variance`, equations (26) and (27) both read

    Sigma = inverse(E[z z'] * G + diag(precision)),    mu = Sigma (z * h).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import blas, cholesky, lapack


@dataclass(frozen=True)
class AmplitudePosterior:
    """q(w), and the products with `G` that the update of q(z) needs. All arrays are `(N,)`."""

    mean: np.ndarray  # mu
    variance: np.ndarray  # diag(Sigma)
    energy: np.ndarray  # diag(G)
    gradient: np.ndarray  # h - G (z * mu)
    overlap: np.ndarray  # (Sigma * G) z
    # Returns the lower triangles of Sigma and G, in float32: they only weight the changes of z.
    compute_matrices: Callable[[], tuple[np.ndarray, np.ndarray]]


class Likelihood(Protocol):
    """A Gaussian likelihood of one component's coefficients."""

    def compute_posterior(self, support: np.ndarray, precision: np.ndarray) -> AmplitudePosterior:
        """Return q(w), given `E[z]` and the prior precisions, both `(N,)`."""


class Dictionary:
    """A node's `(M, N)` matrix `D`, in Fortran order so that BLAS needs no copy."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.asfortranarray(matrix, float)
        self.energy = _compute_column_energies(self.matrix)

    @property
    def posterior_operation_count(self) -> float:
        """Floating-point operations of `LocalLikelihood.compute_posterior`."""
        row_count, column_count = self.matrix.shape
        return 2 * row_count**2 * (column_count + row_count / 3)

    @cached_property
    def gram(self) -> np.ndarray:
        """The lower triangle of `D'D`, in float32."""
        return blas.ssyrk(1.0, self.matrix, trans=1, lower=True)


@dataclass(frozen=True)
class LocalLikelihood:
    """One node's measurements. By the Woodbury identity, an M x M factorisation is enough."""

    dictionary: Dictionary
    y: np.ndarray
    noise_variance: float

    def compute_posterior(self, support: np.ndarray, precision: np.ndarray) -> AmplitudePosterior:
        dictionary, energy = self.dictionary.matrix, self.dictionary.energy / self.noise_variance
        prior_variance = 1 / (precision + support * (1 - support) * energy)
        gain = prior_variance * support
        whitener = _compute_whitener(dictionary, gain * support, self.noise_variance)
        whitened = blas.dtrmm(1.0, whitener, dictionary, lower=True)
        gradient = (whitener @ self.y) @ whitened
        overlap = gain * _compute_column_energies(whitened)
        # The subtraction can cancel; its exact value is at least the conditional variance.
        variance = np.maximum(prior_variance - gain * overlap, 1 / (precision + support * energy))

        def compute_matrices() -> tuple[np.ndarray, np.ndarray]:
            covariance = blas.ssyrk(-1.0, whitened * gain, trans=1, lower=True)
            np.fill_diagonal(covariance, variance)
            return covariance, self.dictionary.gram * np.float32(1 / self.noise_variance)

        mean = gain * gradient
        return AmplitudePosterior(mean, variance, energy, gradient, overlap, compute_matrices)


@dataclass(frozen=True)
class PooledLikelihood:
    """All nodes' measurements, through the sufficient statistics `G` and `h`."""

    gram: np.ndarray  # G: the lower triangle, zero above it, in Fortran order.
    projection: np.ndarray  # h

    def compute_posterior(self, support: np.ndarray, precision: np.ndarray) -> AmplitudePosterior:
        energy = self.gram.diagonal().copy()
        matrix = self.gram * support
        matrix *= support[:, None]
        np.fill_diagonal(matrix, support * energy + precision)
        factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        mean, _ = lapack.dpotrs(factor, support * self.projection, lower=True)
        covariance, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        return AmplitudePosterior(
            mean,
            covariance.diagonal().copy(),
            energy,
            self.projection - blas.dsymv(1.0, self.gram, support * mean, lower=True),
            blas.dsymv(1.0, covariance * self.gram, support, lower=True),
            lambda: (covariance.astype(np.float32), self.gram.astype(np.float32)),
        )


def _compute_column_energies(matrix: np.ndarray) -> np.ndarray:
    return np.vecdot(matrix.T, matrix.T)


def _compute_whitener(
    dictionary: np.ndarray, variances: np.ndarray, noise_variance: float
) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor of `D diag(variances) D' + noise I`."""
    covariance = blas.dsyrk(1.0, dictionary * np.sqrt(variances), lower=True)
    covariance[np.diag_indices_from(covariance)] += noise_variance
    factor = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
