"""`compare_exact` on correct fits, on perturbed draws, and under a fault in the sampler's row reduction."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot

import bayesreg as br
from bayesreg.draws import Draws
from bayesreg.linalg import compute_r_factor
from bayesreg.plots import style


def simulate_data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (n, p)) + rng.normal(size=(n, 1))
    return {"X": X, "y": X[:, 0] + 0.3 * X[:, 1] + rng.normal(size=n)}


def replace_draws(fit, **values):
    return replace(fit, draws=Draws({**fit.draws.values, **values}, fit.draws.stats))


def compare_perturbed(fit, change):
    coef = fit.draws.values["coef"].copy()
    coef[..., 1] = change(coef[..., 1])
    return br.compare_exact(replace_draws(fit, coef=coef))


@pytest.fixture(scope="module")
def fit():
    return br.fit("y ~ X", simulate_data(40, 2), seed=1)


def test_a_correct_fit_agrees(fit):
    agreement = br.compare_exact(fit)
    table = agreement.table
    assert agreement.ok
    assert "agree with" in repr(agreement)
    assert "31 statistics compared; the largest difference is" in agreement.verdict
    assert agreement.n_comparisons == len(table) == 4 * 7 + 3
    means = table.xs("mean", level="statistic")
    np.testing.assert_allclose(means["mcmc"], fit.summary()["mean"])
    np.testing.assert_allclose(means["exact"], br.exact("y ~ X", simulate_data(40, 2)).summary()["mean"])
    np.testing.assert_allclose(means["mcse"], fit.summary()["mcse_mean"], rtol=0.1)
    np.testing.assert_allclose(means["gap"], (means["mcmc"] - means["exact"]) / means["mcse"])


@pytest.mark.parametrize(
    ("statistic", "change"),
    [
        ("mean", lambda x: x + 0.15 * x.std()),
        ("sd", lambda x: x.mean() + 1.15 * (x - x.mean())),
        ("sd", lambda x: x.mean() + 0.85 * (x - x.mean())),
        ("correlation", lambda x: np.roll(x, 1, axis=0)),
        ("mean", lambda x: x + 5 * x.std() * np.array([[0], [0], [1], [1]])),
        ("sd", lambda x: x * 0 + x.mean()),
    ],
)
def test_perturbed_draws_are_flagged(fit, statistic, change):
    agreement = compare_perturbed(fit, change)
    assert not agreement.ok
    assert agreement.table.xs(statistic, level="statistic")["gap"].abs().max() > agreement.limit
    assert "DISAGREE" in repr(agreement)


def test_a_fault_in_the_samplers_qr_is_flagged(monkeypatch):
    original = compute_r_factor

    def compute_faulty_factor(*parts, **options):
        factor = original(*parts, **options)
        factor[-1, -1] *= 1.2
        return factor

    # Every importer is patched, so an oracle that called this function would have the same fault and pass.
    for module in [module for name, module in sys.modules.items() if name.startswith("bayesreg.")]:
        for name in [name for name, value in vars(module).items() if value is original]:
            monkeypatch.setattr(module, name, compute_faulty_factor)
    assert not br.compare_exact(br.fit("y ~ X", simulate_data(40, 2), seed=1)).ok


@pytest.mark.parametrize(
    "noise",
    [
        br.noise.KnownSE(column="se"),
        br.noise.AR1(time="t", rho=0.6),
        br.noise.Covariance(matrix=np.eye(40) + 0.5),
    ],
    ids=lambda noise: noise.kind,
)
def test_a_fault_in_the_samplers_whitening_is_flagged(noise, monkeypatch):
    data = simulate_data(40, 2) | {"se": np.linspace(0.5, 2, 40), "t": np.arange(40)}
    model = br.Model(
        "y ~ X", noise=noise, likelihood=br.likelihoods.Normal(sigma=br.priors.HalfNormal(sigma=2))
    )
    assert br.compare_exact(br.fit(model, data, seed=1)).ok
    whiten = type(noise).whiten_values
    monkeypatch.setattr(
        type(noise), "whiten_values", lambda *arguments, **learned: 1.2 * whiten(*arguments, **learned)
    )
    assert not br.compare_exact(br.fit(model, data, seed=1)).ok


def test_gaps_of_correct_fits_are_standard_normal():
    agreements = [
        br.compare_exact(br.fit("y ~ X", simulate_data(25, 2, seed), seed=seed)) for seed in range(25)
    ]
    gaps = np.concatenate([agreement.table["gap"].dropna() for agreement in agreements])
    assert all(agreement.ok for agreement in agreements)
    assert gaps.std() == pytest.approx(1, abs=0.15)


def test_heavy_tails_are_tested_by_interval_probabilities():
    heavy = br.fit("y ~ X", simulate_data(6, 2), seed=1)
    agreement = br.compare_exact(heavy)
    assert agreement.ok
    assert np.isnan(agreement.table.loc[("X[0]", "sd"), "gap"])
    assert not compare_perturbed(heavy, lambda x: np.median(x) + 1.2 * (x - np.median(x))).ok
    assert not compare_perturbed(heavy, lambda x: np.roll(x, 1, axis=0)).ok


def test_one_wrong_correlation_among_thousands_is_found():
    data = simulate_data(400, 120)
    data["X"][:, 0] += 2 * data["X"][:, -1]
    wide = br.fit("y ~ X", data, seed=1)
    agreement = br.compare_exact(wide)
    assert agreement.ok
    assert agreement.n_comparisons > 121 * 60 > len(agreement.table)
    assert compare_perturbed(wide, lambda x: np.roll(x, 1, axis=0)).table["gap"].abs().idxmax() == (
        "X[0], X[119]",
        "correlation",
    )


def test_group_effects_and_their_sd_are_compared():
    data = simulate_data(40, 2) | {"g": np.arange(40) % 8}
    grouped = br.fit("y ~ X + (1 | g)", data | {"y": data["y"] + np.sin(data["g"])}, seed=1)
    agreement = br.compare_exact(grouped)
    assert agreement.ok
    assert agreement.exact.summary().index.equals(grouped.summary().index)
    assert agreement.exact.group_effects().index.equals(grouped.group_effects().index)
    effects, sds = (grouped.draws.values[site].copy() for site in ("g_effect", "g_sd"))
    effects[..., 3, 0] += 0.2 * effects[..., 3, 0].std()
    for values, name in (
        ({"g_effect": effects}, "effect(Intercept | g)[3]"),
        ({"g_sd": 1.15 * sds}, "sd(Intercept | g)"),
    ):
        agreement = br.compare_exact(replace_draws(grouped, **values))
        assert not agreement.ok
        assert agreement.table["gap"].abs().idxmax()[0] == name


def test_label_probabilities_are_compared():
    sparse = br.fit("y ~ X", simulate_data(40, 3), prior="spike_slab", seed=1)
    assert br.compare_exact(sparse).ok
    labels = sparse.draws.values["component"].copy()
    labels[..., 2] = 0
    table = br.compare_exact(replace_draws(sparse, component=labels)).table
    assert table["gap"].abs().idxmax() == ("X[2]", "P(slab)")
    assert table["gap"].abs().max() > 6


def test_the_figure_has_each_parameter_and_the_band(fit):
    agreement = compare_perturbed(fit, lambda x: x + x.std())
    axes = agreement.plot()
    assert [ax.get_title() for ax in axes[:-1]] == list(fit.summary().index)
    assert [ax.texts[0].get_color() == style.VERMILION for ax in axes[:-1]] == [False, True, False, False]
    assert axes[-1].get_xlabel() == "X[0]"
    axes[0].figure.canvas.draw()
    assert len(agreement.plot("sigma")) == 2
    pyplot.close("all")


def test_other_results_and_models_without_a_closed_form_are_refused(fit):
    with pytest.raises(br.InputError, match="what `fit` returns"):
        br.compare_exact(br.compare_exact(fit).exact)
    with pytest.raises(br.NoClosedFormError, match="laplace"):
        br.compare_exact(br.fit("y ~ X", simulate_data(40, 2), prior="laplace", seed=1))
