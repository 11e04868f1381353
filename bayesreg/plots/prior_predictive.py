"""The prior predictive figure: simulated responses, regression lines, and each row's probability or rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from bayesreg.likelihoods import Likelihood
from bayesreg.plots import style
from bayesreg.plots.band_data import format_value
from bayesreg.plots.description import format_number, format_percent

CURVE_COUNT = 50  # of simulated data sets, and of regression lines
_BIN_COUNT, _MAX_SUCCESS_BINS = 50, 25
_EXTREME_PROBABILITY = 0.01  # the distance within which a probability counts as near 0 or 1
_MAX_MAGNITUDE = 1e100  # Matplotlib's axes overflow before float64 does
_MAX_LINEAR_RATIO = 100  # between positive values on a linear axis; beyond it, the axis is logarithmic
_CURVE_STYLE: dict[str, Any] = {"color": style.BLUE, "lw": 0.8, "alpha": 0.35}
_OBSERVED_STYLE: dict[str, Any] = {"color": style.BLACK, "lw": 2}


@dataclass(frozen=True, eq=False)
class PriorLines:
    """Draws of the regression function along one predictor."""

    x: pd.Series  # (points,), with the predictor's name
    discrete: bool
    values: np.ndarray  # (draws, points)
    label: str


@dataclass(frozen=True, eq=False)
class PriorSimulation:
    """The input of `draw_prior_predictive`."""

    likelihood: Likelihood
    label: str  # of the response
    observed: np.ndarray | None  # (rows,)
    responses: np.ndarray  # (data sets, rows)
    lines: PriorLines | None
    linear_predictors: np.ndarray | None  # (draws, rows); None under the identity link


def draw_prior_predictive(simulation: PriorSimulation, notes: Sequence[str]) -> np.ndarray:
    """Draw a panel for each part of `simulation`. The caption starts with the range that the priors imply."""
    likelihood, lines, eta = simulation.likelihood, simulation.lines, simulation.linear_predictors
    quantity = _get_quantity_name(likelihood)
    titles = ["Simulated responses"]
    titles += ["Regression lines"] if lines else []
    titles += [] if eta is None else [f"Each row's {quantity}"]
    has_long_labels = lines and lines.discrete and sum(len(format_value(level)) for level in lines.x) > 24
    axes = style.create_panels(titles, width=3.9, height=4.8 if has_long_labels else 3.5)
    findings = (_draw_success_rates if likelihood.binary else _draw_ecdfs)(axes[0], simulation)
    if lines:
        _draw_lines(axes[1], lines, likelihood)
    if eta is not None and likelihood.link_function.bounded:
        findings = [*_draw_probabilities(axes[-1], likelihood.link_function.inverse, eta), *findings]
    elif eta is not None:
        findings = [*_draw_rates(axes[-1], likelihood, eta, quantity), *findings]
    entries = [(Line2D([], [], color=style.BLUE), "Drawn from the priors")]
    if simulation.observed is not None:
        entries.append((Line2D([], [], **_OBSERVED_STYLE), "Observed"))
    return style.annotate_panels(axes, [*findings, *notes], entries)


def _get_quantity_name(likelihood: Likelihood) -> str:
    """Return the name of the inverse link of the linear predictor."""
    if likelihood.link_function.bounded:
        return "probability" if likelihood.support.whole else "mean"
    if likelihood.support.whole:
        return "rate"
    return "mean" if likelihood.transform_to_gaussian(np.ones(1)) is None or likelihood.additive else "median"


def _draw_success_rates(ax: Axes, simulation: PriorSimulation) -> list[str]:
    row_count = simulation.responses.shape[1]
    step = row_count // _MAX_SUCCESS_BINS + 1  # every bin spans the same number of possible counts
    edges = (np.arange(0, row_count + step + 1, step) - 0.5) / row_count
    _draw_histogram(ax, simulation.responses.mean(axis=1), edges, "Share of data sets")
    if simulation.observed is not None:
        ax.axvline(simulation.observed.mean(), **_OBSERVED_STYLE)
    ax.set_xlabel("Share of successes in a data set")
    return []


def _draw_ecdfs(ax: Axes, simulation: PriorSimulation) -> list[str]:
    """Draw the empirical distribution functions of some data sets, and return the range of all in words."""
    ax.set(xlabel=style.escape_text(simulation.label, 40), ylabel="Share of rows at or below")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    responses = simulation.responses[:CURVE_COUNT].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    observed = simulation.observed
    if not responses.size:
        return []
    levels = np.linspace(0, 1, responses.shape[1] + 1)

    def plot_ecdfs(values: np.ndarray, line_style: dict[str, Any]) -> None:
        ordered = np.sort(np.atleast_2d(values)).T
        ax.plot(np.vstack([ordered[:1], ordered]), levels, drawstyle="steps-post", **line_style)

    limits = _set_scale(ax.xaxis, responses, simulation.likelihood, observed)
    ax.set_xlim(limits)
    plot_ecdfs(responses, _CURVE_STYLE)
    if observed is not None:
        plot_ecdfs(observed, _OBSERVED_STYLE)
    low, high = np.quantile(simulation.responses, [0.05, 0.95], method="nearest")
    return [f"90% of the simulated responses are between {format_number(low)} and {format_number(high)}."]


def _draw_lines(ax: Axes, lines: PriorLines, likelihood: Likelihood) -> None:
    values = lines.values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    if np.isfinite(values).any():
        ax.set_ylim(_set_scale(ax.yaxis, values[np.isfinite(values)], likelihood))
    if lines.discrete:
        ax.plot(values.T, marker="o", ms=3, **_CURVE_STYLE)
        style.set_level_ticks(ax, [format_value(level) for level in lines.x])
    else:
        ax.plot(lines.x.to_numpy(), values.T, **_CURVE_STYLE)
        style.set_ticks(ax.xaxis, lines.x, max_ticks=5)
    ax.set(xlabel=style.escape_text(lines.x.name, 40), ylabel=style.escape_text(lines.label, 36))


def _set_scale(
    axis: Axis, values: np.ndarray, likelihood: Likelihood, observed: np.ndarray | None = None
) -> tuple[float, float]:
    """Choose the scale of `axis`, and return limits that hold 98% of `values` and all that is `observed`."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if observed is not None:
        low, high = min(low, observed.min()), max(high, observed.max())
    set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")  # type: ignore[attr-defined]
    is_positive = likelihood.link_name != "identity" and not likelihood.link_function.bounded and low >= 0
    floor = 1.0 if likelihood.support.whole and not low else max(low, 1 / _MAX_MAGNITUDE)
    if is_positive and high > _MAX_LINEAR_RATIO * floor:
        if low:
            set_scale("log")
        else:
            set_scale("symlog", linthresh=floor, linscale=max(np.log10(high / floor) / 6, 1))
        axis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
        return low / 2 if low else -0.2 * floor, 2 * high
    margin = (high - low) / 20 or abs(high) / 20 or 1.0
    axis.set_view_interval(low - margin, high + margin, ignore=True)
    style.set_ticks(axis, values, max_ticks=5)
    return low - margin, high + margin


