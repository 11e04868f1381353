"""Shared figure style: colours, figure creation, ticks, legends, captions and text escaping."""

import math
import textwrap
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from bayesreg.errors import InputError
from bayesreg.plots.margins import AutoMargins, has_auto_layout, has_auto_margins

# The colours of Okabe and Ito (2008), which colour-blind readers can tell apart, less their faint yellow.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
BLACK, GREY, LIGHT_GREY = "#222222", "#666666", "#DDDDDD"
PALETTE = (BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, BLACK)
CLIPPED_NOTE = "Narrow spikes are cut off at the top."
LEGEND_WIDTH = 28  # characters
_CHARACTERS_PER_INCH = 15  # of caption text, at a font size of 10

type LegendEntries = Sequence[tuple[Any, str]]  # (handle, label) pairs

# While this is True, new figures bypass pyplot: they need no backend and are never left open.
OFFSCREEN = ContextVar("offscreen", default=False)


def choose_colours(count: int) -> list[Any]:
    """Return `count` colour-blind-safe colours: from `PALETTE` if it has enough, else from viridis."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [tuple(rgba) for rgba in colormaps["viridis"](np.linspace(0, 0.9, count))]


def escape_text(text: object, width: int | None = None, lines: int = 2) -> str:
    """Escape mathtext in `text`, wrap it at `width`, and elide its middle if it exceeds `lines` lines."""
    result = str(text)
    if width and len(result) > width * lines:
        half = width * lines // 2 - 1
        result = f"{result[:half]}…{result[-half:]}"
    return (textwrap.fill(result, width) if width else result).replace("$", r"\$")


def create_figure(width: float, height: float) -> Figure:
    """Create an empty figure with automatic margins. `width` and `height` are in inches."""
    if OFFSCREEN.get():
        figure = Figure(figsize=(width, height))
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(width, height))
    figure.add_artist(AutoMargins(figure))
    return figure


def ensure_axes(ax: Axes | None = None, width: float = 7.5, height: float = 4.2) -> Axes:
    """Validate and return `ax`, or create a figure with one Axes if `ax` is None."""
    if ax is None:
        return apply_theme(create_figure(width, height).add_subplot())
    if not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one Matplotlib Axes, not {type(ax).__name__}.")
    return ax


def create_panels(
    titles: Collection[str], max_columns: int = 3, width: float = 2.9, height: float = 2.1
) -> np.ndarray:
    """Create a figure and return a flat array with one Axes per title. Sizes are in inches per panel."""
    n_rows = math.ceil(len(titles) / max_columns)
    n_columns = math.ceil(len(titles) / n_rows)
    figure = create_figure(max(width * n_columns, 5.0), height * n_rows + 0.6)
    grid = figure.add_gridspec(n_rows, n_columns)
    for index, title in enumerate(titles):
        ax = apply_theme(figure.add_subplot(grid[index]))
        ax.set_title(escape_text(title, 30), fontsize="medium", y=1)  # automatic positioning is slow
    return np.array(figure.axes)


def apply_theme(ax: Axes) -> Axes:
    """Style the spines and ticks of `ax`, and return it."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.spines[:].set_in_layout(False)  # tick labels extend further, and measuring spines is slow
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def get_point_style(count: int) -> tuple[float, float]:
    """Return the marker area and the opacity for a scatter plot of `count` points."""
    density = math.sqrt(max(count, 100) / 100)
    return max(18 / density, 4), 0.7 / math.sqrt(density)


def set_ticks(axis: Axis, values: Any, max_ticks: int = 8) -> None:
    """Set the locator and formatter of `axis` for `values`: concise dates, or numbers with no offset."""
    if values.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=max_ticks)
        axis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    elif axis.get_scale() == "linear":
        integer = bool((values % 1 == 0).all()) and np.ptp(axis.get_view_interval()) > 3
        axis.set_major_locator(MaxNLocator(max_ticks, steps=[1, 2, 2.5, 5, 10], integer=integer))
        # Only a power of ten needs mathtext, which would otherwise be a fifth of the time to draw a figure.
        is_moderate = 1e-4 < np.abs(axis.get_view_interval()).max() < 1e6
        axis.set_major_formatter(ScalarFormatter(useOffset=False, useMathText=not is_moderate))


def set_level_ticks(ax: Axes, labels: Sequence[str]) -> None:
    """Label the x positions 0, 1, ... with `labels`, rotated if they would overlap."""
    label_width = int(8 * ax.bbox.width / ax.figure.dpi / len(labels))
    if max(len(word) for label in labels for word in label.split() or [""]) <= label_width:
        ax.set_xticks(range(len(labels)), [escape_text(label, label_width, lines=3) for label in labels])
    else:
        texts = [escape_text(label, 28, lines=1) for label in labels]
        ax.set_xticks(range(len(labels)), texts, rotation=60, ha="right", rotation_mode="anchor")
    ax.set_xlim(-0.6, len(labels) - 0.4)


def add_legend(ax: Axes, entries: LegendEntries, title: str | None = None) -> None:
    """Add a legend: beside `ax` if its figure has an automatic layout, else inside it."""
    handles, labels = zip(*entries, strict=True)
    position: dict[str, Any] = {"loc": "best"}
    if has_auto_layout(ax.figure):
        position = {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0), "frameon": False}
    texts = [escape_text(label, LEGEND_WIDTH) for label in labels]
    heading = title and escape_text(title, LEGEND_WIDTH)
    ax.legend(handles, texts, title=heading, alignment="left", fontsize="small", **position)


def annotate_axes(ax: Axes, notes: Sequence[str], entries: LegendEntries = ()) -> Axes:
    """Add a legend of `entries` and a caption of `notes` to `ax`, and return it.

    The caption goes at the bottom of a figure from `create_figure`. In a user's figure it goes below `ax` if
    the layout is automatic, and otherwise above it.
    """
    figure = ax.figure
    if entries:
        add_legend(ax, entries)
    if not notes:
        return ax
    text = _format_caption(notes, ax.bbox.width / figure.dpi)
    if has_auto_margins(figure) and len(figure.axes) == 1 and not figure.get_supxlabel():
        annotate_panels(np.array([ax]), notes)
    elif has_auto_layout(figure):
        below: Any = ("axes fraction", ax.xaxis.label)
        position = {"xycoords": below, "xytext": (0, -6), "textcoords": "offset points", "va": "top"}
        ax.annotate(text, (0, 0), fontsize="small", color=GREY, annotation_clip=False, **position)
    else:
        ax.set_title(text, loc="left", fontsize="small", color=GREY)
    return ax


def annotate_panels(axes: np.ndarray, notes: Sequence[str], entries: LegendEntries = ()) -> np.ndarray:
    """Add one legend of `entries` above `axes` and one caption of `notes` below, and return `axes`."""
    figure = axes[0].figure
    if entries:
        handles, labels = [handle for handle, _ in entries], [escape_text(label, 40) for _, label in entries]
        figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    if notes:
        width, height = np.divide(figure.bbox.size, figure.dpi)
        text = _format_caption(notes, 0.95 * width)
        caption = figure.supxlabel(text, x=0.1 / width, ha="left", fontsize="small", color=GREY)
        caption.set_y(0.08 / height)  # constrained layout reserves no space if `y` is passed to supxlabel
    return axes


def _format_caption(notes: Sequence[str], inches: float) -> str:
    characters = _CHARACTERS_PER_INCH * inches * 10 / rcParams["font.size"]
    return escape_text(" ".join(notes), max(int(characters), 20), lines=8)
