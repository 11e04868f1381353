"""Every likelihood, under every link, against SciPy. A new likelihood joins with one row of `ROWS`."""

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods
from bayesreg.graph import compute_log_likelihood, draw_response
from bayesreg.likelihoods import Likelihood
from tests.likelihoods.references import (
    EndInflated,
    build_ordered_beta,
    build_skew_normal,
    build_zero_inflated,
)

KAPPA = np.sqrt(0.8 / 0.2)
# kind: (fields that it needs, its parameters' values, SciPy's distribution at mu, a response out of range)
ROWS = {
    "normal": ({}, {"sigma": 0.7}, lambda mu: stats.norm(mu, 0.7), np.inf),
    "student_t": ({}, {"sigma": 0.7, "nu": 9.0}, lambda mu: stats.t(9, mu, 0.7), np.inf),
    "laplace": ({}, {"b": 0.7}, lambda mu: stats.laplace(mu, 0.7), np.inf),
    "asymmetric_laplace": (
        {"q": 0.8},
        {"b": 2.0},
        lambda mu: stats.laplace_asymmetric(KAPPA, mu, 0.5),
        np.inf,
    ),
    "log_normal": ({}, {"sigma": 0.4}, lambda mu: stats.lognorm(0.4, scale=mu), 0),
    "gamma": ({}, {"alpha": 3.0}, lambda mu: stats.gamma(3, scale=mu / 3), 0),
    "beta": ({}, {"nu": 12.0}, lambda mu: stats.beta(12 * mu, 12 * (1 - mu)), 1),
    "bernoulli": ({}, {}, stats.bernoulli, 2),
    "binomial": ({"trials": "n"}, {"trials": 9.0}, lambda mu: stats.binom(9, mu), -1),
    "poisson": ({}, {}, stats.poisson, 0.5),
    "negative_binomial": ({}, {"alpha": 2.5}, lambda mu: stats.nbinom(2.5, 2.5 / (2.5 + mu)), -1),
    "beta_binomial": (
        {"trials": "n"},
        {"trials": 9.0, "nu": 5.0},
        lambda mu: stats.betabinom(9, 5 * mu, 5 * (1 - mu)),
        -1,
    ),
    "ordered_beta": (
        {},
        {"nu": 12.0, "zero_prob": 0.2, "one_prob": 0.1},
        lambda mu: build_ordered_beta(mu, 12, 0.2, 0.1),
        1.1,
    ),
    "skew_normal": ({}, {"sigma": 0.7, "skew": -1.2}, lambda mu: build_skew_normal(mu, 0.7, -1.2), np.inf),
    "zero_inflated_poisson": (
        {},
        {"zero_prob": 0.3},
        lambda mu: build_zero_inflated(stats.poisson(mu), 0.3),
        0.5,
    ),
    "zero_inflated_negative_binomial": (
        {},
        {"alpha": 2.5, "zero_prob": 0.3},
        lambda mu: build_zero_inflated(stats.nbinom(2.5, 2.5 / (2.5 + mu)), 0.3),
        -1,
    ),
    "zero_inflated_binomial": (
        {"trials": "n"},
        {"trials": 9.0, "zero_prob": 0.3},
        lambda mu: build_zero_inflated(stats.binom(9, mu), 0.3),
        -1,
    ),
    "hurdle_poisson": ({}, {"zero_prob": 0.3}, lambda mu: EndInflated(stats.poisson(mu), 0.3), 0.5),
    "hurdle_negative_binomial": (
        {},
        {"alpha": 2.5, "zero_prob": 0.3},
        lambda mu: EndInflated(stats.nbinom(2.5, 2.5 / (2.5 + mu)), 0.3),
        -1,
    ),
    "hurdle_gamma": (
        {},
        {"alpha": 3.0, "zero_prob": 0.3},
        lambda mu: EndInflated(stats.gamma(3, scale=mu / 3), 0.3),
        -1,
    ),
    "hurdle_log_normal": (
        {},
        {"sigma": 0.4, "zero_prob": 0.3},
        lambda mu: EndInflated(stats.lognorm(0.4, scale=mu), 0.3),
        -1,
    ),
    "weibull": ({}, {"alpha": 1.7}, lambda mu: stats.weibull_min(1.7, scale=mu), 0),
    "exponential": ({}, {}, lambda mu: stats.expon(scale=mu), 0),
    "log_logistic": ({}, {"alpha": 3.0}, lambda mu: stats.fisk(3, scale=mu), 0),
    # Equal shapes give a Weibull baseline.
    "cox": (
        {"knots": (0.5, 1.0, 3.0)},
        dict.fromkeys(["alpha1", "alpha2", "alpha3"], 1.7),
        lambda mu: stats.weibull_min(1.7, scale=mu ** (-1 / 1.7)),
        0,
    ),
}
INVERSES = {
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
}
BUILT_IN = {
    kind: cls for kind, cls in Likelihood.list_kinds().items() if cls.__module__.startswith("bayesreg")
}
CASES = [(kind, link) for kind in ROWS for link in BUILT_IN[kind].links]
ETA = np.array([0.2, 0.5, 0.9])
every_link = pytest.mark.parametrize(("kind", "link"), CASES)


def build_case(kind, link):
    fields, arguments, reference, _ = ROWS[kind]
    return BUILT_IN[kind](link=link, **fields), arguments, reference(INVERSES[link](ETA))


def test_every_kind_has_a_row():
    assert set(BUILT_IN) - set(ROWS) == {"ordinal", "categorical"}  # see test_category_densities.py


