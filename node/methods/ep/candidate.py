"""The hypotheses of `ep` about a signal, and a hypothesis being fitted at one node."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from node.bases.base import Basis
from node.bases.meyer import make_meyer_basis
from node.bases.stacked import make_stacked_basis
from node.bases.transforms import make_basis
from node.methods.ep.coefficient.lmmse import ROUNDING, LinearStep
from node.methods.ep.coefficient.model import CoefficientModel, WarmStart
from node.methods.ep.screening import SPARSE_BASES
from node.observation import Observation
from node.priors.base import Prior
from node.priors.bernoulli_gaussian import BernoulliGaussian
from node.priors.scale_mixture import ScaleMixture
from node.priors.shared_support import SharedSupport
from node.priors.spectrum import Spectrum
from node.priors.wavelet_tree import WaveletTree
from protocol.requests import Arrays, Average, Request

# A log evidence that is still changing may move by this many times its last change.
LOOKAHEAD = 4
# A node leaves the shared support once the components predict this multiple of the rest of its
# signal. Its nearly empty innovation would otherwise veto the support of another group of nodes.
MEMBER_ENERGY_RATIO = 3.0
# The log evidence, in nats, that fitting a spectrum or mixture weights costs.
PARAMETER_COST = 1.0
# What each node can gain by chance, on unrelated signals, from a shared support and from a sparse
# component. Both adapt to all nodes' noise, and reinforce themselves.
SUPPORT_COST, SPARSE_COMPONENT_COST = 2.0, 6.0
# The relative noise variance in a search for the support. A fitted one absorbs missing non-zeros.
SEARCH_NOISE = 0.01
# The median of a squared standard normal variable.
CHI_SQUARE_MEDIAN = 0.455


@dataclass(frozen=True)
class Hypothesis:
    """A basis and a prior on its coefficients."""

    basis: Basis
    make_prior: Callable[..., Prior]

    @property
    def is_sparse(self) -> bool:
        return self.make_prior is ScaleMixture

    @property
    def has_wavelets(self) -> bool:
        return self.basis.name not in ("identity", "dct")

    @property
    def is_stationary(self) -> bool:
        return self.basis.name == "dct" and not self.is_sparse

    @property
    def is_white(self) -> bool:
        return self.make_prior is Spectrum and self.basis.name == "identity"


def list_hypotheses(observation: Observation, prior: str, context: bool) -> list[Hypothesis]:
    """Return the hypotheses that the user's `prior` and basis allow, smooth ones first."""
    shape, levels, name = observation.shape, observation.levels, observation.basis_name
    sparse = [make_basis(shape, each, levels) for each in ([name] if name else SPARSE_BASES)]
    smooth = sparse[:1] if name else sparse[1:]
    if not name and len(shape) == 1:
        smooth[0] = make_meyer_basis(shape, levels)
    make_smooth = Spectrum if prior == "spectrum" else partial(WaveletTree, context=context)
    hypotheses = []
    if prior != "spike-slab" and (prior, name) != ("auto", "identity"):
        hypotheses += [Hypothesis(basis, make_smooth) for basis in smooth]
    if prior == "auto":
        hypotheses.append(Hypothesis(make_basis(shape, "identity"), Spectrum))
    if prior in ("auto", "spike-slab"):
        hypotheses += [Hypothesis(basis, ScaleMixture) for basis in sparse]
    if np.iscomplexobj(observation.y):
        return [replace(each, basis=make_stacked_basis(each.basis)) for each in hypotheses]
    return hypotheses


