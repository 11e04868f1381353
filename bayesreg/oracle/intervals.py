"""Quantiles and highest-density intervals (HDIs) of many smooth distributions at once.

The HDI of a multimodal distribution is a union of segments. An array `ends` has, for each distribution, the
lower and the upper end of each segment in turn.
"""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np
from scipy import special

Monotone = Callable[[np.ndarray], np.ndarray]

_NEWTON_STEPS = 25
_MIN_SEGMENT_MASS = 0.01
_LOWER_FRACTIONS = special.expit(np.linspace(-7, 7, 21))  # of the mass outside an interval


class Distributions(Protocol):
    """One distribution a row. Points and results are shaped (rows, any number)."""

    def evaluate_cdf(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the cdf and its first two derivatives: the density and the density's slope."""

    def approximate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return initial values for the quantiles at `levels`, which are the same for all rows."""

    def compute_bounds(self) -> np.ndarray:
        """Return two points that have all the mass between them."""

    def take_rows(self, rows: np.ndarray) -> Self: ...


def find_quantiles(distributions: Distributions, levels: np.ndarray) -> np.ndarray:
    """Return (rows, levels), by Newton's method safeguarded by bisection. `levels` may differ by row."""
    points = distributions.approximate_quantiles(np.atleast_2d(levels)[0])
    low, high = np.hsplit(distributions.compute_bounds(), 2)
    last_step = high - low
    for _ in range(200):
        cdf, density, _ = distributions.evaluate_cdf(points)
        error = cdf - levels
        low, high = np.where(error < 0, points, low), np.where(error < 0, high, points)
        converged = (np.abs(error) < 1e-13) | (high - low <= 4 * np.spacing(np.abs(points)))
        if converged.all():
            break
        with np.errstate(all="ignore"):
            newton = points - error / density
        accepted = (low <= newton) & (newton <= high) & (np.abs(newton - points) < last_step / 2)
        updated = np.where(converged, points, np.where(accepted, newton, (low + high) / 2))
        points, last_step = updated, np.abs(updated - points)
    return points


def find_shortest_interval(
    distributions: Distributions, prob: float, transform: Monotone | None
) -> np.ndarray:
    """Return the untransformed ends (rows, 2) of the interval of mass `prob` shortest after `transform`."""
    below = (1 - prob) * _LOWER_FRACTIONS
    start, _ = _select_shortest(distributions.approximate_quantiles(np.r_[below, below + prob]), transform)
    ends, solved = solve_ends(distributions, start, prob, transform)
    solved &= _compute_widths(ends, transform) < 1.25 * _compute_widths(start, transform)
    for row in np.flatnonzero(~solved):
        ends[row] = _search_interval(distributions.take_rows(np.array([row])), prob, transform)
    if transform:
        with np.errstate(all="ignore"):  # no interval can be given where all of them cross a pole
            is_finite = np.isfinite(transform(ends)).all(axis=1)
            ends[is_finite & np.isinf(_compute_widths(ends, transform))] = np.nan
    return ends


def find_hdi_segments(distribution: Distributions, approximation: Distributions, prob: float) -> np.ndarray:
    """Return the `ends` of one distribution's HDI, starting from the HDI of a cheaper `approximation`.

    A segment of negligible mass would only widen the outer ends, so it is dropped where the other segments
    can absorb its mass.
    """
    initial = _approximate_segments(approximation, prob)
    kept = np.diff(approximation.evaluate_cdf(initial)[0])[0, ::2] >= min(_MIN_SEGMENT_MASS, prob / 10)
    for start in (initial[:, kept.repeat(2)], initial) if kept.any() else (initial,):
        ends, solved = solve_ends(distribution, start, prob)
        if solved[0] and np.diff(ends)[0, ::2].sum() < 1.5 * np.diff(initial)[0, ::2].sum():
            return ends
    return _approximate_segments(distribution, prob)


def solve_ends(
    distributions: Distributions, start: np.ndarray, prob: float, transform: Monotone | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the HDI conditions by Newton's method from the ends `start`; return the ends and a success mask.

    The conditions are that the segments have total mass `prob`, and that the density after `transform` is
    equal at all their ends.
    """
    ends, solved, rows = start.copy(), np.zeros(len(start), dtype=bool), np.arange(len(start))
    sign = np.resize([-1.0, 1.0], start.shape[1])
    for _ in range(_NEWTON_STEPS):
        points = ends[rows]
        cdf, density, slope = distributions.evaluate_cdf(points)
        with np.errstate(all="ignore"):
            log_pdf, score = np.log(density), slope / density
            width = np.diff(points)[:, ::2].repeat(2, axis=1)
            if transform:  # its log Jacobian, by central differences
                left, middle, right = (transform(points + side * width * 1e-4) for side in (-1, 0, 1))
                log_pdf -= np.log(np.abs(right - left))
                score -= 2 * (right - 2 * middle + left) / (right - left) / (width * 1e-4)
            gain = sign * density / score  # the derivative of the mass in an end's log density
            level = (prob - cdf @ sign + np.vecdot(gain, log_pdf)) / gain.sum(axis=1)
            step = (level[:, None] - log_pdf) / score
            size = np.abs(step * np.hypot(score, 1 / width)).max(axis=1)
            ends[rows] = points + step / np.maximum(size / 2, 1)[:, None]
            is_minimum = gain.sum(axis=1) * np.sign(-sign * score).prod(axis=1) < 0  # of the total width
        converged = (size < 3e-5) | (np.abs(step) <= 4 * np.spacing(np.abs(points))).all(axis=1)
        solved[rows] = converged & is_minimum & (np.diff(ends[rows]) > 0).all(axis=1)
        if not len(active := np.flatnonzero(~converged & np.isfinite(size))):
            break
        if len(active) < len(rows):
            rows, distributions = rows[active], distributions.take_rows(active)
    return ends, solved


def _approximate_segments(distribution: Distributions, prob: float) -> np.ndarray:
    """Return the `ends` of the densest cells of an adaptive grid. Their mass is accurate to a few 1e-6."""
    points = distribution.approximate_quantiles(special.ndtr(np.linspace(-5, 5, 65)))
    points = np.union1d(points, find_quantiles(distribution, np.array([1e-9, 1 - 1e-9])))
    table = np.vstack([points, *distribution.evaluate_cdf(points[None])[:2]])
    while True:
        points, cdf, density = table
        mass, width = np.diff(cdf), np.diff(points)
        heights = np.stack([density[:-1], density[1:], mass / width])
        order = np.argsort(-heights[2])
        level = heights[2, order[np.searchsorted(mass[order].cumsum()[:-1], prob)]]
        # A cell is bisected while it contains an end, or a gap or a mode that its own ends do not show.
        contains_end = (heights.min(axis=0) <= level) & (heights.max(axis=0) >= level)
        is_nonlinear = np.abs(heights[:2].mean(axis=0) - heights[2]) > heights[2] / 10
        split = (contains_end | is_nonlinear) & (mass > 1e-6) & (width > 16 * np.spacing(abs(points[1:])))
        if not split.any():
            return points[np.diff(heights[2] >= level, prepend=False, append=False)][None]
        midpoints = (points[:-1] + width / 2)[None, split]
        added = np.vstack([midpoints, *distribution.evaluate_cdf(midpoints)[:2]])
        table = np.insert(table, np.flatnonzero(split) + 1, added, axis=1)


def _compute_widths(pairs: np.ndarray, transform: Monotone | None) -> np.ndarray:
    """Return the widths along axis 1 after `transform`: infinite across a pole, such as that of 1 / y."""
    low, high = pairs[:, 0], pairs[:, 1]
    if transform is None:
        return high - low
    with np.errstate(all="ignore"):
        inside = np.where(np.isinf(low), high - 1e6, np.minimum((low + high) / 2, low + 1e6))
        low, middle, high = transform(low), transform(inside), transform(high)
        variation = np.abs(middle - low) + np.abs(high - middle)
        return np.where(variation <= np.abs(high - low) * (1 + 1e-9), np.abs(high - low), np.inf)


def _select_shortest(candidates: np.ndarray, transform: Monotone | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the shortest of each row's `candidates` (all lower ends, then all upper ends), and its index."""
    pairs = candidates.reshape(len(candidates), 2, candidates.shape[1] // 2)
    best = _compute_widths(pairs, transform).argmin(axis=1)
    return pairs[np.arange(len(pairs)), :, best], best


def _search_interval(distribution: Distributions, prob: float, transform: Monotone | None) -> np.ndarray:
    """Find the shortest interval by grid search in the mass below it: slow, but robust at edges and gaps."""
    if not np.diff(bounds := distribution.compute_bounds()):
        return bounds[0]
    below = (1 - prob) * np.r_[0, _LOWER_FRACTIONS, 1]
    for _ in range(10):
        candidates = find_quantiles(distribution, np.r_[below, below + prob])
        candidates[:, :1][:, below[:1] == 0] = -np.inf
        candidates[:, -1:][:, below[-1:] == 1 - prob] = np.inf
        ends, (best,) = _select_shortest(candidates, transform)
        if np.isinf(ends).any():  # the density is highest at the edge of the support
            break
        refined, solved = solve_ends(distribution, ends, prob, transform)
        if solved[0] and _compute_widths(refined, transform) <= _compute_widths(ends, transform):
            return refined[0]
        below = np.linspace(below[max(best - 1, 0)], below[min(best + 1, len(below) - 1)], 9)
    return ends[0]