def _draw_probabilities(ax: Axes, inverse_link: Any, eta: np.ndarray) -> list[str]:
    """Draw the probabilities of all draws and rows, and return the share that is near 0 or 1 in words."""
    with np.errstate(over="ignore"):
        probabilities = inverse_link(eta).ravel()
    bars = _draw_histogram(ax, probabilities, np.linspace(0, 1, _BIN_COUNT + 1))
    ax.set_xlabel("Probability")
    low, high = _EXTREME_PROBABILITY, 1 - _EXTREME_PROBABILITY
    extreme_share = np.mean((probabilities < low) | (probabilities > high))
    statement = f"{extreme_share:.0%} of the rows' probabilities are below {low:g} or above {high:g}"
    if extreme_share <= 0.5:
        return [f"Under the priors, {statement}."]
    for bar in (bars[0], bars[-1]):
        bar.set_facecolor(style.VERMILION)
    warning = f"Most probabilities\nare near 0 or 1 ({extreme_share:.0%})"
    ax.text(0.5, 0.85, warning, transform=ax.transAxes, ha="center", va="top", color=style.VERMILION)
    return [
        f"Warning: the priors put most rows at a probability of almost 0 or 1: {statement}. Unless the "
        "outcomes are that certain, narrow the priors, or centre and scale the predictors."
    ]


def _draw_rates(ax: Axes, likelihood: Likelihood, eta: np.ndarray, quantity: str) -> list[str]:
    """Draw the inverse link of `eta` on a logarithmic axis, and return its range in words."""
    with np.errstate(all="ignore"):
        log_rates = eta if likelihood.link_name == "log" else np.log(likelihood.link_function.inverse(eta))
    exponents = log_rates[np.isfinite(log_rates)] / np.log(10)
    findings = []
    if invalid_share := 1 - exponents.size / eta.size:
        findings.append(f"Warning: {invalid_share:.1%} of the rows' {quantity}s are not above 0.")
    if not exponents.size:
        return findings
    start, low, high, stop = np.quantile(exponents, [0.005, 0.05, 0.95, 0.995])
    _draw_histogram(ax, exponents, np.histogram_bin_edges(exponents, _BIN_COUNT, (start, stop)))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda exponent, _: _format_power_of_ten(exponent)))
    ax.set_xlabel(f"{quantity.capitalize()} (log scale)")
    interval = f"{_format_power_of_ten(low)} and {_format_power_of_ten(high)}"
    return [*findings, f"Under the priors, 90% of the rows' {quantity}s are between {interval}."]


def _format_power_of_ten(exponent: float) -> str:
    """Format 10**`exponent`, which may be beyond the range of floats."""
    return format_number(10**exponent) if abs(exponent) < 5 else f"1e{exponent:+.0f}"


def _draw_histogram(
    ax: Axes, values: np.ndarray, edges: np.ndarray, y_label: str = "Share of rows, over all draws"
) -> BarContainer:
    """Draw the share of `values` in each bin, and return the bars."""
    shares = np.histogram(values, edges)[0] / max(len(values), 1)
    bars = ax.bar(edges[:-1], shares, np.diff(edges), align="edge", color=style.SKY, ec="white", lw=0.3)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: format_percent(share)))
    ax.set_ylabel(y_label)
    return bars
