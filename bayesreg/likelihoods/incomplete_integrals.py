"""The log odds of the regularised incomplete gamma and beta functions, which are finite in both tails.

SciPy's `gammainc` and `betainc` underflow to 0, and PyTensor's gradients of them are loops in the graph.
Each function here computes the logarithm of the smaller tail, and derives the other from it.
"""

import math
from typing import Any

import numpy as np

from bayesreg.jit import create_decorator

_jit = create_decorator(nogil=True)
_MAX_TERM_COUNT = 100_000  # convergence takes about 10 sqrt(shape) terms at most
_TOLERANCE, _TINY = 1e-15, 1e-300


@_jit
def _convert_to_log_odds(log_probability: float) -> float:
    return log_probability - np.log(-np.expm1(min(log_probability, -1e-16)))


@_jit
def _advance_fraction(c: float, d: float, numerator: float, denominator: float) -> tuple[float, float]:
    """Return the ratios C and D of the modified Lentz algorithm after one more term."""
    c, d = denominator + numerator / c, denominator + numerator * d
    return c or _TINY, 1 / (d or _TINY)


@_jit
def compute_gamma_log_odds(a: float, log_x: float, is_needed: bool) -> float:
    """Return logit(P(a, x)), or 0 unless `is_needed`.

    Below x = a + 1, P has the series x^a exp(-x) / gamma(a + 1) * sum(x^k / ((a + 1)...(a + k))). Above it,
    1 - P has Legendre's continued fraction.
    """
    if not is_needed:
        return 0.0
    x = np.exp(log_x)
    log_kernel = a * log_x - x - math.lgamma(a)
    if x < a + 1:
        term = total = 1 / a
        for k in range(1, _MAX_TERM_COUNT):
            term *= x / (a + k)
            total += term
            if not term > _TOLERANCE * total:
                break
        return _convert_to_log_odds(log_kernel + np.log(total))
    c, d = 1 / _TINY, 1 / (x + 1 - a)
    fraction = d
    for k in range(1, _MAX_TERM_COUNT):
        c, d = _advance_fraction(c, d, k * (a - k), x + 1 - a + 2 * k)
        fraction *= c * d
        if not abs(c * d - 1) > _TOLERANCE:
            break
    return -_convert_to_log_odds(log_kernel + np.log(fraction))


@_jit
def compute_beta_log_odds(a: float, b: float, logit_x: float, is_needed: bool) -> float:
    """Return logit(I_x(a, b)), or 0 unless `is_needed`.

    Its continued fraction converges below x = (a + 1) / (a + b + 2). Above, I_x(a, b) = 1 - I_{1-x}(b, a).
    """
    if not is_needed:
        return 0.0
    sign = 1.0
    if logit_x > np.log((a + 1) / (b + 1)):
        a, b, logit_x, sign = b, a, -logit_x, -1.0
    log_x = min(logit_x, 0.0) - np.log1p(np.exp(-abs(logit_x)))
    log_complement = min(-logit_x, 0.0) - np.log1p(np.exp(-abs(logit_x)))
    x, log_beta = np.exp(log_x), math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for k in range(1, _MAX_TERM_COUNT):
        c, d = _advance_fraction(c, d, k * (b - k) * x / ((a + 2 * k - 1) * (a + 2 * k)), 1.0)
        fraction *= c * d
        c, d = _advance_fraction(c, d, -(a + k) * (a + b + k) * x / ((a + 2 * k) * (a + 2 * k + 1)), 1.0)
        fraction *= c * d
        if not abs(c * d - 1) > _TOLERANCE:
            break
    return sign * _convert_to_log_odds(a * log_x + b * log_complement - log_beta + np.log(fraction / a))


@_jit
def _map_rows(rows: np.ndarray) -> np.ndarray:
    """Apply the gamma function to rows of three arguments, or the beta function to rows of four."""
    out = np.empty(len(rows))
    for index, row in enumerate(rows):
        if len(row) == 3:
            out[index] = compute_gamma_log_odds(row[0], row[1], row[2] != 0)
        else:
            out[index] = compute_beta_log_odds(row[0], row[1], row[2], row[3] != 0)
    return out


def compute_log_odds(*arguments: Any) -> np.ndarray:
    """Return `compute_gamma_log_odds` of three arrays that broadcast, or `compute_beta_log_odds` of four."""
    rows = np.stack(np.broadcast_arrays(*arguments), axis=-1, dtype=float)
    return _map_rows(np.ascontiguousarray(rows.reshape(-1, len(arguments)))).reshape(rows.shape[:-1])
