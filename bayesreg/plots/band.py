"""The band figure: the data, the regression function, its HDI, and the HDI of a new observation."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from bayesreg.plots import style
from bayesreg.plots.band_data import BandData, format_value, get_segments
from bayesreg.plots.description import format_percent
from bayesreg.plots.subsample import add_jitter

_MARKERS = "os^DvPX"
_MAX_OPAQUE_CURVES = 4  # with more, the fills are fainter so that overlaps stay visible
_MAX_ERROR_BARS = 200
_FADED_ALPHA = 0.3
_MEAN_ALPHA, _PREDICTIVE_ALPHA = 0.33, 0.11


class _CurveStyle:
    """Matplotlib keyword arguments for the artists of one of `n_curves` curves."""

    def __init__(self, colour: str, point_colour: str, index: int = 0, n_curves: int = 1) -> None:
        repeat, is_faint = index // len(style.PALETTE), n_curves > _MAX_OPAQUE_CURVES
        self.colour, self.point_colour = colour, point_colour
        self.marker = marker = _MARKERS[(index + repeat) % len(style.PALETTE)]
        self.dashes: Any = ("-", "--", ":")[repeat % 3]
        self.line: dict[str, Any] = {"color": colour, "lw": 2, "zorder": 4}
        fill = to_rgba(colour, _MEAN_ALPHA / (1.5 if is_faint else 1))
        self.mean_band: dict[str, Any] = {"facecolor": fill, "linewidth": 0}
        fill, edge = to_rgba(colour, _PREDICTIVE_ALPHA / (2.5 if is_faint else 1)), to_rgba(colour, 0.45)
        self.predictive_band: dict[str, Any] = {"facecolor": fill, "edgecolor": edge, "linewidth": 0.6}
        self.rate: Any = {"ls": "", "marker": marker, "ms": 5, "mfc": "w", "c": point_colour, "zorder": 5}


def draw_band(band: BandData, warnings: Sequence[str], ax: Axes | None) -> Axes:
    """Draw `band` on `ax` or on a new figure. `warnings` come first in the caption."""
    grid, themes = band.grid, [_CurveStyle(style.BLUE, style.BLACK)]
    if grid.levels is not None:
        colours = islice(cycle(style.PALETTE), len(grid.levels))
        themes = [_CurveStyle(colour, colour, k, len(grid.levels)) for k, colour in enumerate(colours)]
    levels = pd.Index(grid.rows[grid.x].unique()) if grid.discrete else None
    entries = _build_legend(band, themes)
    ax = style.ensure_axes(ax, *_compute_figure_size(levels, [label for _, label in entries]))
    slot_width, notes = 0.8 / len(themes), list(band.notes)

    def get_positions(x: Any, curve: int) -> np.ndarray:
        if levels is None:
            return np.asarray(x)
        position = levels.get_indexer(x)
        return np.where(position < 0, np.nan, position + slot_width * (curve - (len(themes) - 1) / 2))

    jitter = 0.0 if levels is None else 0.3 * slot_width
    for curve, theme in enumerate(themes):
        mask, points = grid.curves == curve, band.points[band.points["curve"] == curve]
        _draw_curve(ax, band, get_positions(grid.rows[grid.x][mask], curve), mask, theme, 0.8 * slot_width)
        _draw_points(ax, band, points.assign(x=get_positions(points["x"], curve)), theme, jitter)
    others = band.points[band.points["curve"] < 0]
    if len(others):
        limits = ax.dataLim.frozen()
        x = get_positions(others["x"], len(themes) // 2)
        ax.plot(x, others["y"], ".", ms=3, color="#C8C8C8", zorder=0.5)
        ax.dataLim.set(limits)  # rows at other levels must not widen the axis limits
    if _has_error_bars(band):
        notes.append("Error bars are one standard error.")
    ax.set(xlabel=style.escape_text(grid.x, 60), ylabel=style.escape_text(band.y_label, 40))
    ax.autoscale_view()
    if levels is None:
        style.set_ticks(ax.xaxis, band.points["x"])
    else:
        style.set_level_ticks(ax, [format_value(level) for level in levels])
    style.set_ticks(ax.yaxis, band.points["y"])
    style.add_legend(ax, entries, grid.by)
    return style.annotate_axes(ax, [*warnings, *notes])


def _compute_figure_size(levels: pd.Index | None, legend: Sequence[str]) -> tuple[float, float]:
    """Return a (width, height) in inches that fits the `legend` labels and the `levels` of the x axis."""
    height = max(4.6, 1.6 + sum(0.34 if len(label) > style.LEGEND_WIDTH else 0.19 for label in legend))
    if levels is None:
        return 8.4, height
    label_length = min(max(len(format_value(level)) for level in levels), 28)
    return max(7.5, 3.5 + 0.22 * len(levels)), height + (0.05 * label_length if len(levels) > 4 else 0)


def _format_interval_labels(band: BandData) -> tuple[str, str]:
    prefix = f"{format_percent(band.prob)} HDI of"
    return f"{prefix} the {band.line_name}", f"{prefix} a new observation"


def _draw_curve(ax: Axes, band: BandData, x: Any, mask: np.ndarray, theme: _CurveStyle, width: float) -> None:
    """Draw the line and both HDIs at the rows `mask`. For a discrete x they are bars of this `width`."""
    table, (mean_label, predictive_label) = band.table[mask], _format_interval_labels(band)
    line, label = table[table.columns[0]].to_numpy(), band.line_name.capitalize()  # the mean or the median
    shade: Any = partial(_draw_bars, width=width) if band.grid.discrete else _fill_interval
    if not band.binary:
        shade(ax, x, get_segments(table, "pred"), label=predictive_label, **theme.predictive_band)
    shade(ax, x, get_segments(table, "hdi"), label=mean_label, zorder=3, **theme.mean_band)
    if band.grid.discrete:
        ax.hlines(line, x - width / 2, x + width / 2, label=label, **theme.line)
    else:
        ax.plot(x, line, label=label, ls=theme.dashes, **theme.line)
    if len(band.lines):  # one NaN-separated line is faster to draw than one line per draw
        y = np.pad(band.lines[:, mask], ((0, 0), (0, 1)), constant_values=np.nan)
        ax.plot(np.tile(np.append(x, x[-1]), len(y)), y.ravel(), c=theme.colour, lw=0.5, alpha=0.55, zorder=3)


def _fill_interval(ax: Axes, x: np.ndarray, segments: list[np.ndarray], **kwargs: Any) -> None:
    """Shade an interval along `x`. A disjoint one is drawn as quadrilaterals between adjacent points."""
    if len(x) == 1 or all(len(parts) == 1 for parts in segments):
        ax.fill_between(np.resize(x, sum(map(len, segments))), *np.vstack(segments).T, **kwargs)
        return
    ax.xaxis.update_units(x)  # registers the converter for dates
    strips = [
        [(start, left[0]), (start, left[1]), (stop, right[1]), (stop, right[0])]
        for (start, before), (stop, after) in pairwise(zip(ax.convert_xunits(x), segments, strict=True))
        for left, right in _match_segments(before, after)
    ]
    outline = Path.make_compound_path_from_polys(np.array(strips, dtype=float))
    ax.add_patch(PathPatch(outline, **kwargs | {"linewidth": 0}))


def _match_segments(before: np.ndarray, after: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pair the segments at adjacent values of x that overlap or are mutually nearest.

    An unmatched segment is paired with its own midpoint, so that it tapers to a point.
    """
    if len(before) == len(after):
        return list(zip(before, after, strict=True))
    distance = np.maximum(before[:, :1] - after[:, 1], after[:, 0] - before[:, 1:])
    nearest = (distance == distance.min(axis=0)) & (distance == distance.min(axis=1, keepdims=True))
    joined = nearest | (distance <= 0)
    return [
        *((before[i], after[j]) for i, j in np.argwhere(joined)),
        *((part, np.full(2, part.mean())) for part in before[~joined.any(axis=1)]),
        *((np.full(2, part.mean()), part) for part in after[~joined.any(axis=0)]),
    ]


