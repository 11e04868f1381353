"""Rank histograms for simulation-based calibration."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Patch
from scipy import stats

from bayesreg.plots import style


def draw_rank_histograms(ranks: pd.DataFrame, ok: pd.Series, notes: Sequence[str]) -> np.ndarray:
    """Draw a histogram for each column of `ranks`, which lie in [0, 1]. Highlight those that are not `ok`."""
    titles = [str(name) if passed else f"{name}: not uniform" for name, passed in zip(ranks, ok, strict=True)]
    axes, n_bins = style.create_panels(titles), int(np.clip(len(ranks) // 10, 5, 20))
    low, high = stats.binom.interval(0.99, len(ranks), 1 / n_bins)
    for ax, (_, values), passed in zip(axes, ranks.items(), ok, strict=True):
        counts, edges = np.histogram(values, n_bins, (0, 1))
        ax.axhspan(low, high, color=style.LIGHT_GREY, lw=0)
        colour = style.BLUE if passed else style.VERMILION
        ax.bar(edges[:-1], counts, 1 / n_bins, align="edge", color=colour, alpha=0.6, edgecolor="white")
        ax.axhline(len(ranks) / n_bins, color=style.BLACK, lw=0.8)
        ax.set(xlim=(0, 1), ylim=(0, 1.1 * max(high, counts.max())), xticks=[0, 0.5, 1])
        style.set_ticks(ax.yaxis, counts, max_ticks=4)
    entries = [
        (Patch(color=style.BLUE, alpha=0.6, lw=0), "Simulations, by rank of the true value"),
        (Patch(color=style.LIGHT_GREY, lw=0), "Where 99% of bars should end"),
    ]
    hint = "A U shape indicates too narrow a posterior, a central peak too wide a one, and a slope bias."
    return style.annotate_panels(axes, [*notes, hint], entries)
