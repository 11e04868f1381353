"""Square roots of (X'X)^-1: the directions in which coefficients move the linear predictor by one unit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayesreg.design.arrays import PredictorRows
from bayesreg.design.encoder import Design
from bayesreg.design.terms.predictor import PredictorEncoder
from bayesreg.linalg import compute_r_factor
from bayesreg.noise import Noise

_RANK_TOLERANCE = 1e-11  # of a singular value, where each column's root mean square is 1
_MIN_RESIDUAL_SHARE = 1e-7  # of a direction's sd; any less is rounding error
_EXTREME_CORRELATIONS = (0.999, -0.999)
_MAX_ITERATIONS, _RELATIVE_TOLERANCE = 200, 1e-12


def whiten_columns(rows: np.ndarray, column_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `basis` (p, rank), with orthonormal `rows @ basis`, and the null space (p, p - rank)."""
    _, singular_values, directions = np.linalg.svd(rows / column_scales)
    rank = np.count_nonzero(singular_values > _RANK_TOLERANCE)
    directions = directions.T / column_scales[:, None]
    return directions[:, :rank] / singular_values[:rank], directions[:, rank:]


def widen_basis(basis: np.ndarray, residual_rows: np.ndarray) -> np.ndarray:
    """Rescale `basis` until each of its directions moves `residual_rows` (k, p) by at least one unit.

    A direction that does not move them at all, such as a predictor that is constant within groups, is kept.
    """
    _, shares, directions = np.linalg.svd(residual_rows @ basis, full_matrices=False)
    factors = np.where(shares > _MIN_RESIDUAL_SHARE, 1 / shares.clip(_MIN_RESIDUAL_SHARE, 1), 1.0)
    return basis + (basis @ directions.T * (factors - 1)) @ directions


def iterate_within_group_rows(
    terms: PredictorEncoder, rows: PredictorRows, weights: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Yield the R factor, for each unit of weight, of `rows.matrix` with group intercepts removed.

    There is one for each grouping factor, and one for all of them together.
    """
    weights = np.ones(len(rows.matrix)) if weights is None else weights
    pairs = zip(terms.groups, rows.groups, strict=True)
    indices = [*{term.factor: group.index for term, group in pairs if term.varying.has_intercept}.values()]
    for chosen in [[index] for index in indices] + [indices] * (len(indices) > 1):
        residuals = _remove_group_means(rows.matrix, chosen, weights)
        yield compute_r_factor(residuals, weights=weights / weights.sum())


def iterate_event_rows(design: Design, weights: np.ndarray | None) -> Iterator[np.ndarray]:
    """Yield the R factor, for each unit of weight, of the centred rows whose count is not zero.

    Under a log link, the predictor of the other rows can fall without limit at no cost.
    """
    has_events = 0 if design.y is None else design.y > 0
    weights = (np.ones(len(design)) if weights is None else weights) * has_events
    if weights.any():
        yield compute_r_factor(np.ones(len(design)), design.X, weights=weights / weights.sum())[1:, 1:]


def iterate_whitened_rows(design: Design, noise: Noise, target: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the R factor of the whitened and centred `design.X`, over the norm of the whitened `target`.

    There is one for each extreme of a learned correlation.
    """
    arrays, table = noise.prepare_arrays(design), np.vstack([np.ones(len(design)), design.X.T, target])
    for correlation in _EXTREME_CORRELATIONS[: None if noise.list_learned_parameters() else 1]:
        learned = dict.fromkeys(noise.list_learned_parameters(), correlation)
        whitened = noise.whiten_values(table, arrays, **learned)
        r_factor = compute_r_factor(whitened.T, weights=design.weights)[1:, 1:]
        if norm := np.linalg.norm(r_factor[:, -1]):
            yield r_factor[:, :-1] / norm


def _remove_group_means(matrix: np.ndarray, indices: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the residuals of `matrix` (rows, p) after weighted least squares on group indicators."""
    from scipy import sparse  # slow to import, and only group terms need it

    ones, row_numbers = np.ones(len(matrix)), np.arange(len(matrix))
    indicators = sparse.hstack([sparse.csr_array((ones, (row_numbers, index))) for index in indices])
    weighted = (indicators * weights[:, None]).T.tocsr()
    centred = matrix - weights @ matrix / weights.sum()
    return centred - indicators @ _solve_by_conjugate_gradients(weighted @ indicators, weighted @ centred)


def _solve_by_conjugate_gradients(gram: Any, targets: np.ndarray) -> np.ndarray:
    """Solve `gram @ x = targets` with Jacobi preconditioning. SciPy's `cg` takes one column at a time."""
    diagonal = np.maximum(gram.diagonal(), np.finfo(float).tiny)[:, None]
    solution, residual = np.zeros_like(targets), targets.copy()
    direction = residual / diagonal
    initial_norms = norms = (residual * direction).sum(axis=0)
    for _ in range(_MAX_ITERATIONS):
        if not (active := norms > _RELATIVE_TOLERANCE**2 * initial_norms).any():
            break
        product = gram @ direction
        curvature = (direction * product).sum(axis=0)
        step = norms / np.where(active & (curvature > 0), curvature, np.inf)
        solution += step * direction
        residual -= step * product
        previous, norms = norms, (residual**2 / diagonal).sum(axis=0)
        direction = residual / diagonal + norms / np.where(active, previous, np.inf) * direction
    return solution