def _draw_bars(ax: Axes, x: np.ndarray, segments: list[np.ndarray], width: float, **kwargs: Any) -> None:
    low, high = np.vstack(segments).T
    for bar in ax.bar(np.repeat(x, list(map(len, segments))), high - low, width, low, **kwargs):
        bar.sticky_edges.y.clear()


def _draw_points(ax: Axes, band: BandData, points: pd.DataFrame, theme: _CurveStyle, jitter: float) -> None:
    if points.empty:
        return
    area, alpha = style.get_point_style(len(band.points))
    alpha *= _collapse_constant(np.where(points["matches"], 1, _FADED_ALPHA))
    kwargs: dict[str, Any] = {"color": theme.point_colour, "alpha": alpha, "zorder": 2}
    x = add_jitter(points["x"].to_numpy(), jitter) if jitter else points["x"].to_numpy()
    if band.binary:
        ax.scatter(x, points["y"], s=36, marker="|", linewidths=0.7, label="Data", **kwargs)
        _draw_binned_rates(ax, points, theme)
        return
    weights = points["weight"].to_numpy() / band.points["weight"].mean()
    areas = area * _collapse_constant(weights.clip(0.15, 12))
    ax.scatter(x, points["y"], s=areas, marker=theme.marker, linewidths=0, label="Data", **kwargs)
    if _has_error_bars(band):
        ax.vlines(x, points["low"], points["high"], lw=0.6, **kwargs)


