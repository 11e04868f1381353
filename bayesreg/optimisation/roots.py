"""Unconstrained coordinates in which a mode at a bound is an ordinary stationary point."""

import numpy as np

from bayesreg.lazy_imports import pt
from bayesreg.priors.base import Tensor
from bayesreg.priors.bounds import Bounds


def map_roots(roots: Tensor, bounds: Bounds) -> Tensor:
    """Return the coefficients: roots**2 away from one bound, or the fraction sin(roots)**2 between two."""
    if bounds.upper is None:
        return pt.as_tensor(bounds.lower) + roots**2
    if bounds.lower is None:
        return pt.as_tensor(bounds.upper) - roots**2
    lower, upper, fraction = pt.as_tensor(bounds.lower), pt.as_tensor(bounds.upper), pt.sin(roots) ** 2
    return pt.clip(lower * (1 - fraction) + upper * fraction, lower, upper)


def compute_roots(values: np.ndarray, sds: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots of `values`, moved to one sd or more inside the bounds, and the roots' sds."""
    lower, upper = bounds.to_arrays(len(values))
    sds = np.minimum(sds, (upper - lower) / 4)
    values = np.clip(values, lower + sds, upper - sds)
    distances = np.minimum(values - lower, upper - values)
    if bounds.lower is None or bounds.upper is None:
        return np.sqrt(distances), sds / np.sqrt(distances) / 2
    return np.arcsin(np.sqrt((values - lower) / (upper - lower))), sds / np.sqrt(
        distances * (upper - lower)
    ) / 2


def snap_roots(roots: np.ndarray, tolerances: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Return `roots` with those within `tolerances` of a bound exactly at it."""
    has_both = bounds.lower is not None and bounds.upper is not None
    nearest = np.round(roots / (np.pi / 2)) * (np.pi / 2) * has_both
    return np.where(abs(roots - nearest) <= tolerances, nearest, roots)
