"""The figure of what priors imply, checked against their known distributions."""

import re

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from tests.plots.helpers import MODEL_KINDS, assert_nothing_is_clipped, get_figure_text, simulate_data

DATA = simulate_data()
DRAW_COUNT = 4000


def plot_intercept_model(likelihood, sd):
    options = {"likelihood": likelihood, "intercept_prior": priors.Normal(mu=0, sigma=sd)}
    return br.plot_prior_predictive("y ~ 1", {"row": range(5)}, draws=DRAW_COUNT, **options)


@pytest.mark.parametrize("sd", [1.5, 5, 10])
def test_share_of_extreme_probabilities_is_stated(sd):
    text = get_figure_text(plot_intercept_model("bernoulli", sd))
    expected = 2 * stats.norm(0, sd).sf(special.logit(0.99))
    stated = int(re.search(r"(\d+)% of the rows' probabilities", text)[1]) / 100
    assert abs(stated - expected) < 0.005 + 4 * np.sqrt(expected * (1 - expected) / DRAW_COUNT)
    assert ("Warning" in text) == ("near 0 or 1" in text) == (expected > 0.5)


def test_range_of_rates_is_stated():
    text = get_figure_text(plot_intercept_model("poisson", 2))
    stated = np.array(re.search(r"rates are between (\S+) and (\S+)\.", text).groups(), dtype=float)
    mcse = np.sqrt(0.05 * 0.95 / DRAW_COUNT)
    assert np.abs(stats.lognorm(2).cdf(stated) - [0.05, 0.95]).max() < 4 * mcse


def test_lines_follow_the_priors_at_the_held_values():
    tight = priors.Normal(mu=2, sigma=1e-6)
    fields = {"prior": tight, "intercept_prior": tight, "likelihood": {"kind": "normal", "sigma": 1}}
    axes = br.plot_prior_predictive("y ~ x + z", DATA[["x", "z"]], "x", at={"z": 3}, grid=[0, 1], **fields)
    np.testing.assert_allclose([line.get_ydata() for line in axes[1].lines], [[8, 10]] * 50, atol=1e-4)
    assert "Observed" not in get_figure_text(axes)


@pytest.mark.parametrize("kind", ["binomial", "poisson", "weights", "ar1", "groups", "student_t"])
def test_figure_fits_its_canvas(kind):
    formula, fields = MODEL_KINDS[kind]
    assert_nothing_is_clipped(br.plot_prior_predictive(formula, DATA, draws=50, **fields))


def test_undefined_responses_are_counted():
    likelihood = {"kind": "gamma", "link": "identity"}
    axes = br.plot_prior_predictive("positive ~ 0 + g", DATA, likelihood=likelihood, draws=40)
    assert re.search(r"\d+ of 40 draws are too extreme", get_figure_text(axes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "flat"}, "improper"),
        ({"x": "z"}, "Unknown predictor"),
        ({"draws": 0}, "draws"),
        ({"draws": 10**6}, "at most 10,000"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(br.InputError, match=message):
        br.plot_prior_predictive("y ~ x", DATA, **options)


@pytest.mark.parametrize("sd", [1, priors.HalfNormal(sigma=1)])
def test_given_group_sd_needs_no_response(sd):
    prior = priors.Normal(mu=0, sigma=1)
    fields = {"prior": prior, "intercept_prior": prior, "likelihood": {"kind": "normal", "sigma": 1}}
    axes = br.plot_prior_predictive("y ~ x + (x | g)", DATA[["x", "g"]], group_priors={"g": sd}, **fields)
    assert "average group" in get_figure_text(axes)


def test_band_of_a_closed_form_with_no_rows():
    prior = priors.Normal(mu=0, sigma=1)
    fields = {"prior": prior, "intercept_prior": prior, "likelihood": {"kind": "normal", "sigma": 1}}
    exact = br.exact("y ~ x + g", DATA.astype({"g": "category"})[:0], **fields)
    np.testing.assert_allclose(exact.band("g", at={"x": 0})["sd"] ** 2, [1, 2, 2])
    for options in (
        {"x": "x", "grid": (0, 1)},
        {"x": "x", "by": "g", "grid": (0, 1)},
        {"x": "g", "at": {"x": 0}},
    ):
        assert_nothing_is_clipped(exact.plot_band(**options))
    for x, argument in (("x", "`grid`"), ("g", "`at`")):
        with pytest.raises(br.InputError, match=f"no rows.*{argument}"):
            exact.band(x)
