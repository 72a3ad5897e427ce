"""The options that select and divide a run's input."""

from dataclasses import dataclass
from typing import Annotated, Literal

from launch.errors import InputError
from launch.options import format_flag

POSITIVE_OPTIONS = ("size", "block", "window", "samples", "length")
NON_NEGATIVE_OPTIONS = ("start", "header", "common_sparsity", "innovation_sparsity")


@dataclass(frozen=True)
class InputSettings:
    scene: Annotated[
        Literal["blocks", "cameras", "jsm1", "jsm2", "jsm3", "points"] | None,
        "built-in signals (default: blocks)",
    ] = None
    input: Annotated[
        tuple[str, ...], "images, recordings or tables to measure and recover", "path"
    ] = ()
    measurements: Annotated[
        str | None,
        "a directory of node_000.npz or node_000.mat, ..., or one MATLAB workspace",
        "path",
    ] = None
    truth: Annotated[str | None, "signals to score --measurements against", "path"] = None
    size: Annotated[int | None, "resize images to this many pixels on the longer side"] = None
    block: Annotated[int | None, "side of a node's block of an image (default: 32)"] = None
    channels: Annotated[
        tuple[str, ...], "channels or frames by name or index from 0, such as Fp1,Fp2 or 0-9"
    ] = ()
    window: Annotated[int | None, "samples of a recording in one epoch (default: 512)"] = None
    start: Annotated[int, "first sample of a recording to use, from 0"] = 0
    samples: Annotated[int | None, "how many samples of a recording to use (default: all)"] = None
    missing: Annotated[tuple[str, ...], "a value that marks a sample as never sensed"] = ()
    layout: Annotated[
        Literal["columns", "rows", "long", "picture"] | None,
        "a table or array has a sensor in each column, one in each row, "
        "lines of (id, time, value), or pixels",
    ] = None
    columns: Annotated[str | None, "a long table's ID,TIME,VALUE, by name or index"] = None
    header: Annotated[int | None, "the line of a table's names, 0 for none (default: detected)"] = (
        None
    )
    time_column: Annotated[
        tuple[str, ...], "a table's time columns by name or index, or none (default: detected)"
    ] = ()
    align: Annotated[
        Literal["time", "row"] | None,
        "index a table's samples by their timestamps, or by its rows (default: time)",
    ] = None
    separator: Annotated[
        Literal["comma", "semicolon", "tab", "space", "bar"] | None,
        "what separates a table's cells (default: detected)",
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, "a table's decimal mark, where 1,234 could be either"
    ] = None
    variable: Annotated[
        str | None, "the array of a .npz or .mat file, or the sheet of a workbook"
    ] = None
    length: Annotated[int | None, "samples in each signal of a jsm scene (default: 256)"] = None
    common_sparsity: Annotated[
        int | None,
        "non-zeros that all nodes share (default: 12% of jsm1 and jsm2, all of jsm3, 7 in points)",
    ] = None
    innovation_sparsity: Annotated[
        int | None,
        "non-zeros of each node's own (default: 1.5% of jsm1 and jsm3, 0 in jsm2, 3 in points)",
    ] = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.scene, self.input, self.measurements))) > 1:
            raise InputError("provide only one of --scene, --input and --measurements")
        if self.truth and not self.measurements:
            raise InputError("--truth requires --measurements; a scene or --input is its own truth")
        for minimum, names in ((1, POSITIVE_OPTIONS), (0, NON_NEGATIVE_OPTIONS)):
            for name in names:
                if (value := getattr(self, name)) is not None and value < minimum:
                    raise InputError(f"{format_flag(name)} must be at least {minimum}, not {value}")
