"""The skew-normal likelihood, in the centred parameterisation (Azzalini and Capitanio 1999)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Domain, Parameter, RealParameter
from bayesreg.likelihoods.densities import build_distribution
from bayesreg.likelihoods.real import Additive
from bayesreg.priors.base import Tensor

_HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)
_MIN_SKEW = 1e-10  # a cube root has no derivative at 0, though the density has one


class SkewNormal(Additive):
    """Skew-normal noise with mean 0, so that `mu` is the response's mean.

    The noise's skewness is 0.9953 `skew` / sqrt(1 + `skew`**2), where 0.9953 is the largest that the family
    has. The usual shape parameter is not used, because the likelihood is always stationary where that is 0.

    Attributes:
        sigma: The noise sd. A number fixes it; a prior or a formula for its logarithm learns it.
        skew: A number, or a formula; by default `"~ 1"`. It is positive where the right tail is longer.
        link: `"identity"` (the default) or `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.SkewNormal(skew='~ x')
        SkewNormal(skew='~ x')
    """

    kind: ClassVar[str] = "skew_normal"
    may_reject_outliers: ClassVar[bool] = False
    parameters: ClassVar[tuple[str, ...]] = ("sigma", "skew")
    domains: ClassVar[Mapping[str, Domain]] = {"skew": "real"}
    noise_scale: ClassVar[tuple[str, float]] = ("sigma", 1.0)

    sigma: Parameter | None = None
    skew: RealParameter | None = None

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        offset, scale, shape = convert_skew(pt.as_tensor(parameters["skew"]).astype("float64"), pt)
        sigma = parameters["sigma"]
        arguments = {"location": mu - sigma * offset, "scale": sigma * scale, "shape": shape}
        return build_distribution(self, _draw_skew_normal, _build_log_density, arguments)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return parameters["sigma"] ** 2

    def compute_score(self, residual: np.ndarray, **parameters: Any) -> tuple[Any, np.ndarray]:
        """The information uses a Normal approximation of its integrand (Bayes and Branco 2007)."""
        from scipy.special import erfcx

        offset, scale, shape = convert_skew(parameters["skew"], np)
        z, scale = (residual / parameters["sigma"] + offset) / scale, parameters["sigma"] * scale
        information = 1 + 2 / np.pi * shape**2 / np.sqrt(1 + 8 * (shape / np.pi) ** 2)
        inverse_mills_ratio = _HALF_NORMAL_MEAN / erfcx(-shape * z / np.sqrt(2))
        return information / scale**2, (z - shape * inverse_mills_ratio) / scale


def convert_skew(skew: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Return the mean less the location, the scale and the shape of a skew-normal variable with sd 1.

    With r the cube root of the skewness over its maximum, and b**2 = 2 / pi, they are r b / sqrt(1 - b**2),
    sqrt(1 + offset**2) and r / sqrt((1 - b**2) (1 - r**2)). `xp` is NumPy or `pytensor.tensor`.
    """
    skew = skew + xp.where(abs(skew) < _MIN_SKEW, 2 * _MIN_SKEW, 0.0)
    inverse_square = 1 / (skew * skew)
    square = xp.exp(-xp.log1p(inverse_square) / 3)
    complement = 1 / ((1 + skew * skew) * (1 + square + square * square))  # 1 - square, without cancellation
    ratio = xp.where(skew > 0, 1.0, -1.0) * xp.sqrt(square / (1 - _HALF_NORMAL_MEAN**2))
    offset = _HALF_NORMAL_MEAN * ratio
    return offset, xp.sqrt(1 + offset * offset), ratio / xp.sqrt(complement)


def _draw_skew_normal(location: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    folded, symmetric = (pm.Normal.dist(pt.zeros_like(shape)) for _ in range(2))
    return location + scale * (shape * abs(folded) + symmetric) / pt.sqrt(1 + shape**2)


def _build_log_density(y: Tensor, location: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    """Return log(2 phi(z) Phi(shape z) / scale). PyMC's Phi underflows from 8 sds into the short tail."""
    z = (y - location) / scale
    is_short_tail = shape * z < 0
    distance = pt.switch(is_short_tail, -1.0, 1.0) * shape * z / np.sqrt(2)
    scaled_tail = pt.erfcx(distance)
    log_factor = pt.log(pt.switch(is_short_tail, scaled_tail, 2 - scaled_tail * pt.exp(-(distance**2))))
    exponent = z**2 / 2 + pt.switch(is_short_tail, distance**2, 0.0)
    return log_factor - exponent - pt.log(scale) - np.log(2 * np.pi) / 2
