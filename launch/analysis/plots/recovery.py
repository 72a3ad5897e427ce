"""The recovery figure: truth, estimate, error and uncertainty, where available."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure

from launch.analysis.plots import style
from launch.analysis.plots.style import AXIS_COLOUR, MISSING_COLOUR, PALETTE, add_axes
from launch.output.result import Result
from launch.simulation.evaluation import COVERAGE_HALF_WIDTH
from topology.network import Network

WIDTH = 12.0
PANEL_WIDTH, GAP, TITLE_HEIGHT, COLOUR_BAR_WIDTH = 2.7, 0.08, 0.36, 0.95  # Inches.
MAX_FRAMES, MAX_CHANNELS, MAX_SAMPLES, MAX_PIXELS = 3, 4, 512, 800
HEAT_MAP_SHAPE = 200, 600
MAX_COLUMNS = 4
ERROR_TITLE, STD_TITLE = "Absolute error", "Uncertainty (std)"


def plot_recovery(result: Result) -> Figure:
    signals = result.signals
    if not signals:
        figure = Figure((WIDTH, 1.0))
        figure.text(0.5, 0.5, "The run gave no estimate", ha="center", va="center", size=14)
        return figure
    is_image = next(iter(signals.values())).ndim == 4
    return _plot_images(signals) if is_image else _plot_recording(signals, result.network)


def plot_estimates(results: Mapping[str, Result]) -> Figure | None:
    """Plot one frame or channel: the truth, then each run's estimate."""
    estimates = {
        name: r.signals["estimate"] for name, r in results.items() if "estimate" in r.signals
    }
    if not estimates:
        return None
    first = next(iter(estimates.values()))
    truth = results[next(iter(estimates))].signals.get("truth")
    (index,) = _select_evenly(first, 1)
    arrays = ({} if truth is None else {"Truth": truth}) | estimates
    titles = {name: _format_title(name, results.get(name)) for name in arrays}
    if first.ndim == 2:
        samples = _select_samples(first[index])
        figure, rows = _create_strips(len(estimates), 0.6)
        for axes, name in zip(rows, estimates, strict=True):
            signals = results[name].signals
            _plot_channel(axes, {k: v[index, samples] for k, v in signals.items()}, samples, rows)
            axes.set_title(titles[name], loc="left", size=10, pad=3)
            axes.set_ylabel(_format_node(results[name].network, index))
        limits = np.array([axes.get_ylim() for axes in rows])
        for axes in rows:
            axes.set_ylim(limits.min(), limits.max())
        return figure
    panels = [_to_real(_subsample(array[index])) for array in arrays.values()]
    norm = _create_norm(panels[0])
    columns = min(len(panels), MAX_COLUMNS)
    figure, cells = _create_grid(
        math.ceil(len(panels) / columns), columns, panels[0], TITLE_HEIGHT + 0.2, 0, GAP
    )
    for number, (title, panel) in enumerate(zip(titles.values(), panels, strict=True)):
        _show_image(
            add_axes(figure, *cells[number]), _to_rgb(panel, norm), title.replace(": N", "\nN")
        )
    return figure


def _format_node(network: Network, node: int) -> str:
    return style.truncate_label(network.names[node], 12) if network.names else f"node {node}"


def _format_title(name: str, result: Result | None) -> str:
    error = f": NMSE {result.nmse:.3g}" if result and result.nmse is not None else ""
    return style.truncate_label(name, 28) + error


def _plot_images(signals: Mapping[str, np.ndarray]) -> Figure:
    reference = signals.get("estimate", next(iter(signals.values())))
    frames = _select_evenly(reference, MAX_FRAMES)
    selected = {
        name: np.stack([_subsample(array[frame]) for frame in frames])
        for name, array in signals.items()
    }
    suffix = " (magnitude)" if np.iscomplexobj(reference) else ""
    images = {
        name.title() + suffix: _to_real(selected[name])
        for name in ("truth", "estimate")
        if name in selected
    }
    error_maps = {
        name: np.sqrt(np.mean(v**2, axis=-1)) for name, v in _compute_error_maps(selected).items()
    }
    norm, heat_map = _create_norm(next(iter(images.values()))), _create_heat_map(error_maps)
    columns = {name: [_to_rgb(frame, norm) for frame in stack] for name, stack in images.items()}
    columns |= {
        name: [heat_map.to_rgba(frame) for frame in stack] for name, stack in error_maps.items()
    }
    margin = 0.3 if len(reference) > 1 else 0
    example = next(iter(images.values()))[0]
    figure, cells = _create_grid(
        len(frames), len(columns), example, 0, margin, COLOUR_BAR_WIDTH if error_maps else GAP
    )
    for column, (title, panels) in enumerate(columns.items()):
        for row, (frame, panel) in enumerate(zip(frames, panels, strict=True)):
            axes = add_axes(figure, *cells[row * len(columns) + column])
            _show_image(axes, panel, title if row == 0 else "")
            if margin and column == 0:
                axes.text(-0.02, 0.5, f"frame {frame}", **_get_row_label_style(axes))
    if error_maps:
        left, bottom, width, height = cells[len(columns) - 1]
        style.add_colour_bar(add_axes(figure, left + width + GAP, bottom, 0.13, height), heat_map)
    return figure


