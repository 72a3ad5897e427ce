"""How the final estimates fit the measurements: divergence, holdout errors and calibration."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from launch.errors import RunError
from launch.simulation.acquisition import Sensor
from launch.simulation.distribution import RankInput
from protocol.requests import Arrays
from protocol.runtime.job import NodeResult, StopReason

# A run has diverged above this `norm(y - Phi estimate) / norm(y)`; an estimate of zero has 1.
MAX_RELATIVE_RESIDUAL = 2.0
# Or above this ratio of the estimates' size to the size that `y` implies, which detects growth in
# the null space of the operators.
MAX_RELATIVE_SIZE = 100.0

# The random errors of size `std` that predict the holdout residuals, and the relative energy of
# residuals that are only rounding.
PROBE_COUNT, ROUNDING = 16, 1e-12


class EstimateFit(NamedTuple):
    """Squared norms that compare one node's final estimate with its measurements."""

    residual_energy: float
    measurement_energy: float
    implied_energy: float  # That of `y` if the estimate were white noise of the same power.
    holdout: tuple[float, float] | None  # The first two for the holdout measurements.
    calibration: Arrays  # From the holdout measurements, instead of the method's own.


@np.errstate(over="ignore")
def evaluate_fit(rank_input: RankInput, node: int, arrays: Arrays) -> EstimateFit:
    def compute_energies(y: np.ndarray, prediction: np.ndarray) -> tuple[float, float]:
        return float(np.sum(np.abs(y - prediction) ** 2)), float(np.sum(np.abs(y) ** 2))

    operator, estimate = rank_input.operators[node], arrays["estimate"]
    y, holdout_energies, calibration = rank_input.measurements[node].y, None, {}
    energies = compute_energies(y, operator.forward(estimate))
    if holdout := rank_input.holdouts.get(node):
        holdout_operator = Sensor(rank_input.plan, rank_input.epoch, node).create_operator(holdout)
        holdout_energies = compute_energies(holdout.y, holdout_operator.forward(estimate))
        if "std" in arrays:
            # The fitted rows' residuals stand for the noise, and random signs for the errors.
            signs = np.random.default_rng(0).choice([-1, 1], (PROBE_COUNT, estimate.size))
            probes = (signs * np.ravel(arrays["std"])).reshape(-1, *estimate.shape)
            errors = [holdout_operator.forward(probe) for probe in probes]
            variance = (
                np.mean(np.abs(errors) ** 2) + (energies[0] + ROUNDING * energies[1]) / y.size
            )
            calibration = {
                "calibration": np.array(holdout_energies[0] / holdout.y.size / (variance or 1.0)),
                "calibration_count": np.array(holdout.y.size),
            }
    return EstimateFit(
        *energies,
        float(operator.compute_energy() * np.mean(np.abs(estimate) ** 2)),
        holdout_energies,
        calibration,
    )


def check_divergence(
    rank_input: RankInput, results: Mapping[int, NodeResult], fits: Mapping[int, EstimateFit]
) -> None:
    residual = sum(fit.residual_energy for fit in fits.values())
    measured = sum(fit.measurement_energy for fit in fits.values())
    implied = sum(fit.implied_energy for fit in fits.values())
    if diverged := [
        n for n, result in results.items() if result.stop_reason == StopReason.DIVERGED
    ]:
        role = "relay node" if diverged[0] in rank_input.relays else "node"
        symptom = f"{role} {diverged[0]} has a non-finite estimate or a singular matrix"
    elif measured and not residual <= MAX_RELATIVE_RESIDUAL**2 * measured:
        symptom = "its estimates fit the measurements far worse than zero does"
    elif measured and implied > MAX_RELATIVE_SIZE**2 * measured:
        symptom = "its estimates are far larger than the measurements imply"
    else:
        return
    plan = rank_input.plan
    hint = "try more --rounds, or --mode fusion to compare"
    raise RunError(f"{plan.settings.method.method} diverged: {symptom}; {hint}")
