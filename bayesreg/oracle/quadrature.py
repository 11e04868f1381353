"""The trapezoid rule in the logarithm of a scale, on an adaptive grid.

On a smooth density that decays at both ends, the rule's error falls exponentially with the step. The log of a
power-law tail is linear in this coordinate, so the terms beyond the grid are summed as a geometric series. A
moment exists exactly when that series converges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.errors import InputError, NoClosedFormError

_MAX_NODES = 2**18
_MAX_WIDTH = 700.0
_MIN_TAIL_DISTANCE = 20.0  # a tail counts as a power law only this far from the mode
_EXTENSION = 5.0
_MAX_SERIES_RATIO = 1 - 1e-5


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes. Beyond an open end, the integrand continues as a power law."""

    nodes: np.ndarray
    step: float = 1.0
    open_ends: tuple[int, ...] = ()  # 0 for the first node, -1 for the last


SINGLE_NODE = Grid(np.zeros(1))  # the grid of a fixed scale


def sum_in_log_space(log_terms: np.ndarray, axis: int) -> np.ndarray:
    """Compute SciPy's `logsumexp`, without its overhead on small arrays."""
    shift = log_terms.max(axis=axis, keepdims=True)
    return np.log(np.exp(log_terms - shift).sum(axis=axis)) + shift.squeeze(axis)


def find_grid(
    log_integrands: Callable[[Grid], np.ndarray],
    bracket: Sequence[float],
    step: float,
    depth: float,
    margin: float = 0.0,
) -> Grid:
    """Trim, extend and refine a grid until each integral has a relative error of about exp(-depth).

    Args:
        log_integrands: Returns an array (integrals, ..., nodes), in which an integrand is the sum of its
            terms along the middle axes. The first integrand is the density itself.
        bracket: Every mode lies between the minimum and the maximum of these, or uphill from them.
        step: The initial spacing, a power of 2.
        depth: How far below its maximum a log integrand is negligible.
        margin: How much further down the grid should extend, though not with that accuracy.
    """
    first, last = int(min(bracket) // step) - 2, int(max(bracket) // step) + 3
    while last - first < _MAX_NODES and (last - first) * step < _MAX_WIDTH:
        nodes = step * np.arange(first, last + 1)
        values = log_integrands(Grid(nodes, step))
        values = values.reshape(len(values), -1, len(nodes))
        drop = values.max(axis=(1, 2), keepdims=True) - values
        curvature = np.zeros_like(drop)
        curvature[..., 1:-1] = np.maximum(np.diff(drop, 2), 0)
        # A mode between two nodes can exceed them by an eighth of the second difference.
        active = np.flatnonzero((drop - curvature / 6 < depth + margin).any(axis=(0, 1)))
        open_ends = tuple(end for end in (0, -1) if active[end] == range(len(nodes))[end])
        first, last = first + max(active[0] - 1, 0), min(first + active[-1] + 1, last)
        if truncated := [end for end in open_ends if not _is_power_law(values[0], end, step)]:
            extension = int(min(_EXTENSION / step, 4 * len(nodes)))
            first, last = first - extension * (0 in truncated), last + extension * (-1 in truncated)
        # The error is exp(-2 pi**2 / curvature) on a Normal mode, and exp(-5 / step) on a coefficient's cdf.
        elif step * depth < 5 and (curvature * np.maximum(depth - drop, 0) < 2 * np.pi**2).all():
            return Grid(step * np.arange(first, last + 1), step, open_ends)
        else:
            first, last, step = 2 * first, 2 * last, step / 2
    raise NoClosedFormError("The posterior of a scale is too rough or too wide to integrate. Use `fit`.")


def _is_power_law(log_terms: np.ndarray, end: int, step: float) -> bool:
    profile = sum_in_log_space(log_terms, axis=0)[:: -1 if end else 1]
    if profile.argmax() * step < _MIN_TAIL_DISTANCE and len(profile) * step < _MAX_WIDTH / 4:
        return False
    slope, curvature = profile[1] - profile[0], profile[2] - 2 * profile[1] + profile[0]
    return bool(abs(curvature) < 1e-7 * slope**2 + 1e-14 * abs(profile[0]))


@dataclass(frozen=True, eq=False)
class QuadratureWeights:
    """The weights of a quadrature's terms, which sum to 1 with the tails beyond the open ends."""

    inside: np.ndarray
    # For each open end: `inside` masked to the end node, and masked to its neighbour.
    ends: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    outermost: np.ndarray | None = None  # the mask of the terms at the edge of the grid; by default, by mass

    @property
    def outermost_mass(self) -> np.ndarray:
        """`mass` at the edge of the grid, and 0 elsewhere."""
        return self.mass * (self.mass < 1e-9 if self.outermost is None else self.outermost)

    @cached_property
    def mass(self) -> np.ndarray:
        """Weights that sum to 1: an open end also carries the mass of its tail."""
        return self.inside + sum(end * end.sum() / (inner.sum() - end.sum()) for end, inner in self.ends)

    def compute_expectation(self, weighted_sum: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return `weighted_sum(weights)` with the tails' geometric series: infinite where one diverges."""
        total = weighted_sum(self.inside)
        for end, inner in self.ends:
            with np.errstate(all="ignore"):
                last = weighted_sum(end)
                ratio = np.nan_to_num(last / weighted_sum(inner), nan=0.0).clip(min=0)
                series = np.where(ratio < _MAX_SERIES_RATIO, last * ratio / (1 - ratio), np.inf)
                total = total + np.where(np.abs(last) > 1e-14 * np.abs(total), series, 0.0)
        return total


def normalise_terms(
    log_terms: np.ndarray, axes: Sequence[tuple[Grid, np.ndarray]]
) -> tuple[QuadratureWeights, float]:
    """Return the terms' weights and their log integral. An axis is a grid and each term's index in it."""
    masks = [
        (index == len(grid.nodes) - 1, index == len(grid.nodes) - 2) if end else (index == 0, index == 1)
        for grid, index in axes
        for end in grid.open_ends
    ]

    def build_weights(terms: np.ndarray) -> QuadratureWeights:
        return QuadratureWeights(terms, tuple((terms * end, terms * inner) for end, inner in masks))

    terms = np.exp(log_terms - (shift := log_terms.max()))
    if np.isinf(total := build_weights(terms).compute_expectation(np.sum)):
        raise InputError("There is no posterior: the data and the priors leave a scale unbounded.")
    log_integral = shift + np.log(total) + sum(np.log(grid.step) for grid, _ in axes)
    return build_weights(terms / total), float(log_integral)
