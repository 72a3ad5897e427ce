"""Long tables, which have a row for each sensor and time."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import polars as pl

from launch.errors import InputError
from launch.formatting import format_names
from launch.readers import roles
from launch.readers.selection import normalize_name, select_indices
from launch.readers.signals import Recording
from launch.readers.tables.column import Column
from launch.readers.tables.table import Table
from launch.readers.tables.time_columns import get_time_labels, read_time_axis

# A wider table is searched for ids only in its columns of strings and those named like ids.
MAX_SEARCHED_COLUMNS = 16
MAX_SENSORS = 10_000
MIN_ROWS = 6


class LongColumns(NamedTuple):
    ids: Sequence[Column]  # Together they name the sensor.
    times: Sequence[Column]
    value: Column


def parse_long_columns(columns: list[Column], text: str) -> LongColumns:
    """Parse `--columns ID,TIME,VALUE`. There may be several TIME columns, and ID may be A+B."""
    labels, (first, _, rest) = [column.label for column in columns], text.partition(",")
    ids, others = (
        [columns[index] for index in select_indices("--columns", names, labels)]
        for names in ([first] if first in labels else first.split("+"), [rest or first])
    )
    if len(others) < 2 or set(ids) & set(others):
        raise InputError("--columns requires three different columns: ID,TIME,VALUE")
    return LongColumns(ids, others[:-1], others[-1])


def find_long_columns(
    columns: list[Column], time_columns: list[Column], is_required: bool
) -> LongColumns | None:
    """Return the columns of a long table, or None if it is not one. Raise if they are uncertain."""
    ids, times = _find_keys(columns, time_columns) if len(columns) > 2 else ((), ())
    if is_required and not ids and len(columns) == 3:
        return LongColumns(columns[:1], columns[1:2], columns[2])
    values = [
        column
        for column in (columns if ids else ())
        if column.type == "number"
        and column not in (*ids, *times, *time_columns)
        and not roles.find_exclusion_reason(column.name, column.values)
    ]
    # A column that is constant for each sensor, such as its latitude, is metadata.
    values = [c for c in values if _count_distinct(*ids, c) > _count_distinct(*ids)] or values
    if not values and not is_required:
        return None
    if len(values) == 1 and (is_required or all(map(_may_contain_ids, ids))):
        return LongColumns(ids, times, values[0])
    example = "ID,TIME,VALUE"
    if values:
        value = max(values, key=lambda column: roles.has_fractions(column.values))
        example = ",".join(["+".join(c.label for c in ids), *(c.label for c in (*times, value))])
    raise InputError(
        "it seems to have a row for each sensor and time; select its columns with "
        f"--layout long --columns {shlex.quote(example)}, or else use --layout columns"
    )


def _may_contain_ids(column: Column) -> bool:
    return column.type == "string" or roles.is_id_name(column.name)


def _hash_rows(*columns: Column) -> np.ndarray:
    cells = {str(c.index): c.values if c.strings is None else c.strings for c in columns}
    return pl.DataFrame(cells).hash_rows().to_numpy()


def _count_distinct(*columns: Column) -> int:
    hashes = np.sort(_hash_rows(*columns))  # This takes less memory than a hash table.
    return 1 + int(np.count_nonzero(hashes[1:] != hashes[:-1]))


def _find_keys(
    columns: list[Column], time_columns: list[Column]
) -> tuple[Sequence[Column], Sequence[Column]]:
    """Return id columns and time columns such that each id has a series of its own."""
    row_count, count_distinct = len(columns[0].values), cache(_count_distinct)
    candidates = [c for c in columns if _may_contain_ids(c) or len(columns) <= MAX_SEARCHED_COLUMNS]
    ids = [
        c
        for c in candidates
        if c not in time_columns
        and (_may_contain_ids(c) or not roles.has_fractions(c.values))
        and 1 < count_distinct(c) <= min(row_count / 2, MAX_SENSORS)
    ]
    if not ids or row_count < MIN_ROWS:
        return (), ()
    ids.sort(
        key=lambda c: (not roles.is_id_name(c.name), not _may_contain_ids(c), count_distinct(c))
    )
    times = [column for column in time_columns if count_distinct(column) > 1]
    time_keys = [times] if times else []
    time_keys += [
        [c] for c in candidates if not (times and c.name) or roles.may_be_time_name(c.name)
    ]
    id_keys = [*zip(ids), *combinations(list(filter(_may_contain_ids, ids))[:4], 2)]
    # Ids and times that repeat, but hardly ever together.
    for key, time_key in product(id_keys, time_keys):
        pair_count = count_distinct(*key) * count_distinct(*time_key)
        is_dense = 0.9 < pair_count / row_count < 1.5 and not set(key) & set(time_key)
        if is_dense and count_distinct(*key, *time_key) > 0.9 * row_count:
            return key, time_key
    # Sensors with timestamps of their own.
    if time_axis := read_time_axis(times):
        is_even = roles.has_equal_steps(time_axis.times, 0.8)
        is_regular = is_even and not np.ptp(np.sign(np.diff(time_axis.times)))
        for column in (c for c in ids if not roles.has_fractions(c.values)):
            # In one even series, a named column that cycles is a sensor, such as a valve's state.
            is_unnamed = not column.name and count_distinct(column) <= MAX_SEARCHED_COLUMNS
            is_candidate = _may_contain_ids(column) or not is_regular or is_unnamed
            if (roles.is_id_name(column.name) and not is_regular) or (
                is_candidate and _has_parallel_series(_hash_rows(column), time_axis.times)
            ):
                return [column], times
    return (), ()


def _has_parallel_series(ids: np.ndarray, times: np.ndarray) -> bool:
    """Return whether each id has regular steps through most of the table's time span."""
    frame = pl.DataFrame({"id": ids, "time": times}).drop_nans().sort("time")
    steps = frame.select(pl.col("time").diff().over("id")).to_series().drop_nulls().to_numpy()
    if len(steps) < 8:
        return False
    period, span = np.median(steps), np.ptp(frame["time"].to_numpy())
    covers_span = len(steps) * period > 0.6 * frame["id"].n_unique() * span
    return bool(covers_span and np.mean(abs(steps - period) < 0.3 * period) > 0.7)


