"""The observers' use of the border strips that `ep` exchanges between adjacent image blocks."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from launch.audit.knowledge import Knowledge
from launch.audit.recording import ObserverLog
from node.methods.ep.image.halo_exchange import SIDES, Strip, get_edge, reverse

# The distance in pixels over which an observed pixel's deviation from the typical signal decays.
CORRELATION_LENGTH = 16


def extend_borders(knowledge: Knowledge, node: int, estimate: np.ndarray) -> np.ndarray:
    """Correct a block with the pixels that adjacent observers know, and extrapolate from them."""
    observed = np.full(estimate.shape, np.nan)
    for log in knowledge.logs:
        for index, pixels in _list_borders(knowledge, log, node):
            observed[index] = pixels
    if np.isnan(observed).all():
        return estimate
    distance, nearest = distance_transform_edt(np.isnan(observed), return_indices=True)
    deviation = (observed - estimate)[*nearest]
    deviation = np.where(distance, gaussian_filter(deviation, CORRELATION_LENGTH / 4), deviation)
    return estimate + deviation * np.exp(-distance / CORRELATION_LENGTH)


def _list_borders(
    knowledge: Knowledge, log: ObserverLog, node: int
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yield the observer's own edge beside the block of `node`, then the strip that it received."""
    messages = [response[node] for response in log.exchanges if node in response]
    # The position of a block is public: it follows from the graph.
    origin = next((message["origin"] for message in messages if "origin" in message), None)
    if origin is None or log.observation.origin is None:
        return
    offset = tuple((origin - log.observation.origin) / log.observation.shape)
    for side in SIDES:
        if offset != ((0, side[1]) if side[0] else (side[1], 0)):
            continue
        yield (
            get_edge(reverse(side), width=1),
            log.arrays["estimate"][get_edge(side, width=1)],
        )
        strip = Strip(side)
        for message in messages if knowledge.uses_messages else ():
            if "seam" in message:
                knowledge.used_names |= {"origin", *message}
                # A strip's first message resets it, which discards those of earlier blocks.
                strip.decode(message)
        if strip.mean is not None:
            yield get_edge(reverse(side)), gaussian_filter(strip.mean, 1)  # A strip is noisy.
