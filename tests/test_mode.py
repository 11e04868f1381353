import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import bayesreg as br
from bayesreg import likelihoods, priors

FLAT = {"prior": "flat", "intercept_prior": "flat"}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z = rng.normal(1, 1, 60), rng.normal(0, 0.2, 60)
    columns = {
        "x": x,
        "z": z,
        "y": 1 + x + rng.standard_t(4, 60),
        "w": rng.integers(0, 4, 60),
        "t": range(60),
    }
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(0.5 + x / 2 + z)))
    return pd.DataFrame(
        columns | {"count": counts, "yes": rng.random(60) < stats.norm.cdf(x - 1), "g": list("abc") * 20}
    )


def assert_is_maximum(mode, log_density):
    """Assert that Nelder-Mead, started near `mode`, converges to it and finds no larger `log_density`."""
    options = {"xatol": 1e-8, "fatol": 1e-12, "maxfev": 5000}
    result = optimize.minimize(lambda p: -log_density(*p), mode * 1.01, method="Nelder-Mead", options=options)
    assert log_density(*mode) >= -result.fun - 1e-9
    assert_allclose(mode, result.x, rtol=1e-4)


@given(st.integers(0, 10_000), st.integers(5, 40), st.integers(1, 25), st.floats(0.05, 3))
def test_ridge_and_the_lasso(seed, n, p, scale):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)), rng.uniform(0.5, 2, n)
    data = {"X": X, "y": 3 + X[:, :3].sum(axis=1) + rng.normal(size=n), "w": w}
    model = br.Model(
        "y ~ X",
        likelihood=likelihoods.Normal(sigma=2),
        intercept_prior="flat",
        weights={"column": "w", "kind": "frequency"},
    )
    for prior, expected in (
        (priors.Normal(mu=0, sigma=scale), Ridge(alpha=4 / scale**2)),
        (priors.Laplace(mu=0, b=scale), Lasso(alpha=4 / scale / w.sum(), tol=1e-14, max_iter=10**6)),
    ):
        mode, expected = (
            br.map_estimate(model, data, prior=prior),
            expected.fit(X, data["y"], sample_weight=w),
        )
        assert_allclose(mode, [expected.intercept_, *expected.coef_], atol=1e-8)
        assert list(mode[1:] == 0) == list(expected.coef_ == 0)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_kink_away_from_zero_holds_a_coefficient_in_any_units(rows, unit):
    prior = priors.Laplace(mu=[0.0, 3 * unit], b=[1e6 * unit, 0.01 * unit])
    mode = br.map_estimate("y ~ x + z", rows.assign(y=rows.y * unit), prior=prior, intercept_prior="flat")
    assert mode["z"] == 3 * unit
    assert mode["x"] == pytest.approx(unit * stats.linregress(rows.x, rows.y - 3 * rows.z).slope, rel=1e-6)


@pytest.mark.parametrize(
    ("likelihood", "q", "penalty"),
    [(likelihoods.AsymmetricLaplace(q=0.9), 0.9, 0), (likelihoods.Laplace(b=1), 0.5, 4)],
)
def test_quantile_regression(rows, likelihood, q, penalty):
    fields = FLAT | ({"prior": priors.Laplace(mu=0, b=1 / penalty)} if penalty else {})
    mode = br.map_estimate("y ~ x + z", rows, likelihood=likelihood, weights="w", **fields)
    expected = QuantileRegressor(quantile=q, alpha=penalty / 2 / rows.w.sum()).fit(
        rows[["x", "z"]], rows.y, rows.w
    )
    assert_allclose(mode[:3], [expected.intercept_, *expected.coef_], atol=1e-8)
    assert (mode["z"] == 0) == bool(penalty)


