"""Likelihoods. Each is one record: its support, links, parameters and PyMC distribution."""

from bayesreg.likelihoods.base import Likelihood, Parameter, RealParameter, Support
from bayesreg.likelihoods.bounded import Beta, Gamma, LogNormal
from bayesreg.likelihoods.categories import Categorical, Ordinal
from bayesreg.likelihoods.counts import Bernoulli, BetaBinomial, Binomial, NegativeBinomial, Poisson
from bayesreg.likelihoods.cox import Cox
from bayesreg.likelihoods.ordered_beta import OrderedBeta
from bayesreg.likelihoods.real import Additive, AsymmetricLaplace, Laplace, Normal, StudentT
from bayesreg.likelihoods.skew_normal import SkewNormal
from bayesreg.likelihoods.survival import Exponential, LogLogistic, Weibull
from bayesreg.likelihoods.zero_heavy import (
    HurdleGamma,
    HurdleLogNormal,
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

__all__ = [
    "Additive",
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cox",
    "Exponential",
    "Gamma",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "Laplace",
    "Likelihood",
    "LogLogistic",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "OrderedBeta",
    "Ordinal",
    "Parameter",
    "Poisson",
    "RealParameter",
    "SkewNormal",
    "StudentT",
    "Support",
    "Weibull",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
