"""Create the source that the input options select, on rank 0."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from launch.errors import InputError
from launch.formatting import format_count
from launch.options import format_flag
from launch.readers.array_layout import interpret_array
from launch.readers.dispatch import read_signals
from launch.readers.selection import select_image, select_recording
from launch.readers.settings import InputSettings
from launch.readers.signals import Image, Recording
from launch.sources import scenes
from launch.sources.base import Source
from launch.sources.image_blocks import ImageSource
from launch.sources.measurement_files import open_measurement_arrays, open_measurement_files
from launch.sources.recording_windows import RecordingSource

DEFAULT_NODE_COUNT = 16
_FILE_OPTIONS = {"input", "channels", "missing", "layout", "variable"}
_TABLE_OPTIONS = {"columns", "header", "time_column", "align", "separator", "decimal"}
_SPARSITY_OPTIONS = {"scene", "common_sparsity", "innovation_sparsity"}
APPLICABLE_OPTIONS = {
    "--scene blocks": {"scene", "size", "block"},
    "--scene cameras": {"scene", "size", "block"},
    **{f"--scene jsm{model}": _SPARSITY_OPTIONS | {"length"} for model in (1, 2, 3)},
    "--scene points": _SPARSITY_OPTIONS | {"size", "block"},
    "--measurements": {"measurements", "truth", "variable"},
    "an image": _FILE_OPTIONS | {"size", "block"},
    "a recording": _FILE_OPTIONS | _TABLE_OPTIONS | {"window", "start", "samples"},
}


def create_source(
    settings: InputSettings,
    *,
    nodes: int | None,
    ranks: int,
    seed: int,
    basis: str | None,
    levels: int | None,
) -> Source:
    """`nodes` is the value of `--nodes`, and `ranks` the number of processes."""
    node_count = nodes or (ranks if ranks > 1 else DEFAULT_NODE_COUNT)
    source: Source
    if settings.measurements:
        _reject_inapplicable_options(settings, "--measurements")
        source = open_measurement_files(
            Path(settings.measurements), settings.truth, settings.variable
        )
    elif settings.input:
        source = _create_signal_source(read_signals(settings), settings, node_count)
    else:
        source = _create_scene_source(settings, node_count, seed, basis or "identity", levels)
    return _validate_node_count(source, nodes, ranks)


def create_array_source(
    signals: ArrayLike,
    settings: InputSettings | None = None,
    *,
    nodes: int | None = None,
    ranks: int = 1,
) -> Source:
    """`signals` has a signal for each node: it is `(K, N)` or `(K, H, W)`."""
    settings = settings or InputSettings()
    array = np.asarray(signals)
    is_image = settings.layout == "picture"
    array = array[..., None] if array.ndim == 3 and not is_image else array
    interpreted = interpret_array("the array", array, settings.layout or "rows")
    node_count = nodes or (ranks if ranks > 1 else DEFAULT_NODE_COUNT if is_image else 1)
    return _validate_node_count(
        _create_signal_source(interpreted, settings, node_count), nodes, ranks
    )


def create_measurement_source(
    nodes: Sequence[Mapping[str, ArrayLike]], truth: ArrayLike | None = None, *, ranks: int = 1
) -> Source:
    """`nodes` holds, for each node, the arrays of a node file."""
    return _validate_node_count(open_measurement_arrays(nodes, truth), None, ranks)


def _create_scene_source(
    settings: InputSettings, node_count: int, seed: int, basis: str, levels: int | None
) -> Source:
    _reject_inapplicable_options(settings, f"--scene {settings.scene or 'blocks'}")
    match settings.scene:
        case "jsm1" | "jsm2" | "jsm3":
            recording = scenes.create_jsm(settings, node_count, seed, basis, levels)
            return RecordingSource(recording, recording.values.shape[1], basis)
        case "points":
            image = scenes.create_points(settings, node_count, seed, basis, levels)
            return ImageSource(image, node_count, settings.block or image.pixels.shape[1], basis)
        case "cameras":
            image = scenes.create_cameras(settings.size, node_count, seed)
            return ImageSource(image, node_count, settings.block)
    return ImageSource(scenes.create_photograph(settings.size), node_count, settings.block)


def _create_signal_source(
    signals: Recording | Image, settings: InputSettings, node_count: int
) -> Source:
    """`node_count` applies to a single image; otherwise each channel or frame is a node."""
    if isinstance(signals, Recording):
        _reject_inapplicable_options(settings, "a recording")
        return RecordingSource(select_recording(signals, settings), settings.window)
    _reject_inapplicable_options(settings, "an image")
    image = select_image(signals, settings)
    frame_count = len(image.pixels)
    return ImageSource(image, frame_count if frame_count > 1 else node_count, settings.block)


def _reject_inapplicable_options(settings: InputSettings, kind: str) -> None:
    for field in fields(settings):
        if (
            field.name not in APPLICABLE_OPTIONS[kind]
            and getattr(settings, field.name) != field.default
        ):
            raise InputError(f"{format_flag(field.name)} does not apply to {kind}; omit it")


def _validate_node_count(source: Source, requested: int | None, rank_count: int) -> Source:
    summary = f"{source.description}. That makes {format_count(source.nodes, 'node')}"
    if requested not in (None, source.nodes):
        raise InputError(f"{summary}, not {requested}; omit --nodes, or change the input")
    if rank_count > source.nodes:
        raise InputError(f"{summary} for {rank_count} ranks; use mpirun -n {source.nodes}")
    return source
