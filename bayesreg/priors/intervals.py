"""Priors that are specified by a central interval. Each record converts one to a prior's fields."""

import math
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from bayesreg.records import FieldError, Number, Positive, Record

DEFAULT_INTERVAL_PROB = 0.9
DEFAULT_NU = 4.0
_LOG_SHAPE_RANGE = (-10.0, 40.0)  # of a Gamma; beyond it, the quantiles underflow or coincide
_TAIL_TOLERANCE = 1e-4  # relative


class CentralInterval(Record):
    """Two quantiles, with the probability `prob` between them and equal probabilities in the two tails."""

    interval: tuple[Number, Number]
    prob: Annotated[Positive, Field(lt=1)] = DEFAULT_INTERVAL_PROB

    @field_validator("interval", mode="before")
    @classmethod
    def _check_length(cls, interval: object) -> object:
        if not isinstance(interval, list | tuple | np.ndarray) or np.asarray(interval, object).shape != (2,):
            raise ValueError(f"Expected two numbers [low, high], not {interval!r:.60}.")
        return interval

    @field_validator("interval")
    @classmethod
    def _check_order(cls, interval: tuple[float, float]) -> tuple[float, float]:
        if interval[0] >= interval[1]:
            raise ValueError("`low` must be below `high`; got {:g} and {:g}.".format(*interval))
        return interval

    @property
    def tail_probability(self) -> float:
        return (1 - self.prob) / 2

    def compute_prior_fields(self) -> dict[str, float]:
        """Return the fields of the prior that has this central interval."""
        raise NotImplementedError


def _solve_location_scale(low: float, high: float, quantile: float, scale_field: str) -> dict[str, float]:
    """Return `mu` and the scale that map -`quantile` to `low` and `quantile` to `high`."""
    scale = (high / 2 - low / 2) / quantile if quantile else math.inf
    if not 0 < scale < math.inf:
        raise FieldError(f"With this `prob`, `{scale_field}` is outside the range of floats.", ("interval",))
    return {"mu": low / 2 + high / 2, scale_field: scale}


class NormalInterval(CentralInterval):
    """The central interval of a Normal prior."""

    def compute_prior_fields(self) -> dict[str, float]:
        return _solve_location_scale(*self.interval, -NormalDist().inv_cdf(self.tail_probability), "sigma")


class LaplaceInterval(CentralInterval):
    """The central interval of a Laplace prior."""

    def compute_prior_fields(self) -> dict[str, float]:
        return _solve_location_scale(*self.interval, -math.log1p(-self.prob), "b")


class StudentTInterval(CentralInterval):
    """The central interval of a Student-t prior with `nu` degrees of freedom."""

    nu: Positive = DEFAULT_NU

    def compute_prior_fields(self) -> dict[str, float]:
        from scipy.special import stdtrit

        quantile = -float(stdtrit(self.nu, self.tail_probability))
        return _solve_location_scale(*self.interval, quantile, "sigma") | {"nu": self.nu}


class LogNormalInterval(CentralInterval):
    """The central interval of a log-normal prior."""

    interval: tuple[Positive, Positive]

    def compute_prior_fields(self) -> dict[str, float]:
        log_interval = tuple(map(math.log, self.interval))
        return NormalInterval(interval=log_interval, prob=self.prob).compute_prior_fields()


class GammaInterval(CentralInterval):
    """The central interval of a Gamma prior."""

    interval: tuple[Positive, Positive]

    def compute_prior_fields(self) -> dict[str, float]:
        """Find the shape by bisection in its logarithm, and then the rate.

        With P the regularised incomplete gamma function and t the probability of each tail, the lower
        quantile gives beta = P^-1(alpha, t) / low. The upper tail 1 - P(alpha, beta * high) then decreases
        in alpha, and equals t at the solution.
        """
        from scipy.optimize import bisect
        from scipy.special import gammaincc, gammaincinv

        (low, high), tail = self.interval, self.tail_probability

        def compute_rate(log_shape: float) -> float:
            return float(gammaincinv(math.exp(log_shape), tail)) / low

        def compute_tail_error(log_shape: float) -> float:
            return float(gammaincc(math.exp(log_shape), compute_rate(log_shape) * high)) / tail - 1

        start, stop = _LOG_SHAPE_RANGE
        if compute_tail_error(start) > 0 > compute_tail_error(stop):
            log_shape = bisect(compute_tail_error, start, stop, xtol=1e-13)
            if abs(compute_tail_error(log_shape)) < _TAIL_TOLERANCE:
                return {"alpha": math.exp(log_shape), "beta": compute_rate(log_shape)}
        reason = f"No Gamma within the range of floats has prob={self.prob:g} between {low!r} and {high!r}."
        raise FieldError(reason, ("interval",))
