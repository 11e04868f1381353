"""User-defined priors and likelihoods take no shortcut that their distribution does not justify."""

from typing import ClassVar

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.convergence import summarise_chains

GLOBALS = {"centre": 0.0, "sd": 1.0}


class PositiveNormal(likelihoods.Normal):
    def distribution(self, mu, sigma):
        return pm.TruncatedNormal.dist(mu, sigma, lower=0)


class CappedNoise(likelihoods.Additive):
    kind: ClassVar[str] = "capped_noise"

    def distribution(self, mu):
        return pm.TruncatedNormal.dist(mu, 1, upper=1000)


class GlobalNoise(likelihoods.Additive):
    kind: ClassVar[str] = "global_noise"

    def distribution(self, mu):
        return pm.Normal.dist(mu, GLOBALS["sd"])

    def variance(self, mu):
        return GLOBALS["sd"] ** 2


class GlobalCentre(priors.CoefficientPrior):
    kind: ClassVar[str] = "global_centre"

    def distribution(self, size):
        return pm.Normal.dist(GLOBALS["centre"], 0.01, size=(size,))


class ShiftedNormal(priors.Normal):
    def distribution(self, size):
        return pm.Normal.dist(5, 0.01, size=(size,))


class LogisticNormal(priors.Normal):
    def located(self, mu, scale):
        return pm.Logistic.dist(mu, scale)


class PositiveSlopes(priors.LocationScale):
    kind: ClassVar[str] = "positive_slopes"
    sigma: priors.Scale | None = None

    def located(self, mu, scale):
        return pm.TruncatedNormal.dist(mu, scale, lower=0)


class NarrowHalfNormal(priors.HalfNormal):
    def distribution(self, size=None):
        return pm.HalfNormal.dist(0.01, size=size)


@pytest.fixture(scope="module")
def line():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    return {"x": x, "y": x + noise}


def test_a_truncated_subclass_of_normal_is_fitted_as_truncated(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    x, y = x[x + noise > 0], (x + noise)[x + noise > 0]

    def compute_loss(point):
        mu, sigma = point[0] + point[1] * x, np.exp(point[2])
        return -(stats.norm.logpdf(y, mu, sigma) - stats.norm.logcdf(mu / sigma)).sum()

    fit = br.fit("y ~ x", {"x": x, "y": y}, likelihood=PositiveNormal(), seed=1)
    slope = fit.summary().loc["x"]
    assert slope["mean"] == pytest.approx(
        optimize.minimize(compute_loss, [0, 1, 0]).x[1], abs=0.3 * slope["sd"]
    )
    assert fit.predict({"x": [-2.0]}).pred_low.item() >= 0
    with pytest.raises(br.NoClosedFormError):
        br.compare_exact(fit)
    fit.save(tmp_path / "fit.nc")
    assert type(br.load_fit(tmp_path / "fit.nc").model.likelihood) is PositiveNormal


@pytest.mark.parametrize(
    "fields",
    [
        {"prior": ShiftedNormal()},
        {"prior": LogisticNormal()},
        {"likelihood": likelihoods.Normal(sigma=NarrowHalfNormal())},
    ],
    ids=["distribution", "located", "a positive prior"],
)
def test_a_subclass_with_another_density_has_no_closed_form(line, fields):
    with pytest.raises(br.NoClosedFormError):
        br.exact("y ~ x", line, **fields)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"likelihood": CappedNoise()}, "Subclass Likelihood"),
        ({"prior": PositiveSlopes()}, "Subclass CoefficientPrior"),
    ],
)
def test_a_distribution_without_its_base_classes_symmetry_is_refused(line, fields, advice):
    with pytest.raises(br.InputError, match=advice):
        br.fit("y ~ x", line, **fields)


def test_a_change_in_a_global_reaches_the_next_fit(line, monkeypatch):
    x, y = line["x"], line["y"]
    for centre, sd in [(0.0, 1.0), (5.0, 1.0), (5.0, 2.0)]:
        monkeypatch.setitem(GLOBALS, "centre", centre)
        monkeypatch.setitem(GLOBALS, "sd", sd)
        fit = br.fit("y ~ 0 + x", line, prior=GlobalCentre(), likelihood=GlobalNoise(), seed=1)
        slopes = fit.parameter_draws()["x"]
        expected, statistics = (
            (centre * 1e4 + x @ y / sd**2) / (1e4 + x @ x / sd**2),
            summarise_chains(slopes),
        )
        assert abs(statistics["mean"] - expected) < 4 * statistics["mcse_mean"]
        (densities,) = fit.to_idata(log_likelihood=True)["log_likelihood"].values()
        np.testing.assert_allclose(densities[0, 0], stats.norm.logpdf(y, slopes[0, 0] * x, sd))


def test_a_subclass_of_a_location_scale_prior_is_fitted_with_its_own_distribution(line):
    assert br.fit("y ~ x", line, prior=ShiftedNormal(), seed=1).summary().loc["x", "mean"] == pytest.approx(
        5, abs=0.01
    )
