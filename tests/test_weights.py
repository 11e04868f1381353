import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from typer.testing import CliRunner

import bayesreg as br
from bayesreg.cli.commands import app

SURVEY, PRECISION = {"column": "w", "kind": "survey"}, {"column": "w", "kind": "precision"}
FLAT = {"prior": "flat", "intercept_prior": "flat"}


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    columns = {"x": x, "y": x + (0.3 + np.abs(x)) * rng.normal(size=500), "w": rng.uniform(500, 5000, 500)}
    return pd.DataFrame(columns | {"success": (rng.logistic(size=500) < x) * 1, "g": np.arange(500) % 25})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("weight", "cause"), [(1.5, "1.5, which is not a whole number"), (101, "a mean of 101")]
)
def test_weights_without_a_kind_that_may_not_be_counts_are_refused(survey, tmp_path, weight, cause, stream):
    survey.assign(w=weight).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(br.InputError, match=f"{cause}.*State its kind"):
        br.exact("y ~ x", tmp_path / "rows.csv", weights="w", stream=stream)
    stated = br.exact(
        "y ~ x", tmp_path / "rows.csv", weights={"column": "w", "kind": "frequency"}, stream=stream
    )
    assert "frequency weights" in str(stated)


def compute_sandwich_errors(X, weights, residuals, information):
    bread = np.linalg.inv(X.T * (weights * information) @ X)
    return np.sqrt(np.diag(bread @ (X.T * (weights * residuals) ** 2 @ X) @ bread))


@pytest.mark.parametrize(("response", "likelihood"), [("y", "normal"), ("success", "bernoulli")])
def test_survey_intervals_are_design_based(survey, response, likelihood):
    X, family = sm.add_constant(survey.x.values), {"y": sm.families.Gaussian, "success": sm.families.Binomial}
    estimate = sm.GLM(survey[response], X, family[response](), var_weights=survey.w).fit()
    information = estimate.family.variance(estimate.mu)
    errors = compute_sandwich_errors(X, survey.w.values, survey[response].values - estimate.mu, information)
    fit = br.fit(f"{response} ~ x", survey, likelihood=likelihood, weights=SURVEY, seed=1)
    summary = fit.summary().iloc[:2]
    np.testing.assert_allclose((summary["mean"].values - estimate.params) / errors, 0, atol=0.15)
    np.testing.assert_allclose(summary["sd"], errors, rtol=0.07)  # 4 Monte Carlo errors of an sd
    assert "survey weights" in str(fit)


def test_the_noise_scale_is_design_based_too(survey):
    squares = sm.WLS(survey.y, sm.add_constant(survey.x), survey.w).fit().resid ** 2
    variance = np.average(squares, weights=survey.w)
    error = np.linalg.norm(survey.w * (squares - variance)) / survey.w.sum() / (2 * np.sqrt(variance))
    assert br.fit("y ~ x", survey, weights=SURVEY, seed=1).summary().loc["sigma", "sd"] == pytest.approx(
        error, rel=0.1
    )


def test_survey_results_do_not_depend_on_the_unit_of_the_weights(survey, tmp_path):
    first, second = (
        br.fit("y ~ scale(x) + (1 | g)", survey.assign(w=survey.w * unit), weights=SURVEY, seed=1)
        for unit in (1, 2.0**-20)
    )
    pd.testing.assert_frame_equal(first.summary(), second.summary())
    first.save(tmp_path / "fit.nc")
    loaded = br.load_fit(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), first.summary())
    assert loaded.loo().elpd == first.loo().elpd == second.loo().elpd


def test_precision_weights_are_weighted_least_squares(survey):
    table = survey.head(20)
    estimate = sm.WLS(table.y, sm.add_constant(table.x), table.w).fit()
    fields = {"likelihood": {"kind": "normal", "sigma": "half_flat"}, "weights": PRECISION, **FLAT}
    exact = br.exact("y ~ x", table, **fields)
    np.testing.assert_allclose(exact.mean, estimate.params, rtol=1e-9)
    np.testing.assert_allclose(exact.cov, estimate.cov_params() * 18 / 15, rtol=1e-7)  # Student-t(17)
    noise = exact.predict({"x": [0.0, 0.0], "w": [1000, 3000]}).noise_var
    assert noise[0] == pytest.approx(3 * noise[1])
    assert br.compare_exact(br.fit("y ~ x", table, weights=PRECISION, seed=1)).ok


def test_default_priors_follow_the_unit_of_precision_weights(survey):
    first, second = (
        br.exact("y ~ x", survey.assign(w=survey.w * unit), weights=PRECISION) for unit in (1, 1e-6)
    )
    np.testing.assert_allclose(first.cov, second.cov, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "fields", "message"),
    [
        (br.fit, {"weights": PRECISION, "likelihood": "poisson"}, "Precision weights require .* 'poisson'"),
        (br.fit, {"weights": PRECISION, "noise": {"kind": "known_se", "column": "w"}}, "'known_se'"),
        (br.fit, {"weights": {"column": "success", "kind": "precision"}}, "precision weights .* above zero"),
        (br.fit, {"weights": {"column": "w", "kind": "sampling"}}, "'frequency', 'precision' or 'survey'"),
        (br.exact, {"weights": SURVEY}, "survey weights has no closed form"),
        (br.calibrate, {"weights": SURVEY}, "cannot simulate survey weights"),
    ],
)
def test_unsupported_weights_are_refused(survey, call, fields, message):
    with pytest.raises(br.InputError, match=message.replace(" .* '", ".*'")):
        call("y ~ x", survey, **fields)


def test_the_kind_is_given_in_a_model_file_and_on_the_command_line(survey, tmp_path):
    model = br.Model("y ~ x", weights=SURVEY)
    model.to_yaml(tmp_path / "model.yaml")
    assert br.load_model(tmp_path / "model.yaml") == model
    survey.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["fit", str(tmp_path / "rows.csv"), "y ~ x", "--weights", "w", "--seed", "1"]
    assert CliRunner().invoke(app, arguments).exit_code == 2
    assert "survey weights" in CliRunner().invoke(app, [*arguments, "--weight-kind", "survey"]).output
