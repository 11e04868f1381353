"""Residual plots, and calibration plots of predictive intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesreg.analysis.intervals import DEFAULT_PROB
from bayesreg.plots import style
from bayesreg.plots.bins import assign_bins, compute_split_variance
from bayesreg.plots.description import format_percent
from bayesreg.plots.subsample import add_jitter


@dataclass(frozen=True, eq=False)
class ResidualRows:
    """Standardised residuals, and the named values `x` that they are drawn against."""

    x: pd.Series
    residuals: np.ndarray
    weights: np.ndarray
    survey: bool  # whether a row is one observation whatever its weight
    cells: np.ndarray | None  # where `x` is a leave-one-out prediction, codes for equal predictors


def draw_residuals(data: ResidualRows, show_points: bool, notes: Sequence[str], ax: Axes | None) -> Axes:
    """Draw the binned means of the residuals against `data.x`, and with `show_points` the residuals too."""
    x, residuals, weights = data.x, data.residuals, data.weights
    ax, is_factor = style.ensure_axes(ax, width=8.0), isinstance(x.dtype, pd.CategoricalDtype)
    positions = x.cat.codes.to_numpy() if is_factor else x.to_numpy()
    ax.axhline(0, color=style.GREY, lw=0.8, ls="--")
    entries: list[tuple[Any, str]] = []
    if show_points:
        jittered = add_jitter(positions, 0.25) if is_factor else positions
        area, alpha = style.get_point_style(len(x))
        entries.append((ax.scatter(jittered, residuals, area, color=style.BLUE, lw=0, alpha=alpha), "Row"))
    bins = assign_bins(positions.astype(float), data.cells is not None) if not is_factor else positions
    totals = np.bincount(bins, weights)
    variance = np.bincount(bins, weights**2) / totals**2 if data.survey else 1 / totals
    if data.cells is not None:
        variance = np.maximum(variance, compute_split_variance(residuals, weights, data.cells, bins))
    centres = pd.Series(positions).groupby(bins).median()
    means, errors = np.bincount(bins, weights * residuals) / totals, 2 * np.sqrt(variance)
    marks = ax.errorbar(centres, means, errors, fmt="D", ms=4, lw=1.2, color=style.BLACK, zorder=3)
    entries.append((marks, "Mean of a bin, ± 2 standard errors"))
    ax.set(xlabel=style.escape_text(x.name, 60), ylabel="Standardised residual")
    if is_factor:
        style.set_level_ticks(ax, list(x.cat.categories))
    else:
        style.set_ticks(ax.xaxis, x)
    hint = "A trend suggests a missing term. A changing spread suggests heteroscedastic noise."
    return style.annotate_axes(ax, [*notes, hint], entries)


def draw_calibration(coverage: pd.DataFrame, notes: Sequence[str], ax: Axes | None) -> Axes:
    """Draw `coverage["observed"]` by nominal level, over a calibrated model's range `low` to `high`."""
    ax, nominal = style.ensure_axes(ax, width=7.0), coverage.index.to_numpy()
    band = ax.fill_between(nominal, coverage["low"], coverage["high"], color=style.BLUE, alpha=0.2, lw=0)
    ax.plot([0, 1], [0, 1], color=style.GREY, lw=0.8, ls="--")
    (line,) = ax.plot(nominal, coverage["observed"].to_numpy(), "o-", color=style.BLACK, ms=4, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Level of the predictive interval", ylabel="Observed coverage")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    entries = [(line, "Observed"), (band, f"A calibrated model, {format_percent(DEFAULT_PROB)} of the time")]
    hint = "Below the band, intervals are too narrow; above it, too wide."
    return style.annotate_axes(ax, [*notes, hint], entries)
