import numpy as np
import pytest

from bayesreg.linalg import compute_r_factor, sum_by_group


@pytest.mark.parametrize("shape", [(1, 1), (3, 8), (50, 4), (20_000, 4), (700, 120)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_r_factor_has_the_cross_products_of_the_rows(shape, weighted):
    rng = np.random.default_rng(0)
    rows, weights = (
        rng.normal(size=(shape[0], shape[1] + 1)),
        rng.integers(0, 4, shape[0]) if weighted else None,
    )
    original = rows.copy()
    actual = compute_r_factor(rows[:, :-1], rows[:, -1], weights=weights)
    repeated = np.repeat(rows, weights, axis=0) if weighted else rows
    np.testing.assert_allclose(actual.T @ actual, repeated.T @ repeated, atol=1e-8)
    np.testing.assert_array_equal(actual, np.triu(actual))
    np.testing.assert_array_equal(rows, original)


def test_a_small_sd_far_from_zero_is_accurate():
    x = np.random.default_rng(0).normal(size=40_000)
    assert abs(compute_r_factor(np.ones(len(x)), x + 1e9)[1, 1]) / 200 == pytest.approx(x.std(), rel=1e-5)


def test_sum_by_group():
    actual = sum_by_group(np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([2, 0, 2]), 4)
    assert actual.tolist() == [[2, 0, 4, 0], [5, 0, 10, 0]]
