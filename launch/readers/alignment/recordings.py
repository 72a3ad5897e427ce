"""Join recordings on one time axis. A grid point without a row is a sample never sensed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from launch.errors import InputError
from launch.formatting import format_count
from launch.readers.alignment import daylight_saving, grid
from launch.readers.alignment.series import Series
from launch.readers.signals import Recording, TimeAxis, stack_channels
from launch.readers.validation import check_size


def align_recordings(recordings: Sequence[Recording], time_axes: Sequence[TimeAxis]) -> Recording:
    """Return the first recording with the `values` of all, and their time axis and changes."""
    first, time_axis = recordings[0], time_axes[0]
    removals: Counter[str] = Counter()
    series = [
        Series(
            recording,
            np.arange(len(own.times), dtype=np.int32),
            own.times if own.unit in (1, None) else own.times * (own.unit or 1),
            removals,
        )
        for recording, own in zip(recordings, time_axes, strict=True)
    ]
    for item in series:
        item.keep_rows(np.isfinite(item.times), "no timestamp")
    _require_comparable_times(series, time_axes)
    if len(series) == 1 and removals.total() > max(
        1, grid.MAX_STRAY_FRACTION * len(time_axis.times)
    ):
        return _keep_row_order(first, "many have no timestamp")
    series = _split_interleaved(series[0]) if len(series) == 1 else series
    changes = list(first.changes)
    zone = daylight_saving.find_time_zone(series) if time_axis.reference == "local" else None
    if zone:
        changes.append("a change of daylight saving time removed")
        for item in series:
            item.times = daylight_saving.convert_to_utc(item.times, zone)
    is_rising, is_falling = (
        all((sign * np.diff(item.times) >= 0).all() for item in series) for sign in (1, -1)
    )
    conflict_count = sum(item.sort_rows() for item in series)
    period = _estimate_common_period(series)
    if len(series) == 1:
        times = np.unique(series[0].times)
        if (is_rising or is_falling) and conflict_count > grid.MAX_STRAY_FRACTION * len(times):
            mean_step = time_axis.unit and float(np.ptp(times)) / (len(time_axis.times) - 1)
            return _keep_row_order(first, "several share a timestamp", mean_step or None)
        # A counter that wraps leaves a gap between its last and its first value.
        seam = (time_axis.times[0] - time_axis.times[-1]) * (time_axis.unit or 1)
        wraps_once = np.count_nonzero(np.diff(time_axis.times) < 0) == 1
        is_restarting = conflict_count or not period or (wraps_once and seam > 10 * period)
        if time_axis.reference == "relative" and not (is_rising or is_falling) and is_restarting:
            return _keep_row_order(first, "their time restarts")
    slots, period = _assign_slots(series, period)
    if not is_rising:
        changes.append("rows sorted by time")
    if any(other.title != first.title for other in recordings):
        changes.append("files joined on time")
    changes += [
        f"{format_count(count, 'row')} removed ({reason})"
        for reason, count in removals.items()
        if count
    ]
    if not period:
        changes.append("irregular timestamps taken as evenly spaced")
    elif len(series) > 1:
        changes.append(f"aligned to a period of {period:.6g}{' s' if time_axis.unit else ''}")
    result = replace(first, sampling_period=time_axis.unit and period, changes=changes)
    indices = (*slots, *(item.rows for item in series))
    if all(np.array_equal(index, np.arange(len(time_axis.times))) for index in indices):
        return replace(result, values=stack_channels(recordings))
    length = 1 + max(int(index.max(initial=0)) for index in slots)
    check_size(sum(len(item.recording.values) for item in series), length)
    time = {time_axis.name: _convert_times(_fill_times(series, slots, length), time_axis, zone)}
    absent_count = sum(length - np.count_nonzero(np.diff(index, prepend=-1)) for index in slots)
    if period and absent_count:
        changes.append(f"{format_count(int(absent_count), 'row')} absent")
    return replace(result, values=_fill_values(series, slots, length), time=time)


def _require_comparable_times(series: Sequence[Series], time_axes: Sequence[TimeAxis]) -> None:
    titles = [item.recording.title for item in series]
    kinds = {
        (time_axis.reference, time_axis.unit is None): title
        for time_axis, title in zip(time_axes, titles, strict=True)
    }
    if len(kinds) > 1:
        raise InputError(
            f"{' and '.join(kinds.values())} state time differently, such as with and without a "
            f"time zone; convert them to one form, {grid.ROW_ORDER_HINT}"
        )
    ranges = sorted((item.times.min(), item.times.max()) for item in series if len(item.times))
    if len(set(titles)) > 1 and all(end < start for (_, end), (start, _) in pairwise(ranges)):
        raise InputError(
            f"{titles[0]} and {titles[-1]} have no time in common; concatenate them if they "
            f"continue one recording, {grid.ROW_ORDER_HINT}"
        )


def _keep_row_order(recording: Recording, reason: str, period: float | None = None) -> Recording:
    change = f"rows taken in the file's order, as {reason}"
    return replace(recording, sampling_period=period, changes=[*recording.changes, change])


def _split_interleaved(series: Series) -> list[Series]:
    """Return a series for each channel if the channels alternate, each in rows of its own."""
    is_present = ~np.isnan(series.recording.values)
    if np.mean(is_present.sum(axis=0) == 1) < 0.9 or is_present.mean(axis=1).max() > 0.6:
        return [series]
    return [
        Series(
            replace(series.recording, values=values[None]),
            series.rows[mask],
            series.times[mask],
            series.removals,
        )
        for values, mask in zip(series.recording.values, is_present[:, series.rows], strict=True)
    ]


def _estimate_common_period(series: Sequence[Series]) -> float | None:
    """Return the period of the fastest regular series."""
    periods = []
    for item in series:
        # Rows without readings may be events between grid points, or grid points themselves.
        has_reading = item.find_readings()
        periods.append(grid.estimate_period(item.times[has_reading]))
        periods.append(None if has_reading.all() else grid.estimate_period(item.times))
    regular = np.array(list(filter(None, periods)))
    return float(np.median(regular[regular < 1.1 * regular.min()])) if len(regular) else None


def _assign_slots(
    series: Sequence[Series], period: float | None
) -> tuple[list[np.ndarray], float | None]:
    """Return the grid index of each series' rows, and the period unless the grid is irregular."""
    if not period and len(series) == 1:
        return [np.arange(len(series[0].rows))], None
    union = np.unique(np.concat([item.times for item in series]))
    if not period:
        steps = np.concat([np.diff(np.unique(item.times)) for item in series])
        is_shared = sum(len(item.rows) for item in series) > 0.6 * len(series) * len(union)
        if is_shared or not len(steps):
            period = grid.estimate_period(union)
        else:  # Jitter cancels in the mean of consecutive steps.
            period = float(steps[steps < 1.75 * np.median(steps)].mean())
    if period:
        start, stop = grid.find_time_range(union, period)
        for item in series:
            item.keep_rows((item.times >= start) & (item.times <= stop), "distant timestamp")
            item.remove_event_rows(period)
        slots, residuals = grid.assign_slots([item.times for item in series], period)
    else:
        slots = residuals = [np.searchsorted(union, item.times) for item in series]
    return [
        item.resolve_collisions(index, residual, is_only_series=len(series) == 1)
        for item, index, residual in zip(series, slots, residuals, strict=True)
    ], period


