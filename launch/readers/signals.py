"""The signals that readers return: a `Recording` or an `Image`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from launch.errors import InputError
from launch.readers.validation import check_size

if TYPE_CHECKING:
    import polars as pl

COLOUR_MODES = {1: "greyscale", 2: "greyscale with alpha", 3: "colour", 4: "colour with alpha"}


@dataclass(frozen=True)
class TimeAxis:
    """The time of each row of a table."""

    name: str
    times: np.ndarray  # In `unit`, NaN where a row has no valid timestamp.
    # Times count from 1970 in UTC or in an unknown zone, or from an unknown start.
    reference: Literal["utc", "local", "relative"]
    unit: float | None = 1  # In seconds; None if it is unknown.
    is_numeric: bool = False  # Whether the file writes them as plain numbers.


@dataclass(frozen=True)
class Recording:
    title: str
    values: np.ndarray  # (channels, samples), NaN where never sensed.
    names: Sequence[str] = ()  # One for each channel, or none.
    units: Sequence[str] = ()  # One for each channel, or none.
    # The time columns of `recovered.csv` by name, with an entry for each sample.
    time: Mapping[str, np.ndarray | pl.Series] = field(default_factory=dict)
    excluded: Sequence[str] = ()  # Columns, channels and lines of the file that are not used.
    has_names: bool = False  # False if `names` are only column indices.
    sampling_period: float | None = None  # In seconds, if the file states it.
    changes: Sequence[str] = ()  # How the samples differ from the file's rows.
    is_selected: bool = False  # Whether the reader has applied `--channels`.
    # Of a table that is not yet aligned: the time and the line of each sample.
    time_axis: TimeAxis | None = None
    line_numbers: np.ndarray | Sequence[int] = ()

    @property
    def labels(self) -> Sequence[str]:
        """The name of each channel, or else its index."""
        return self.names or [str(channel) for channel in range(len(self.values))]


@dataclass(frozen=True)
class Image:
    title: str
    pixels: np.ndarray  # (frames, height, width, colour channels)
    # The pixel type and the file format in which the estimate is written.
    dtype: np.dtype
    suffix: str
    # The value of a uniform alpha channel. It is not recovered, as it would inflate the PSNR.
    alpha: float | None = None
    maximum: int | None = None  # The full scale, if it is less than that of `dtype`.
    excluded: Sequence[str] = ()

    @property
    def peak(self) -> int | None:
        """The full scale of an unsigned image of up to 16 bits."""
        has_depth = self.dtype.kind == "u" and self.dtype.itemsize <= 2
        return self.maximum or (int(np.iinfo(self.dtype).max) if has_depth else None)

    def resize(self, size: int | None) -> Image:
        """Return a copy with `size` pixels on the longer side: box filter down, bilinear up."""
        frame_count, height, width, channel_count = self.pixels.shape
        if size is None or size == max(height, width):
            return self
        if np.iscomplexobj(self.pixels):
            raise InputError("--size cannot resize complex data; omit it")
        import PIL.Image

        scale = size / max(height, width)
        height, width = max(round(height * scale), 1), max(round(width * scale), 1)
        check_size(frame_count, height, width, channel_count)
        kernel = PIL.Image.Resampling.BOX if scale < 1 else PIL.Image.Resampling.BILINEAR
        pixels = np.empty((frame_count, height, width, channel_count))
        for frame, channel in np.ndindex(frame_count, channel_count):
            original = PIL.Image.fromarray(self.pixels[frame, :, :, channel].astype(np.float32))
            pixels[frame, :, :, channel] = np.asarray(original.resize((width, height), kernel))
        return replace(self, pixels=pixels)


def stack_channels(recordings: Sequence[Recording]) -> np.ndarray:
    """Return the `values` of recordings of one length, without copying those of a single one."""
    check_size(sum(recording.values.size for recording in recordings))
    if len(recordings) == 1:
        return recordings[0].values
    return np.concat([recording.values for recording in recordings])


def to_double(values: np.ndarray) -> np.ndarray:
    """Return a C-ordered copy in double precision, real or complex."""
    return values.astype(complex if np.iscomplexobj(values) else float, order="C")
