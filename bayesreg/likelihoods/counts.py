"""Likelihoods for a response that is a count or is binary."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bayesreg import priors
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Columns, Likelihood, Parameter, Support
from bayesreg.likelihoods.densities import (
    build_distribution,
    compute_log_rising_factorial,
    draw_beta,
)
from bayesreg.likelihoods.elementwise import compute_logit
from bayesreg.priors.base import Tensor

_COUNT = Support("a whole number, 0 or more", low=0, whole=True)
_MIN_LOG_SHAPE = -200.0  # below it, a rising factorial is proportional to its first factor


class _Successes(Likelihood):
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")

    def mean(self, mu: Any, **parameters: Any) -> Any:
        return mu * parameters["trials"] if parameters else mu

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return self.mean(mu, **parameters) * (1 - mu)

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return (y + 0.5) / (columns.get("trials", 1) + 1)

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        # Beyond this bound, the probability rounds to 1 and its variance to 0.
        bounded = np.minimum(linear_predictor, self.link_function.forward(1 - 1e-15))
        return super().compute_irls_terms(y, bounded, **parameters)


class Bernoulli(_Successes):
    """A binary response: 0 and 1, booleans, or two labels of which the later is the success.

    Attributes:
        link: `"logit"` (the default), `"probit"` or `"cloglog"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Bernoulli(link='probit')
        Bernoulli(link='probit')
    """

    kind: ClassVar[str] = "bernoulli"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = Support("0 or 1", low=0, high=1, whole=True)
    binary: ClassVar[bool] = True

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Bernoulli.dist(mu)


class Binomial(_Successes):
    """A count of successes out of a number of trials.

    Attributes:
        trials: The name of the column that holds each row's number of trials.
        link: `"logit"` (the default), `"probit"` or `"cloglog"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Binomial(trials='n')
        Binomial(trials='n')
    """

    kind: ClassVar[str] = "binomial"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = _COUNT
    column_supports: ClassVar[Mapping[str, Support]] = {"trials": _COUNT}

    trials: str

    def count_trials(self, columns: Columns) -> Any:
        return columns["trials"]

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Binomial.dist(parameters["trials"].astype("int64"), mu)

    def build_log_mass(self, y: Tensor, mu: Tensor, trials: Tensor) -> Tensor:
        """Return the log probability of `y`."""
        return pm.logp(self.distribution(mu, trials=trials), y)

    def compute_log_zero_prob(self, mu: Any, trials: Any) -> Any:
        """Return log P(y = 0), for arrays or PyTensor variables."""
        return trials * np.log1p(-mu)


class BetaBinomial(_Successes):
    """A count of successes whose probability varies between rows as a Beta variable with mean `mu`.

    Attributes:
        trials: The name of the column that holds each row's number of trials.
        nu: The precision, which is the sum of the Beta distribution's two shapes. Two trials of a row have
            the correlation 1 / (1 + `nu`).
        link: `"logit"` (the default), `"probit"` or `"cloglog"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.BetaBinomial(trials='n')
        BetaBinomial(trials='n')
    """

    kind: ClassVar[str] = "beta_binomial"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = _COUNT
    column_supports: ClassVar[Mapping[str, Support]] = {"trials": _COUNT}
    parameters: ClassVar[tuple[str, ...]] = ("nu",)
    plateau_parameters: ClassVar[tuple[str, ...]] = ("nu",)

    trials: str
    nu: Parameter | None = None

    def count_trials(self, columns: Columns) -> Any:
        return columns["trials"]

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.LogNormal(mu=3, sigma=2)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        def draw(mu: Tensor, trials: Tensor, nu: Tensor) -> Tensor:
            return pm.Binomial.dist(trials.astype("int64"), draw_beta(compute_logit(mu), nu))

        return build_distribution(self, draw, self.build_log_mass, {"mu": mu, **parameters})

    def build_log_mass(self, y: Tensor, mu: Tensor, trials: Tensor, nu: Tensor) -> Tensor:
        """Return log(C(n, y) (nu mu)_y (nu - nu mu)_(n - y) / (nu)_n), in rising factorials, for n trials."""
        total = pt.gammaln(trials + 1) - compute_log_rising_factorial(nu, trials)
        for count, log_share in (y, pt.log(mu)), (abs(trials - y), pt.log(1 - mu)):
            log_shape = pt.log(nu) + log_share
            bounded = pt.maximum(log_shape, _MIN_LOG_SHAPE)
            total += compute_log_rising_factorial(pt.exp(bounded), count) - pt.gammaln(count + 1)
            total += pt.switch(count > 0, log_shape - bounded, 0.0)
        return pt.switch(y > trials, -np.inf, total)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return super().variance(mu, **parameters) * (1 + (parameters["trials"] - 1) / (1 + parameters["nu"]))


class _Events(Likelihood):
    support: ClassVar[Support] = _COUNT
    links: ClassVar[tuple[str, ...]] = ("log", "identity")

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return y + 0.5


class Poisson(_Events):
    """A count whose variance equals its mean.

    Attributes:
        link: `"log"` (the default) or `"identity"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Poisson().link_name
        'log'
    """

    kind: ClassVar[str] = "poisson"
    may_reject_outliers: ClassVar[bool] = False

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Poisson.dist(mu)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return mu

    def build_log_mass(self, y: Tensor, mu: Tensor) -> Tensor:
        """Return the log probability of `y`."""
        return y * pt.log(mu) - mu - pt.gammaln(y + 1)

    def compute_log_zero_prob(self, mu: Any) -> Any:
        """Return log P(y = 0), for arrays or PyTensor variables."""
        return -mu

    def draw_positive_counts(self, mu: Tensor) -> Tensor:
        """Return a count given that it is positive: a Poisson process's first event, and the later ones."""
        return 1 + self.distribution(pt.maximum(mu - _draw_first_hazard(-mu), 0.0))


