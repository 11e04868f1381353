"""The evidence of sampled models against closed forms and quadrature, and the refusals of a comparison."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg.analysis.evidence import conditional
from bayesreg.draws import Draws
from tests.factories import build_fit, simulate_line

NORMAL, NOISE = br.priors.Normal(mu=0, sigma=2), br.likelihoods.Normal(sigma=br.priors.HalfNormal(sigma=2))
GIVEN = {"prior": NORMAL, "intercept_prior": NORMAL, "likelihood": NOISE}
FLAT = {"prior": NORMAL, "intercept_prior": "flat", "likelihood": {"kind": "normal", "sigma": "half_flat"}}
# Extra hours of sleep under the second drug less those under the first (Student 1908).
SLEEP_DIFFERENCES = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


@pytest.fixture(scope="module")
def data():
    rng, line = np.random.default_rng(1), simulate_line()
    return line.assign(
        z=line.x + rng.normal(size=30),
        u=rng.normal(size=30),
        positive=np.exp(line.y / 3),
        count=rng.poisson(3, 30),
        w=rng.integers(0, 4, 30),
        se=rng.uniform(0.5, 2, 30),
        t=np.arange(30),
        g=np.arange(30) % 5,
    )


def build_pair(formula, data, **fields):
    """Return a closed form, and a fit whose draws are independent draws from it."""
    exact = br.exact(formula, data, **fields)
    draws = exact.to_idata(seed=1)["posterior"]
    values = {name: array.values.reshape(-1, *array.shape[2:]) for name, array in draws.items()}
    return exact, build_fit(formula, data, values, **fields)


def build_mixture(**fields):
    components = [br.priors.Normal(mu=mu, sigma=0.1) for mu in (0, 1, 2)]
    return br.priors.Mixture(components=components, **fields)


CLOSED_FORMS = {
    "ridge_and_frequency_weights": {
        "prior": br.priors.Ridge(tau=br.priors.Gamma(beta=1), sigma=None),
        "weights": "w",
    },
    "spike_slab": {"prior": br.priors.SpikeSlab(slab=4)},
    "mixture": {"prior": build_mixture(weights=[0.5, 0.3, 0.2])},
    "ar1": {"noise": br.noise.AR1(time="t", rho=0.6)},
    "known_se": {"noise": br.noise.KnownSE(column="se"), "likelihood": "normal"},
    "shifted_precision": {"likelihood": br.likelihoods.Normal(tau=br.priors.Gamma(beta=1, shift=0.2))},
    "flat": FLAT | {"prior": "flat"},
}


@pytest.mark.parametrize("case", CLOSED_FORMS)
def test_bridge_sampling_matches_the_closed_form(data, case):
    exact, fit = build_pair("y ~ x + z + u", data, **GIVEN | CLOSED_FORMS[case])
    table = br.compare_evidence({"exact": exact, "fit": fit})
    assert table.loc["exact", "mcse"] == 0 < table.loc["fit", "mcse"] < 0.008
    assert abs(table["log_bayes_factor"].min()) < 4 * table.loc["fit", "mcse"]


def test_jzs_bayes_factor_matches_its_integral():
    """Rouder et al. (2009): a Cauchy prior on mean / sigma is a Normal whose variance g is inverse Gamma."""
    count, scale = len(SLEEP_DIFFERENCES), 0.5**0.5
    t_statistic = stats.ttest_1samp(SLEEP_DIFFERENCES, 0).statistic

    def compute_integrand(g):
        marginal = stats.t.pdf(t_statistic, count - 1, scale=np.sqrt(1 + count * g))
        return marginal * stats.invgamma.pdf(g, 0.5, scale=scale**2 / 2)

    expected = np.log(integrate.quad(compute_integrand, 0, np.inf)[0] / stats.t.pdf(t_statistic, count - 1))
    noise, rows = br.likelihoods.Normal(sigma=br.priors.LogNormal(mu=0, sigma=100)), {"y": SLEEP_DIFFERENCES}
    cauchy = br.priors.Cauchy(beta=scale, times_noise=True)
    null = br.fit("y ~ 0", rows, likelihood=noise, seed=1)
    effect = br.fit("y ~ 1", rows, likelihood=noise, intercept_prior=cauchy, seed=1)
    table = br.compare_evidence({"null": null, "effect": effect})
    assert list(table.index) == ["effect", "null"]
    assert list(table) == ["log_evidence", "mcse", "log_bayes_factor", "probability"]
    assert abs(table.loc["null", "log_bayes_factor"] + expected) < 4 * np.hypot(*table["mcse"]) < 0.03
    assert table.loc["null", "probability"] == pytest.approx(1 / (1 + np.exp(expected)), rel=0.03)


def test_model_without_unknowns_has_its_likelihood_as_evidence():
    evidence = br.fit("y ~ 0", {"y": [0, 1, 1]}, likelihood="bernoulli").estimate_evidence()
    assert (evidence.log_evidence, evidence.mcse) == (pytest.approx(3 * np.log(0.5)), 0)


def test_loaded_fit_repeats_the_estimate_and_another_seed_changes_it(data, tmp_path):
    _, fit = build_pair("y ~ x", data, **GIVEN)
    fit.save(tmp_path / "fit.nc")
    evidence = fit.estimate_evidence()
    assert br.load_fit(tmp_path / "fit.nc").estimate_evidence() == evidence != fit.estimate_evidence(seed=2)
    assert f"{evidence.log_evidence:.3f}" in repr(evidence)


def test_transformed_response_includes_its_weighted_jacobian(data):
    logged = br.exact("log(positive) ~ x", data, weights="w", **GIVEN)
    log_normal = br.likelihoods.LogNormal(sigma=NOISE.sigma)
    values = {name: x.values.reshape(-1, *x.shape[2:]) for name, x in logged.idata["posterior"].items()}
    fit = build_fit("positive ~ x", data[::-1], values, weights="w", **GIVEN | {"likelihood": log_normal})
    table = br.compare_evidence({"logged": logged, "log_normal": fit})
    expected = logged.log_evidence - data.w @ np.log(data.positive)
    assert table.loc["logged", "log_evidence"] == pytest.approx(expected)
    assert abs(table.loc["log_normal", "log_evidence"] - expected) < 4 * table.loc["log_normal", "mcse"]


def test_shared_improper_priors_are_the_limit_of_wide_ones(data):
    wide = FLAT | {
        "intercept_prior": br.priors.Normal(mu=0, sigma=1e4),
        "likelihood": br.likelihoods.Normal(sigma=br.priors.HalfNormal(sigma=1e4)),
    }
    flat, proper = (
        br.compare_evidence(
            {formula: br.exact(formula, data, **fields) for formula in ("y ~ x", "y ~ x + u")}
        )
        for fields in (FLAT, wide)
    )
    pd.testing.assert_series_equal(flat["log_bayes_factor"], proper["log_bayes_factor"], atol=1e-5)


def test_default_priors_on_shared_parameters_are_accepted_in_any_row_order(data):
    null, slope = br.exact("y ~ 1", data), br.exact("y ~ x", data[::-1], prior=NORMAL)
    assert br.compare_evidence({"null": null, "slope": slope}).index[0] == "slope"


SCALED_SD = {"group_priors": {"g": "half_normal"}}
UNSHARED = {
    "flat_slope": ("y ~ 1", FLAT, "y ~ x", FLAT | {"prior": "flat"}, "flat prior on 'x' in 'b' is improper"),
    "flat_intercept": (
        "y ~ 1",
        FLAT,
        "y ~ 0",
        {"likelihood": FLAT["likelihood"]},
        "'Intercept' in 'a' is improper",
    ),
    "flat_sigma": ("y ~ x", FLAT, "y ~ x", FLAT | {"likelihood": NOISE}, "half_flat prior on 'sigma' in 'a'"),
    "response_scale": ("positive ~ x", FLAT, "log(positive) ~ x", FLAT, "'Intercept' in 'a' is improper"),
    "link": ("positive ~ x", FLAT, "positive ~ x", FLAT | {"likelihood": "gamma"}, "'Intercept' in 'a'"),
    "noise_units": (
        "y ~ x",
        FLAT,
        "y ~ x",
        FLAT | {"noise": br.noise.KnownSE(column="se")},
        "'sigma' in 'a'",
    ),
    "default_slope": ("y ~ 1", {}, "y ~ x", {}, "chosen from the data.*Give `intercept_prior` and `prior`"),
    "scaled_slope": (
        "y ~ 1",
        {},
        "y ~ x",
        {"prior": "cauchy"},
        "'x' in 'b' has a scale chosen from the data",
    ),
    "default_sigma": ("y ~ x", GIVEN, "y ~ x", GIVEN | {"likelihood": "normal"}, "Give `likelihood`"),
    "scaled_sd": ("y ~ x", GIVEN, "y ~ x + (1 | g)", GIVEN | SCALED_SD, "Give `group_priors`"),
    "parameter_formula": (
        *("y ~ x", GIVEN, "y ~ x", GIVEN | {"likelihood": {"kind": "normal", "sigma": "~ x"}}),
        r"sigma\[Intercept\].*Give `term_priors`",
    ),
    "response": ("y ~ x", GIVEN, "u ~ x", GIVEN, "different rows or different columns"),
    "weights": ("y ~ x", GIVEN, "y ~ x", GIVEN | {"weights": "w"}, "weight the rows differently"),
    "discrete": ("count ~ x", GIVEN, "count ~ x", GIVEN | {"likelihood": "poisson"}, "different units"),
}


@pytest.mark.parametrize("case", UNSHARED)
def test_incomparable_models_are_refused(data, case):
    formula, fields, other_formula, other_fields, message = UNSHARED[case]
    first, other = build_fit(formula, data, {}, **fields), build_fit(other_formula, data, {}, **other_fields)
    with pytest.raises(br.InputError, match=message):
        br.compare_evidence({"a": first, "b": other})


def test_flat_slope_in_other_units_and_other_rows_are_refused(data):
    fields = FLAT | {"prior": "flat"}
    first = br.exact("y ~ x", data, **fields)
    for rows, message in (data.assign(x=10 * data.x), "'x' in 'a' is improper"), (data[1:], "different rows"):
        with pytest.raises(br.InputError, match=message):
            br.compare_evidence({"a": first, "b": br.exact("y ~ x", rows, **fields)})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"weights": {"column": "se", "kind": "survey"}}, "Survey weights"),
        ({"likelihood": {"kind": "asymmetric_laplace", "q": 0.9}}, "sandwich=False"),
    ],
)
def test_pseudo_posterior_has_no_evidence(data, fields, message):
    fit = build_fit("y ~ x", data, {}, **GIVEN | fields)
    with pytest.raises(br.InputError, match=message):
        fit.estimate_evidence()
    with pytest.raises(br.InputError, match=f"'a': .*{message}"):
        br.compare_evidence({"a": fit})


def test_invalid_arguments_are_refused(data, tmp_path):
    exact = br.exact("y ~ x", data, **GIVEN)
    data.to_csv(path := tmp_path / "rows.csv")
    for fits, seed, message in [
        ({}, None, "`fits` must hold"),
        ([exact], None, "`fits` must hold"),
        ({"a": -3.0}, None, "`fits` must hold"),
        ({"a": exact}, -1, "`seed` must be"),
        ({"a": br.empirical_bayes("y ~ x", data)}, None, "maximise the evidence"),
        ({"a": br.exact("y ~ x", path, stream=True, **GIVEN)}, None, "stream=False"),
    ]:
        with pytest.raises(br.InputError, match=message):
            br.compare_evidence(fits, seed=seed)


def test_single_evidence_refuses_an_improper_prior_and_warns_of_a_default(data):
    with pytest.raises(br.InputError, match="flat prior on 'Intercept' is improper"):
        build_fit("y ~ x", data, {}, **FLAT).estimate_evidence()
    with pytest.warns(UserWarning, match="data chose the scale"):
        build_pair("y ~ x", data)[1].estimate_evidence()


def test_unreliable_estimates_are_errors(data, monkeypatch):
    _, fit = build_pair("y ~ x", data, **GIVEN)
    with pytest.raises(br.ConvergenceError, match="converged draws"):
        replace(fit, diagnostics=replace(fit.diagnostics, trusted=False)).estimate_evidence()
    with pytest.raises(br.InputError, match="at least 100 `draws`"):
        replace(
            fit, draws=Draws({name: x[:, :50] for name, x in fit.draws.values.items()}, {})
        ).estimate_evidence()
    # The proposal is fitted to the first half of each chain, which is moved far from the second.
    shifted = fit.draws.values["coef"] + 2.0 * (np.arange(1000) < 500)[:, None]
    with pytest.raises(br.ConvergenceError, match="barely overlaps"):
        replace(fit, draws=Draws({**fit.draws.values, "coef": shifted}, {})).estimate_evidence()
    monkeypatch.setattr(conditional, "MAX_DENSE_SIZE", 1)
    with pytest.raises(br.InputError, match="at most 1 coefficients"):
        fit.estimate_evidence()
