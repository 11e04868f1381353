"""Censored and truncated models through the public interface."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import optimize, stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import bayesreg as br
from bayesreg.analysis import survival
from bayesreg.analysis.response import build_responses
from bayesreg.batch.checks import list_required_columns
from bayesreg.batch.config import NamedModel
from bayesreg.calibration import _censor_simulation
from bayesreg.resolve import prepare_model
from tests.factories import build_fit, draw_around

EVENT = {"event": "died"}
TRUE_WEIBULL = {"coef": draw_around([1, 0.5], 0.01), "alpha": 1.5}


def simulate_times(n=400, seed=0):
    """Return Weibull times with random censoring, of which those that end before their entry are left out."""
    rng = np.random.default_rng(seed)
    x, follow_up, entry = rng.normal(size=n), rng.uniform(1, 10, n), rng.uniform(-1, 1, n).clip(0)
    time = np.exp(1 + 0.5 * x) * rng.weibull(1.5, n)
    table = pd.DataFrame(
        {"x": x, "t": np.minimum(time, follow_up), "died": time <= follow_up, "entry": entry}
    )
    return table[time > entry]


def simulate_limited(n=400, seed=0):
    """Return y = x + standard Normal noise, recorded as 0 where it is negative."""
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"x": x, "y": np.maximum(x + noise, 0)})


def build_weibull_fit(data, **fields):
    fields = {"likelihood": "weibull", "censored": EVENT, "truncated": {"lower": "entry"}} | fields
    return build_fit("t ~ x", data, TRUE_WEIBULL, **fields)


def test_cox_with_late_entry_agrees_with_the_partial_likelihood(tmp_path):
    data = simulate_times()
    fit = br.fit("t ~ x", data, likelihood="cox", censored=EVENT, truncated={"lower": "entry"}, seed=1)
    expected, slope = PHReg(data.t, data[["x"]], data.died, data.entry).fit(), fit.summary().loc["x"]
    assert abs(slope["mean"] - expected.params[0]) < 0.3 * expected.bse[0]
    assert slope["sd"] == pytest.approx(expected.bse[0], rel=0.1)
    fit.save(tmp_path / "cox.nc")
    loaded = br.load_fit(tmp_path / "cox.nc")
    assert loaded.predict_survival({"x": [0]}, 2).equals(fit.predict_survival({"x": [0]}, 2))
    assert f"{(~data.died).sum()} right-censored" in str(loaded)


def test_interval_censored_gamma_agrees_with_maximum_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    start = np.floor(np.exp(1 + 0.5 * x) * rng.gamma(3, 1 / 3, 300)).clip(max=6)
    end = np.where(start == 6, np.inf, start + 1)

    def compute_cost(point):
        reference = stats.gamma(point[2], scale=np.exp(point[0] + point[1] * x) / point[2])
        return -np.log(reference.cdf(end) - reference.cdf(start)).sum()

    expected = optimize.minimize(compute_cost, [1, 0.5, 3], method="Nelder-Mead").x
    data = {"x": x, "start": start, "end": end}
    summary = br.fit(
        "start ~ x", data, likelihood="gamma", censored={"interval_end": "end"}, seed=1
    ).summary()
    assert (abs(summary["mean"] - expected) < 0.25 * summary["sd"]).all()


def test_a_censored_normal_is_scored_by_its_cdf_and_predicts_the_latent_response():
    data = simulate_limited()
    fit = build_fit("y ~ x", data, {"coef": draw_around([0, 1], 1e-4), "sigma": 1.0}, censored={"lower": 0})
    expected = np.where(data.y > 0, stats.norm.logpdf(data.y, data.x), stats.norm.logcdf(-data.x))
    np.testing.assert_allclose(fit.loo().elpd_i, expected, atol=1e-3)
    prediction = fit.predict({"x": [-3.0]})
    np.testing.assert_allclose(prediction[["mean", "pred_sd"]].to_numpy()[0], [-3, 1], atol=1e-3)
    replicates = fit.to_idata(posterior_predictive=True)["posterior_predictive"]["y"].to_numpy()
    assert (replicates == 0).mean() == pytest.approx(stats.norm.cdf(-data.x).mean(), abs=0.002)
    residuals = fit.residuals()
    assert stats.kstest(residuals["standardised"], "norm").pvalue > 1e-3
    assert residuals["residual"].isna().equals(data.y == 0)


def test_precision_weights_scale_the_noise_of_a_censored_row():
    data = simulate_limited(20).assign(w=4.0)
    fields = {"censored": {"lower": 0}, "weights": {"column": "w", "kind": "precision"}}
    fit = build_fit("y ~ x", data, {"coef": draw_around([0, 1], 1e-5), "sigma": 2.0}, **fields)
    expected = np.where(data.y > 0, stats.norm.logpdf(data.y, data.x), stats.norm.logcdf(-data.x))
    np.testing.assert_allclose(fit.loo().elpd_i, expected, atol=1e-3)


def test_bounds_are_in_the_units_of_the_data_and_a_code_below_them_has_no_effect():
    data = simulate_limited(50).assign(y=lambda table: np.exp(table.y), limit=1.0)
    coded, values = (
        data.assign(y=data.y.where(data.y > 1, 0)),
        {"coef": draw_around([0, 1], 0.01), "sigma": 1.0},
    )
    logged = build_fit("log(y) ~ x", coded, values, censored={"lower": 1})
    linked = build_fit("y ~ x", data, values, likelihood="log_normal", censored={"lower": "limit"})
    assert br.compare({"logged": logged, "linked": linked})["elpd"].std() < 1e-6
    for fit in logged, linked:
        assert fit.predict_survival({"x": [0]}, [0, np.e])["mean"].tolist() == pytest.approx(
            [1, 0.1587], abs=1e-3
        )
    with pytest.raises(br.InputError, match="censor the rows differently"):
        br.compare({"censored": logged, "exact": build_fit("log(y) ~ x", data, values)})


def test_a_float32_response_equals_its_decimal_bound():
    data = {"y": np.array([0.1, 0.2, 0.5, 0.4], dtype="float32")}
    resolved, design = prepare_model(br.Model("y ~ 1", censored={"lower": 0.1}), data)
    assert resolved.likelihood.find_sides(design.y, design.columns).tolist() == [-1, 0, 0, 0]


@pytest.mark.parametrize("likelihood", ["normal", "student_t", "weibull", "cox"])
def test_default_priors_treat_weights_as_repeated_rows(likelihood):
    data = simulate_times(60).assign(w=lambda table: 1 + 2 * (table.t > 3))
    model = br.Model("t ~ x", likelihood=likelihood, censored=EVENT)
    expected = br.prior_table(model, data.loc[data.index.repeat(data.w)])
    pd.testing.assert_frame_equal(br.prior_table(model, data, weights="w"), expected)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_default_priors_cover_the_latent_response_under_heavy_censoring(likelihood):
    data = {"y": np.random.default_rng(0).normal(size=2000)}
    resolved, _ = prepare_model(br.Model("y ~ 1", likelihood=likelihood, censored={"lower": 2}), data)
    prior = resolved.mean.blocks[0].prior.get_marginal(0) or resolved.mean.blocks[0].prior
    assert abs(np.ravel(prior.mu)[0]) < 1 < np.ravel(prior.sigma)[0]


def test_predict_survival_has_a_row_for_each_row_and_time():
    new, times = pd.DataFrame({"x": [-1.0, 2.0]}, index=pd.Index(["a", "b"], name="id")), [0, 1, 8]
    table = build_weibull_fit(simulate_times(50)).predict_survival(new, times)
    expected = stats.weibull_min(1.5, scale=np.exp(1 + 0.5 * new.x.to_numpy()[:, None])).sf(times)
    assert table.index.equals(pd.MultiIndex.from_product([new.index, times]))
    assert table.index.names == ["id", "time"]
    np.testing.assert_allclose(table["mean"], expected.ravel(), atol=1e-3)


def test_kaplan_meier_with_ties_and_late_entry_agrees_with_statsmodels():
    data = simulate_times().assign(t=lambda table: np.ceil(table.t * 2) / 2)
    fit = build_weibull_fit(data)
    actual = survival.estimate_survival(fit.resolved.likelihood, fit.design)
    expected = SurvfuncRight(data.t, data.died, entry=data.entry)
    np.testing.assert_allclose(actual.times, expected.surv_times)
    np.testing.assert_allclose(actual.survival, expected.surv_prob, atol=1e-12)


def test_turnbull_estimate_of_a_small_table():
    data = {"t": [1.0, 0.5, 3.0, 3.0], "end": [1.0, 3.5, 3.0, 3.0], "x": [0.0, 1, 2, 4]}
    fit = build_weibull_fit(data, censored={"interval_end": "end"}, truncated=None)
    curve = survival.estimate_survival(fit.resolved.likelihood, fit.design)
    np.testing.assert_allclose(curve.survival, [2 / 3, 0, 0], atol=1e-6)


def test_the_true_model_follows_kaplan_meier_and_has_uniform_ranks():
    fit = build_weibull_fit(simulate_times(3000))
    estimate = survival.estimate_survival(fit.resolved.likelihood, fit.design)
    times = np.linspace(0, 6, 25)
    expected = np.interp(times, estimate.times, estimate.survival, left=1)
    actual = survival.average_survival(fit, fit.design, times, 1).mean(axis=0)
    np.testing.assert_allclose(actual, expected, atol=4 * 0.5 / np.sqrt(2000))
    ranks = survival.compute_ranks(
        build_responses(fit, fit.design.take_rows(slice(500))), np.random.default_rng(0)
    )
    assert stats.kstest(ranks[0], "uniform").pvalue > 1e-3


def test_plot_survival_has_a_curve_for_each_tercile():
    fit = build_weibull_fit(simulate_times(60))
    labels = [text.get_text() for text in fit.plot_survival(by="x").get_legend().get_texts()]
    assert [label.split()[0] for label in labels] == ["x", "x", "x", "Kaplan-Meier"]
    assert fit.plot_predictive().get_ylabel() == "Survival probability"
    pyplot.close("all")


def test_a_simulation_is_censored_at_the_follow_up_of_its_row():
    data = {"t": [1.0, 2, 5, 3], "died": [0, 0, 1, 1]}
    _, design = prepare_model(br.Model("t ~ 1", likelihood="weibull", censored=EVENT), data)
    simulated = _censor_simulation(design, np.array([0.5, 4, 9, 4]))
    assert simulated.y.tolist() == [0.5, 2, 5, 4]
    assert simulated.columns["censored.event"].tolist() == [1, 0, 0, 1]


def test_a_model_round_trips_and_a_dot_leaves_out_its_bounds(tmp_path):
    model = br.Model("t ~ .", likelihood="cox", censored=EVENT, truncated={"lower": "entry", "upper": 50})
    model.to_yaml(tmp_path / "model.yaml")
    assert br.load_model(tmp_path / "model.yaml") == model
    simulate_times(50).to_csv(tmp_path / "times.csv", index=False)
    assert prepare_model(model, tmp_path / "times.csv")[1].encoder.mean.names == ("Intercept", "x")


@pytest.mark.parametrize(
    ("fields", "columns", "message"),
    [
        ({"censored": EVENT}, {"died": [1, 2, 2, 1]}, "0 .censored. and 1 .event."),
        ({"censored": EVENT}, {"died": ["dead", "alive"] * 2}, "died"),
        ({"censored": EVENT}, {"died": 0}, "All 4 rows are right-censored"),
        ({"censored": {"lower": 9}}, {}, "All 4 rows are left-censored"),
        ({"censored": "died"}, {}, "Expected a mapping"),
        ({"censored": {}}, {}, "at least one"),
        ({"censored": {"events": "died"}}, {}, "Did you mean 'event'"),
        ({"censored": {"lower": 2, "upper": 1}}, {}, "must be below"),
        ({"censored": {"lower": "b", "upper": 3}}, {"b": [0, 0, 4, 0]}, "row 3"),
        ({"censored": {"interval_end": "b"}}, {"b": [2, 1, 4, 5]}, "row 2"),
        ({"censored": {"interval_end": "b"}, "missing": "drop"}, {"b": [2, 3, np.nan, 5]}, "inf for a right"),
        ({"censored": {"lower": 1}, "truncated": {"lower": 1}}, {}, "probability 0"),
        ({"truncated": {"lower": 2}}, {}, "below its truncation"),
        ({"truncated": {"upper": 2}}, {}, "above its truncation"),
        ({"truncated": {"event": "died"}}, {}, "Unknown field"),
        ({"censored": EVENT, "formula": "I(1 / t) ~ x"}, {}, "increases with 't'"),
        ({"censored": EVENT, "likelihood": "bernoulli"}, {}, "not available for likelihood='bernoulli'"),
        ({"censored": EVENT, "likelihood": {"kind": "asymmetric_laplace", "q": 0.5}}, {}, "sandwich"),
        ({"censored": EVENT, "noise": {"kind": "ar1", "time": "x"}}, {}, "independent rows"),
        ({"censored": EVENT, "stream": True}, {}, "in blocks"),
        (
            {"censored": EVENT, "likelihood": "weibull", "prior": "flat", "intercept_prior": "flat"},
            {"x": [0, 0, 0, 1]},
            "separation",
        ),
        ({"likelihood": "cox", "formula": "t ~ 0 + x"}, {}, "needs an intercept"),
        ({"likelihood": "cox", "censored": EVENT}, {"died": [1, 0, 0, 0]}, "2 or more distinct times"),
    ],
)
def test_invalid_input_is_refused(fields, columns, message):
    data = pd.DataFrame({"t": [1.0, 2, 3, 5], "x": [0, 2, 1, 3], "died": [1, 1, 1, 0]}).assign(**columns)
    with pytest.raises(br.InputError, match=message):
        br.fit("t ~ x", data, **fields)


@pytest.mark.parametrize("function", [br.exact, br.empirical_bayes])
@pytest.mark.parametrize("field", ["censored", "truncated"])
def test_there_is_no_closed_form(function, field):
    with pytest.raises(br.NoClosedFormError, match="censored or truncated"):
        function("y ~ x", simulate_limited(20), **{field: {"lower": 0}})


def test_a_batch_reads_the_columns_of_the_bounds():
    model = br.Model("t ~ x", censored=EVENT, truncated={"lower": "entry"})
    assert set(list_required_columns(NamedModel("model", model, ())).columns) == {"t", "x", "died", "entry"}
