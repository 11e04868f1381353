"""Forest plots of coefficients and group effects, and bar charts of component probabilities."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesreg.plots import style

_ROW_HEIGHT = 0.24  # inches
_MAX_LABEL_LENGTH = 40


def draw_forest(
    segments: pd.DataFrame, annotations: Sequence[str], x_label: str, notes: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw a forest plot, with one of `annotations` at the right of each row.

    `segments` has the columns `hdi_low mean hdi_high`, with a row for each segment of each name's HDI.
    """
    rows, names = pd.factorize(segments.index)
    width = _compute_width(names) + 0.065 * max(map(len, annotations))
    ax = style.ensure_axes(ax, width, _compute_height(len(names)))
    _draw_intervals(ax, rows, segments)
    _label_rows(ax, names)
    right_axis = ax.secondary_yaxis("right")
    right_axis.set_ticks(range(len(names)), annotations)
    right_axis.tick_params(length=0, labelsize="small", labelcolor=style.GREY)
    right_axis.spines["right"].set_visible(False)
    ax.set_xlabel(x_label)
    return style.annotate_axes(ax, notes)


def draw_groups(
    effects: Mapping[str, pd.DataFrame], max_labels: int, x_label: str, notes: Sequence[str]
) -> np.ndarray:
    """Draw a forest plot for each table of `hdi_low mean hdi_high` by level in `effects`.

    A table with more than `max_labels` rows has labels on `max_labels // 2 + 1` of them.
    """
    names = [name for table in effects.values() for name in table.index]
    label_counts = [n if n <= max_labels else max_labels // 2 + 1 for n in map(len, effects.values())]
    height = _compute_height(max(label_counts)) - 0.4
    axes = style.create_panels(effects, 3, _compute_width(names) - (1.5 if len(effects) > 1 else 0), height)
    for ax, table, n_labels in zip(axes, effects.values(), label_counts, strict=True):
        _draw_intervals(ax, np.arange(len(table)), table, (n_labels / len(table)) ** 0.5)
        _label_rows(ax, table.index, n_labels)
        ax.set_xlabel(x_label, fontsize="small")
    return style.annotate_panels(axes, notes)


def draw_probabilities(table: pd.DataFrame, x_label: str, notes: Sequence[str], ax: Axes | None) -> Axes:
    """Draw a stacked horizontal bar for each row of `table`, with one part per column."""
    n_rows, n_columns = table.shape
    width = _compute_width(table.index) + 1.5 * (n_columns > 1)
    ax = style.ensure_axes(ax, width, _compute_height(max(n_rows, n_columns)))
    start, entries = np.zeros(n_rows), []
    for (name, column), colour in zip(table.fillna(0).items(), style.choose_colours(n_columns), strict=True):
        bars = ax.barh(np.arange(n_rows), column, 0.75, start, color=colour, edgecolor="white", lw=0.5)
        for row, value in enumerate(column):
            if value > 0.1:
                centre = start[row] + value / 2
                ax.text(centre, row, f"{value:.0%}", ha="center", va="center_baseline", size="small", c="w")
        start += column.to_numpy()
        entries.append((bars, name))
    _label_rows(ax, table.index)
    ax.set(xlim=(0, 1), xlabel=x_label)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return style.annotate_axes(ax, notes, entries if n_columns > 1 else ())


def _draw_intervals(ax: Axes, rows: np.ndarray, table: pd.DataFrame, size: float = 1.0) -> None:
    ax.axvline(0, color=style.GREY, lw=0.8, ls="--")
    ax.hlines(rows, table["hdi_low"], table["hdi_high"], color=style.BLUE, lw=2.2 * size)
    ax.plot(table["mean"].to_numpy(), rows, "o", ms=5 * size, mew=size, color=style.BLACK, mfc="white")
    ax.grid(axis="y", color="#EEEEEE")
    ax.set_axisbelow(True)
    style.set_ticks(ax.xaxis, table["hdi_low"], max_ticks=5)


def _label_rows(ax: Axes, names: pd.Index, n_labels: int | None = None) -> None:
    indices = np.linspace(0, len(names) - 1, n_labels or len(names)).round().astype(int)
    ax.set_yticks(indices, [style.escape_text(name, _MAX_LABEL_LENGTH, lines=1) for name in names[indices]])
    margin = 0.6 + 0.01 * len(names)
    ax.set_ylim(len(names) - 1 + margin, -margin)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _compute_width(names: Sequence[str]) -> float:
    return 4.8 + 0.07 * min(max(map(len, names)), _MAX_LABEL_LENGTH)


def _compute_height(n_rows: int) -> float:
    return 1.3 + _ROW_HEIGHT * max(n_rows, 2)
