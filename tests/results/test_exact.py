import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesreg as br
from bayesreg import likelihoods, priors

KNOWN = br.Model(
    "y ~ x",
    likelihood=likelihoods.Normal(sigma=0.5),
    prior=priors.Normal(mu=0, sigma=3),
    intercept_prior=priors.Normal(mu=0, sigma=3),
)
TWO_MODES = priors.Mixture(weights=[0.5, 0.5], components=[priors.Normal(mu=m, sigma=0.2) for m in (-2, 2)])


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    x = rng.normal(2, 1, 24)
    return pd.DataFrame({"x": x, "y": 1 + x + rng.normal(0, 0.5, 24), "g": list("abc") * 8, "t": range(24)})


def test_a_prediction_splits_its_variance(rows):
    exact, new = br.exact(KNOWN, rows), pd.DataFrame({"x": [0.0, 5.0]}, index=["near", "far"])
    table, X = exact.predict(new, prob=0.8), np.array([[1, 0], [1, 5.0]])
    mean, variance = X @ exact.mean, np.diag(X @ exact.cov.to_numpy() @ X.T)
    assert list(table.index) == ["near", "far"]
    assert_allclose(table[["mean", "parameter_var", "noise_var"]].T, [mean, variance, [0.25, 0.25]])
    assert_allclose(table[["hdi_low", "hdi_high"]].T, stats.norm(mean, variance**0.5).interval(0.8))
    assert_allclose(
        table[["pred_low", "pred_high"]].T, stats.norm(mean, (variance + 0.25) ** 0.5).interval(0.8)
    )


def test_predictions_do_not_depend_on_the_number_of_rows(rows):
    exact, x = br.exact("y ~ 0 + x", rows), np.linspace(0, 9, 5000)
    many = exact.predict({"x": x})
    assert_allclose(many.iloc[-1], exact.predict({"x": x[-1:]}).iloc[0])
    assert_allclose(many.loc[0, ["mean", "sd", "hdi_low", "hdi_high"]], 0)
    assert exact.predict({"x": x[:0]}).shape == (0, 9)


def test_tail_probabilities_and_invalid_arguments(rows):
    exact = br.exact(KNOWN, rows)
    slope = stats.norm(*exact.summary().loc["x", ["mean", "sd"]])
    assert exact.probability("x", low=2.5) == pytest.approx(slope.sf(2.5), rel=1e-9, abs=0)
    assert exact.probability("x", 0.9, 1.0) == pytest.approx(slope.cdf(1) - slope.cdf(0.9))
    assert br.exact("y ~ x", rows).probability("sigma", low=-1) == pytest.approx(1)
    for call in (
        lambda: exact.probability("X"),
        lambda: exact.probability("x", 2, 1),
        lambda: exact.summary(94),
    ):
        with pytest.raises(br.InputError):
            call()


def test_a_predictor_named_like_a_parameter(rows):
    exact = br.exact("y ~ sigma", rows.rename(columns={"x": "sigma"}))
    assert list(exact.summary().index) == ["Intercept", "coef[sigma]", "sigma"]
    assert list(exact.mean.index) == ["Intercept", "sigma"]


def test_a_bimodal_posterior_has_two_hdi_segments():
    data = {"x": [0.01, -0.01], "y": [0.0, 0.0]}
    exact = br.exact("y ~ 0 + x", data, prior=TWO_MODES, likelihood=likelihoods.Normal(sigma=1))
    row, half = exact.summary().loc["x"], 0.2 * stats.norm.ppf(0.97)
    assert_allclose(
        row[["hdi_low", "gap_low", "gap_high", "hdi_high"]],
        [-2 - half, half - 2, 2 - half, 2 + half],
        atol=1e-4,
    )
    assert_allclose(row[["hdi_pieces", "p_component_0"]], [2, 0.5])
    assert_allclose(exact.hdi("x")["probability"], [0.47, 0.47])
    with pytest.raises(br.InputError, match="modes"):
        exact.to_prior()


@pytest.mark.parametrize("prior", [None, "ridge", "spike_slab"])
def test_draws_follow_the_marginals(rows, prior):
    exact = br.exact("y ~ x + t", rows, prior=prior)
    posterior = exact.to_idata(seed=3)["posterior"].to_dataset()
    assert posterior["coef"].sizes == {"chain": 4, "draw": 1000, "coefficient": 3}
    columns = [array.values.reshape(4000, -1) for name, array in posterior.items() if name != "component"]
    for draws, marginal in zip(np.hstack(columns).T, exact.build_marginals().values(), strict=True):
        assert stats.kstest(marginal.compute_cdf(draws[None])[0], "uniform").pvalue > 1e-3
    observed, band = exact.predict_draws(rows[:1], "predictive", seed=3), exact.predict(rows[:1]).iloc[0]
    inside = ((observed > band["pred_low"]) & (observed < band["pred_high"])).mean()
    assert inside == pytest.approx(0.94, abs=4 * np.sqrt(0.94 * 0.06 / 4000))