@pytest.mark.parametrize(
    ("response", "likelihood", "family"),
    [
        ("count", "poisson", sm.families.Poisson()),
        ("count", likelihoods.NegativeBinomial(alpha=2), sm.families.NegativeBinomial(alpha=0.5)),
        ("yes", "bernoulli", sm.families.Binomial()),
        ("size", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_flat_priors_give_maximum_likelihood(rows, response, likelihood, family):
    rows = rows.assign(size=rows["count"] + 0.5)
    mode = br.map_estimate(f"{response} ~ x + offset(z)", rows, likelihood=likelihood, weights="w", **FLAT)
    expected = sm.GLM(
        rows[response] * 1.0, sm.add_constant(rows.x), family, offset=rows.z, freq_weights=rows.w
    )
    assert_allclose(mode[:2], expected.fit(tol=1e-14).params, rtol=1e-6)


def test_unknown_parameters_of_the_likelihood(rows):
    x, y = rows.x.to_numpy(), rows.y.to_numpy()
    robust = likelihoods.StudentT(sigma=priors.HalfNormal(sigma=2))
    mode = br.map_estimate(
        "y ~ x", rows, likelihood=robust, prior=priors.Cauchy(mu=0, beta=1), intercept_prior="flat"
    )
    assert list(mode.index) == ["Intercept", "x", "sigma", "nu"]

    def compute_log_density(a, b, sigma, nu):
        prior = stats.cauchy.logpdf(b) - sigma**2 / 8 + stats.gamma.logpdf(nu - 2, 2, scale=10)
        return stats.t.logpdf(y, nu, a + b * x, sigma).sum() + prior

    assert_is_maximum(mode, compute_log_density)
    flat = FLAT | {"term_priors": {"sigma[Intercept]": "flat", "sigma[x]": "flat"}}
    mode = br.map_estimate("y ~ x", rows, likelihood=likelihoods.Normal(sigma="~ x"), **flat)
    assert_is_maximum(mode, lambda a, b, c, d: stats.norm.logpdf(y, a + b * x, np.exp(c + d * x)).sum())


def test_an_unknown_correlation(rows):
    x, y = rows.x.to_numpy(), rows.y.rolling(2, min_periods=1).mean().to_numpy()
    fields = FLAT | {
        "noise": {"kind": "ar1", "time": "t"},
        "likelihood": likelihoods.Normal(sigma="half_flat"),
    }

    def compute_log_density(a, b, sigma, rho):
        noise = y - a - b * x
        return stats.norm.logpdf(noise[1:], rho * noise[:-1], sigma).sum() + stats.norm.logpdf(
            noise[0], 0, sigma / np.sqrt(1 - rho**2)
        )

    assert_is_maximum(br.map_estimate("y ~ x", rows.assign(y=y), **fields), compute_log_density)


def test_a_learned_scale_whose_prior_rules_out_zero(rows):
    x, y, gamma = rows.x.to_numpy(), rows.y.to_numpy(), priors.Gamma(alpha=2, beta=1)
    prior = priors.Normal(mu=0, tau=gamma, times_noise=True)
    mode = br.map_estimate("y ~ 0 + x", rows, prior=prior, likelihood=likelihoods.Normal(tau=gamma))
    assert mode["sigma"] == pytest.approx(mode["tau"] ** -0.5)

    def compute_log_density(b, sigma, scale):
        hyperpriors = stats.gamma.logpdf([sigma**-2, scale**-2], 2).sum()
        return stats.norm.logpdf(y, b * x, sigma).sum() + stats.norm.logpdf(b, 0, sigma * scale) + hyperpriors

    assert_is_maximum(mode.drop("tau"), compute_log_density)


@pytest.mark.parametrize(("estimate", "in_spike"), [(3.0, True), (5.0, False)])
def test_the_highest_mode_of_a_mixture_wins(estimate, in_spike):
    prior = priors.SpikeSlab(spike=1e-3, slab=10, inclusion=0.5)
    mode = br.map_estimate(
        "y ~ 0 + x", {"x": [1.0], "y": [estimate]}, prior=prior, likelihood=likelihoods.Normal(sigma=1)
    )
    assert mode["x"] == pytest.approx(estimate / (1 + (1e6 if in_spike else 0.01)), rel=1e-3)


def test_each_coefficient_takes_the_higher_of_its_two_peaks_under_a_narrow_cauchy():
    prior, known = priors.Cauchy(mu=0, beta=1e-4), likelihoods.Normal(sigma=1)
    mode = br.map_estimate("y ~ 0 + X", {"X": np.eye(2), "y": [5.0, 9.0]}, prior=prior, likelihood=known)
    assert_allclose(mode, [0, (9 + np.sqrt(81 - 8)) / 2], atol=1e-6)


def test_a_mode_that_needs_two_labels_to_change_together():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=30) + rng.normal(0, 0.01, (2, 30))
    prior = priors.Mixture(
        weights=[0.3, 0.7], components=[priors.Normal(mu=-2, sigma=0.1), priors.Laplace(mu=2, b=0.1)]
    )
    own = {"a": prior, "b": prior.replace(weights=[0.1, 0.9])}
    y = rng.normal(size=30)
    mode = br.map_estimate("y ~ 0 + a + b", {"a": a, "b": b, "y": y}, term_priors=own)
    assert_allclose(mode[:2], [-2, 2], atol=0.1)
    # With b at the Laplace component's kink, a has the conjugate Normal posterior.
    variance = mode["sigma"] ** 2
    assert mode["b"] == 2
    assert mode["a"] == pytest.approx((a @ (y - 2 * b) / variance - 200) / (a @ a / variance + 100))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"prior": "ridge"}, "no mode.*learned scale"),
        ({"prior": "horseshoe"}, "no mode"),
        ({"formula": "y ~ x + (1 | g)"}, "no mode.*'g'"),
        ({"formula": "y ~ x + (x | g)", "group_priors": {"g": 1.0}}, "correlated.*no mode"),
        ({"prior": priors.Mixture(components=["normal", "laplace"], concentration=0.5)}, "no mode.*weight"),
        ({"formula": "y ~ poly(x, 9)", "prior": "spike_slab"}, "more than 256 labellings"),
        (
            {"formula": "yes ~ x", "likelihood": likelihoods.NegativeBinomial(alpha="half_flat")},
            "`alpha`.*no posterior",
        ),
        ({"likelihood": likelihoods.StudentT(nu=priors.Gamma(alpha=0.5, shift=2))}, "no mode.*`nu`"),
        ({"formula": "I(1.0 + (t > 56)) ~ x", "likelihood": "student_t"}, "no posterior.*`sigma`"),
    ],
)
def test_a_refusal_gives_the_reason(rows, fields, reason):
    with pytest.raises(br.InputError, match=reason):
        br.map_estimate(br.Model("y ~ x + z").replace(**fields), rows)


