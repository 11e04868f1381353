"""The differences between a fit's draws and the exact posterior, in Monte Carlo standard errors (MCSE)."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.convergence import compute_ess
from bayesreg.oracle.marginals import Marginals
from bayesreg.oracle.mixture import Solution

LEVELS = np.array([0.03, 0.25, 0.5, 0.75, 0.97])
# Above these kurtoses the error of a sample moment is far from Normal, so probabilities are tested instead.
_MAX_KURTOSIS_FOR_MEAN, _MAX_KURTOSIS_FOR_SD = 15.0, 5.0
_MAX_CORRELATIONS, _MAX_HEAVY_PAIRS = 300, 45
_MIN_ESS = 50  # otherwise chains that do not mix would have an MCSE large enough to pass
_MIN_EVENT_COUNT = 20


class Gap(NamedTuple):
    """One row of `Agreement.table`."""

    parameter: str
    statistic: str
    mcmc: float
    exact: float
    mcse: float
    gap: float


def compare_marginal(name: str, draws: np.ndarray, exact: Marginals) -> Iterator[Gap]:
    """Compare the mean, sd and quantiles of `draws` (chain, draw). Each MCSE takes its scale from `exact`."""
    ((mean,), (variance,)), (kurtosis,) = exact.compute_moments(), exact.compute_kurtosis()
    sd, sample_mean, sample_sd = np.sqrt(variance), draws.mean(), draws.std(ddof=1)
    mcse_mean = mcse_sd = np.nan
    if kurtosis < _MAX_KURTOSIS_FOR_MEAN:
        z = (draws - mean) / sd
        ess_mean, ess_sd = _estimate_ess(np.stack([z, z**2], axis=-1))
        mcse_mean = sd / np.sqrt(ess_mean)
        if kurtosis < _MAX_KURTOSIS_FOR_SD:  # the second term matters between two narrow modes
            mcse_sd = sd / 2 * np.sqrt((kurtosis - 1) / ess_sd + (6 / ess_mean) ** 2)
    yield Gap(name, "mean", sample_mean, mean, mcse_mean, (sample_mean - mean) / mcse_mean)
    yield Gap(name, "sd", sample_sd, sd, mcse_sd, (sample_sd - sd) / mcse_sd)

    points = exact.compute_quantiles(LEVELS)
    below = draws[..., None] < points[0]
    ess, (cdf,) = _estimate_ess(below), exact.compute_cdf(points)
    with np.errstate(divide="ignore"):
        errors = np.sqrt(LEVELS * (1 - LEVELS) / ess) / exact.compute_density(points)[0]
    gaps = -_compute_deviance_residuals(below.mean(axis=(0, 1)), cdf, ess)
    for level, *numbers in zip(LEVELS, np.quantile(draws, LEVELS), points[0], errors, gaps, strict=True):
        yield Gap(name, f"quantile {level:.0%}", *numbers)
    if np.isnan(mcse_sd):  # the coverage of central intervals then tests the dispersion
        names = [(name, f"in the central {1 - 2 * level:.0%}") for level in LEVELS[:2]]
        yield from compare_events(names, below[..., [-1, -2]] & ~below[..., :2], cdf[[-1, -2]] - cdf[:2])


def compare_events(names: list[tuple[str, str]], events: np.ndarray, exact: np.ndarray) -> Iterator[Gap]:
    """Compare the frequencies in the mask `events` (chain, draw, event) with the probabilities `exact`."""
    observed, ess = events.mean(axis=(0, 1)), _estimate_ess(events)
    # A rare event's autocorrelation cannot be estimated, so it gets the smallest ESS of any event.
    rare = ess * np.minimum(observed, 1 - observed) < _MIN_EVENT_COUNT
    ess = np.where(rare, min(ess.min(), events[..., 0].size / 8), ess)
    errors = np.sqrt((exact * (1 - exact)).clip(min=0) / ess)
    gaps = _compute_deviance_residuals(observed, exact, ess)
    return map(Gap, *zip(*names, strict=True), observed, exact, errors, gaps, strict=True)


def compare_pairs(names: tuple[str, ...], draws: np.ndarray, solution: Solution) -> tuple[list[Gap], int]:
    """Compare the dependence in `draws` (chain, draw, coefficient), and count the pairs that are not listed.

    Every light-tailed pair's correlation is screened, and the MCSE is computed for those that differ most.
    """
    light = Marginals(solution.coefficients).compute_kurtosis() < _MAX_KURTOSIS_FOR_SD
    columns = np.flatnonzero(light)
    covariance = solution.compute_covariance()[np.ix_(columns, columns)]
    sds = np.sqrt(np.diag(covariance))
    z = (draws[..., columns] - draws[..., columns].mean(axis=(0, 1))) / sds
    z /= np.maximum(np.sqrt((z**2).mean(axis=(0, 1))), 1e-150)
    first, second = np.triu_indices(len(columns), 1)
    exact = (covariance / sds / sds[:, None])[first, second]
    sample = np.tensordot(z, z, axes=([0, 1], [0, 1]))[first, second] / draws[..., 0].size
    # The differences are in Fisher's z, where a Normal pair's MCSE is 1 / sqrt(ESS).
    difference = np.subtract(*np.arctanh(np.clip([sample, exact], -1 + 1e-15, 1 - 1e-15)))
    difference[(1 - np.abs(exact) < 1e-10) & (np.abs(sample - exact) < 1e-9)] = 0  # only rounding error
    gaps = []
    for k in np.sort(np.argsort(-np.abs(difference))[:_MAX_CORRELATIONS]):
        u, v = z[..., first[k]], z[..., second[k]]
        influence = u * v - sample[k] * (u**2 + v**2) / 2
        mcse = max(influence.std() / max(1 - sample[k] ** 2, 1e-10), 1e-3) / np.sqrt(_estimate_ess(influence))
        pair, gap = f"{names[columns[first[k]]]}, {names[columns[second[k]]]}", difference[k] / mcse
        gaps.append(Gap(pair, "correlation", sample[k], exact[k], mcse * (1 - exact[k] ** 2), gap))
    return [*gaps, *_compare_diagonals(names, draws, solution, light)], len(difference) - len(gaps)


def _compare_diagonals(
    names: tuple[str, ...], draws: np.ndarray, solution: Solution, light: np.ndarray
) -> Iterator[Gap]:
    """Compare, for heavy-tailed pairs, the probability of being within an IQR of either diagonal."""
    size = len(names)
    nearest_first = ((k, k + distance) for distance in range(1, size) for k in range(size - distance))
    heavy = (pair for pair in nearest_first if not light[list(pair)].all())
    if light.all() or not (pairs := list(islice(heavy, _MAX_HEAVY_PAIRS))):
        return
    low, median, high = Marginals(solution.coefficients).compute_quantiles(LEVELS[1:4]).T
    labels, events, exact = [], [], []
    for j, k in pairs:
        matrix = np.zeros((2, size))
        matrix[:, [j, k]] = np.array([[1, -1], [1, 1]]) / (high - low)[[j, k]]
        edges = (matrix @ median)[:, None] + [-1, 1]
        labels += [(f"{names[j]}, {names[k]}", f"near the {sign} diagonal") for sign in ("rising", "falling")]
        events.append(np.abs((draws - median) @ matrix.T) < 1)
        exact.append(np.diff(solution.project_onto(matrix).evaluate_cdf(edges)[0])[:, 0])
    yield from compare_events(labels, np.concatenate(events, axis=-1), np.concatenate(exact))


def _estimate_ess(draws: np.ndarray) -> np.ndarray:
    return np.maximum(compute_ess(draws), min(_MIN_ESS, draws.shape[0] * draws.shape[1] / 4))


def _compute_deviance_residuals(observed: np.ndarray, exact: np.ndarray, ess: np.ndarray) -> np.ndarray:
    """Return the signed root of the binomial deviance, which is close to Normal even for rare events."""
    exact = exact.clip(1e-12, 1 - 1e-12)
    divergence = special.rel_entr(observed, exact) + special.rel_entr(1 - observed, 1 - exact)
    return np.sign(observed - exact) * np.sqrt(2 * ess * divergence.clip(min=0))
