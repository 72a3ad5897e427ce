"""The self-contained HTML reports of a run and of a comparison. The text is in `templates/`."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np

from launch.analysis.plots import costs
from launch.analysis.plots.convergence import plot_convergence
from launch.analysis.plots.deployment import plot_deployment
from launch.analysis.plots.network import plot_link_loads, plot_traffic_matrix
from launch.analysis.plots.recovery import plot_estimates, plot_recovery
from launch.analysis.plots.style import RC_PARAMS, assign_colours, encode_figure
from launch.analysis.traffic import Traffic
from launch.errors import InputError
from launch.formatting import format_count, format_names
from launch.metrics import format_metric, get_label
from launch.output.result import Result, Table
from launch.storage import write_atomically
from protocol.radio import Mote, Radio

REPORT_FILE, RECOVERY_FILE = "report.html", "recovery.png"
HEADLINE_METRICS = (
    *("nmse", "psnr", "ssim", "rmse", "max_error", "holdout_error"),
    *("support_precision", "support_recall"),
    *("iterations", "bytes_sent", "bytes_on_air", "raw_bytes", "raw_multiple"),
    *("latency_seconds", "busiest_joules", "lifetime_seconds", "first_death_seconds"),
)
RANKED_METRICS = (
    *("nmse", "holdout_error", "bytes_sent", "bytes_on_air", "compute_seconds"),
    *("latency_seconds", "busiest_joules"),
)
# A user's matplotlib settings could break the fixed margins, or render text with TeX.
with_report_style = matplotlib.style.context(RC_PARAMS, after_reset=True)


@with_report_style
def write_report(result: Result, radio: Radio | None = None, mote: Mote | None = None) -> Path:
    """Write `recovery.png` and `report.html` to the run's directory; return the latter's path."""
    if result.directory is None:
        raise InputError("a report needs the run's directory; pass `out` to the run")
    traffic = Traffic(result, radio, mote)
    metrics = result.summary | traffic.overview
    recovery_png = encode_figure(plot_recovery(result), "png")
    (result.directory / RECOVERY_FILE).write_bytes(recovery_png)
    network_plots = {
        "Load on each link, both ways together": plot_link_loads,
        "Traffic matrix": plot_traffic_matrix,
        "Bytes by iteration and kind": costs.plot_bytes_by_kind,
        "Bytes by node, from source to target": costs.plot_bytes_by_node,
    }
    return _write_page(
        result.directory,
        "run.html",
        result=result,
        traffic=traffic,
        headline_metrics={name: metrics.get(name) for name in HEADLINE_METRICS},
        crashed_names=list(map(result.network.get_name, result.summary["crashed"])),
        recovery_png=recovery_png,
        has_missing_values=result.estimate is not None and np.isnan(result.estimate).any(),
        convergence_figures=plot_convergence({"": result}, assign_colours([""])),
        topology=Path(result.config["topology"]).name,
        network_figures=traffic.pairs and {k: plot(traffic) for k, plot in network_plots.items()},
        cost_figures={
            "Energy by node": costs.plot_energy_by_node(traffic),
            "Time by node in the simulation": costs.plot_time_by_node(traffic),
            **plot_deployment(traffic),
        },
        constants=asdict(traffic.model.radio) | asdict(traffic.model.mote),
    )


@with_report_style
def write_comparison(
    directory: Path,
    rows: Table,
    results: Mapping[str, Result],
    radio: Radio | None = None,
    mote: Mote | None = None,
) -> Path:
    """`rows` are those of `compare.csv`. Failed runs and external estimates have no result."""
    traffics = {name: Traffic(result, radio, mote) for name, result in results.items()}
    overviews = {name: traffic.overview for name, traffic in traffics.items()}
    metrics = {row["name"]: overviews.get(row["name"], {}) | row for row in rows}
    estimates = plot_estimates(results)
    return _write_page(
        directory,
        "comparison.html",
        rows=rows,
        columns=[k for k in rows[0] if k != "note" and any(row[k] is not None for row in rows)],
        results=results,
        ranking_figures={
            get_label(name): costs.plot_ranking(name, {k: v.get(name) for k, v in metrics.items()})
            for name in RANKED_METRICS
        },
        estimates_png=estimates and encode_figure(estimates, "png"),
        convergence_figures=plot_convergence(results, assign_colours(metrics)),
        overviews=overviews,
        traffics=traffics,
    )


def _write_page(directory: Path, template: str, **context: object) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launch.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals |= {
        function.__name__: function
        for function in (format_count, format_metric, format_names, get_label)
    }
    environment.filters |= {
        "png_url": lambda png: _to_data_url("image/png", png),
        "svg_url": lambda figure: _to_data_url("image/svg+xml", encode_figure(figure, "svg")),
    }
    page = environment.get_template(template).render(context)
    # A file name can contain surrogate escapes, which UTF-8 cannot encode.
    write_atomically(directory / REPORT_FILE, page.encode(errors="replace"))
    return directory / REPORT_FILE


def _to_data_url(media_type: str, contents: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(contents).decode()}"
