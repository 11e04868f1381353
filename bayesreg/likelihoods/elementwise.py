"""Elementwise functions that take NumPy arrays and PyTensor variables alike.

A density that is written with them serves both the graph and the code that must not import PyMC. None uses
`abs` or `sign`, which `map_estimate` takes for kinks.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor


def is_symbolic(*values: Any) -> bool:
    """Return whether any of `values` is a PyTensor variable."""
    return any(hasattr(value, "owner") for value in values)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where`. Both branches must have finite derivatives, or the gradient is NaN."""
    select = pt.switch if is_symbolic(condition, if_true, if_false) else np.where
    return select(condition, *(np.float64(x) if isinstance(x, float) else x for x in (if_true, if_false)))


def maximum(first: Any, second: Any) -> Any:
    return where(first < second, second, first)


def minimum(first: Any, second: Any) -> Any:
    return where(first > second, second, first)


def softplus(x: Any) -> Any:
    """Return log(1 + exp(x))."""
    return pt.softplus(x) if is_symbolic(x) else np.logaddexp(0.0, x)


def log1mexp(x: Any) -> Any:
    """Return log(1 - exp(x)), for x < 0."""
    return pt.log1mexp(x) if is_symbolic(x) else np.log(-np.expm1(x))


def compute_logit(probability: Any) -> Any:
    """Return the log odds, in a form that PyTensor keeps finite if `probability` is a sigmoid."""
    return np.log(probability) - np.log(1 - probability)


def erfcx(x: Any) -> Any:
    """Return exp(x**2) erfc(x)."""
    return (pt if is_symbolic(x) else import_module("scipy.special")).erfcx(x)


def floor(x: Any) -> Any:
    return pt.floor(x) if is_symbolic(x) else np.floor(x)


def build_quantile_distribution(
    log_density: Callable[..., Tensor], draw: Callable[..., Any], mu: Tensor, parameters: Mapping[str, Tensor]
) -> Tensor:
    """Return a PyMC distribution from `log_density(y, mu, **parameters)` and `draw(uniform, mu, ...)`.

    `draw` takes arrays, and maps Uniform(0, 1) variates to responses.
    """

    def compute_logp(y: Tensor, mu: Tensor, *values: Tensor) -> Tensor:
        return log_density(y, mu, **dict(zip(parameters, values, strict=True)))

    def draw_values(mu: Any, *values: Any, rng: np.random.Generator, size: Any) -> Any:
        shape = np.broadcast_shapes(() if size is None else tuple(size), *map(np.shape, (mu, *values)))
        with np.errstate(all="ignore"):
            return draw(rng.random(shape), mu, **dict(zip(parameters, values, strict=True)))

    return pm.CustomDist.dist(mu, *parameters.values(), logp=compute_logp, random=draw_values)