def _collapse_constant(values: np.ndarray) -> Any:
    """Return a scalar if all `values` are equal, which Matplotlib draws several times faster."""
    return values if np.ptp(values) else values[0]


def _draw_binned_rates(ax: Axes, points: pd.DataFrame, theme: _CurveStyle) -> None:
    """Mark the weighted success rate of a binary response in bins of x."""
    rows = points.assign(successes=points["y"] * points["weight"])
    is_discrete = rows["x"].nunique() <= min(40, len(rows) / 5)
    bins = rows["x"] if is_discrete else np.ceil(rows["x"].rank(pct=True) * np.clip(len(rows) // 15, 1, 10))
    binned = rows.groupby(bins.to_numpy()).agg({"x": "mean", "successes": "sum", "weight": "sum"})
    ax.plot(binned["x"], binned["successes"] / binned["weight"], **theme.rate)


def _has_error_bars(band: BandData) -> bool:
    return "low" in band.points and len(band.points) <= _MAX_ERROR_BARS


def _build_legend(band: BandData, themes: list[_CurveStyle]) -> list[tuple[Any, str]]:
    key, (mean_label, predictive_label) = themes[0], _format_interval_labels(band)
    entries: list[tuple[Any, str]] = []
    if band.grid.levels is not None:
        key = _CurveStyle(style.GREY, style.GREY)
        for level, theme in zip(band.grid.levels, themes, strict=True):
            line = Line2D([], [], ls=theme.dashes, marker=theme.marker, ms=5, **theme.line)
            entries.append((line, format_value(level)))
    candidates = [
        (True, Line2D([], [], c=key.point_colour, ls="", marker="|" if band.binary else "o", ms=4), "Data"),
        (band.binary, Line2D([], [], **key.rate), "Observed proportion"),
        (True, Line2D([], [], **key.line), band.line_name.capitalize()),
        (True, Patch(**key.mean_band), mean_label),
        (not band.binary, Patch(**key.predictive_band), predictive_label),
        (len(band.lines), Line2D([], [], color=key.colour, lw=0.5), "Posterior draws"),
    ]
    return entries + [(handle, label) for is_shown, handle, label in candidates if is_shown]
