"""The marginal Gaussian likelihood of constrained coefficients, and its approximation within bounds."""

import numpy as np
from scipy import linalg

from bayesreg.sampling.reparam.blocks import Quadratic, list_coefficients
from bayesreg.sampling.reparam.laplace import LaplaceApproximation

_MAX_ITERATIONS, _TOLERANCE, _FRACTION_TO_BOUNDARY = 60, 1e-3, 0.99


def compute_marginal_likelihood(
    laplace: LaplaceApproximation, blocks: tuple[int, ...]
) -> tuple[np.ndarray, Quadratic]:
    """Return the values of `blocks` at the expansion point, and their likelihood in the offset from them.

    It is a Schur complement: the whitened blocks are integrated out, and all other coefficients are held.
    """
    predictor, gram = laplace.predictor, laplace.gram
    others = list_coefficients(
        predictor, (k for k in range(len(predictor.blocks)) if k not in laplace.plan.joint_blocks)
    )
    sorter = np.argsort(others)
    selected = sorter[np.searchsorted(others, list_coefficients(predictor, blocks), sorter=sorter)]
    size = len(gram) - len(others) - 1
    kept = np.r_[size + selected, len(gram) - 1]
    marginal = gram[np.ix_(kept, kept)]
    if size:
        precision = gram[:size, :size] + linalg.block_diag(
            *(block.prior.precision for block in laplace.blocks)
        )
        cross = gram[:size, kept]
        cross[:, -1] += np.concatenate([block.prior.score for block in laplace.blocks])
        marginal = marginal - cross.T @ np.linalg.solve(precision, cross)
    precision = marginal[:-1, :-1] + np.diag(1e-12 * laplace.information[others[selected]])
    return laplace.others[selected], Quadratic(precision, marginal[:-1, -1])


def add_normal_prior(likelihood: Quadratic, offsets: np.ndarray, sds: np.ndarray) -> Quadratic:
    """Return `likelihood` times independent Normal priors, whose means are at `offsets`."""
    return Quadratic(likelihood.precision + np.diag(sds**-2.0), likelihood.score + offsets / sds**2)


def approximate_truncated_normal(
    density: Quadratic, origin: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a centre (size,) and a covariance (size, size) for `density` of x - `origin` within the bounds.

    The centre maximises the log density plus the logarithm of the distance d to each finite bound, by the
    primal-dual interior point method with a barrier weight of 1. The covariance is (precision + diag(sum of
    d**-2))^-1. Both are exact far inside the bounds, and in the exponential limit far outside them.
    """
    sds, signs = density.precision.diagonal() ** -0.5, np.array([[1.0], [-1.0]])
    margins = np.minimum(sds, (upper - lower) / 2)
    x = np.clip(origin, lower + margins, upper - margins)
    duals = 1 / np.array([x - lower, upper - x])
    for _ in range(_MAX_ITERATIONS):
        distances = np.array([x - lower, upper - x])
        gradient = density.score - density.precision @ (x - origin) + (signs / distances).sum(axis=0)
        step = _invert_precision(density.precision + np.diag((duals / distances).sum(axis=0))) @ gradient
        dual_step = (1 - duals * signs * step) / distances - duals
        x = x + step * _limit_step(distances, signs * step)
        duals = duals + dual_step * _limit_step(duals, dual_step)
        if step @ gradient < _TOLERANCE and (abs(dual_step) <= 0.1 * duals).all():
            break
    return x, _invert_precision(density.precision + np.diag((x - lower) ** -2.0 + (upper - x) ** -2.0))


def compute_cholesky(covariance: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor, with a jitter that does not depend on the units."""
    return np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal()))


def _invert_precision(precision: np.ndarray) -> np.ndarray:
    sds = precision.diagonal() ** -0.5
    return np.linalg.inv(precision * np.outer(sds, sds)) * np.outer(sds, sds)


def _limit_step(values: np.ndarray, step: np.ndarray) -> float:
    """Return the largest fraction of `step` that keeps `values` positive."""
    return (_FRACTION_TO_BOUNDARY * values[step < 0] / -step[step < 0]).min(initial=1.0)