def test_no_mode_where_every_row_can_be_fitted(rows):
    with pytest.raises(br.InputError, match="fit every row exactly"):
        br.map_estimate("y ~ x + z", rows[:3])
    bounded = likelihoods.Normal(sigma=priors.InverseGamma(alpha=2, beta=1))
    assert br.map_estimate("y ~ x + z", rows[:3], likelihood=bounded)["sigma"] > 0.1


def test_fixed_group_sds_give_generalised_least_squares(rows):
    known = FLAT | {"likelihood": likelihoods.Normal(sigma=1.5), "group_priors": {"g": 0.7}}
    mode = br.map_estimate("y ~ x + (x || g)", rows, **known)
    x, g = rows["x"].to_numpy(), np.asarray(rows["g"])
    covariance = 1.5**2 * np.eye(60) + 0.7**2 * (g[:, None] == g) * (1 + np.outer(x, x))
    assert list(mode.index) == ["Intercept", "x"]
    assert_allclose(mode, sm.GLS(rows["y"], sm.add_constant(x), covariance).fit().params, rtol=1e-6)


def test_a_group_sd_whose_prior_rules_out_zero_has_a_mode(rows):
    fields = FLAT | {"likelihood": "poisson", "group_priors": {"g": priors.InverseGamma(alpha=3, beta=2)}}
    mode, (codes, levels) = br.map_estimate("yes ~ x + (1 | g)", rows, **fields), pd.factorize(rows["g"])

    def compute_loss(point):
        (a, b, log_sd), effects = point[:3], point[3:]
        log_likelihood = stats.poisson.logpmf(rows["yes"], np.exp(a + b * rows["x"] + effects[codes])).sum()
        sd = np.exp(log_sd)
        return (
            -log_likelihood - stats.norm.logpdf(effects, 0, sd).sum() - stats.invgamma.logpdf(sd, 3, scale=2)
        )

    a, b, log_sd = optimize.minimize(compute_loss, np.zeros(3 + len(levels))).x[:3]
    assert_allclose(mode[["Intercept", "x", "sd(Intercept | g)"]], [a, b, np.exp(log_sd)], atol=1e-4)


