"""Bridge sampling: its numerical parts, and its estimates against simple Monte Carlo over the prior."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal, special, stats

import bayesreg as br
from bayesreg.analysis.evidence.bridge import solve_bridge
from bayesreg.analysis.evidence.copula import fit_copula
from bayesreg.analysis.evidence.elimination import factorise_precision
from bayesreg.graph.centred import CentredDensity
from tests.factories import DRAW_COUNT, build_fit, list_likelihood_cases

PRIOR_DRAW_COUNT, ROW_COUNT = 200_000, 6
X = np.linspace(-1, 1, ROW_COUNT)
GROUP, OTHER_GROUP = np.arange(ROW_COUNT) % 3, np.arange(ROW_COUNT) // 3
DATA = pd.DataFrame({"x": X, "g": GROUP, "h": OTHER_GROUP, "t": np.arange(ROW_COUNT), "n": 20})
DATA = DATA.assign(u=X**2, y=[-0.9, 0.3, -0.2, 0.1, 1.4, 0.6])
UNIT_NOISE = br.likelihoods.Normal(sigma=1)
NORMAL, HALF_NORMAL = br.priors.Normal(mu=0, sigma=1), br.priors.HalfNormal(sigma=1)


def test_standard_errors_are_calibrated_under_autocorrelation():
    rng, proposal, errors = np.random.default_rng(0), stats.norm(0.5, 1.3), []
    for _ in range(300):
        chains = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(4, 550)))[:, 50:]  # standard Normal AR(1)
        samples = chains, proposal.rvs(1000, random_state=rng)
        estimate, mcse = solve_bridge(*(-(x**2) / 2 - proposal.logpdf(x) for x in samples))
        errors.append((estimate - np.log(2 * np.pi) / 2) / mcse)
    assert abs(np.mean(errors)) < 4 / np.sqrt(300)
    assert abs(np.std(errors) - 1) < 4 / np.sqrt(2 * 300)


def test_samples_without_overlap_have_a_large_error():
    rng = np.random.default_rng(0)
    assert solve_bridge(rng.normal(200, 20, (4, 500)), rng.normal(-200, 20, 2000))[1] > 0.5
    assert solve_bridge(rng.normal(size=(4, 500)), np.full(2000, -np.inf))[1] == np.inf


def test_copula_density_is_that_of_its_draws():
    rng, reference = np.random.default_rng(0), stats.multivariate_normal([1.5, 1.5, 0], [0.1, 0.3, 0.5])
    skewed = rng.gamma(3, 0.5, size=2000)
    copula = fit_copula(np.c_[skewed, skewed + rng.normal(size=2000), rng.normal(size=2000)], np.arange(2))
    assert list(copula.knots) == [0, 1]
    points = copula.draw_points(100_000, rng)
    ratios = np.exp(reference.logpdf(points) - copula.compute_log_density(points))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.03


@given(st.integers(0, 4), st.integers(1, 3), st.integers(0, 4), st.integers(0, 100))
def test_block_elimination_equals_dense_algebra(level_count, column_count, dense_count, seed):
    rng, split = np.random.default_rng(seed), level_count * column_count
    size = split + dense_count
    factor = np.tril(rng.uniform(-0.5, 0.5, (size, size)), -1) + np.diag(rng.uniform(1, 2, size))
    factor[:split, :split] *= np.kron(np.eye(level_count), np.ones((column_count, column_count)))
    precision, (linear, values) = factor @ factor.T, rng.normal(size=(2, size))
    levels = np.arange(split).reshape(level_count, column_count, 1)
    parts = precision[levels, levels.mT], precision[:split, split:], precision[split:, split:], linear
    whitening = factorise_precision(*(part[None] for part in parts))
    expected = factor.T @ values - linalg.solve_triangular(factor, linear, lower=True)
    np.testing.assert_allclose(whitening.whiten_values(values[None])[0], expected, atol=1e-8)
    np.testing.assert_allclose(whitening.restore_values(expected[None])[0], values, atol=1e-8)
    np.testing.assert_allclose(
        whitening.compute_log_determinant(), np.log(factor.diagonal()).sum(), atol=1e-8
    )


def assert_matches_prior_average(formula, data, prior_draws, log_likelihood, **fields):
    """Compare with the prior mean of the likelihood (draws, rows). Resampling gives the posterior draws."""
    weights = np.exp(log_likelihood.sum(axis=1))
    chosen = np.random.default_rng(1).choice(len(weights), DRAW_COUNT, p=weights / weights.sum())
    fit = build_fit(formula, data, {name: x[chosen] for name, x in prior_draws.items()}, **fields)
    is_recovered = CentredDensity(fit.resolved, fit.design).convert_draws(fit.pooled, {}) is not None
    assert is_recovered != isinstance(fields.get("prior"), br.priors.Horseshoe)  # else it is sampled again
    evidence = fit.estimate_evidence()
    error = np.hypot(evidence.mcse, stats.sem(weights) / weights.mean())
    assert abs(evidence.log_evidence - np.log(weights.mean())) < 4 * error < 0.06


def draw_normal(rng, *shape):
    return rng.normal(size=(PRIOR_DRAW_COUNT, *shape))


@pytest.mark.parametrize("kind", list_likelihood_cases())
def test_every_likelihood_has_its_normalising_constant(kind):
    fields, parameters, distribution = list_likelihood_cases()[kind]
    fields |= {"sandwich": False} if kind == "asymmetric_laplace" else {}
    data = DATA.assign(y=distribution(0.3 * X).rvs(random_state=1))
    coef = stats.laplace.rvs(0, 0.2, (PRIOR_DRAW_COUNT // 4, 1), random_state=0)
    model = {"likelihood": {"kind": kind, **fields, **parameters}, "prior": br.priors.Laplace(b=0.2)}
    rows = distribution(coef * X)
    log_likelihood = rows.logpmf(data.y) if data.y.dtype.kind == "i" else rows.logpdf(data.y)
    assert_matches_prior_average("y ~ 0 + x", data, {"coef": coef}, log_likelihood, **model)


def test_correlated_and_crossed_group_terms():
    rng = np.random.default_rng(0)
    sds, other_sd = abs(draw_normal(rng, 3)), abs(draw_normal(rng, 1))
    # A Wishart matrix with size + 2 eta - 1 degrees of freedom has LKJ correlations.
    root = draw_normal(rng, 3, 3 + 2 * 2 - 1)
    root /= np.linalg.norm(root, axis=-1, keepdims=True)
    effects = draw_normal(rng, 3, root.shape[-1]) @ root.mT * sds[:, None]
    other_effects = draw_normal(rng, 2) * other_sd
    mean = np.vecdot(effects[:, GROUP], np.c_[X**0, X, X**2]) + other_effects[:, OTHER_GROUP]
    draws = {"g_sd": sds, "g_cor": (root @ root.mT)[:, *np.triu_indices(3, 1)], "g_effect": effects}
    draws |= {"h_sd": other_sd, "h_effect": other_effects[..., None]}
    fields = {"likelihood": UNIT_NOISE, "group_priors": {"g": HALF_NORMAL, "h": HALF_NORMAL}}
    formula = "y ~ 0 + (x + u | g) + (1 | h)"
    assert_matches_prior_average(formula, DATA, draws, stats.norm.logpdf(DATA.y, mean), **fields)


def test_parameter_formula_with_a_group_term():
    rng = np.random.default_rng(0)
    coef, sigma_coef, sd = draw_normal(rng, 1), draw_normal(rng, 1), abs(draw_normal(rng, 1))
    effects = draw_normal(rng, 2) * sd
    draws = {"coef": coef, "sigma_coef": sigma_coef, "sigma_h_sd": sd, "sigma_h_effect": effects[..., None]}
    log_likelihood = stats.norm.logpdf(DATA.y, coef * X, np.exp(sigma_coef + effects[:, OTHER_GROUP]))
    fields = {
        "likelihood": br.likelihoods.Normal(sigma="~ 1 + (1 | h)"),
        "term_priors": {"x": NORMAL, "sigma[Intercept]": NORMAL},
        "group_priors": {"sigma[h]": HALF_NORMAL},
    }
    assert_matches_prior_average("y ~ 0 + x", DATA, draws, log_likelihood, **fields)


def test_learned_autocorrelation_that_links_the_groups():
    rng = np.random.default_rng(0)
    rho, effects = rng.uniform(-1, 1, (PRIOR_DRAW_COUNT, 1)), draw_normal(rng, 3) * 0.5
    residuals = DATA.y.to_numpy() - effects[:, GROUP]
    first = stats.norm.logpdf(residuals[:, :1], 0, (1 - rho**2) ** -0.5)
    log_likelihood = np.c_[first, stats.norm.logpdf(residuals[:, 1:], rho * residuals[:, :-1])]
    fields = {"likelihood": UNIT_NOISE, "noise": br.noise.AR1(time="t"), "group_priors": {"g": 0.5}}
    draws = {"rho": rho[:, 0], "g_effect": effects[..., None]}
    assert_matches_prior_average("y ~ 0 + (1 | g)", DATA, draws, log_likelihood, **fields)


@pytest.mark.parametrize("kind", ["ard", "horseshoe"])
def test_local_scales_under_a_link(kind):
    rng, data = np.random.default_rng(0), DATA.assign(y=[0, 0, 1, 0, 1, 1])
    scales = abs(rng.standard_cauchy((PRIOR_DRAW_COUNT, 2)))
    prior, draws = br.priors.ARD(sigma=br.priors.HalfCauchy(beta=1)), {"slopes_scale": scales}
    if kind == "horseshoe":  # its local scales are not stored, so the model is sampled
        global_scale, slab = (
            abs(rng.standard_cauchy(PRIOR_DRAW_COUNT)),
            8 / rng.gamma(2, size=PRIOR_DRAW_COUNT),
        )
        scales = ((scales * global_scale[:, None]) ** -2 + 1 / slab[:, None]) ** -0.5
        prior = br.priors.Horseshoe(global_scale=1, slab_scale=2)
        draws = {"slopes_global_scale": global_scale, "slopes_slab_variance": slab}
    draws["coef"] = draw_normal(rng, 2) * scales
    log_likelihood = special.log_expit(draws["coef"] @ [X, X**2] * (2 * data.y.to_numpy() - 1))
    assert_matches_prior_average(
        "y ~ 0 + x + u", data, draws, log_likelihood, prior=prior, likelihood="bernoulli"
    )


def test_proposals_outside_the_domain_of_the_link_have_no_density():
    data = DATA.assign(y=[0, 0, 1, 0, 0, 0])
    rate = draw_normal(np.random.default_rng(0), 1)
    log_likelihood = np.where(rate > 0, stats.poisson.logpmf(data.y, abs(rate)), -np.inf)
    fields = {"likelihood": br.likelihoods.Poisson(link="identity"), "intercept_prior": NORMAL}
    assert_matches_prior_average("y ~ 1", data, {"coef": rate}, log_likelihood, **fields)
