"""The ordered beta likelihood, for proportions that can be exactly 0 or 1."""

from typing import Any, ClassVar

import numpy as np

from bayesreg import priors
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Columns, Parameter, Support
from bayesreg.likelihoods.bounded import Beta
from bayesreg.likelihoods.densities import build_distribution, draw_beta
from bayesreg.likelihoods.elementwise import compute_logit
from bayesreg.likelihoods.probabilities import ProbabilityParameter, WithProbabilities
from bayesreg.priors.base import Tensor

_EPSILON, _TINY = np.finfo(float).epsneg, np.finfo(float).tiny


class OrderedBeta(WithProbabilities):
    """A proportion from 0 to 1, whose one linear predictor also sets the chance of each end (Kubinec 2023).

    With the cutpoints k0 < k1, P(y = 0) = expit(k0 - eta) and P(y = 1) = expit(eta - k1). Any other value
    has a Beta distribution with mean `mu`. The cutpoints are set by two probabilities, which keeps them in
    order: k0 = logit(`zero_prob`), and k1 = -logit((1 - `zero_prob`) `one_prob`).

    Attributes:
        nu: The precision, which is the sum of the Beta distribution's two shapes.
        zero_prob: P(y = 0) where `mu` is 1/2: a number, a prior, or a formula for its logit.
        one_prob: P(y = 1 | y > 0) where `mu` is 1/2, in the same forms.
        link: `"logit"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.OrderedBeta(nu='~ x')
        OrderedBeta(nu='~ x')
    """

    kind: ClassVar[str] = "ordered_beta"
    may_reject_outliers: ClassVar[bool] = False
    support: ClassVar[Support] = Support("between 0 and 1", low=0, high=1, atoms=(0.0, 1.0))
    links: ClassVar[tuple[str, ...]] = ("logit",)
    parameters: ClassVar[tuple[str, ...]] = ("nu", "zero_prob", "one_prob")
    probability_fields: ClassVar[tuple[str, ...]] = ("zero_prob", "one_prob")

    nu: Parameter | None = None
    zero_prob: ProbabilityParameter | None = None
    one_prob: ProbabilityParameter | None = None

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        if field == "nu":
            return Beta().default_prior(field, spread)
        # Together they are uniform on the probabilities of the three outcomes, so 0 and 1 are treated alike.
        return priors.Beta(beta=2 if field == "zero_prob" else 1)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        lower, one_logit = (self.compute_field_logit(field, parameters) for field in self.probability_fields)
        # exp(k1 - k0) = 1 + exp(-one_logit) / zero_prob
        gap = pt.softplus(pt.softplus(-lower) - one_logit)
        arguments = {"eta": compute_logit(mu), "nu": parameters["nu"], "lower": lower, "gap": gap}
        return build_distribution(self, _draw_proportions, _build_log_density, arguments)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        zero, one = _compute_end_probabilities(mu, **parameters)
        return one + (1 - zero - one) * mu

    def variance(self, mu: Any, **parameters: Any) -> Any:
        zero, one = _compute_end_probabilities(mu, **parameters)
        mean, (_, interior) = self.mean(mu, **parameters), self.compute_diffuse_moments(mu, **parameters)
        return zero * mean**2 + one * (1 - mean) ** 2 + abs(1 - zero - one) * (interior + (mu - mean) ** 2)

    def compute_diffuse_moments(self, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        return mu, Beta().variance(mu, **parameters)

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return np.where(y == 0, 0.1, np.where(y == 1, 0.9, y))

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the terms of the ordered logit and, between the ends, those of the Beta distribution."""
        from scipy.special import digamma, logit

        mu, nu = self.link_function.inverse(linear_predictor).clip(_EPSILON, 1 - _EPSILON), parameters["nu"]
        zero, one = _compute_end_probabilities(mu, **parameters)
        is_interior, slope = (y > 0) & (y < 1), nu * mu * (1 - mu)
        residual = logit(np.where(is_interior, y, 0.5)) - digamma(nu * mu) + digamma(nu * (1 - mu))
        # The variance of logit(y) is a sum of trigammas, each within 10% of this cheaper form.
        variance = sum(1 / shape**2 + 1 / (shape + 0.55) for shape in (nu * mu, nu * (1 - mu)))
        information = (y < 1) * zero * (1 - zero) + (y > 0) * one * (1 - one)
        score = (y < 1) * (zero - 1) + (y > 0) * (1 - one)
        return information + is_interior * slope**2 * variance, score + is_interior * slope * residual


def _compute_end_probabilities(mu: Any, zero_prob: Any, one_prob: Any, **_: Any) -> tuple[Any, Any]:
    """Return P(y = 0) and P(y = 1), by multiplying their odds at `mu` = 1/2 by the odds of each end."""
    ends = (zero_prob, 1 - mu), ((1 - zero_prob) * one_prob, mu)
    zero, one = (p * share / np.maximum(p * share + (1 - p) * (1 - share), _TINY) for p, share in ends)
    return zero, one


def _draw_proportions(eta: Tensor, nu: Tensor, lower: Tensor, gap: Tensor) -> Tensor:
    latent, interior = pm.Logistic.dist(eta - lower, 1), pt.clip(draw_beta(eta, nu), _TINY, 1 - _EPSILON)
    return pt.switch(latent < 0, 0.0, pt.switch(latent > gap, 1.0, interior))


def _build_log_density(y: Tensor, eta: Tensor, nu: Tensor, lower: Tensor, gap: Tensor) -> Tensor:
    """P(0 < y < 1) is factored as P(y > 0) P(y < 1) (1 - exp(-gap)), so that no probabilities cancel."""
    is_interior = (y > 0) & (y < 1)
    interior = pt.switch(is_interior, y, 0.5)  # the unused branch needs a finite gradient
    log_beta = pt.gammaln(nu) + 2 * pt.log(nu) + pt.log1mexp(-gap)
    for sign, log_value in (1, pt.log(interior)), (-1, pt.log1p(-interior)):
        shape = nu * pt.sigmoid(sign * eta)  # gamma(shape) = gamma(shape + 1) / shape, which cannot overflow
        log_beta += (shape - 1) * log_value - pt.gammaln(shape + 1) - pt.softplus(-sign * eta)
    above_lower, above_upper = eta - lower, eta - lower - gap
    log_not_zero, log_not_one = -pt.softplus(-above_lower), -pt.softplus(above_upper)
    at_ends = pt.switch(y > 0, -pt.softplus(-above_upper), -pt.softplus(above_lower))
    return pt.switch(is_interior, log_not_zero + log_not_one + log_beta, at_ends)
