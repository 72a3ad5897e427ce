"""Write the recovered signals as `recovered.*`, in the format of the user's input."""

import csv
from pathlib import Path

import numpy as np

from launch.formatting import escape_formula
from launch.readers.signals import Image, Recording
from launch.sources.base import Source
from launch.sources.image_blocks import ImageSource
from launch.sources.recording_windows import RecordingSource
from protocol.requests import Arrays

FILE_STEMS = {"estimate": "recovered", "std": "recovered_std"}


def write_signals(directory: Path, source: Source, signals: Arrays) -> None:
    """Write the assembled `estimate` and `std`, where they exist."""
    for name in FILE_STEMS.keys() & signals:
        path, values = directory / FILE_STEMS[name], signals[name]
        if isinstance(source, RecordingSource):
            _write_table(path.with_suffix(".csv"), source.recording, values)
        elif isinstance(source, ImageSource):
            _write_frames(path, source.image, values, is_estimate=name == "estimate")
        else:
            np.save(path, values.squeeze() if values.ndim == 4 else values)


def _write_table(file: Path, recording: Recording, values: np.ndarray) -> None:
    units = recording.units or [""] * len(recording.labels)
    names = [
        f"{name} [{unit}]" if unit else name
        for name, unit in zip(recording.labels, units, strict=True)
    ]
    header = [escape_formula(name) for name in (*recording.time, *names)]
    # Spreadsheets recognize UTF-8 only by its byte order mark, which ASCII does not need.
    encoding = "utf-8" if "".join(header).isascii() else "utf-8-sig"
    with file.open("w", newline="", encoding=encoding) as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        for samples, *times in zip(values.T, *recording.time.values(), strict=True):
            cells = [f"{value:.12g}" if value == value else "" for value in samples.tolist()]
            writer.writerow([*(escape_formula(str(time)) for time in times), *cells])


def _write_frames(path: Path, image: Image, frames: np.ndarray, is_estimate: bool) -> None:
    """Write a file for each frame: the estimate at the image's depth, or `std` as floats."""
    if is_estimate and image.alpha is not None:
        frames = np.insert(frames, frames.shape[3], image.alpha, axis=3)
    frames = frames[..., 0] if frames.shape[3] == 1 else frames
    if image.suffix == ".npy":
        return np.save(path, frames[0] if len(frames) == 1 else frames)
    suffix, dtype = (image.suffix, image.dtype) if is_estimate else (".tif", np.dtype("float32"))
    if is_estimate and image.dtype.kind in "iu":
        limits = np.iinfo(image.dtype)
        frames = np.nan_to_num(frames).round().clip(limits.min, image.maximum or limits.max)
    endings = [f"_{index:03d}" for index in range(len(frames))] if len(frames) > 1 else [""]
    for ending, frame in zip(endings, frames, strict=True):
        _write_image(Path(f"{path}{ending}{suffix}"), frame.astype(dtype, order="C"))


def _write_image(file: Path, array: np.ndarray) -> None:
    if file.suffix == ".png":
        from imagecodecs import png_encode

        file.write_bytes(png_encode(array))
    else:
        import tifffile

        channel_count = np.atleast_3d(array).shape[2]
        tifffile.imwrite(
            file,
            array,
            photometric="rgb" if channel_count > 2 else "minisblack",
            extrasamples=["unassalpha"] if channel_count in (2, 4) else None,
        )
