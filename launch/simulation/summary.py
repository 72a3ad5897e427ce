"""Join a run's epochs into its `Result`."""

import math
import platform
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from launch.formatting import format_names
from launch.output.result import FORMAT, EpochResult, Result, Table
from launch.output.traffic_totals import compute_traffic_totals
from launch.simulation.accounting import add_time_and_energy
from launch.simulation.evaluation import (
    compute_mean,
    compute_node_errors,
    compute_scores,
    compute_ssim,
)
from launch.simulation.plan import Plan
from launch.simulation.support import compute_support_scores
from launch.sources.base import NodeArrays, assemble_signals, select_arrays
from protocol.messages import IDLE
from protocol.requests import Arrays
from protocol.runtime.job import StopReason
from protocol.transport.communicator import assign_ranks

PACKAGES = ("dcsnet", "numpy", "scipy", "PyWavelets", "mpi4py", "networkx")
# The self-check warns above this variance of a node's standardised residuals, which should be 1.
MAX_CALIBRATION = 4
SUMMED_NODE_COLUMNS = ("iterations", "compute_seconds", "waiting_seconds")


def summarise_run(
    plan: Plan,
    epochs: Sequence[EpochResult],
    truths: NodeArrays,
    raw_bytes: int,
    rank_count: int,
    wall_seconds: float,
) -> Result:
    arrays = [epoch.arrays for epoch in epochs]
    estimates, stds, origins = (select_arrays(arrays, key) for key in ("estimate", "std", "origin"))
    traffic = [row for epoch in epochs for row in epoch.traffic]
    radio = [row for epoch in epochs for row in epoch.radio]
    payload_rows = [row for row in traffic if row.kind != IDLE]
    history = _join_histories(epochs)
    placement = assign_ranks(plan.network.size, rank_count)
    node_table = _build_node_table(epochs, placement, compute_node_errors(truths, estimates))
    bytes_by_kind: Counter[str] = Counter()
    for row in payload_rows:
        bytes_by_kind[row.kind] += row.bytes
    crashes = plan.settings.network.crashes
    node_arrays = {"truth": truths, "estimate": estimates, "std": stds}
    signals = assemble_signals(plan.source, node_arrays, plan.network.neighbours, origins)
    summary = {
        "format": FORMAT,
        "input": plan.source.description,
        "method": "raw" if plan.settings.network.mode == "raw" else plan.settings.method.method,
        "method_title": plan.method.title,
        "mode": plan.settings.network.mode,
        "nodes": plan.network.size,
        "ranks": rank_count,
        "placement": placement,
        "epochs": len(epochs),
        "iterations": len(history),
        "rounds": history[-1]["rounds"] if history else 0,
        "stop_reason": _select_stop_reason([row["stop_reason"] for row in node_table]),
        "crashed": [row["node"] for row in node_table if row["crashed"]],
        "partitions": max((epoch.partitions for epoch in reversed(epochs)), key=len),
        "warnings": [
            *_describe_unreached_crashes(crashes, node_table),
            *_describe_miscalibration(arrays),
        ],
        "bytes_sent": bytes_by_kind.total(),
        **compute_traffic_totals(radio, raw_bytes),
        "bytes_by_kind": dict(sorted(bytes_by_kind.items())),
        "messages_sent": sum(row.messages for row in payload_rows),
        "messages_lost": sum(row.lost for row in payload_rows if row.messages),
        "compute_seconds": sum(row["compute_seconds"] for row in node_table),
        "wall_seconds": wall_seconds,
        **compute_scores(truths, estimates, stds, plan.source.peak),
        "ssim": compute_ssim(signals, plan.source.peak),
        **compute_support_scores(truths, estimates, plan.settings.method),
        "holdout_error": compute_mean(row["holdout_error"] for row in node_table),
        "versions": {"python": platform.python_version(), **{p: version(p) for p in PACKAGES}},
    }
    if plan.settings.network.secure and plan.settings.network.mode == "decentralized":
        from launch.simulation.privacy import summarise_privacy

        summary |= summarise_privacy(plan.network, epochs, bytes_by_kind)
    result = Result(
        summary=summary,
        config=plan.settings.flat(),
        nodes=arrays,
        signals=signals,
        history=history,
        node_table=node_table,
        traffic=traffic,
        radio=radio,
        spans=[span for epoch in epochs for span in epoch.spans],
        network=plan.network,
    )
    add_time_and_energy(result, plan, epochs)
    return result


def _describe_unreached_crashes(crashes: Mapping[int, int], node_table: Table) -> list[str]:
    return [
        f"node {row['node']} had stopped before its crash at iteration {crashes[row['node']]}"
        for row in node_table
        if row["node"] in crashes and not row["crashed"]
    ]


def _describe_miscalibration(arrays: Sequence[Mapping[int, Arrays]]) -> list[str]:
    """Pool each node's `calibration` over the epochs, weighted by `calibration_count`."""
    totals, counts = defaultdict[int, float](float), defaultdict[int, float](float)
    for epoch in arrays:
        for node, details in epoch.items():
            if count := float(details.get("calibration_count", 0)):
                totals[node] += count * float(details["calibration"])
                counts[node] += count
    variances = {node: totals[node] / counts[node] for node in sorted(totals)}
    nodes = [str(node) for node, variance in variances.items() if variance > MAX_CALIBRATION]
    if not nodes:
        return []
    return [
        f"the error bars of {'node' if len(nodes) == 1 else 'nodes'} {format_names(nodes, 32)} "
        f"are too narrow: holdout residuals are up to "
        f"{math.sqrt(max(variances.values())):.2g} times their predicted size"
    ]


def _select_stop_reason(reasons: Sequence[str]) -> str:
    return min(reasons, key=[*map(str, StopReason)].index, default="finished")


def _join_histories(epochs: Sequence[EpochResult]) -> Table:
    """Concatenate the histories, with `rounds` and `bytes` cumulative over the run."""
    rows: Table = []
    for epoch in epochs:
        offsets = {name: rows[-1][name] if rows else 0 for name in ("rounds", "bytes")}
        rows += [
            row | {name: row[name] + offsets[name] for name in offsets} for row in epoch.history
        ]
    return rows


def _build_node_table(
    epochs: Sequence[EpochResult], placement: Sequence[int], errors: Mapping[int, float | None]
) -> Table:
    rows_by_node = defaultdict(list)
    for epoch in epochs:
        for row in epoch.nodes:
            rows_by_node[row["node"]].append(row)
    table = []
    for node, rows in sorted(rows_by_node.items()):
        residual_energy, holdout_energy = (
            sum(row["holdout"][index] for row in rows if row["holdout"]) for index in (0, 1)
        )
        reasons = [row["stop_reason"] for row in rows]
        table.append(
            {
                "node": node,
                "rank": placement[node],
                "stop_reason": _select_stop_reason(reasons),
                "crashed": int("crashed" in reasons),
                **{name: sum(row[name] for row in rows) for name in SUMMED_NODE_COLUMNS},
                "nmse": errors.get(node),
                "holdout_error": math.sqrt(residual_energy / holdout_energy)
                if holdout_energy
                else None,
            }
        )
    return table
