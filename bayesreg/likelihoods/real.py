"""Likelihoods for a response that can be any number."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from bayesreg import priors
from bayesreg.lazy_imports import pm
from bayesreg.likelihoods.base import Likelihood, Parameter
from bayesreg.priors.base import Tensor
from bayesreg.records import Positive


class Additive(Likelihood):
    """The base class of likelihoods in which the response is `mu` plus noise that is independent of `mu`.

    Attributes:
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Normal().additive
        True
    """

    additive: ClassVar[bool] = True

    def compute_score(self, residual: np.ndarray, **parameters: Any) -> tuple[Any, np.ndarray]:
        """Return the Fisher information about `mu`, and the score of `mu`. A kink is smoothed."""
        precision = 1 / self.variance(0.0, **parameters)
        return precision, residual * precision

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        link = self.link_function
        derivative = link.derivative(linear_predictor)
        information, score = self.compute_score(y - link.inverse(linear_predictor), **parameters)
        return information * derivative**2, score * derivative


class Normal(Additive):
    """Normal noise.

    Attributes:
        sigma: The noise sd. A number fixes it; a prior or a formula for its logarithm learns it.
        tau: The noise precision, in place of `sigma`.
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Normal(sigma='~ x')
        Normal(sigma='~ x')
    """

    kind: ClassVar[str] = "normal"
    may_reject_outliers: ClassVar[bool] = False
    gaussian_noise: ClassVar[bool] = True
    parameters: ClassVar[tuple[str, ...]] = ("sigma",)
    noise_scale: ClassVar[tuple[str, float]] = ("sigma", 1.0)

    sigma: Parameter | None = None
    tau: Parameter | None = None

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        if self.sigma is not None and self.tau is not None:
            raise ValueError("Give `sigma` or `tau`, not both.")
        return self

    def map_fields(self) -> dict[str, tuple[str, float]]:
        return {"sigma": ("sigma", 1.0) if self.tau is None else ("tau", -0.5)}

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Normal.dist(mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return parameters["sigma"] ** 2

    def transform_to_gaussian(self, y: np.ndarray) -> np.ndarray | None:
        return y if self.link_name == "identity" else None


class StudentT(Additive):
    """Student-t noise, for data with outliers.

    Attributes:
        sigma: The scale. A number fixes it; a prior or a formula for its logarithm learns it.
        nu: The degrees of freedom. By default they are learned above 2, so that the variance exists.
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.StudentT(nu=4)
        StudentT(nu=4.0)
    """

    kind: ClassVar[str] = "student_t"
    parameters: ClassVar[tuple[str, ...]] = ("sigma", "nu")
    noise_scale: ClassVar[tuple[str, float]] = ("sigma", 1.0)
    plateau_parameters: ClassVar[tuple[str, ...]] = ("nu",)

    sigma: Parameter | None = None
    nu: Parameter | None = None

    def get_tail_index(self) -> float:
        if isinstance(self.nu, float):
            return self.nu
        return max(2.0, getattr(self.nu, "shift", None) or 0.0)

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        if field == "nu":
            return priors.Gamma(alpha=2, beta=0.1, shift=2)
        return super().default_prior(field, spread)

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.StudentT.dist(mu=mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        nu = np.asarray(parameters["nu"])
        return parameters["sigma"] ** 2 * np.divide(nu, nu - 2, out=np.full(nu.shape, np.inf), where=nu > 2)

    def compute_score(self, residual: np.ndarray, **parameters: Any) -> tuple[Any, np.ndarray]:
        nu, variance = parameters["nu"], parameters["sigma"] ** 2
        return (nu + 1) / (nu + 3) / variance, (nu + 1) * residual / (nu * variance + residual**2)


class Laplace(Additive):
    """Laplace noise: median regression.

    Attributes:
        b: The scale. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Laplace(b=2)
        Laplace(b=2.0)
    """

    kind: ClassVar[str] = "laplace"
    may_reject_outliers: ClassVar[bool] = False
    parameters: ClassVar[tuple[str, ...]] = ("b",)
    noise_scale: ClassVar[tuple[str, float]] = ("b", 1.0)

    b: Parameter | None = None

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.Laplace.dist(mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return 2 * parameters["b"] ** 2

    def compute_score(self, residual: np.ndarray, **parameters: Any) -> tuple[Any, np.ndarray]:
        return parameters["b"] ** -2, np.clip(4 * residual / parameters["b"], -1, 1) / parameters["b"]


class AsymmetricLaplace(Additive):
    """Quantile regression: `mu` is the quantile `q` of the response.

    Attributes:
        q: The quantile, between 0 and 1.
        b: One over the noise's scale, as in PyMC.
        sandwich: Whether the draws get a sandwich adjustment. Without it, intervals assume that the noise is
            asymmetric Laplace.
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.AsymmetricLaplace(q=0.9)
        AsymmetricLaplace(q=0.9)
    """

    kind: ClassVar[str] = "asymmetric_laplace"
    may_reject_outliers: ClassVar[bool] = False
    parameters: ClassVar[tuple[str, ...]] = ("b",)
    noise_scale: ClassVar[tuple[str, float]] = ("b", -1.0)

    q: Annotated[Positive, Field(lt=1)]
    b: Parameter | None = None
    sandwich: StrictBool = True

    @property
    def regression_function(self) -> str:
        return f"{self.q:g} quantile"

    @property
    def is_working_likelihood(self) -> bool:
        return self.sandwich

    def list_notes(self) -> tuple[str, ...]:
        intervals = (
            "have a sandwich adjustment, since the asymmetric Laplace is only a working likelihood"
            if self.sandwich
            else "assume that the noise is asymmetric Laplace, and can be too narrow where it is not"
        )
        return (f"The regression function is the {self.q:g} quantile. Its intervals {intervals}.",)

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.InverseGamma(alpha=1, beta=1 / spread)  # an exponential prior on the scale

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        return pm.AsymmetricLaplace.dist(mu=mu, q=self.q, **parameters)

    def compute_expectation(self, mu: Any, **parameters: Any) -> Any:
        return mu + (1 - 2 * self.q) / np.sqrt(self.q * (1 - self.q)) / parameters["b"]

    def variance(self, mu: Any, **parameters: Any) -> Any:
        odds = self.q / (1 - self.q)
        return (odds + 1 / odds) / parameters["b"] ** 2

    def compute_score(self, residual: np.ndarray, **parameters: Any) -> tuple[Any, np.ndarray]:
        b, kappa = parameters["b"], np.sqrt(self.q / (1 - self.q))
        return b**2, b * np.clip(4 * residual * b, -1 / kappa, kappa)
