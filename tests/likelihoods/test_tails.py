"""Log densities far into the tails, against their asymptotic forms."""

import numpy as np
import pytest
from scipy import special, stats

from bayesreg import likelihoods
from bayesreg.graph import compute_log_likelihood, draw_response
from tests.likelihoods.references import build_skew_normal

FAR = 800.0  # exp(-FAR) underflows
LOG_NOT_ZERO = np.log(0.7)


def compute_density(likelihood, y, eta, zero_logit=None, **values):
    predictors = {} if zero_logit is None else {"zero_prob": np.array([zero_logit])}
    columns = {"trials": values.pop("trials")} if "trials" in values else {}
    arguments = likelihood.build_arguments({"zero_prob": 0.3, **values}, columns, predictors)
    return compute_log_likelihood(likelihood, np.array([y]), np.array([eta]), arguments).item()


@pytest.mark.parametrize(
    ("likelihood", "y", "eta", "values", "expected"),
    [
        (likelihoods.HurdlePoisson(), 1, -FAR, {}, LOG_NOT_ZERO),
        (likelihoods.HurdlePoisson(), 2, -FAR, {}, LOG_NOT_ZERO - FAR - np.log(2)),
        (likelihoods.HurdleNegativeBinomial(), 1, -FAR, {"alpha": 2.0}, LOG_NOT_ZERO),
        (likelihoods.HurdleNegativeBinomial(), 2, -FAR, {"alpha": 2.0}, LOG_NOT_ZERO - FAR + np.log(0.75)),
        (likelihoods.ZeroInflatedPoisson(), 0, 600.0, {}, np.log(0.3)),
        (likelihoods.ZeroInflatedPoisson(), 1, 0.0, {"zero_logit": FAR}, -FAR - 1),
        (likelihoods.ZeroInflatedPoisson(), 0, np.log(2000), {"zero_logit": -FAR}, -FAR),
        (likelihoods.ZeroInflatedNegativeBinomial(), 3, 0.0, {"alpha": 1e18}, LOG_NOT_ZERO - 1 - np.log(6)),
        (likelihoods.ZeroInflatedBinomial(trials="n"), 1, FAR, {"trials": 2.0}, np.log(1.4) - FAR),
        (likelihoods.BetaBinomial(trials="n"), 0, FAR, {"trials": 1.0, "nu": 5.0}, -FAR),
        (likelihoods.BetaBinomial(trials="n"), 2, 0.0, {"trials": 4.0, "nu": 1e18}, np.log(6 / 16)),
        (likelihoods.OrderedBeta(), 0, FAR, {"nu": 5.0, "one_prob": 0.2}, special.logit(0.3) - FAR),
    ],
)
def test_extreme_parameters_give_the_limiting_density(likelihood, y, eta, values, expected):
    assert compute_density(likelihood, y, eta, **values) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("skew", [-30.0, 0.0, 1e-6, 0.3])
def test_skew_normal_is_accurate_in_both_tails(skew):
    y, reference = np.array([-300.0, -9, 0, 9, 300]), build_skew_normal(0, 2, skew) if skew else None
    actual = compute_log_likelihood(likelihoods.SkewNormal(), y, np.zeros(5), {"sigma": 2.0, "skew": skew})
    np.testing.assert_allclose(actual, (reference or stats.norm(0, 2)).logpdf(y), rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "values"), [("hurdle_poisson", {}), ("hurdle_negative_binomial", {"alpha": 0.1})]
)
def test_a_truncated_count_with_a_vanishing_mean_is_one(kind, values):
    likelihood, arguments = likelihoods.Likelihood.parse_spec(kind), {"zero_prob": 0.3, **values}
    assert set(draw_response(likelihood, np.full(100, -FAR), arguments, np.random.default_rng(0))) == {0, 1}
    assert likelihood.mean(0.0, **arguments) == pytest.approx(0.7)
    assert likelihood.variance(0.0, **arguments) == pytest.approx(0.21)
