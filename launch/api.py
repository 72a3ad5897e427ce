"""The Python API: arrays in, a `Result` out, in one process or on every rank under `mpirun`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from launch.errors import (
    InputError,
    RunError,
    abort_on_exception,
    broadcast_from_root,
    run_on_all_ranks,
)
from launch.output.result import Result
from launch.plugins import REGISTRIES, get_plugin_name
from launch.settings import Settings, make_settings
from launch.simulation.plan import create_source_from_settings, make_plan
from launch.simulation.runner import simulate
from launch.sources.base import Source
from protocol.transport.launcher import create_communicator

__all__ = ["InputError", "Result", "RunError", "load", "run"]


def run(
    signals: ArrayLike | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    **options: Any,
) -> Result:
    """Run the network. Under `mpirun` every rank calls this, and rank 0's arrays are used.

    Args:
        signals: A `(K, N)` or `(K, H, W)` array for the simulator to measure.
        out: The run directory. Nothing is written without it.
        resume: Whether to continue the run in `out`.
        **options: The command line's options, with underscores. `measurements` may be a list with
            the arrays of each node's measurement file, and `truth` then an array. `param` may be
            a dict. `method`, `sensing`, `prior`, `consensus` and `link_model` may be objects.

    Raises:
        InputError: An option or the input is invalid.
        RunError: The method diverged.
    """
    communicator = create_communicator()
    plugins = {
        option: options[option]
        for option in REGISTRIES
        if not isinstance(options.get(option), str | os.PathLike | None)
    }
    options |= {option: get_plugin_name(plugin) for option, plugin in plugins.items()}
    measurements: Sequence[Mapping[str, ArrayLike]] | None = None
    if isinstance(options.get("measurements"), list | tuple):
        measurements, truth = options.pop("measurements"), options.pop("truth", None)

    def create_source(settings: Settings, rank_count: int) -> Source:
        from launch.sources.factory import create_array_source, create_measurement_source

        is_named = bool(settings.input.scene or settings.input.input or settings.input.measurements)
        if [is_named, signals is not None, measurements is not None].count(True) > 1:
            raise InputError("provide only one of signals, scene, input and measurements")
        if measurements is not None:
            return create_measurement_source(measurements, truth, ranks=rank_count)
        if signals is not None:
            node_count = settings.sensing.nodes
            return create_array_source(signals, settings.input, nodes=node_count, ranks=rank_count)
        return create_source_from_settings(settings, rank_count)

    def read_stored_options() -> dict[str, Any]:
        from launch.output.run_directory import read_resolved_options

        return read_resolved_options(Path(out)) if out else {}

    # The matrices are small and ranks share cores, so more BLAS threads would be slower.
    with abort_on_exception(communicator), threadpool_limits(1):
        if resume:
            options = broadcast_from_root(communicator, read_stored_options) | options
        settings = run_on_all_ranks(communicator, lambda: make_settings(options))
        plan = make_plan(settings, communicator, create_source, plugins)
        directory = None if out is None else Path(out)
        result = simulate(plan, communicator, output_directory=directory, resume=resume)
        return cast(Result, communicator.broadcast(result))


def load(folder: str | Path) -> Result:
    """Open the directory of a finished run."""
    from launch.output import run_directory  # Its libraries are otherwise loaded by rank 0 only.

    return run_directory.load(folder)
