"""Zero inflation and the hurdle: mixtures of a point mass at zero with a base likelihood.

In both, a positive y has the density w f(y), where f is the base likelihood's and p is `zero_prob`:

    zero inflation    w = 1 - p                 P(0) = p + (1 - p) f(0)
    hurdle            w = (1 - p) / (1 - f(0))  P(0) = p

So the mean is w m, and the variance is w v + w (1 - w) m**2, where m and v are those of f.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bayesreg import priors
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Columns, Likelihood, Support
from bayesreg.likelihoods.densities import build_distribution
from bayesreg.likelihoods.probabilities import ProbabilityParameter, WithProbabilities
from bayesreg.priors.base import Tensor

_NON_NEGATIVE = Support("0 or more", low=0)
_MIN_MU = 1e-100  # below it, 1 - f(0) is proportional to `mu` to within rounding error
_INHERITED_ATTRIBUTES = ("column_supports", "noise_scale", "plateau_parameters")


class ZeroMixture(WithProbabilities):
    """A point mass at zero, and the likelihood `base_class`, whose fields a subclass declares again."""

    base_class: ClassVar[type[Likelihood]]
    links: ClassVar[tuple[str, ...]] = ("log",)
    probability_fields: ClassVar[tuple[str, ...]] = ("zero_prob",)
    may_reject_outliers: ClassVar[bool] = False

    zero_prob: ProbabilityParameter | None = None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if base := vars(cls).get("base_class"):
            cls.support = replace(base.support if base.support.whole else _NON_NEGATIVE, atoms=(0.0,))
            cls.parameters = (*base.parameters, *cls.probability_fields)
            for name in _INHERITED_ATTRIBUTES:
                setattr(cls, name, getattr(base, name))

    @property
    def base(self) -> Any:
        """The base likelihood. Its parameters are passed to its methods, so their fields are not set."""
        return self.base_class.model_construct(link=self.link)

    def count_trials(self, columns: Columns) -> Any:
        return self.base.count_trials(columns)

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        if field in self.probability_fields:
            return super().default_prior(field, spread)
        return self.base.default_prior(field, spread)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        def draw(zero_logit: Tensor, **arguments: Tensor) -> Tensor:
            return pt.switch(pm.Logistic.dist(zero_logit, 1) > 0, 0, self._draw_component(**arguments))

        arguments = {"mu": mu, "zero_logit": self.compute_field_logit("zero_prob", parameters)}
        return build_distribution(
            self, draw, self._build_log_density, arguments | self.select_base_arguments(parameters)
        )

    def mean(self, mu: Any, **parameters: Any) -> Any:
        weight, mean, _ = self._compute_moments(mu, parameters)
        return weight * mean

    def variance(self, mu: Any, **parameters: Any) -> Any:
        weight, mean, variance = self._compute_moments(mu, parameters)
        return np.maximum(weight * variance + weight * mean * (mean - weight * mean), 0.0)

    def compute_diffuse_moments(self, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        return self._compute_moments(mu, parameters)[1:]

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """A zero does not locate `mu`, so its row gets the median of the others."""
        is_positive = y > 0
        mu = self.base.initialize_mu(np.where(is_positive, y, 1.0), columns)
        return np.where(is_positive, mu, np.median(mu[is_positive]) if is_positive.any() else 0.5)

    def select_base_arguments(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords that the base likelihood takes."""
        return {name: parameters[name] for name in (*self.base_class.parameters, *self.column_supports)}

    def _compute_moments(self, mu: Any, parameters: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """Return w, and the base likelihood's mean and variance."""
        base, mu, arguments = self.base, np.maximum(mu, _MIN_MU), self.select_base_arguments(parameters)
        weight = (1 - parameters["zero_prob"]) / self._compute_normaliser(mu, arguments)
        return weight, base.mean(mu, **arguments), base.variance(mu, **arguments)

    def _compute_normaliser(self, mu: Any, arguments: Mapping[str, Any]) -> Any:
        """Return the base likelihood's probability of the values that `_draw_component` can take."""
        return 1.0

    def _draw_component(self, mu: Tensor, **arguments: Tensor) -> Tensor:
        """Return the response of a row that is not from the point mass."""
        return self.base.distribution(mu, **arguments)

    def _build_log_density(self, y: Tensor, mu: Tensor, zero_logit: Tensor, **arguments: Tensor) -> Tensor:
        raise NotImplementedError


class ZeroInflated(ZeroMixture):
    """With probability `zero_prob` a zero, and otherwise a count from the base likelihood (Lambert 1992)."""

    def _build_log_density(self, y: Tensor, mu: Tensor, zero_logit: Tensor, **arguments: Tensor) -> Tensor:
        log_mass = self.base.build_log_mass(y, mu, **arguments)
        at_zero = zero_logit + pt.softplus(log_mass - zero_logit)
        return pt.switch(y > 0, log_mass, at_zero) - pt.softplus(zero_logit)

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weight the base likelihood's terms by the probability that it produced the row, as in EM."""
        base, arguments, zero_prob = (
            self.base,
            self.select_base_arguments(parameters),
            parameters["zero_prob"],
        )
        with np.errstate(divide="ignore"):
            log_zero = base.compute_log_zero_prob(self.link_function.inverse(linear_predictor), **arguments)
        sampled_zero = (1 - zero_prob) * np.exp(np.nan_to_num(log_zero))
        share = np.where(y > 0, 1.0, sampled_zero / np.maximum(zero_prob + sampled_zero, _MIN_MU))
        information, score = base.compute_irls_terms(y, linear_predictor, **arguments)
        return share * information, share * score


class Hurdle(ZeroMixture):
    """With probability `zero_prob` a zero, and otherwise a positive value of the base likelihood.

    A base likelihood of counts is truncated at zero (Mullahy 1986). A continuous one has no mass there.
    """

    def _compute_normaliser(self, mu: Any, arguments: Mapping[str, Any]) -> Any:
        return -np.expm1(self.base.compute_log_zero_prob(mu, **arguments)) if self.support.whole else 1.0

    def _draw_component(self, mu: Tensor, **arguments: Tensor) -> Tensor:
        if self.support.whole:
            return self.base.draw_positive_counts(pt.maximum(mu, _MIN_MU), **arguments)
        return pt.maximum(super()._draw_component(mu, **arguments), np.finfo(float).tiny)

    def _build_log_density(self, y: Tensor, mu: Tensor, zero_logit: Tensor, **arguments: Tensor) -> Tensor:
        base, positive = self.base, pt.switch(y > 0, y, 1.0)  # the unused branch needs a finite gradient
        if self.support.whole:
            log_normaliser = pt.log(self._compute_normaliser(pt.maximum(mu, _MIN_MU), arguments))
            log_normaliser += pt.minimum(pt.log(mu) - np.log(_MIN_MU), 0.0)
            log_density = base.build_log_mass(positive, mu, **arguments) - log_normaliser
        else:
            log_density = pm.logp(base.distribution(mu, **arguments), positive)
        return pt.switch(y > 0, log_density, zero_logit) - pt.softplus(zero_logit)

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms of the truncated base likelihood, and zeros in the rows where `y` is zero.

        With r = f(0) / (1 - f(0)), and s the base score of y = 0, truncation adds r s to the score, and the
        information I becomes (1 + r) (I - r s**2).
        """
        base, arguments = self.base, self.select_base_arguments(parameters)
        eta = np.maximum(linear_predictor, np.log(_MIN_MU))
        information, score = base.compute_irls_terms(np.where(y > 0, y, 1.0), eta, **arguments)
        if self.support.whole:
            odds = 1 / self._compute_normaliser(np.exp(eta), arguments) - 1
            _, zero_score = base.compute_irls_terms(0.0, eta, **arguments)
            information = np.maximum((1 + odds) * (information - odds * zero_score**2), 0.0)
            score = score + odds * zero_score
        return information * (y > 0), score * (y > 0)
