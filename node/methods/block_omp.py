"""Joint block OMP with forward selection and backward removal: a substitute for DCSBBAOMP.

All nodes share one support, made of blocks of coefficients. With unit-norm columns in `D_k`, and
`energy(v)` the mean of `v^2` over a block and over the nodes, each iteration

1. adds the blocks whose `energy(D_k' residual_k)` is at least `selection^2` times the largest;
2. fits the coefficients `theta_k` by least squares;
3. removes the blocks whose `energy(theta_k)` is below `removal^2` times the largest added one.

The noise variance is unknown, so the support grows to half of the measurements. The estimate is the
fit with the smallest network mean of the generalised cross-validation error.

It follows only the outline of X. Chen, Y. Zhang and R. Qi, "Block sparse signals recovery algorithm
for distributed compressed sensing reconstruction", doi:10.3745/JIPS.04.0111.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from node.bases.base import Basis
from node.method import method, relative_change, validate_range
from node.observation import Observation
from protocol.requests import Agree, Average, Iterate, NodeProgram

# Keeps the normal equations positive definite when columns repeat or are zero.
RIDGE = 1e-12
# Columns below this fraction of the largest norm count as zero.
MIN_RELATIVE_NORM = 1e-9


def normalise_atoms(dictionary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit-norm columns as `(N, M)` rows, and their norms (infinite if negligible)."""
    norms = np.linalg.norm(dictionary, axis=0)
    norms[norms <= MIN_RELATIVE_NORM * norms.max()] = np.inf
    return (dictionary / norms).T.copy(), norms


def fit_support(atoms: np.ndarray, is_active: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the `(N,)` least-squares coefficients on the active atoms, and zero elsewhere."""
    active, theta = atoms[is_active], np.zeros(len(atoms))
    gram = active @ active.T + RIDGE * np.eye(len(active))
    theta[is_active] = cho_solve(cho_factor(gram), active @ y)
    return theta


def compute_gcv_error(residual: np.ndarray, support_size: int) -> float:
    """Return the generalised cross-validation error, `|residual|^2 / (1 - size / (M + 1))^2`.

    A `support_size` above M, as on a relay, counts as M.
    """
    row_count = len(residual)
    return residual @ residual / (1 - min(support_size, row_count) / (row_count + 1)) ** 2


def count_pursuit_operations(atoms: np.ndarray, support_size: int) -> float:
    """Return the floating-point operations of one correlation, `fit_support` and residual."""
    return 4 * atoms.size + support_size**2 * (atoms.shape[1] + support_size / 3)


def _label_blocks(basis: Basis, block_size: int) -> np.ndarray:
    """Label runs of `block_size` coefficients in each subband, with siblings adjacent."""
    order = np.lexsort((basis.parent, basis.band))
    band = basis.band[order]
    index_in_band = np.arange(basis.size) - np.searchsorted(band, band)
    labels = np.empty(basis.size, int)
    labels[order] = np.cumsum(index_in_band % block_size == 0) - 1
    return labels


def _validate_params(
    observation: Observation, block: int, selection: float, removal: float
) -> None:
    validate_range(1, 4096, block=block)
    validate_range(0, 1, selection=selection, removal=removal)


@method(
    title="joint block OMP with backward removal (a substitute for DCSBBAOMP)",
    tolerance=0.0,
    max_iterations=200,
    modes=("fusion", "isolated"),
    memory=lambda row_count, column_count, degree: 8 * row_count * (3 * column_count + row_count),
    check=_validate_params,
)
def recover(
    observation: Observation, block: int = 4, selection: float = 0.8, removal: float = 0.5
) -> NodeProgram:
    basis, y = observation.basis, observation.y
    atoms, norms = normalise_atoms(observation.dictionary())
    agreed = yield Agree({"rows": np.array([-len(y)])})
    max_support_size = max(-agreed["rows"][0] // 2, 1)
    labels = _label_blocks(basis, min(block, max_support_size))
    sizes = np.bincount(labels)

    def request_energies(values: np.ndarray) -> Average:
        return Average({"block_energy": np.bincount(labels, values**2) / sizes})

    selected, residual = np.zeros(len(sizes), bool), y
    estimate, min_error = np.zeros(basis.shape), np.inf
    while True:
        means = yield request_energies(atoms @ residual)
        scores = np.where(selected, -1, means["block_energy"])
        ranked = np.argsort(-scores, kind="stable")
        is_within_limit = np.cumsum(sizes[ranked]) <= max_support_size - sizes @ selected
        added = ranked[is_within_limit & (scores[ranked] >= selection**2 * max(scores.max(), 0))]
        if not added.size:
            return
        selected[added] = True
        theta = fit_support(atoms, selected[labels], y)
        energies = (yield request_energies(theta))["block_energy"]
        if (removed := selected & (energies < removal**2 * energies[added].max())).any():
            selected &= ~removed
            theta = fit_support(atoms, selected[labels], y)
        residual, support_size = y - theta @ atoms, int(sizes @ selected)
        error = compute_gcv_error(residual, support_size)
        error = (yield Average({"fit_error": np.array([error])}))["fit_error"][0]
        previous = estimate
        if error < min_error:
            estimate, min_error = basis.synthesise(theta / norms), error
        operations = count_pursuit_operations(atoms, support_size)
        yield Iterate(estimate, relative_change(estimate, previous), operations=operations)
