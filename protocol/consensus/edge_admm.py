"""Average consensus by relaxed ADMM with a multiplier for each directed edge, by broadcast.

Node k has input v_k, degree d_k and multipliers B_kj. Each round computes

    x_k  = (v_k + sum_j B_kj) / (1 + rho d_k)
    B_kj = (1 - alpha) B_kj + alpha (2 rho x_j - B_jk)

Only x_k is sent, once for all neighbours: both ends of an edge update both of its multipliers from
the decoded x. With B_kj = S_kj + F_kj, where S is symmetric and F antisymmetric, that is

    S_kj = (1 - 2 alpha) S_kj + alpha rho (x_j + x_k)
    F_kj += alpha rho (x_j - x_k)

The F sum to zero over the network whatever the quantization error, and a dropped edge takes its F
with it. So the limit is the mean of the connected component. S need not be exactly symmetric, so a
node's own term in it is partly unquantized; see `EXACT_WEIGHT`.

Reference: Bastianello, Carli, Schenato and Todescato, "Asynchronous distributed optimization over
lossy networks via relaxed ADMM", arXiv 1901.09252.
"""

import math

import numpy as np

from protocol.consensus.base import ConsensusContext, IterativeConsensus
from protocol.messages import RoundGenerator

RELAXATION = 0.9  # alpha
# The default rho is `hypot(1, PHASE m / T) / sqrt(lambda_2 lambda_max)`, for averages of T rounds
# and a mixing time of m. The slowest mode then oscillates, and is near zero in the last round.
PHASE = 2.35
# The weight of the unquantized x_k in S_kj; the decoded x_k has the rest. At 0 the quantizer's dead
# zone leaves a steady-state error in the mean, and at 1 the messages need more bits.
EXACT_WEIGHT = 0.5
# Divides alpha at 2 and 3 bits, where quantization error would otherwise be amplified.
DAMPING_BY_BITS = {2: 2.5, 3: 1.3}
# Rounds for each average, in mixing times, and at least.
MIXING_TIMES, MIN_ROUNDS = 2, 4
# The weight of the neighbours in a warm-started average's result.
SMOOTHING = 0.7
# The squared error of that result, relative to the mean squared difference of x_k from its
# neighbours' x, for each round of mixing time, and at most.
ERROR_PER_DISAGREEMENT, MAX_ERROR_PER_DISAGREEMENT = 0.09, 0.3


def compute_ideal_rounds(mixing_rounds: float) -> float:
    """Return the rounds of a warm-started average on the intact graph."""
    return max(MIXING_TIMES * mixing_rounds, MIN_ROUNDS)


class EdgeAdmm(IterativeConsensus):
    traffic_prefix = "B_"
    relative_step = 0.35
    refinement_step = 1.0

    def __init__(self, context: ConsensusContext) -> None:
        super().__init__(context)
        size, timing = context.layout.size, context.timing
        round_count = math.ceil(compute_ideal_rounds(timing.mixing_rounds))
        factor = math.hypot(1, PHASE * timing.mixing_rounds / round_count)
        self._rho = timing.rho or factor / math.sqrt(math.prod(timing.spectrum))
        self._damping = DAMPING_BY_BITS.get(context.codec.bits or 0, 1)
        self._gain = RELAXATION / self._damping * self._rho
        # The sums of x over all rounds so far. Their difference on an edge is F_kj / gain.
        self._own_sum = np.zeros(size)
        self._neighbour_sums = {neighbour: np.zeros(size) for neighbour in context.live_neighbours}
        # The sums over the neighbours of F_kj and of S_kj.
        self._flow, self._symmetric = np.zeros(size), np.zeros(size)
        self._estimate, self._average_count = np.zeros(size), 0
        self._received: list[np.ndarray] = []

    def compute_round_count(self) -> int:
        """A cold start takes twice the rounds, unless the method allows for `Means.variances`."""
        context = self.context
        ideal = self._damping * compute_ideal_rounds(context.timing.mixing_rounds)
        rounds = context.timing.compute_consensus_rounds(ideal, context.is_degraded)
        return 2 * rounds if self._average_count == 1 and not context.has_steps else rounds

    def track_mean(self, values: np.ndarray, round_count: int | None) -> RoundGenerator[np.ndarray]:
        """Return x_k, smoothed with the neighbours' last x, whose errors partly cancel its own."""
        estimate = yield from super().track_mean(values, round_count)
        if not self._received:
            return estimate
        return estimate + SMOOTHING * (np.mean(self._received, 0) - estimate)

    def start_average(self, values: np.ndarray) -> None:
        self._average_count += 1
        self._drop_failed_edges()
        self._update_estimate(values)

    def run_round(self, values: np.ndarray) -> RoundGenerator[np.ndarray]:
        received, own = yield from self.context.broadcast_vector(self._estimate)
        self._drop_failed_edges()
        self._received = list(received.values())
        self._own_sum += own
        total = np.zeros(len(values))
        for neighbour, vector in received.items():
            self._neighbour_sums[neighbour] += vector
            total += vector
        total *= self._gain
        self._symmetric *= 1 - 2 * RELAXATION / self._damping
        self._symmetric += total
        weight = self._gain * len(received)
        self._symmetric += weight * EXACT_WEIGHT * self._estimate
        self._symmetric += weight * (1 - EXACT_WEIGHT) * own.astype(float, copy=False)
        total -= np.multiply(weight, own, dtype=float)
        self._flow += total
        self._update_estimate(values)
        return self._estimate

    def estimate_squared_error(self) -> np.ndarray:
        if not self._received:
            return super().estimate_squared_error()
        factor = ERROR_PER_DISAGREEMENT * self.context.timing.mixing_rounds
        disagreement = np.square(np.array(self._received) - self._estimate).mean(0)
        return min(factor, MAX_ERROR_PER_DISAGREEMENT) * disagreement

    def _drop_failed_edges(self) -> None:
        live, sums = self.context.live_neighbours, self._neighbour_sums
        if len(live) < len(sums):
            self._symmetric *= len(live) / len(sums)
            self._neighbour_sums = {neighbour: sums[neighbour] for neighbour in live}
            differences = (sums[neighbour] - self._own_sum for neighbour in live)
            self._flow = self._gain * sum(differences, np.zeros_like(self._flow))

    def _update_estimate(self, values: np.ndarray) -> None:
        self._estimate = values + self._symmetric
        self._estimate += self._flow
        self._estimate *= 1 / (1 + self._rho * len(self._neighbour_sums))
