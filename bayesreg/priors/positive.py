"""Priors on positive parameters: noise scales, shapes, group sds and learned prior scales."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from bayesreg.lazy_imports import pm, stats
from bayesreg.priors.base import Prior, Tensor, register_variable
from bayesreg.priors.intervals import CentralInterval, GammaInterval, LogNormalInterval
from bayesreg.records import AnyKind, FieldError, Number, Positive


class PositivePrior(Prior):
    """The base class of priors on a positive parameter.

    To add a prior, define a subclass with a `kind`, its fields and `distribution`. Define `default_numbers`
    to choose its scale from the data.

    Args:
        shift: A lower bound that is added to the parameter.

    Examples:
        >>> import pymc as pm
        >>> import bayesreg as br
        >>> class Weibull(br.priors.PositivePrior):
        ...     kind = "weibull"
        ...     beta: float = 1.0
        ...     def distribution(self, size=None):
        ...         return pm.Weibull.dist(2, self.beta, size=size)
        >>> br.likelihoods.Normal(sigma={"kind": "weibull", "beta": 3})
        Normal(sigma=Weibull(beta=3.0))
    """

    family: ClassVar[str] = "prior for a positive parameter"
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "distribution": ("proper", "log_pdf", "get_tail_powers")
    }

    shift: Positive | None = None

    @classmethod
    def list_kinds(cls) -> dict[str, type[Self]]:
        """Return the registered subclasses by kind, without those of a narrower family."""
        return {kind: prior for kind, prior in super().list_kinds().items() if prior.family == cls.family}

    @classmethod
    def parse_spec(cls, value: object) -> Self:
        if (prior := super().parse_spec(value)).family != cls.family:
            raise FieldError(f"{prior.kind} is a {prior.family}, not a {cls.family}.")
        return prior

    def distribution(self, size: Tensor = None) -> Tensor:
        """Return the unnamed PyMC distribution, before `shift`; by default, PyMC's class of this name."""
        arguments = {name: value for name, value in self if name != "shift"}
        return getattr(pm, type(self).__name__).dist(**arguments, size=size)

    def filled(self, scale: float) -> Self:
        """Return this prior with its unspecified fields set for values of about `scale`."""
        defaults = self.default_numbers(scale)
        missing = {name: defaults[name] for name in defaults if getattr(self, name) is None}
        return self.replace(**missing) if missing else self

    def default_numbers(self, scale: float) -> dict[str, float]:
        """Return the fields that have the parameter's units, set for values of about `scale`."""
        return {}

    def is_complete(self) -> bool:
        """Return whether no field depends on the data."""
        return all(getattr(self, name) is not None for name in self.default_numbers(1.0))

    def build(self, name: str, size: Tensor = None) -> Tensor:
        """Add the parameter to the current PyMC model."""
        if self.shift is None:
            return register_variable(name, self.distribution(size))
        return pm.Deterministic(
            name, self.shift + register_variable(f"{name}_excess", self.distribution(size))
        )

    def log_density(self, value: Tensor) -> Tensor:
        return pm.logp(self.distribution(), value if self.shift is None else value - self.shift).sum()

    def log_pdf(self, x: np.ndarray) -> np.ndarray | None:
        """Return SciPy's log density before `shift`, which keeps the closed forms independent of PyMC."""
        return None

    def get_tail_powers(self) -> tuple[float, float]:
        """Return (a, b) such that the density is proportional to x**a near 0 and to x**-b near infinity."""
        return 0.0, math.inf


class _Folded(PositivePrior):
    sigma: Positive | None = None

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"sigma": scale}


class HalfNormal(_Folded):
    """The absolute value of a Normal variable with mean 0.

    Args:
        sigma: The Normal's sd. By default, from the data.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.HalfNormal(sigma=2.5)
        HalfNormal(sigma=2.5)
    """

    kind: ClassVar[str] = "half_normal"

    def log_pdf(self, x: Any) -> np.ndarray:
        return stats.halfnorm.logpdf(x, scale=self.sigma)


class HalfStudentT(_Folded):
    """The absolute value of a Student-t variable with location 0.

    Args:
        sigma: The scale. By default, from the data.
        nu: The degrees of freedom.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.HalfStudentT(sigma=2.5, nu=3)
        HalfStudentT(sigma=2.5, nu=3.0)
    """

    kind: ClassVar[str] = "half_student_t"

    nu: Positive = 4.0

    def log_pdf(self, x: Any) -> np.ndarray:
        return math.log(2) + stats.t.logpdf(x, self.nu, scale=self.sigma)

    def get_tail_powers(self) -> tuple[float, float]:
        return 0.0, self.nu + 1


