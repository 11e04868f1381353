"""Row reduction: fewer rows with the same likelihood, up to a constant."""

from dataclasses import replace

import numpy as np

from bayesreg.graph.problem import Problem
from bayesreg.likelihoods import Normal
from bayesreg.linalg import compute_r_factor, sum_by_group
from bayesreg.resolve.moments import ROUNDING, DesignMoments
from bayesreg.sites import MEAN

_MAX_CELL_RATIO = 0.7  # of reduced to original rows, above which reducing by cells does not pay
_MIN_ROWS_MERGED = 1000


def compress_rows(problem: Problem, moments: DesignMoments) -> Problem:
    """Return the problem on sufficient statistics under Gaussian noise, and otherwise on distinct rows."""
    noise, mean, response = problem.noise, problem.mean, problem.likelihood.transform_to_gaussian(problem.y)
    if response is None or len(problem.predictors) > 1 or (noise and not noise.independent and mean.groups):
        return problem if noise else _merge_duplicate_rows(problem)
    if not noise and not mean.groups:
        return _build_gaussian_problem(problem, moments.r_factor[:, 1:], moments.n_rows)

    varying = [column for group in mean.groups for column in group.columns]
    table = np.vstack([*varying, mean.columns, response if mean.offset is None else response - mean.offset])
    if noise and problem.noise_parameters:
        table, arrays = noise.compress_rows(table, problem.noise_arrays)
        reduced = _build_gaussian_problem(problem, table.T, moments.n_rows)
        return replace(reduced, noise=noise, noise_arrays=arrays)
    if noise:
        table = noise.whiten_values(table, problem.noise_arrays)
    if problem.weights is not None:
        table *= np.sqrt(problem.weights)
    if not mean.groups:
        return _build_gaussian_problem(problem, compute_r_factor(table.T), moments.n_rows)

    table, source_rows = _reduce_cells(table, [group.index for group in mean.groups], len(varying))
    columns = iter(table)
    groups = tuple(
        replace(group, index=group.index[source_rows], columns=tuple(next(columns) for _ in group.columns))
        for group in mean.groups
    )
    return _build_gaussian_problem(problem, table[len(varying) :].T, moments.n_rows, groups)


def _build_gaussian_problem(problem: Problem, rows: np.ndarray, n_rows: float, groups: tuple = ()) -> Problem:
    """Return the problem on `rows` = [X y], which replace `n_rows` rows with Normal noise."""
    return Problem(
        likelihood=Normal.model_construct(**problem.likelihood.list_settings()),
        predictors={MEAN: replace(problem.mean, columns=rows[:, :-1].T, groups=groups, offset=None)},
        y=rows[:, -1],
        rows_removed=n_rows - len(rows),
    )


def _reduce_cells(
    table: np.ndarray, indices: list[np.ndarray], n_varying: int
) -> tuple[np.ndarray, np.ndarray]:
    """Apply a QR decomposition within each cell of rows that share all their groups.

    `table` is (columns, rows), with the varying columns first. A cell keeps one row for each of those. The
    residuals of the other columns depend on no group, and reduce to one R factor. Return the new table, and
    for each new row an old one with the same groups.
    """
    cells = np.zeros(table.shape[1], dtype=np.int64)
    for index in indices:
        keys = cells * (index.max() + 1) + index
        _, first_rows, cells = np.unique(keys, return_index=True, return_inverse=True)
    if len(first_rows) * max(1, n_varying // len(indices)) > _MAX_CELL_RATIO * len(cells):
        return table, np.arange(len(cells))

    original_norms = np.sqrt(sum_by_group(table[:n_varying] ** 2, cells, len(first_rows)))
    kept, sources = [], []
    for column in range(n_varying):
        norms = np.sqrt(sum_by_group(table[column] ** 2, cells, len(first_rows)))
        is_nonzero = norms > ROUNDING * original_norms[column]
        direction = table[column] / np.where(is_nonzero, norms, np.inf)[cells]
        projections = sum_by_group(table * direction, cells, len(first_rows))
        table = table - projections[:, cells] * direction
        kept.append(projections[:, is_nonzero])
        sources.append(first_rows[is_nonzero])
    residuals = compute_r_factor(table[n_varying:].T).T
    kept.append(np.vstack([np.zeros((n_varying, residuals.shape[1])), residuals]))
    return np.hstack(kept), np.concatenate([*sources, np.zeros(residuals.shape[1], dtype=int)])


def _merge_duplicate_rows(problem: Problem) -> Problem:
    """Return the problem with duplicate rows merged into weights, if at most a quarter are distinct."""
    n_rows, arrays = len(problem.y), list[np.ndarray]()
    if n_rows < _MIN_ROWS_MERGED:
        return problem
    problem.map_rows(lambda array: arrays.extend(np.atleast_2d(array)))
    codes = np.zeros(n_rows, dtype=np.int64)
    for array in arrays:
        values, value_codes = np.unique(array, return_inverse=True)
        _, kept, codes = np.unique(codes * len(values) + value_codes, return_index=True, return_inverse=True)
        if len(kept) > n_rows / 4:
            return problem
    weights = np.bincount(codes, problem.weights).astype(float)
    return replace(problem.map_rows(lambda array: array[..., kept]), weights=weights)
