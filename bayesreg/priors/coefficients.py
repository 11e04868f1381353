"""The base classes of priors on coefficients, and the records that their methods exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from pydantic import StrictBool, model_validator

from bayesreg.coercion import match_keyword
from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Prior, Tensor, broadcast_field, register_variable
from bayesreg.priors.bounds import Bounds, build_log_mass
from bayesreg.priors.positive import PositivePrior
from bayesreg.records import Numbers, Positives

# The methods whose results let the sampler and the closed forms exploit a prior's structure.
_SHORTCUTS = (
    "to_gaussian",
    "approximate_gaussian",
    "to_mixture",
    "has_local_scales",
    "get_peak_widths",
    "is_elementwise",
    "get_bounds",
)


class DataScales(Protocol):
    """The scales that the data suggest for a prior's unspecified fields. Arrays have shape (coefficients,).

    `CoefficientPrior.filled` receives one.

    Examples:
        >>> import bayesreg as br
        >>> class NarrowNormal(br.priors.Normal):
        ...     def filled(self, scales):
        ...         return br.priors.Normal(sigma=scales.wide / 10).filled(scales)
        >>> food = br.datasets.load("engel")
        >>> br.prior_table("foodexp ~ income", food, prior=NarrowNormal()).loc["income", "prior"][:6]
        'Normal'
    """

    @property
    def size(self) -> int:
        """The number of coefficients."""

    @property
    def n_rows(self) -> float:
        """The total weight of the rows."""

    @property
    def centre(self) -> np.ndarray:
        """The prior mean: zero, except for the default intercept."""

    @property
    def wide(self) -> np.ndarray:
        """A weakly informative sd."""

    @property
    def unit(self) -> np.ndarray:
        """The coefficient at which its column alone gives the linear predictor the sd `response`."""

    @property
    def conditional_unit(self) -> np.ndarray:
        """As `unit`, for the part of the column that the other columns and the groups leave unexplained."""

    @property
    def response(self) -> float:
        """The response's scale, on the link scale."""

    @property
    def noise(self) -> float:
        """An estimate of one row's noise sd, on the link scale."""

    @property
    def sigma(self) -> float | None:
        """An estimate of the likelihood's scale parameter, if all rows share one."""


@dataclass(frozen=True)
class Gaussian:
    """A Normal distribution over a block of coefficients.

    Args:
        mean: The means, with shape (size,).
        cholesky: The sds (size,), infinite under a flat prior, or the covariance's lower Cholesky factor.
        times_noise: Whether `cholesky` is multiplied by the noise sd.
        scale_prior: If given, `cholesky` is multiplied by a draw from this prior raised to `power`.
        power: 1 for a prior on the sd, or -0.5 for one on the precision.

    Examples:
        >>> import numpy as np
        >>> import bayesreg as br
        >>> br.priors.Gaussian(np.zeros(2), np.ones(2)).mean
        array([0., 0.])
    """

    mean: np.ndarray
    cholesky: np.ndarray
    times_noise: bool = False
    scale_prior: PositivePrior | None = None
    power: float = 1.0


@dataclass(frozen=True)
class Built:
    """A block of coefficients in a PyMC graph, with the structure that the sampler can exploit.

    Args:
        values: The coefficients, with shape (size,).
        reported: The hyperparameters, under the names from `list_hyperparameters`.
        free: An unconstrained variable that determines `values`.
        to_free: The inverse map, from coefficients to (`free`, the log Jacobian of that map).
        scale: A learned factor of the whole block's scale.
        local_scale: A learned scale per coefficient, such that values = local_scale * free + a constant.
        component_log_densities: For each component of a mixture, its log weight plus the log density of each
            coefficient under it.
        total: The sum of `values`, where the prior builds them as shares of it.

    Examples:
        >>> import pymc as pm
        >>> import bayesreg as br
        >>> with pm.Model():
        ...     block = br.priors.Built(pm.Normal("slopes", size=2))
        >>> block.values.name
        'slopes'
    """

    values: Tensor
    reported: Mapping[str, Tensor] = field(default_factory=dict)
    free: Tensor = None
    to_free: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    scale: Tensor = None
    local_scale: Tensor = None
    component_log_densities: Any = None
    total: Built | None = None


