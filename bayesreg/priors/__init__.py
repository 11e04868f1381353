"""Priors. Each is one record: its fields, its default scale and its PyMC distribution."""

from bayesreg.priors.base import Prior
from bayesreg.priors.coefficients import (
    Built,
    CoefficientPrior,
    DataScales,
    Gaussian,
    Labelled,
    LocationScale,
)
from bayesreg.priors.constrained import Monotonic, PositiveCoefficient
from bayesreg.priors.correlation import LKJ
from bayesreg.priors.elliptical import Elliptical
from bayesreg.priors.location_scale import ARD, Cauchy, Laplace, Lasso, Normal, Ridge, Scale, StudentT
from bayesreg.priors.mixtures import Mixture, SpikeSlab
from bayesreg.priors.multivariate import Flat, MvNormal
from bayesreg.priors.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    PositivePrior,
)
from bayesreg.priors.probability import Beta, ProbabilityPrior
from bayesreg.priors.shrinkage import R2D2, Horseshoe
from bayesreg.priors.smoothness import GaussianProcess, Smooth

__all__ = [
    "ARD",
    "LKJ",
    "R2D2",
    "Beta",
    "Built",
    "Cauchy",
    "CoefficientPrior",
    "DataScales",
    "Elliptical",
    "Exponential",
    "Flat",
    "Gamma",
    "Gaussian",
    "GaussianProcess",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "InverseGamma",
    "Labelled",
    "Laplace",
    "Lasso",
    "LocationScale",
    "LogNormal",
    "Mixture",
    "Monotonic",
    "MvNormal",
    "Normal",
    "PositiveCoefficient",
    "PositivePrior",
    "Prior",
    "ProbabilityPrior",
    "Ridge",
    "Scale",
    "Smooth",
    "SpikeSlab",
    "StudentT",
]