def _get_row_label_style(axes: Axes) -> dict[str, Any]:
    placement = {"transform": axes.transAxes, "rotation": 90, "ha": "right", "va": "center"}
    return placement | {"color": AXIS_COLOUR, "size": 10}


def _create_grid(
    rows: int, columns: int, example: np.ndarray, row_gap: float, left: float, right: float
) -> tuple[Figure, list[tuple[float, float, float, float]]]:
    """Return a figure and its cells in row-major order, with the aspect ratio of `example`."""
    height = PANEL_WIDTH * float(np.clip(example.shape[0] / example.shape[1], 0.4, 1.5))
    step = height + (row_gap or GAP)
    top = max(TITLE_HEIGHT, row_gap)
    figure = Figure(
        (left + columns * (PANEL_WIDTH + GAP) + right, GAP + (rows - 1) * step + height + top)
    )
    return figure, [
        (left + GAP + column * (PANEL_WIDTH + GAP), GAP + row * step, PANEL_WIDTH, height)
        for row in reversed(range(rows))
        for column in range(columns)
    ]


def _show_image(axes: Axes, panel: np.ndarray, title: str) -> None:
    axes.imshow(panel, interpolation="nearest" if max(panel.shape) < 400 else "antialiased")
    axes.set_title(title)
    axes.set_axis_off()


def _plot_recording(signals: Mapping[str, np.ndarray], network: Network) -> Figure:
    reference = signals.get("estimate", next(iter(signals.values())))
    channels = _select_evenly(reference, MAX_CHANNELS)
    samples = _select_samples(reference[channels[0]])
    error_maps = {name: _pool_rms(values) for name, values in _compute_error_maps(signals).items()}
    figure, rows = _create_strips(len(channels), 3.0 if error_maps else 0.6)
    for axes, channel in zip(rows, channels, strict=True):
        _plot_channel(axes, {k: v[channel, samples] for k, v in signals.items()}, samples, rows)
        axes.set_ylabel(_format_node(network, channel))
    heat_map = _create_heat_map(error_maps)
    width = (WIDTH - 1.0 - COLOUR_BAR_WIDTH + 0.3) / max(len(error_maps), 1) - 0.3
    for column, (title, values) in enumerate(error_maps.items()):
        axes = add_axes(figure, 1.0 + column * (width + 0.3), 0.55, width, 1.5)
        extent = -0.5, reference.shape[1] - 0.5, len(reference) - 0.5, -0.5
        axes.imshow(heat_map.to_rgba(values), aspect="auto", extent=extent, interpolation="nearest")
        axes.set(
            title=f"{title}, entire recording", xlabel="sample", ylabel="" if column else "node"
        )
        axes.tick_params(labelleft=not column)
        for axis in axes.xaxis, axes.yaxis:
            style.set_linear_ticks(axis, is_integer=True, max_count=4)
    if error_maps:
        style.add_colour_bar(
            add_axes(figure, WIDTH - COLOUR_BAR_WIDTH + GAP, 0.55, 0.13, 1.5), heat_map
        )
    return figure


def _create_strips(count: int, bottom: float) -> tuple[Figure, list[Axes]]:
    height, step = 0.95, 1.22
    figure = Figure((WIDTH, bottom + count * step + 0.2))
    rows = reversed(range(count))
    return figure, [add_axes(figure, 1.0, bottom + r * step, WIDTH - 1.3, height) for r in rows]


