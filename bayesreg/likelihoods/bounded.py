"""Likelihoods for a continuous response that is positive or a proportion."""

from typing import Any, ClassVar

import numpy as np

from bayesreg import priors
from bayesreg.lazy_imports import pm
from bayesreg.likelihoods.base import POSITIVE, PROBABILITY, Likelihood, Parameter, Support
from bayesreg.priors.base import Tensor


class LogNormal(Likelihood):
    """A positive response whose logarithm is Normal around the linear predictor.

    Attributes:
        sigma: The sd of the logarithm. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.LogNormal(sigma=0.5)
        LogNormal(sigma=0.5)
    """

    kind: ClassVar[str] = "log_normal"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = POSITIVE
    links: ClassVar[tuple[str, ...]] = ("log",)
    parameters: ClassVar[tuple[str, ...]] = ("sigma",)
    noise_scale: ClassVar[tuple[str, float]] = ("sigma", 1.0)

    sigma: Parameter | None = None

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.HalfNormal(sigma=1.5 * spread)  # under a heavier tail, the mean would overflow

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.LogNormal.dist(pm.math.log(mu), **parameters)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        return mu * np.exp(parameters["sigma"] ** 2 / 2)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return self.mean(mu, **parameters) ** 2 * np.expm1(parameters["sigma"] ** 2)

    def transform_to_gaussian(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        precision = np.ones_like(linear_predictor) / parameters["sigma"] ** 2
        return precision, (np.log(y) - linear_predictor) * precision


class Gamma(Likelihood):
    """A positive response whose sd is its mean over the square root of `alpha`.

    Attributes:
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"` (the default), `"inverse"` or `"identity"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Gamma(link='inverse')
        Gamma(link='inverse')
    """

    kind: ClassVar[str] = "gamma"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = POSITIVE
    links: ClassVar[tuple[str, ...]] = ("log", "inverse", "identity")
    parameters: ClassVar[tuple[str, ...]] = ("alpha",)

    alpha: Parameter | None = None

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.LogNormal(mu=2, sigma=2)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Gamma.dist(parameters["alpha"], parameters["alpha"] / mu)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return mu**2 / parameters["alpha"]


class Beta(Likelihood):
    """A proportion strictly between 0 and 1.

    Attributes:
        nu: The precision, which is the sum of the Beta distribution's two shapes.
        link: `"logit"` (the default), `"probit"` or `"cloglog"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Beta(nu='~ x')
        Beta(nu='~ x')
    """

    kind: ClassVar[str] = "beta"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = PROBABILITY
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")
    parameters: ClassVar[tuple[str, ...]] = ("nu",)

    nu: Parameter | None = None

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.LogNormal(mu=3, sigma=2)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Beta.dist(mu=mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return mu * (1 - mu) / (1 + parameters["nu"])
