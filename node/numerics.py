"""Numerical routines that several methods share.

The solvers are written out because importing `scipy.sparse.linalg` or `scipy.linalg` costs every
rank more than they do.
"""

from collections.abc import Callable

import numpy as np

# Rows with less than this fraction of the largest row energy count as linearly dependent.
RANK_TOLERANCE = 1e-10
# The rows that `invert_cholesky_factor` eliminates in one step.
BLOCK_SIZE = 32


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return `exp(logits) / sum(exp(logits))` along axis 0, without overflow."""
    weights = np.exp(logits - logits.max(0))
    return weights / weights.sum(0)


def solve_conjugate_gradients(
    apply: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    guess: np.ndarray,
    diagonal: np.ndarray,
    *,
    max_iterations: int,
    tolerance: float,
) -> np.ndarray:
    """Solve `apply(x) = target` for a Hermitian positive definite map; all vectors are `(M,)`.

    The iteration starts from the best multiple of `guess` and is preconditioned by `diagonal`. It
    stops once the mean of `abs(residual)**2 / diagonal` is below `tolerance`.
    """
    image = apply(guess)
    multiple = np.vdot(guess, target).real / (np.vdot(guess, image).real or 1.0)
    solution, residual = multiple * guess, target - multiple * image
    direction, previous_energy = np.zeros_like(guess), 1.0
    for _ in range(max_iterations):
        energy = float(np.vdot(residual, residual / diagonal).real)
        if energy < tolerance * len(target):
            break
        direction = residual / diagonal + energy / previous_energy * direction
        image, previous_energy = apply(direction), energy
        step_size = energy / np.vdot(direction, image).real
        solution, residual = solution + step_size * direction, residual - step_size * image
    return solution


def invert_cholesky_factor(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangular W with `W @ matrix @ W.T = I`, for a positive definite matrix.

    Block elimination on `[matrix, I]` is several times faster than `inv(cholesky(matrix))`.
    """
    size = len(matrix)
    if size < 2 * BLOCK_SIZE:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    rows = np.hstack([matrix, np.eye(size, dtype=matrix.dtype)])
    for start in range(0, size, BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, size)
        block, columns = slice(start, stop), slice(start, size + stop)
        panel = rows[block, columns] - rows[:start, block].T @ rows[:start, columns]
        rows[block, columns] = invert_cholesky_factor(panel[:, : stop - start]) @ panel
    return rows[:, size:].copy()


def multiply_lower_triangular(lower: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `lower @ matrix`, skipping the upper right quarter of `lower`."""
    half, product = len(lower) // 2, np.empty_like(matrix)
    np.matmul(lower[:half, :half], matrix[:half], out=product[:half])
    np.matmul(lower[half:], matrix, out=product[half:])
    return product


def invert_row_energies(energies: np.ndarray) -> np.ndarray:
    """Return the weights that turn the adjoint of orthogonal rows into their pseudo-inverse."""
    return 1 / np.where(energies > RANK_TOLERANCE * energies.max(), energies, np.inf)


def normalise_measurements(y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return real `y` divided by its root mean square, and that root mean square."""
    unit = float(np.sqrt(np.mean(y**2)))
    return y / (unit or 1.0), unit


def compute_initial_variances(scale: np.ndarray, row_energy: float) -> np.ndarray:
    """Return `(N,)` prior variances under which the measurements have unit mean square.

    `scale` is `Basis.scale`; every scale gets the same total variance. `row_energy` is the mean
    squared norm of the dictionary's rows.
    """
    fractions = 1 / np.bincount(scale)[scale]
    return fractions / (fractions.mean() * (row_energy or 1.0))
