import numpy as np
import pytest
from scipy.optimize import curve_fit

import bayesreg as br
from bayesreg import likelihoods


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_decay_in_a_skewed_column_is_not_shrunk_under_a_log_link(unit):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, 400)
    y = 10 * np.exp(-x) + rng.normal(0, 0.5, 400)
    theirs, cov = curve_fit(lambda x, a, b: np.exp(a + b * x), x, y, [2, -1])
    ours = br.map_estimate("y ~ x", {"x": x, "y": y * unit}, likelihood=likelihoods.Normal(link="log"))
    assert ours["x"] == pytest.approx(theirs[1], abs=0.1 * np.sqrt(cov[1, 1]))


def test_a_success_that_is_certain_under_cloglog_is_no_wall():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = (rng.exponential(size=200) < np.exp(x)) * 1
    model = br.Model(
        "y ~ x", likelihood=likelihoods.Bernoulli(link="cloglog"), prior="flat", intercept_prior="flat"
    )
    plain, other = (
        br.fit(model, data, seed=1).summary() for data in ({"x": x, "y": y}, {"x": [*x, 700], "y": [*y, 1]})
    )
    assert (abs(plain["mean"] - other["mean"]) < 4 * np.hypot(plain.mcse_mean, other.mcse_mean)).all()


def test_a_dominant_effect_does_not_push_clear_ones_into_the_spike():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4))
    data = {"X": X, "y": X @ [1000, 1, 0, 0] + rng.normal(size=100)}
    np.testing.assert_allclose(
        br.fit("y ~ X", data, prior="spike_slab", seed=1).inclusion, [1, 1, 0, 0], atol=0.02
    )


def test_a_wild_predictor_value_does_not_shrink_a_robust_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = {"x": np.r_[9999, x[1:]], "y": 1 + 2 * x + rng.normal(size=300)}
    default, flat = (
        br.fit("y ~ x", data, likelihood="student_t", prior=prior, seed=1).summary().loc["x"]
        for prior in (None, "flat")
    )
    assert default["mean"] == pytest.approx(2, abs=3 * flat["sd"])
    assert default["mean"] == pytest.approx(flat["mean"], abs=0.2 * flat["sd"])
