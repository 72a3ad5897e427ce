"""Dense, separable and plug-in sensing operators, and their composition with a basis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from node.bases.base import Basis
from node.sensing.base import LinearOperator, SensingOperator


class UnstructuredOperator(SensingOperator):
    """Derives the other methods of `SensingOperator` from `matrix`."""

    def compute_energy(self) -> float:
        return float(np.linalg.norm(self.matrix()) ** 2)

    def to_float32(self, factor: float) -> DenseOperator:
        phi = self.matrix()
        scaled = np.multiply(phi, factor, out=np.empty(phi.shape, np.float32))
        return DenseOperator(scaled, self.shape)

    def compute_row_rotation(self) -> tuple[DenseOperator, np.ndarray]:
        energies, vectors = np.linalg.eigh(self.matrix() @ self.matrix().conj().T)
        return DenseOperator(vectors.conj().T, energies.shape), energies.clip(0)

    def orthogonalise(
        self, measurements: np.ndarray
    ) -> tuple[DenseOperator, np.ndarray, np.ndarray]:
        rotation, energies = self.compute_row_rotation()
        rotated = DenseOperator(rotation.phi @ self.matrix(), self.shape)
        return rotated, rotation.phi @ measurements, energies


@dataclass(frozen=True, eq=False)
class DenseOperator(UnstructuredOperator):
    """`y = phi @ x.ravel()`, for an `(M, N)` matrix `phi` and signals of shape `signal_shape`."""

    phi: np.ndarray
    signal_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.signal_shape

    def forward(self, signal: np.ndarray) -> np.ndarray:
        return self.phi @ signal.ravel()

    def adjoint(self, measurements: np.ndarray) -> np.ndarray:
        return (measurements.conj() @ self.phi).conj().reshape(self.shape)

    def matrix(self) -> np.ndarray:
        return self.phi


@dataclass(frozen=True, eq=False)
class MatrixFreeOperator(UnstructuredOperator):
    """Adapts a plug-in. Its matrix is formed on first use, by M calls of `adjoint`."""

    operator: LinearOperator

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.operator.shape)

    def forward(self, signal: np.ndarray) -> np.ndarray:
        return self.operator.forward(signal.reshape(self.shape))

    def adjoint(self, measurements: np.ndarray) -> np.ndarray:
        return self.operator.adjoint(measurements)

    def matrix(self) -> np.ndarray:
        return self._matrix

    @cached_property
    def _matrix(self) -> np.ndarray:
        unit_vectors = np.eye(len(self.forward(np.zeros(self.shape))))
        return np.array([self.adjoint(vector).conj().ravel() for vector in unit_vectors])


@dataclass(frozen=True, eq=False)
class SeparableOperator(SensingOperator):
    """`Y = left @ X @ right.T`, for factors of shapes `(P, height)` and `(Q, width)`.

    Only `matrix` forms the Kronecker product.
    """

    left: np.ndarray
    right: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.left.shape[1], self.right.shape[1]

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.left, self.right

    def forward(self, signal: np.ndarray) -> np.ndarray:
        return (self.left @ signal @ self.right.T).ravel()

    def adjoint(self, measurements: np.ndarray) -> np.ndarray:
        return self.left.conj().T @ self._unflatten(measurements) @ self.right.conj()

    def matrix(self) -> np.ndarray:
        return np.kron(self.left, self.right)

    def compute_energy(self) -> float:
        return _as_dense(self.left).compute_energy() * _as_dense(self.right).compute_energy()

    def to_float32(self, factor: float) -> SeparableOperator:
        left, right = map(_as_dense, self.factors)
        norm = left.compute_energy() ** 0.5 or 1.0
        return SeparableOperator(left.to_float32(1 / norm).phi, right.to_float32(factor * norm).phi)

    def compute_row_rotation(self) -> tuple[SeparableOperator, np.ndarray]:
        left, left_energies = _as_dense(self.left).compute_row_rotation()
        right, right_energies = _as_dense(self.right).compute_row_rotation()
        energies = np.outer(left_energies, right_energies).ravel()
        return SeparableOperator(left.phi, right.phi), energies

    def orthogonalise(
        self, measurements: np.ndarray
    ) -> tuple[SeparableOperator, np.ndarray, np.ndarray]:
        rotation, energies = self.compute_row_rotation()
        rotated = SeparableOperator(rotation.left @ self.left, rotation.right @ self.right)
        return rotated, rotation.forward(self._unflatten(measurements)), energies

    def _unflatten(self, measurements: np.ndarray) -> np.ndarray:
        return measurements.reshape(len(self.left), len(self.right))


def _as_dense(factor: np.ndarray) -> DenseOperator:
    return DenseOperator(factor, factor.shape[1:])


@dataclass(frozen=True, eq=False)
class BasisOperator:
    """The dictionary `Phi Psi`, from `(N,)` coefficients to `(M,)` measurements, never formed."""

    sensing: SensingOperator
    basis: Basis

    def forward(self, coefficients: np.ndarray) -> np.ndarray:
        return self.sensing.forward(self.basis.synthesise(coefficients))

    def adjoint(self, measurements: np.ndarray) -> np.ndarray:
        return self.basis.analyse(self.sensing.adjoint(measurements))

    @property
    def operation_count(self) -> int:
        """Floating-point operations of one product, without those of the basis transform."""
        if (factors := self.sensing.factors) is None:
            return 2 * len(self.forward(np.zeros(self.basis.size))) * self.basis.size
        left, right = factors
        return 2 * len(left) * (self.basis.size + right.size)

    def compute_column_energies(self) -> np.ndarray:
        """Return the `(N,)` squared norms of the dictionary's columns."""
        if (factors := self.sensing.factors) is None:
            return self._compute_power(self.sensing.matrix().reshape(-1, *self.basis.shape)).sum(0)
        # Every atom is an outer product, so its energy is a product of one term per factor. Pairing
        # each factor's rows with an arbitrary vector separates the terms, in P + Q transforms.
        column, row = map(np.random.default_rng(0).standard_normal, self.basis.shape)
        left = sum(self._compute_power(np.outer(vector, row)) for vector in factors[0])
        right = sum(self._compute_power(np.outer(column, vector)) for vector in factors[1])
        return left * right / self._compute_power(np.outer(column, row))

    def _compute_power(self, signals: np.ndarray) -> np.ndarray:
        return np.abs(self.basis.analyse(signals)) ** 2
