"""What cannot be fitted is refused with its cause before anything is compiled, and its neighbours are not."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.resolve import prepare_model

RNG = np.random.default_rng(0)
X, G = np.arange(1.0, 25), np.arange(24) % 4
DATA = pd.DataFrame(
    {"dose": X, "twin": X, "g": G, "id": X, "y": RNG.normal(size=24), "one": 1, "two": 2}
).assign(
    line=2 * X,
    by_group=1e3 + RNG.normal(size=4)[G] + 0.3 * X,
    by_slope=RNG.normal(size=4)[G] + RNG.normal(size=4)[G] * X,
    nearly=lambda rows: rows.by_group + 1e-7 * rows.y,
    late=(X > 12).astype(int),
    mostly_zero=np.where(X > 20, X, 0),
    half_zero=np.where(X > 12, X, 0),
    part=X / 10,
    zero=0,
    pair=G % 2,
)
FLAT = {"prior": "flat", "intercept_prior": "flat"}
SHRINKING = priors.Normal(mu=0, sigma=1, times_noise=True)
AR1 = {"kind": "ar1", "time": "dose"}


@pytest.mark.parametrize(
    ("formula", "fields", "message"),
    [
        ("part ~ dose", {"likelihood": "poisson"}, r"'part' must be a whole number.* row 1 "),
        ("y ~ dose", {"likelihood": "gamma"}, "'y' must be above 0"),
        ("late ~ dose", {"likelihood": "beta"}, "strictly between 0 and 1"),
        ("g ~ dose", {"likelihood": likelihoods.Binomial(trials="two")}, r"at most 'two'.* row 4 "),
        ("y ~ dose", {"term_priors": {"Dose": "normal"}}, "Did you mean 'dose'.*exist: 'dose', 'Intercept'"),
        (
            "y ~ dose + g",
            {"term_priors": {"dose": priors.MvNormal(cov=[[1]], coefficients=["g"])}},
            "'g' instead",
        ),
        ("y ~ (1 | g)", {"group_priors": {"G": 1}}, "Did you mean 'g'"),
        ("y ~ (1 | g)", {"group_priors": {"g": "normal"}}, "must be a positive prior"),
        ("y ~ (dose | g)", {"group_priors": {"cor(g)": 1}}, "must be an lkj"),
        ("y ~ 0 + dose", {"intercept_prior": "normal"}, "no intercept"),
        ("y ~ dose", {"intercept_prior": "normal", "term_priors": {"Intercept": "flat"}}, "two priors"),
        ("g ~ dose", {"likelihood": "poisson", "prior": SHRINKING}, "one noise scale"),
        ("y ~ dose", {"likelihood": likelihoods.Normal(sigma="~ g"), "prior": SHRINKING}, "one noise scale"),
        ("g ~ dose", {"likelihood": "poisson", "noise": AR1}, "requires additive noise"),
        ("y ~ dose", {"likelihood": "laplace", "noise": AR1}, "jointly Normal"),
        ("y ~ dose", {"weights": "two", "noise": AR1}, "require independent noise"),
        ("y ~ 0 + dose + twin", {"prior": "flat"}, "'dose', 'twin'.*collinear"),
        ("y ~ two", {"prior": "flat"}, "'two'.*constant"),
        ("y ~ (1 | pair)", {"group_priors": {"pair": "half_flat"}}, "3 groups or more"),
        ("late ~ dose", {"likelihood": "bernoulli", **FLAT}, "separation"),
        ("late ~ dose", {"likelihood": "bernoulli", "prior": "flat"}, "'dose'.*separation"),
        ("zero ~ 1", {"likelihood": "poisson", "intercept_prior": "flat"}, "separation"),
        ("y ~ dose", {"likelihood": likelihoods.StudentT(nu="half_flat")}, "large values of `nu`"),
        ("g ~ dose", {"likelihood": likelihoods.NegativeBinomial(alpha="half_flat")}, "of `alpha`"),
        ("two ~ dose", {}, "fits 'two' exactly"),
        ("zero ~ dose", {"likelihood": "laplace"}, "fits 'zero' exactly"),
        ("line ~ dose", {}, "fits 'line' exactly"),
        ("dose ~ offset(twin)", {}, "fits 'dose' exactly"),
        ("two ~ dose", {"likelihood": "gamma"}, "fits 'two' exactly.*`alpha` would grow"),
        ("I(two / 5) ~ dose", {"likelihood": "beta"}, "exactly.*`nu` would grow"),
        ("two ~ dose", {"likelihood": "log_normal"}, "fits 'two' exactly"),
        ("two ~ dose", {"prior": SHRINKING}, "fits 'two' exactly"),
        ("by_group ~ dose + (1 | g)", {}, "no residual within the groups of 'g'"),
        ("by_slope ~ (dose | g)", {}, "no residual within the groups of 'g'"),
        ("y ~ dose + (1 | id)", {"weights": "two"}, "no residual within the groups of 'id'"),
        ("mostly_zero ~ dose", {"likelihood": "student_t"}, "20 of 24 rows have the same 'mostly_zero'"),
    ],
)
def test_refused(formula, fields, message):
    with pytest.raises(br.InputError, match=message):
        br.fit(formula, DATA, **fields)


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ dose + twin", {}),
        ("y ~ two", {}),
        ("y ~ dose + (1 | id)", {}),
        ("nearly ~ dose + (1 | g)", {}),
        ("by_slope ~ dose + (1 | g)", {}),
        ("by_group ~ pair + (1 | g)", {}),
        ("line ~ dose", {"likelihood": likelihoods.Normal(sigma=1)}),
        ("line ~ dose", {"likelihood": likelihoods.Normal(sigma="inverse_gamma")}),
        ("line ~ dose", {"prior": SHRINKING}),
        ("half_zero ~ dose", {"likelihood": "student_t"}),
        ("pair ~ dose", {"likelihood": "bernoulli", **FLAT}),
        ("two ~ dose", {"likelihood": "poisson", **FLAT}),
    ],
)
def test_accepted(formula, fields):
    assert len(prepare_model(br.Model(formula, **fields), DATA)[1]) == 24


def test_too_few_rows():
    flat_noise = likelihoods.Normal(sigma="half_flat")
    with pytest.raises(br.InputError, match="3 rows are too few"):
        br.fit("y ~ dose", DATA.head(3), likelihood=flat_noise, **FLAT)
    assert prepare_model(br.Model("y ~ dose", likelihood=flat_noise, **FLAT), DATA.head(4))
    with pytest.raises(br.InputError, match="more than the rows"):
        br.fit("y ~ dose", DATA.head(1), **FLAT)
    with pytest.raises(br.InputError, match="no rows"):
        br.fit("y ~ dose", DATA.head(0))
