"""The Bernoulli posterior q(z) of the support, and its context-dependent prior.

`support` is always `E[z]`, an `(N,)` array of probabilities.
"""

import math

import numpy as np
from scipy.linalg import blas
from scipy.special import digamma

from node.bases.base import Basis
from node.methods.variational.amplitudes import AmplitudePosterior


def _compute_count_probabilities(basis: Basis, support: np.ndarray) -> np.ndarray:
    """Return the probabilities, `(neighbours + 1, N)`, that 0, 1, ... neighbours are active."""
    probabilities = np.zeros((len(basis.neighbours) + 1, basis.size))
    probabilities[0] = 1
    for active in np.append(support, 0)[basis.neighbours]:
        incremented = probabilities[:-1] * active
        probabilities[:-1] -= incremented
        probabilities[1:] += incremented
    return probabilities


def compute_contexts(basis: Basis, support: np.ndarray, threshold: float) -> np.ndarray:
    """Return the probabilities, `(4, N)`, of (parent active, cluster active) = 00, 01, 10, 11.

    A cluster is active if at least the fraction `threshold` of the neighbours are. A coefficient
    without a parent has context 00. Unlike rounded supports, probabilities are continuous, so a
    small consensus error cannot make two nodes diverge.
    """
    counts = _compute_count_probabilities(basis, support)
    meets_threshold = np.arange(len(counts))[:, None] >= threshold * (basis.neighbours >= 0).sum(0)
    has_parent = basis.parent >= 0
    cluster = (counts * meets_threshold).sum(0) * has_parent
    parent = support[basis.parent] * has_parent
    return np.array([a * b for a in (1 - parent, parent) for b in (1 - cluster, cluster)])


def compute_prior_log_odds(
    scale: np.ndarray, contexts: np.ndarray, support: np.ndarray, active: float, inactive: float
) -> np.ndarray:
    """Return `E[ln pi - ln(1 - pi)]`, equations (34) to (37).

    Each scale and context has its own `pi`, with the prior Beta(`active`, `inactive`).
    """
    log_odds = np.zeros(len(support))
    for weight in contexts:
        ones = active + np.bincount(scale, weight * support)
        zeros = inactive + np.bincount(scale, weight * (1 - support))
        log_odds += weight * (digamma(ones) - digamma(zeros))[scale]
    return log_odds


def update_support(
    amplitudes: AmplitudePosterior, support: np.ndarray, log_odds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Update q(z) one coordinate at a time, (28) and (29). With `W = (Sigma + mu mu') * G`,

        logit z_i = log_odds_i + mu_i h_i - W_ii / 2 - sum over j != i of z_j W_ij.

    Returns the new support, and the resulting change of `z' (Sigma * G) z`.
    """
    mean = amplitudes.mean
    diagonal = (amplitudes.variance + mean**2) * amplitudes.energy
    logits = log_odds + mean * amplitudes.gradient - amplitudes.overlap + (support - 0.5) * diagonal
    covariance, gram = amplitudes.compute_matrices()
    overlaps = covariance * gram
    couplings = blas.ssyr(1.0, mean, a=covariance, lower=True, overwrite_a=True)
    couplings *= gram
    size, values, corrections = len(support), [], np.zeros(len(support), np.float32)
    for index, (column, logit, previous) in enumerate(
        zip(couplings.T, logits.tolist(), support.tolist(), strict=True)
    ):
        value = 0.5 + 0.5 * math.tanh(0.5 * (logit + corrections.item(index)))
        blas.saxpy(column, corrections, size, previous - value)
        values.append(value)
    updated = np.array(values)
    step = updated - support
    slope = 2 * amplitudes.overlap + blas.ssymv(1.0, overlaps, step, lower=True)
    return updated, float(step @ slope)
