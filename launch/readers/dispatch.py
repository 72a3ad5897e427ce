"""Select the reader for each `--input` file, and join several files into one input."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from launch.errors import InputError
from launch.formatting import format_names
from launch.readers.array_files import (
    ARRAY_SUFFIXES,
    is_matlab,
    load_arrays,
    select_array,
    stack_cells,
)
from launch.readers.array_layout import interpret_array, move_frames_first
from launch.readers.images import IMAGE_SUFFIXES, read_image
from launch.readers.recorders import find_reader
from launch.readers.selection import mask_missing
from launch.readers.settings import InputSettings
from launch.readers.signals import COLOUR_MODES, Image, Recording, stack_channels
from launch.readers.validation import check_size


# Infinite values are reported after the selection, which may exclude them.
@np.errstate(invalid="ignore", over="ignore")
def read_signals(settings: InputSettings) -> Recording | Image:
    signals = [signal for name in settings.input for signal in _read_file(Path(name), settings)]
    images = [signal for signal in signals if isinstance(signal, Image)]
    recordings = [signal for signal in signals if isinstance(signal, Recording)]
    if images and recordings:
        raise InputError(
            f"{images[0].title} is an image and {recordings[0].title} a recording; "
            "--input requires files of one kind"
        )
    if images:
        return _join_frames(_remove_uniform_alpha(images), settings)
    return _join_channels(recordings, settings)


def _read_file(file: Path, settings: InputSettings) -> Sequence[Recording | Image]:
    suffix = file.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        array = select_array(file, load_arrays(file), settings.variable)
        if array.dtype == object:
            return [interpret_array(file.name, stack_cells(file, array), "rows")]
        array = move_frames_first(array) if is_matlab(file) else array
        return [interpret_array(file.name, array, settings.layout)]
    if suffix in IMAGE_SUFFIXES:
        return [read_image(file)]
    if read_recording := find_reader(file):
        return [read_recording(file, settings)]
    from launch.readers.tables.layouts import read_table_recordings

    return read_table_recordings(file, settings)


def _join_frames(images: Sequence[Image], settings: InputSettings) -> Image:
    if len({image.pixels.shape[1:] for image in images}) > 1:
        # Resizing would blend a marker into the adjacent pixels, so it is masked first.
        images = [
            replace(image, pixels=mask_missing(image.pixels, settings.missing)).resize(
                settings.size
            )
            for image in images
        ]
    first = images[0]
    for other in images:
        if _describe_format(other) != _describe_format(first):
            raise InputError(
                f"{first.title} is {_describe_format(first)} but {other.title} is "
                f"{_describe_format(other)}; frames require one depth, colour mode and size "
                "(--size matches those of one aspect ratio)"
            )
    check_size(sum(image.pixels.size for image in images))
    title = format_names([image.title for image in images], 4)
    excluded = [item for image in images for item in image.excluded]
    return replace(
        first,
        title=title,
        excluded=excluded,
        pixels=np.concatenate([image.pixels for image in images]),
    )


def _describe_format(image: Image) -> str:
    _, height, width, channel_count = image.pixels.shape
    depth = f"0-{image.maximum}" if image.maximum else image.dtype.name
    return f"{width}x{height} {depth} {COLOUR_MODES[channel_count]}"


def _remove_uniform_alpha(images: Sequence[Image]) -> Sequence[Image]:
    """Remove the alpha channel if it has one value throughout all `images`."""
    alpha = images[0].pixels[0, 0, 0, -1]
    if not all(
        image.pixels.shape[3] in (2, 4) and (image.pixels[..., -1] == alpha).all()
        for image in images
    ):
        return images
    first, *others = (replace(each, pixels=each.pixels[..., :-1], alpha=alpha) for each in images)
    return [replace(first, excluded=[*first.excluded, "a uniform alpha channel"]), *others]


def _join_channels(recordings: Sequence[Recording], settings: InputSettings) -> Recording:
    """Join on time if every recording has timestamps, and otherwise by sample index."""
    time_axes = [part.time_axis for part in recordings if part.time_axis]
    titles = list(dict.fromkeys(part.title for part in recordings))
    if len(time_axes) == len(recordings) and settings.align != "row":
        from launch.readers.alignment.recordings import align_recordings

        joined = align_recordings(recordings, time_axes)
    else:
        joined = _join_by_index(recordings)
    if len(recordings) == 1:
        return replace(joined, time_axis=None)
    names = [name for part in recordings for name in part.labels]
    has_names = all(part.has_names for part in recordings)
    if len(set(names)) < len(names):
        names = [
            f"{part.title.rsplit('.', 1)[0]}:{name}" for part in recordings for name in part.labels
        ]
        has_names = True
    return replace(
        joined,
        title=format_names(titles, 4),
        names=names,
        units=[unit for part in recordings for unit in part.units or [""] * len(part.values)],
        excluded=[
            f"{item} of {part.title}" if len(titles) > 1 else item
            for part in recordings
            for item in part.excluded
        ],
        has_names=has_names,
        time_axis=None,
    )


def _join_by_index(recordings: Sequence[Recording]) -> Recording:
    first = recordings[0]
    for other in recordings:
        if other.values.shape[1] != first.values.shape[1]:
            raise InputError(
                f"{first.title} has {first.values.shape[1]:,} samples but {other.title} has "
                f"{other.values.shape[1]:,}; without timestamps to join on, they require one length"
            )
    if len(periods := {part.sampling_period for part in recordings} - {None}) > 1:
        rates = format_names([f"{1 / period:g} Hz" for period in filter(None, periods)])
        raise InputError(f"the files have different sampling rates ({rates}); resample them to one")
    changes = [change for part in recordings for change in part.changes]
    return replace(first, values=stack_channels(recordings), changes=changes)
