"""The model on a basis's coefficients: shared components plus an innovation, under one prior.

Row 0 of the prior is the node's innovation, and the other rows are the shared components. A cold
start learns gains, spectra and noise from one epoch. A warm start takes them from the state of the
previous epoch, and needs fewer iterations of fewer passes.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, cast

import numpy as np

from node.bases.base import Basis
from node.methods.ep.coefficient.components import NULL_ENERGY_RATIO, Components
from node.methods.ep.coefficient.gains import Gains
from node.methods.ep.coefficient.lmmse import LinearPosterior, LinearStep
from node.observation import Observation
from node.priors.base import Prior, StatefulPrior, compute_site_correction
from protocol.requests import Agree, Arrays, Request

# Initial values: the innovation's fraction of the energy, and the deviation of the random gains.
INITIAL_INNOVATION, INITIAL_GAIN_DEVIATION = 0.2, 0.7
# A cold start shares at least this many of its components in every subband.
MIN_INITIAL_RANK = 5
# Passes through the linear step and the prior for each exchange with the network.
PASSES = 2
# A warm start begins with at most this many passes that send nothing.
MAX_INITIAL_PASSES = 4
# After a warm start, such a pass is run only if the one before it changed more than this.
REPEAT_CHANGE = 0.3
# With this many measurements in the network for each shared coefficient, the components hardly
# depend on their prior. A warm start then runs no pass but those that exchange messages.
OVERDETERMINED_RATIO = 2
# A node whose last error variance was below this converges slowly, and keeps all its passes.
MIN_OVERDETERMINED_VARIANCE = 0.004
# A node that learns its gains in such a network runs this many passes for each exchange.
LEARNING_PASSES = 6
# Decay per pass of the step size of gains, spectra and noise, after the prior's learning phase.
STEP_DECAY = 0.8
# After a warm start the decay begins after this many exchanges, which ends an oscillation.
WARM_FULL_STEP_COUNT = 7
# An error below this fraction of the signal's deviation counts as converged.
MIN_ERROR = 1e-3
# Weight of the log change of the posterior variance in the reported change.
VARIANCE_WEIGHT = 3.0
# The factor on the change during the learning phase, and in isolation.
STRICT_FACTOR = 10
# After a warm start the change is this times the squared progress, averaged over the nodes. The
# default tolerance is then met when an iteration takes under 14% off the error's variance.
PROGRESS_FACTOR = 0.1
# The weight of a node's progress if its components are overdetermined, and so converge faster.
OVERDETERMINED_PROGRESS_WEIGHT = 0.5
# Before this many exchanges the progress is not used. The variance may rise while the error falls,
# as the spectra adapt to a new epoch.
MIN_WARM_EXCHANGES = 4
# A node whose own change is above this reports that instead.
MAX_WARM_CHANGE = 0.3
# Termination tests the largest change, so the factor falls above this node count, to a floor.
REFERENCE_NODE_COUNT, MIN_FACTOR = 16, 0.015
# Sharing has at most this many passes to become predictive.
MAX_TRIAL_PASSES = 20
# Carried gains are discarded if their prediction and the measurements have a negative correlation
# of this many standard deviations.
RESET_DEVIATIONS = 1.0
# A warm node starts again without its state if an iteration raises its log error variance by this.
DIVERGENCE = 1.5
# All start cold if the mean slope of their measurements on the predictions is below this. A node's
# slope is shrunk towards 1 with the given prior precision, and the mean is known at the given step.
MIN_MEAN_SLOPE, SLOPE_PRECISION, SLOPE_TEST_STEP = 0.76, 10.0, 3
# Degrees of freedom of one component's gain and spectrum; they inflate `std`.
PARAMETERS_PER_COMPONENT = 1.4
# The log evidence, in nats, that fitting one component's gain costs.
GAIN_COST = 1.0
# Variance inflation for prior mismatch, per degree of freedom that the prior explains.
MISMATCH_INFLATION = 0.1


class WarmStart(NamedTuple):
    # The components that are shared in each subband, `(R, B)`; the same at all nodes.
    is_active: np.ndarray
    # What this node exported in the previous epoch; empty if it has to learn from the start.
    state: Arrays


class CoefficientModel:
    """A `Model` with `components` shared ones, or in isolation if that is 0."""

    def __init__(
        self,
        observation: Observation,
        basis: Basis,
        make_prior: Callable[[Basis, np.ndarray], Prior],
        components: int,
        linear_step: LinearStep,
        warm_start: WarmStart | None = None,
    ) -> None:
        self._observation, self._basis, self._make_prior = observation, basis, make_prior
        self._linear_step, self._step_count = linear_step, 0
        self._has_trial, self._is_resumed = warm_start is None, warm_start is not None
        is_active, state = warm_start or (_select_initial_pairs(basis, components), {})
        # Parameters fitted to fewer measurements than there are gains do not generalise.
        is_determined = observation.y.size > is_active.size and not linear_step.is_constant
        state = state if is_determined else {}
        network_row_count = int(state.get("count", 0)) * observation.y.size
        shared_size = is_active[:, basis.band].sum()
        self._is_overdetermined = (
            network_row_count > OVERDETERMINED_RATIO * shared_size
            and state["error_variance"] > MIN_OVERDETERMINED_VARIANCE
        )
        self._initialise(is_active, state)

    def _initialise(self, is_active: np.ndarray, state: Arrays) -> None:
        count = len(is_active)
        self.component_count, self._is_active = count, is_active
        self._pass_count, self._progress, self._is_warm = 0, np.inf, bool(state)
        energy = (1 - INITIAL_INNOVATION) / (1 + (count - 1) * INITIAL_GAIN_DEVIATION**2)
        energies = [INITIAL_INNOVATION] + [energy] * count if count else [1.0]
        self._prior = self._make_prior(self._basis, np.array(energies))
        if state:
            cast(StatefulPrior, self._prior).restore_state(state)
            self._linear_step.noise_variance = float(state["noise_variance"])
        self._shared: Components | None = None
        self._is_tested = self._needs_restart = False
        # The regression slope of the measurements on what the carried gains predict.
        self._slope = 1.0
        if count:
            gains = self._draw_gains(*is_active.shape)
            self._shared = Components(self._basis, gains, is_active, self._prior.variance[1:])
            if state:
                self._shared.restore_state(state)
        # Passes after which sharing ends unless some node's gains are predictive.
        self._trial_passes = min(self._prior.full_step_passes // 2, MAX_TRIAL_PASSES)
        self._run_linear_step()

    def _draw_gains(self, count: int, band_count: int) -> Gains:
        rng = np.random.default_rng(self._observation.seed)
        values = rng.normal(0, INITIAL_GAIN_DEVIATION, (count, 1))
        values[0] = 1
        return Gains(values.repeat(band_count, 1) * (not self._linear_step.is_constant))

    def step(self) -> Generator[Request, Any, tuple[np.ndarray, float]]:
        """Return the estimate and its squared change per pass, in posterior variances."""
        yield from self._agree_on_reinitialisation()
        if self._needs_restart:
            self._initialise(self._is_active, {})
        if self._is_warm and not (self._pass_count or self._is_overdetermined):
            yield from self._run_passes(MAX_INITIAL_PASSES, exchange=False)
        before = self._posterior
        pass_limit = LEARNING_PASSES if self._is_overdetermined else PASSES
        yield from self._run_passes(pass_limit, exchange=True)
        estimate = self._linear_step.synthesise_signal(self._posterior.posterior_mean)
        if self._linear_step.is_constant:
            self._progress = 0.0
            return estimate, 0.0
        movement, log_ratio = _compare_posteriors(before, self._posterior)
        self._progress = log_ratio + movement / 2
        if self._is_warm and self._shared:
            is_early = self._shared.exchange_count < MIN_WARM_EXCHANGES
            is_rise_expected = is_early and self._is_overdetermined
            self._needs_restart = log_ratio < -DIVERGENCE and not is_rise_expected
        divisor = PASSES if self._is_warm else pass_limit
        change = (movement + VARIANCE_WEIGHT * log_ratio**2) / divisor**2
        return estimate, self._scale_change(change)

    def _agree_on_reinitialisation(self) -> Generator[Request, Any]:
        """Agree, once, to end sharing that gains nothing, or to start cold on new sources."""
        self._step_count += 1
        if not self._shared:
            return
        if self._has_trial and self._pass_count > self._trial_passes:
            self._has_trial = False
            if not (yield Agree({"useful": np.array([self.is_predictive()])}))["useful"][0]:
                self._initialise(_select_initial_pairs(self._basis, 0), {})
        elif self._is_resumed and self._step_count == SLOPE_TEST_STEP:
            has_changed = self._shared.mean_statistics[1:] < MIN_MEAN_SLOPE
            if (yield Agree({"survey": has_changed}))["survey"][0]:
                # `is_active` refers to the old gains' axes. With new gains it could omit a source.
                self._is_overdetermined = False
                self._initialise(_select_initial_pairs(self._basis, self.component_count), {})

    def details(self) -> Arrays:
        posterior, (mean, variance) = self._posterior, self._get_common()
        common = self._linear_step.synthesise_variation(mean + variance * posterior.score)
        explained = posterior.prior_variance @ posterior.precision
        fitted = PARAMETERS_PER_COMPONENT * self.component_count
        inflation = 1 + (fitted + MISMATCH_INFLATION * explained) / self._observation.y.size
        return {
            "std": inflation**0.5 * self._linear_step.compute_std(posterior),
            "common": common,
            "innovation": self._linear_step.synthesise_signal(posterior.posterior_mean) - common,
        }

    @property
    def node_count(self) -> int:
        """The number of nodes in the last exchange."""
        return self._shared.count if self._shared else 1

    def is_predictive(self, min_ratio: float = NULL_ENERGY_RATIO) -> bool:
        """Whether the other nodes predict more of this node's signal than unrelated ones do."""
        return self._shared is not None and self._shared.energy_ratio > min_ratio

    def export_state(self) -> Arrays:
        """Return the learned parameters, with this node's proposal for the next `is_active`."""
        assert self._shared
        state, dropped_variance = self._shared.export_state()
        return {
            **state,
            **cast(StatefulPrior, self._prior).export_state(dropped_variance),
            # Coefficient 0 of a smooth basis is constant, so the offset cancels its error.
            "error_variance": np.array(
                self._posterior.posterior_variance[1:].sum() / self._basis.size
            ),
            "noise_variance": np.array(self._linear_step.noise_variance),
        }

    def compute_log_evidence(self) -> float:
        """Return `log p(y | the other nodes' measurements)`, relative to white Gaussian `y`.

        It is the linear step's log likelihood, corrected from the Gaussian sites to the prior. A
        component's correction is the one with this node's measurements less the one without them.
        """
        posterior, prior = self._posterior, self._prior
        if not (shared := self._shared):
            correction = compute_site_correction(prior, *self._compute_extrinsic())[0]
        else:
            mean, variance = self._compute_common_message()
            messages = [shared.compute_extrinsic(mean, each) for each in (variance, np.inf)]
            joint, cavity = (
                compute_site_correction(prior, *self._compute_extrinsic(each)) for each in messages
            )
            correction = joint[0] + np.sum(joint[1:] - cavity[1:] - GAIN_COST)
        return posterior.log_likelihood + float(correction)

    def _run_passes(self, count: int, exchange: bool) -> Generator[Request, Any]:
        """Run `count` passes, or fewer after a warm start. Only the first may `exchange`."""
        for index in range(count):
            before = self._posterior
            yield from self._run_pass(exchange and not index)
            if self._is_warm and (self._is_overdetermined or self._has_converged(before)):
                break

    def _has_converged(self, before: LinearPosterior) -> bool:
        movement, log_ratio = _compare_posteriors(before, self._posterior)
        return movement + VARIANCE_WEIGHT * log_ratio**2 < REPEAT_CHANGE

    def _scale_change(self, change: float) -> float:
        """Return the change to compare with the tolerance."""
        if not self._shared:
            return STRICT_FACTOR * change
        if self._is_warm and change < MAX_WARM_CHANGE and not self._needs_restart:
            # Quantization noise largely cancels in the mean, and no single node dominates it.
            is_early = self._shared.exchange_count < MIN_WARM_EXCHANGES
            progress = 1.0 if is_early else self._shared.mean_statistics[0]
            return PROGRESS_FACTOR * (self._get_step_size() * progress) ** 2
        if self._pass_count < self._prior.full_step_passes:
            return STRICT_FACTOR * change
        factor = np.clip((REFERENCE_NODE_COUNT / self._shared.count) ** 3, MIN_FACTOR, 1)
        return float(factor * change)

    def _get_step_size(self) -> float:
        full_step_count = WARM_FULL_STEP_COUNT if self._is_warm else self._prior.full_step_passes
        return STEP_DECAY ** max(self._pass_count - full_step_count, 0)

    def _run_pass(self, exchange: bool) -> Generator[Request, Any]:
        """Update the gains, the messages if `exchange`, the prior and the posterior."""
        # After a warm start the step size decays with the exchanges, as there is little to learn.
        self._pass_count += 1 if exchange or not self._is_warm else 0
        prior, shared, step_size = self._prior, self._shared, self._get_step_size()
        if shared and shared.exchange_count:
            if self._is_warm and not self._is_tested:
                self._test_gains(shared)
            shrink = self._pass_count > self._trial_passes
            innovation = min(np.mean(prior.mean[0] ** 2 + prior.variance[0]), INITIAL_INNOVATION)
            shared.refit_gains(self._posterior, innovation, step_size, shrink)
        components = None
        if shared:
            message = self._compute_common_message()
            if exchange:
                weight = OVERDETERMINED_PROGRESS_WEIGHT if self._is_overdetermined else 1
                statistics = [weight * min(max(self._progress, -1), 1), self._slope]
                yield from shared.exchange_messages(*message, step_size, statistics)
            components = shared.update_estimate(*message)
        prior.update(*self._compute_extrinsic(components), step_size)
        if shared:
            shared.update_cavity(prior.mean[1:], prior.variance[1:])
        self._run_linear_step()

    def _test_gains(self, shared: Components) -> None:
        """Learn the gains anew if the measurements contradict the carried ones."""
        predicted, self._is_tested = shared.common[0], True
        norm = np.linalg.norm(self._posterior.whiten(predicted))
        excess = predicted @ self._posterior.score
        self._slope = float(np.clip(1 + excess / (norm**2 + SLOPE_PRECISION), 0, 1.5))
        if excess + norm**2 < -RESET_DEVIATIONS * norm:
            shared.gains.discard_history()
            self._is_warm = False

    def _compute_common_message(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of the common part, as this node's measurements give it."""
        posterior, prior = self._posterior, self._prior
        return (
            posterior.extrinsic_mean - prior.mean[0],
            posterior.extrinsic_variance + prior.variance[0],
        )

    def _compute_extrinsic(
        self, components: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior's input: the innovation's row, above those of the `components`."""
        common_mean, common_variance = self._get_common()
        mean = self._posterior.extrinsic_mean - common_mean
        variance = self._posterior.extrinsic_variance + common_variance
        if components is None:
            return mean[None], variance[None]
        return np.vstack([mean, components[0]]), np.vstack([variance, components[1]])

    def _get_common(self) -> tuple[np.ndarray, np.ndarray]:
        return self._shared.common if self._shared else (np.zeros(self._basis.size),) * 2

    def _run_linear_step(self) -> None:
        mean, variance = self._get_common()
        self._posterior = self._linear_step.compute_posterior(
            self._prior.mean[0] + mean, self._prior.variance[0] + variance, self._get_step_size()
        )


def _select_initial_pairs(basis: Basis, components: int) -> np.ndarray:
    """Return a cold start's `is_active`: the large subbands, which cost most, have fewer."""
    ranks = np.maximum(basis.size // np.bincount(basis.band) + 1, MIN_INITIAL_RANK)
    return np.arange(components)[:, None] < ranks


def _compare_posteriors(before: LinearPosterior, after: LinearPosterior) -> tuple[float, float]:
    """Return the mean's squared change in posterior variances, and the log variance's decrease."""
    variances = [each.posterior_variance.mean() + MIN_ERROR**2 for each in (before, after)]
    movement = np.mean((after.posterior_mean - before.posterior_mean) ** 2) / variances[1]
    return float(movement), float(np.log(variances[0] / variances[1]))
