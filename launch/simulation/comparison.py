"""Several runs on the same measurements, tabulated with other tools' estimates."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from launch.errors import InputError, RunError, broadcast_from_root, run_on_root
from launch.output.result import Result, Table
from launch.settings import Settings
from launch.simulation.evaluation import compute_scores, compute_ssim
from launch.simulation.plan import Plan, make_plan
from launch.simulation.runner import simulate
from launch.sources.base import NodeArrays, assemble_signals, get_shapes, select_arrays
from launch.storage import format_csv, write_atomically
from protocol.transport.communicator import Communicator

COMPARED_METRICS = (
    *("nmse", "nmse_variation", "psnr", "ssim", "rmse", "max_error", "holdout_error"),
    *("support_precision", "support_recall", "iterations", "compute_seconds", "wall_seconds"),
    *("bytes_sent", "bytes_on_air", "raw_bytes", "raw_multiple", "busiest_node_bytes"),
    "messages_sent",
)
COMPARISON_FILE = "compare.csv"


def compare_runs(
    settings_by_name: Mapping[str, Settings],
    estimate_paths: Sequence[str],
    output_directory: Path | None,
    communicator: Communicator,
) -> tuple[Path, Table, dict[str, Result]]:
    """Return the directory, the table and each run's result; the last two on rank 0 only."""
    plans = {name: make_plan(settings, communicator) for name, settings in settings_by_name.items()}
    first_plan = next(iter(plans.values()))
    external_estimates = run_on_root(
        communicator, lambda: {path: _read_estimates(first_plan, path) for path in estimate_paths}
    )
    rows, results = [], {}
    origins: NodeArrays = ()  # Those of measurement files reach rank 0 only in a run's result.

    def open_directory() -> Path:
        from launch.output.run_directory import claim_directory

        return cleanup.enter_context(claim_directory(output_directory, "compare"))

    with ExitStack() as cleanup:
        directory = broadcast_from_root(communicator, open_directory)
        for number, (name, plan) in enumerate(plans.items(), 1):
            label = re.sub(r"\W+", "-", name.rpartition(":")[2])
            try:
                result = simulate(
                    plan, communicator, output_directory=directory / f"{number}-{label}"
                )
            except RunError as error:
                rows.append(_create_row(name, {}, str(error)))
                continue
            if result:
                results[name] = result
                origins = origins if any(origins) else select_arrays(result.nodes, "origin")
                rows.append(_create_row(name, result.summary, _create_note(result.summary)))
        for path, estimates in (external_estimates or {}).items():
            rows.append(_score_estimates(first_plan, path, estimates, origins))
        table = format_csv(["name", *COMPARED_METRICS, "note"], rows)
        run_on_root(communicator, lambda: write_atomically(directory / COMPARISON_FILE, table))
    return directory, rows, results


def _create_row(name: str, metrics: Mapping[str, Any], note: str) -> dict[str, Any]:
    return {"name": name, **{key: metrics.get(key) for key in COMPARED_METRICS}, "note": note}


def _create_note(summary: Mapping[str, Any]) -> str:
    if summary["stop_reason"] == "no-fusion-centre":
        return "the fusion centre crashed or was unreachable"
    return "; ".join(summary["warnings"])


def _read_estimates(plan: Plan, path: str) -> NodeArrays:
    from launch.readers.estimates import read_estimates

    if not any(map(plan.get_truths, range(plan.epochs))):
        raise InputError(
            "--estimates needs --truth: the other tool has used every measurement, "
            "so there is no holdout to score it on"
        )
    return read_estimates(Path(path), plan.source.nodes, get_shapes(plan.source))


def _score_estimates(
    plan: Plan, path: str, estimates: NodeArrays, origins: NodeArrays
) -> dict[str, Any]:
    from launch.simulation.support import compute_support_scores

    source, truths = plan.source, list(map(plan.get_truths, range(plan.epochs)))
    missing_count = sum(len(t.keys() - e.keys()) for t, e in zip(truths, estimates, strict=True))
    note = f"scored without its {missing_count} missing estimates" if missing_count else ""
    node_arrays = {"truth": truths, "estimate": estimates}
    signals = assemble_signals(source, node_arrays, plan.network.neighbours, origins)
    scores = compute_scores(truths, estimates, peak=source.peak)
    scores |= compute_support_scores(truths, estimates, plan.settings.method)
    return _create_row(path, scores | {"ssim": compute_ssim(signals, source.peak)}, note)
