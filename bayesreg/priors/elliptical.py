"""The multivariate Normal and Student-t in terms of a Cholesky factor: the default prior's family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor, broadcast_field, register_variable
from bayesreg.priors.coefficients import (
    Built,
    CoefficientPrior,
    DataScales,
    Gaussian,
)
from bayesreg.priors.location_scale import Normal, StudentT
from bayesreg.records import ROWS_OF_NUMBERS, Matrix, Numbers, Positive


@dataclass(frozen=True, eq=False, repr=False)
class CholeskyFactor(Matrix):
    """A `Matrix` that the user gave as its Cholesky factor, with the inverse for whitening."""

    inverse: np.ndarray
    log_jacobian: float  # the log determinant of `inverse`

    def to_list(self) -> list[list[float]]:
        """Return the rows of the lower triangle."""
        return [row[: index + 1].tolist() for index, row in enumerate(self.values)]


def _parse_cholesky_factor(value: Any) -> CholeskyFactor:
    """Read a square matrix, or the rows of its lower triangle."""
    if isinstance(value, CholeskyFactor):
        return value
    from scipy.linalg.lapack import dtrtri

    try:
        cholesky = np.zeros((len(value), len(value)))
        for index, row in enumerate(value):
            cholesky[index, : len(row)] = row
    except TypeError, ValueError:
        raise ValueError("Expected the rows of a lower triangular matrix of numbers.") from None
    is_triangular = cholesky.size and not np.triu(cholesky, 1).any()
    if not (is_triangular and np.isfinite(cholesky).all() and cholesky.diagonal().min() > 0):
        raise ValueError("A Cholesky factor must be finite and lower triangular, with a positive diagonal.")
    inverse = np.ascontiguousarray(dtrtri(cholesky, lower=True)[0])
    return CholeskyFactor(cholesky, cholesky, inverse, -float(np.log(cholesky.diagonal()).sum()))


class Elliptical(CoefficientPrior):
    """The prior `mu + chol @ z`, where z is standard Normal or multivariate Student-t.

    Args:
        mu: The location: a number, or one per coefficient.
        chol: A lower triangular matrix, or the rows of its lower triangle. Unlike a covariance, it keeps its
            numerical precision when coefficients are almost perfectly correlated.
        nu: The degrees of freedom. If None, z is Normal.

    Raises:
        InputError: `chol` is not finite and lower triangular with a positive diagonal.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Elliptical(chol=[[1], [0.5, 2]], nu=4)
        Elliptical(chol=<2 x 2 matrix>, nu=4.0)
    """

    kind: ClassVar[str] = "elliptical"

    mu: Numbers = 0.0
    chol: Annotated[CholeskyFactor, PlainValidator(_parse_cholesky_factor), WithJsonSchema(ROWS_OF_NUMBERS)]
    nu: Positive | None = None

    def filled(self, scales: DataScales) -> Self:
        if (size := len(self.chol.cholesky)) != scales.size:
            raise InputError(f"elliptical's `chol` is for {size} coefficients, not {scales.size}.")
        return self.replace(mu=broadcast_field(self.mu, scales.size, "mu"))

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        raw = register_variable(f"{name}_raw", self._build_standard_distribution(size))
        values = pt.as_tensor(self.mu) + pt.as_tensor(self.chol.cholesky) @ raw
        return Built(values, free=raw, to_free=self._whiten_values)

    def build_centred(self, name: str, size: Tensor, noise: Tensor) -> Built:
        values = pm.Flat(f"{name}_values", size=(size,))
        pm.Potential(f"{name}_prior", self.log_density(values, {}, noise))
        return Built(values, free=values, to_free=lambda requested: (requested, 0.0))

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        raw, log_jacobian = self._whiten_values(values)
        return pm.logp(self._build_standard_distribution(raw.shape[0]), raw).sum() + log_jacobian

    def to_gaussian(self, size: int) -> Gaussian | None:
        return None if self.nu else self.approximate_gaussian(size)

    def approximate_gaussian(self, size: int, mean_squares: np.ndarray | None = None) -> Gaussian:
        return Gaussian(broadcast_field(self.mu, size, "mu"), self.chol.cholesky)

    def approximate_near(self, deviations: np.ndarray, variances: np.ndarray) -> Gaussian:
        """Return the Normal that has the same score at `deviations`, as in EM."""
        size, squared_norm = len(deviations), np.square(self.chol.inverse @ deviations).sum()
        scale = np.sqrt((self.nu + squared_norm) / (self.nu + size)) if self.nu else 1.0
        return Gaussian(broadcast_field(self.mu, size, "mu"), scale * self.chol.cholesky)

    def get_marginal(self, index: int) -> CoefficientPrior:
        mu = self.mu[index] if isinstance(self.mu, tuple) else self.mu
        sigma = float(np.linalg.norm(self.chol.cholesky[index]))
        return StudentT(mu=mu, sigma=sigma, nu=self.nu) if self.nu else Normal(mu=mu, sigma=sigma)

    def _whiten_values(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return z, and the log Jacobian of the map from `values` to it."""
        return pt.as_tensor(self.chol.inverse) @ (values - pt.as_tensor(self.mu)), self.chol.log_jacobian

    def _build_standard_distribution(self, size: Tensor) -> Tensor:
        """Return the distribution of z. PyMC's `MvStudentT` would solve with an identity matrix."""
        if self.nu is None:
            return pm.Normal.dist(size=(size,))
        return pm.CustomDist.dist(
            pt.zeros((size,)),
            self.nu,
            dist=_draw_spherical_t,
            logp=_compute_spherical_t_log_density,
            support_point=lambda variable, *_: pt.zeros_like(variable),
            signature="(n),()->(n)",
        )


def _draw_spherical_t(centre: Tensor, nu: Tensor, size: Tensor) -> Tensor:
    precision = pm.Gamma.dist(nu / 2, nu / 2, size=size)
    return pm.Normal.dist(centre, precision[..., None] ** -0.5)


def _compute_spherical_t_log_density(z: Tensor, centre: Tensor, nu: Tensor) -> Tensor:
    size = z.shape[-1].astype("float64")
    constant = pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(np.pi * nu)
    return constant - (nu + size) / 2 * pt.log1p((z**2).sum(axis=-1) / nu)
