"""The observers' estimator for `wbdcs-bkf` and `dcs-gauss`.

A node's first inputs are `A = D'D` and `gamma = D'y / unit`. With `A = V L V'`, the rows
`L^(1/2) V'` and the values `L^(-1/2) V' gamma` are a rotation of its own matrix and measurements.
The observers subtract the common part, and recover the remainder with `ep`.
"""

from collections.abc import Collection

import numpy as np
from scipy.linalg import lapack

from launch.audit.knowledge import Knowledge
from node.methods.ep.method import recover
from node.observation import Observation
from node.sensing.operators import DenseOperator
from protocol.runtime.centralized import run_isolated
from protocol.runtime.job import EpochJob

# Below this resolution, an estimate of `A` has too much of other nodes' matrices to be factorised.
MIN_RESOLUTION = 0.95
# Eigenvalues of `A` below this fraction of the largest are errors of its estimate.
MIN_RELATIVE_EIGENVALUE = 1e-5


def estimate_signals(knowledge: Knowledge, targets: Collection[int]) -> dict[int, np.ndarray]:
    observation, series = knowledge.logs[0].observation, knowledge.list_series()
    common = knowledge.logs[0].arrays.get("common", np.zeros(observation.shape))
    estimates = dict.fromkeys(targets, common)
    if len(series) < 2:
        return estimates
    gram_key, gamma_key = series
    grams, totals = (knowledge.estimate_inputs(gram_key, name) for name in ("A", "lambda"))
    gammas = knowledge.estimate_inputs(gamma_key, "gamma", length=1)
    means, basis = series[gram_key][0].means, observation.basis
    assert means
    unit = np.sqrt(means["lambda"][0] / means["lambda"][1])
    for node in targets:
        if min(grams.resolution[node], gammas.resolution[node]) < MIN_RESOLUTION:
            continue
        values, vectors = np.linalg.eigh(lapack.dtpttr(basis.size, grams.values[0, node], "L")[0])
        is_row = values > MIN_RELATIVE_EIGENVALUE * values[-1]
        is_row[: -max(round(totals.values[0, node, 1]), 1)] = False
        norms, rows = np.sqrt(values[is_row]), vectors.T[is_row]
        phi = basis.synthesise(norms[:, None] * rows).reshape(len(rows), -1)
        y = unit * rows @ gammas.values[0, node] / norms - phi @ common.ravel()
        estimates[node] = common + _recover_in_isolation(
            Observation(y, DenseOperator(phi, basis.shape))
        )
    return estimates


def _recover_in_isolation(observation: Observation) -> np.ndarray:
    job = EpochJob(
        measurements={0: {}},
        create_program=lambda node, arrays: recover(observation),
        tolerance=recover.tolerance,
        max_iterations=recover.max_iterations,
    )
    arrays = run_isolated(job, 0).arrays
    return arrays["estimate"] if arrays else np.zeros(observation.shape)
