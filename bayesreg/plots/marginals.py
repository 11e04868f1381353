"""Marginal posterior densities, optionally with their priors, and pair plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesreg.analysis.modes import HdiInterval
from bayesreg.plots import style
from bayesreg.plots.density import assign_segments, compute_midpoints, estimate_density
from bayesreg.plots.description import format_percent
from bayesreg.plots.subsample import subsample_indices

_GRID_SIZE = 280  # about a panel's width in pixels
_MAX_PAIR_DRAWS = 2000
_MAX_PRIOR_WIDTH_RATIO = 8  # relative to the posterior; a wider prior is cropped to keep it visible
_SPIKE_RATIO = 6  # a peak this many times the 97.5% quantile of the density's heights is clipped


def draw_marginals(
    draws: Mapping[str, np.ndarray],
    segments: Mapping[str, Sequence[HdiInterval]],
    prior: Mapping[str, np.ndarray] | None,
    prob: float,
    notes: Sequence[str],
) -> np.ndarray:
    """Draw a panel per parameter: its density, the `segments` of its HDI, and the density of any `prior`."""
    axes = style.create_panels(draws)
    clipped = [
        _draw_marginal(ax, values.ravel(), segments[name], prior[name].ravel() if prior else None)
        for ax, (name, values) in zip(axes, draws.items(), strict=True)
    ]
    entries = [
        (Line2D([], [], color=style.BLUE), "Posterior"),
        (Patch(color=style.BLUE, alpha=0.3, lw=0), f"{format_percent(prob)} HDI"),
        *([(Line2D([], [], color=style.VERMILION, ls="--"), "Prior")] if prior else []),
    ]
    return style.annotate_panels(axes, [*notes, style.CLIPPED_NOTE] if any(clipped) else notes, entries)


def _draw_marginal(ax: Axes, values: np.ndarray, segments: Sequence[HdiInterval], prior: Any) -> bool:
    """Draw one parameter's panel. Return whether a spike was clipped."""
    edges = np.linspace(*_compute_x_limits(values, prior), _GRID_SIZE + 1)
    grid, step = compute_midpoints(edges), edges[1] - edges[0]
    modes = assign_segments(values, segments)
    parts = [estimate_density(values[modes == k], edges) * np.mean(modes == k) for k in np.unique(modes)]
    height = np.sum(parts, axis=0)
    ax.plot(grid, height, color=style.BLUE, lw=1.4)
    reference = np.sort(height)[-_GRID_SIZE // 40]
    is_clipped = height.max() > _SPIKE_RATIO * reference > 0
    top = 2 * reference if is_clipped else height.max()
    for start, stop, probability in segments:
        inside = (grid >= start - step / 2) & (grid <= stop + step / 2)
        ax.fill_between(grid, height, where=inside, color=style.BLUE, alpha=0.3, lw=0)
        if len(segments) > 1 and inside.any():
            position = ((start + stop) / 2, min(height[inside].max(), top))
            ax.annotate(f"{probability:.0%}", position, (2, 2), textcoords="offset points", size="small")
    if prior is not None:
        height = estimate_density(prior, edges)
        ax.plot(grid, height, color=style.VERMILION, ls="--", lw=1.4)
        top = max(top, min(height.max(), 3 * top))
        low, high = np.quantile(prior, [0.05, 0.95])
        ax.set_xlabel(f"90% of the prior: {low:.3g} to {high:.3g}", size="small", color=style.GREY)
    ax.set(xlim=edges[[0, -1]], ylim=(-0.02 * top, 1.15 * top), yticks=[])
    ax.spines["left"].set_visible(False)
    style.set_ticks(ax.xaxis, values, max_ticks=4)
    return bool(is_clipped)


def _compute_x_limits(values: np.ndarray, prior: np.ndarray | None) -> tuple[float, float]:
    low, high = np.quantile(values, [0.001, 0.999])
    width = (high - low) or abs(high) or 1.0
    low, high = low - width / 8, high + width / 8
    if prior is None:
        return low, high
    start, stop = np.quantile(prior, [0.02, 0.98])
    if stop - start > _MAX_PRIOR_WIDTH_RATIO * width:
        start, stop = max(start, low - width), min(stop, high + width)
    return min(low, start), max(high, stop)


def draw_pairs(draws: Mapping[str, np.ndarray], diverging: np.ndarray, notes: Sequence[str]) -> np.ndarray:
    """Draw a scatter plot of `draws` for each pair of parameters, in a lower-triangular grid."""
    names, size = list(draws), len(draws) - 1
    side = max(1.7 * size + 0.8, 4.2)
    figure = style.create_figure(side, side)
    grid, indices = figure.add_gridspec(size, size), subsample_indices(diverging.size, _MAX_PAIR_DRAWS)
    divergent = np.flatnonzero(diverging)[:_MAX_PAIR_DRAWS]
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        ax = style.apply_theme(figure.add_subplot(grid[row, column]))
        x, y = draws[names[column]].ravel(), draws[names[row + 1]].ravel()
        ax.plot(x[indices], y[indices], ".", ms=3, mew=0, color=style.BLUE, alpha=0.35, rasterized=True)
        ax.plot(x[divergent], y[divergent], "x", ms=4, color=style.VERMILION)
        ax.set_xlabel(style.escape_text(names[column], 22), size="small", labelpad=10)
        ax.set_ylabel(style.escape_text(names[row + 1], 22), size="small")
        style.set_ticks(ax.xaxis, x, max_ticks=3)
        style.set_ticks(ax.yaxis, y, max_ticks=4)
        ax.label_outer()
    if len(indices) < diverging.size:
        notes = [*notes, f"{len(indices):,} of {diverging.size:,} draws are shown."]
    legend_notes = ["Crosses are divergent draws."] if len(divergent) else []
    return style.annotate_panels(np.array(figure.axes), [*notes, *legend_notes])
