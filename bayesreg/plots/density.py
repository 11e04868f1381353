"""Binned Gaussian kernel density estimates, fast enough for figures with dozens of panels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bayesreg.analysis.modes import HdiInterval


def estimate_density(values: np.ndarray, edges: np.ndarray, bandwidth: float | None = None) -> np.ndarray:
    """Return the kernel density of `values` in each bin of the evenly spaced `edges`.

    Values outside `edges` count in the normalisation. If `bandwidth` is None, it is adaptive and the
    estimate is zero outside the range of `values`.
    """
    counts, grid, step = np.histogram(values, edges)[0], compute_midpoints(edges), edges[1] - edges[0]
    centres, low, high = grid[counts > 0], edges[0], edges[-1]
    if bandwidth is None and len(centres):
        low = low if values.min() < low else centres[0] - step / 2
        high = high if values.max() > high else centres[-1] + step / 2
    widths = _adapt_bandwidths(values, centres) if bandwidth is None else np.full(len(centres), bandwidth)
    # Boundary correction by reflection: each kernel is mirrored at `low` and at `high`.
    mirrored = np.array([centres, 2 * low - centres, 2 * high - centres])[..., None]
    kernels = np.exp(-0.5 * ((grid - mirrored) / np.maximum(widths, step / 2)[:, None]) ** 2).sum(axis=0)
    kernels *= (grid > low) & (grid < high)
    return counts[counts > 0] @ (kernels / kernels.sum(axis=1, keepdims=True)) / (len(values) * step)


def compute_midpoints(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def assign_segments(values: np.ndarray, segments: Sequence[HdiInterval]) -> np.ndarray:
    """Return, for each of `values`, the index of the nearest of an HDI's disjoint `segments`."""
    return np.searchsorted([(left[1] + right[0]) / 2 for left, right in pairwise(segments)], values)


def compute_bandwidth(values: np.ndarray) -> float:
    """Return Silverman's rule-of-thumb bandwidth, 0.9 * min(sd, IQR / 1.34) * n ** -0.2."""
    robust_sd = np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34
    return float(0.9 * (min(values.std(), robust_sd) or values.std()) * len(values) ** -0.2)


def _adapt_bandwidths(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the range of the 10% of `values` nearest each `grid` point, at most 1.2 * sd * n ** -0.2."""
    ordered, count = np.sort(values), len(values) // 10
    starts, stops = ordered[: len(values) - count], ordered[count:]
    nearest = np.searchsorted((starts + stops) / 2, grid).clip(max=len(starts) - 1)
    return np.minimum((stops - starts)[nearest], 1.2 * values.std() * len(values) ** -0.2)
