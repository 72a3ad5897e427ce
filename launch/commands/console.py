"""The summary of a run on the console."""

from collections.abc import Mapping, Sequence
from typing import Any

from launch.formatting import format_count, format_names, format_size
from launch.metrics import format_metric, get_label
from launch.output.result import Result

STOP_DESCRIPTIONS = {
    "converged": "every node converged",
    "max-iterations": "the iteration limit was reached",
    "finished": "the method finished",
    "budget": "the nodes reached --budget, and each finished by itself",
    "no-fusion-centre": "the fusion centre crashed or was unreachable",
    "crashed": "every node crashed",
}
ERROR_METRICS = ("nmse", "nmse_variation", "psnr", "ssim", "coverage", "holdout_error")
FURTHER_ERROR_METRICS = ("rmse", "max_error", "support_precision", "support_recall")
RADIO_METRICS = ("latency_seconds", "busiest_joules", "lifetime_seconds", "first_death_seconds")
COMPUTING_OMITTED = "computing is left out: the method declares no operation counts"


def format_summary(result: Result) -> str:
    summary = result.summary
    kinds = ", ".join(f"{kind} {format_size(n)}" for kind, n in summary["bytes_by_kind"].items())
    lost = f", {summary['messages_lost']:,} of them lost" if summary["messages_lost"] else ""
    consensus = f" by {result.config['consensus']}" if summary["mode"] == "decentralized" else ""
    epochs = f" in {summary['epochs']} epochs" if summary["epochs"] > 1 else ""
    errors = _format_metrics(summary, ERROR_METRICS)
    lines = [
        ("method", f"{summary['method']}: {summary['method_title']}"),
        (
            "network",
            f"{format_count(summary['nodes'], 'node')} on "
            f"{format_count(summary['ranks'], 'rank')}, {summary['mode']}{consensus}",
        ),
        (
            "error",
            "there is no estimate"
            if result.estimate is None
            else errors or "unknown; provide --truth, or --holdout 0.1 to estimate it",
        ),
        ("", _format_metrics(summary, FURTHER_ERROR_METRICS)),
        (
            "stopped",
            f"after {format_count(summary['iterations'], 'iteration')}"
            f"{epochs}: {STOP_DESCRIPTIONS[summary['stop_reason']]}",
        ),
        ("crashed", format_names([str(node) for node in summary["crashed"]], 16)),
        ("split", _format_partitions(summary["partitions"])),
        (
            "traffic",
            f"{format_size(summary['bytes_on_air'])} on air; "
            f"{format_size(summary['bytes_sent'])} sent in "
            f"{format_count(summary['messages_sent'], 'message')}{lost}",
        ),
        ("", kinds),
        ("", _format_metrics(summary, ("raw_bytes", "raw_multiple", "busiest_node_bytes"))),
        (
            "time",
            f"{summary['wall_seconds']:.2f} s, "
            f"with {summary['compute_seconds']:.2f} CPU s in the method",
        ),
        ("radio", _format_metrics(summary, RADIO_METRICS)),
        ("", COMPUTING_OMITTED if summary.get("computing_is_costed") is False else ""),
        *_describe_privacy(summary),
        *(("warning", warning) for warning in summary["warnings"]),
        ("results", str(result.directory)),
    ]
    return "\n".join(f"{label:9}{text}" for label, text in lines if text)


def describe_missing_centre(result: Result) -> str:
    if (sink := result.config["sink"]) in result.summary["crashed"]:
        return f"the fusion centre, node {sink}, crashed, so there is no result"
    rows = [row for row in result.node_table if row["stop_reason"] == "no-fusion-centre"]
    nodes = format_names([str(row["node"]) for row in rows])
    return f"the fusion centre was unreachable, so these nodes have no result: {nodes}"


def _describe_privacy(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    if "colluders_withstood" not in summary:
        return []
    colluders = format_count(summary["colluders_withstood"], "colluding node")
    unprotected = format_names([str(node) for node in summary["unprotected_nodes"]], 64)
    revealed = ["the averages", "their mean steps", *summary["revealed_kinds"]]
    return [
        ("privacy", f"the masks withstand {colluders}"),
        ("", unprotected and f"unprotected against a single node: {unprotected}"),
        ("", f"revealed: {format_names(revealed, len(revealed))}"),
    ]


def _format_metrics(summary: Mapping[str, Any], names: Sequence[str]) -> str:
    return ", ".join(
        f"{get_label(name)} {format_metric(name, summary[name])}"
        for name in names
        if summary.get(name) is not None
    )


def _format_partitions(partitions: list[list[int]]) -> str:
    if len(partitions) < 2:
        return ""
    parts = [f"[{format_names([str(node) for node in part])}]" for part in partitions]
    return f"into {len(parts)} disconnected partitions: {format_names(parts)}"
