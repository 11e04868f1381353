"""The figure of one smooth's own contribution to its predictor: curves with bands, or a contour plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesreg.plots import style
from bayesreg.plots.description import format_percent

_CONTOUR_COUNT, _MAX_LEGEND_LEVELS = 14, 12


@dataclass(frozen=True, eq=False)
class SmoothData:
    """The input of `draw_smooth`."""

    label: str
    columns: Sequence[str]  # one or two
    axes: Sequence[np.ndarray]  # the grid along each column
    points: Sequence[np.ndarray]  # each column's values in some training rows
    by: str | None
    curves: dict[str | None, dict[str, np.ndarray]]  # by level: `mean hdi_low hdi_high` on the grid
    prob: float


def draw_smooth(data: SmoothData, notes: Sequence[str], ax: Axes | None) -> Axes:
    """Draw `data` on `ax` or on a new figure, with `notes` as the caption."""
    ax = style.ensure_axes(ax, 7.5, 4.2 if len(data.columns) == 1 else 5.6)
    ax.set_xlabel(style.escape_text(data.columns[0], 60))
    notes = [*notes, (_draw_curves if len(data.columns) == 1 else _draw_contours)(ax, data)]
    style.set_ticks(ax.xaxis, data.axes[0])
    return style.annotate_axes(ax, notes)


def _draw_curves(ax: Axes, data: SmoothData) -> str:
    entries: list[tuple[Any, str]] = []
    for (level, curve), colour in zip(
        data.curves.items(), style.choose_colours(len(data.curves)), strict=True
    ):
        ax.fill_between(data.axes[0], curve["hdi_low"], curve["hdi_high"], color=colour, alpha=0.25, lw=0)
        ax.plot(data.axes[0], curve["mean"], color=colour, lw=2)
        entries.append((Line2D([], [], color=colour, lw=2), level or "Mean"))
    heights = np.full(len(data.points[0]), 0.015)
    ax.plot(data.points[0], heights, "|", c=style.BLACK, alpha=0.4, transform=ax.get_xaxis_transform())
    ax.set_ylabel(style.escape_text(data.label, 40))
    interval = Patch(color=style.GREY if data.by else style.BLUE, alpha=0.25, lw=0)
    entries = entries if len(entries) <= _MAX_LEGEND_LEVELS else []
    style.add_legend(ax, [*entries, (interval, f"{format_percent(data.prob)} HDI")], data.by)
    return "Ticks mark the training rows."


def _draw_contours(ax: Axes, data: SmoothData) -> str:
    (surface,) = data.curves.values()
    shape = len(data.axes[1]), len(data.axes[0])
    mean, low, high = (surface[key].reshape(shape) for key in ("mean", "hdi_low", "hdi_high"))
    limit = np.abs(mean).max() or 1.0
    levels = MaxNLocator(_CONTOUR_COUNT, symmetric=True).tick_values(-limit, limit)
    filled = ax.contourf(*data.axes, mean, levels=levels, cmap="RdBu_r")
    ax.contourf(*data.axes, np.maximum(low, -high), levels=[-np.inf, 0], colors="none", hatches=["//"]).set(
        edgecolor=(0, 0, 0, 0.25), linewidth=0
    )
    area, alpha = style.get_point_style(len(data.points[0]))
    ax.scatter(data.points[0], data.points[1], s=area / 2, color=style.BLACK, alpha=alpha, linewidths=0)
    ax.figure.colorbar(
        filled, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=style.escape_text(data.label, 40)
    )
    ax.set_ylabel(style.escape_text(data.columns[1], 40))
    style.set_ticks(ax.yaxis, data.axes[1])
    interval = f"{format_percent(data.prob)} HDI"
    return f"Colours are the mean, hatched where the {interval} includes 0. Points are the training rows."