class CoefficientPrior(Prior):
    """The base class of priors on a block of coefficients.

    To add a prior, define a subclass with a `kind`, its fields and `distribution`. Subclass `LocationScale`
    instead to also get data-dependent default scales and learned scales.

    Examples:
        >>> import pymc as pm
        >>> import bayesreg as br
        >>> class UnitUniform(br.priors.CoefficientPrior):
        ...     kind = "unit_uniform"
        ...     def distribution(self, size):
        ...         return pm.Uniform.dist(0, 1, size=(size,))
        >>> br.Model("y ~ x", prior="unit_uniform").prior
        UnitUniform()
    """

    family: ClassVar[str] = "prior for coefficients"
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "distribution": ("proper", "build", "log_density", "list_hyperparameters", *_SHORTCUTS),
        "build": _SHORTCUTS,
    }

    @classmethod
    def list_accepted_kinds(cls) -> Mapping[str, type[Prior]]:
        return (
            {**PositivePrior.list_kinds(), **cls.list_kinds()}
            if cls is CoefficientPrior
            else cls.list_kinds()
        )

    @classmethod
    def parse_spec(cls, value: object) -> Self:
        """Return the prior for `value`. A prior for a positive parameter becomes a `PositiveCoefficient`."""
        if isinstance(value, cls):
            return value
        kinds, kind = cls.list_accepted_kinds(), value.get("kind") if isinstance(value, Mapping) else value
        prior_class = kinds.get(match_keyword(kind, kinds), cls) if isinstance(kind, str) else type(value)
        if cls is CoefficientPrior and getattr(prior_class, "family", None) == PositivePrior.family:
            value = {"kind": "positive_coefficient", "prior": PositivePrior.parse_spec(value)}
        return super().parse_spec(value)

    def distribution(self, size: Tensor) -> Tensor:
        """Return the unnamed PyMC distribution of `size` coefficients."""
        raise NotImplementedError

    def filled(self, scales: DataScales) -> Self:
        """Return this prior with its unspecified fields set from `scales`."""
        return self

    def get_coefficient_names(self) -> tuple[str, ...] | None:
        """Return the coefficients that this prior names, in its own order, or None if it names none."""
        return None

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """Return the labels of each reported hyperparameter, by name. A scalar has no labels."""
        return {}

    def format_hyperparameter(self, name: str, label: str) -> str:
        """Return the summary's row for the hyperparameter `name` of the block `label`."""
        return f"prior_{name}({label})"

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        """Add the block to the current PyMC model. `noise` is the likelihood's scale, if it has one."""
        return Built(register_variable(name, self.distribution(size)))

    def build_centred(self, name: str, size: Tensor, noise: Tensor) -> Built:
        """Add the block in centred form, which is cheaper if the sampler supplies the coefficients."""
        return self.build(name, size, noise)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        """Return the log density of the hyperparameters `learned` or, if there are none, of `values`."""
        return pm.logp(self.distribution(values.shape[0]), values).sum()

    def to_gaussian(self, size: int) -> Gaussian | None:
        """Return this prior as a `Gaussian`, or None if it is not exactly Normal."""
        return None

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian | None:
        """Return a Gaussian approximation of this prior, or None if there is none.

        `mean_squares` (size,) is the expansion point: E[((values - mean) / multiplier)**2], where the
        multiplier is the product of any learned scale and, under `times_noise`, the noise sd.
        """
        return self.to_gaussian(size)

    def approximate_near(self, deviations: np.ndarray, variances: np.ndarray) -> Gaussian | None:
        """Return `approximate_gaussian` for values with these `deviations` from its mean and `variances`."""
        return self.approximate_gaussian(len(deviations), deviations**2 + variances)

    def get_bounds(self) -> Bounds | None:
        """Return the coefficients' bounds, if they have any. `approximate_gaussian` is before truncation."""
        return None

    def project_draws(self, values: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return `values` (..., size) moved into the support, and the hyperparameters that they determine."""
        return (bounds.reflect_values(values) if (bounds := self.get_bounds()) else values), {}

    def get_marginal(self, index: int) -> CoefficientPrior | None:
        """Return one coefficient's marginal prior, where that describes it better than this record."""
        return None

    def to_mixture(self) -> Labelled | None:
        """Return this prior as a mixture, or None if it is not one."""
        return None

    def has_local_scales(self) -> bool:
        """Return whether each coefficient has its own learned scale."""
        return False

    def get_peak_widths(self) -> np.ndarray | None:
        """Return the fixed scales of a heavy-tailed prior, whose peak can be a second posterior mode."""
        return None

    def is_elementwise(self) -> bool:
        """Return whether blocks with this kind of prior can be merged by concatenating their fields."""
        return False


class LocationScale(CoefficientPrior):
    """The base class of priors of the form `mu + scale * z`, where z has a fixed distribution.

    A subclass declares the scale's field, which `scale_field` names, and defines `located`. The scale is a
    number, one number per coefficient, or a positive prior under which it is learned. If it is None, it is
    chosen from the data.

    Args:
        mu: The location: a number, or one per coefficient. By default, 0 for slopes.
        shared: Whether the coefficients share one learned scale, or each has its own.
        times_noise: Whether the scale is multiplied by the noise sd.
        unit: A factor of a learned scale: a number, or one per coefficient. If the scale's prior has no scale
            of its own, the default standardises the columns.
        lower, upper: Bounds at which the prior is truncated: a number, or one per coefficient.

    Raises:
        InputError: `shared` or `unit` is given with a fixed scale, the scale's prior is improper, or `lower`
            is not below `upper`.

    Examples:
        >>> import pymc as pm
        >>> import bayesreg as br
        >>> class Logistic(br.priors.LocationScale):
        ...     kind = "logistic"
        ...     sigma: br.priors.Scale | None = None
        ...     def located(self, mu, scale):
        ...         return pm.Logistic.dist(mu, scale)
        >>> Logistic(sigma=2)
        Logistic(sigma=2.0)
    """

    scale_field: ClassVar[str] = "sigma"
    heavy_tailed: ClassVar[bool] = False
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "located": ("to_gaussian", "approximate_variance")
    }

    mu: Numbers | None = None
    shared: StrictBool = True
    times_noise: StrictBool = False
    unit: Positives | None = None
    lower: Numbers | None = None
    upper: Numbers | None = None

    def located(self, mu: Tensor, scale: Tensor) -> Tensor:
        """Return the unnamed PyMC distribution with the location `mu` and `scale`."""
        raise NotImplementedError

    def distribution(self, size: Tensor) -> Tensor:
        """Return the distribution when the noise sd and any learned scale are 1."""
        return self.build_scaled_distribution(None)

    def approximate_variance(self, mean_squares: np.ndarray) -> np.ndarray:
        """Return the variance of a Normal with about this prior's score at z**2 = `mean_squares`."""
        return np.ones_like(mean_squares)

    def get_scale_field(self) -> tuple[str, float]:
        """Return the name of the field that sets the scale, and the power such that scale = field**power."""
        return self.scale_field, 1.0

    @property
    def scale_prior(self) -> PositivePrior | None:
        """The prior of the scale's field, or None if the scale is fixed."""
        value = getattr(self, self.get_scale_field()[0])
        return value if isinstance(value, PositivePrior) else None

    @property
    def fixed_scale(self) -> Any:
        """The factor of the scale that is not learned."""
        name, power = self.get_scale_field()
        if self.scale_prior:
            return self.unit
        return getattr(self, name) if power == 1 else np.power(getattr(self, name), power)

    @model_validator(mode="after")
    def _check_learned_scale(self) -> Self:
        if not self.scale_prior and (not self.shared or self.unit is not None):
            raise ValueError(f"`shared` and `unit` apply only where `{self.scale_field}` is a prior.")
        if self.scale_prior and not self.scale_prior.proper:
            raise ValueError("A learned prior scale needs a proper prior, such as half_student_t.")
        return self

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if (bounds := self.get_bounds()) is None:  # a subclass with its own distribution ignores them
            for name in {"lower", "upper"} & self.get_non_defaults().keys():
                if type(self).model_fields[name].annotation == LocationScale.model_fields[name].annotation:
                    raise ValueError(f"{type(self).__name__} has its own distribution, and no `{name}`.")
        elif bounds.lower is not None and bounds.upper is not None:
            if np.ndim(bounds.lower) and np.ndim(bounds.upper) and len(bounds.lower) != len(bounds.upper):
                raise ValueError("`lower` and `upper` must have the same length.")
            if np.greater_equal(bounds.lower, bounds.upper).any():
                raise ValueError(f"`lower` must be below `upper`; got {bounds.lower} and {bounds.upper}.")
        return self

    def get_bounds(self) -> Bounds | None:
        return None if self.lower is None and self.upper is None else Bounds(self.lower, self.upper)

    def filled(self, scales: DataScales) -> Self:
        sigma = scales.sigma if self.times_noise else 1.0
        if sigma is None:
            raise InputError("`times_noise` needs a likelihood with one noise scale for all rows.")
        size, (name, power) = scales.size, self.get_scale_field()
        mu = scales.centre if self.mu is None else self.mu
        numbers: dict[str, Any] = {"mu": broadcast_field(mu, size, "mu")}
        for bound in ("lower", "upper") if self.get_bounds() else ():
            if (value := getattr(self, bound)) is not None:
                numbers[bound] = broadcast_field(value, size, bound)
        if self.scale_prior:
            unit = 1.0 if self.scale_prior.is_complete() else scales.unit / sigma
            numbers["unit"] = broadcast_field(unit if self.unit is None else self.unit, size, "unit")
            numbers[name] = self.scale_prior.filled(1.0 if self.shared else 1 / size)
        elif getattr(self, name) is None:
            numbers[name] = (scales.wide / sigma) ** (1 / power)
        else:
            numbers[name] = broadcast_field(getattr(self, name), size, name)
        return self.replace(**numbers)

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return {"scale": () if self.shared else coefficients} if self.scale_prior else {}

    def build_multiplier(self, name: str, size: Tensor, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the factor that multiplies `fixed_scale` (None for 1), and the reported hyperparameters."""
        if not self.scale_prior:
            return noise if self.times_noise else None, {}
        field_name, power = self.get_scale_field()
        scale = self.scale_prior.build(f"{name}_{field_name}", None if self.shared else size) ** power
        return scale * noise if self.times_noise and noise is not None else scale, {"scale": scale}

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        multiplier, reported = self.build_multiplier(name, size, noise)
        if bounds := self.get_bounds():
            truncated = bounds.truncate_distribution(self.build_scaled_distribution(multiplier), size)
            values = register_variable(f"{name}_values", truncated)
            return Built(values, reported, values, scale=multiplier)
        mu, fixed = pt.as_tensor(self.mu), pt.as_tensor(self.fixed_scale)
        scale = fixed if multiplier is None else fixed * multiplier
        raw = register_variable(f"{name}_raw", self.located(pt.zeros((size,)), 1.0))
        if not self.shared:
            return Built(mu + scale * raw, reported, raw, local_scale=scale)

        def standardise_values(values: Tensor) -> tuple[Tensor, Tensor]:
            log_multiplier = 0 if multiplier is None else size * pt.log(multiplier)
            return (values - mu) / scale, -pt.log(fixed).sum() - log_multiplier

        return Built(mu + scale * raw, reported, raw, standardise_values, multiplier)

    def build_centred(self, name: str, size: Tensor, noise: Tensor) -> Built:
        """Add the block. With bounds, the density is a potential, less any constant normalising factor."""
        if not (bounds := self.get_bounds()):
            return self.build(name, size, noise)
        multiplier, reported = self.build_multiplier(name, size, noise)
        distribution, free = self.build_scaled_distribution(multiplier), pm.Flat(f"{name}_raw", size=(size,))
        values, log_jacobian = bounds.constrain_variable(free)
        log_mass = 0.0 if multiplier is None else build_log_mass(distribution, bounds)
        pm.Potential(f"{name}_prior", (pm.logp(distribution, values) - log_mass + log_jacobian).sum())
        return Built(values, reported, free, scale=multiplier)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        if self.scale_prior:
            return self.scale_prior.log_density(learned["scale"] ** (1 / self.get_scale_field()[1]))
        distribution = self.build_scaled_distribution(noise if self.times_noise else None)
        log_mass = build_log_mass(distribution, bounds) if (bounds := self.get_bounds()) else 0.0
        return (pm.logp(distribution, values) - log_mass).sum()

    def build_scaled_distribution(self, multiplier: Tensor) -> Tensor:
        """Return the unnamed PyMC distribution with the scale `fixed_scale * multiplier` (None for 1)."""
        scale = pt.as_tensor(self.fixed_scale)
        return self.located(pt.as_tensor(self.mu), scale if multiplier is None else scale * multiplier)

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian:
        scale = broadcast_field(self.fixed_scale, size, self.scale_field)
        standardised = np.full(size, 2.0) if mean_squares is None else mean_squares / scale**2
        sds, power = scale * np.sqrt(self.approximate_variance(standardised)), self.get_scale_field()[1]
        return Gaussian(broadcast_field(self.mu, size, "mu"), sds, self.times_noise, self.scale_prior, power)

    def has_local_scales(self) -> bool:
        return not self.shared

    def get_peak_widths(self) -> np.ndarray | None:
        fixed = not (self.scale_prior or self.times_noise)
        return np.asarray(self.fixed_scale) if self.heavy_tailed and fixed else None

    def is_elementwise(self) -> bool:
        return not self.scale_prior


class Labelled(CoefficientPrior):
    """The base class of mixtures, in which each coefficient has an independent component indicator.

    Examples:
        >>> import bayesreg as br
        >>> isinstance(br.priors.SpikeSlab(), br.priors.Labelled)
        True
    """

    def get_components(self) -> tuple[LocationScale, ...]:
        """Return the components."""
        raise NotImplementedError

    def get_component_names(self) -> tuple[str, ...]:
        return tuple(f"component {k}" for k in range(len(self.get_components())))

    def get_fixed_weights(self) -> Any:
        """Return the components' weights, which sum to 1, or None if they are learned."""
        raise NotImplementedError

    def get_concentration(self) -> Any:
        """Return the parameters of the Dirichlet prior on learned weights."""
        raise NotImplementedError

    def to_mixture(self) -> Self:
        return self

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        weights = {"weights": self.get_component_names()} if self.get_fixed_weights() is None else {}
        return weights | {f"scale{k}": () for k, part in enumerate(self.get_components()) if part.scale_prior}

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        reported, weights, count = {}, self.get_fixed_weights(), len(self.get_components())
        if weights is None:
            concentration = pt.specify_shape(pt.as_tensor(self.get_concentration()), (count,))
            weights = reported["weights"] = pm.Dirichlet(f"{name}_shares", concentration)
        weights = pt.specify_shape(pt.as_tensor(weights), (count,))
        components = []
        for k, part in enumerate(self.get_components()):
            multiplier, learned = part.build_multiplier(f"{name}_part{k}", size, noise)
            reported |= {f"scale{k}": value for value in learned.values()}
            components.append(part.build_scaled_distribution(multiplier))
        values = register_variable(name, pm.Mixture.dist(weights, components))
        terms = [pt.log(weights[k]) + pm.logp(components[k], values) for k in range(count)]
        return Built(
            values, reported, values, lambda requested: (requested, 0.0), component_log_densities=terms
        )

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        if not learned:
            components = [
                part.build_scaled_distribution(noise if part.times_noise else None)
                for part in self.get_components()
            ]
            return pm.logp(pm.Mixture.dist(np.asarray(self.get_fixed_weights()), components), values).sum()
        total = pt.zeros(())
        if "weights" in learned:
            total += pm.logp(pm.Dirichlet.dist(np.asarray(self.get_concentration())), learned["weights"])
        for k, part in enumerate(self.get_components()):
            if part.scale_prior:
                total += part.log_density(values, {"scale": learned[f"scale{k}"]}, noise)
        return total

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian:
        """Return the Normal with the moments of an equally weighted mixture of the approximations."""
        parts = [part.approximate_gaussian(size) for part in self.get_components()]
        means = np.array([part.mean for part in parts])
        variance = means.var(axis=0) + np.mean([part.cholesky**2 for part in parts], axis=0)
        return Gaussian(means.mean(axis=0), np.sqrt(variance))
