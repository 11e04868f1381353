"""The oracle's row reduction, against dense generalised least squares."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.oracle.rows import reduce_rows


def reduce_table(table, formula="y ~ X", **fields):
    exact = br.exact(formula, table, likelihood=br.likelihoods.Normal(sigma=1), **fields)
    rows = reduce_rows(exact.model, exact.design)
    return np.column_stack([rows.matrix, rows.response]), rows.log_jacobian


@pytest.mark.parametrize("shape", [(1, 1), (3, 8), (20_000, 4), (700, 120)])
def test_the_r_factor_has_the_weighted_cross_products(shape):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=shape), rng.normal(size=shape[0]), rng.integers(1, 4, shape[0])
    factor, _ = reduce_table({"X": X, "y": y, "w": weights}, weights="w")
    table = np.column_stack([np.ones(len(y)), X, y])
    assert_allclose(factor.T @ factor, table.T * weights @ table, atol=1e-8)
    np.testing.assert_array_equal(factor, np.triu(factor))


@pytest.mark.parametrize("kind", ["ar1", "covariance"])
@pytest.mark.parametrize("rho", [-0.7, 0.0, 0.9])
def test_shuffled_series_with_gaps_and_a_dropped_row(kind, rho):
    rng = np.random.default_rng(0)
    time, series = np.array([0, 1, 2, 5, 6, 9, 3, 4, 7, 8, 12, 20]), np.repeat([0, 1, 2], [6, 5, 1])
    order = rng.permutation(12)
    time, series = time[order], series[order]
    table = pd.DataFrame({"t": time, "g": series, "x": rng.normal(size=12), "y": rng.normal(size=12)})
    table.loc[4, "x"] = np.nan
    matrix = (series == series[:, None]) * rho ** np.abs(time - time[:, None]) / (1 - rho**2)
    noise = {"time": "t", "series": "g", "rho": rho} if kind == "ar1" else {"matrix": matrix}
    factor, log_jacobian = reduce_table(table, "y ~ x", noise={"kind": kind, **noise}, missing="drop")
    kept = table.dropna().assign(one=1.0)[["one", "x", "y"]]
    covariance = matrix[np.ix_(kept.index, kept.index)]
    assert_allclose(factor.T @ factor, kept.T @ np.linalg.solve(covariance, kept))
    assert log_jacobian == pytest.approx(-np.linalg.slogdet(covariance)[1] / 2)


def test_the_design_matrix_is_not_copied():
    rng = np.random.default_rng(0)
    exact = br.exact("y ~ X", {"X": rng.normal(size=(100_000, 20)), "y": rng.normal(size=100_000)})
    tracemalloc.start()
    try:
        reduce_rows(exact.model, exact.design)
        assert tracemalloc.get_traced_memory()[1] < exact.design.X.nbytes / 4
    finally:
        tracemalloc.stop()
