"""Sparse storage of a predictor's columns. The linear predictor stays the same."""

from dataclasses import replace

import numpy as np

from bayesreg.graph.problem import Predictor, Problem
from bayesreg.predictors import SparseColumns

_MIN_ZEROS = 300_000  # with fewer, the time saved would not pay for compiling another structure
_COLUMNS_PER_ENTRY = 12  # looking up one entry of each row costs about as much as so many dense columns
_MAX_ENTRIES = 8


def sparsify_columns(problem: Problem) -> Problem:
    """Return the problem with `SparseColumns` wherever they are faster."""
    predictors = {name: _sparsify_predictor(dense) for name, dense in problem.predictors.items()}
    return replace(problem, predictors=predictors)


def _sparsify_predictor(predictor: Predictor) -> Predictor:
    columns, n_rows = predictor.columns, predictor.columns.shape[1]
    if columns.size < _MIN_ZEROS:
        return predictor
    is_listed = columns != 0
    is_sparse = np.count_nonzero(is_listed, axis=1) < n_rows / 4
    is_listed[~is_sparse] = False
    counts = np.count_nonzero(is_listed, axis=0)
    max_count = min(is_sparse.sum() / _COLUMNS_PER_ENTRY, _MAX_ENTRIES)
    if not 0 < counts.max() <= max_count or is_sparse.sum() * n_rows < _MIN_ZEROS:
        return predictor

    row, column = np.nonzero(is_listed.T)
    rank = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]  # among the row's entries
    indices, entries = np.zeros((counts.max(), n_rows), dtype=np.int64), np.zeros((counts.max(), n_rows))
    indices[rank, row], entries[rank, row] = column, columns[column, row]
    sparse = SparseColumns(np.flatnonzero(~is_sparse), columns[~is_sparse], tuple(indices), tuple(entries))
    return replace(predictor, columns=sparse)
