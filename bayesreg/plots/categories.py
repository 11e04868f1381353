"""Figures of an ordinal or categorical response: probabilities along a predictor, and predictive checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from bayesreg.analysis.intervals import DEFAULT_PROB, compute_hdi
from bayesreg.design.encoder import Design
from bayesreg.plots import style
from bayesreg.plots.band_data import BandData, format_value
from bayesreg.plots.description import format_percent

_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
_MARKERS = "os^DvPX"
_MAX_BINS, _MIN_ROWS_PER_BIN = 8, 30
_MAX_LEGEND_CATEGORIES = 12


def draw_category_band(
    band: BandData, categories: Sequence[str], warnings: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw each category's probability along x. Categories have colours, and levels of `by` line styles."""
    grid, colours = band.grid, style.choose_colours(len(categories))
    curve_count = 1 if grid.levels is None else len(grid.levels)
    levels = pd.Index(grid.rows[grid.x].unique()) if grid.discrete else None
    entries = _build_legend(band, categories, colours)
    ax = style.ensure_axes(ax, 8.4, max(4.6, 1.6 + 0.22 * len(entries)))
    bounds = band.table[["mean", "hdi_low", "hdi_high"]].to_numpy().reshape(len(grid.rows), -1, 3)
    for curve in range(curve_count):
        mask, marker = grid.curves == curve, _MARKERS[curve % len(_MARKERS)]
        points = band.points[(band.points["curve"] == curve) & band.points["matches"]]
        x, (observed_x, shares) = grid.rows[grid.x][mask], _bin_shares(points, len(categories), levels)
        for index, colour in enumerate(colours):
            mean, low, high = bounds[mask, index].T
            if levels is None:
                positions = observed_x
                ax.fill_between(x, low, high, color=colour, alpha=0.25 / curve_count**0.5, lw=0)
                ax.plot(
                    x, mean, color=colour, lw=2, ls=_DASHES[curve % len(_DASHES)], label=categories[index]
                )
            else:
                shift = 0.8 * ((index * curve_count + curve + 0.5) / (curve_count * len(colours)) - 0.5)
                positions, centres = observed_x + shift, levels.get_indexer(x) + shift
                ax.vlines(centres, low, high, color=colour, lw=2)
                ax.plot(centres, mean, marker, color=colour, ms=6, label=categories[index])
            ax.plot(positions, shares[:, index], marker, color=colour, mfc="w", ms=4, zorder=3)
    ax.set(
        xlabel=style.escape_text(grid.x, 60), ylabel=style.escape_text(f"Probability of {band.y_label}", 40)
    )
    ax.set_ylim(-0.02, min(ax.get_ylim()[1], 1.02))
    if levels is None:
        style.set_ticks(ax.xaxis, grid.rows[grid.x])
    else:
        style.set_level_ticks(ax, [format_value(level) for level in levels])
    style.add_legend(ax, entries, band.y_label)
    return style.annotate_axes(ax, [*warnings, *band.notes])


def _bin_shares(points: pd.DataFrame, count: int, levels: pd.Index | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each bin of x, and the weighted shares (bins, categories) of its rows."""
    if levels is not None:
        points = points.assign(x=levels.get_indexer(points["x"])).query("x >= 0")
    bin_count = np.clip(len(points) // _MIN_ROWS_PER_BIN, 1, _MAX_BINS)
    is_discrete = levels is not None or points["x"].nunique() <= 2 * bin_count
    bins = (points["x"] if is_discrete else np.ceil(points["x"].rank(pct=True) * bin_count)).to_numpy()
    weights = np.eye(count)[points["y"].to_numpy(int)] * points[["weight"]].to_numpy()
    totals = pd.DataFrame(weights).groupby(bins).sum().to_numpy()
    return points["x"].groupby(bins).mean().to_numpy(), totals / totals.sum(axis=1, keepdims=True)


def _build_legend(band: BandData, categories: Sequence[str], colours: list[Any]) -> list[tuple[Any, str]]:
    grid, shown = band.grid, np.linspace(0, len(categories) - 1, _MAX_LEGEND_CATEGORIES).round().astype(int)
    entries: list[tuple[Any, str]] = [(Patch(color=colours[k]), categories[k]) for k in np.unique(shown)]
    for curve, level in enumerate(() if grid.levels is None else grid.levels):
        dashes, marker = (
            "" if grid.discrete else _DASHES[curve % len(_DASHES)],
            _MARKERS[curve % len(_MARKERS)],
        )
        entries.append(
            (
                Line2D([], [], c=style.GREY, ls=dashes, marker=marker, ms=4),
                f"{grid.by} = {format_value(level)}",
            )
        )
    interval = (
        Line2D([], [], c=style.GREY, lw=2) if grid.discrete else Patch(color=style.GREY, alpha=0.25, lw=0)
    )
    observed = Line2D([], [], c=style.GREY, ls="", marker="o", mfc="w", ms=4)
    return [*entries, (interval, f"{format_percent(band.prob)} HDI"), (observed, "Observed proportion")]


def draw_category_shares(
    design: Design, observed: np.ndarray | None, simulated: np.ndarray, notes: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw each category's share of the `observed` indices (rows,) and of `simulated` (data sets, rows)."""
    response, ax = design.encoder.response, style.ensure_axes(ax, width=8.0)
    x, entries = np.arange(len(response.categories)), list[tuple[Any, str]]()
    if observed is not None:
        entries.append(
            (ax.bar(x, [np.mean(observed == index) for index in x], 0.8, color="#C4C4C4"), "Observed")
        )
    shares = np.column_stack([(simulated == index).mean(axis=1) for index in x])
    ax.vlines(x, *compute_hdi(shares), color=style.BLUE, lw=1.8, zorder=3)
    (marks,) = ax.plot(x, shares.mean(axis=0), "o", ms=4, color=style.BLUE, zorder=3)
    ax.set(xlabel=style.escape_text(response.label, 60), ylabel="Proportion of rows", ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.set_level_ticks(ax, response.categories)
    entries.append((marks, f"Simulated: mean and {format_percent(DEFAULT_PROB)} HDI"))
    return style.annotate_axes(ax, notes, entries)
