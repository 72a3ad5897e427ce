"""Which columns of a table state time, and the time of each row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from launch.readers import roles
from launch.readers.signals import TimeAxis
from launch.readers.tables.column import Column
from launch.readers.tables.timestamps import COMPACT_DATE, parse_timestamps

DAY = 86400
UNIT_SECONDS = {
    "ns|nanos": 1e-9, "[uµμ]s|micros": 1e-6, "ms|msec|millis|milliseconds": 1e-3,
    "s|secs?|seconds?": 1, "min|minutes": 60, "h|hr|hours": 3600, "d|days|datenum|m?jd": DAY,
}  # fmt: skip
UNIX_RANGE = (9e8, 2.2e9)  # Seconds, from 1998 to 2039.
SPREADSHEET_RANGE = (20_000, 80_000)  # Days from 1900.
# The fields of a timestamp in columns of their own: their names, and the field that each requires.
FIELDS = {
    "year": ("year|yr|yy|yyyy|jahr|año|ano|anno|année", None),
    "month": ("month|mo|mon|mm|monat|m[eê]s|mese|mois", "year"),
    "day": ("day|dy|dd|tag|doy|day of year|d[ií]a|giorno|jour", "year"),
    "hour": ("hour|hr|hh|stunde|hhmm|time|h?ora|heure", "day"),
    "minute": ("minute|min|mn|mm|minuto", "hour"),
    "second": ("second|sec|ss", "minute"),
}


def find_time_columns(columns: list[Column]) -> list[Column]:
    """Return the columns that state time, or else a counter of the rows."""
    times = [column for column in columns if _is_time(column, is_only_column=len(columns) == 1)]
    times += _find_fields(columns, has_date=bool(times)).values()
    counters = filter(_is_counter, columns if len(columns) > 1 else ())
    return [column for column in columns if column in times] or list(islice(counters, 1))


def _is_time(column: Column, is_only_column: bool) -> bool:
    name, values = column.name, column.values
    if column.type == "timestamp" or (column.type != "missing" and roles.is_time_name(name)):
        return True
    is_named = roles.may_be_time_name(name)
    if column.type != "number" or is_only_column or not (is_named or values[0] > 1e7):
        return False
    if not (steps := np.diff(values[~np.isnan(values)])).any():
        return False
    is_rising = bool(np.mean(steps >= 0) > 0.9)
    if _is_compact_date(column):
        return is_named or is_rising
    if _find_unix_unit(values):
        is_even = roles.has_equal_steps(values, 0.5)
        return is_named or (is_rising and sum((column.index == 0, not name, is_even)) >= 2)
    # T is a temperature more often than a time, and a temperature may well keep rising.
    is_first = column.index == 0 and name not in ("T", "Ts") and bool((steps >= 0).all())
    return is_named and (
        is_first or roles.has_equal_steps(values, 0.8) or _is_shuffled_range(values)
    )


def _is_counter(column: Column) -> bool:
    values, is_first = column.values, column.index == 0 and "count" not in column.name.casefold()
    if column.type != "number" or not (
        roles.is_counter_name(column.name) or (is_first and not column.name)
    ):
        return False
    steps = np.diff(values)
    # Rising times may have many gaps, but values that often fall are a sawtooth signal.
    is_even = roles.has_equal_steps(values, 0.95 if (steps < 0).any() else 0.8)
    if column.name:
        return bool((is_even or is_first) and (steps > 0).all()) or _is_shuffled_range(values)
    # Rounded times, such as 0.004, 0.008, 0.012, 0.016, 0.020, 0.023, stay near a line.
    line, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    is_linear = len(values) >= roles.MIN_COUNTER_ROWS and (abs(values - line) < step / 4).all()
    return is_even or bool(is_linear)


def _is_shuffled_range(values: np.ndarray) -> bool:
    """Return whether the values, in any order and with few repeats, are evenly spaced."""
    distinct = np.unique(values)
    is_distinct = len(distinct) >= max(roles.MIN_COUNTER_ROWS, 0.75 * len(values))
    return is_distinct and roles.has_equal_steps(distinct, 0.9)


def _find_fields(columns: Sequence[Column], has_date: bool) -> dict[str, Column]:
    """Return the integer columns that hold the fields of a timestamp, by field."""
    fields: dict[str, Column] = {}
    for field, (pattern, required) in FIELDS.items():
        for column in columns:
            if (
                (required in (None, *fields) or (has_date and required == "day"))
                and re.fullmatch(pattern, roles.split_words(column.name))
                and column.type == "number"
                and column not in fields.values()
                and np.nanmax(column.values) <= 2400
                and (field == "second" or not roles.has_fractions(column.values))
            ):
                fields.setdefault(field, column)
    return fields


def _matches_pattern(column: Column, pattern: str) -> bool:
    return column.get_strings().replace("", None).str.contains(pattern).all()


def _is_compact_date(column: Column) -> bool:
    """Return whether the column is written like 20240131 or 202401311200."""
    return np.nanmin(column.values) > 1e7 and _matches_pattern(column, COMPACT_DATE)


def _find_unix_unit(values: np.ndarray) -> float | None:
    median = np.nanmedian(values)
    units = (1, 1e-3, 1e-6, 1e-9)
    return next((unit for unit in units if UNIX_RANGE[0] < median * unit < UNIX_RANGE[1]), None)


def get_time_labels(columns: Sequence[Column]) -> dict[str, pl.Series]:
    """Return time columns as typed, but with a decimal point, by their output names."""
    labels: dict[str, pl.Series] = {}
    for column in columns:
        name = (column.name or "time") + (f" [{column.unit}]" if column.unit else "")
        is_localized = column.type == "number" and column.get_strings().str.contains(r"[,\s]").any()
        strings = (replace(column, strings=None) if is_localized else column).get_strings()
        labels[f"{name} {len(labels) + 1}" if name in labels else name] = strings
    return labels


def read_time_axis(columns: Sequence[Column]) -> TimeAxis | None:
    """Return the time of each row, or None if `columns` cannot be parsed.

    The first column with both a date and a time of day is used. Otherwise those two are combined
    from separate columns, or else the column with the most distinct times is used.
    """
    date, time_of_day, time_axes = None, None, []
    for column in (column for column in columns if column.type != "missing"):
        if column.type == "number" and not (
            _is_compact_date(column) or (date and _matches_pattern(column, r"^\d\d\.[0-5]\d$"))
        ):
            time_axes.append(_read_numeric_axis(column))
            continue
        days, seconds, is_utc = parse_timestamps(column.get_strings())
        time_axis = TimeAxis(column.name or "time", seconds, "utc" if is_utc else "local")
        # A workbook stores a date as its midnight.
        if np.mean(np.isnan(seconds)) >= 0.5 or not (is_utc or np.nanmax(seconds)):
            date = date or (None if np.isnan(days).all() else replace(time_axis, times=days))
        elif np.mean(np.isnan(days)) >= 0.5:
            time_of_day = time_of_day or time_axis
        elif len(columns) == 1 or any(np.nanmax(x) > np.nanmin(x) for x in (seconds, days)):
            days += np.nan_to_num(seconds, copy=False)  # A date alone stands for midnight.
            return replace(time_axis, times=days)
    fields = {name: c.values.astype(float) for name, c in _find_fields(columns, bool(date)).items()}
    if "year" in fields and fields.keys() & {"month", "day"}:
        date = date or TimeAxis("date", _combine_date(fields), "local")
    if date and "hour" in fields and not time_of_day:
        hour, minute = fields["hour"], fields.get("minute", 0)
        hour, minute = divmod(hour, 100) if np.nanmax(hour) > 24 else (hour, minute)
        time_of_day = TimeAxis("time", hour * 3600 + minute * 60 + fields.get("second", 0), "local")
    if date and time_of_day:
        # A spreadsheet may state the date only in the first row of each day.
        days = pl.Series(date.times, nan_to_null=True).forward_fill().to_numpy()
        return TimeAxis(
            f"{date.name} {time_of_day.name}", days + time_of_day.times, time_of_day.reference
        )
    if time_of_day:
        times, is_valid = time_of_day.times, ~np.isnan(time_of_day.times)
        times[is_valid] = np.unwrap(times[is_valid], period=DAY)  # Across midnight.
        time_axes.append(replace(time_of_day, reference="relative"))
    time_axes = [date, *time_axes] if date else time_axes
    return max(time_axes, key=lambda time_axis: len(np.unique(time_axis.times)), default=None)


def _combine_date(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Return seconds from 1970. Without a month, the day counts from the start of the year."""
    year = np.where(fields["year"] < 100, (fields["year"] + 30) % 100 + 1970, fields["year"])
    months = ((year - 1970) * 12 + fields.get("month", 1) - 1).astype("M8[M]")
    days = (months - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return (days + fields.get("day", 1) - 1) * DAY


def _read_numeric_axis(column: Column) -> TimeAxis:
    name, values = column.name or "time", np.asarray(column.values, float)
    if unit := _find_unix_unit(values):
        return TimeAxis(name, values, "utc", unit, is_numeric=True)
    units = [
        seconds
        for word in re.findall(r"[^\W_]+", f"{name} {column.unit}".casefold())
        for pattern, seconds in UNIT_SECONDS.items()
        if re.fullmatch(pattern, word)
    ]
    is_serial_date = SPREADSHEET_RANGE[0] < np.nanmedian(values) < SPREADSHEET_RANGE[1]
    if is_serial_date and "date" in name.casefold():
        units.append(DAY)
    return TimeAxis(name, values, "relative", units[-1] if units else None, is_numeric=True)
