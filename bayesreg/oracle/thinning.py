"""A quadrature rule with a few thousand of a lattice's nodes, for the marginals of coefficients and rows.

The nodes are a systematic sample with unequal probabilities. Their weights are then calibrated by raking
(Deville and Sarndal 1992), so that the rule agrees with the whole lattice on every polynomial of degree 4 in
the squashed indices, and on the scales' second moments.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from bayesreg.oracle.conditional import iter_batches
from bayesreg.oracle.lattice import Lattice

_NODES_PER_DIMENSION = 800
_DEGREE = 4
_SQUASH_SDS = 4.0  # an index is bounded smoothly at this many sds, so that no node has high leverage
_MAX_ITERATIONS = 40
_TOLERANCE = 1e-7
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def thin_lattice(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the nodes to keep, and the log factor by which each one's weight changes."""
    count, size = lattice.indices.shape
    target = _NODES_PER_DIMENSION * max(size, 1)
    while target < count / 1.5:
        kept, probabilities = _sample_nodes(lattice, target)
        if (log_factors := _calibrate_weights(lattice, kept, -np.log(probabilities))) is not None:
            return kept, log_factors
        target *= 2
    return np.arange(count), np.zeros(count)


def _sample_nodes(lattice: Lattice, target: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `target` nodes and their inclusion probabilities, which rise with their importance."""
    log_terms = lattice.log_terms[:, None] + np.pad(lattice.log_squares, ((0, 0), (1, 0)))
    sizes = special.softmax(log_terms, axis=0).max(axis=1) ** 0.6
    scale = target / sizes.sum()
    for _ in range(20):
        scale *= target / np.minimum(scale * sizes, 1).sum()
    # A diverging moment is detected from the ratio of the last two layers, so they are kept whole.
    probabilities = np.where(lattice.find_boundary(2), 1.0, np.minimum(scale * sizes, 1))
    is_kept = np.diff(np.floor(probabilities.cumsum() + _GOLDEN_RATIO % 1), prepend=0) > 0
    kept = np.flatnonzero(is_kept | (probabilities == 1))
    return kept, probabilities[kept]


def _calibrate_weights(lattice: Lattice, kept: np.ndarray, log_factors: np.ndarray) -> np.ndarray | None:
    """Return `log_factors` after raking by Newton's method, or None if it does not converge."""
    mass, size = special.softmax(lattice.log_terms), len(lattice.axes)
    deviations = lattice.indices - mass @ lattice.indices
    squashed = _SQUASH_SDS * np.tanh(deviations / np.sqrt(mass @ deviations**2) / _SQUASH_SDS)
    squashed = np.column_stack([np.ones(len(mass)), squashed])
    monomials = np.array(list(combinations_with_replacement(range(size + 1), _DEGREE)))
    log_moments = special.logsumexp(np.log(mass + 1e-300)[:, None] + lattice.log_squares, axis=0)

    def build_features(rows: np.ndarray | slice) -> np.ndarray:
        squares = np.exp(lattice.log_squares[rows] - log_moments)
        return np.hstack([np.multiply.reduce([squashed[rows][:, k] for k in monomials.T]), squares])

    totals = sum(mass[rows] @ build_features(rows) for rows in iter_batches(len(mass), len(monomials)))
    features = build_features(kept)
    for _ in range(_MAX_ITERATIONS):
        weights = mass[kept] * np.exp(log_factors)
        norms = np.sqrt(weights @ features**2)
        scaled, residual = features / norms, (totals - weights @ features) / norms
        if np.abs(residual).max() < _TOLERANCE:
            return log_factors
        step = scaled @ np.linalg.solve(scaled.T * weights @ scaled + 1e-10 * np.eye(len(norms)), residual)
        log_factors = log_factors + step / max(np.abs(step).max(), 1)
    return None
