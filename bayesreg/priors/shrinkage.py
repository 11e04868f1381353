"""Global-local priors, which shrink most coefficients towards zero and leave a few unshrunk."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.priors.base import Tensor, broadcast_field, register_variable
from bayesreg.priors.coefficients import (
    Built,
    CoefficientPrior,
    DataScales,
)
from bayesreg.records import Positive, Positives


class _GlobalLocal(CoefficientPrior):
    """Normal coefficients with learned scales, which are multiplied by `unit` to standardise the columns."""

    unit: Positives | None = None

    def build_hyperpriors(self) -> dict[str, Tensor]:
        """Return the unnamed PyMC distribution of each hyperparameter."""
        raise NotImplementedError

    def build_sds(self, name: str, size: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        """Add the local scales to the current PyMC model, and return each coefficient's sd before `unit`."""
        raise NotImplementedError

    def build(self, name: str, size: Tensor, noise: Tensor) -> Built:
        hyperpriors = self.build_hyperpriors()
        learned = {key: register_variable(f"{name}_{key}", prior) for key, prior in hyperpriors.items()}
        scale = pt.as_tensor(self.unit) * self.build_sds(name, size, learned, noise)
        raw = pm.Normal(f"{name}_raw", size=(size,))
        return Built(scale * raw, learned, raw, local_scale=scale)

    def log_density(self, values: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        return sum(pm.logp(prior, learned[key]) for key, prior in self.build_hyperpriors().items())

    def has_local_scales(self) -> bool:
        return True


class Horseshoe(_GlobalLocal):
    """The regularised horseshoe (Piironen and Vehtari 2017). Given scales are in the coefficients' units.

    Args:
        expected_nonzero: The expected number of non-zero coefficients, which sets `global_scale`. By default,
            5, or half the coefficients if that is fewer.
        global_scale: The scale of the half-Cauchy prior on the global scale.
        slab_scale: The scale of the Student-t slab that regularises large coefficients.
        slab_df: The slab's degrees of freedom.
        unit: A factor of each coefficient's sd. By default, it standardises the columns, or is 1 if
            `global_scale` or `slab_scale` is given.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Horseshoe(expected_nonzero=3)
        Horseshoe(expected_nonzero=3.0)
    """

    kind: ClassVar[str] = "horseshoe"

    expected_nonzero: Positive | None = None
    global_scale: Positive | None = None
    slab_scale: Positive | None = None
    slab_df: Positive = 4.0

    def filled(self, scales: DataScales) -> Self:
        size = scales.size
        expected = self.expected_nonzero or min(5.0, size / 2)
        if expected >= size:
            raise InputError(f"horseshoe's `expected_nonzero` must be below its {size} coefficients.")
        in_data_units = self.global_scale is not None or self.slab_scale is not None
        unit = broadcast_field(self.unit or (1.0 if in_data_units else scales.unit), size, "unit")
        if self.global_scale and self.slab_scale:
            return self.replace(unit=unit)
        typical_unit = np.exp(np.log(scales.unit / unit).mean())
        standard_error = typical_unit * scales.noise / scales.response / np.sqrt(scales.n_rows)
        return self.replace(
            unit=unit,
            expected_nonzero=expected,
            global_scale=self.global_scale or expected / (size - expected) * standard_error,
            slab_scale=self.slab_scale or 2 * typical_unit,
        )

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return {"global_scale": (), "slab_variance": ()}

    def build_hyperpriors(self) -> dict[str, Tensor]:
        assert self.slab_scale is not None
        shape = self.slab_df / 2
        return {
            "global_scale": pm.HalfCauchy.dist(self.global_scale),
            "slab_variance": pm.InverseGamma.dist(shape, shape * self.slab_scale**2),
        }

    def build_sds(self, name: str, size: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        unbounded = learned["global_scale"] * pm.HalfCauchy(f"{name}_local", 1.0, size=(size,))
        return 1 / pm.math.sqrt(1 / unbounded**2 + 1 / learned["slab_variance"])


class R2D2(_GlobalLocal):
    """The R2-D2 prior (Zhang et al. 2022): a Beta on R^2, and a Dirichlet on each coefficient's share of it.

    Args:
        mean_r2: The prior mean of R^2.
        precision_r2: The precision of the Beta prior: the sum of its two shapes.
        concentration: The Dirichlet's parameter; smaller is sparser. By default, 0.5, or less so that about
            ten coefficients share the variance.
        noise: One row's noise sd on the link scale, against which R^2 is measured. By default, the
            likelihood's noise scale or, if it has none, an estimate from the data.
        unit: A factor of each coefficient's sd. By default, it standardises the columns.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.R2D2(mean_r2=0.3)
        R2D2(mean_r2=0.3)
    """

    kind: ClassVar[str] = "r2d2"

    mean_r2: Annotated[Positive, Field(lt=1)] = 0.5
    precision_r2: Positive = 2.0
    concentration: Positive | None = None
    noise: Positive | None = None

    def filled(self, scales: DataScales) -> Self:
        size, sigma = scales.size, None if self.noise else scales.sigma
        per_sigma = scales.noise / sigma if sigma else 1.0  # not 1 under a noise structure
        return self.replace(
            unit=broadcast_field(self.unit or scales.unit / scales.response * per_sigma, size, "unit"),
            concentration=self.concentration or min(0.5, 10 / size),
            noise=self.noise or (None if sigma else scales.noise),
        )

    def list_hyperparameters(self, coefficients: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return {"r2": ()}

    def build_hyperpriors(self) -> dict[str, Tensor]:
        return {"r2": pm.Beta.dist(mu=self.mean_r2, nu=self.precision_r2)}

    def build_sds(self, name: str, size: Tensor, learned: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        assert self.concentration is not None
        # A Dirichlet is normalised Gamma(a) draws, and Gamma(a) = Gamma(a + 1) * Uniform**(1 / a), whose
        # two factors are far easier to sample than a Gamma of small shape.
        gamma = pm.Gamma(f"{name}_gamma", self.concentration + 1, 1.0, size=(size,))
        uniform = pm.Uniform(f"{name}_uniform", size=(size,))
        root_shares = pt.exp((pt.log(gamma) + pt.log(uniform) / self.concentration) / 2)
        odds = learned["r2"] / (1 - learned["r2"])
        noise_sd = noise if self.noise is None else self.noise
        return noise_sd * root_shares * pt.sqrt(odds / (root_shares**2).sum())
