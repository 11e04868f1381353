"""Least trimmed squares (Rousseeuw and Van Driessen 2006), as starts for likelihoods that discount rows."""

from collections.abc import Iterator

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.graph.problem import Problem
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.sites import Values

_MIN_ROWS_SAMPLED, _ROWS_SAMPLED_PER_COLUMN = 400, 12
_MAX_RANDOM_SUBSETS, _RANDOM_SUBSET_FLOPS = 32, 1e8
_PROJECTION_COUNT, _CONCENTRATION_STEPS, _MAX_FITS = 2, 4, 3


def propose_robust_fits(problem: Problem, point: Values) -> Iterator[tuple[np.ndarray, float]]:
    """Yield coefficients, unlike those of `point`, that fit half the rows well, and their residual scale."""
    likelihood, size = problem.likelihood, len(problem.mean.columns)
    if isinstance(likelihood, CategoryLikelihood):  # its predictors are all locations, and it is log-concave
        return
    rng = np.random.default_rng(0)  # the starts are no part of the draws' randomness
    rows = _sample_rows(problem, max(_MIN_ROWS_SAMPLED, _ROWS_SAMPLED_PER_COLUMN * size), rng)
    if not 0 < 2 * size <= len(rows):
        return
    link, linear_predictor = likelihood.link_function, problem.mean.evaluate_at(point)[rows]
    # Residuals and columns are linearised in the units of the likelihood's scale.
    if likelihood.additive:
        residuals = problem.y[rows] - link.inverse(linear_predictor)
        slopes = link.derivative(linear_predictor)
    else:
        responses = link.forward(likelihood.initialize_mu(problem.y, problem.columns))
        residuals = responses[rows] - linear_predictor
        slopes = np.ones(len(rows))
    errors = problem.noise_arrays["se"][rows] if "se" in problem.noise_arrays else np.ones(len(rows))
    columns, residuals = problem.mean.columns.T[rows] * (slopes / errors)[:, None], residuals / errors
    if not (np.isfinite(columns).all() and np.isfinite(residuals).all()):
        return
    basis, to_basis = np.linalg.qr(columns)
    half = (len(rows) + size + 1) // 2
    subsets = [*np.argsort(_compute_outlyingness(columns, basis, residuals))[:, :half]]
    random_count = min(_MAX_RANDOM_SUBSETS, int(_RANDOM_SUBSET_FLOPS / (half * size**2)))
    subsets += [rng.choice(len(rows), size + 1, replace=False) for _ in range(random_count)]
    fits = [_run_concentration_steps(basis, residuals, subset, half) for subset in subsets]
    fits.sort(key=lambda fit: fit[0])
    current_scale, taken = np.partition(np.abs(residuals), half - 1)[half - 1], [np.zeros(size)]
    for scale, shift in fits:
        if len(taken) > _MAX_FITS or scale > 1.5 * current_scale:
            return
        if scale > 0 and all(np.abs(basis @ (shift - other)).mean() > scale for other in taken):
            taken.append(shift)
            yield point["coef"] + np.linalg.lstsq(to_basis, shift)[0], scale


def _sample_rows(problem: Problem, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return row indices that represent the rows, repeated in proportion to any weights."""
    if problem.weights is None:
        return rng.permutation(len(problem.y))[:max_count]
    ends = np.cumsum(problem.weights[order := rng.permutation(len(problem.y))])
    count = min(max_count, max(round(ends[-1]), np.count_nonzero(problem.weights)))
    return order[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]


def _compute_outlyingness(columns: np.ndarray, basis: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return scores (count, rows), each of which is high for some kind of cluster of outliers.

    Random subsets miss a cluster as the columns grow many, and these do not: the residual on either side,
    the largest robust z-score in any column, and the projections along which leverage or residuals are
    extreme (after Peña and Yohai 1999).
    """
    projections = []
    for weights in (np.square(basis).sum(axis=1), np.square(residuals)):
        directions = np.linalg.eigh((basis.T * weights) @ basis)[1]
        projections += [basis @ directions[:, :_PROJECTION_COUNT], basis @ directions[:, -_PROJECTION_COUNT:]]
    deviations = [np.abs(matrix - np.median(matrix, axis=0)) for matrix in (columns, np.hstack(projections))]
    mads = np.median(deviations[0], axis=0)
    z_scores = (deviations[0] / np.where(mads > 0, mads, np.inf)).max(axis=1)
    return np.vstack([residuals, -residuals, z_scores, deviations[1].T])


def _run_concentration_steps(
    basis: np.ndarray, residuals: np.ndarray, subset: np.ndarray, half: int
) -> tuple[float, np.ndarray]:
    """Refit to the `half` best rows repeatedly. Return the largest of their errors, and the fit."""
    check_deadline()
    ridge = 1e-9 * np.eye(basis.shape[1])
    for _ in range(_CONCENTRATION_STEPS):
        rows = basis[subset]
        shift = np.linalg.solve(rows.T @ rows + ridge, residuals[subset] @ rows)
        errors = np.abs(residuals - basis @ shift)
        subset = np.argpartition(errors, half - 1)[:half]
    return float(errors[subset[-1]]), shift
