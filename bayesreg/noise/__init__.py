"""Noise that is not the same and independent in every row. Its covariance is sigma**2 times a matrix C."""

from bayesreg.noise.ar1 import AR1
from bayesreg.noise.base import Conditioning, Moments, Noise, NoiseConditional, Residuals
from bayesreg.noise.known import Covariance, KnownSE

__all__ = [
    "AR1",
    "Conditioning",
    "Covariance",
    "KnownSE",
    "Moments",
    "Noise",
    "NoiseConditional",
    "Residuals",
]
