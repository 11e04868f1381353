"""Log probabilities of intervals under the links' distributions, for NumPy arrays and PyTensor variables.

Each is accurate far into both tails. None uses `abs` or `sign`, which `map_estimate` takes for kinks.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesreg.lazy_imports import pt

_MAX_LOG_HAZARD = 300.0  # an overflow would truncate the posterior


class _NumpyMath:
    """The functions of `pytensor.tensor` that the category likelihoods use, on arrays."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def softplus(self, x: Any) -> Any:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))

    def log1mexp(self, x: Any) -> Any:
        return np.log(-np.expm1(x))

    def erfcx(self, x: Any) -> Any:
        from scipy.special import erfcx  # slow to import, and checking a config file does not need it

        return erfcx(x)


def get_namespace(value: Any) -> Any:
    """Return the array functions for `value`: PyTensor's for a variable, and otherwise NumPy's."""
    return pt if hasattr(value, "owner") else _NumpyMath()


def take_entries(table: Any, indices: Any) -> Any:
    """Return `table[..., indices]`, where the leading axes of `table` broadcast against `indices`."""
    if not isinstance(table, np.ndarray):  # in a graph, the leading axes have length 1
        return table.squeeze(tuple(range(table.ndim - 1)))[indices]
    ndim = max(table.ndim - 1, indices.ndim) + 1
    return np.take_along_axis(np.array(table, ndmin=ndim), np.array(indices[..., None], ndmin=ndim), -1)[
        ..., 0
    ]


def _compute_logistic_interval(edges: Any, indices: Any, location: Any) -> Any:
    """Use F(b) - F(a) = F(b) (1 - F(a)) (1 - exp(a - b)), whose last factor does not depend on the row."""
    xp, lower, upper = get_namespace(location), edges[..., :-1], edges[..., 1:]
    below, above = take_entries(lower, indices) - location, location - take_entries(upper, indices)
    return take_entries(xp.log1mexp(lower - upper), indices) - xp.softplus(below) - xp.softplus(above)


def _compute_normal_interval(edges: Any, indices: Any, location: Any) -> Any:
    """Reflect the interval so that its midpoint is negative, where the log CDF keeps its precision."""
    xp = get_namespace(location)
    lower, upper = (take_entries(part, indices) - location for part in (edges[..., :-1], edges[..., 1:]))
    is_reflected = lower + upper > 0
    near, far = xp.where(is_reflected, -lower, upper), xp.where(is_reflected, upper, -lower) / np.sqrt(2)
    distance = xp.where(near > 0, near, -near) / np.sqrt(2)
    scaled_tail = xp.erfcx(distance) / 2
    log_near = xp.where(
        near > 0, xp.log1p(-scaled_tail * xp.exp(-(distance**2))), xp.log(scaled_tail) - distance**2
    )
    return log_near + xp.log1mexp(xp.log(xp.erfcx(far) / 2) - far**2 - log_near)


def _compute_gumbel_interval(edges: Any, indices: Any, location: Any) -> Any:
    """Use F(b) - F(a) = exp(-H(a)) (1 - exp(H(a) - H(b))), where H = exp is the cumulative hazard."""
    xp, lower, upper = get_namespace(location), edges[..., :-1], edges[..., 1:]
    log_increments = upper + xp.log1mexp(lower - upper)
    hazard, increment = (
        xp.exp(xp.minimum(take_entries(part, indices) - location, _MAX_LOG_HAZARD))
        for part in (lower, log_increments)
    )
    return xp.log1mexp(-increment) - hazard


# By link: (edges, indices, location) -> log(F(edges[indices + 1] - location) - F(edges[indices] - location)).
LOG_INTERVAL_PROBABILITIES: Mapping[str, Callable[[Any, Any, Any], Any]] = {
    "logit": _compute_logistic_interval,
    "probit": _compute_normal_interval,
    "cloglog": _compute_gumbel_interval,
}
