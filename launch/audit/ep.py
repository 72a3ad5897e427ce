"""The observers' estimator for `ep`.

`ep` sends a node's extrinsic mean, without its offset and in units of its own standard deviation.
The observers decode their own inputs in the same way as a target's, and calibrate the decoder
against their own estimates. The target's offset and scale remain unknown.
"""

from collections.abc import Collection, Hashable

import numpy as np
from scipy.ndimage import gaussian_filter

from launch.audit.borders import extend_borders
from launch.audit.knowledge import Knowledge
from launch.audit.recording import ObserverLog
from node.bases.base import Basis
from node.methods.ep.candidate import list_hypotheses
from node.methods.ep.stream import Plan
from protocol.requests import Average

# Regularisation, relative to the mean eigenvalue, of the nearly collinear features and of `A`.
CALIBRATION_RIDGE, COMPONENT_RIDGE = 0.2, 0.02
# A sparse innovation is present in this many initial averages, after which the node subtracts it.
SPARSE_AVERAGE_COUNT = 2
# The last averages whose components are features; earlier ones have not converged.
SHARED_PART_COUNT = 3


def estimate_signals(knowledge: Knowledge, targets: Collection[int]) -> dict[int, np.ndarray]:
    estimates = dict.fromkeys(targets, knowledge.estimate_typical_signal())
    for key, records in reversed(knowledge.list_series().items()):
        request = records[-1].request
        name = next((name for name in request.values if name.startswith("gamma")), None)
        if name in request.groups and np.isrealobj(knowledge.logs[0].observation.y):
            signals = _decode_components(knowledge, key, request, str(name))
        elif name and request.values[name].ndim == 2 and request.values["A"].shape == (2,):
            signals = _decode_images(knowledge, key)
        else:
            continue
        own = np.array([log.arrays["estimate"] for log in knowledge.logs])
        estimates = {node: own.mean() + (own.std() or 1) * signals[node] for node in targets}
        break
    return {node: extend_borders(knowledge, node, each) for node, each in estimates.items()}


def _decode_components(
    knowledge: Knowledge, key: Hashable, request: Average, name: str
) -> np.ndarray:
    """Return `(K, *shape)` signals, in the basis that best explains the observers' own."""
    matrix_name = name.replace("gamma", "A")
    gammas, matrices = (knowledge.estimate_inputs(key, n).values for n in (name, matrix_name))
    supports = _estimate_supports(knowledge, name.replace("gamma", "lambda"))
    observation, labels = knowledge.logs[0].observation, request.groups[name]
    nodes, own = _get_own_variations(knowledge)

    def decode_subband(basis: Basis, band: int) -> np.ndarray:
        members = basis.band == band
        gamma, packed = (
            gammas[..., labels % len(basis.subbands) == band],
            matrices[..., request.groups[matrix_name] == band],
        )
        features = _compute_features(gamma.reshape(*gamma.shape[:2], -1, members.sum()), packed)
        if not own.any():  # Only the means then give the subband's scale.
            scale = np.linalg.norm(gamma[-1].mean(0)) / (np.linalg.norm(packed[-1].mean(0)) or 1)
            return scale * np.mean(features, 0)
        if supports is not None:
            features += [mean * supports[:, members] for mean in features[:SPARSE_AVERAGE_COUNT]]
        return _calibrate(features, nodes, basis.analyse(own)[:, members])

    candidates = []
    for basis in _list_bases(knowledge.logs[0]):
        if _has_subbands(basis, labels):
            coefficients = np.zeros((gammas.shape[1], basis.size))
            for band in np.unique(labels % len(basis.subbands)):
                coefficients[:, basis.band == band] = decode_subband(basis, band)
            candidates.append(basis.synthesise(coefficients))
    # Observers without a varying signal cannot compare the bases, and take the first.
    return min(
        candidates if own.any() else candidates[:1],
        key=lambda signals: float(np.linalg.norm(signals[nodes] - own)),
        default=np.zeros((gammas.shape[1], *observation.shape)),
    )


def _list_bases(log: ObserverLog) -> list[Basis]:
    """Return the bases that `ep` may share in, starting with the one in the observer's state."""
    assert log.last_iterate
    bases = [each.basis for each in list_hypotheses(log.observation, "auto", True)]
    index = Plan(*log.last_iterate.state().get("plan", ())).hypothesis_index
    return list(dict.fromkeys(bases[index:] + bases))


