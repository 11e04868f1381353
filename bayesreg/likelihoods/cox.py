"""Proportional hazards over a smooth baseline, as a monotone spline for the log cumulative hazard."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator

from bayesreg import priors
from bayesreg.errors import InputError
from bayesreg.likelihoods.base import Columns
from bayesreg.likelihoods.elementwise import maximum, minimum
from bayesreg.likelihoods.survival import EventTime, compute_cumulative_hazard
from bayesreg.records import AnyKind, FieldError, Positive

_FIRST_LEVEL, _LAST_LEVEL = 0.01, 0.99  # the quantiles of the event times at the outer knots
_OUTER_LOG_HAZARD_RANGE = float(np.log(np.log1p(-_LAST_LEVEL) / np.log1p(-_FIRST_LEVEL)))
# The trapezoid rule in the log cumulative hazard z, whose density is exp(z - exp(z)).
_STEP, _LOWEST_NODE, _HIGHEST_NODE, _MAX_LOG_MU = 0.5, -14.0, 4.5, 100.0
_MAX_TIME = 1e100  # its square is finite, so that a weight of 0 cancels it


class Cox(EventTime):
    """Proportional hazards over a smooth baseline. A slope is a log hazard ratio.

    The cumulative hazard is `mu` exp(s(log t)), as in the Royston-Parmar model. s is a quadratic spline that
    is 0 at the middle knot. Its derivative is `alpha1`, `alpha2`, ... at the knots, linear between them and
    constant beyond them, so equal values give a Weibull baseline. The regression function is the median time.

    Attributes:
        df: The number of knots, from 2 to 20.
        knots: Their times; by default, evenly spaced quantiles of the event times.
        alpha: The prior of each of `alpha1`, `alpha2`, ...
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> list(likelihoods.Cox(df=3).list_settings())
        ['alpha1', 'alpha2', 'alpha3']
    """

    kind: ClassVar[str] = "cox"

    df: Annotated[StrictInt, Field(ge=2, le=20)] = 7
    knots: tuple[Positive, ...] | None = None
    alpha: Annotated[priors.PositivePrior, AnyKind(priors.PositivePrior)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _count_knots(cls, fields: Any) -> Any:
        knots = fields.get("knots")
        return {"df": len(knots)} | fields if isinstance(knots, list | tuple | np.ndarray) else fields

    @model_validator(mode="after")
    def _validate_knots(self) -> Self:
        if self.knots is not None and (len(self.knots) != self.df or (np.diff(self.knots) <= 0).any()):
            raise FieldError(f"Must be {self.df} increasing times, as `df` is {self.df}.", ("knots",))
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("alpha") and name.removeprefix("alpha").isdigit():
            return self.alpha
        return super().__getattr__(name)  # type: ignore[misc]

    def map_fields(self) -> dict[str, tuple[str, float]]:
        return {f"alpha{k}": (f"alpha{k}", 1.0) for k in range(1, self.df + 1)}

    @property
    def regression_function(self) -> str:
        return "median"

    def list_notes(self) -> tuple[str, ...]:
        return (
            "A slope is a log hazard ratio, and the regression function is the median time. The baseline's "
            f"knots are at {', '.join(f'{knot:.4g}' for knot in self.knots or ())}.",
        )

    def learn_baseline(self, times: np.ndarray, weights: np.ndarray) -> Self:
        """Return this likelihood with any missing `knots` and `alpha` set from the event `times`."""
        bound = self if self.knots else self.replace(knots=self._choose_knots(times, weights))
        shape = bound._estimate_shape()
        default = priors.LogNormal(mu=float(np.log(shape)), sigma=1.5)
        return bound.replace(alpha=self.alpha.filled(shape) if self.alpha else default)

    def _choose_knots(self, times: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
        """Return quantiles of `times`, or of their distinct values if ties would make two of them equal."""
        distinct, levels = np.unique(times[weights > 0]), np.linspace(_FIRST_LEVEL, _LAST_LEVEL, self.df)
        if len(distinct) < 2:
            raise InputError(
                f"The cox likelihood needs events at 2 or more distinct times to set `knots`; got "
                f"{len(distinct)}. Give `knots`, or use likelihood='exponential'."
            )
        knots = np.quantile(times, levels, weights=weights, method="inverted_cdf")
        return tuple((knots if np.diff(knots).all() else np.quantile(distinct, levels)).tolist())

    def _estimate_shape(self) -> float:
        """Return the shape of the Weibull distribution whose outer quantiles are the outer knots."""
        return _OUTER_LOG_HAZARD_RANGE / float(np.log(self.knots[-1] / self.knots[0])) if self.knots else 1.0

    def suggest_value(self, field: str, noise_sd: float) -> float:
        return self._estimate_shape()

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        middle = self.knots[self.df // 2] if self.knots else 1.0
        return np.exp(np.clip(self._estimate_shape() * np.log(middle / y), -700, 700))

    def _iterate_segments(self, parameters: Columns) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Yield, between each two knots, the first's log time, the width, and s' and s'' at the first."""
        knots: Any = self.knots
        nodes = [(np.log(knots[k]), parameters[name]) for k, name in enumerate(self.map_fields())]
        for (start, first), (end, last) in pairwise(nodes):
            yield start, end - start, first, (last - first) / (end - start)

    def _compute_heights(self, parameters: Columns) -> list[Any]:
        """Return s at each knot."""
        heights: list[Any] = [0.0]
        for _, width, slope, curvature in self._iterate_segments(parameters):
            heights.append(heights[-1] + width * (slope + curvature * width / 2))
        return [height - heights[self.df // 2] for height in heights]

    def standardise_times(self, y: Any, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        segments, log_time = list(self._iterate_segments(parameters)), np.log(y)
        first_knot, _, derivative, _ = segments[0]
        spline = self._compute_heights(parameters)[0] + derivative * (log_time - first_knot)
        for start, width, _, curvature in segments:
            excess = maximum(log_time - start, 0.0)
            inside = minimum(excess, width)
            spline = spline + curvature * (inside * (excess - inside / 2))
            derivative = derivative + curvature * inside
        return np.log(mu) + spline, derivative

    def restore_times(self, z: Any, mu: Any, **parameters: Any) -> Any:
        segments, heights = list(self._iterate_segments(parameters)), self._compute_heights(parameters)
        spline = z - np.log(mu)
        log_time = segments[0][0] + np.minimum(spline - heights[0], 0) / parameters["alpha1"]
        log_time = log_time + np.maximum(spline - heights[-1], 0) / parameters[f"alpha{self.df}"]
        for (_, _, slope, curvature), (low, high) in zip(segments, pairwise(heights), strict=True):
            rise = np.clip(spline - low, 0, high - low)  # the quadratic's root, without cancellation
            log_time += 2 * rise / (slope + np.sqrt(np.abs(slope**2 + 2 * curvature * rise)))
        return np.exp(log_time)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        return self.compute_quantiles(0.5, mu, **parameters)

    @np.errstate(over="ignore")
    def _compute_moments(self, mu: Any, parameters: Columns) -> tuple[Any, Any]:
        """Return the mean and the variance of the time, by quadrature.

        The nodes are evenly spaced in s, so that all rows share their times and differ only in the weights.
        """
        mu = np.clip(mu, np.exp(-_MAX_LOG_MU), np.exp(_MAX_LOG_MU))
        low, high = np.log([np.min(mu), np.max(mu)]) if np.size(mu) else (0.0, 0.0)
        total = first = second = np.zeros(())
        for spline in _STEP * np.arange((_LOWEST_NODE - high) // _STEP, (_HIGHEST_NODE - low) / _STEP):
            time, hazard = (
                np.minimum(self.restore_times(spline, 1.0, **parameters), _MAX_TIME),
                mu * np.exp(spline),
            )
            weight = hazard * np.exp(-hazard)
            total, first, second = total + weight, first + weight * time, second + weight * time**2
        return first / total, second / total - (first / total) ** 2

    def compute_expectation(self, mu: Any, **parameters: Any) -> Any:
        return self._compute_moments(mu, parameters)[0]

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return self._compute_moments(mu, parameters)[1]

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        hazard = compute_cumulative_hazard(linear_predictor + self.standardise_times(y, 1.0, **parameters)[0])
        return hazard, 1 - hazard
