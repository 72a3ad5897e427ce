"""Atomic writes, and the CSV and NumPy files of a run directory."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from launch.formatting import escape_formula


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` so that `path` is either complete or unchanged."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def format_csv(columns: Sequence[str], rows: Iterable[Sequence[Any] | dict[str, Any]]) -> str:
    """Return CSV text in which None is an empty cell and no string is a spreadsheet formula."""
    records = [[*map(row.get, columns)] if isinstance(row, dict) else row for row in rows]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows(zip(*map(_escape_column, zip(*records, strict=True)), strict=True))
    return stream.getvalue()


def _escape_column(cells: Sequence[Any]) -> Sequence[Any]:
    """Escape each distinct string once: a traffic table has millions of cells, but few strings."""
    escaped = {cell: escape_formula(cell) for cell in set(cells) if isinstance(cell, str)}
    return [escaped.get(cell, cell) for cell in cells] if escaped else cells


def read_csv(path: Path, text_columns: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Read a table of `format_csv`. Cells outside `text_columns` are numbers or empty."""

    def parse_cell(column: str, cell: str) -> str | float | None:
        if column in text_columns:
            return cell
        return int(cell) if cell.isdigit() else float(cell) if cell else None

    with path.open(encoding="utf-8", newline="") as stream:
        return [{k: parse_cell(k, v) for k, v in row.items()} for row in csv.DictReader(stream)]
