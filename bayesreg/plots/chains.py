"""Trace plots and rank plots, for diagnosing the mixing of chains."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.lines import Line2D

from bayesreg.plots import style

_MAX_TRACE_POINTS = 1000
_MAX_CHAIN_LABELS = 8
_RANK_BINS = 20


def draw_traces(draws: Mapping[str, np.ndarray], diverging: np.ndarray, notes: Sequence[str]) -> np.ndarray:
    """Draw a trace plot per parameter. `diverging` and the arrays in `draws` have the shape (chain, draw)."""
    n_chains, n_draws = diverging.shape
    axes = style.create_panels(draws, max_columns=2, width=4.0, height=1.4)
    indices = np.arange(0, n_draws, (n_draws - 1) // _MAX_TRACE_POINTS + 1)
    colours = style.choose_colours(n_chains)
    divergent = np.flatnonzero(diverging.any(axis=0))
    for ax, values in zip(axes, draws.values(), strict=True):
        for chain, colour in zip(values, colours, strict=True):
            ax.plot(indices, chain[indices], color=colour, lw=0.5 if n_draws > 200 else 1.2, alpha=0.7)
        ax.plot(divergent, np.zeros(len(divergent)), "|", color="black", transform=ax.get_xaxis_transform())
        ax.set(xlim=(0, n_draws), xticks=[])
        style.set_ticks(ax.yaxis, values, max_ticks=4)
    for ax in axes[-2:]:
        ax.set_xticks([0, n_draws // 2, n_draws])
        ax.set_xlabel("Draw", size="small")
    labelled = colours if n_chains <= _MAX_CHAIN_LABELS else []
    entries = [(Line2D([], [], color=colour), f"Chain {k}") for k, colour in enumerate(labelled)]
    if len(divergent):
        entries.append((Line2D([], [], color="black", ls="", marker="|"), "Divergence"))
    thinning_notes = [f"One draw in {indices[1]} is shown."] if len(indices) < n_draws else []
    hint = "The chains should overlap, with no drift."
    return style.annotate_panels(axes, [*notes, *thinning_notes, hint], entries)


def draw_ranks(draws: Mapping[str, np.ndarray], notes: Sequence[str]) -> np.ndarray:
    """Draw a rank plot per parameter: a histogram of each chain's ranks among the pooled draws."""
    axes = style.create_panels(draws)
    for ax, values in zip(axes, draws.values(), strict=True):
        ranks = values.ravel().argsort().argsort().reshape(values.shape)
        edges = np.linspace(0, values.size, _RANK_BINS + 1)
        counts = np.array([np.histogram(chain_ranks, edges)[0] for chain_ranks in ranks])
        heights = counts / (1.15 * max(counts.max(), 1.5 * counts.mean()))
        for chain, colour in enumerate(style.choose_colours(len(values))):
            ax.stairs(chain + heights[chain], edges, baseline=chain, fill=True, color=colour, alpha=0.7)
        ax.hlines(np.arange(len(values)) + heights.mean(), 0, values.size, color=style.BLACK, lw=0.7, ls="--")
        labelled = np.arange(0, len(values), (len(values) - 1) // _MAX_CHAIN_LABELS + 1)
        ax.set_yticks(labelled + 0.3, [f"Chain {chain}" for chain in labelled])
        ax.set(xlim=(0, values.size), xticks=[0, values.size // 2, values.size])
        ax.set_xlabel("Rank", size="small")
    return style.annotate_panels(axes, [*notes, "Each chain's ranks should be uniform (dashed line)."])