def _group_rows(ids: Sequence[Column]) -> list[tuple[str, np.ndarray]]:
    """Return the name and the rows of each id, in order of number or of first appearance."""
    hashes = _hash_rows(*ids)
    order = np.argsort(hashes, kind="stable").astype(np.int32)
    if len(starts := np.flatnonzero(np.diff(hashes[order])) + 1) >= MAX_SENSORS:
        raise InputError(f"it has {len(starts) + 1:,} different ids; check --columns")
    groups = sorted(np.split(order, starts), key=lambda rows: rows[0])
    parts = (column.get_strings([rows[0] for rows in groups]) for column in ids)
    names = list(map(":".join, zip(*parts, strict=True)))
    spellings = {normalize_name(name): name for name in names}
    for name in names:
        if (other := spellings[normalize_name(name)]) != name:
            raise InputError(
                f"{name!r} and {other!r} may be one sensor; make them equal or distinct"
            )
    is_numeric = all(map(str.isdecimal, names))
    return sorted(zip(names, groups, strict=True), key=lambda pair: is_numeric and int(pair[0]))


def read_long_table(table: Table, columns: LongColumns) -> list[Recording]:
    """Return a recording of one channel for each id."""
    groups, values = _group_rows(columns.ids), table.get_readings([columns.value])
    if not (time_axis := read_time_axis(columns.times)):
        example = columns.times[0].get_strings([0])[0]
        raise InputError(f"{example!r} is not a known time format; write it like 2024-01-31 12:00")
    first, *others = (
        Recording(
            "",
            values[:, rows],
            [name],
            [columns.value.unit],
            has_names=True,
            time_axis=replace(time_axis, times=time_axis.times[rows]),
            line_numbers=table.line_numbers[rows],
        )
        for name, rows in groups
    )
    used = [*columns.ids, *columns.times, columns.value]
    first = replace(
        first,
        time={name: cells[groups[0][1]] for name, cells in get_time_labels(columns.times).items()},
        excluded=[column.label for column in table.columns if column not in used],
        changes=[f"read as a long table of {format_names([column.label for column in used])}"],
    )
    return [first, *others]
