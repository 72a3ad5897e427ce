"""Users' measurements as a source. Node files are listed here, and opened by their own ranks."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from launch.errors import InputError
from launch.formatting import format_count
from launch.readers.array_files import is_matlab
from launch.readers.estimates import read_estimates, split_by_node
from launch.readers.measurements import (
    RELAY_SUFFIX,
    format_node_name,
    list_node_files,
    read_measurements,
    read_workspace,
    validate_measurements,
)
from launch.readers.validation import MAX_VALUES
from launch.sources.base import NodeArrays, NodeInput, Source, create_nan_array, get_shapes
from topology.routes import Neighbours


class Tile(NamedTuple):
    """A two-dimensional array and its position in the assembled result."""

    frame: int
    top: int
    left: int
    array: np.ndarray


@dataclass
class MeasurementSource(Source):
    description: str
    nodes: int
    epochs: int
    inputs: list[dict[int, NodeInput]]

    def set_truth(self, truth: NodeArrays) -> None:
        for inputs, signals in zip(self.inputs, truth, strict=True):
            for node, node_input in inputs.items():
                if node not in signals:
                    raise InputError(f"the truth has no signal for node {node}; provide one")
                inputs[node] = node_input._replace(shape=signals[node].shape, signal=signals[node])

    def get_shape(self, epoch: int) -> tuple[int, ...]:
        first = next(iter(self.inputs[epoch].values()), NodeInput(()))
        if first.file and not first.shape:
            return tuple(read_measurements(first.file)["shape"].tolist())
        return first.shape

    def get_node_inputs(self, epoch: int, neighbours: Neighbours) -> Mapping[int, NodeInput]:
        return self.inputs[epoch]

    def assemble(
        self, arrays: NodeArrays, neighbours: Neighbours, origins: NodeArrays = ()
    ) -> np.ndarray:
        """Put blocks at their origins; without origins, concatenate each node's epochs."""
        is_image = any(array.ndim == 2 for epoch in arrays for array in epoch.values())
        tiles, frame_count = _tile_in_sequence(arrays), self.nodes
        has_origins = all(
            origin.keys() >= epoch.keys() for origin, epoch in zip(origins, arrays, strict=False)
        )
        if is_image and any(origins) and has_origins:
            blocks = _tile_at_origins(arrays, origins)
            # Origins may be too far apart for one array.
            if math.prod(_compute_extent(blocks, 1)) <= MAX_VALUES:
                tiles, frame_count = blocks, 1
        result = create_nan_array(_compute_extent(tiles, frame_count), arrays)
        for frame, top, left, array in tiles:
            result[frame, top : top + len(array), left : left + array.shape[1]] = array
        return result[..., None] if is_image else result[:, 0]


def open_measurement_files(
    path: Path, truth: str | None, variable: str | None
) -> MeasurementSource:
    """Open a directory of node files, or one workspace."""
    source = (
        _create_source(read_workspace(path), f"{path}: ")
        if path.suffix.lower() in (".mat", ".npz") and not path.is_dir()
        else _open_directory(path)
    )
    if truth:
        source.set_truth(read_estimates(Path(truth), source.nodes, get_shapes(source), variable))
    return source


def _create_source(nodes: Sequence[dict[str, np.ndarray]], prefix: str = "") -> MeasurementSource:
    inputs = {
        node: NodeInput(tuple(arrays["shape"].tolist()), measurements=arrays)
        for node, arrays in enumerate(nodes)
    }
    description = f"{prefix}measurements of {format_count(len(nodes), 'node')}"
    return MeasurementSource(description, len(nodes), 1, [inputs])


def _open_directory(directory: Path) -> MeasurementSource:
    listing = list_node_files(directory)
    node_count, epoch_count = 1 + max(node for files in listing for node in files), len(listing)
    index, file = next(item for files in listing for item in files.items())
    offset = int(re.sub(r"\D", "", file.stem)) - index  # 1 if the file names count from 1.
    suffix = ".mat" if offset or is_matlab(file) else ".npz"
    for epoch, files in enumerate(listing):
        if len(files) < node_count:
            name = format_node_name(offset + min(set(range(len(files) + 1)) - set(files)))
            location = f"{directory}, epoch {epoch}" if epoch_count > 1 else directory
            raise InputError(
                f"{name}{suffix} is missing from {location}; number the files from {offset} "
                f"without gaps, with an empty {name}{RELAY_SUFFIX} if that node sensed nothing"
            )
    inputs = [
        {
            node: NodeInput((), file=file)
            for node, file in files.items()
            if file.suffix != RELAY_SUFFIX
        }
        for files in listing
    ]
    if not any(inputs):
        raise InputError(
            f"{directory} contains only relays; at least one node requires measurements"
        )
    description = (
        f"{directory}: measurements in {format_node_name(offset)} to "
        f"{format_node_name(node_count - 1 + offset)}, over {format_count(epoch_count, 'epoch')}"
    )
    return MeasurementSource(description, node_count, epoch_count, inputs)


def open_measurement_arrays(
    nodes: Sequence[Mapping[str, ArrayLike]], truth: ArrayLike | None
) -> MeasurementSource:
    if not nodes:
        raise InputError("there are no measurements; provide y, shape and phi for each node")
    validated = []
    for node, provided in enumerate(nodes):
        try:
            validated.append(
                validate_measurements({name: np.asarray(provided[name]) for name in provided})
            )
        except ValueError as error:  # NumPy raises it for ragged lists.
            raise InputError(f"node {node}: {error}") from None
    source = _create_source(validated)
    if truth is not None:
        source.set_truth(
            [split_by_node(Path("truth"), np.asarray(truth), len(nodes), source.get_shape(0))]
        )
    return source


def _tile_in_sequence(arrays: NodeArrays) -> list[Tile]:
    tiles, left = [], 0
    for epoch in arrays:
        tiles += [Tile(node, 0, left, np.atleast_2d(array)) for node, array in epoch.items()]
        left += max((array.shape[-1] for array in epoch.values()), default=0)
    return tiles


def _tile_at_origins(arrays: NodeArrays, origins: NodeArrays) -> list[Tile]:
    """An origin that recurs belongs to the next frame or colour channel."""
    counts: Counter[tuple[int, int]] = Counter()
    tiles = []
    corner = np.min([origin for epoch in origins for origin in epoch.values()], axis=0)
    for node_arrays, node_origins in zip(arrays, origins, strict=False):
        for node, origin in node_origins.items():
            top, left = (origin - corner).tolist()
            if node in node_arrays:
                tiles.append(Tile(counts[top, left], top, left, node_arrays[node]))
            counts[top, left] += 1
    return tiles


def _compute_extent(tiles: list[Tile], frame_count: int) -> tuple[int, ...]:
    ends = [
        (frame + 1, top + len(array), left + array.shape[1]) for frame, top, left, array in tiles
    ]
    return tuple(map(max, zip((frame_count, 1, 1), *ends, strict=True)))