class NegativeBinomial(_Events):
    """A count with variance mu + mu**2 / `alpha`.

    Attributes:
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"` (the default) or `"identity"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.NegativeBinomial(alpha=2)
        NegativeBinomial(alpha=2.0)
    """

    kind: ClassVar[str] = "negative_binomial"
    may_reject_outliers: ClassVar[bool] = False
    parameters: ClassVar[tuple[str, ...]] = ("alpha",)
    plateau_parameters: ClassVar[tuple[str, ...]] = ("alpha",)

    alpha: Parameter | None = None

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.LogNormal(mu=1.5, sigma=2)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.NegativeBinomial.dist(mu=mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return mu + mu**2 / parameters["alpha"]

    def build_log_mass(self, y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        """Return the log probability of `y`. PyMC's is -inf for y > 0 once `mu` / `alpha` is below 1e-16."""
        log_coefficient = compute_log_rising_factorial(alpha, y) - pt.gammaln(y + 1)
        return log_coefficient + y * (pt.log(mu) - pt.log(alpha)) - (y + alpha) * pt.log1p(mu / alpha)

    def compute_log_zero_prob(self, mu: Any, alpha: Any) -> Any:
        """Return log P(y = 0), for arrays or PyTensor variables."""
        return -alpha * np.log1p(mu / alpha)

    def draw_positive_counts(self, mu: Tensor, alpha: Tensor) -> Tensor:
        """Return a count given that it is positive, from a Poisson process with a Gamma rate.

        Given a first event at the time t < 1, the rate is Gamma(alpha + 1, alpha / mu + t).
        """
        hazard = _draw_first_hazard(self.compute_log_zero_prob(mu, alpha))
        time = pt.minimum(alpha / mu * pt.expm1(hazard / alpha), 1.0)
        return 1 + pm.Poisson.dist(pm.Gamma.dist(alpha + 1, alpha / mu + time) * (1 - time))


def _draw_first_hazard(log_zero_prob: Tensor) -> Tensor:
    """Return the cumulative hazard at the first event, given that there is one, by inverting its CDF."""
    return -pt.log1p(pm.Uniform.dist(pt.expm1(log_zero_prob), 0.0))