@every_link
def test_density(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    y = reference.ppf([[0.02], [0.5], [0.98]])
    expected = reference.logpmf(y) if likelihood.support.whole else reference.logpdf(y)
    np.testing.assert_allclose(compute_log_likelihood(likelihood, y, ETA, arguments), expected, rtol=1e-7)
    assert likelihood.support.contains(y).all()
    assert not likelihood.support.contains(np.array(ROWS[kind][3], dtype=float))


# test_survival.py has the two whose regression function is the median.
@pytest.mark.parametrize(("kind", "link"), [case for case in CASES if case[0] not in ("log_logistic", "cox")])
def test_moments(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    mu = likelihood.link_function.inverse(ETA)
    centre = reference.ppf(0.8) if kind == "asymmetric_laplace" else reference.mean()
    np.testing.assert_allclose(likelihood.mean(mu, **arguments), centre)
    np.testing.assert_allclose(likelihood.compute_expectation(mu, **arguments), reference.mean())
    np.testing.assert_allclose(likelihood.variance(mu, **arguments), reference.var())
    np.testing.assert_allclose(likelihood.link_function.forward(mu), ETA)


@every_link
def test_draws(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    rng = np.random.default_rng(0)
    blocks = [draw_response(likelihood, np.tile(ETA, (1500, 1)), arguments, rng) for _ in range(2)]
    assert abs(stats.spearmanr(blocks[0][:, 0], blocks[1][:, 0]).statistic) < 4 / np.sqrt(1500)
    drawn = np.vstack(blocks)
    ranks = reference.cdf(drawn)
    if likelihood.support.whole or likelihood.support.atoms:
        ranks -= rng.random(drawn.shape) * reference.pmf(drawn)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-3


@every_link
def test_the_working_parabola_follows_the_density(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    y = reference.ppf([[0.02], [0.98]])  # clear of the Laplace kinks, which `working` rounds off
    curvature, slope = likelihood.compute_irls_terms(y, ETA, **arguments)
    ahead, behind = (compute_log_likelihood(likelihood, y, ETA + step, arguments) for step in (1e-6, -1e-6))
    assert np.all((curvature > 0) == ((y > 0) | (not kind.startswith("hurdle"))))
    if kind in ("beta", "beta_binomial"):  # from its mean and variance alone
        np.testing.assert_array_equal(np.sign(slope), np.sign(ahead - behind))
    else:
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("kind", "link"), [pair for pair in CASES if pair[1] not in ("identity", "inverse")])
def test_extreme_predictors_have_finite_densities(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    # PyMC takes these two from a probability, which must not round to 1.
    far = (
        {"log": 30, "logit": 30, "probit": 7, "cloglog": 3}[link]
        if kind in ("beta", "negative_binomial")
        else 50
    )
    y = reference.ppf([[0.02], [0.98]])[:, :1]
    assert np.isfinite(compute_log_likelihood(likelihood, y, np.array([-far, far]), arguments)).all()


@pytest.mark.parametrize("kind", ["poisson", "negative_binomial"])
def test_counts_beyond_64_bits_can_be_drawn(kind):
    likelihood, arguments, _ = build_case(kind, "log")
    eta = np.tile([1.0, 60.0], (2000, 1))
    drawn = draw_response(likelihood, eta, arguments, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.mean(axis=0), np.exp(eta[0]), rtol=0.08)


@pytest.mark.parametrize("link", likelihoods.Beta.links)
def test_proportions_can_be_drawn_where_the_link_saturates(link):
    drawn = draw_response(
        likelihoods.Beta(link=link), np.array([-1e3, 1e3]), {"nu": 5.0}, np.random.default_rng(0)
    )
    np.testing.assert_allclose(drawn, [0, 1], atol=1e-6)


@every_link
def test_round_trip(kind, link):
    likelihood = build_case(kind, link)[0]
    priors = {"log": "half_normal", "logit": "beta", "identity": None}
    by_prior = {name: priors[likelihood.get_link_name(name)] for name in likelihood.parameters}
    for settings in (dict.fromkeys(by_prior, 0.5), by_prior, dict.fromkeys(by_prior, "~ x")):
        written = likelihood.replace(**settings)
        assert Likelihood.parse_spec(written.to_dict()) == written


def test_a_variance_that_does_not_exist_is_infinite():
    assert likelihoods.StudentT().variance(0.0, sigma=1.0, nu=np.array([1.0, 2.0, 4.0])).tolist() == [
        np.inf,
        np.inf,
        2,
    ]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"kind": "poisson", "link": "logit"}, "Unknown link for poisson"),
        ({"kind": "normal", "sigma": 1, "tau": 1}, "not both"),
        ({"kind": "normal", "sigma": -1}, "above 0"),
        ({"kind": "normal", "sigma": "laplace"}, "Unknown prior for a positive parameter"),
        ({"kind": "asymmetric_laplace", "q": 1}, "q"),
        ("asymmetric_laplace", "q"),
        ("binomial", "trials"),
        ({"kind": "normal", "sigma": br.priors.Beta()}, "prior for a probability, not"),
        ({"kind": "hurdle_poisson", "zero_prob": 1}, "zero_prob"),
        ({"kind": "hurdle_poisson", "zero_prob": "half_normal"}, "Unknown prior for a probability"),
        ({"kind": "hurdle_poisson", "zero_prob": {"kind": "beta", "shift": 1}}, "shift"),
        ("poison", "Did you mean 'poisson'"),
    ],
)
def test_refusals(written, message):
    with pytest.raises(br.InputError, match=message):
        Likelihood.parse_spec(written)
