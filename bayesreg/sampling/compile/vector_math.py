"""exp, log, log-gamma, erfcx and matrix products in plain arithmetic, which the compiler can vectorise.

The C library's versions are scalar calls, which would dominate the cost of a row-wise gradient. These have
SciPy's and NumPy's names, are accurate to a few ulp, and are tested against those libraries.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from bayesreg.jit import create_decorator, jit_inner
from bayesreg.sampling.loops import add_matvec, add_vecmat

_jit_inline = create_decorator(forceinline=True, fastmath={"contract"}, no_cpython_wrapper=True)

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # their sum is log(2), to 85 bits
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_EXPM1_SERIES = _EXP_SERIES[:-1]
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_STIRLING_SERIES = tuple(number / (k * (k - 1)) for k, number in reversed(_BERNOULLI.items()))
_DIGAMMA_SERIES = tuple(number / k for k, number in reversed(_BERNOULLI.items()))
_MIN_ASYMPTOTIC = 10
_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
_SMALLEST_NORMAL = np.finfo(float).tiny
_ERFCX_SCALE = 3.75


def _compute_scaled_erfcx(t: np.ndarray) -> np.ndarray:
    """Return (1 + 2x) erfcx(x), nearly a polynomial in t on (-1, 1) (Shepherd and Laframboise 1981)."""
    x = _ERFCX_SCALE * (1 + t) / (1 - t)
    return (1 + 2 * x) * special.erfcx(x)


_ERFCX_SERIES = Chebyshev.interpolate(_compute_scaled_erfcx, 20).convert(kind=Polynomial).coef[::-1]
_ERFCX_EVEN, _ERFCX_ODD = tuple(_ERFCX_SERIES[::2]), tuple(_ERFCX_SERIES[1::2])  # short enough to be unrolled


@_jit_inline
def _sum_series(coefficients: Any, x: float) -> float:
    """Evaluate a polynomial by Horner's rule. `coefficients` start with the highest degree."""
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@_jit_inline
def exp(x: float) -> float:
    """Return 2^k exp(r), where x = k log(2) + r (Cody-Waite reduction), by the Taylor series in r."""
    clipped = -708.0 if x < -708.0 else 709.0 if x > 709.0 else x
    exponent = np.rint(clipped * (1 / math.log(2)))
    remainder = clipped - exponent * _LOG2_HIGH - exponent * _LOG2_LOW
    power = np.int64(np.float64(exponent + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    value = _sum_series(_EXP_SERIES, remainder) * power
    return 0.0 if x < -708.0 else np.inf if x > 709.0 else value


@_jit_inline
def expm1(x: float) -> float:
    """Return exp(x) - 1, by its Taylor series near zero."""
    series, direct = x * _sum_series(_EXPM1_SERIES, x), exp(x) - 1
    return series if abs(x) < 0.3 else direct


@_jit_inline
def erfcx(x: float) -> float:
    """Return exp(x^2) erfc(x), by Chebyshev interpolation at |x| and reflection for negative x."""
    t = 1 - 2 * _ERFCX_SCALE / (abs(x) + _ERFCX_SCALE)
    value = (_sum_series(_ERFCX_EVEN, t * t) + t * _sum_series(_ERFCX_ODD, t * t)) / (1 + 2 * abs(x))
    reflected = 2 * exp(x * x) - value
    return reflected if x < 0 else value


@_jit_inline
def _compute_log(x: float, error: float) -> float:
    """Return log(x + error), where `error` is below the rounding error of x.

    With x = 2^k m, this is k log(2) + 2 atanh((m - 1) / (m + 1)), by the Taylor series of atanh.
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)  # between sqrt(1/2) and sqrt(2)
    ratio = (mantissa - 1 + (error if exponent == 0 else 0.0)) / (mantissa + 1)
    value = np.int32(exponent) * math.log(2) + ratio * _sum_series(_ATANH_SERIES, ratio * ratio)
    special_value = np.nan if x < 0 else -np.inf if x < _SMALLEST_NORMAL else x
    return value if (x >= _SMALLEST_NORMAL) & (x < np.inf) else special_value


@_jit_inline
def log(x: float) -> float:
    return _compute_log(x, 0.0)


@_jit_inline
def log1p(x: float) -> float:
    return _compute_log(1 + x, x - ((1 + x) - 1))


@_jit_inline
def _shift_argument(x: float) -> tuple[float, float, float]:
    """Return x + n >= `_MIN_ASYMPTOTIC`, the rising factorial x (x + 1)...(x + n - 1), and its derivative."""
    product, derivative = 1.0, 0.0
    for k in range(_MIN_ASYMPTOTIC):
        product, derivative = product * (x + k), derivative * (x + k) + product
    if x < _MIN_ASYMPTOTIC:
        return x + _MIN_ASYMPTOTIC, product, derivative
    return x, 1.0, 0.0


@_jit_inline
def gammaln(x: float) -> float:
    """Return log(gamma(x)) for x > 0, by Stirling's series at x + n and the recurrence."""
    x, product, _ = _shift_argument(x)
    series = _sum_series(_STIRLING_SERIES, 1 / (x * x)) / x
    return (x - 0.5) * log(x) - x + math.log(2 * math.pi) / 2 + series - log(product)


@_jit_inline
def psi(x: float) -> float:
    """Return the digamma function for x > 0, by its asymptotic series at x + n and the recurrence."""
    x, product, derivative = _shift_argument(x)
    inverse = 1 / x
    series = _sum_series(_DIGAMMA_SERIES, inverse * inverse)
    return log(x) - inverse * (0.5 + inverse * series) - derivative / product


@jit_inner
def matvec(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return matrix @ vector."""
    out = np.zeros(len(matrix))
    add_matvec(out, 1.0, matrix, vector)
    return out


@jit_inner
def vecmat(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return vector @ matrix."""
    out = np.zeros(matrix.shape[1])
    add_vecmat(out, 1.0, matrix, vector)
    return out
