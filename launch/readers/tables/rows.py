"""Rows of strings from delimited text, which may be compressed, or from a workbook."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from launch.errors import InputError
from launch.formatting import format_names
from launch.readers.settings import InputSettings
from launch.readers.tables.cells import classify_cell
from launch.text_encoding import detect_encoding

MAX_TABLE_BYTES = 100_000_000
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
READ_ERRORS = (
    csv.Error,
    UnicodeError,
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    KeyError,
    SyntaxError,
)
# The first lines decide the dialect and the header. Their last `SAMPLE_LINES` stand for the data.
HEAD_LINES = 1000
SAMPLE_LINES = 50
# A comment, unless it is a column named # or a spreadsheet error; or a Markdown code fence.
_COMMENT = re.compile(r"#(?![,;\t|]|N/A|NV|[A-Z/0]+!)|%(?![,;\t|])|```")


class Row(NamedTuple):
    line_number: int
    cells: list[str]
    is_comment: bool = False
    is_terminated: bool = True


def read_rows(
    file: Path, settings: InputSettings, min_columns: int = 1, line_end: str | None = None
) -> tuple[Iterator[Row], str]:
    """Return the rows that are not blank, from line `--header` on, and the separator.

    Text from a match of the pattern `line_end` to the end of its line is ignored.
    """
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        rows, separator = _read_workbook(file, settings.variable), ","
    else:
        lines = (re.split(line_end, line)[0] if line_end else line for line in read_lines(file))
        head = list(islice(lines, HEAD_LINES + (settings.header or 0)))
        separator = SEPARATORS[
            settings.separator or _detect_separator(head, settings.decimal, min_columns)
        ]
        rows = _split_lines(chain(head, lines), separator)
    # A lone "" is how a table of one column writes an empty cell.
    return (
        row
        for row in rows
        if row.line_number >= (settings.header or 1) and (any(row.cells) or row.cells == [""])
    ), separator


def get_cell(cells: list[str], index: int) -> str:
    """Return `cells[index]`, or an empty string if the row is shorter."""
    return cells[index] if index < len(cells) else ""


def check_table_size(byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise InputError(
            f"a table is limited to {MAX_TABLE_BYTES // 10**6} MB, expanded; save it as .npy"
        )


def read_lines(file: Path) -> Iterator[str]:
    """Yield the decoded lines of a text file of at most `MAX_TABLE_BYTES`, after decompression."""
    open_file = DECOMPRESSORS.get(file.suffix.lower(), open)
    with open_file(file, "rb") as stream:
        encoding = detect_encoding(stream.read(MAX_TABLE_BYTES + 1))
        check_table_size(stream.tell())
    if not encoding:
        raise InputError(
            "unknown binary format; the formats are images, EDF, BDF, WFDB (.hea), EEGLAB (.set), "
            "WAV, NumPy, MATLAB, .xlsx and text"
        )
    with open_file(file, "rt", encoding=encoding) as stream:
        # Loggers leave NUL padding on a loss of power.
        yield from (line.replace("\0", "") for line in stream)


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    is_comment, is_terminated = False, True

    def clean_lines() -> Iterator[str]:
        nonlocal is_comment, is_terminated
        for line in lines:
            is_comment, is_terminated = bool(_COMMENT.match(line)), line.endswith("\n")
            if is_comment:  # It may hold the header, as NumPy writes it, or an unpaired quote.
                line = line.lstrip("#%` ").replace('"', "" if line.count('"') % 2 else '"')
            line = line.replace(" -> ", separator)  # After a serial monitor's time, or in an edge.
            yield " ".join(line.split()) if separator == " " or line.isspace() else line

    # `polars.read_csv` rejects a stray quote, as in `Soil 2"`, and needs 2 kB for each column.
    reader = csv.reader(clean_lines(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield Row(reader.line_num, list(map(str.strip, cells)), is_comment, is_terminated)


def _detect_separator(head: list[str], decimal: str | None, min_columns: int) -> str:
    """Return the name of the separator that is in most lines and yields the most typed data."""
    lines = [line.strip(" \n") for line in head if line.strip() and not _COMMENT.match(line)]
    sample = [line[:2000] for line in lines[len(lines) // 2 :][-SAMPLE_LINES:]]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample]

    def count_typed_characters(name: str) -> int:
        cells = (cell for row in _split_lines(sample, SEPARATORS[name]) for cell in row.cells)
        types = ((cell, classify_cell(cell)) for cell in cells if not re.search(r"[;|\t]", cell))
        return sum(len(cell) for cell, cell_type in types if cell_type == "number")

    candidates = [
        name
        for name, separator in SEPARATORS.items()
        if name != "space" and 3 * sum(separator in line for line in unquoted) > len(sample)
    ]
    name = max(candidates, key=count_typed_characters, default="space")
    if name != "comma" or decimal == "point" or not all(map(_has_only_decimal_commas, unquoted)):
        return name
    if any(re.search(r",\d+\s|\s-?\d+,", line) for line in unquoted):
        names = lines[: -len(sample)]
        return name if any(re.search(r"[^\W\d],\S", line) for line in names) else "space"
    return "tab" if min_columns == 1 and (decimal or _is_one_column(lines)) else name


def _has_only_decimal_commas(line: str) -> bool:
    words = (word for word in line.split() if "," in word)
    return all(re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", word) for word in words)


def _is_one_column(lines: list[str]) -> bool:
    """Return whether lines like 21,75 are one number each, or raise if they may be one or two."""
    if names := [line for line in lines if re.search(r"[^\d\s,eE+-]", line)]:
        return not any("," in line for line in names[-1:] + names[:1])
    fractions = [line.partition(",")[2] for line in lines]
    if any(digits.startswith("-") for digits in fractions):
        return False
    # Programs write a fixed number of decimals or of significant digits, or omit trailing zeros.
    if (
        len(set(map(len, fractions))) == 1
        or len({len(line.lstrip("-0,")) for line in lines}) == 1
        or not any(re.search(r"\d0$", digits) for digits in fractions)
        or any(re.search(r"^0\d|[eE]|^$", digits) for digits in fractions)
    ):
        raise InputError(
            f"the commas in lines like {lines[-1]!r} could be decimal marks or separators; "
            "select --decimal comma for one column, or --decimal point for two"
        )
    return False


def _read_workbook(file: Path, sheet_name: str | None) -> Iterator[Row]:
    """Yield the rows of the sheet `sheet_name`, or of the only sheet that has rows of data."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        check_table_size(sum(member.file_size for member in archive.infolist()))
    workbook = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)

    def read_sheet(name: str) -> Iterator[Row]:
        workbook[name].reset_dimensions()  # Some writers store a wrong range.
        for line_number, values in enumerate(workbook[name].values, 1):
            yield Row(
                line_number, ["" if value is None else str(value).strip() for value in values]
            )

    def count_numeric_rows(name: str) -> int:
        rows = islice(read_sheet(name), HEAD_LINES)
        return sum("number" in map(classify_cell, row.cells) for row in rows)

    names = [sheet.title for sheet in workbook.worksheets]
    if sheet_name is None and len(names) > 1:
        counts = list(map(count_numeric_rows, names))
        # A sheet of notes has few numbers beside a sheet of data.
        names = [
            name for name, count in zip(names, counts, strict=True) if 4 * count >= max(counts)
        ]
    if sheet_name not in names and (sheet_name or len(names) > 1):
        raise InputError(
            f"it has the sheets {format_names(names)}; select one, as in --variable {names[0]!r}"
        )
    yield from read_sheet(sheet_name or names[0])
