"""Store a run epoch by epoch, so that `--resume` can continue it."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from launch.errors import InputError
from launch.output.result import EpochResult, Result
from launch.output.run_directory import (
    CONFIG_FILE,
    PROGRESS_DIRECTORY,
    check_run_directory,
    create_run_directory,
    get_nodes_directory,
    is_complete,
    load,
    lock_directory,
    read_json,
    read_node_files,
    write_config,
    write_result,
)
from launch.output.signal_writers import write_signals
from launch.readers.measurements import format_epoch_name, format_node_name
from launch.settings import Settings
from launch.sources.base import Source
from launch.storage import read_arrays, write_arrays, write_atomically

DIGEST_FILE = "input.sha256"
INPUT_CHANGED = (
    "the input has changed since {} was started, in its data, its graph, or a plug-in's code "
    "or the variables that it reads; restore it, or choose another --out"
)


class CheckpointStore:
    """Rank 0's access to the run directory. If `directory` is None, `open` creates one."""

    def __init__(
        self, directory: Path | None, settings: Settings, epoch_count: int, resume: bool
    ) -> None:
        self._requested_directory, self._settings = directory, settings
        self._epoch_count, self._resume = epoch_count, resume
        self.input_digest = ""
        if directory:
            check_run_directory(directory, settings, resume)

    @cached_property
    def _directory(self) -> Path:
        return self._requested_directory or create_run_directory(self._settings.network.mode)

    def lacks_digest(self) -> bool:
        """Return whether the directory has a run in format 1, which stored no input digest."""
        directory = self._directory
        return (directory / CONFIG_FILE).exists() and not (directory / DIGEST_FILE).exists()

    def load_result(self) -> Result | None:
        """Return the run if it is finished. Raise `InputError` if its input was another."""
        if not self._requested_directory:
            return None
        path = self._directory / DIGEST_FILE
        if path.exists() and path.read_text().strip() != self.input_digest:
            raise InputError(INPUT_CHANGED.format(self._directory))
        return load(self._directory) if is_complete(self._directory) else None

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock the directory for writing, and record the settings and the input digest."""
        with lock_directory(self._directory):
            # Another run may have written to the directory since the checks without the lock.
            check_run_directory(self._directory, self._settings, self._resume)
            if self.load_result():
                raise InputError(f"another run has just finished in {self._directory}")
            write_config(self._directory, self._settings)
            write_atomically(self._directory / DIGEST_FILE, self.input_digest + "\n")
            (self._directory / PROGRESS_DIRECTORY).mkdir(exist_ok=True)
            yield

    def save_epoch(self, epoch: int, result: EpochResult) -> None:
        """Write the progress file last: an epoch without one is run again."""
        nodes_directory = get_nodes_directory(self._directory, epoch, self._epoch_count)
        nodes_directory.mkdir(parents=True, exist_ok=True)
        for node, arrays in result.arrays.items():
            write_arrays(nodes_directory / f"{format_node_name(node)}.npz", arrays)
        states = {
            f"{node}/{name}": array
            for node, state in result.states.items()
            for name, array in state.items()
        }
        write_arrays(self._get_state_path(epoch), states)
        fields: dict[str, object] = vars(result) | {"arrays": {}, "states": {}}
        write_atomically(self._get_progress_path(epoch), json.dumps(fields))
        self._get_state_path(epoch - 1).unlink(missing_ok=True)

    def load_epoch(self, epoch: int) -> EpochResult | None:
        if not self._get_progress_path(epoch).exists():
            return None
        result = read_json(self._get_progress_path(epoch), EpochResult)
        result.arrays = read_node_files(
            get_nodes_directory(self._directory, epoch, self._epoch_count)
        )
        # Only the last checkpoint has a state file, and none of format 1 has.
        if self._get_state_path(epoch).exists():
            states = defaultdict[int, dict[str, np.ndarray]](dict)
            for key, array in read_arrays(self._get_state_path(epoch)).items():
                node, _, name = key.partition("/")
                states[int(node)][name] = array
            result.states = dict(states)
        return result

    def save_result(self, result: Result, source: Source) -> None:
        write_signals(self._directory, source, result.signals)
        write_result(self._directory, result)
        shutil.rmtree(self._directory / PROGRESS_DIRECTORY)
        result.directory = self._directory

    def _get_progress_path(self, epoch: int) -> Path:
        return self._directory / PROGRESS_DIRECTORY / f"{format_epoch_name(epoch)}.json"

    def _get_state_path(self, epoch: int) -> Path:
        return self._get_progress_path(epoch).with_suffix(".state.npz")
