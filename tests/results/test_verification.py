"""`verify_posterior` on draws from posteriors that are computed on a grid, and on one sampled fit."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.factories import DRAW_COUNT, build_exact_fit, build_fit, draw_around, simulate_line

X = np.linspace(-2, 2, 30)


def replace_draws(fit, name, values):
    tree = fit.idata.copy(deep=True)
    array = tree["posterior"][name]
    tree["posterior"][name] = array.copy(data=np.reshape(values, array.shape))
    return tree


def add_fault(fit, shift, ratio):
    values = fit.draws.values["coef"].copy()
    slope = values[..., -1]
    slope[:] = slope.mean() + shift * slope.std() + ratio * (slope - slope.mean())
    return replace_draws(fit, "coef", values)


def draw_from_grid(grid, log_density, seed):
    return np.random.default_rng(seed).choice(grid, DRAW_COUNT, p=special.softmax(log_density))


@pytest.fixture(scope="module")
def logistic():
    """Return a logistic fit with flat priors, and a function that draws from its posterior on a grid."""
    y = np.random.default_rng(0).binomial(1, special.expit(0.5 + X))
    grid = np.stack(np.meshgrid(np.arange(-4, 6, 0.03), np.arange(-2, 8, 0.03)), axis=-1).reshape(-1, 2)
    log_density = special.log_expit((2 * y - 1) * (grid[:, :1] + grid[:, 1:] * X)).sum(axis=1)

    def draw_coefficients(seed):
        jitter = np.random.default_rng([seed, 1]).uniform(-0.015, 0.015, (DRAW_COUNT, 2))
        return draw_from_grid(grid, log_density, seed) + jitter

    fields = {"likelihood": "bernoulli", "prior": "flat", "intercept_prior": "flat"}
    return build_fit("y ~ x", {"x": X, "y": y}, {"coef": draw_coefficients(0)}, **fields), draw_coefficients


@pytest.fixture(params=["estimate", "closed form"])
def fit(request, logistic):
    return logistic[0] if request.param == "estimate" else build_exact_fit(simulate_line())


def test_correct_draws_pass(fit):
    result = br.verify_posterior(fit)
    assert (result.ok, result.status) == (True, "ok")
    assert (result.method == "closed form") == (fit.resolved.likelihood.kind == "normal")
    assert result.verdict in repr(result)
    assert [ax.get_title() for ax in result.plot()] == ["Intercept", "x"]
    assert len(result.plot("x")) == 1
    plt.close("all")


@pytest.mark.parametrize(("shift", "ratio"), [(0.2, 1), (-0.2, 1), (0, 0.8), (0, 1.25)])
def test_faults_fail(fit, shift, ratio):
    result = br.verify_posterior(fit, add_fault(fit, shift, ratio))
    assert (result.ok, result.status) == (False, "failed")
    assert "DISAGREE" in result.verdict


def test_too_few_draws_are_inconclusive(fit):
    result = br.verify_posterior(fit, fit.idata.isel(draw=slice(10), missing_dims="ignore"))
    assert (result.ok, result.status) == (False, "inconclusive")
    assert "too large to rule out" in result.verdict


def test_gaps_of_correct_draws_are_standard_normal(logistic):
    fit, draw_coefficients = logistic
    trees = (replace_draws(fit, "coef", draw_coefficients(seed)) for seed in range(40))
    results = [br.verify_posterior(fit, tree) for tree in trees]
    assert sum(result.ok for result in results) >= 39
    assert pd.concat(result.table["gap"] for result in results).std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("shift", "ratio"), [(0.2, 1), (0, 0.8)])
def test_faults_in_few_draws_seldom_pass(logistic, shift, ratio):
    fit, draw_coefficients = logistic
    pass_count = 0
    for seed in range(10):
        values = draw_coefficients(seed).reshape(4, -1, 2)
        tree = add_fault(replace(fit, draws=replace(fit.draws, values={"coef": values})), shift, ratio)
        for start in range(0, 300, 60):
            subset = tree.isel(draw=slice(start, start + 60), missing_dims="ignore")
            pass_count += br.verify_posterior(fit, subset).ok
    assert pass_count <= stats.binom.ppf(0.999, 50, 0.023)


def test_wrong_dependence_fails(logistic):
    values = logistic[1](1)
    values = np.sort(values, axis=0)[np.random.default_rng(0).permutation(DRAW_COUNT)]
    assert "diagonal" in br.verify_posterior(logistic[0], replace_draws(logistic[0], "coef", values)).verdict


def test_missed_main_mode_fails():
    x = np.tile(X, 2)
    y, grid = np.repeat([2, -2], 30) * x, np.linspace(-2.5, 2.5, 50_001)
    log_density = stats.norm.logpdf(grid, 1, 2) + stats.cauchy.logpdf(y, np.outer(grid, x), 0.1).sum(axis=1)
    slopes = draw_from_grid(grid, log_density, 0)[:, None]
    assert 0.6 < (slopes > 0).mean() < 0.9
    likelihood, prior = {"kind": "student_t", "nu": 1, "sigma": 0.1}, {"kind": "normal", "mu": 1, "sigma": 2}
    fit = build_fit("y ~ 0 + x", {"x": x, "y": y}, {"coef": slopes}, likelihood=likelihood, prior=prior)
    assert br.verify_posterior(fit).ok
    for one_mode in -abs(slopes), abs(slopes):
        assert br.verify_posterior(fit, replace_draws(fit, "coef", one_mode)).status == "failed"


def test_improper_posterior_is_inconclusive():
    fields = {"likelihood": "bernoulli", "prior": {"kind": "normal", "mu": 0, "sigma": 1}}
    fit = build_fit("y ~ 0 + x", {"x": X, "y": X > 0}, {"coef": draw_around([5], 1)}, **fields)
    block = fit.resolved.mean.blocks[0].replace(prior=br.priors.Flat())  # which `fit` refuses here
    resolved = fit.resolved.replace(predictors={"mu": fit.resolved.mean.replace(blocks=(block,))})
    assert br.verify_posterior(replace(fit, resolved=resolved)).status == "inconclusive"


def test_sampled_mixed_model_passes_and_a_shifted_effect_fails():
    rng, index = np.random.default_rng(0), np.arange(200) % 40
    y = rng.binomial(1, special.expit(rng.normal(size=40)[index]))
    data = {"g": [f"g{level:02}" for level in index], "x": rng.normal(size=200), "y": y}
    fit = br.fit("y ~ x + (1 | g)", data, likelihood="bernoulli", seed=1)
    assert br.verify_posterior(fit).ok
    effects = fit.draws.values["g_effect"].copy()
    effects[:, :, 7] += 0.2 * effects[:, :, 7].std()
    result = br.verify_posterior(fit, replace_draws(fit, "g_effect", effects))
    assert result.status == "failed"
    assert "effect(Intercept | g)[g07]" in result.verdict


def test_adjusted_fit_is_judged_by_the_unadjusted_draws(logistic):
    draws = logistic[0].draws
    fit = replace(
        logistic[0], draws=replace(draws, values={"coef": 2 * draws.values["coef"]}, unadjusted=draws.values)
    )
    for result in br.verify_posterior(fit), br.verify_posterior(fit, fit.idata):
        assert result.ok
        assert "sampler's own draws" in result.verdict


def test_large_model_is_inconclusive_without_an_estimate():
    x = np.linspace(0, 1, 60_000)
    fit = build_fit("y ~ x", {"x": x, "y": np.arange(len(x)) % 2}, {}, likelihood="bernoulli")
    result = br.verify_posterior(fit)
    assert (result.status, result.method, len(result.table)) == ("inconclusive", None, 0)
    assert "the limit is 50,000" in repr(result)
    with pytest.raises(br.InputError, match="no reference"):
        result.plot()


def test_draws_are_aligned_by_their_labels(fit):
    tree = fit.idata.copy()
    tree["posterior"] = tree["posterior"].to_dataset().isel(coefficient=[1, 0]).transpose("coefficient", ...)
    pd.testing.assert_frame_equal(br.verify_posterior(fit, tree).table, br.verify_posterior(fit).table)


@pytest.mark.parametrize(
    ("edit_posterior", "message"),
    [
        (lambda posterior: posterior.drop_vars("coef"), "lacks 'coef'"),
        (lambda posterior: posterior.isel(coefficient=[0]), r"shape \(2,\), not \(1,\)"),
        (lambda posterior: posterior.isel(chain=0), "dimensions 'chain' and 'draw'"),
        (lambda posterior: posterior.isel(draw=[0]), "4 draws or more"),
        (lambda posterior: posterior.assign_coords(coefficient=["Intercept", "z"]), "has the labels"),
        (lambda posterior: posterior * np.nan, "not finite"),
    ],
)
def test_invalid_draws_are_refused(logistic, edit_posterior, message):
    tree = logistic[0].idata.copy()
    tree["posterior"] = edit_posterior(tree["posterior"].to_dataset())
    with pytest.raises(br.InputError, match=message):
        br.verify_posterior(logistic[0], tree)


def test_invalid_arguments_are_refused(logistic):
    fit = logistic[0]
    with pytest.raises(br.InputError, match="takes what `fit` returns"):
        br.verify_posterior(fit.idata)
    with pytest.raises(br.InputError, match="must be a DataTree"):
        br.verify_posterior(fit, {})
    with pytest.raises(br.InputError, match="no group 'posterior'"):
        br.verify_posterior(fit, fit.idata.drop_nodes("posterior"))


def test_report_starts_with_a_failed_verification(logistic, tmp_path):
    fit = logistic[0]
    fit = replace(fit, draws=replace(fit.draws, values={"coef": fit.draws.values["coef"] + 0.2}))
    page = fit.report(tmp_path / "report.html").read_text()
    assert "DISAGREE with an independent estimate" in page.partition('id="estimates"')[0]
