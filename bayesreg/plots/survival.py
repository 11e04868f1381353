"""Survival curves of a model over their nonparametric estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesreg.analysis.survival import StepCurve
from bayesreg.plots import style
from bayesreg.plots.description import format_percent


@dataclass(frozen=True)
class SurvivalCurves:
    """The curves of one group of rows, on the scale of the data."""

    label: str
    model: pd.DataFrame  # `mean hdi_low hdi_high` by time
    estimate: StepCurve


def draw_survival(
    groups: Sequence[SurvivalCurves], response: str, prob: float, notes: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw each group's posterior mean and HDI of survival, with its estimate as a step function."""
    ax = style.ensure_axes(ax, width=8.0)
    entries: list[tuple[Any, str]] = []
    for group, colour in zip(groups, style.choose_colours(len(groups)), strict=True):
        model, times, steps = group.model, group.model.index.to_numpy(), np.r_[1.0, group.estimate.survival]
        band = ax.fill_between(times, model["hdi_low"], model["hdi_high"], color=colour, alpha=0.2, lw=0)
        (line,) = ax.plot(times, model["mean"].to_numpy(), color=colour, lw=1.8)
        edges, step_colour = (
            np.r_[times[0], group.estimate.times, times[-1]],
            colour if group.label else style.BLACK,
        )
        ax.step(edges, np.r_[steps, steps[-1]], where="post", color=step_colour, lw=0.8)
        entries.append(((band, line), group.label or "Model"))
    names = " or ".join(dict.fromkeys(group.estimate.name for group in groups))
    entries.append((Line2D([], [], color=style.BLACK, lw=0.8), f"{names} estimate"))
    ax.set(xlabel=style.escape_text(response, 60), ylabel="Survival probability", ylim=(0, 1.02))
    ax.margins(x=0)
    hint = (
        f"A band is the {format_percent(prob)} HDI of the rows' average survival. The steps should follow it."
    )
    return style.annotate_axes(ax, [*notes, hint], entries)
