"""Priors of the form `mu + scale * z`, whose scale may be learned."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import StrictBool, model_validator

from bayesreg.lazy_imports import pm
from bayesreg.priors.base import Tensor, broadcast_field
from bayesreg.priors.coefficients import DataScales, Gaussian, LocationScale
from bayesreg.priors.intervals import (
    DEFAULT_INTERVAL_PROB,
    DEFAULT_NU,
    CentralInterval,
    LaplaceInterval,
    NormalInterval,
    StudentTInterval,
)
from bayesreg.priors.positive import HalfCauchy, HalfStudentT, PositivePrior
from bayesreg.records import AnyKind, Positives

# One positive number, one for each coefficient, or a prior under which the scale is learned.
Scale = Annotated[float | tuple[float, ...] | PositivePrior, AnyKind(PositivePrior, Positives)]


class Normal(LocationScale):
    """The Normal prior.

    Args:
        sigma: The sd: a number, one per coefficient, or a prior. By default, from the data.
        tau: The precision, as an alternative to `sigma`.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid, or both `sigma` and `tau` are given.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Normal(mu=0, sigma=2)
        Normal(mu=0.0, sigma=2.0)
    """

    kind: ClassVar[str] = "normal"
    interval_form: ClassVar[type[CentralInterval]] = NormalInterval

    sigma: Scale | None = None
    tau: Scale | None = None

    @model_validator(mode="after")
    def _check_single_scale(self) -> Self:
        if self.sigma is not None and self.tau is not None:
            raise ValueError("Give `sigma` or `tau`, not both.")
        return self

    def get_scale_field(self) -> tuple[str, float]:
        return ("sigma", 1.0) if self.tau is None else ("tau", -0.5)

    def located(self, mu: Tensor, scale: Tensor) -> Tensor:
        return pm.Normal.dist(mu, scale)

    def to_gaussian(self, size: int) -> Gaussian | None:
        return self.approximate_gaussian(size) if self.shared and not self.get_bounds() else None


class Laplace(LocationScale):
    """The Laplace prior, whose log density is the lasso's penalty.

    Args:
        b: The scale: a number, one per coefficient, or a prior. By default, from the data.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Laplace(b=0.5)
        Laplace(b=0.5)
    """

    kind: ClassVar[str] = "laplace"
    interval_form: ClassVar[type[CentralInterval]] = LaplaceInterval
    scale_field: ClassVar[str] = "b"

    b: Scale | None = None

    def located(self, mu: Tensor, scale: Tensor) -> Tensor:
        return pm.Laplace.dist(mu, scale)

    def approximate_variance(self, mean_squares: np.ndarray) -> np.ndarray:
        return np.sqrt(2 + mean_squares)


class StudentT(LocationScale):
    """The Student-t prior, which has heavy tails.

    Args:
        nu: The degrees of freedom: a number, or one per coefficient.
        sigma: The scale: a number, one per coefficient, or a prior. By default, from the data.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.StudentT(nu=3, sigma=2.5)
        StudentT(nu=3.0, sigma=2.5)
    """

    kind: ClassVar[str] = "student_t"
    interval_form: ClassVar[type[CentralInterval]] = StudentTInterval
    heavy_tailed: ClassVar[bool] = True

    nu: Positives = DEFAULT_NU
    sigma: Scale | None = None

    @classmethod
    def from_interval(
        cls, low: float, high: float, prob: float = DEFAULT_INTERVAL_PROB, *, nu: float = DEFAULT_NU
    ) -> Self:
        """Return the prior whose central interval of probability `prob` is from `low` to `high`.

        Args:
            low, high, prob: As for `Prior.from_interval`.
            nu: The degrees of freedom.

        Returns:
            A `StudentT` with `mu` and `sigma` as numbers.

        Raises:
            InputError: `low` is not below `high`, `prob` is not between 0 and 1, or `nu` is not above 0.

        Examples:
            >>> import bayesreg as br
            >>> round(br.priors.StudentT.from_interval(-2, 2, prob=0.5, nu=1).sigma, 2)
            2.0
        """
        return cls.parse_fields({"interval": (low, high), "prob": prob, "nu": nu})

    def filled(self, scales: DataScales) -> Self:
        return super().filled(scales).replace(nu=broadcast_field(self.nu, scales.size, "nu"))

    def located(self, mu: Tensor, scale: Tensor) -> Tensor:
        return pm.StudentT.dist(self.nu, mu=mu, sigma=scale)

    def approximate_variance(self, mean_squares: np.ndarray) -> np.ndarray:
        nu = np.asarray(self.nu)
        return (nu + mean_squares) / (nu + 1)


class Cauchy(LocationScale):
    """The Cauchy prior. `alpha`, which is PyMC's name for the location, is accepted for `mu`.

    Args:
        beta: The scale: a number, one per coefficient, or a prior. By default, from the data.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Cauchy(alpha=1, beta=2.5)
        Cauchy(mu=1.0, beta=2.5)
    """

    kind: ClassVar[str] = "cauchy"
    scale_field: ClassVar[str] = "beta"
    heavy_tailed: ClassVar[bool] = True

    beta: Scale | None = None

    def __init__(self, /, *positional: Any, **fields: Any) -> None:
        if "alpha" in fields and "mu" not in fields:
            fields["mu"] = fields.pop("alpha")
        super().__init__(*positional, **fields)

    def located(self, mu: Tensor, scale: Tensor) -> Tensor:
        return pm.Cauchy.dist(mu, scale)

    def approximate_variance(self, mean_squares: np.ndarray) -> np.ndarray:
        return (1 + mean_squares) / 2


class Ridge(Normal):
    """Bayesian ridge regression: a Normal prior with one learned scale.

    Args:
        sigma: The prior of the sd.
        tau: The prior of the precision. It requires `sigma=None`.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Ridge(sigma="half_normal")
        Ridge(sigma=HalfNormal())
    """

    kind: ClassVar[str] = "ridge"

    sigma: Scale | None = HalfStudentT()


class Lasso(Laplace):
    """The Bayesian lasso: a Laplace prior with one learned scale.

    Args:
        b: The prior of the scale.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Lasso(b="exponential")
        Lasso(b=Exponential())
    """

    kind: ClassVar[str] = "lasso"

    b: Scale | None = HalfStudentT()


class ARD(Normal):
    """Automatic relevance determination: a Normal prior with a learned scale for each coefficient.

    Args:
        sigma: The prior of each sd.
        tau: The prior of each precision. It requires `sigma=None`.
        mu, shared, times_noise, unit, lower, upper: As for `LocationScale`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.ARD(sigma="half_normal")
        ARD(sigma=HalfNormal())
    """

    kind: ClassVar[str] = "ard"

    sigma: Scale | None = HalfCauchy()
    shared: StrictBool = False
