import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesreg as br
from bayesreg import priors


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 40)
    return pd.DataFrame({"x": x, "t": range(40), "w": [1, 2] * 20, "y": 1 + 2 * x + rng.normal(size=40)})


def assert_agrees(idata, mean):
    difference = idata.posterior["coef"].mean(("chain", "draw")) - np.asarray(mean)
    assert (abs(difference) < 4 * az.mcse(idata, var_names="coef")["coef"]).all()


def test_pymc_samples_the_graph_by_itself(line):
    graph = br.build("y ~ x", line, weights="w")
    idata = pm.sample(model=graph, chains=2, random_seed=1, quiet=True)
    assert idata.posterior["coefficient"].values.tolist() == ["Intercept", "x"]
    assert_agrees(idata, br.exact("y ~ x", line, weights="w").mean)


def test_an_unchanged_graph_is_sampled_and_drawn_from(line):
    graph, exact = br.build("y ~ x", line, weights="w"), br.exact("y ~ x", line, weights="w")
    idata = br.sample(graph, seed=1)
    assert_agrees(idata, exact.mean)
    draws, expected = (
        br.sample_predictive(graph, idata, seed=1).posterior_predictive["y"],
        exact.predict(line),
    )
    assert "posterior_predictive" not in idata.children
    np.testing.assert_array_equal(idata.observed_data["y"], line.y)
    np.testing.assert_array_equal(idata.constant_data["X"].sel(coefficient="x"), line.x)
    np.testing.assert_allclose(draws.mean(("chain", "draw")), expected["mean"], atol=4.5 / np.sqrt(4000))
    np.testing.assert_allclose(draws.std(("chain", "draw")), expected["pred_sd"], rtol=4.5 / np.sqrt(8000))


def test_an_extended_graph_is_sampled_with_its_extensions(line):
    graph = br.build("y ~ x", line, prior="flat")
    with graph:
        pm.Normal("another_study", graph["coef"][1], 0.1, observed=1.5)
        pm.Deterministic("twice", 2 * graph["coef"])
    idata = br.sample(graph, seed=1)
    assert_agrees(idata, br.exact("y ~ x", line, prior=priors.Normal(mu=1.5, sigma=0.1)).mean)
    np.testing.assert_allclose(idata.posterior["twice"], 2 * idata.posterior["coef"])


def test_new_data_in_the_graph_are_used(line):
    flat = {"prior": "flat", "intercept_prior": "flat"}
    graph = br.build("y ~ x", line, **flat)
    pm.set_data({"X": np.column_stack([np.ones(40), -line.x])}, model=graph)
    assert_agrees(br.sample(graph, seed=1), br.exact("y ~ x", line.assign(x=-line.x), **flat).mean)


def test_a_mixture_graph_gets_its_modes_or_is_refused(line):
    parts = [priors.Normal(mu=-0.02, sigma=0.001), priors.Normal(mu=0.02, sigma=0.001)]
    model = br.Model("y ~ t", prior=priors.Mixture(weights=[0.5, 0.5], components=parts))
    graph, expected = br.build(model, line), br.exact(model, line).probability("t", low=0)
    assert 0.03 < expected < 0.97
    slope = br.sample(graph, seed=1).posterior["coef"].sel(coefficient="t")
    assert float((slope > 0).mean()) == pytest.approx(expected, abs=0.02)
    with graph:
        pm.Normal("more")
    with pytest.raises(br.InputError, match="mode where it starts"):
        br.sample(graph)


