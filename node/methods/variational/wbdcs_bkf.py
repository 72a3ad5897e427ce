"""WBDCS-BKF: wavelet-based Bayesian distributed compressive sensing with a Bessel K-form prior.

The common part and each innovation are `z * w`, with

    w_i ~ N(0, lambda_i),    lambda_i ~ Gamma(shape, rate of i's scale)      a Bessel K-form
    z_i ~ Bernoulli(pi of i's scale and context),    pi ~ Beta(active, inactive)

A context is the state of a coefficient's parent and neighbours. docs/papers.md lists the
parameters, and the corrections to the printed equations.

Reference: R. Torkamani, H. Zayyani and R. A. Sadeghzadeh, "Model-based decentralized Bayesian
algorithm for distributed compressed sensing".
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import digamma, kve

from node.bases.base import Basis
from node.method import method, validate_range
from node.methods.variational.amplitudes import Likelihood
from node.methods.variational.joint_model import Moments, estimate_memory, recover_jointly
from node.methods.variational.supports import (
    compute_contexts,
    compute_prior_log_odds,
    update_support,
)
from node.observation import Observation
from protocol.requests import Arrays, NodeProgram


def compute_variance_moments(
    shape: float, rate: np.ndarray, energy: np.ndarray, count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return `E[lambda]` and `E[1 / lambda]`, equations (30) and (31).

    `energy` is the sum of `E[w^2]` over the `count` coefficients that share `lambda`, whose
    posterior is a generalised inverse Gaussian of order `shape - count / 2`.
    """
    order = shape - count / 2
    argument = np.sqrt(2 * rate * energy)
    scaled = argument / _compute_bessel_ratio(order - 1, argument)
    return (scaled + 2 * order) / (2 * rate), scaled / energy


def _compute_bessel_ratio(order: float, argument: np.ndarray) -> np.ndarray:
    """Return `K(order + 1) / K(order)` by upward recurrence, since high orders overflow."""
    if order < -1:
        return 1 / _compute_bessel_ratio(-order - 1, argument)
    step_count = max(int(order), 0)
    initial_order = order - step_count
    ratio = kve(initial_order + 1, argument) / kve(initial_order, argument)
    for step in range(1, step_count + 1):
        ratio = 1 / ratio + 2 * (initial_order + step) / argument
    return ratio


@dataclass(frozen=True)
class BkfPrior:
    """The hyperparameters, named as in `recover`."""

    basis: Basis
    shape: float
    structured: bool
    shared_variance: bool
    threshold: float
    active: float
    inactive: float

    def compute_log_odds(self, support: np.ndarray) -> np.ndarray:
        if self.structured:
            contexts = compute_contexts(self.basis, support, self.threshold)
        else:
            contexts = np.ones((1, len(support)))
        scale = self.basis.scale
        return compute_prior_log_odds(scale, contexts, support, self.active, self.inactive)

    def fit_variances(self, rate: np.ndarray, energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each coefficient's `E[1 / lambda]` and its scale's new rate, given `E[w^2]`."""
        scale = self.basis.scale
        sizes = np.bincount(scale)
        if self.shared_variance:
            variance, precision = np.empty((2, len(scale)))
            for level in np.flatnonzero(sizes):
                members = scale == level
                variance[members], precision[members] = compute_variance_moments(
                    self.shape, rate[members][0], energy[members].sum(), int(sizes[level])
                )
        else:
            variance, precision = compute_variance_moments(self.shape, rate, energy)
        return precision, self.shape * sizes[scale] / np.bincount(scale, variance)[scale]


@dataclass(frozen=True)
class SparseComponent:
    """q(w), q(z), q(lambda) and q(pi) of one `Component`. All arrays are `(N,)`."""

    prior: BkfPrior
    frozen_iterations: int  # The remaining iterations for which the support stays at 1.
    support: np.ndarray
    log_odds: np.ndarray
    precision: np.ndarray
    rate: np.ndarray
    moments: Moments

    @classmethod
    def create(cls, prior: BkfPrior, frozen_iterations: int, variances: np.ndarray) -> Self:
        moments = Moments(np.zeros_like(variances), variances)
        support = np.ones_like(variances)
        # q(pi) starts as its prior. Fitted to the initial support, it would keep every z near 1.
        log_odds = support * (digamma(prior.active) - digamma(prior.inactive))
        rate = prior.shape / variances
        return cls(prior, frozen_iterations, support, log_odds, 1 / variances, rate, moments)

    def update(self, likelihood: Likelihood) -> Self:
        amplitudes = likelihood.compute_posterior(self.support, self.precision)
        support, log_odds, trace = self.support, self.log_odds, self.support @ amplitudes.overlap
        if self.frozen_iterations <= 0:
            support, trace_change = update_support(amplitudes, support, log_odds)
            log_odds, trace = self.prior.compute_log_odds(support), trace + trace_change
        energy = amplitudes.variance + amplitudes.mean**2
        support_variance = support * (1 - support) * energy
        moments = Moments(
            support * amplitudes.mean,
            support**2 * amplitudes.variance + support_variance,
            trace + support_variance @ amplitudes.energy,
        )
        precision, rate = self.prior.fit_variances(self.rate, energy)
        return replace(
            self,
            frozen_iterations=self.frozen_iterations - 1,
            support=support,
            log_odds=log_odds,
            precision=precision,
            rate=rate,
            moments=moments,
        )

    def get_details(self) -> Arrays:
        return {"support": self.support}


def _validate_params(observation: Observation, **params: float) -> None:
    validate_range(0.01, 100, shape=params["shape"])
    validate_range(0, 1, threshold=params["threshold"])
    validate_range(1e-6, 1e6, active=params["active"], inactive=params["inactive"])
    validate_range(0, 1e6, hold=params["hold"])
    validate_range(1e-8, 1, first_noise=params["first_noise"])


@method(
    title="WBDCS-BKF (Torkamani, Zayyani and Sadeghzadeh)",
    tolerance=1e-3,
    max_iterations=60,
    consensus="admm-paper",
    memory=estimate_memory,
    check=_validate_params,
)
def recover(
    observation: Observation,
    structured: bool = True,
    shape: float = 0.5,
    shared_variance: bool = False,
    threshold: float = 0.5,
    active: float = 1.0,
    inactive: float = 1.0,
    hold: int = 20,
    first_noise: float = 1e-2,
) -> NodeProgram:
    prior = BkfPrior(
        observation.basis, shape, structured, shared_variance, threshold, active, inactive
    )
    create_component = partial(SparseComponent.create, prior, hold)
    yield from recover_jointly(observation, create_component, first_noise, min_iterations=hold)
