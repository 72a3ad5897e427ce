"""The rows of one recording while they are sorted, filtered and assigned to grid slots."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from launch.errors import InputError
from launch.readers.alignment.grid import ROW_ORDER_HINT
from launch.readers.signals import Recording


@dataclass
class Series:
    recording: Recording
    rows: np.ndarray  # Indices into the recording's samples.
    times: np.ndarray  # Of those rows, in seconds or else the time axis's own unit.
    removals: Counter[str]  # The number of rows removed for each reason, shared by all series.

    def keep_rows(self, index: np.ndarray, reason: str = "") -> None:
        rows = self.rows[index]
        self.removals[reason] += len(self.rows) - len(rows)
        if not np.array_equal(rows, self.rows):  # A copy would only take memory.
            self.rows, self.times = rows, self.times[index]

    def find_readings(self) -> np.ndarray:
        """Return whether each row has a reading."""
        return ~np.isnan(self.recording.values).all(axis=0)[self.rows]

    def compare_rows(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row at `index` equals the previous row, and contradicts it."""
        previous, current = (self.recording.values[:, self.rows[i]] for i in (index - 1, index))
        is_conflict = ((previous < current) | (previous > current)).any(axis=0)
        return ~is_conflict & (np.isnan(previous) == np.isnan(current)).all(axis=0), is_conflict

    def sort_rows(self) -> int:
        """Sort by time and remove exact duplicates. Return the number of conflicting rows."""
        self.keep_rows(np.argsort(self.times, kind="stable"))
        repeats = np.flatnonzero(np.diff(self.times) == 0) + 1
        is_duplicate, is_conflict = self.compare_rows(repeats)
        self.keep_rows(np.delete(np.arange(len(self.rows)), repeats[is_duplicate]), "duplicate")
        return int(is_conflict.sum())

    def remove_event_rows(self, period: float) -> None:
        """Remove the rows that have no reading and lie between grid points."""
        if (has_reading := self.find_readings()).any():
            indices = np.where(has_reading, np.arange(len(self.rows)), has_reading.argmax())
            offsets = (self.times - self.times[np.maximum.accumulate(indices)]) / period
            is_on_grid = (abs(offsets - offsets.round()) < 0.1) & (offsets.round() != 0)
            self.keep_rows(has_reading | is_on_grid, "no reading")

    def resolve_collisions(
        self, slots: np.ndarray, residuals: np.ndarray, is_only_series: bool
    ) -> np.ndarray:
        """Return `slots` after resolving the rows of one slot that contradict each other.

        A row moves to a free adjacent slot; otherwise the one with the smallest residual is kept.
        Rows of one timestamp move only if `is_only_series`, and are otherwise an error.
        """
        index = np.flatnonzero(np.diff(slots) == 0) + 1
        index = index[self.compare_rows(index)[1]]
        is_repeat = self.times[index] == self.times[index - 1]
        padded = np.concat([slots[:1], slots, slots[-1:]])
        moves_up = (is_only_series | ~is_repeat) & (padded[index + 2] > slots[index] + 1)
        moves_down = (
            (is_only_series | ~is_repeat) & ~moves_up & (padded[index - 1] < slots[index] - 1)
        )
        slots[index[moves_up]] += 1
        slots[index[moves_down] - 1] -= 1
        remains = ~moves_up & ~moves_down
        if len(repeats := index[remains & is_repeat]):
            first, second = (self.recording.line_numbers[self.rows[repeats[0] - i]] for i in (1, 0))
            hint = ROW_ORDER_HINT if is_only_series else "or check --columns"
            raise InputError(
                f"{self.recording.title}: line {second} repeats the time of line {first} with "
                f"other readings; remove one, {hint}"
            )
        is_kept = ~np.isin(slots, slots[index[remains]])
        contested = np.flatnonzero(~is_kept)
        contested = contested[np.argsort(residuals[contested], kind="stable")]
        is_kept[contested[np.unique(slots[contested], return_index=True)[1]]] = True
        self.keep_rows(is_kept, "between grid points")
        return slots[is_kept]
