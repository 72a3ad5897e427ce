"""The rows above a table's data: titles, column names and units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest
from statistics import multimode

import numpy as np
import polars as pl

from launch.errors import InputError
from launch.readers import roles
from launch.readers.tables.cells import (
    UNIT,
    CellType,
    classify_cell,
    find_proven_mark,
    parse_numbers,
)
from launch.readers.tables.column import Column
from launch.readers.tables.rows import SAMPLE_LINES, Row, get_cell

NO_NUMBERS = "it contains no rows of numbers; provide a table with a sensor in each column"
# Loggers write up to this many rows of names, units and statistics.
MAX_HEADER_ROWS = 4
# A first row this many times the data's range away from it may hold ids, even above integers.
OUTLIER_FACTOR = 10
_UNIT = re.compile(rf"[(\[].*|-?|\d+[sdn]|yr|mo|dy|hr|mn|sec|{UNIT}")
_NO_VALUES = np.empty(0)


def find_header(
    head: list[Row], markers: Collection[str], line: int | None
) -> tuple[list[Column], int, list[Row]]:
    """Return the empty columns, the index in `head` of the first data row, and the title rows.

    `markers` stand for missing values. `line` is the value of `--header`, with 0 for no header.
    """
    data = [row.cells for row in head if not row.is_comment]
    sample = data[len(data) // 2 :][-SAMPLE_LINES:]
    width = max(multimode(map(len, sample)), default=0)
    types = [_classify_column(cells, markers) for cells in zip_longest(*sample, fillvalue="")]
    # A sensor may be offline in the sample, with a word or nothing instead of its readings.
    spread = [cells for cells in data[:: 1 + len(data) // SAMPLE_LINES] if len(cells) == width]
    for index, cells in enumerate(zip(*spread, strict=True) if len(spread) > 10 else ()):
        if types[index] != "timestamp" and _classify_column(cells, markers) == "number":
            types[index] = "number"
    types = types[:width]
    if (start := _count_header_rows(head, types, markers, line)) >= len(head):
        raise InputError(NO_NUMBERS)
    filled_width = max(count_filled_cells(cells) for cells in sample if len(cells) <= width)
    name_row, unit_row = _find_names_and_units(head[:start], types, filled_width, line)
    names = [name.strip("' ") for name in name_row.cells] if name_row else []
    if len(names) == filled_width - 1:  # R's row labels have no name.
        names = ["", *names]
    units = [unit.strip("'()[]").removeprefix("-") for unit in unit_row.cells] if unit_row else []
    fields = zip_longest(names, units, types)
    columns = [
        Column(index, name or "", unit or "", cell_type or "missing", _NO_VALUES)
        for index, (name, unit, cell_type) in enumerate(fields)
    ][: max(width, count_filled_cells(names))]
    return columns, start, [row for row in head[:start] if row not in (name_row, unit_row)]


def _count_header_rows(
    head: list[Row], types: list[CellType], markers: Collection[str], line: int | None
) -> int:
    def compare_types(row: Row) -> list[bool]:
        return [
            classify_cell(cell, markers) in (column_type, "missing")
            for cell, column_type in zip(row.cells, types, strict=False)
            if cell not in ("", "-") and column_type != "string"
        ]

    count = int(bool(line))
    for index, row in enumerate(head[count:], count):
        matches = compare_types(row)
        # A block of metadata may have numbers. A blank line separates it from the table.
        is_title = 2 * len(row.cells) <= len(types) or (
            _precedes_blank_line(head, index)
            and not (all(matches) and any(compare_types(head[index + 1])))
        )
        if (
            row.is_comment
            or is_title
            or not any(matches)
            or (line is None and _has_numeric_names(head, index, types))
        ):
            count = index + 1
        elif all(matches):
            break
    return count


def _classify_column(cells: Sequence[str], missing_markers: Collection[str]) -> CellType:
    """Return the commonest type. Numbers count threefold: a damaged sensor is not a label."""
    counts = Counter(classify_cell(cell, missing_markers) for cell in cells)
    weights: dict[CellType, int] = {"missing": 0, "number": 3, "timestamp": 1, "string": 1}
    return max(weights, key=lambda cell_type: weights[cell_type] * counts[cell_type])


def count_filled_cells(cells: list[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def _precedes_blank_line(rows: list[Row], index: int) -> bool:
    """Return whether a blank line follows this row, but not the next."""
    steps = np.diff([row.line_number for row in rows[index : index + 3]])
    return len(steps) == 2 and steps[0] > 1 == steps[1]


def _has_numeric_names(rows: list[Row], index: int, types: list[CellType]) -> bool:
    """Return whether the row is a header like `time,101,102`, `0,1,2` or `512044,508317`."""
    # A sheet's table may start in any column.
    offset = next((column for column, name in enumerate(types) if name != "missing"), 0)
    cells, *below = (row.cells[offset:] or [""] for row in rows[index:][:SAMPLE_LINES])
    first, above = cells[0], rows[index - 1].cells[offset:] if index else []
    if classify_cell(first) == "string" and roles.is_column_title(first, types[offset] == "number"):
        return True
    if all(above[1:]) and len(above) == len(cells):
        return False  # The row above holds the names.
    if (types[offset] == "timestamp" and not re.search(r"\d", first)) or (
        types[offset] == "string" and not first
    ):
        return all(other[0] for other in below)
    if all(re.search(r"\d ?[^\W\d]+$", cell) for cell in cells):  # Such as 10 cm,20 cm.
        return all(other[0][-1:].isdigit() for other in below)
    return _contains_ids(cells, below, rows[index].line_number)


def _contains_ids(row: list[str], below: list[list[str]], line: int) -> bool:
    """Return whether the row is distinct integers that cannot be readings like those `below`."""
    columns = slice(classify_cell(row[0]) != "number", count_filled_cells(row))
    labels = row[columns]
    below = [cells[columns] for cells in below if len(cells) >= columns.stop]
    if len(labels) < 2 or not below:
        return False
    flat = pl.Series([cell for cells in (labels, *below) for cell in cells])
    numbers = (
        parse_numbers(flat, find_proven_mark(flat) or ".")[0].to_numpy().reshape(-1, len(labels))
    )
    ids, values = numbers[0], numbers[1:]
    if not (
        np.isfinite(ids).all() and (ids == abs(ids.round())).all() and len(set(ids)) == len(ids)
    ):
        return False
    is_plain = all(map(str.isdecimal, labels))
    is_sequence = is_plain and ids[0] <= 1 and (np.diff(ids) == 1).all()
    if is_sequence and columns.start:
        return True
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    # The distance of each id from its column's values, in multiples of their range.
    distances = np.maximum(low - ids, ids - high) / np.fmax(high - low, 1e-9) * (len(below) > 3)
    integer_fraction = np.mean(values == values.round())
    if integer_fraction < 0.3 and (
        is_sequence or np.mean(distances > (2 if is_plain else OUTLIER_FACTOR)) > 0.5
    ):
        return True
    is_improbable = is_plain and integer_fraction ** len(ids) < 1e-3 and (distances > 0.5).any()
    if is_improbable or np.mean(distances > OUTLIER_FACTOR) > 0.5 or (is_sequence and len(ids) > 2):
        raise InputError(
            f"line {line} could hold names or readings; select --header {line} or --header 0"
        )
    return False


def _find_names_and_units(
    rows: list[Row], types: list[CellType], width: int, line: int | None
) -> tuple[Row | None, Row | None]:
    sensors = [index for index, column_type in enumerate(types) if column_type == "number"]

    def get_sensor_cells(row: Row) -> list[str]:
        return [get_cell(row.cells, index).strip("'") for index in sensors]

    def contains_units(row: Row) -> bool:
        unit_count = sum(bool(_UNIT.fullmatch(cell)) for cell in get_sensor_cells(row))
        return 2 * unit_count >= len(sensors)

    def contains_names(row: Row) -> bool:
        return len(set(get_sensor_cells(row)) - {""}) == len(sensors) and not contains_units(row)

    if line is None:
        candidates = [
            row
            for row in rows[-MAX_HEADER_ROWS:]
            if width <= 2 * sum(map(bool, row.cells))
            # Rows of data may omit their last cells, but a title is no wider than they are.
            and (
                count_filled_cells(row.cells) <= len(types)
                or any(map(roles.is_key_name, row.cells[:2]))
            )
        ]
        names = candidates.pop() if candidates else None
        # A row of units, or one such as Avg,Avg, yields to the names directly above it.
        for row in reversed(candidates):
            if names and not contains_names(names) and all(get_sensor_cells(row)):
                is_adjacent = row.line_number + 1 == names.line_number
                names = row if is_adjacent and len(row.cells) == len(names.cells) else names
    else:
        names = next((row for row in rows if row.line_number == line), None)
    below = (row for row in rows if names and row.line_number > names.line_number)
    return names, next(filter(contains_units, below), None)
