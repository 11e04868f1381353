"""Figures that compare several results: a grouped forest plot, and overlaid bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesreg.plots import style
from bayesreg.plots.band_data import format_value, get_segments
from bayesreg.plots.description import format_percent
from bayesreg.plots.subsample import add_jitter

_MARKERS, _DASHES = "osD^vP", ("-", "--", "-.", ":")
_GROUP_EXTENT = 0.76  # the part of a row, or of a level, over which the results are spread
_INTERVAL_HEIGHT = 0.17  # inches
_MAX_LABEL_LENGTH = 32


@dataclass(frozen=True, eq=False)
class BandComparison:
    """The input of `draw_band_comparison`."""

    x: pd.Series  # with the predictor's name
    discrete: bool
    tables: Mapping[str, pd.DataFrame]  # by result, as from `band`, with one row for each of `x`
    points: pd.DataFrame | None  # as on `BandData`
    prob: float
    y_label: str
    notes: list[str]


@dataclass(frozen=True)
class _ResultStyle:
    colour: Any
    marker: str
    dashes: Any
    offset: float  # from the centre of a row or a level


def _choose_styles(names: Sequence[str]) -> dict[str, _ResultStyle]:
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * _GROUP_EXTENT / len(names)
    styles = map(_ResultStyle, style.choose_colours(len(names)), cycle(_MARKERS), cycle(_DASHES), offsets)
    return dict(zip(names, styles, strict=True))


def _compute_legend_height(labels: Sequence[str]) -> float:
    """Return the height in inches of a figure that has room for a legend of `labels`."""
    return 1.5 + sum(0.34 if len(label) > style.LEGEND_WIDTH else 0.19 for label in labels)


def draw_coefficient_comparison(
    table: pd.DataFrame, names: Sequence[str], x_label: str, notes: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw a row for each parameter, with an HDI for each of the results `names`.

    `table` has `parameter result low mean high probability` for each interval. Those of a disjoint HDI have a
    probability and no mean.
    """
    rows, parameters = pd.factorize(table["parameter"])
    labels = [style.escape_text(parameter, _MAX_LABEL_LENGTH) for parameter in parameters]
    width = 6.0 + 0.07 * sum(min(max(map(len, texts)), _MAX_LABEL_LENGTH) for texts in (labels, names))
    height = 1.5 + _INTERVAL_HEIGHT * len(parameters) * (len(names) + 1)
    ax, entries = style.ensure_axes(ax, width, max(height, _compute_legend_height(names))), []
    for row in range(1, len(parameters), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", lw=0, zorder=0)
    ax.axvline(0, color=style.GREY, lw=0.8, ls="--")
    for name, theme in _choose_styles(names).items():
        intervals = table.assign(y=rows + theme.offset)[table["result"] == name]
        marker = _draw_intervals(ax, name, intervals, theme, horizontal=True)
        for y, high, probability in intervals.dropna(subset="probability")[
            ["y", "high", "probability"]
        ].values:
            position: dict[str, Any] = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            ax.annotate(f"{probability:.0%}", (high, y), size="x-small", color=theme.colour, **position)
        entries.append((marker, name))
    if table["probability"].notna().any():
        notes = [*notes, "Each interval of a disjoint HDI is labelled with its probability."]
        ax.margins(x=0.09)
    ax.set_yticks(range(len(parameters)), labels)
    ax.set(ylim=(len(parameters) - 0.5, -0.5), xlabel=x_label)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    style.set_ticks(ax.xaxis, table["low"], max_ticks=5)
    return style.annotate_axes(ax, notes, entries)


def _draw_intervals(
    ax: Axes, name: str, intervals: pd.DataFrame, theme: _ResultStyle, horizontal: bool
) -> Line2D:
    """Draw `low mean high` at the positions `y` on the other axis, and return a legend handle."""
    positions, means = intervals["y"].to_numpy(), intervals["mean"].to_numpy()
    line_style: dict[str, Any] = {"color": theme.colour, "lw": 2.2, "label": name, "zorder": 3}
    # A round cap keeps an interval of almost no width, such as a spike, visible.
    (ax.hlines if horizontal else ax.vlines)(
        positions, intervals["low"], intervals["high"], capstyle="round", **line_style
    )
    marker_style: dict[str, Any] = {"marker": theme.marker, "ms": 5, "mfc": "white"}
    ax.plot(*((means, positions) if horizontal else (positions, means)), ls="", **marker_style, **line_style)
    return Line2D([], [], **marker_style, **line_style)


def draw_band_comparison(bands: BandComparison, warnings: Sequence[str], ax: Axes | None) -> Axes:
    """Draw the data, and each result's regression function with its HDI. `warnings` start the caption."""
    names, x, points = list(bands.tables), bands.x, bands.points
    width = max(8.4, 3.5 + 0.08 * len(x) * (len(names) + 1)) if bands.discrete else 8.4
    ax = style.ensure_axes(ax, width, max(4.8, _compute_legend_height([*names, "Data"])))
    entries: list[tuple[Any, str]] = []
    for name, theme in _choose_styles(names).items():
        table = bands.tables[name]
        line, segments = table.iloc[:, 0].to_numpy(), get_segments(table, "hdi")
        if bands.discrete or len(x) == 1:
            rows = np.repeat(np.arange(len(x)), list(map(len, segments)))
            intervals = pd.DataFrame(np.vstack(segments), columns=["low", "high"]).assign(mean=line[rows])
            intervals["y"] = rows + theme.offset if bands.discrete else x.iloc[0]
            entries.append((_draw_intervals(ax, name, intervals, theme, horizontal=False), name))
        else:
            (handle,) = ax.plot(
                x.to_numpy(), line, c=theme.colour, ls=theme.dashes, lw=1.8, label=name, zorder=4
            )
            _fill_segments(ax, np.asarray(handle.get_xdata(orig=False)), segments, theme.colour, name)
            entries.append((handle, name))
    if points is not None:
        _draw_points(ax, points, pd.Index(x) if bands.discrete else None)
        entries.append((Line2D([], [], color=style.GREY, ls="", marker="o", ms=4), "Data"))
    ax.set(xlabel=style.escape_text(x.name, 60), ylabel=style.escape_text(bands.y_label, 40))
    ax.autoscale_view()
    if bands.discrete:
        style.set_level_ticks(ax, [format_value(level) for level in x])
    else:
        style.set_ticks(ax.xaxis, x)
    key = f"Each regression function has its {format_percent(bands.prob)} HDI."
    return style.annotate_axes(ax, [*warnings, key, *bands.notes], entries)


def _draw_points(ax: Axes, points: pd.DataFrame, levels: pd.Index | None) -> None:
    """Draw the data, with areas by weight. Rows at other levels than the held ones are faint."""
    x, (area, alpha) = points["x"].to_numpy(), style.get_point_style(len(points))
    if levels is not None:
        positions = levels.get_indexer(x)
        x = add_jitter(np.where(positions < 0, np.nan, positions), _GROUP_EXTENT / 2)
    areas = area * (points["weight"] / points["weight"].mean()).clip(0.15, 12)
    alphas: Any = alpha * np.where(points["matches"] & (points["curve"] >= 0), 1, 0.3)
    ax.scatter(x, points["y"], s=areas, color=style.GREY, alpha=alphas, lw=0, label="Data", zorder=2)


def _fill_segments(ax: Axes, x: np.ndarray, segments: list[np.ndarray], colour: Any, label: str) -> None:
    """Shade an HDI along `x`. Each run of points with equally many segments extends halfway to the next."""
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    for _, members in groupby(range(len(x)), key=lambda index: len(segments[index])):
        indices = list(members)
        first, last = indices[0], indices[-1]
        run_x = np.r_[edges[first], x[indices], edges[last + 1]]
        for low, high in np.array([segments[k] for k in (first, *indices, last)]).transpose(1, 2, 0):
            ax.fill_between(run_x, low, high, color=colour, alpha=0.16, lw=0, label=label)
            ax.plot(run_x, np.column_stack([low, high]), color=colour, lw=0.5, alpha=0.6)
