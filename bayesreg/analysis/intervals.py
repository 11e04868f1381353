"""Highest-density intervals and summaries of draws, and weighted quantiles of data."""

from collections.abc import Callable, Sequence
from numbers import Real

import numpy as np

from bayesreg.errors import InputError

type Bounds = tuple[np.ndarray, np.ndarray]  # lower and upper

DEFAULT_PROB = 0.94
_WEIGHT_DECAY = 3  # with 4,000 draws, an interval 0.5% longer than the shortest has weight 1/e
_MAX_EXCESS = 6  # the negative log weight above which the shortest interval is used instead


def check_prob(prob: float) -> float:
    """Return `prob` as a float. Raise `InputError` unless 0 < `prob` < 1."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise InputError(f"`prob` must be between 0 and 1, such as 0.94, not {prob!r}.")
    return float(prob)


def compute_hdi(draws: np.ndarray, prob: float = DEFAULT_PROB, discrete: bool = False) -> Bounds:
    """Return the bounds of the shortest interval that contains `prob` of `draws`, along the first axis.

    With `discrete`, the draws are integers, and of equally short intervals the one with most draws is chosen.
    """
    lows, highs = _list_intervals(draws, prob)
    widths = highs - lows
    if discrete:
        ties = _count_prior_ties(lows) + _count_prior_ties(highs[..., ::-1])[..., ::-1]
        widths -= ties / (2 * len(draws))
    best = widths.argmin(axis=-1)
    return _take_at(lows, best), _take_at(highs, best)


def compute_smooth_hdi(draws: np.ndarray, prob: float) -> Bounds:
    """Return an HDI at the mean position of the intervals that are shortest within Monte Carlo error.

    The position of the single shortest interval is noisy, which would make a band's edges jagged.
    """
    lows, highs = _list_intervals(draws, prob)
    widths = highs - lows
    shortest = widths.min(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        excess = (widths / shortest - 1) * _WEIGHT_DECAY * np.sqrt(len(draws))
        weights = np.exp(-excess)
        mean_index = np.nan_to_num(weights @ np.arange(widths.shape[-1]) / weights.sum(axis=-1))
    mean_index = mean_index.round().astype(int)
    # Between two modes, the mean position of the short intervals can be that of a long one.
    best = np.where(_take_at(excess, mean_index) < _MAX_EXCESS, mean_index, widths.argmin(axis=-1))
    return _take_at(lows, best), _take_at(highs, best)


def summarise_draws(draws: np.ndarray, prob: float, statistic: str = "mean") -> dict[str, np.ndarray]:
    """Return the `statistic` ("mean" or "median"), `sd`, `hdi_low` and `hdi_high` over the first axis."""
    with np.errstate(over="ignore", invalid="ignore"):  # back-transformed draws can be infinite
        low, high = compute_hdi(draws, prob)
        draws = np.asarray(draws, dtype=float)  # a sum of float32 draws would lose digits
        centre = draws.mean(axis=0) if statistic == "mean" else np.median(draws, axis=0)
        return {statistic: centre, "sd": np.sqrt(compute_variance(draws)), "hdi_low": low, "hdi_high": high}


def find_quantile_indices(
    values: np.ndarray, weights: np.ndarray, levels: Sequence[float], rounding: Callable = np.round
) -> np.ndarray:
    """Return the indices of the `values` at the quantiles `levels`, with each repeated by its weight.

    Weights below 1 are first scaled up. `rounding` picks one of the two ranks around a level.
    """
    order = np.flatnonzero(weights)
    order = order[np.argsort(values[order])]
    cumulative = np.cumsum(weights[order] / min(weights[order].min(), 1))
    ranks = rounding(np.multiply(levels, cumulative[-1] - 1))
    return order[np.searchsorted(cumulative[:-1], ranks, side="right")]


def compute_variance(draws: np.ndarray) -> np.ndarray:
    """Return the sample variance over the first axis, in half the time of `np.var`."""
    deviations = draws - draws.mean(axis=0)
    return np.vecdot(deviations.T, deviations.T).T / (len(draws) - 1)


def _take_at(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, indices[..., None], -1)[..., 0]


def _list_intervals(draws: np.ndarray, prob: float) -> Bounds:
    """Return the bounds of every interval that contains `prob` of `draws`, ascending on the last axis."""
    count, values = len(draws), np.array(np.moveaxis(draws, 0, -1), dtype=float, order="C")
    size = count - min(int(check_prob(prob) * count), count - 1)
    if 4 * size > count:
        values.sort()
    else:  # two single partitions are vectorised, where one with two pivots is not
        values.partition(size)
        values[..., size:].partition(count - 2 * size)
        values[..., :size].sort()
        values[..., -size:].sort()
    return values[..., :size], values[..., -size:]


def _count_prior_ties(ordered: np.ndarray) -> np.ndarray:
    """Return the number of equal entries that precede each entry of `ordered`."""
    indices = np.arange(ordered.shape[-1])
    is_run_start = np.diff(ordered, prepend=np.nan) != 0
    return indices - np.maximum.accumulate(indices * is_run_start, axis=-1)
