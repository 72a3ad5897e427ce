"""Load the output directory of `compare`."""

from pathlib import Path

from launch.output.result import Result, Table
from launch.output.run_directory import is_complete, load
from launch.simulation.comparison import COMPARISON_FILE
from launch.storage import read_csv


def is_comparison(directory: Path) -> bool:
    return (directory / COMPARISON_FILE).exists()


def load_comparison(directory: Path) -> tuple[Table, dict[str, Result]]:
    """Return the rows, and the results by name. A run's directory starts with its row number."""
    rows = read_csv(directory / COMPARISON_FILE, ["name", "note"])
    return rows, {
        row["name"]: load(run_directory)
        for number, row in enumerate(rows, 1)
        for run_directory in directory.glob(f"{number}-*")
        if is_complete(run_directory)
    }
