"""Likelihoods for a time to an event, whose logarithm is a location-scale family."""

from typing import Any, ClassVar

import numpy as np

from bayesreg import priors
from bayesreg.likelihoods.base import POSITIVE, Likelihood, Parameter, Support
from bayesreg.likelihoods.elementwise import (
    build_quantile_distribution,
    log1mexp,
    maximum,
    minimum,
    softplus,
    where,
)
from bayesreg.priors.base import Tensor

_MAX_LOG_HAZARD = 300.0  # an overflow would make the gradient of an unselected branch NaN
_MIN_LOG_HAZARD = -40.0  # below it, the CDF equals the cumulative hazard to rounding error


def compute_cumulative_hazard(z: Any) -> Any:
    """Return exp(z), continued along its tangent where it would overflow, so that it still increases."""
    return np.exp(minimum(z, _MAX_LOG_HAZARD)) * (1 + maximum(z - _MAX_LOG_HAZARD, 0.0))


class EventTime(Likelihood):
    """A time `y` of which an increasing function `z` has the standard Gumbel distribution for minima.

    `z` is then the logarithm of the cumulative hazard. By default it is `alpha * log(y / mu)`.
    """

    support: ClassVar[Support] = POSITIVE
    links: ClassVar[tuple[str, ...]] = ("log",)
    may_reject_outliers: ClassVar[bool] = False

    def standardise_times(self, y: Any, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        """Return `z`, and its derivative in log(y)."""
        alpha = parameters.get("alpha", 1.0)
        return alpha * (np.log(y) - np.log(mu)), alpha

    def restore_times(self, z: Any, mu: Any, **parameters: Any) -> Any:
        """Return the times that `standardise_times` maps to `z`."""
        return mu * np.exp(z / parameters.get("alpha", 1.0))

    def compute_log_density(self, y: Any, mu: Any, **parameters: Any) -> Any:
        z, slope = self.standardise_times(y, mu, **parameters)
        return where(y > 0, self._compute_standard_log_density(z) + np.log(slope) - np.log(y), -np.inf)

    def compute_log_tails(self, y: Any, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        """Return log P(time <= y) and log P(time > y)."""
        z, _ = self.standardise_times(y, mu, **parameters)
        hazard = compute_cumulative_hazard(z)
        return where(z < _MIN_LOG_HAZARD, z, log1mexp(-maximum(hazard, np.exp(_MIN_LOG_HAZARD)))), -hazard

    def compute_quantiles(self, probability: Any, mu: Any, **parameters: Any) -> Any:
        return self.restore_times(np.log(-np.log1p(-probability)), mu, **parameters)

    def _compute_standard_log_density(self, z: Any) -> Any:
        return z - compute_cumulative_hazard(z)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return build_quantile_distribution(self.compute_log_density, self.compute_quantiles, mu, parameters)

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.InverseGamma(alpha=1, beta=1 / spread)  # an exponential prior on the scale, 1 / alpha

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        # The observed information, from which truncation's curvature can be subtracted exactly.
        alpha = parameters.get("alpha", 1.0)
        hazard = compute_cumulative_hazard(alpha * (np.log(y) - linear_predictor))
        return alpha**2 * hazard, alpha * (hazard - 1)


class Weibull(EventTime):
    """A time with the survival function exp(-(t / `mu`) ** `alpha`). A slope is a log ratio of times.

    Attributes:
        alpha: The shape; the hazard rises with time if it is above 1. A number fixes it; a prior or a formula
            for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Weibull(alpha='~ x')
        Weibull(alpha='~ x')
    """

    kind: ClassVar[str] = "weibull"
    parameters: ClassVar[tuple[str, ...]] = ("alpha",)
    noise_scale: ClassVar[tuple[str, float]] = ("alpha", -1.0)

    alpha: Parameter | None = None

    def mean(self, mu: Any, **parameters: Any) -> Any:
        from scipy.special import gamma

        return mu * gamma(1 + 1 / parameters["alpha"])

    @np.errstate(over="ignore")
    def variance(self, mu: Any, **parameters: Any) -> Any:
        from scipy.special import gammaln

        scale = 1 / parameters["alpha"]
        return self.mean(mu, **parameters) ** 2 * np.expm1(gammaln(1 + 2 * scale) - 2 * gammaln(1 + scale))


class Exponential(EventTime):
    """A time with the constant hazard 1 / `mu`. A slope is a log ratio of times.

    Attributes:
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Exponential().link_name
        'log'
    """

    kind: ClassVar[str] = "exponential"

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return mu**2


class LogLogistic(EventTime):
    """A time with the survival function 1 / (1 + (t / `mu`) ** `alpha`). A slope is a log ratio of times.

    The regression function is the median, `mu`, since the mean is infinite unless `alpha` is above 1.

    Attributes:
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.LogLogistic().regression_function
        'median'
    """

    kind: ClassVar[str] = "log_logistic"
    parameters: ClassVar[tuple[str, ...]] = ("alpha",)
    noise_scale: ClassVar[tuple[str, float]] = ("alpha", -1.0)

    alpha: Parameter | None = None

    @property
    def regression_function(self) -> str:
        return "median"

    def list_notes(self) -> tuple[str, ...]:
        return ("The regression function is the median time.",)

    def compute_log_tails(self, y: Any, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        z, _ = self.standardise_times(y, mu, **parameters)
        return -softplus(-z), -softplus(z)

    def compute_quantiles(self, probability: Any, mu: Any, **parameters: Any) -> Any:
        return self.restore_times(np.log(probability) - np.log1p(-probability), mu, **parameters)

    def _compute_standard_log_density(self, z: Any) -> Any:
        return z - 2 * softplus(z)

    def compute_expectation(self, mu: Any, **parameters: Any) -> Any:
        """Return the mean; where it is infinite, the median, which keeps a total variance from being NaN."""
        return mu / np.where(parameters["alpha"] > 1, np.sinc(1 / parameters["alpha"]), 1.0)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        scale = 1 / parameters["alpha"]
        return mu**2 * np.where(scale < 0.5, 1 / np.sinc(2 * scale) - np.sinc(scale) ** -2, np.inf)

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        alpha = parameters["alpha"]
        score = alpha * np.tanh(alpha * (np.log(y) - linear_predictor) / 2)
        return np.ones_like(score) * alpha**2 / 3, score
