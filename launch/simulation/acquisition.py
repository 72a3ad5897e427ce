"""Simulated sensing and noise, and the `Observation` that a method receives."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from launch.errors import InputError
from launch.simulation.measurement import Measurement
from launch.simulation.plan import Plan
from node.bases.transforms import make_basis
from node.observation import Observation
from node.sensing.base import SensingOperator
from node.sensing.operators import DenseOperator, SeparableOperator
from node.sensing.random_matrices import draw_sensing
from protocol.requests import Arrays

NOISE_STREAM, HOLDOUT_STREAM, METHOD_STREAM, MATRIX_STREAM = range(4)
# Measurements with unknown noise are sent as if it were this fraction of their variation.
ASSUMED_RELATIVE_NOISE = 1e-6


class Sensor(NamedTuple):
    """One node in one epoch. Its random draws depend only on the seed, the epoch and the node."""

    plan: Plan
    epoch: int
    node: int

    def measure_signal(
        self, signal: np.ndarray, origin: tuple[int, ...] | None
    ) -> tuple[Measurement, SensingOperator, float]:
        """Return `y = Phi x + noise`, `Phi` and the noise's standard deviation.

        `signal` is NaN where never sensed. The noise has the RMS value of `Phi (x - mean(x))`,
        times `10 ** (-snr / 20)`. In raw mode `y` is the sensed samples, without noise.
        """
        settings, sensed = self.plan.settings.sensing, ~np.isnan(signal)
        measurement = Measurement(
            y=np.empty(0),
            shape=signal.shape,
            seed=np.array(self._derive_seed(MATRIX_STREAM)),
            sensed=None if sensed.all() else np.packbits(sensed),
            origin=origin,
        )
        operator = self.create_operator(measurement)
        if self.plan.settings.network.mode == "raw":
            return replace(measurement, y=signal[sensed], seed=None), operator, 0
        y = operator.forward(np.where(sensed, signal, 0))
        variation = operator.forward(np.where(sensed, signal - signal[sensed].mean(), 0))
        snr = settings.snr + self._get_spread_position() * settings.snr_spread
        noise_std = np.linalg.norm(variation) / len(y) ** 0.5 * 10 ** (-snr / 20)
        rng = np.random.default_rng(self._derive_seed(NOISE_STREAM))
        real, imaginary = rng.standard_normal((2, len(y)))
        noise = (real + 1j * imaginary) / math.sqrt(2) if np.iscomplexobj(y) else real
        return replace(measurement, y=y + noise_std * noise), operator, float(noise_std)

    def create_operator(self, measurement: Measurement) -> SensingOperator:
        settings, shape = self.plan.settings, measurement.shape
        if measurement.left is not None and measurement.right is not None:
            return SeparableOperator(measurement.left, measurement.right)
        if measurement.phi is not None:
            return DenseOperator(measurement.phi, shape)
        if measurement.D is not None:
            basis = make_basis(shape, settings.method.basis, settings.method.levels)
            return DenseOperator(
                basis.synthesise(measurement.D).reshape(len(measurement.D), -1), shape
            )
        sensed = np.ones(shape, bool)
        if measurement.sensed is not None:
            sensed = np.unpackbits(measurement.sensed, count=sensed.size).reshape(shape) > 0
        if settings.network.mode == "raw":
            from launch.simulation.raw import SampleSelection

            return cast(SensingOperator, SampleSelection(sensed))
        assert measurement.seed is not None
        rate = settings.sensing.rate + self._get_spread_position() * settings.sensing.rate_spread
        rng = np.random.default_rng(int(measurement.seed))
        return draw_sensing(self.plan.sensing_family, rate, sensed, rng)

    def create_observation(
        self,
        measurement: Measurement,
        operator: SensingOperator | None,
        neighbours: tuple[int, ...],
        previous_state: Arrays | None,
    ) -> Observation:
        """`operator` is None for another rank's node, whose operator is then drawn again."""
        return Observation(
            y=measurement.y,
            sensing=operator or self.create_operator(measurement),
            node=self.node,
            origin=measurement.origin,
            basis_name=self.plan.settings.method.basis,
            levels=self.plan.settings.method.levels,
            seed=self._derive_seed(METHOD_STREAM),
            neighbours=neighbours,
            epoch=self.epoch,
            tolerance=self.plan.tolerance,
            previous_state=previous_state,
        )

    def split_holdout(self, measurement: Measurement) -> tuple[Measurement, Measurement]:
        """Return the measurements for the method, and the `--holdout` fraction that scores it."""
        rng = np.random.default_rng(self._derive_seed(HOLDOUT_STREAM))
        training, holdout = measurement.split_rows(self.plan.settings.sensing.holdout, rng)
        if not training.y.size:
            raise InputError(f"node {self.node} has one measurement, so --holdout must be 0")
        return training, holdout

    def _derive_seed(self, stream: int) -> int:
        key = [self.plan.settings.sensing.seed, self.epoch, self.node, stream]
        return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0] >> 1)

    def _get_spread_position(self) -> float:
        """Return the node's factor of `--rate-spread` and `--snr-spread`, from -1 to 1."""
        last_node = self.plan.network.size - 1
        return 2 * self.node / last_node - 1 if last_node else 0


def assume_noise_std(y: np.ndarray, operator: SensingOperator) -> float:
    """Return a negligible noise level for `y`, relative to the part that no constant explains."""
    constant = operator.forward(np.ones(operator.shape))[:, None]
    variation = y - constant @ np.linalg.lstsq(constant, y)[0]
    return ASSUMED_RELATIVE_NOISE * float(np.linalg.norm(variation)) / len(y) ** 0.5