def test_group_term_and_offset_in_the_formula_for_sigma(rows):
    likelihood = likelihoods.Normal(sigma="~ offset(z) + (1 | g)")
    fields = FLAT | {"term_priors": {"sigma[Intercept]": "flat"}, "group_priors": {"sigma[g]": 0.5}}
    mode, (codes, _) = br.map_estimate("y ~ x", rows, likelihood=likelihood, **fields), pd.factorize(rows.g)
    x, y, z = rows[["x", "y", "z"]].to_numpy().T

    def compute_loss(point):
        (a, b, c), effects = point[:3], point[3:]
        log_likelihood = stats.norm.logpdf(y, a + b * x, np.exp(c + z + effects[codes])).sum()
        return -log_likelihood - stats.norm.logpdf(effects, 0, 0.5).sum()

    assert_allclose(mode, optimize.minimize(compute_loss, np.zeros(6)).x[:3], atol=1e-5)


def test_correlated_noise_with_a_formula_for_sigma(rows):
    x, y = rows.x.to_numpy(), rows.y.to_numpy()
    fields = FLAT | {"term_priors": {"sigma[Intercept]": "flat", "sigma[x]": "flat"}}
    noise, likelihood = br.noise.AR1(time="t", rho=0.5), likelihoods.Normal(sigma="~ x")
    correlated = stats.multivariate_normal(cov=linalg.toeplitz(0.5 ** np.arange(60)) / 0.75)
    assert_is_maximum(
        br.map_estimate("y ~ x", rows, likelihood=likelihood, noise=noise, **fields),
        lambda a, b, c, d: correlated.logpdf((y - a - b * x) / np.exp(c + d * x)) - (c + d * x).sum(),
    )


def test_user_defined_likelihood_and_bounded_prior(rows):
    class Gumbel(likelihoods.Likelihood):
        kind = "mode_test_gumbel"

        def distribution(self, mu):
            return pm.Gumbel.dist(mu, 2.0)

        def variance(self, mu):
            return 6.6

    class Bounded(priors.CoefficientPrior):
        kind = "mode_test_bounded"

        def distribution(self, size):
            return pm.Uniform.dist(0, 0.2, size=(size,))

    mode = br.map_estimate("y ~ x", rows, likelihood=Gumbel(), prior=Bounded(), intercept_prior="flat")
    assert_allclose(mode, [stats.gumbel_r.fit(rows.y - 0.2 * rows.x, fscale=2)[0], 0.2], atol=1e-6)


def test_ill_conditioned_columns(rows):
    data = rows.assign(year=2000 + rows.t / 3, centred=rows.t / 3 - 10)
    mode = br.map_estimate("yes ~ year + I(year**2) + I(year**3)", data, likelihood="bernoulli", **FLAT)
    expected = sm.Logit(data.yes * 1.0, np.vander(data.centred, 4)).fit(disp=False, tol=1e-12)
    assert mode.iloc[-1] == pytest.approx(expected.params.iloc[0], rel=1e-5)


def test_no_mode_where_group_effects_fit_every_row(rows):
    with pytest.raises(br.InputError, match=r"no mode.*`sigma`"):
        br.map_estimate("y ~ x + (1 | t)", rows, group_priors={"t": 1.0})
