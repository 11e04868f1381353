"""Weighted draws in independent batches, and their Monte Carlo error."""

from dataclasses import dataclass

import numpy as np

from bayesreg.sites import Values


@dataclass(frozen=True)
class Estimate:
    """Weighted draws of the sites. All arrays start with the axes (batch, draw); batches are independent."""

    method: str
    values: Values
    weights: np.ndarray
    problem: str | None = None  # why the estimate is unreliable


def compute_batch_variance(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the squared MCSE of the weighted mean of `features` (batch, draw, k), from the batches' sums."""
    sums = np.vecmat(weights, features)
    residuals = sums - weights.sum(axis=1, keepdims=True) * sums.sum(axis=0)
    return np.square(residuals).sum(axis=0) * len(sums) / (len(sums) - 1)
