"""The sensors of a table: one in each column, one in each row, or rows of (id, time, value)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from launch.errors import InputError
from launch.formatting import format_count
from launch.readers import roles
from launch.readers.selection import get_requested_names, normalize_name, select_indices
from launch.readers.settings import InputSettings
from launch.readers.signals import Recording
from launch.readers.tables.cells import classify_cell
from launch.readers.tables.column import Column
from launch.readers.tables.header import NO_NUMBERS
from launch.readers.tables.long_layout import find_long_columns, parse_long_columns, read_long_table
from launch.readers.tables.rows import READ_ERRORS
from launch.readers.tables.table import Table, read_table
from launch.readers.tables.time_columns import find_time_columns, get_time_labels, read_time_axis
from launch.readers.validation import report_read_errors


def read_table_recordings(file: Path, settings: InputSettings) -> list[Recording]:
    """Return recordings that are not yet aligned in time; of a long table, one for each sensor."""
    with report_read_errors(file, "a table", READ_ERRORS):
        table = read_table(file, settings)
        first, *others = _read_layout(table, settings)
    first = replace(first, excluded=[*first.excluded, *table.excluded])
    return [replace(recording, title=file.name) for recording in (first, *others)]


def _read_layout(table: Table, settings: InputSettings) -> list[Recording]:
    columns, layout = table.columns, settings.layout or ("long" if settings.columns else None)
    if all(column.type != "number" for column in columns):
        raise InputError(NO_NUMBERS)
    if layout == "picture":
        raise InputError("a table cannot be an image; save it as .npy or in an image format")
    if layout == "rows":
        return [_read_rows(table)]
    if layout == "long" and settings.columns:
        return read_long_table(table, parse_long_columns(columns, settings.columns))
    if settings.time_column in ((), ("none",)):
        times = [] if settings.time_column else find_time_columns(columns)
    else:
        labels = [column.label for column in columns]
        times = [columns[i] for i in select_indices("--time-column", settings.time_column, labels)]
    if layout != "columns" and (long_columns := find_long_columns(columns, times, bool(layout))):
        return read_long_table(table, long_columns)
    row_count = len(table.line_numbers)
    if not layout and len(columns) > row_count and not any(column.name for column in times):
        raise InputError(
            f"it has {format_count(row_count, 'row')} of {len(columns)} cells; "
            "select --layout rows or --layout columns, whichever holds a sensor"
        )
    return [_read_columns(table, times, settings)]


def _read_columns(table: Table, times: list[Column], settings: InputSettings) -> Recording:
    requested = get_requested_names(settings)
    has_names = any(column.name for column in table.columns)
    sensors, overrides, excluded = [], [], []
    for column in table.columns:
        reason = {"missing": "empty", "number": None}.get(column.type, "text")
        if not reason and settings.time_column != ("none",):
            # Dataframe libraries write their row index first, without a name.
            is_index = has_names and not (column.index or column.name)
            reason = roles.find_exclusion_reason(column.name, column.values, is_index)
        if not reason and column not in times:
            sensors.append(column)
        elif column.type == "number" and normalize_name(column.name) in requested:
            overrides.append(column)
        elif column not in times and (column.name or reason != "empty"):
            excluded.append(f"{column.label} ({reason})")
    # Indices in --channels count the sensors, so other columns that it names come last.
    if not (sensors := sensors + overrides):
        raise InputError(
            "it has no column of readings; name one with --channels, or use --time-column none"
        )
    time_axis, changes = read_time_axis(times), []
    if times and not time_axis:
        changes.append("rows taken in the file's order, as their time format is unknown")
    return Recording(
        "",
        table.get_readings(sensors),
        [column.name or str(index) for index, column in enumerate(sensors)],
        [column.unit for column in sensors],
        time=get_time_labels(times),
        excluded=excluded,
        has_names=has_names,
        time_axis=time_axis,
        changes=changes,
        line_numbers=table.line_numbers,
    )


def _read_rows(table: Table) -> Recording:
    first = table.columns[0]
    has_ids = (
        first.type == "string"
        or roles.is_id_name(first.name)
        or roles.is_time_name(first.name)
        or (first.values[0] in (0, 1) and roles.has_equal_steps(first.values, 1))
    )
    columns = table.columns[has_ids:]
    samples = [column for column in columns if column.type in ("number", "missing")]
    while samples and samples[-1].type == "missing" and not samples[-1].name:
        samples.pop()  # The separator at the end of each line.
    if not samples:
        raise InputError(NO_NUMBERS)
    names = pl.Series([column.name for column in samples])
    time = Column(0, "time", "", classify_cell(names[0]), np.empty(0), names)
    return Recording(
        "",
        table.get_readings(samples).T,
        first.get_strings().to_list() if has_ids else list(map(str, range(len(first.values)))),
        time={"time": names} if names[0] else {},
        excluded=[f"{c.label} (text)" for c in columns if c.type in ("string", "timestamp")],
        has_names=has_ids,
        time_axis=read_time_axis([time]) if time.type == "timestamp" else None,
        line_numbers=np.full(len(samples), table.line_numbers[0] - 1),
    )
