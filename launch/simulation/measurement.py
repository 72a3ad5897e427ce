"""A node's measurements with their sensing operator, as stored in files and sent to a sink."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from node.sensing.base import SensingOperator
from protocol.requests import Arrays


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurement:
    """M measurements of a signal with N samples. Field names are file and traffic array names.

    The operator is one of `phi`, `D`, `left` with `right`, or `seed`.
    """

    y: np.ndarray  # (M,)
    phi: np.ndarray | None = None  # (M, N), acting on the signal flattened in C order.
    D: np.ndarray | None = None  # (M, N), acting on coefficients in `--basis`.
    left: np.ndarray | None = None  # y = (left @ x @ right.T).ravel()
    right: np.ndarray | None = None
    shape: tuple[int, ...]  # The signal's.
    seed: np.ndarray | None = None  # A scalar that draws an operator of the `--sensing` family.
    sensed: np.ndarray | None = None  # With `seed`: the packed bit mask of a signal with gaps.
    origin: tuple[int, ...] | None = None

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        fields: dict[str, Any] = {
            name: tuple(array.tolist()) if name in ("shape", "origin") else array
            for name, array in arrays.items()
        }
        return cls(**fields)

    @classmethod
    def create_placeholder(cls, shape: tuple[int, ...], is_separable: bool) -> Self:
        """Return one measurement of zero, on which a relay makes the same requests as a sensor."""
        if is_separable:
            left, right = (np.eye(1, length) for length in shape)
            return cls(y=np.zeros(1), shape=shape, left=left, right=right)
        return cls(y=np.zeros(1), shape=shape, phi=np.eye(1, math.prod(shape)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items() if value is not None}

    def materialise_operator(self, operator: SensingOperator) -> Self:
        """Replace `seed` by the matrices of `operator`, as a measurement file has them."""
        unseeded = replace(self, seed=None, sensed=None)
        if operator.factors:
            left, right = operator.factors
            return replace(unseeded, y=self.y.reshape(len(left), -1), left=left, right=right)
        return replace(unseeded, phi=operator.matrix())

    def split_rows(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Split off a random `fraction` of the rows of `phi`, `D` or `left`, returned last."""
        arrays = self.to_arrays()
        name = next(name for name in ("phi", "D", "left") if name in arrays)
        row_count = len(arrays[name])
        is_holdout = rng.permutation(row_count) < math.ceil(fraction * row_count - 1e-9)
        y = self.y.reshape(row_count, -1)
        training, holdout = (
            self.from_arrays(arrays | {"y": y[mask].ravel(), name: arrays[name][mask]})
            for mask in (~is_holdout, is_holdout)
        )
        return training, holdout
