"""The surrogate's conditional distribution of a block of coefficients, given the rest.

Notation: d holds the block's offsets from the surrogate's origin, H is its information matrix, and s is the
noise scale relative to the expansion point. Under the indicators c, the priors have means mu_c and precisions
tau_c. Most blocks are tiny, so the factorisations are plain loops: a call to LAPACK would cost more.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesreg.jit import jit_noalloc
from bayesreg.sampling.compile.ffi import copy_vector
from bayesreg.sampling.loops import compute_dot, solve_lower, solve_transposed
from bayesreg.sampling.mixture.surrogate import Surrogate


class Gaussian(NamedTuple):
    """Work arrays for a block's conditional distribution. A block of size k uses the first k entries."""

    mean: np.ndarray  # (n_coefficients,)
    cholesky: np.ndarray  # (n_coefficients, n_coefficients): the lower Cholesky factor L of the precision


class Subset(NamedTuple):
    """A block of coefficients. Given the rest, the residual sum of squares is rss - 2 score'd + d'Hd."""

    indices: np.ndarray  # (k,)
    score: np.ndarray  # (k,) or longer
    rss: float


@jit_noalloc
def compute_rss(surrogate: Surrogate, block: Subset, offsets: np.ndarray) -> float:
    """Return the residual sum of squares rss - 2 score'd + d'Hd at d = `offsets`."""
    indices, change = block.indices, 0.0
    for i in range(len(indices)):
        row, factor = surrogate.information[indices[i]], -2 * block.score[i]
        for j in range(len(indices)):
            factor += row[indices[j]] * offsets[j]
        change += factor * offsets[i]
    return block.rss + change


@jit_noalloc
def fit_gaussian(surrogate: Surrogate, block: Subset, c: np.ndarray, noise: float, out: Gaussian) -> None:
    """Fill `out` with the block's conditional distribution under the indicators `c` and s = `noise`.

    The precision is LL' = H / s^2 + diag(tau_c), and the mean is (LL')^-1 (score / s^2 + tau_c mu_c).
    Infinite `noise` gives the prior.
    """
    indices, cholesky, weight = block.indices, out.cholesky, 1 / noise**2
    for i, index in enumerate(indices):
        precision, row = surrogate.precisions[index, c[index]], surrogate.information[index]
        out.mean[i] = block.score[i] * weight + precision * surrogate.means[index, c[index]]
        for j in range(i):
            cholesky[i, j] = row[indices[j]] * weight
        solve_lower(cholesky, cholesky[i], i)
        diagonal = row[index] * weight + precision
        cholesky[i, i] = math.sqrt(max(diagonal - compute_dot(cholesky[i], cholesky[i], i), 1e-14 * diagonal))
    solve_lower(cholesky, out.mean, len(indices))
    solve_transposed(cholesky, out.mean, len(indices))


@jit_noalloc
def compute_logdet(gaussian: Gaussian, size: int) -> float:
    """Return log det L for a block of `size` coefficients."""
    total = 0.0
    for i in range(size):
        total += math.log(gaussian.cholesky[i, i])
    return total


@jit_noalloc
def compute_evidence(
    surrogate: Surrogate, block: Subset, c: np.ndarray, noise: float, fit: Gaussian
) -> float:
    """Return the log marginal likelihood of the indicators `c` and s = `noise`, up to a constant.

    With m and L from `fit`, the output of `fit_gaussian`, integrating the block out gives

        -RSS(m) / (2 s^2) - n_rows log(s) + sum(log(tau_c) - tau_c (m - mu_c)^2) / 2 - log det L.
    """
    total = -compute_rss(surrogate, block, fit.mean) / (2 * noise**2) - surrogate.n_rows * math.log(noise)
    for i, index in enumerate(block.indices):
        precision, mean = surrogate.precisions[index, c[index]], surrogate.means[index, c[index]]
        if precision > 0:
            total += (math.log(precision) - precision * (fit.mean[i] - mean) ** 2) / 2
    return total - compute_logdet(fit, len(block.indices))


@jit_noalloc
def estimate_noise(surrogate: Surrogate, block: Subset, c: np.ndarray, noise: float, work: Gaussian) -> float:
    """Return the noise scale under the indicators `c`, after four fixed-point iterations from `noise`.

    Each is MacKay's evidence update s^2 <- RSS(m) / (n_rows - dof), with the effective degrees of freedom
    approximated by dof = sum(1 - tau_c / diag(L)^2).
    """
    for _ in range(4):
        fit_gaussian(surrogate, block, c, noise, work)
        rss, dof = compute_rss(surrogate, block, work.mean), 0.0
        for i, index in enumerate(block.indices):
            dof += 1 - surrogate.precisions[index, c[index]] / work.cholesky[i, i] ** 2
        noise = math.sqrt(max(rss, 1e-12) / max(surrogate.n_rows - dof, 1.0))
    return noise


@jit_noalloc
def _count_components(surrogate: Surrogate, c: np.ndarray, counts: np.ndarray) -> None:
    """Fill `counts` (n_mixtures, n_components) with the weights' Dirichlet parameters, given `c`."""
    for mixture in range(len(counts)):
        copy_vector(surrogate.concentration[mixture], counts[mixture])
    for index in surrogate.mixed_indices:
        counts[surrogate.mixture_index[index], c[index]] += 1


@jit_noalloc
def compute_log_prior(surrogate: Surrogate, c: np.ndarray, counts: np.ndarray) -> float:
    """Return the Dirichlet-multinomial log prior of the indicators `c`, up to a constant.

    That is sum(lgamma(concentration + component counts)). `counts` is a work array.
    """
    _count_components(surrogate, c, counts)
    total = 0.0
    for count in counts.flat:
        total += math.lgamma(count)
    return total


@jit_noalloc
def shift_weights(
    surrogate: Surrogate, c: np.ndarray, sign: float, counts: np.ndarray, x: np.ndarray
) -> None:
    """Add `sign` times the typical coordinates of learned weights under the indicators `c` to position `x`.

    These are the centred log-ratio transform of the Dirichlet parameters. `counts` is a work array.
    """
    _count_components(surrogate, c, counts)
    for mixture in range(len(counts)):
        start, size = surrogate.weight_slots[mixture, 0], surrogate.weight_slots[mixture, 1]
        for k in range(size - 1):
            for other in range(size):
                x[start + k] += sign * math.log(counts[mixture, k] / counts[mixture, other]) / size
