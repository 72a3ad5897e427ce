"""The interface between a run and its input: a scene, users' signals or their measurements."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from protocol.requests import Arrays
from topology.routes import Neighbours

# An array for each epoch and node.
type NodeArrays = Sequence[Mapping[int, np.ndarray]]


class BlockPosition(NamedTuple):
    """The index of a block in an array `(frames, height, width, colour channels)`."""

    frame: int
    rows: slice
    columns: slice
    channel: int


class NodeInput(NamedTuple):
    """One node's input in one epoch. Rank 0 sends it to the rank that hosts the node."""

    shape: tuple[int, ...]  # Empty if only `file` states it.
    # The truth, NaN where never sensed. It is measured unless the user provides measurements.
    signal: np.ndarray | None = None
    origin: tuple[int, ...] | None = None  # A block's top row and left column in a single image.
    file: Path | None = None  # The node's measurements, which only its own rank opens.
    measurements: Arrays | None = None  # Measurements that are already read and validated.
    position: BlockPosition | None = None  # Where a block's estimate belongs.


class Source(Protocol):
    """The input of a run. It exists on rank 0 only."""

    description: str  # The first line of the run: what was read, changed and excluded.
    nodes: int
    epochs: int
    basis: str | None = None  # The basis in which the signals are known to be sparse.
    peak: float | None = None  # The full scale for PSNR, in the signal's unit.
    channel_names: Sequence[str] | None = None  # The sensor of each node, if the input names them.
    # Seconds between samples, and seconds of signal in a full window, if the input states them.
    sampling_period: float | None = None
    epoch_seconds: float | None = None

    def get_shape(self, epoch: int) -> tuple[int, ...]:
        """Return the shape of every node's signal in the epoch."""

    def get_node_inputs(self, epoch: int, neighbours: Neighbours) -> Mapping[int, NodeInput]:
        """Return the inputs by node, assigned to suit the graph. A node without one is a relay."""

    def assemble(
        self, arrays: NodeArrays, neighbours: Neighbours, origins: NodeArrays = ()
    ) -> np.ndarray:
        """Join the nodes' arrays as `get_node_inputs` divided them, with NaN for absent ones.

        The result is `(frames, height, width, colour channels)` or `(channels, samples)`.
        `origins` are those that the nodes read from measurement files.
        """


def get_shapes(source: Source) -> list[tuple[int, ...]]:
    return [source.get_shape(epoch) for epoch in range(source.epochs)]


def select_arrays(results: Sequence[Mapping[int, Arrays]], name: str) -> NodeArrays:
    """Return the array `name` of each epoch and node that has one."""
    return [
        {node: arrays[name] for node, arrays in epoch.items() if name in arrays}
        for epoch in results
    ]


def assemble_signals(
    source: Source, arrays: Mapping[str, NodeArrays], neighbours: Neighbours, origins: NodeArrays
) -> dict[str, np.ndarray]:
    """Return `Source.assemble` of each item of `arrays` that is not empty, by name."""
    return {
        name: source.assemble(node_arrays, neighbours, origins)
        for name, node_arrays in arrays.items()
        if any(node_arrays)
    }


def create_nan_array(shape: tuple[int, ...], arrays: NodeArrays) -> np.ndarray:
    """Return an array of NaN that is complex if any of `arrays` is."""
    is_complex = any(np.iscomplexobj(array) for epoch in arrays for array in epoch.values())
    return np.full(shape, np.nan, complex if is_complex else float)
