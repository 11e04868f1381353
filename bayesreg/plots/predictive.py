"""Prior and posterior predictive checks, in a form chosen by the response's support."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesreg.analysis.intervals import DEFAULT_PROB, compute_hdi
from bayesreg.likelihoods import Support
from bayesreg.plots import style
from bayesreg.plots.bins import assign_bins, compute_split_variance
from bayesreg.plots.density import compute_bandwidth, compute_midpoints, estimate_density
from bayesreg.plots.description import format_percent

_N_CURVES, _GRID_SIZE = 50, 200
_MAX_BARS = 40
_CLIP_RATIO = 1e30  # relative to the largest response; Matplotlib's axes overflow before float64 does
_REPLICATE_STYLE: dict[str, Any] = {"color": style.BLUE, "lw": 0.7, "alpha": 0.3}
_INTERVAL_LABEL = f"Simulated: mean and {format_percent(DEFAULT_PROB)} HDI"


@dataclass(frozen=True, eq=False)
class Replicates:
    """Observed responses, and replicated data sets for the same rows."""

    observed: np.ndarray  # (rows,)
    simulated: np.ndarray  # (data sets, rows)
    fitted: np.ndarray  # (rows,): the regression function
    label: str
    support: Support
    binary: bool
    prior: bool  # whether the parameters were drawn from the priors
    cells: np.ndarray | None  # where `fitted` is a leave-one-out prediction, codes for equal predictors


def draw_predictive(data: Replicates, notes: Sequence[str], ax: Axes | None) -> Axes:
    """Draw a predictive check of `data`. Each form adds its own legend and returns its caption notes."""
    ax = style.ensure_axes(ax, width=8.0)
    ax.set_xlabel(style.escape_text(data.label, 60))
    if data.binary:
        draw = _draw_success_rates if data.prior else _draw_reliability
    elif data.prior:  # ECDFs stay readable when the replicates are far wider than the data
        draw = _draw_ecdfs
    else:
        draw = _draw_rootogram if data.support.whole else _draw_densities
    return style.annotate_axes(ax, [*notes, *draw(ax, data)])


def _draw_densities(ax: Axes, data: Replicates) -> list[str]:
    """Point masses have no density, so they are left out of the curves and reported as shares of the rows."""
    atoms, thinned = data.support.atoms, data.simulated[:: max(len(data.simulated) // _N_CURVES, 1)]
    observed, *simulated = (values[~np.isin(values, atoms)] for values in (data.observed, *thinned))
    simulated, notes = (
        [values for values in simulated if len(values)],
        [_describe_atom(data, atom) for atom in atoms],
    )
    if not (len(observed) and simulated):
        return notes
    is_log = _is_positive(data.support) and observed.max() > 50 * observed.min()
    if is_log:
        observed, *simulated = (np.log10(np.maximum(y, np.finfo(float).tiny)) for y in (observed, *simulated))
    bandwidth = compute_bandwidth(observed) or compute_bandwidth(np.concatenate(simulated))
    start, stop = np.quantile(np.concatenate(simulated), [0.005, 0.995])
    first, last = np.quantile(observed, [0.001, 0.999], method="nearest")
    low, high = min(first, start) - 3 * bandwidth, max(last, stop) + 3 * bandwidth
    if not is_log:
        low, high = max(low, data.support.low), min(high, data.support.high)
    edges = np.linspace(low, high, _GRID_SIZE + 1)
    height, *heights = (estimate_density(values, edges, bandwidth) for values in (observed, *simulated))
    x = 10 ** compute_midpoints(edges) if is_log else compute_midpoints(edges)
    curves = ax.plot(x, np.transpose(heights), **_REPLICATE_STYLE)
    (line,) = ax.plot(x, height, color=style.BLACK, lw=2)
    ax.set(xscale="log" if is_log else "linear", ylabel="Density", yticks=[], ylim=(0, None))
    style.set_ticks(ax.xaxis, x)
    style.add_legend(ax, [(line, "Observed"), (curves[0], f"{len(curves)} simulated data sets")])
    return [
        *notes,
        f"The observed density{' of the other rows' * bool(atoms)} should resemble the simulated ones.",
    ]


def _describe_atom(data: Replicates, atom: float) -> str:
    low, high = compute_hdi((data.simulated == atom).mean(axis=1, keepdims=True))
    interval = f"{format_percent(DEFAULT_PROB)} HDI {low[0]:.1%} to {high[0]:.1%}"
    return f"{np.mean(data.observed == atom):.1%} of rows are {atom:g} (simulated: {interval})."


def _draw_ecdfs(ax: Axes, data: Replicates) -> list[str]:
    levels = np.linspace(0, 1, _GRID_SIZE)
    bound = _CLIP_RATIO * max(np.abs(data.observed).max(), 1.0)
    simulated = np.quantile(data.simulated[:_N_CURVES], levels, axis=1, method="nearest").clip(-bound, bound)
    curves = ax.plot(simulated, levels, **_REPLICATE_STYLE)
    (line,) = ax.plot(np.quantile(data.observed, levels, method="nearest"), levels, color=style.BLACK, lw=2)
    low, high = np.quantile(simulated, [0.01, 0.99], method="nearest")
    low, high = min(low, data.observed.min()), max(high, data.observed.max())
    if _is_positive(data.support):
        smallest = min(data.observed[data.observed > 0], default=1.0)
        decade = np.floor(np.log10(max(low, smallest / 1e3))) if not data.support.whole else 0.0
        threshold = 10**decade
        ax.set_xscale("symlog", linthresh=threshold)
        ax.set_xlim(-0.2 * threshold if data.support.contains(0.0) else 0, 2 * high + threshold)
        ax.xaxis.get_major_locator().set_params(numticks=8)  # type: ignore[call-arg]
    else:
        ax.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
        style.set_ticks(ax.xaxis, data.observed)
    ax.set_ylabel("Cumulative proportion of rows")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    label = f"{len(curves)} data sets simulated from the priors"
    style.add_legend(ax, [(line, "Observed"), (curves[0], label)])
    return ["Weak priors should spread well beyond the data, but seldom give implausible values."]


def _draw_rootogram(ax: Axes, data: Replicates) -> list[str]:
    ranges = [np.quantile(y, [0.005, 0.99], method="nearest") for y in (data.observed, data.simulated)]
    low, high = int(np.min(ranges)), int(np.max(ranges))
    low = 0 if low < high / 4 else low
    step = (high - low) // _MAX_BARS + 1
    starts = np.arange(low, high + step + 1, step)
    has_zero_bar = step > 1 and not low  # in a wider bar, a wrong number of zeros would not show
    starts = np.r_[0, starts + 1] if has_zero_bar else starts

    def count_by_bin(values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(starts[1:], values, "right"), minlength=len(starts))

    x, expected = starts + (step - 1) / 2, np.array([count_by_bin(values) for values in data.simulated])
    x[0] = x[1] - step
    bars = ax.bar(x, count_by_bin(data.observed), 0.85 * step, color="#C4C4C4")
    marks = _draw_mean_and_hdi(ax, x, expected)
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    ax.set(ylabel="Rows (square-root scale)", ylim=(0, None))
    sqrt_ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(0, np.sqrt(ax.get_ylim()[1]))
    ax.set_yticks([tick**2 for tick in sqrt_ticks if tick**2 <= ax.get_ylim()[1]])
    style.set_ticks(ax.xaxis, starts)
    style.add_legend(ax, [(bars, "Observed"), (marks, _INTERVAL_LABEL)])
    notes = ["Nearly every bar should end inside its interval."]
    if step > 1:
        notes.append(f"A bar spans {step:,} values{', but the first is 0 alone' * has_zero_bar}.")
    if expected[:, -1].any() or data.observed.max() >= starts[-1]:
        notes.append(f"The last bar is {starts[-1]:,} or more.")
    return notes


def _draw_reliability(ax: Axes, data: Replicates) -> list[str]:
    bins = assign_bins(data.fitted, data.cells is not None, min_bin_count=2)
    membership = bins[:, None] == np.unique(bins)
    bin_weights = membership / membership.sum(axis=0)
    x, simulated = data.fitted @ bin_weights, data.simulated @ bin_weights
    if data.cells is not None:
        variance = compute_split_variance(data.observed - data.fitted, np.ones(len(bins)), data.cells, bins)
        inflation = np.maximum(variance / np.maximum(simulated.var(axis=0), np.finfo(float).eps), 1)
        simulated = np.clip(x + (simulated - x) * np.sqrt(inflation), 0, 1)
    marks = _draw_mean_and_hdi(ax, x, simulated)
    (points,) = ax.plot(x, data.observed @ bin_weights, "D", color=style.BLACK, ms=5, zorder=4)
    ax.axline((x[0], x[0]), slope=1, color=style.GREY, lw=0.8, ls="--")
    ax.set(xlabel=style.escape_text(f"Fitted {data.label}", 60), ylabel="Proportion of successes")
    style.add_legend(ax, [(points, "Observed"), (marks, _INTERVAL_LABEL)])
    return ["Rows are binned by their fitted probability. Nearly every diamond should be on its bar."]


def _draw_success_rates(ax: Axes, data: Replicates) -> list[str]:
    bars = ax.hist(data.simulated.mean(axis=1), 20, range=(0, 1), color=style.BLUE, alpha=0.5, ec="white")[2]
    line = ax.axvline(data.observed.mean(), color=style.BLACK, lw=2)
    ax.set(xlabel=style.escape_text(f"{data.label}, over all rows", 60), ylabel="Data sets")
    style.add_legend(ax, [(line, "Observed"), (bars, "Simulated from the priors")])
    return []


def _is_positive(support: Support) -> bool:
    return support.low == 0 and np.isinf(support.high)


def _draw_mean_and_hdi(ax: Axes, x: np.ndarray, simulated: np.ndarray) -> Line2D:
    ax.vlines(x, *compute_hdi(simulated), color=style.BLUE, lw=1.8, zorder=3)
    return ax.plot(x, simulated.mean(axis=0), "o", ms=4, color=style.BLUE, zorder=3)[0]
