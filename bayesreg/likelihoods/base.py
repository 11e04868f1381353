"""The base class of likelihoods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from bayesreg.errors import make_name_error
from bayesreg.likelihoods.links import LINKS, Link
from bayesreg.priors import HalfStudentT, PositivePrior
from bayesreg.priors.base import Tensor
from bayesreg.records import AnyKind, FieldError, Number, Positive, TaggedRecord
from bayesreg.sites import MEAN, Site

# A number that fixes the parameter, a prior, or a formula such as "~ x" for its link.
Parameter = Annotated[float | PositivePrior | str, AnyKind(PositivePrior, Positive, formula=True)]
# The same for a parameter of the domain "real", whose fixed value may be negative.
RealParameter = Annotated[float | str, AnyKind(PositivePrior, Number, formula=True)]

type Domain = Literal["positive", "probability", "real"]
type Columns = Mapping[str, Any]  # the data columns that a likelihood reads, by role


@dataclass(frozen=True)
class Support:
    """The values that a response, a parameter or a data column can take.

    Attributes:
        description: How an error message states them, after "must be".
        low: The lower bound. A continuous value cannot equal either bound.
        high: The upper bound.
        whole: Whether the values are integers.
        atoms: The bounds that have a point mass of their own, as zero has under a hurdle.

    Examples:
        >>> import numpy as np
        >>> from bayesreg.likelihoods import Support
        >>> Support("above 0", low=0).contains(np.array([0.0, 2.0])).tolist()
        [False, True]
    """

    description: str
    low: float = -np.inf
    high: float = np.inf
    whole: bool = False
    atoms: tuple[float, ...] = ()

    def contains(self, y: Any) -> np.ndarray:
        """Return whether each value of `y` is in the support."""
        if self.whole:
            return (y >= self.low) & (y <= self.high) & (y == np.round(y))
        return (y > self.low) & (y < self.high) | np.isin(y, self.atoms)


NO_COLUMNS: Mapping[str, Any] = {}
REAL, POSITIVE = Support("a finite number"), Support("above 0", low=0)
PROBABILITY = Support("strictly between 0 and 1", low=0, high=1)
_DOMAINS: Mapping[Domain, tuple[Support, str]] = {
    "positive": (POSITIVE, "log"),
    "probability": (PROBABILITY, "logit"),
    "real": (REAL, "identity"),
}


class Likelihood(TaggedRecord):
    """The distribution of the response around its location `mu`, which `link` ties to the predictors.

    To add one, subclass this with a `kind`, a `support`, `links`, a `Parameter | None` field for each name
    in `parameters`, `distribution` and `variance`. Methods take each parameter, and each column of
    `list_columns`, by keyword, as arrays that broadcast against `mu`.

    Attributes:
        link: One of the class's `links`; by default the first.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Gamma.links, likelihoods.Gamma.parameters
        (('log', 'inverse', 'identity'), ('alpha',))
    """

    family: ClassVar[str] = "likelihood"
    support: ClassVar[Support] = REAL
    links: ClassVar[tuple[str, ...]] = ("identity", "log")  # the first is the default
    parameters: ClassVar[tuple[str, ...]] = ()
    domains: ClassVar[Mapping[str, Domain]] = {}  # of the parameters that are not positive
    column_supports: ClassVar[Mapping[str, Support]] = {}  # of each field that names a data column
    noise_scale: ClassVar[tuple[str, float] | None] = None  # the parameter, and the power, that is a scale
    plateau_parameters: ClassVar[
        tuple[str, ...]
    ] = ()  # parameters in which the likelihood tends to a constant
    additive: ClassVar[bool] = False  # whether the response is `mu` plus noise that does not depend on it
    gaussian_noise: ClassVar[bool] = False  # whether that noise is Normal
    binary: ClassVar[bool] = False  # whether the response may be two labels
    may_reject_outliers: ClassVar[bool] = True  # whether a row's score can decay as its residual grows
    internal_coefficients: ClassVar[tuple[str, ...]] = ()  # those that a summary replaces by derived sites
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "distribution": (
            "additive",
            "gaussian_noise",
            "transform_to_gaussian",
            "may_reject_outliers",
            "is_working_likelihood",
        )
    }

    link: str | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.link is not None and self.link not in self.links:
            raise FieldError(str(make_name_error(f"link for {self.kind}", self.link, self.links)), ("link",))
        for field, setting in self.list_settings().items():
            support, link = _DOMAINS[self.domains.get(field, "positive")]
            if isinstance(setting, float) and not support.contains(setting):
                raise FieldError(f"Must be {support.description}, not {setting:g}.", (field,))
            if isinstance(setting, PositivePrior) and support is not POSITIVE:
                reason = f"Takes a number or a formula. Set its prior, on the {link} scale, in term_priors."
                raise FieldError(reason, (field,))
        return self

    def get_link_name(self, predictor: str) -> str:
        """Return the link between a predictor and the parameter that it sets."""
        return self.link_name if predictor == MEAN else _DOMAINS[self.domains.get(predictor, "positive")][1]

    def get_link(self, predictor: str) -> Link:
        return LINKS[self.get_link_name(predictor)]

    @property
    def link_name(self) -> str:
        return self.link or self.links[0]

    @property
    def link_function(self) -> Link:
        return LINKS[self.link_name]

    @property
    def regression_function(self) -> str:
        """The name of the statistic that `mean` returns."""
        return "mean"

    @property
    def is_working_likelihood(self) -> bool:
        """Whether only the regression function is taken to be right, and not the noise's distribution.

        The draws then get a sandwich adjustment, in which the score's variance is the IRLS weight.
        """
        return False

    def map_fields(self) -> dict[str, tuple[str, float]]:
        """Return, for each parameter, the field that sets it and the power: parameter = field ** power."""
        return {name: (name, 1.0) for name in self.parameters}

    def list_settings(self) -> dict[str, Any]:
        """Return each parameter's field, with its number, prior, formula or None.

        A parameter that is not positive and is left out has the formula "~ 1".
        """
        settings = {field: getattr(self, field) for field, _ in self.map_fields().values()}
        constrained = (field for field, domain in self.domains.items() if domain != "positive")
        return settings | {field: "~ 1" for field in constrained if settings[field] is None}

    def build_arguments(
        self,
        values: Mapping[str, Any],
        columns: Columns = NO_COLUMNS,
        linear_predictors: Columns = NO_COLUMNS,
    ) -> dict[str, Any]:
        """Return the keywords for the other methods, as arrays or as PyTensor variables.

        A field takes its value from `linear_predictors`, through its link; else from `values`; else it is
        fixed.
        """
        arguments = dict(columns)
        for name, (field, power) in self.map_fields().items():
            value = values.get(field, getattr(self, field))
            if field in linear_predictors:
                value = self.get_link(field).invert(linear_predictors[field])
            arguments[name] = value if power == 1 else value**power
        return arguments

    @property
    def scale_field(self) -> str:
        """The field that sets the noise's scale; "" if there is none."""
        return self.map_fields()[self.noise_scale[0]][0] if self.noise_scale else ""

    @property
    def scale_power(self) -> float:
        """The power of `scale_field` that is the noise's scale."""
        return self.map_fields()[self.noise_scale[0]][1] * self.noise_scale[1] if self.noise_scale else 1.0

    @property
    def is_linear(self) -> bool:
        """Whether the response is the linear predictor plus noise."""
        return self.additive and self.link_name == "identity"

    @property
    def counts_events(self) -> bool:
        """Whether the response is a count whose mean reaches 0 only at an infinite linear predictor."""
        return self.support.whole and self.link_function.large_effect is not None

    def list_columns(self) -> dict[str, str]:
        """Return the names of the data columns that the likelihood reads, by role."""
        return {role: getattr(self, role) for role in self.column_supports}

    def count_trials(self, columns: Columns) -> Any:
        """Return the number of independent trials that each response sums; None if it is no such sum."""
        return None

    def list_vector_labels(self) -> dict[str, tuple[str, ...]]:
        """Return the labels of the entries of each field that is a vector. A summary does not show those."""
        return {}

    def list_derived_sites(self) -> tuple[Site, ...]:
        """Return the sites that `compute_derived_values` gives."""
        return ()

    def compute_derived_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the sites that are functions of the other sites' `values`: arrays or PyTensor variables."""
        return {}

    def remove_labels(self) -> Self:
        """Return a copy without the labels of the response's values, which must not key the compile cache."""
        return self

    def list_notes(self) -> tuple[str, ...]:
        """Return the sentences that a summary shows about this likelihood."""
        return ()

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        """Return the unnamed PyMC distribution of the response."""
        raise NotImplementedError

    def mean(self, mu: Any, **parameters: Any) -> Any:
        """Return the regression function."""
        return mu

    def compute_expectation(self, mu: Any, **parameters: Any) -> Any:
        """Return the expected response, which differs from `mean` where that is a quantile."""
        return self.mean(mu, **parameters)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        """Return the response's variance; infinite where it has none."""
        raise NotImplementedError

    def compute_diffuse_moments(self, mu: Any, **parameters: Any) -> tuple[Any, Any]:
        """Return the mean and variance of the distribution's component that is not the support's `atoms`."""
        return self.mean(mu, **parameters), self.variance(mu, **parameters)

    def get_tail_index(self) -> float:
        """Return the order from which the noise's moments can fail to exist; infinite under light tails."""
        return np.inf

    def suggest_value(self, field: str, noise_sd: float) -> float:
        """Return a plausible value of `field`, where the noise sd is about `noise_sd`."""
        if field == self.scale_field:
            return float(noise_sd ** (1 / self.scale_power))
        return float(self.get_link(field).inverse(0.0)) if field in self.domains else 10.0

    def default_prior(self, field: str, spread: float) -> PositivePrior:
        """Return the prior for a parameter that was left out, where the response's sd is `spread`."""
        return HalfStudentT(sigma=self.suggest_value(field, spread))

    def compute_noise_scale(self, parameters: Mapping[str, Any]) -> Any:
        """Return the noise's scale, or None where no parameter is one."""
        return self.noise_scale and parameters[self.noise_scale[0]] ** self.noise_scale[1]

    def rescale_noise(self, parameters: Mapping[str, Any], factor: Any) -> dict[str, Any]:
        """Return `parameters` with the noise's scale multiplied by `factor`."""
        assert self.noise_scale is not None
        name, power = self.noise_scale
        return {**parameters, name: parameters[name] * factor ** (1 / power)}

    def transform_to_gaussian(self, y: np.ndarray) -> np.ndarray | None:
        """Return the function of `y` that is Normal around the linear predictor with sd `sigma`, if any."""
        return None

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """Return, for each row, a `mu` that is near its response and in the link's domain."""
        if self.link_name == "identity":
            return y
        return np.maximum(y, (np.abs(y).mean() or 1.0) / 100) if (y <= 0).any() else y

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's IRLS weight (Fisher information) and score at `linear_predictor`.

        With d the derivative of the mean and V the variance, they are d**2 / V and (y - mean) * d / V. They
        only precondition the sampler, so an approximation costs speed and never accuracy.
        """
        mu, trials = self.link_function.inverse(linear_predictor), self.count_trials(parameters)
        derivative = self.link_function.derivative(linear_predictor) * (1.0 if trials is None else trials)
        ratio = derivative / np.maximum(self.variance(mu, **parameters), np.finfo(float).tiny)
        return derivative * ratio, (y - self.mean(mu, **parameters)) * ratio
