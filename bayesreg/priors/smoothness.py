"""The priors of smooths: Normal basis coefficients whose scales are learned."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm
from bayesreg.priors.base import Tensor
from bayesreg.priors.coefficients import Built, DataScales, Gaussian
from bayesreg.priors.location_scale import Normal, Scale
from bayesreg.priors.positive import HalfStudentT, LogNormal, PositivePrior

_WIDE = 2.5  # the scale of the sd's default prior, as a multiple of the response's scale
_MATERN_ORDER = 2.5
_TYPICAL_LENGTH = 0.3  # as a fraction of a column's range


class Smooth(Normal):
    """The prior of the penalised coefficients of `s(...)`: Normal, with one learned sd.

    Args:
        sigma: The prior of the sd of the curve around a straight line, on the link's scale.
        tau, mu, shared, times_noise, unit, lower, upper: Fields of `Normal` that must be left unset.

    Raises:
        InputError: `sigma` is not a proper prior, or another field is given.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Smooth(sigma=br.priors.HalfNormal(sigma=2))
        Smooth(sigma=HalfNormal(sigma=2.0))
    """

    kind: ClassVar[str] = "smooth"

    sigma: Scale | None = HalfStudentT()

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        is_standard = bool(not np.any(self.mu or 0) and np.all(np.equal(self.unit or 1, 1)))
        is_standard = is_standard and self.shared and self.lower is None and self.upper is None
        if not (isinstance(self.sigma, PositivePrior) and is_standard) or self.times_noise:
            unset = "`mu`, `unit`, `shared`, `times_noise`, `lower` and `upper`"
            raise ValueError(f"`sigma` must be a prior, and {unset} unset.")
        return self

    def filled(self, scales: DataScales) -> Self:
        sigma: Any = self.sigma
        sds = self.compute_relative_sds(self.get_typical_lengths(), scales.size)
        if not sigma.is_complete():
            sigma = sigma.filled(_WIDE / float(np.linalg.norm(sds / scales.unit)))
        return self.replace(sigma=sigma, mu=np.zeros(scales.size), unit=np.ones(scales.size))

    def get_typical_lengths(self) -> dict[str, float]:
        """Return a plausible value of each length scale, by the name of its hyperparameter."""
        return {}

    def compute_relative_sds(self, lengths: Mapping[str, Tensor], size: Tensor) -> Tensor:
        """Return the sds (size,) of the coefficients where the smooth's sd is 1."""
        return np.ones(size)

    def compute_free_values(self, name: str, point: Mapping[str, Any]) -> dict[str, float]:
        """Return the free variables of the block `name`, given its hyperparameters' sites in `point`."""
        return {f"{name}_sigma": point[f"{name}_scale"]}


class GaussianProcess(Smooth):
    """The prior of the coefficients of `gp(...)`: a Matern 5/2 process with learned sd and length scales.

    In the Hilbert-space approximation (Solin and Sarkka 2020), a coefficient is Normal with the variance
    sd^2 S(w). With d columns, length scales l and nu = 5/2, the spectral density at the frequency w (d,) is

        S(w) = (4 pi)^(d/2) Gamma(nu + d/2) / Gamma(nu) (2 nu)^nu prod(l) (2 nu + |l w|^2)^-(nu + d/2)

    Args:
        sigma: The prior of the process's sd, on the link's scale.
        length_scale: The prior of each length scale, as a fraction of its column's range.
        frequencies: For each column, the basis functions' frequencies per range. The term sets them.
        ranges: The range of each column. The term sets them.
        tau, mu, shared, times_noise, unit, lower, upper: Fields of `Normal` that must be left unset.

    Raises:
        InputError: `sigma` or `length_scale` is not a proper prior.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.GaussianProcess(length_scale=br.priors.Gamma(alpha=4, beta=20))
        GaussianProcess(length_scale=Gamma(alpha=4.0, beta=20.0))
    """

    kind: ClassVar[str] = "gaussian_process"

    length_scale: Scale = LogNormal(mu=math.log(_TYPICAL_LENGTH), sigma=1.0)
    frequencies: tuple[tuple[float, ...], ...] = ()
    ranges: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _check_length_scale(self) -> Self:
        if not (isinstance(self.length_scale, PositivePrior) and self.length_scale.proper):
            raise ValueError("`length_scale` must be a proper prior, such as log_normal.")
        return self

    def filled(self, scales: DataScales) -> Self:
        if not self.frequencies or {len(values) for values in self.frequencies} != {scales.size}:
            raise InputError("The gaussian_process prior applies only to a whole gp(...) term.")
        return super().filled(scales).replace(length_scale=self._length_prior.filled(_TYPICAL_LENGTH))

    @property
    def _length_prior(self) -> Any:
        return self.length_scale

    @property
    def _length_names(self) -> Sequence[str]:
        return [f"length_scale{column}" for column in range(len(self.frequencies))]

    def get_typical_lengths(self) -> dict[str, float]:
        return {name: _TYPICAL_LENGTH * self.ranges[k] for k, name in enumerate(self._length_names)}

    def compute_relative_sds(self, lengths: Mapping[str, Tensor], size: Tensor) -> Tensor:
        relative = [lengths[name] / self.ranges[k] for k, name in enumerate(self._length_names)]
        nu, half = _MATERN_ORDER, len(relative) / 2
        constant = (4 * math.pi) ** half * math.gamma(nu + half) / math.gamma(nu) * (2 * nu) ** nu
        squares = sum(np.square(w) * length**2 for w, length in zip(self.frequencies, relative, strict=True))
        return (constant * math.prod(relative)) ** 0.5 * (2 * nu + squares) ** (-(nu + half) / 2)

    def compute_free_values(self, name: str, point: Mapping[str, Any]) -> dict[str, float]:
        pairs = enumerate(self._length_names)
        fractions = {f"{name}_fraction{k}": point[f"{name}_{key}"] / self.ranges[k] for k, key in pairs}
        return super().compute_free_values(name, point) | fractions

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(["scale", *self._length_names], ())

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        sd, reported = self.build_multiplier(name, size, noise)
        for column, key in enumerate(self._length_names):
            reported[key] = self._length_prior.build(f"{name}_fraction{column}") * self.ranges[column]
        scales = sd * self.compute_relative_sds(reported, size)
        raw = pm.Normal(f"{name}_raw", size=(size,))

        def standardise_values(values: Tensor) -> tuple[Tensor, Tensor]:
            return values / scales, -np.log(scales).sum()

        return Built(scales * raw, reported, raw, standardise_values, scales, local_scale=scales)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        total = super().log_density(values, learned, noise)
        for name, extent in zip(self._length_names, self.ranges, strict=True):
            total += self._length_prior.log_density(learned[name] / extent) - math.log(extent)
        return total

    def to_gaussian(self, size: int) -> None:
        return None

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian:
        sds = self.compute_relative_sds(self.get_typical_lengths(), size)
        return Gaussian(np.zeros(size), sds, scale_prior=self.scale_prior)

    def has_local_scales(self) -> bool:
        return True
