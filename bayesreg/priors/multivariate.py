"""The flat prior, and the Normal with a full covariance."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor, broadcast_field, register_variable
from bayesreg.priors.coefficients import (
    Built,
    CoefficientPrior,
    DataScales,
    Gaussian,
)
from bayesreg.records import CovarianceMatrix, Numbers


class Flat(CoefficientPrior):
    """The improper uniform prior.

    Examples:
        >>> import bayesreg as br
        >>> br.Model("y ~ x", prior="flat").prior
        Flat()
    """

    kind: ClassVar[str] = "flat"
    proper: ClassVar[bool] = False

    def distribution(self, size: Tensor) -> Tensor:
        return pm.Flat.dist(size=(size,))

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        values = register_variable(name, self.distribution(size))
        return Built(values, free=values, to_free=lambda requested: (requested, 0.0))

    def to_gaussian(self, size: int) -> Gaussian:
        return Gaussian(np.zeros(size), np.full(size, np.inf))

    def is_elementwise(self) -> bool:
        return True


class MvNormal(CoefficientPrior):
    """The multivariate Normal prior.

    Args:
        mu: The mean: a number, or one per coefficient.
        cov: The covariance matrix.
        coefficients: The names of the rows of `cov`, which may include `Intercept`. By default, all the
            coefficients that the prior is assigned to, in the formula's order.
        encoding: What another model's formula learned from its rows. `Exact.to_prior` sets it.

    Raises:
        InputError: `cov` is not symmetric and positive definite, or `coefficients` repeats a name.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.MvNormal(cov=[[1, 0.5], [0.5, 1]])
        MvNormal(cov=<2 x 2 matrix>)
    """

    kind: ClassVar[str] = "mv_normal"

    mu: Numbers = 0.0
    cov: CovarianceMatrix
    coefficients: tuple[str, ...] | None = None
    encoding: Annotated[str | None, Field(repr=False)] = None

    @model_validator(mode="after")
    def _check_distinct_names(self) -> Self:
        if self.coefficients and len(set(self.coefficients)) < len(self.coefficients):
            raise ValueError("`coefficients` names a coefficient twice.")
        return self

    def get_coefficient_names(self) -> tuple[str, ...] | None:
        return self.coefficients

    def filled(self, scales: DataScales) -> Self:
        if (size := len(self.cov.values)) != scales.size:
            raise InputError(f"mv_normal has a covariance for {size} coefficients, not {scales.size}.")
        return self.replace(mu=broadcast_field(self.mu, size, "mu"))

    def distribution(self, size: Tensor) -> Tensor:
        return pm.MvNormal.dist(pt.as_tensor(self.mu), chol=self.cov.cholesky)

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        mu, cholesky = pt.as_tensor(self.mu), pt.as_tensor(self.cov.cholesky)
        raw = pm.Normal(f"{name}_raw", size=(size,))

        def standardise_values(values: Tensor) -> tuple[Tensor, Tensor]:
            log_jacobian = -pt.log(pt.diagonal(cholesky)).sum()
            return pt.linalg.solve_triangular(cholesky, values - mu, lower=True), log_jacobian

        return Built(mu + cholesky @ raw, free=raw, to_free=standardise_values)

    def to_gaussian(self, size: int) -> Gaussian:
        return Gaussian(broadcast_field(self.mu, size, "mu"), self.cov.cholesky)
