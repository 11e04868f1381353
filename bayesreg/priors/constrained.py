"""Priors that fix the signs of coefficients: positive priors, and the steps of a monotonic effect."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor, broadcast_field, register_variable
from bayesreg.priors.bounds import Bounds
from bayesreg.priors.coefficients import Built, CoefficientPrior, DataScales, Gaussian, LocationScale
from bayesreg.priors.location_scale import StudentT
from bayesreg.priors.positive import PositivePrior
from bayesreg.records import AnyKind, Positives

_LOG_GRID = np.linspace(-60, 60, 6001)  # on which a positive prior's quantiles are found


class PositiveCoefficient(CoefficientPrior):
    """A positive prior on each coefficient. A positive prior that is given for a coefficient becomes this.

    Args:
        prior: The prior of coefficient / `unit`. Its `shift` is in the coefficients' own units.
        unit: A number, or one per coefficient. By default 1 or, if `prior` has no scale, from the data.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.Model("y ~ x", prior=br.priors.HalfNormal(sigma=2)).prior
        PositiveCoefficient(prior=HalfNormal(sigma=2.0))
    """

    kind: ClassVar[str] = "positive_coefficient"
    proper = property(lambda self: self.prior.proper)

    prior: Annotated[PositivePrior, AnyKind(PositivePrior)]
    unit: Positives | None = None

    def filled(self, scales: DataScales) -> Self:
        unit = self.unit or (1.0 if self.prior.is_complete() else scales.wide)
        return self.replace(prior=self.prior.filled(1.0), unit=broadcast_field(unit, scales.size, "unit"))

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        raw = register_variable(f"{name}_raw", self.prior.distribution((size,)))
        return Built(self._shift + pt.as_tensor(self.unit) * raw, free=raw)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        unit = pt.as_tensor(self.unit)
        return (pm.logp(self.prior.distribution(), (values - self._shift) / unit) - pt.log(unit)).sum()

    def get_bounds(self) -> Bounds | None:
        """Return the bounds, unless the prior is a user's, whose support may be narrower."""
        return Bounds(self._shift, unit=self.unit) if self.prior.is_built_in() else None

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian | None:
        """Return a Normal with about the prior's central 68% interval, or a wider one to reach the data."""
        if not self.prior.is_built_in():
            return None
        if not self.proper:
            return Gaussian(np.full(size, self._shift), np.full(size, np.inf))
        log_masses = self.prior.log_pdf(np.exp(_LOG_GRID)) + _LOG_GRID  # type: ignore[operator]
        cdf = np.cumsum(np.exp(log_masses - log_masses.max()))
        low, high = np.exp(np.interp([0.16, 0.84], cdf / cdf[-1], _LOG_GRID))
        unit = broadcast_field(self.unit, size, "unit")
        variances = (unit * (high - low) / 2) ** 2
        if mean_squares is not None and np.isfinite(power := self.prior.get_tail_powers()[1]):
            variances += mean_squares / power
        return Gaussian(self._shift + unit * (low + high) / 2, np.sqrt(variances))

    def is_elementwise(self) -> bool:
        return True

    @property
    def _shift(self) -> Any:
        return 0.0 if self.prior.shift is None else self.prior.shift


@dataclass(frozen=True)
class _TotalScales:
    """The `DataScales` of the sum of some steps: for each array, its largest entry."""

    steps: DataScales
    size: int = 1

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.steps, name)
        return value.max(keepdims=True) if isinstance(value, np.ndarray) else value


class Monotonic(CoefficientPrior):
    """The prior of the steps of `mo(...)`: `total` times shares that follow a Dirichlet distribution.

    Args:
        total: The prior of the change from the lowest level to the highest. It may be bounded or positive,
            and its scale must be fixed. By default, a Student-t whose scale comes from the data.
        concentration: The Dirichlet's parameter: a number, or one per step. At 1, all shares are equally
            likely. Larger values favour equal steps.
        steps: The label of each step. The term sets it.

    Raises:
        InputError: `total` is improper, is a joint prior, or has a scale that is learned or `times_noise`.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Monotonic(total=br.priors.Normal(sigma=5, lower=0), concentration=2)
        Monotonic(total=Normal(lower=0.0, sigma=5.0), concentration=2.0)
    """

    kind: ClassVar[str] = "monotonic"

    total: Annotated[CoefficientPrior, AnyKind(CoefficientPrior)] | None = None
    concentration: Positives = 1.0
    steps: tuple[str, ...] = Field((), repr=False)

    @classmethod
    def list_mapping_schemas(cls) -> list[dict[str, Any]]:
        """Return the schema with `total` left open, since the schema of all priors includes this one."""
        properties = {"total": {"type": ["string", "object"]}, "concentration": {"type": ["number", "array"]}}
        return [
            {"title": cls.__name__, "type": "object", "properties": properties, "additionalProperties": False}
        ]

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        total = self.total
        if total is None:
            return self
        is_supported = not total.times_noise if isinstance(total, LocationScale) else total.get_bounds()
        if not (is_supported and total.proper and total.is_elementwise()):
            raise ValueError(
                "The total of a monotonic effect needs a proper location-scale or positive prior with a "
                f"fixed scale, not {total!r}."
            )
        return self

    def filled(self, scales: DataScales) -> Self:
        if len(self.steps) != scales.size:
            raise InputError("The monotonic prior is for a mo(...) term, under its name in term_priors.")
        total_scales: Any = _TotalScales(scales)
        total = self.total or StudentT(sigma=total_scales.conditional_unit)
        concentration = broadcast_field(self.concentration, scales.size, "concentration")
        return self.replace(total=total.filled(total_scales), concentration=concentration)

    def get_total(self) -> CoefficientPrior:
        """Return `total`, once it has been filled in."""
        assert self.total is not None
        return self.total

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return {"total": (), "share": self.steps}

    def format_hyperparameter(self, name: str, label: str) -> str:
        return f"{name}({label})"

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        """Add the total, and independent Gamma variables whose normalised values are the shares."""
        return self._build_steps(name, size, self.get_total().build(f"{name}_sum", 1, noise))

    def build_centred(self, name: str, size: Tensor, noise: Tensor) -> Built:
        return self._build_steps(name, size, self.get_total().build_centred(f"{name}_sum", 1, noise))

    def _build_steps(self, name: str, size: Tensor, total: Built) -> Built:
        gammas = pm.Gamma(f"{name}_gamma", pt.as_tensor(self.concentration), 1.0, size=(size,))
        reported = {"total": total.values[0], "share": gammas / gammas.sum()}
        return Built(reported["total"] * reported["share"], reported, free=gammas, total=total)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        log_shares = pm.logp(pm.Dirichlet.dist(np.asarray(self.concentration)), learned["share"])
        return log_shares + self.get_total().log_density(learned["total"][None], {}, noise)

    def project_draws(self, values: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        total = (self.get_total().get_bounds() or Bounds()).reflect_values(values.sum(axis=-1, keepdims=True))
        shares = abs(values) / abs(values).sum(axis=-1, keepdims=True)
        return total * shares, {"total": total[..., 0], "share": shares}