def _estimate_supports(knowledge: Knowledge, name: str) -> np.ndarray | None:
    """Return where each node's log likelihood ratio for an innovation is positive, if sent."""
    for key, records in knowledge.list_series().items():
        if name in records[0].request.values:
            return knowledge.estimate_inputs(key, name).values[-1] > 0
    return None


def _get_own_variations(knowledge: Knowledge) -> tuple[list[int], np.ndarray]:
    """Return the observers, and their own estimates with a mean of 0 and a deviation of 1."""
    estimates = [log.arrays["estimate"] for log in knowledge.logs]
    variations = np.array([(x - x.mean()) / (x.std() if np.ptp(x) else np.inf) for x in estimates])
    return [log.observation.node for log in knowledge.logs], variations


def _calibrate(features: list[np.ndarray], nodes: list[int], own: np.ndarray) -> np.ndarray:
    """Return the combination of `(K, ...)` features that fits `own` at `nodes`, or their mean."""
    stacked = np.stack([each / (np.sqrt(np.mean(each**2)) or 1) for each in features], -1)
    if not own.any():
        return stacked.mean(-1)
    observed = stacked[nodes].reshape(-1, len(features))
    return stacked @ _solve_ridge(observed.T @ observed, own.ravel() @ observed, CALIBRATION_RIDGE)


def _has_subbands(basis: Basis, labels: np.ndarray) -> bool:
    """Whether each label, `component * subbands + subband`, occurs once per coefficient."""
    unique, counts = np.unique(labels, return_counts=True)
    return np.array_equal(counts, np.bincount(basis.band)[unique % len(basis.subbands)])


def _compute_features(gammas: np.ndarray, packed: np.ndarray) -> list[np.ndarray]:
    """Return a subband's extrinsic means in each average, then the nodes' parts of the components.

    A node with gains g, weight w and extrinsic mean r has `gamma = w g r` and `A = w g g'`.
    `gammas` is `(T, K, R, n)`, and `packed` has the upper triangles of `A`. Each result is
    `(K, n)`, with rows of norm 1: these messages determine neither the scale of r nor its sign.
    The sign of g is taken to agree with that of most nodes.
    """
    extrinsic_means, shared_parts, rank = [], [], gammas.shape[2]
    for gamma, upper in zip(gammas, packed, strict=True):
        matrices = np.zeros((len(gamma), rank, rank))
        matrices[:, *np.triu_indices(rank)] = upper
        matrices += np.triu(matrices, 1).mT
        vectors = np.linalg.eigh([*matrices, matrices.mean(0)]).eigenvectors[:, :, -1]
        directions = vectors[:-1] * np.sign(vectors[:-1] @ vectors[-1])[:, None]
        components = _solve_ridge(matrices.mean(0), gamma.mean(0), COMPONENT_RIDGE)
        extrinsic_means.append(np.vecmat(directions, gamma))
        shared_parts.append(directions @ components)
    features = np.array(extrinsic_means + shared_parts[-SHARED_PART_COUNT:])
    norms = np.linalg.norm(features, axis=2, keepdims=True)
    return list(features / np.where(norms > 0, norms, np.inf))


def _solve_ridge(matrix: np.ndarray, target: np.ndarray, ridge: float) -> np.ndarray:
    regulariser = ridge * np.abs(matrix.diagonal()).mean() * np.eye(len(matrix))
    return np.linalg.lstsq(matrix + regulariser, target)[0]


def _decode_images(knowledge: Knowledge, key: Hashable) -> np.ndarray:
    """Return `(K, height, width)` frames from `gamma = w r`, with `w` in `A`, by blurring `r`."""
    gammas, weights = (knowledge.estimate_inputs(key, n).values.mean(0) for n in ("gamma", "A"))
    frames = gammas / np.where(weights[:, 0] > 0, weights[:, 0], np.inf)[:, None, None]
    sources = frames, np.broadcast_to(frames.mean(0), frames.shape)
    features = [gaussian_filter(each, width, axes=(1, 2)) for each in sources for width in (0, 1)]
    return _calibrate(features, *_get_own_variations(knowledge))