class HalfCauchy(PositivePrior):
    """The absolute value of a Cauchy variable with location 0.

    Args:
        beta: The scale. By default, from the data.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.HalfCauchy(beta=2.5)
        HalfCauchy(beta=2.5)
    """

    kind: ClassVar[str] = "half_cauchy"

    beta: Positive | None = None

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"beta": scale}

    def log_pdf(self, x: Any) -> np.ndarray:
        return stats.halfcauchy.logpdf(x, scale=self.beta)

    def get_tail_powers(self) -> tuple[float, float]:
        return 0.0, 2.0


class HalfFlat(PositivePrior):
    """The improper uniform prior on the positive numbers.

    Args:
        shift: A lower bound that is added to the parameter.

    Examples:
        >>> import bayesreg as br
        >>> br.likelihoods.Normal(sigma="half_flat")
        Normal(sigma=HalfFlat())
    """

    kind: ClassVar[str] = "half_flat"
    proper: ClassVar[bool] = False

    def log_pdf(self, x: Any) -> np.ndarray:
        return np.zeros_like(x)

    def get_tail_powers(self) -> tuple[float, float]:
        return 0.0, 0.0


class Exponential(PositivePrior):
    """The exponential prior.

    Args:
        lam: The rate. By default, from the data.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Exponential(lam=0.5)
        Exponential(lam=0.5)
    """

    kind: ClassVar[str] = "exponential"

    lam: Positive | None = None

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"lam": 1 / scale}

    def log_pdf(self, x: Any) -> np.ndarray:
        assert self.lam is not None
        return stats.expon.logpdf(x, scale=1 / self.lam)


class Gamma(PositivePrior):
    """The Gamma prior.

    Args:
        alpha: The shape.
        beta: The rate. By default, from the data.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Gamma(alpha=2.5, beta=0.1)
        Gamma(alpha=2.5, beta=0.1)
    """

    kind: ClassVar[str] = "gamma"
    interval_form: ClassVar[type[CentralInterval]] = GammaInterval

    alpha: Positive = 1.0
    beta: Positive | None = None

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"beta": self.alpha / scale}

    def log_pdf(self, x: Any) -> np.ndarray:
        assert self.beta is not None
        return stats.gamma.logpdf(x, self.alpha, scale=1 / self.beta)

    def get_tail_powers(self) -> tuple[float, float]:
        return self.alpha - 1, math.inf


class InverseGamma(PositivePrior):
    """The inverse Gamma prior.

    Args:
        alpha: The shape.
        beta: The scale. By default, from the data.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.InverseGamma(alpha=2.5, beta=0.1)
        InverseGamma(alpha=2.5, beta=0.1)
    """

    kind: ClassVar[str] = "inverse_gamma"

    alpha: Positive = 1.0
    beta: Positive | None = None

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"beta": self.alpha * scale}

    def log_pdf(self, x: Any) -> np.ndarray:
        return stats.invgamma.logpdf(x, self.alpha, scale=self.beta)

    def get_tail_powers(self) -> tuple[float, float]:
        return math.inf, self.alpha + 1


class LogNormal(PositivePrior):
    """The log-normal prior.

    Args:
        mu: The mean of the logarithm. By default, from the data.
        sigma: The sd of the logarithm.
        shift: A lower bound that is added to the parameter.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.LogNormal(mu=1.5, sigma=0.5)
        LogNormal(mu=1.5, sigma=0.5)
    """

    kind: ClassVar[str] = "log_normal"
    interval_form: ClassVar[type[CentralInterval]] = LogNormalInterval

    mu: Number | None = None
    sigma: Positive = 1.0

    def default_numbers(self, scale: float) -> dict[str, float]:
        return {"mu": math.log(scale)}

    def log_pdf(self, x: Any) -> np.ndarray:
        return stats.norm.logpdf(np.log(x), self.mu, self.sigma) - np.log(x)

    def get_tail_powers(self) -> tuple[float, float]:
        return math.inf, math.inf


# A positive parameter is fixed by a number or learned under a prior.
NumberOrPrior = Annotated[float | PositivePrior, AnyKind(PositivePrior, Positive)]
