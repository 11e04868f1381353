"""Censoring and truncation of every likelihood with a CDF, against SciPy and quadrature."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

from bayesreg.graph import compute_log_likelihood
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.likelihoods import Likelihood, Normal
from bayesreg.likelihoods.bounds import (
    CENSORED_LOWER,
    CENSORED_UPPER,
    EVENT,
    INTERVAL_END,
    TRUNCATED_LOWER,
    TRUNCATED_UPPER,
)
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.likelihoods.incomplete_integrals import compute_log_odds
from bayesreg.likelihoods.tails import has_cdf
from tests.likelihoods.references import build_skew_normal
from tests.likelihoods.test_every_likelihood import ROWS

LATENT = {kind: Likelihood.parse_spec({"kind": kind, **row[0]}) for kind, row in ROWS.items()}
KINDS = [kind for kind, likelihood in LATENT.items() if has_cdf(likelihood)]
ETA = 0.9


def build_case(kind, eta=ETA):
    likelihood, (_, arguments, build_reference, _) = Incomplete.wrap_likelihood(LATENT[kind]), ROWS[kind]
    return likelihood, arguments, build_reference(likelihood.link_function.inverse(eta))


def compute_density(reference, y):
    base = getattr(reference, "base", reference)
    return np.exp(reference.logpmf(y) if hasattr(base, "pmf") else reference.logpdf(y))


def compute_mass(reference, low, high):
    """Return P(low <= y <= high)."""
    return reference.cdf(high) - reference.cdf(np.nextafter(low, -np.inf))


@pytest.mark.parametrize("kind", KINDS)
def test_limits_event_and_truncation_together(kind):
    likelihood, arguments, reference = build_case(kind)
    first, lower, middle, upper, last = reference.ppf([0.1, 0.3, 0.6, 0.85, 0.99])
    bounds = {CENSORED_LOWER: lower, CENSORED_UPPER: upper, TRUNCATED_LOWER: first, TRUNCATED_UPPER: last}
    arguments = arguments | bounds | {EVENT: np.array([1.0, 1, 0, 1])}
    y = np.array([first, middle, middle, last])
    expected = [
        compute_mass(reference, first, lower),
        compute_density(reference, middle),
        reference.cdf(last) - reference.cdf(middle),
        compute_mass(reference, upper, last),
    ]
    actual = np.exp(compute_log_likelihood(likelihood, y, np.array(ETA), arguments))
    np.testing.assert_allclose(actual, expected / compute_mass(reference, first, last), rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_and_their_scores(kind):
    likelihood, arguments, reference = build_case(kind)
    low, high = reference.ppf([0.2, 0.8])
    y, end = np.array([low, low, high, max(likelihood.support.low, -50)]), np.array([low, high, np.inf, low])
    arguments, eta = arguments | {INTERVAL_END: end}, np.full(4, ETA)

    def compute_expected(eta):
        reference = build_case(kind, eta)[2]
        return np.log([compute_density(reference, low), *compute_mass(reference, y[1:], end[1:])])

    np.testing.assert_allclose(compute_log_likelihood(likelihood, y, eta, arguments), compute_expected(ETA))
    information, score = likelihood.compute_irls_terms(y, eta, **arguments)
    expected = (compute_expected(ETA + 1e-6) - compute_expected(ETA - 1e-6)) / 2e-6
    np.testing.assert_allclose(score[1:], expected[1:], rtol=1e-3, atol=1e-5)
    is_constant = (end == 0) & kind.startswith("hurdle")  # a hurdle's P(y = 0) does not depend on eta
    np.testing.assert_array_equal(np.sign(information), ~is_constant)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_differences_far_into_both_tails(kind):
    likelihood, arguments, reference = build_case(kind)
    learned = [name for name in arguments if name != "trials"]
    low, high = reference.ppf([0.3, 0.7])
    y, end = np.array([low, low, high, max(likelihood.support.low, -1e4)]), np.array([low, high, np.inf, low])
    position = pt.vector(shape=(1 + len(learned),))
    values = arguments | {name: position[1 + k] for k, name in enumerate(learned)} | {INTERVAL_END: end}
    mu = likelihood.link_function.invert(position[0] + np.zeros(4))
    total = pm.logp(likelihood.distribution(mu, **values), y).sum()
    total = pm.pytensorf.rewrite_pregrad(total)
    evaluate = build_numpy_function([position], [total, pytensor.grad(total, position)])
    far = 500.0 if likelihood.link_name == "identity" else 15.0
    for eta in -far, ETA, far:
        point = np.array([eta, *(arguments[name] for name in learned)])
        value, gradient = evaluate(point)
        differences = [
            (evaluate(point + h)[0] - evaluate(point - h)[0]) / 2e-4 for h in 1e-4 * np.eye(len(point))
        ]
        assert np.isfinite(value)
        np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5 + 1e-9 * abs(value))


@pytest.mark.parametrize(
    ("kind", "y"),
    [("normal", 300.0), ("skew_normal", 20.0), ("student_t", 1e60), ("gamma", 5e3), ("poisson", 900.0)],
)
def test_a_tail_below_the_smallest_float_is_accurate(kind, y):
    likelihood, arguments, reference = build_case(kind)
    if kind == "poisson":
        expected = special.logsumexp(reference.logpmf(y + np.arange(1, 50)))
    else:
        peak = reference.logpdf(y)
        width = 1e-6 * y / (peak - reference.logpdf(y * (1 + 1e-6)))
        area, _ = integrate.quad(lambda t: np.exp(reference.logpdf(y + width * t) - peak), 0, np.inf)
        expected = peak + np.log(width * area)
    actual = likelihood.compute_log_probability(y, None, likelihood.link_function.inverse(ETA), arguments)
    assert actual == pytest.approx(expected, abs=1e-6)
    assert actual < -750


def test_the_skew_normal_cdf_matches_scipy_at_random_arguments():
    rng, likelihood = np.random.default_rng(0), Incomplete.wrap_likelihood(LATENT["skew_normal"])
    for skew in rng.choice([-1, 1], 20) * 10 ** rng.uniform(-3, 2, 20):
        reference, arguments = build_skew_normal(0, 1, skew), {"sigma": 1.0, "skew": skew}
        y = reference.ppf(rng.uniform(1e-3, 1 - 1e-3, 10))
        actual = likelihood.compute_log_probability(None, y, 0.0, arguments)
        np.testing.assert_allclose(actual, reference.logcdf(y), atol=1e-7)


@pytest.mark.parametrize("kind", ["hurdle_gamma", "hurdle_poisson", "zero_inflated_poisson"])
def test_a_row_that_is_censored_at_zero_excludes_or_includes_the_atom(kind):
    likelihood, arguments, reference = build_case(kind)
    arguments = arguments | {CENSORED_LOWER: 0.0, EVENT: np.array([0.0, 1.0])}
    actual = np.exp(compute_log_likelihood(likelihood, np.zeros(2), np.array(ETA), arguments))
    np.testing.assert_allclose(actual, [1 - reference.cdf(0), reference.cdf(0)])


def test_incomplete_integrals_match_scipy_at_random_arguments():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-1, 5, (2, 500))
    probability = rng.uniform(1e-4, 1 - 1e-4, 500)
    x = special.gammaincinv(a, probability)
    np.testing.assert_allclose(compute_log_odds(a, np.log(x), True), special.logit(probability), atol=1e-6)
    x = special.betaincinv(a, b, probability).clip(max=1 - 1e-9)
    expected = np.log(special.betainc(a, b, x) / special.betaincc(a, b, x))
    np.testing.assert_allclose(compute_log_odds(a, b, special.logit(x), True), expected, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_quantiles(kind):
    likelihood, arguments, reference = build_case(kind)
    (low, high), probability = reference.ppf([0.2, 0.9]), np.array([0.01, 0.4, 0.99])
    arguments = arguments | {TRUNCATED_LOWER: low, TRUNCATED_UPPER: high}
    actual = likelihood.compute_quantiles(probability, likelihood.link_function.inverse(ETA), **arguments)
    expected = reference.ppf(reference.cdf(high) - (1 - probability) * compute_mass(reference, low, high))
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_draws_from_a_range_of_negligible_probability():
    likelihood, rng = Incomplete.wrap_likelihood(Normal()), np.random.default_rng(0)
    draws = likelihood.apply_bounds(np.zeros(2000), rng, 0.0, {"sigma": 1.0, TRUNCATED_LOWER: 50.0})
    assert stats.kstest(draws, stats.truncnorm(50, np.inf).cdf).pvalue > 1e-3


def test_the_wrapper_allows_no_gaussian_shortcut():
    likelihood = Incomplete.wrap_likelihood(Normal())
    assert not (likelihood.additive or likelihood.gaussian_noise or likelihood.is_linear)
    assert likelihood.transform_to_gaussian(np.ones(1)) is None
