"""Every prior on a positive parameter, against SciPy. A new one joins with one entry in `CASES`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors
from bayesreg.priors import PositivePrior

# kind: (fields, SciPy's distribution); a half distribution is given unfolded.
CASES = {
    "half_normal": ({"sigma": 2}, stats.halfnorm(scale=2)),
    "half_student_t": ({"sigma": 2, "nu": 5}, stats.t(5, scale=2)),
    "half_cauchy": ({"beta": 2}, stats.halfcauchy(scale=2)),
    "exponential": ({"lam": 2}, stats.expon(scale=0.5)),
    "gamma": ({"alpha": 3, "beta": 2}, stats.gamma(3, scale=0.5)),
    "inverse_gamma": ({"alpha": 3, "beta": 2}, stats.invgamma(3, scale=2)),
    "log_normal": ({"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=np.e)),
}
X = np.array([0.05, 0.7, 3.0, 20.0])
every_kind = pytest.mark.parametrize("kind", CASES)


def make_prior(kind, **fields):
    return PositivePrior.parse_spec({"kind": kind, **CASES[kind][0], **fields})


def test_every_kind_has_a_case():
    built_in = {
        kind
        for kind, prior_class in PositivePrior.list_kinds().items()
        if prior_class.__module__.startswith("bayesreg")
    }
    assert built_in == {*CASES, "half_flat"}


@every_kind
def test_density(kind):
    reference = CASES[kind][1]
    expected = reference.logpdf(X) - reference.logsf(0)
    np.testing.assert_allclose(make_prior(kind).log_pdf(X), expected)
    actual = make_prior(kind, shift=2).log_density(X + 2).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(actual, expected.sum(), rtol=1e-6)


@every_kind
def test_draws(kind):
    with pm.Model():
        variable = make_prior(kind, shift=2).build("value", size=4000)
    draws, reference = pm.draw(variable, random_seed=0, mode="FAST_COMPILE") - 2, CASES[kind][1]
    assert stats.kstest(reference.sf(draws) / reference.sf(0), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("kind", [*CASES, "half_flat"])
def test_tail_powers_are_those_of_the_density(kind):
    prior = make_prior(kind) if kind in CASES else priors.HalfFlat()
    for power, end, sign in zip(prior.get_tail_powers(), (1e-30, 1e30), (1, -1), strict=True):
        slope = sign * np.diff(prior.log_pdf(end * np.array([1, np.e])))[0]
        assert slope > 100 if np.isinf(power) else slope == pytest.approx(power, abs=1e-6)


@every_kind
def test_default_scale_is_equivariant(kind):
    default = PositivePrior.parse_spec(kind)
    assert not default.is_complete()
    np.testing.assert_allclose(
        default.filled(1e6).log_pdf(X * 1e6) + np.log(1e6), default.filled(1).log_pdf(X)
    )
    assert make_prior(kind).filled(1e6) == make_prior(kind)


@every_kind
def test_round_trip(kind):
    assert PositivePrior.parse_spec(make_prior(kind, shift=1).to_dict()) == make_prior(kind, shift=1)


@pytest.mark.parametrize("sigma", [0, -1, np.nan, np.inf, "one", True, [1, 2]])
def test_a_scale_is_one_positive_number(sigma):
    with pytest.raises(br.InputError, match="sigma"):
        priors.HalfNormal(sigma=sigma)