def _fill_values(series: Sequence[Series], slots: Sequence[np.ndarray], length: int) -> np.ndarray:
    values = np.full((sum(len(item.recording.values) for item in series), length), np.nan)
    outputs = iter(values)
    for item, index in zip(series, slots, strict=True):
        for channel in item.recording.values:
            np.fmax.at(next(outputs), index, channel[item.rows])  # Rows may complement each other.
    return values


def _fill_times(series: Sequence[Series], slots: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Return the earliest time in each slot, interpolated where a slot has no row."""
    times = np.full(length, np.nan)
    for item, index in zip(series, slots, strict=True):
        np.fmin.at(times, index, item.times)
    present, absent = np.flatnonzero(~np.isnan(times)), np.flatnonzero(np.isnan(times))
    times[absent] = np.interp(absent, present, times[present])
    return times


def _convert_times(times: np.ndarray, time_axis: TimeAxis, zone: str | None) -> pl.Series:
    """Return seconds as the file has them: as numbers, times of day, local times or instants."""
    if time_axis.is_numeric:
        numbers = pl.Series(times / (time_axis.unit or 1)).round_sig_figs(15)
        is_integer = ((numbers % 1 == 0) & (numbers.abs() < 2**63)).all()
        return numbers.cast(pl.Int64) if is_integer else numbers
    instants = daylight_saving.to_datetimes(times)
    if zone:
        return instants.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    if time_axis.reference == "utc":
        return instants.dt.replace_time_zone("UTC")
    return instants if time_axis.reference == "local" else instants.dt.time()
