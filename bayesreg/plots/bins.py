"""Row binning for the residual and calibration figures.

A leave-one-out prediction falls as the row's own response rises. Among rows with the same predictors, a bin
edge therefore separates high responses from low ones. The functions here correct for that.
"""

import numpy as np
import pandas as pd

_MAX_BIN_COUNT, _MIN_ROWS_PER_BIN = 12, 15


def assign_bins(values: np.ndarray, avoid_near_ties: bool, min_bin_count: int = 1) -> np.ndarray:
    """Return each value's bin, counting from 0. Bins have about equal sizes, and equal values share one.

    With `avoid_near_ties`, each edge moves to the widest gap within about half a bin of it.
    """
    bin_count = int(np.clip(len(values) // _MIN_ROWS_PER_BIN, min_bin_count, _MAX_BIN_COUNT))
    distinct = np.unique(values)
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count, method="lower")
    if avoid_near_ties and len(distinct) > 1:
        radius = np.ptp(np.quantile(values, [0.1, 0.9])) / (2 * bin_count)
        nearby = (distinct[1:] >= edges[:, None] - radius) & (distinct[:-1] <= edges[:, None] + radius)
        edges = distinct[np.argmax(nearby * np.diff(distinct), axis=1)]
    elif len(distinct) <= bin_count:
        edges = distinct
    return np.unique_inverse(np.searchsorted(edges, values)).inverse_indices


def compute_split_variance(
    residuals: np.ndarray, weights: np.ndarray, cells: np.ndarray, bins: np.ndarray
) -> np.ndarray:
    """Return the variance of each bin's mean residual that comes from `cells` which span several bins."""
    cell_means = np.bincount(cells, weights * residuals)[cells] / np.bincount(cells, weights)[cells]
    totals = pd.Series(weights * (residuals - cell_means)).groupby([bins, cells]).sum()
    return (totals**2).groupby(level=0).sum().to_numpy() / np.bincount(bins, weights) ** 2