def _plot_channel(
    axes: Axes, signals: Mapping[str, np.ndarray], samples: slice, rows: list[Axes]
) -> None:
    """`axes` is one of `rows`. The first row has the legend, and the last the time axis."""
    time, artists = np.arange(samples.start, samples.stop), dict[str, Any]()
    suffix = " (magnitude)" if any(map(np.iscomplexobj, signals.values())) else ""
    values = {name: _to_real(signal) for name, signal in signals.items()}
    for name, colour, width in ("truth", "#aab2bd", 3.0), ("estimate", PALETTE[0], 1.0):
        if name in values:
            (artists[name + suffix],) = axes.plot(time, values[name], color=colour, lw=width)
    if "std" in values:
        half_width = COVERAGE_HALF_WIDTH * values["std"]
        low, high = values["estimate"] - half_width, values["estimate"] + half_width
        band = axes.fill_between(time, low, high, fc=PALETTE[1], alpha=0.45)
        artists[f"±{COVERAGE_HALF_WIDTH} std"] = band
    axes.margins(x=0)
    style.set_linear_ticks(axes.yaxis, max_count=4)
    style.set_linear_ticks(axes.xaxis, is_integer=True, max_count=8)
    if axes is rows[0]:
        placement: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderpad": 0}
        axes.legend(artists.values(), artists, ncols=3, **placement)
    if axes is rows[-1]:
        axes.set_xlabel("sample", labelpad=1)
    else:
        axes.set_xticks([])


def _select_evenly(array: np.ndarray, max_count: int) -> list[int]:
    """Return evenly spaced indices of the frames or channels that are not all NaN."""
    indices = [n for n, values in enumerate(array) if not np.isnan(values).all()] or [0]
    return [
        indices[round(n)] for n in np.linspace(0, len(indices) - 1, min(max_count, len(indices)))
    ]


def _select_samples(channel: np.ndarray) -> slice:
    start = max(0, min(int(np.argmax(~np.isnan(channel))), len(channel) - MAX_SAMPLES))
    return slice(start, min(start + MAX_SAMPLES, len(channel)))


def _compute_error_maps(signals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    error_maps = {}
    if "truth" in signals and "estimate" in signals:
        error_maps[ERROR_TITLE] = np.abs(signals["truth"] - signals["estimate"])
    if "std" in signals:
        error_maps[STD_TITLE] = np.abs(signals["std"])
    return error_maps


def _subsample(image: np.ndarray) -> np.ndarray:
    step = math.ceil(max(image.shape[:2]) / MAX_PIXELS)
    return image[::step, ::step]


def _pool_rms(values: np.ndarray) -> np.ndarray:
    """Reduce to `HEAT_MAP_SHAPE` by the RMS within each pixel, so that no burst is skipped."""
    counts = ~np.isnan(values)
    energy = np.where(counts, values, 0) ** 2
    for axis, (length, max_count) in enumerate(zip(values.shape, HEAT_MAP_SHAPE, strict=True)):
        starts = np.unique(np.arange(max_count) * length // max_count)
        energy, counts = (np.add.reduceat(a, starts, axis, float) for a in (energy, counts))
    return np.sqrt(energy / np.where(counts, counts, np.nan))


def _to_real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if np.iscomplexobj(values) else values


def _create_norm(values: np.ndarray) -> Normalize:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    # A constant image maps to mid-grey.
    padding = 0 if high > low else abs(high) or 1
    return Normalize(low - padding, high + padding)


def _create_heat_map(error_maps: Mapping[str, np.ndarray]) -> ScalarMappable:
    """Return one colour scale for error and uncertainty, robust to a few outliers."""
    finite = [values[np.isfinite(values)] for values in error_maps.values()]
    top = max((max(np.quantile(v, 0.995), v.max() / 4) for v in finite if v.size), default=0)
    return ScalarMappable(
        Normalize(0, top or 1), colormaps["magma"].with_extremes(bad=MISSING_COLOUR)
    )


def _to_rgb(image: np.ndarray, norm: Normalize) -> np.ndarray:
    """Convert to RGB. An image with other than 3 or 4 colour channels becomes greyscale."""
    scaled = np.clip(np.asarray(norm(image)), 0, 1)
    colours = scaled[..., :3] if scaled.shape[-1] in (3, 4) else scaled.mean(-1, keepdims=True)
    return np.where(
        np.isnan(colours).any(-1, keepdims=True), to_rgba_array(MISSING_COLOUR)[0, :3], colours
    )