def test_the_evidence_is_refused_or_flagged(rows):
    for improper in ({"prior": "flat"}, {"likelihood": likelihoods.Normal(sigma="half_flat")}):
        with pytest.raises(br.InputError, match="improper"):
            _ = br.exact(KNOWN, rows, **improper).log_evidence
    for chosen in (br.exact("y ~ x", rows), br.empirical_bayes("y ~ 0 + x", rows)):
        with pytest.warns(UserWarning, match="data chose"):
            assert np.isfinite(chosen.log_evidence)


@pytest.mark.parametrize("noise", [None, {"kind": "ar1", "time": "t", "rho": 0.5}])
def test_an_update_is_a_fit_to_all_the_rows(rows, noise):
    model = KNOWN.replace(
        formula="y ~ x + g", noise=noise, likelihood=likelihoods.Normal(sigma=priors.HalfNormal(sigma=1))
    )
    first, combined = br.exact(model, rows[:10]), br.exact(model, rows)
    updated = first.update(rows[10:11]).update(rows[:0]).update(rows[11:])
    assert_frame_equal(updated.summary(), combined.summary())
    assert updated.log_evidence == pytest.approx(combined.log_evidence)
    assert (first.n_rows, updated.n_rows) == (10, 24)


@pytest.mark.parametrize("fields", [{}, {"prior": "ridge"}, {"prior": {"kind": "normal", "sigma": 0.5}}])
def test_an_update_equals_one_fit_on_all_rows(rows, fields):
    updated = br.exact("y ~ x", rows[:3], **fields).update(rows[3:])
    assert_frame_equal(updated.summary(), br.exact("y ~ x", rows, **fields).summary())


def test_an_update_keeps_the_encoding(rows):
    first = br.exact("y ~ scale(x)", rows[:10])
    updated = first.update(rows[10:].assign(x=rows.x + 50))
    assert_allclose(updated.design.X[:10], first.design.X)
    with pytest.raises(br.InputError, match="covariance"):
        br.exact("y ~ x", rows, noise={"kind": "covariance", "matrix": np.eye(24)}).update(rows)


def test_a_posterior_is_the_next_prior(rows):
    prior = br.exact(KNOWN, rows[:10]).to_prior()
    second = br.exact("y ~ x", rows[10:], prior=prior, likelihood=KNOWN.likelihood)
    assert_frame_equal(second.summary(), br.exact(KNOWN, rows).summary())


@pytest.mark.parametrize(
    "terms",
    ["center(x)", "scale(x)", "poly(x, 2)", "bs(x, df=4)", "day", "g + x", "C(k) + x", "C(g, contr.sum)"],
)
def test_a_posterior_carries_its_encoding_to_the_next_rows(rows, terms, tmp_path):
    table = rows.sort_values("x", ignore_index=True).assign(
        day=pd.date_range("2024-01-01", periods=24), g=[*"abc" * 4, *"bc" * 6], k=[1, 2, 3] * 4 + [2, 3] * 6
    )
    first = br.exact(
        f"y ~ {terms}", table[:12], likelihood=KNOWN.likelihood, prior="flat", intercept_prior="flat"
    )
    br.Model(f"y ~ {terms}", likelihood=KNOWN.likelihood, prior=first.to_prior()).to_yaml(
        tmp_path / "next.yaml"
    )
    second = br.exact(br.load_model(tmp_path / "next.yaml"), table[12:])
    assert_frame_equal(second.predict(table), first.update(table[12:]).predict(table))


def test_a_new_level_beside_a_carried_encoding_gets_the_default_or_is_refused(rows):
    table = rows.assign(g=[*"bc" * 6, *"abc" * 4])
    treatment, summed = (br.exact(f"y ~ {term}", table[:12]) for term in ("g", "C(g, contr.sum)"))
    prior_table = br.prior_table("y ~ g", table[12:], prior=treatment.to_prior())
    assert prior_table.source[:3].to_dict() == {
        "Intercept": "given",
        "g[T.c]": "given",
        "g[T.a]": "default",
    }
    with pytest.raises(br.InputError, match="levels 'a', which the prior's rows lacked"):
        br.exact("y ~ C(g, contr.sum)", table[12:], prior=summed.to_prior())


def test_the_displays_and_the_band(rows):
    exact = br.exact("y ~ `<b>x</b>`", rows.rename(columns={"x": "<b>x</b>"}))
    assert "94% HDIs" in repr(exact)
    assert "<b>x" not in exact._repr_html_()
    ax = exact.plot_band()
    assert_allclose(ax.lines[0].get_ydata(), exact.band()["mean"])
    pyplot.close(ax.figure)
