"""Every prior on coefficients, against SciPy. A new one joins with one entry in `CASES`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors
from bayesreg.graph import compute_log_prior, draw_from_prior
from bayesreg.priors import CoefficientPrior
from bayesreg.resolve import prepare_priors

N = 1000
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(30, 4)) * [1, 5, 0.1, 2], columns=[*"abcy"]).assign(g=np.arange(30) % 5)
COV = np.array([[4.0, -1.8], [-1.8, 1.0]])
COMPONENTS = [priors.Normal(mu=-2, sigma=0.5), priors.Laplace(mu=2, b=1)]
SCALES = stats.halfnorm(scale=2).rvs((20_000, 1), RNG)


def build_mixture_log_density(weights, parts):
    return lambda x: np.log(
        sum(weight * part.pdf(x) for weight, part in zip(weights, parts, strict=True))
    ).sum(-1)


def build_independent_reference(reference):
    return reference.rvs(20_000, RNG), lambda x: reference.logpdf(x).sum(axis=-1)


def draw_horseshoe():
    raw = stats.halfcauchy(scale=0.3).rvs(20_000, RNG) * stats.halfcauchy.rvs(size=20_000, random_state=RNG)
    slab = stats.invgamma(2, scale=2 * 1.5**2).rvs(20_000, RNG)
    return RNG.normal(0, np.sqrt(slab * raw**2 / (slab + raw**2)))


def draw_r2d2():
    r2, share = RNG.beta(0.3 * 5, 0.7 * 5, 20_000), RNG.dirichlet([0.4, 0.4], 20_000)[:, 0]
    return RNG.normal(0, 2 * np.sqrt(share * r2 / (1 - r2)))


def draw_mixture(weight, first, second):
    return np.where(RNG.random(20_000) < weight, first.rvs(20_000, RNG), second.rvs(20_000, RNG))


LEARNED = priors.HalfNormal(sigma=2)
BIMODAL, SPARSE = (stats.norm(-2, 0.5), stats.laplace(2, 1)), (stats.norm(0, 0.1), stats.norm(0, 3))
# kind: (fields, independent draws of the first of two coefficients, their log density if nothing is learned)
CASES = {
    "normal": ({"mu": 1, "tau": 4}, *build_independent_reference(stats.norm(1, 0.5))),
    "laplace": ({"mu": 1, "b": 2}, *build_independent_reference(stats.laplace(1, 2))),
    "student_t": ({"mu": 1, "sigma": 2, "nu": 3}, *build_independent_reference(stats.t(3, 1, 2))),
    "cauchy": ({"alpha": 1, "beta": 2}, *build_independent_reference(stats.cauchy(1, 2))),
    "positive_coefficient": (
        {"prior": priors.Gamma(alpha=2, beta=1, shift=1), "unit": 3},
        stats.gamma(2, 1, 3).rvs(20_000, 0),
        lambda x: stats.gamma(2, 1, 3).logpdf(x).sum(axis=-1),
    ),
    "mv_normal": (
        {"mu": [1, 0], "cov": COV},
        RNG.normal(1, 2, 20_000),
        stats.multivariate_normal([1, 0], COV).logpdf,
    ),
    "elliptical": (
        {"mu": [1, 0], "chol": np.linalg.cholesky(COV), "nu": 3},
        stats.t(3, 1, 2).rvs(20_000, 0),
        stats.multivariate_t([1, 0], COV, df=3).logpdf,
    ),
    "mixture": (
        {"weights": [0.3, 0.7], "components": COMPONENTS},
        draw_mixture(0.3, *BIMODAL),
        build_mixture_log_density([0.3, 0.7], BIMODAL),
    ),
    "spike_slab": (
        {"spike": 0.1, "slab": 3, "inclusion": 0.2},
        draw_mixture(0.8, *SPARSE),
        build_mixture_log_density([0.8, 0.2], SPARSE),
    ),
    "ridge": ({"sigma": LEARNED}, RNG.normal(0, SCALES[:, 0]), None),
    "lasso": ({"b": LEARNED}, RNG.laplace(0, SCALES[:, 0]), None),
    "ard": ({"sigma": LEARNED}, RNG.normal(0, SCALES[:, 0]), None),
    "horseshoe": ({"global_scale": 0.3, "slab_scale": 1.5}, draw_horseshoe(), None),
    "r2d2": ({"mean_r2": 0.3, "precision_r2": 5, "concentration": 0.4, "unit": 1}, draw_r2d2(), None),
}
KINDS_WITH_REQUIRED_FIELDS = "mv_normal", "elliptical", "mixture", "positive_coefficient"
KINDS_WITH_DEFAULTS = ["half_normal", *(kind for kind in CASES if kind not in KINDS_WITH_REQUIRED_FIELDS)]


def make_prior(kind):
    return CoefficientPrior.parse_spec({"kind": kind, **CASES[kind][0]})


def resolve_prior(prior, formula="y ~ 0 + a + b", data=DATA, sigma=2, **fields):
    model = br.Model(formula, prior=prior, likelihood={"kind": "normal", "sigma": sigma}, **fields)
    return prepare_priors(model, data)


def draw_prior(*arguments, n=N, **fields):
    return draw_from_prior(*resolve_prior(*arguments, **fields), n, np.random.default_rng(1))


def matches_distribution(values, reference):
    return stats.kstest(values, reference).pvalue > 1e-3


def test_every_kind_has_a_case():
    kinds = CoefficientPrior.list_kinds().items()
    assert {kind for kind, prior_class in kinds if prior_class.__module__.startswith("bayesreg")} == {
        *CASES,
        "flat",
        "monotonic",  # it needs a term, so its cases are in tests/posteriors/test_constrained.py
        *("smooth", "gaussian_process"),  # they apply only to their own terms, and are tested with those
    }


@pytest.mark.parametrize("kind", CASES)
def test_draws(kind):
    assert matches_distribution(draw_prior(make_prior(kind))["coef"][:, 0], CASES[kind][1])


@pytest.mark.parametrize("positive", ["half_student_t", "half_cauchy", "inverse_gamma"])
def test_independent_parameters_share_no_random_numbers(positive):
    values = draw_prior(
        make_prior("mixture"), "y ~ a + (a || g)", sigma=positive, group_priors={"g": positive}
    )
    columns = np.column_stack([values["coef"][:, 1], values["sigma"], values["g_sd"]])
    with_the_next_draw = np.hstack([columns[:-1], columns[1:]])
    correlations = stats.spearmanr(with_the_next_draw).statistic
    assert np.abs(correlations - np.eye(8)).max() < 4 / np.sqrt(N)


@pytest.mark.parametrize("kind", [kind for kind in CASES if CASES[kind][2]])
def test_density(kind):
    resolved, _ = resolve_prior(make_prior(kind))
    points = np.array([[0.0, 0.1], [-2.0, 3.0], [5.0, 1.0]])
    actual = compute_log_prior(resolved, {"coef": points})
    np.testing.assert_allclose(actual, CASES[kind][2](points), rtol=1e-6)


@pytest.mark.parametrize("kind", CASES)
def test_round_trip(kind):
    for prior in (make_prior(kind), resolve_prior(make_prior(kind))[0].mean.blocks[0].prior):
        assert CoefficientPrior.parse_spec(prior.to_dict()) == prior


@pytest.mark.parametrize("kind", KINDS_WITH_DEFAULTS)
def test_default_scales_depend_on_units_but_not_on_location(kind):
    rescaled = DATA.assign(y=DATA.y * 1e6 + 3e7, a=DATA.a * 1e-4 + 1, b=DATA.b * 100)
    plain, other = (draw_prior(kind, "y ~ a + b", data, None, n=5) for data in (DATA, rescaled))
    np.testing.assert_allclose(other["coef"][:, 1:], plain["coef"][:, 1:] * [1e10, 1e4], rtol=1e-6)


@pytest.mark.parametrize("kind", CASES)
def test_explicit_fields_do_not_depend_on_the_data(kind):
    assert (
        resolve_prior(make_prior(kind), data=DATA * 1000)[0].mean == resolve_prior(make_prior(kind))[0].mean
    )


def test_mixture_indicators_match_their_coefficients():
    values = draw_prior(priors.Mixture(weights=[0.3, 0.7], components=COMPONENTS))
    assert matches_distribution(values["coef"][values["component"] == 0], BIMODAL[0].cdf)
    assert matches_distribution(values["coef"][values["component"] == 1], BIMODAL[1].cdf)


def test_times_noise_multiplies_the_scale():
    values = draw_prior(priors.Normal(sigma=3, times_noise=True), sigma="half_normal")
    assert matches_distribution(values["coef"][:, 0] / values["sigma"], stats.norm(0, 3).cdf)


def test_r2d2_allocates_the_variance_that_its_r2_implies():
    values = draw_prior("r2d2", "y ~ a + b + c")
    explained = (values["coef"][:, 1:] ** 2 @ DATA[[*"abc"]].var(ddof=0).to_numpy()) / 2**2
    ratio = explained * (1 - values["slopes_r2"]) / values["slopes_r2"]
    assert matches_distribution(values["slopes_r2"], "uniform")
    assert abs(ratio.mean() - 1) < 4 * stats.sem(ratio)


def test_the_horseshoe_takes_its_global_scale_from_the_expected_count():
    prior = resolve_prior(priors.Horseshoe(expected_nonzero=1), "y ~ a + b + c")[0].mean.blocks[1].prior
    columns = np.column_stack([np.ones(30), DATA[[*"abc"]]])
    noise = np.sqrt(np.linalg.lstsq(columns, DATA.y)[1][0] / 26)
    expected = 1 / (3 - 1) * noise / np.sqrt(30) / columns[:, 1:].std(axis=0)
    np.testing.assert_allclose(np.multiply(prior.unit, prior.global_scale), expected)


@pytest.mark.parametrize("lkj_shape", [1, 3])
def test_every_lkj_correlation_has_its_beta_marginal(lkj_shape):
    values = draw_prior(
        "normal", "y ~ a + (a + b + c | g)", group_priors={"cor(g)": priors.LKJ(eta=lkj_shape)}, n=600
    )
    marginal = stats.beta(lkj_shape + 1, lkj_shape + 1, loc=-1, scale=2)
    assert values["g_cor"].shape == (600, 6)
    assert all(matches_distribution(column, marginal.cdf) for column in values["g_cor"].T)


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("mixture", "needs 2 to 16 `components`"),
        ({"kind": "mixture", "components": COMPONENTS, "weights": [1, 1]}, "adding up to 1"),
        ({"kind": "mixture", "components": ["normal", "horseshoe"]}, "horseshoe"),
        ({"kind": "normal", "sigma": 1, "tau": 1}, "not both"),
        ({"kind": "normal", "sigma": [1, 2, 3]}, "3 numbers for 2 coefficients"),
        ({"kind": "normal", "sigma": "half_flat"}, "needs a proper prior"),
        ({"kind": "normal", "shared": False}, "only where `sigma` is a prior"),
        ({"kind": "laplace", "sigma": 1}, "Unknown field 'sigma'"),
        ({"kind": "mv_normal", "cov": np.eye(3)}, "for 3 coefficients, not 2"),
        ({"kind": "spike_slab", "spike": 2, "slab": 1}, "narrower"),
        ({"kind": "horseshoe", "expected_nonzero": 2}, "below its 2 coefficients"),
        ("beta", "Unknown prior for coefficients"),
        ("flat", "improper"),
    ],
)
def test_invalid_prior_is_refused(specification, message):
    with pytest.raises(br.InputError, match=message):
        draw_prior(specification, n=1)