class Candidate:
    """A hypothesis fitted to real measurements, with `components` shared ones or in isolation.

    Attributes:
        estimate: The last estimate, in the signal's shape and units.
        change: The last step's change, as in `Model.step`.
        log_evidence: `log p(y | the other nodes' measurements)`, relative to white Gaussian `y`.
            It is accurate only at a fixed point, so half of an increase is credited a step late.
        upper_bound: The log evidence that further steps may plausibly reach.
        loo_score: The log likelihood of the leave-one-out residuals under one common variance, up
            to a constant. It ranks candidates by their squared error alone.
    """

    def __init__(
        self,
        observation: Observation,
        hypothesis: Hypothesis,
        components: int = 0,
        suffix: str = "",
        warm_start: WarmStart | None = None,
        support: SharedSupport | None = None,
    ) -> None:
        """`suffix` is appended to the kinds of all averages, so that candidates can coexist."""
        self.hypothesis, self._suffix = hypothesis, suffix
        basis, make_prior = hypothesis.basis, hypothesis.make_prior
        self._support, self._sensing = support, observation.sensing
        self._parameter_cost = 0.0 if hypothesis.is_white else PARAMETER_COST
        if support and support.is_searching:
            make_prior, self._parameter_cost = partial(BernoulliGaussian, support=support), 0.0
        elif support:
            make_prior = partial(make_prior, support=support)
            self._parameter_cost += SUPPORT_COST
        self.linear_step = LinearStep(
            observation, basis, hypothesis.is_sparse or hypothesis.is_white, hypothesis.is_sparse
        )
        self.model = CoefficientModel(
            observation, basis, make_prior, components, self.linear_step, warm_start
        )
        self.estimate, self.change, self.loo_score = np.zeros(basis.shape), np.inf, 0.0
        self.log_evidence = self.upper_bound = self._last_evidence = np.inf

    def step(self, has_rivals: bool = True) -> Generator[Request, Any]:
        """Run one iteration. Update the evidence, which ranks candidates, if `has_rivals`."""
        self.estimate, self.change = yield from _rename_averages(self._step_model(), self._suffix)
        if has_rivals:
            evidence = self.compute_log_evidence()
            self.log_evidence = min(evidence, (evidence + self._last_evidence) / 2)
            self.upper_bound = evidence + LOOKAHEAD * abs(evidence - self._last_evidence)
            self._last_evidence = evidence
            residuals, _ = self.linear_step.compute_loo_residuals()
            self.loo_score = -len(residuals) / 2 * np.log(float(residuals @ residuals) + ROUNDING)

    def compute_log_evidence(self) -> float:
        evidence = 0.0 if self.linear_step.is_constant else self.model.compute_log_evidence()
        if self._support:
            evidence += self._support.log_evidence
            evidence -= SPARSE_COMPONENT_COST * self.model.component_count
        return evidence - self._parameter_cost

    @property
    def is_shared(self) -> bool:
        """Whether it still exchanges anything; the same at all nodes."""
        return bool(self._support or self.model.component_count)

    def _step_model(self) -> Generator[Request, Any, tuple[np.ndarray, float]]:
        if self._support and self._support.is_searching:
            self.linear_step.noise_variance = SEARCH_NOISE
        result = yield from self.model.step()
        if self._support:
            yield from self._support.exchange(not self.model.is_predictive(MEMBER_ENERGY_RATIO))
        return result

    def details(self) -> Arrays:
        """Return the model's details, with the uncertainty of its parameters added to `std`."""
        details, linear_step = self.model.details(), self.linear_step
        variance = details["std"] ** 2 * linear_step.compute_spectrum_inflation()
        phi = self._sensing.matrix()
        column_energy = np.einsum("mn,mn->n", phi, phi).reshape(variance.shape)
        variance += linear_step.compute_noise_ambiguity(column_energy / column_energy.mean())
        if self.model.component_count and (is_unsensed := column_energy == 0).any():
            variance += is_unsensed * self._compute_gap_variance(details["common"], is_unsensed)
        return {**details, "std": np.sqrt(variance)}

    def _compute_gap_variance(self, common: np.ndarray, is_unsensed: np.ndarray) -> float:
        """Return the expected variance of the white part of `common` that no node senses.

        Messages on coefficients assume that the nodes miss unrelated subspaces. Nodes that sense
        single samples miss the same sample with the probability `mean(is_unsensed) ** (K - 1)`.
        """
        power = self.hypothesis.basis.analyse(common) ** 2
        return (
            np.median(power) / CHI_SQUARE_MEDIAN * is_unsensed.mean() ** (self.model.node_count - 1)
        )

    def compute_squared_error(self, estimate: np.ndarray) -> float:
        """Return the expected squared error of `estimate`, counting the noise as possible signal.

        It is approximate, and costs O(N) where `details` costs O(M^2 N).
        """
        posterior = self.linear_step.posterior
        variance = np.sum(posterior.posterior_variance + posterior.noise_variance)
        return float(self.linear_step.unit**2 * variance + np.sum((self.estimate - estimate) ** 2))

    def compute_calibration(self) -> Arrays:
        """Return the variance of the standardised leave-one-out residuals, and their number.

        The variance is estimated from the fourth moment. The fitted noise variance keeps the second
        moment near 1 even if a few measurements contradict the model.
        """
        residuals, variances = self.linear_step.compute_loo_residuals()
        count = 0 if self.linear_step.is_constant else len(residuals)
        variance = np.sqrt(np.sum((residuals**2 / variances) ** 2) / (3 * max(count, 1)))
        return {"calibration": np.array(variance, float), "calibration_count": np.array(count)}


def _rename_averages[T](
    program: Generator[Request, Any, T], suffix: str
) -> Generator[Request, Any, T]:
    """Run `program` with `suffix` on its averages' kinds, which name their consensus state."""

    def rename[V](arrays: Mapping[str, V]) -> dict[str, V]:
        return {kind + suffix: array for kind, array in arrays.items()}

    def restore[V](arrays: Mapping[str, V]) -> dict[str, V]:
        return {kind.removesuffix(suffix): array for kind, array in arrays.items()}

    response = None
    try:
        while True:
            request = program.send(response)
            if not isinstance(request, Average):
                response = yield request
                continue
            means = yield replace(
                request,
                values=rename(request.values),
                steps=rename(request.steps),
                groups=rename(request.groups),
                precise=[kind + suffix for kind in request.precise],
            )
            response = replace(
                means, values=restore(means.values), variances=restore(means.variances)
            )
    except StopIteration as stop:
        return stop.value
