"""The figure of `compare_exact`: sampled marginals and bands over the exact ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesreg.plots import style

_BINS, _POINTS_PER_BIN = 40, 8
_SPIKE_RATIO = 8  # a peak this many times the third-highest bin is clipped


@dataclass(frozen=True, eq=False)
class AgreementPanel:
    """One parameter's draws and exact marginal distribution."""

    name: str
    draws: np.ndarray
    cdf: Callable[[np.ndarray], np.ndarray]  # of the exact marginal, on an array (1, points)
    quantiles: Callable[[np.ndarray], np.ndarray]
    gap: float  # the largest difference from the exact posterior, in MCSE


def draw_agreement(
    panels: Sequence[AgreementPanel],
    limit: float,
    bands: Sequence[pd.DataFrame] | None,
    response: str,
    notes: Sequence[str],
) -> np.ndarray:
    """Draw one Axes per panel, and one for `bands`: the sampled and the exact band along a predictor.

    A panel's `gap` is highlighted if it exceeds `limit`.
    """
    titles = [panel.name for panel in panels] + (["HDIs: mean, new observation"] if bands else [])
    axes = style.create_panels(titles, width=3.2, height=2.4)
    clipped = [_draw_marginal(ax, panel, limit) for ax, panel in zip(axes, panels, strict=False)]
    if bands:
        _draw_bands(axes[-1], bands[0], bands[1], response)
    entries = [(Patch(color=style.BLUE, alpha=0.35, lw=0), "MCMC"), (Line2D([], [], c=style.BLACK), "Exact")]
    return style.annotate_panels(axes, [*notes, style.CLIPPED_NOTE] if any(clipped) else notes, entries)


def _draw_marginal(ax: Axes, panel: AgreementPanel, limit: float) -> bool:
    """Draw a histogram of the draws under the exact density. Return whether a spike was clipped."""
    low, inner_low, inner_high, high = panel.quantiles(np.array([0.002, 0.03, 0.97, 0.998]))[0]
    if high - low < 100 * (inner_high - inner_low):  # trim heavy tails, unless a spike holds the bulk
        low, high = max(low, 2 * inner_low - inner_high), min(high, 2 * inner_high - inner_low)
    sample_range = np.quantile(panel.draws, [0.03, 0.97])
    grid = np.linspace(min(low, sample_range[0]), max(high, sample_range[1]), _BINS * _POINTS_PER_BIN + 1)
    edges, exact = grid[::_POINTS_PER_BIN], np.diff(panel.cdf(grid[None])[0]) / np.diff(grid)
    heights = np.histogram(panel.draws, edges)[0] / np.diff(edges) / len(panel.draws)
    ax.stairs(heights, edges, fill=True, color=style.BLUE, alpha=0.35, lw=0)
    ax.plot((grid[1:] + grid[:-1]) / 2, exact, color=style.BLACK, lw=1.1)
    top, reference = max(exact.max(), heights.max()), np.sort(heights)[-3]
    is_clipped = bool(top > _SPIKE_RATIO * reference > 0)
    ax.set(ylim=(0, 2.5 * reference if is_clipped else 1.2 * top), yticks=[])
    ax.spines["left"].set_visible(False)
    label, colour = f"gap {panel.gap:.1f}", style.VERMILION if panel.gap > limit else style.GREY
    ax.text(1, 1, label, size="small", c=colour, transform=ax.transAxes, ha="right", va="top")
    style.set_ticks(ax.xaxis, panel.draws, max_ticks=4)
    return is_clipped


def _draw_bands(ax: Axes, sampled: pd.DataFrame, exact: pd.DataFrame, response: str) -> None:
    is_factor = sampled.index.dtype.kind not in "iufM"
    x = np.arange(len(sampled)) if is_factor else sampled.index.to_numpy()
    for low, high, alpha in (("pred_low", "pred_high", 0.13), ("hdi_low", "hdi_high", 0.35)):
        if is_factor:
            ax.bar(x, sampled[high] - sampled[low], 0.6, sampled[low], color=style.BLUE, alpha=alpha, lw=0)
        else:
            ax.fill_between(x, sampled[low], sampled[high], color=style.BLUE, alpha=alpha, lw=0)
    for name in ("pred_low", "hdi_low", "mean", "hdi_high", "pred_high"):
        kwargs: dict[str, Any] = {"color": style.BLACK, "lw": 1.1 if name == "mean" else 0.6}
        if is_factor:
            ax.hlines(exact[name], x - 0.3, x + 0.3, **kwargs)
        else:
            ax.plot(x, exact[name].to_numpy(), **kwargs)
    ax.use_sticky_edges = False
    ax.set(xlabel=style.escape_text(sampled.index.name, 30), ylabel=style.escape_text(response, 20))
    if is_factor:
        style.set_level_ticks(ax, [str(level) for level in sampled.index])
    else:
        style.set_ticks(ax.xaxis, x, max_ticks=4)
