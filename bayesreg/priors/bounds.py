"""The bounds of a block of coefficients, and the map from unconstrained coordinates into them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor


@dataclass(frozen=True)
class Bounds:
    """The support of a block's prior. A bound is None, or has one number for each coefficient.

    The unconstrained coordinate u of a coefficient is PyMC's: log(distance to the bound / `unit`) with one
    bound, the logit of the position between two, and the coefficient itself with none.
    """

    lower: Any = None
    upper: Any = None
    unit: Any = 1.0

    def to_arrays(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return both bounds with shape (size,). A missing one is infinite."""
        return (
            np.full(size, -np.inf if self.lower is None else self.lower),
            np.full(size, np.inf if self.upper is None else self.upper),
        )

    def truncate_distribution(self, distribution: Tensor, size: Tensor) -> Tensor:
        """Return the unnamed PyMC distribution (size,) restricted to the bounds."""
        # PyMC recognises an infinite bound only if it need not broadcast it. Otherwise gradients are NaN.
        lower = np.full(1, -np.inf) if self.lower is None else self.lower
        upper = np.full(1, np.inf) if self.upper is None else self.upper
        return pm.Truncated.dist(distribution, pt.as_tensor(lower), pt.as_tensor(upper), size=(size,))

    def constrain_variable(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coefficients, and the log Jacobian of each. There must be a bound, and `unit` be 1."""
        if self.upper is None:
            return pt.as_tensor(self.lower) + pt.exp(u), u
        if self.lower is None:
            return pt.as_tensor(self.upper) - pt.exp(u), u
        width = pt.as_tensor(self.upper) - pt.as_tensor(self.lower)
        return pt.as_tensor(self.lower) + width * pt.sigmoid(u), pt.log(width) - pt.softplus(u) - pt.softplus(
            -u
        )

    def unconstrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return u, and the absolute derivative of `values` in it."""
        lower, upper = self.to_arrays(len(values))
        if self.lower is None and self.upper is None:
            return values, np.ones_like(values)
        if self.lower is None or self.upper is None:
            distances = np.minimum(values - lower, upper - values)
            return np.log(distances / np.asarray(self.unit)), distances
        below, above = values - lower, upper - values
        return np.log(below / above), below * above / (upper - lower)

    def reflect_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (..., size) with those outside a bound reflected in it."""
        lower, upper = self.to_arrays(values.shape[-1])
        return np.clip(2 * np.clip(values, lower, upper) - values, lower, upper)


def build_log_mass(distribution: Tensor, bounds: Bounds) -> Tensor:
    """Return the log probability (size,) that `distribution` has between `bounds`."""
    if bounds.upper is None:
        return pm.logccdf(distribution, pt.as_tensor(bounds.lower))
    log_mass = pm.logcdf(distribution, pt.as_tensor(bounds.upper))
    if bounds.lower is None:
        return log_mass
    return log_mass + pt.log1mexp(pm.logcdf(distribution, pt.as_tensor(bounds.lower)) - log_mass)
