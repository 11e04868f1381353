"""The likelihoods of event times, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg.graph import compute_log_likelihood, draw_response
from bayesreg.likelihoods import Cox, Likelihood
from tests.likelihoods.test_every_likelihood import ROWS

KNOTS = (0.5, 1.0, 3.0)
SHAPES = {"alpha1": 2.0, "alpha2": 0.6, "alpha3": 1.5}


@pytest.mark.parametrize("kind", ["weibull", "exponential", "log_logistic", "cox"])
def test_moments_over_a_wide_range(kind):
    fields, arguments, build_reference, _ = ROWS[kind]
    likelihood, mu = Likelihood.parse_spec({"kind": kind, **fields}), np.array([0.01, 1.0, 30.0])
    reference = build_reference(mu)
    expected = getattr(reference, likelihood.regression_function)()
    np.testing.assert_allclose(likelihood.mean(mu, **arguments), expected)
    np.testing.assert_allclose(likelihood.compute_expectation(mu, **arguments), reference.mean(), rtol=1e-4)
    np.testing.assert_allclose(likelihood.variance(mu, **arguments), reference.var(), rtol=1e-4)


def test_cox_baseline_is_the_integral_of_its_interpolated_shapes():
    likelihood, times, eta = Cox(knots=KNOTS), np.array([0.1, 0.7, 1.0, 2.0, 6.0]), -0.4

    def interpolate_shape(log_time):
        return np.interp(log_time, np.log(KNOTS), list(SHAPES.values()))

    spline = [integrate.quad(interpolate_shape, 0, end, epsabs=1e-11)[0] for end in np.log(times)]
    hazard = np.exp(eta + np.array(spline))
    expected = np.log(hazard * interpolate_shape(np.log(times)) / times) - hazard
    np.testing.assert_allclose(compute_log_likelihood(likelihood, times, eta, SHAPES), expected, rtol=1e-6)
    quantiles = likelihood.compute_quantiles(-np.expm1(-hazard), np.exp(eta), **SHAPES)
    np.testing.assert_allclose(quantiles, times, rtol=1e-6)


def test_cox_moments_match_its_draws():
    likelihood = Cox(knots=KNOTS)
    draws = draw_response(likelihood, np.zeros(100_000), SHAPES, np.random.default_rng(0))
    squares = (draws - draws.mean()) ** 2
    assert abs(likelihood.compute_expectation(1.0, **SHAPES) - draws.mean()) < 4 * stats.sem(draws)
    assert abs(likelihood.variance(1.0, **SHAPES) - squares.mean()) < 4 * stats.sem(squares)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"knots": [2, 1]}, "increasing"),
        ({"knots": [1, 2], "df": 3}, "df"),
        ({"df": 1}, "df"),
        ({"alpha": 2}, "prior"),
    ],
)
def test_invalid_cox_fields_are_refused(fields, message):
    with pytest.raises(br.InputError, match=message):
        Cox(**fields)
