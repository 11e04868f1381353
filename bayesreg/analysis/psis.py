"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many rows at once.

The results equal ArviZ's, which takes one row at a time. Here the draws run along the last axis.
"""

import numpy as np

_MIN_TAIL_LENGTH = 5
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10
_FACTORS_PER_LOG = 32
_MIN_LOG_SUM = 1e-3  # nearer to 0, a product of factors near 1 has too few significant digits
_MIN_LOG_WEIGHT = -600  # above this, a weight and its reciprocal are far from underflow and overflow


def compute_tail_length(n_draws: int, efficiency: float) -> int:
    """Return the number of largest weights to smooth. `efficiency` is the relative ESS of the draws."""
    length = 3 * np.sqrt(n_draws / efficiency) if n_draws * efficiency > 225 else n_draws / 5
    return int(length)


def compute_k_threshold(n_draws: int) -> float:
    """Return the largest Pareto k at which `n_draws` draws give a reliable estimate."""
    return float(min(1 - 1 / np.log10(n_draws), 0.7))


def smooth_weights(log_ratios: np.ndarray, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """Return unnormalised smoothed weights and Pareto k.

    Each row of `log_ratios` must end with its `tail` + 1 largest entries, in ascending order.
    """
    weights = np.exp(log_ratios - log_ratios[:, -1:])
    if tail < _MIN_TAIL_LENGTH:
        return weights, np.full(len(weights), np.inf)
    cutoff = weights[:, -tail - 1, None].copy()
    k, scale = _fit_pareto(weights[:, -tail:] - cutoff)
    fitted = np.isfinite(k)
    levels = -np.log1p(-(np.arange(tail) + 0.5) / tail)
    with np.errstate(over="ignore"):
        quantiles = cutoff[fitted] + (scale / k)[fitted, None] * np.expm1(k[fitted, None] * levels)
    weights[fitted, -tail:] = np.minimum(quantiles, 1.0)
    # No tail can be fitted where the weights are nearly equal, nor where a few draws hold them all.
    return weights, np.where(fitted, k, np.where(cutoff[:, 0] > 0.5, 0.0, np.inf))


def compute_weights(log_ratios: np.ndarray, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """Return normalised smoothed weights in the order of `log_ratios`, and each row's Pareto k."""
    log_ratios = np.ascontiguousarray(log_ratios)
    largest = log_ratios.argpartition(-tail - 1)[:, -tail - 1 :]
    largest = np.take_along_axis(largest, np.take_along_axis(log_ratios, largest, -1).argsort(), -1)
    tail_ratios = np.take_along_axis(log_ratios, largest, -1)
    smoothed, k = smooth_weights(tail_ratios, tail)
    weights = np.exp(log_ratios - tail_ratios[:, -1:])
    np.put_along_axis(weights, largest, smoothed, -1)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights, k


def compute_loo(log_likelihood: np.ndarray, removed: np.ndarray, tail: int) -> tuple[np.ndarray, ...]:
    """Return each row's leave-one-out log density, its Pareto k and its in-sample log density.

    `log_likelihood` is (rows, draws), and `removed` (rows,) is the weight that each row loses.
    """
    negative_logp = np.negative(log_likelihood, order="C")
    negative_logp.partition(-tail - 1)
    negative_logp[:, -tail:].sort()
    offset, peak = negative_logp.min(axis=1), negative_logp[:, -1]
    likelihood = offset[:, None] - negative_logp
    np.exp(likelihood, out=likelihood)
    with np.errstate(all="ignore"):  # a row that loses the weight 1 needs no second exponential
        weights = np.exp(offset - peak)[:, None] / likelihood
    others = (removed != 1) | ~(offset - peak > _MIN_LOG_WEIGHT)
    weights[others] = np.exp((negative_logp[others] - peak[others, None]) * removed[others, None])
    weights[:, -tail - 1 :], k = smooth_weights(negative_logp[:, -tail - 1 :] * removed[:, None], tail)
    in_sample = np.log(likelihood.mean(axis=1)) - offset
    with np.errstate(divide="ignore"):
        held_out = np.log(np.vecdot(weights, likelihood) / weights.sum(axis=1)) - offset
    # Where every product underflows, one draw holds all the weight.
    return np.where(np.isfinite(held_out), held_out, -peak), k, in_sample


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the generalised Pareto shape and scale of each sorted row (Zhang and Stephens 2009), or NaN."""
    count = excess.shape[1]
    n_candidates = 30 + int(np.sqrt(count))
    quartile = excess[:, int(count / 4 - 0.5), None]
    spacing = 1 - np.sqrt(n_candidates / (np.arange(n_candidates) + 0.5))
    with np.errstate(all="ignore"):
        rates = spacing / (3 * np.where(quartile > excess[:, :1], quartile, np.nan)) + 1 / excess[:, -1:]
        shapes = _sum_log1p(-rates, excess) / count
        profile = count * (np.log(-rates / shapes) - shapes - 1)
        weights = np.exp(profile - profile.max(axis=1, keepdims=True))
        rate = np.vecdot(rates, weights) / weights.sum(axis=1)
        shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
        return (count * shape + _PRIOR_DRAWS * _PRIOR_K) / (count + _PRIOR_DRAWS), -shape / rate


def _sum_log1p(slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return (rows, slopes): the sum of log(1 + slope * value) over each row of `values`.

    Factors are multiplied in groups, since a logarithm costs far more than a product.
    """
    total = np.zeros(slopes.shape)
    for start in range(0, values.shape[1], _FACTORS_PER_LOG):
        factors = np.multiply(values.T[start : start + _FACTORS_PER_LOG, :, None], slopes, order="C")
        factors += 1
        total += np.log(factors.prod(axis=0))
    rows, columns = np.nonzero(np.isinf(total) | (np.abs(total) < _MIN_LOG_SUM))
    total[rows, columns] = np.log1p(slopes[rows, columns, None] * values[rows]).sum(axis=1)
    return total
