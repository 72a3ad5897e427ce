"""The input of a method: all that one node knows in one epoch."""

from dataclasses import dataclass

import numpy as np

from node.bases.base import Basis
from node.bases.transforms import make_basis
from node.sensing.base import SensingOperator
from protocol.requests import Arrays


@dataclass(frozen=True)
class Observation:
    """One node's measurements `y = Phi x + noise` of a signal `x` with N samples.

    Attributes:
        y: The measurements, of shape `(M,)`, in the signal's unit.
        sensing: The operator `Phi`.
        node: The node's index.
        origin: A block's top row and left column. The blocks of an epoch are of one image.
        basis_name: The value of `--basis`; None leaves the choice to the method.
        levels: The value of `--levels`.
        seed: For the method's own random draws; it differs between nodes and epochs.
        neighbours: The nodes that an `Exchange` addresses, including any that have crashed.
        epoch: The index of the window or group of blocks, from 0.
        previous_state: The arrays of `Iterate.state` at the end of the preceding epoch, whose
            shape may differ. None if there are none, or the node is or then was a relay.
        tolerance: The `Iterate.change` below which the node counts as converged.
    """

    y: np.ndarray
    sensing: SensingOperator
    node: int = 0
    origin: tuple[int, ...] | None = None
    basis_name: str | None = None
    levels: int | None = None
    seed: int = 0
    neighbours: tuple[int, ...] = ()
    epoch: int = 0
    previous_state: Arrays | None = None
    tolerance: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        """The signal's shape, `(length,)` or `(height, width)`."""
        return self.sensing.shape

    @property
    def basis(self) -> Basis:
        """The orthonormal basis `Psi`."""
        return make_basis(self.shape, self.basis_name, self.levels)

    def dictionary(self) -> np.ndarray:
        """Return `D = Phi Psi`, of shape `(M, N)`, which acts on coefficients in `basis`."""
        return self.basis.analyse(self.sensing.matrix().reshape(-1, *self.shape))
