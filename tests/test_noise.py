from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesreg.noise import AR1, Covariance, KnownSE
from tests.factories import build_ar1_covariance

SEEDS, RHOS = st.integers(0, 1000), st.floats(-0.95, 0.95)


def make_rows(time=None, series=None, se=None, positions=None):
    arrays = {"time": time, "series": series, "se": se, "positions": positions}
    return SimpleNamespace(
        **{name: None if array is None else np.array(array) for name, array in arrays.items()}
    )


def make_irregular_rows(seed):
    """Return twelve rows of up to three series, with gaps and out of order."""
    series, time = np.divmod(np.random.default_rng(seed).permutation(30)[:12], 10)
    return make_rows(time, series, positions=range(12))


def list_structures(rows, rho):
    covariance = build_ar1_covariance(rows.time, rows.series, rho)
    return covariance, [
        (AR1(time="t", rho=rho), {}),
        (AR1(time="t"), {"rho": np.full((2, 1), rho)}),
        (Covariance(matrix=covariance), {}),
    ]


def compute_conditional(covariance, target, others, noise):
    """Return the mean and covariance of the `target` rows, given `noise` in the rows `others`."""
    coefficients = np.linalg.solve(covariance[np.ix_(others, others)], covariance[np.ix_(others, target)])
    return noise[..., others] @ coefficients, covariance[np.ix_(target, target)] - covariance[
        np.ix_(target, others)
    ] @ coefficients


@given(SEEDS, RHOS)
def test_whitening_matches_the_covariance(seed, rho):
    rows = make_irregular_rows(seed)
    covariance, structures = list_structures(rows, rho)
    values = np.random.default_rng(seed).normal(size=(2, 12))
    for noise, learned in structures:
        arrays = noise.prepare_arrays(rows)
        white = noise.whiten_values(values, arrays, **learned)
        np.testing.assert_allclose(
            np.vecdot(white, white), np.vecdot(values, np.linalg.solve(covariance, values.T).T)
        )
        np.testing.assert_allclose(noise.apply_cholesky(white, arrays, **learned), values)
        np.testing.assert_allclose(
            noise.compute_log_determinant(arrays, **learned), np.linalg.slogdet(covariance)[1], atol=1e-9
        )


@given(SEEDS, RHOS, st.sampled_from([0.4, 1.0]), st.sampled_from(["earlier", "earlier_retained", "retained"]))
def test_conditional_moments_match_the_gaussian_formula(seed, rho, known_fraction, conditioning):
    rows, rng = make_irregular_rows(seed), np.random.default_rng(seed)
    covariance, structures = list_structures(rows, rho)
    residuals, known = rng.normal(size=(2, 12)), rng.permutation(12) < 12 * known_fraction
    for noise, learned in structures:
        moments = noise.build_conditional(rows, known, conditioning, **learned)(
            lambda indices: residuals[:, indices]
        )
        for row in range(12):
            others = known & (np.arange(12) != row)
            if noise.sequential and conditioning != "retained":
                others = (others | (conditioning == "earlier" and not known[row])) & (
                    rows.time < rows.time[row]
                )
            mean, variance = compute_conditional(covariance, [row], np.flatnonzero(others), residuals)
            actual_mean, actual_sd = moments(slice(row, row + 1))
            np.testing.assert_allclose(actual_mean + 0 * mean, mean, atol=1e-9)
            np.testing.assert_allclose(actual_sd, np.sqrt(variance.item()))


@pytest.mark.parametrize("rho", [0.8, -0.6, 0.0])
def test_ar1_forecasts_have_the_conditional_mean_and_covariance(rho):
    rows, residuals = make_rows([3, 0, 1, 0, 1], [0, 0, 0, 1, 1]), np.array([[1.5, 0.2, -0.3, 0.7, -2.0]])
    ahead, other = make_rows([7, 4, 2, 5, 7, 4], [0, 0, 1, 0, 0, 1]), make_rows([2, 3, 9, 10], [0, 0, 2, 2])
    new = make_rows([*ahead.time, *other.time], [*ahead.series, *other.series])
    joint = build_ar1_covariance([*rows.time, *ahead.time], [*rows.series, *ahead.series], rho)
    expected_mean, expected = np.zeros((1, 10)), np.zeros((10, 10))
    expected_mean[:, :6], expected[:6, :6] = compute_conditional(
        joint, np.arange(5, 11), np.arange(5), residuals
    )
    expected[6:, 6:] = build_ar1_covariance(other.time, other.series, rho)

    noise = AR1(time="t", series="s", rho=rho)
    mean, sd = noise.predict_moments(rows, new, lambda indices: residuals[:, indices])(slice(None))
    factor = (
        noise.apply_correlation(rows, new, np.eye(10)) * sd
    )  # it is linear, so the identity gives its matrix
    np.testing.assert_allclose(mean, expected_mean, atol=1e-12)
    np.testing.assert_allclose(factor.T @ factor, expected, atol=1e-12)


def test_new_rows_get_their_own_se_or_else_the_median():
    rows, noise = make_rows(se=[1.0, 2.0, 9.0]), KnownSE(column="se")
    assert noise.predict_moments(rows, make_rows(se=[4.0, 5.0]), None)(slice(1, 2)) == (0, [5])
    assert noise.predict_moments(rows, make_rows(), None)(slice(1, 2)) == (0, 2)


def test_a_known_covariance_covers_only_its_own_rows():
    matrix = np.array([[1.0, 0.5, 0, 0.2], [0.5, 4, 0, 0], [0, 0, 100, 0], [0.2, 0, 0, 9]])
    rows, noise = make_rows(positions=[0, 1, 3]), Covariance(matrix=matrix)
    factor = (
        noise.apply_correlation(rows, rows, np.eye(3))
        * noise.predict_moments(rows, rows, None)(slice(None))[1]
    )
    np.testing.assert_allclose(factor.T @ factor, matrix[np.ix_([0, 1, 3], [0, 1, 3])], atol=1e-12)
    new = make_rows(positions=[0, 1, 2])
    assert noise.predict_moments(rows, new, None)(slice(None)) == (0, 2)
    np.testing.assert_array_equal(noise.apply_correlation(rows, new, np.eye(3)), np.eye(3))