def test_convergence_checks_apply_to_any_graph():
    with pm.Model() as graph:
        pm.Normal("x", pm.Data("means", [[[1.0, 2.0], [3.0, 4.0]]]), 0.1)
        pm.Dirichlet("shares", [1.0, 2.0, 7.0])
    idata = br.sample(graph, seed=1)
    for name, mean in {"x": [[1, 2], [3, 4]], "shares": [0.1, 0.2, 0.7]}.items():
        assert (abs(idata.posterior[name].mean(("chain", "draw")) - mean) < 4 * az.mcse(idata)[name]).all()
    with pytest.raises(br.ConvergenceError) as caught:
        br.sample(graph, seed=1, draws=6, tune=1)
    assert caught.value.fit.posterior.sizes["draw"] == 6
    with graph:
        pm.Poisson("count", 3)
    with pytest.raises(br.InputError, match="discrete 'count'"):
        br.sample(graph)


def test_draws_from_elsewhere_are_not_mixed_with_the_prior(line):
    with pytest.raises(br.InputError, match="from the prior"):
        br.sample_predictive(br.build("y ~ x", line), br.fit("y ~ x", line, seed=1).idata)


def test_predictive_draws_are_replaced_and_wrong_arguments_refused(line):
    graph = br.build("y ~ x", line)
    first = br.sample_predictive(graph, br.sample(graph, seed=1), seed=1)
    second = br.sample_predictive(graph, first, seed=2)
    assert (first.posterior_predictive["y"] != second.posterior_predictive["y"]).all()
    with pytest.raises(br.InputError, match="PyMC model"):
        br.sample_predictive(first, graph)
    with pytest.raises(br.InputError, match="for a `Fit`"):
        br.sample_predictive(graph, br.fit("y ~ x", line, seed=1))
    with pytest.raises(br.InputError, match="seed"):
        br.sample_predictive(graph, first, seed=-1)


@pytest.mark.parametrize("with_response", [True, False])
def test_prior_draws_put_the_intercepts_prior_on_the_reported_intercept(with_response):
    years = {"x": np.arange(2000, 2021)} | ({"y": np.arange(21) % 4} if with_response else {})
    draws = br.prior_predictive(
        "y ~ x",
        years,
        intercept_prior=priors.Normal(mu=0, sigma=1),
        prior=priors.Normal(mu=5, sigma=1),
        likelihood={"kind": "normal", "sigma": 2},
        seed=1,
    )
    coef, error = draws.prior["coef"].values[0], 4 / np.sqrt(1000)
    np.testing.assert_allclose([coef.mean(axis=0), coef.std(axis=0)], [[0, 5], [1, 1]], atol=error)
    noise = draws.prior_predictive["y"].values[0] - coef @ [np.ones(21), years["x"]]
    assert noise.std() == pytest.approx(2, rel=4 / np.sqrt(2 * noise.size))
    np.testing.assert_array_equal(draws.constant_data["x"], years["x"])
    assert ("observed_data" in draws.children) == with_response


def test_predictive_draws_from_the_graph_have_the_noise_structure(line):
    graph = br.build("y ~ x", line, noise={"kind": "ar1", "time": "t", "rho": 0.8})
    idata = br.sample_predictive(graph, br.sample(graph, seed=1), seed=1)
    noise = idata.posterior_predictive["y"].values - idata.posterior["coef"].values @ [np.ones(40), line.x]
    assert np.corrcoef(noise[..., 0].ravel(), noise[..., 1].ravel())[0, 1] == pytest.approx(0.8, abs=0.03)


def test_prior_responses_drawn_in_blocks_are_reproducible_and_independent():
    data = {"y": np.zeros(5000)}
    fields = {
        "likelihood": {"kind": "normal", "sigma": 2},
        "intercept_prior": {"kind": "normal", "mu": 0, "sigma": 9},
    }
    first, again = (br.prior_predictive("y ~ 1", data, seed=1, **fields) for _ in range(2))
    draws = first["prior_predictive"]["y"].values[0]
    np.testing.assert_array_equal(draws, again["prior_predictive"]["y"].values[0])
    noise = draws - first["prior"]["coef"].values[0]
    assert noise.std() == pytest.approx(2, rel=4 / np.sqrt(2 * noise.size))
    assert np.abs(np.triu(np.corrcoef(noise), 1)).max() < 6 / np.sqrt(5000)
