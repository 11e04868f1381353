"""Priors from a central interval, checked against SciPy's distribution functions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg import priors
from bayesreg.batch.schema import build_json_schema

DISTRIBUTIONS = {
    priors.Normal: lambda prior: stats.norm(prior.mu, prior.sigma),
    priors.Laplace: lambda prior: stats.laplace(prior.mu, prior.b),
    priors.StudentT: lambda prior: stats.t(prior.nu, prior.mu, prior.sigma),
    priors.LogNormal: lambda prior: stats.lognorm(prior.sigma, scale=np.exp(prior.mu)),
    priors.Gamma: lambda prior: stats.gamma(prior.alpha, scale=1 / prior.beta),
}


@pytest.mark.parametrize("prior_class", DISTRIBUTIONS)
@given(log_low=st.floats(-12, 12), log_width=st.floats(-6, 12), prob=st.floats(0.05, 0.9999))
def test_tails_have_equal_probabilities(prior_class, log_low, log_width, prob):
    low, high = np.exp(log_low), np.exp(log_low) + np.exp(log_low + log_width)
    distribution = DISTRIBUTIONS[prior_class](prior_class.from_interval(low, high, prob))
    assert_allclose([distribution.cdf(low), distribution.sf(high)], (1 - prob) / 2, rtol=1e-6)


def test_student_t_takes_degrees_of_freedom():
    prior = priors.StudentT.from_interval(-5, -1, nu=2.5)
    assert_allclose(stats.t(2.5, prior.mu, prior.sigma).interval(0.9), [-5, -1])
    assert br.Model("y ~ x", prior={"kind": "student_t", "interval": [-5, -1], "nu": 2.5}).prior == prior


def test_file_form_equals_the_method_and_matches_the_schema(tmp_path):
    gamma = {"kind": "gamma", "interval": [1, 3]}
    fields = {
        "formula": "y ~ x + (1 | g)",
        "prior": {"kind": "mixture", "components": [{"kind": "laplace", "interval": [1, 3]}, "normal"]},
        "intercept_prior": {"kind": "normal", "interval": [1, 3], "prob": 0.5},
        "likelihood": {"kind": "normal", "sigma": gamma},
        "group_priors": {"g": gamma},
    }
    (tmp_path / "model.yaml").write_text(json.dumps(fields))
    model = br.load_model(tmp_path / "model.yaml")
    assert model.prior.components[0] == priors.Laplace.from_interval(1, 3)
    assert model.intercept_prior == priors.Normal.from_interval(1, 3, prob=0.5)
    assert model.likelihood.sigma == model.group_priors["g"] == priors.Gamma.from_interval(1, 3)
    assert br.Model(**model.to_dict()) == model
    validator = Draft202012Validator(build_json_schema("model"))
    assert validator.is_valid(fields)
    for invalid in (
        {"kind": "normal", "interval": [1, 3], "sigma": 1},
        {"kind": "ridge", "interval": [1, 3]},
    ):
        assert not validator.is_valid({"prior": invalid})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "normal", "interval": [3, 1]}, "`low` must be below `high`"),
        ({"kind": "normal", "interval": [1]}, "two numbers"),
        ({"kind": "normal", "interval": [1, np.inf]}, "finite"),
        ({"kind": "normal", "interval": [1, 3], "prob": 90}, "prob"),
        ({"kind": "normal", "interval": [1, 3], "prob": 1e-30}, "range of floats"),
        ({"kind": "normal", "interval": [1, 3], "mu": 2}, "`interval` or `mu`"),
        ({"kind": "log_normal", "interval": [0, 3]}, "above 0"),
        ({"kind": "gamma", "interval": [3, 1]}, "`low` must be below `high`"),
        ({"kind": "gamma", "interval": [1e-300, 1e300]}, "No Gamma"),
        ({"kind": "ridge", "interval": [1, 3]}, "Ridge cannot be set by an interval"),
    ],
)
def test_invalid_interval_is_refused(fields, message):
    with pytest.raises(br.InputError, match=message):
        priors.Prior.parse_spec(fields)
