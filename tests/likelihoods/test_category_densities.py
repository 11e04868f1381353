"""The ordinal and categorical densities against SciPy, by the checks that every likelihood passes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.likelihoods import Categorical, Likelihood, Ordinal
from tests.likelihoods import test_every_likelihood as generic

GAPS, THRESHOLDS = np.array([0.8, 0.5]), np.array([-0.8, 0.0, 0.5])
LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
CASES = [*(("ordinal", link) for link in LATENT), ("categorical", "logit")]
every_link = pytest.mark.parametrize(("kind", "link"), CASES)


class Discrete:
    """A distribution on 0, 1, ... for each row of `probabilities`, with the methods of SciPy's."""

    def __init__(self, probabilities):
        self.probabilities, self.values = probabilities, np.arange(probabilities.shape[1])

    def pmf(self, y):
        return (self.probabilities * (self.values == y[..., None])).sum(axis=-1)

    def logpmf(self, y):
        return np.log(self.pmf(y))

    def cdf(self, y):
        return (self.probabilities * (self.values <= y[..., None])).sum(axis=-1)

    def ppf(self, levels):
        return (self.probabilities.cumsum(axis=1) < np.array(levels)[..., None]).sum(axis=-1)

    def mean(self):
        return self.probabilities @ self.values

    def var(self):
        return self.probabilities @ self.values**2 - self.mean() ** 2


def build_case(kind, link):
    eta = generic.ETA
    if kind == "categorical":
        logits = np.column_stack([0 * eta, eta, 0 * eta - 0.3, 0 * eta + 0.4])
        return Categorical(), {"mu2": -0.3, "mu3": 0.4}, Discrete(special.softmax(logits, axis=1))
    likelihood, cdf = Ordinal(link=link, anchor=1), LATENT[link].cdf(THRESHOLDS - eta[:, None])
    return likelihood, likelihood.build_arguments({"gap": GAPS}), Discrete(np.diff(cdf, prepend=0, append=1))


@pytest.fixture
def generic_rows(monkeypatch):
    monkeypatch.setattr(generic, "build_case", build_case)
    monkeypatch.setattr(generic, "ROWS", {kind: ({}, {}, None, 0.5) for kind, _ in CASES})


@every_link
@pytest.mark.usefixtures("generic_rows")
@pytest.mark.parametrize(
    "check",
    [
        "test_density",
        "test_draws",
        "test_the_working_parabola_follows_the_density",
        "test_extreme_predictors_have_finite_densities",
    ],
)
def test_generic_check(check, kind, link):
    getattr(generic, check)(kind, link)


@pytest.mark.parametrize("link", LATENT)
@pytest.mark.usefixtures("generic_rows")
def test_ordinal_moments(link):
    generic.test_moments("ordinal", link)


@every_link
def test_pymc_distribution_has_the_density_and_finite_gradients(kind, link):
    likelihood, arguments, reference = build_case(kind, link)
    eta, y = pt.dvector(), pt.lvector()
    logp = pm.logp(
        likelihood.distribution(eta, **{key: pt.as_tensor(np.float64(x)) for key, x in arguments.items()}), y
    )
    evaluate = build_numpy_function([eta, y], [logp, pt.grad(logp.sum(), eta)])
    for category in range(4):
        observed = np.full(3, category)
        np.testing.assert_allclose(evaluate(generic.ETA, observed)[0], reference.logpmf(observed), rtol=1e-9)
        assert np.isfinite(evaluate(np.array([-40.0, 0.0, 40.0]), observed)).all()


@pytest.mark.parametrize("link", LATENT)
def test_tail_probabilities_keep_their_relative_precision(link):
    likelihood, arguments, _ = build_case("ordinal", link)
    lower = likelihood.compute_logp(np.array(1), np.array([30.0]), **arguments)
    upper = likelihood.compute_logp(np.array(1), np.array([-5.0]), **arguments)
    np.testing.assert_allclose(lower, np.log(np.diff(LATENT[link].cdf(THRESHOLDS[:2] - 30))), rtol=1e-9)
    np.testing.assert_allclose(upper, np.log(-np.diff(LATENT[link].sf(THRESHOLDS[:2] + 5))), rtol=1e-9)


@pytest.mark.parametrize("link", LATENT)
def test_probabilities_sum_to_one_for_random_thresholds(link):
    rng = np.random.default_rng(0)
    for count in (1, 4, 30):
        likelihood = Ordinal(link=link, anchor=int(rng.integers(count + 1)))
        arguments = likelihood.build_arguments({"gap": rng.lognormal(-1, 2, (50, count, 1))})
        probabilities = likelihood.compute_probabilities(rng.normal(0, 10, (50, 7)), **arguments)
        np.testing.assert_allclose(probabilities.sum(axis=0), 1, rtol=1e-9)


def test_round_trip():
    for likelihood in (
        Ordinal(levels=[1, 2, 3], gap="half_normal", anchor=1),
        Categorical(levels=["b", "a"]),
    ):
        assert Likelihood.parse_spec(likelihood.to_dict()) == likelihood


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"levels": "abc"}, "Expected a list"),
        ({"levels": ["a"]}, "two or more distinct"),
        ({"levels": [1, 1.0]}, "two or more distinct"),
        ({"levels": [1, 2, 3], "anchor": 2}, "at most 1"),
        ({"gap": "half_flat"}, "proper prior"),
        ({"link": "log"}, "Unknown link"),
    ],
)
def test_invalid_fields_are_refused(fields, message):
    with pytest.raises(br.InputError, match=message):
        Ordinal(**fields)
