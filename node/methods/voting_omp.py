"""Orthogonal matching pursuit in which the nodes vote on one shared support (JSM-2).

In each iteration, with unit-norm columns in `D_k`, node k

1. sends its neighbours the scores `(D_k' residual_k)^2`, and adds theirs to its own;
2. votes for the best index outside the support;
3. adds every index with at least two votes in the network, or else one with a single vote;
4. fits its own amplitudes on the support by least squares.

The sparsity is unknown, so the estimate is the fit with the smallest network mean of the
generalised cross-validation error.

It follows the outline of the collaborative algorithms in T. Wimalajeewa and P. K. Varshney, "OMP
based joint sparsity pattern recovery under communication constraints", arXiv:1307.8320.
"""

import numpy as np

from node.method import method, relative_change
from node.methods.block_omp import (
    compute_gcv_error,
    count_pursuit_operations,
    fit_support,
    normalise_atoms,
)
from node.numerics import normalise_measurements
from node.observation import Observation
from protocol.requests import Agree, Average, Exchange, Iterate, NodeProgram

# The largest support, as a fraction of the smallest M; the other measurements validate the fit.
MAX_SUPPORT_FRACTION = 0.75


@method(
    title="orthogonal matching pursuit with voting on the support (after Wimalajeewa and Varshney)",
    tolerance=0.0,
    max_iterations=1000,
    memory=lambda row_count, column_count, degree: 8 * row_count * (3 * column_count + row_count),
)
def recover(observation: Observation) -> NodeProgram:
    basis, (y, unit) = observation.basis, normalise_measurements(observation.y)
    atoms, norms = normalise_atoms(observation.dictionary())
    agreed = yield Agree({"rows": np.array([-len(y)])})
    max_support_size = min(max(int(-agreed["rows"][0] * MAX_SUPPORT_FRACTION), 1), basis.size)
    support, residual = np.zeros(basis.size, bool), y
    estimate, min_error = np.zeros(basis.shape), np.inf
    while support.sum() < max_support_size:
        scores = (atoms @ residual) ** 2
        received = yield Exchange({"scores": scores})
        scores = scores + sum(arrays["scores"] for arrays in received.values())
        vote = np.arange(basis.size) == np.where(support, -np.inf, scores).argmax()
        means = yield Average({"votes": vote.astype(np.float32)}, once=True)
        agreed = yield Agree({"votes": np.rint(means.count * means["votes"]).astype(np.int16)})
        votes = np.where(support, -1, agreed["votes"])
        ranked = np.argsort(-votes, kind="stable")[: max_support_size - support.sum()]
        support[ranked[: max(np.sum(votes > 1), 1)]] = True
        theta = fit_support(atoms, support, y)
        residual, support_size = y - theta @ atoms, int(support.sum())
        error = compute_gcv_error(residual, support_size)
        error = (yield Average({"fit_error": np.array([error])}, once=True))["fit_error"][0]
        previous = estimate
        if error < min_error:
            estimate, min_error = unit * basis.synthesise(theta / norms), error
        operations = count_pursuit_operations(atoms, support_size)
        yield Iterate(estimate, relative_change(estimate, previous), operations=operations)
