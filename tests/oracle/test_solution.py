"""The closed forms against dense algebra and brute-force integration, from matrices written out here."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors

SEEDS = st.integers(0, 10_000)


def simulate_data(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return rng, X, X @ rng.normal(size=p) + rng.normal(size=n)


def solve_dense(X, y, mean, prior_cov, noise_cov):
    """Return the textbook posterior and evidence. Covariances may be stacked along leading axes."""
    total = X @ prior_cov @ X.T + noise_cov
    gain, residual = np.linalg.solve(total, X @ prior_cov).mT, y - X @ mean
    squares = np.linalg.solve(total, residual) @ residual
    evidence = -(squares + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
    return mean + gain @ residual, prior_cov - gain @ X @ prior_cov, evidence


def combine_components(means, covariances, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ means
    between = (means - mean).T * weights @ (means - mean)
    return mean, np.tensordot(weights, covariances, 1) + between, weights


def assert_moments(exact, mean, cov, tolerance):
    sds = np.sqrt(np.diag(cov))
    assert_allclose(exact.mean / sds, mean / sds, atol=tolerance, rtol=0)
    assert_allclose(exact.cov / np.outer(sds, sds), cov / np.outer(sds, sds), atol=tolerance, rtol=0)


def build_legendre_rule(low, high, count):
    """Return the values and log weights of Gauss-Legendre quadrature in the logarithm of a scale."""
    nodes, weights = special.roots_legendre(count)
    logs = low + (high - low) * (nodes + 1) / 2
    return np.exp(logs), np.log(weights * (high - low) / 2) + logs


@given(SEEDS, st.integers(1, 12), st.integers(1, 8))
def test_known_noise_under_a_full_covariance(seed, n, p):
    rng, X, y = simulate_data(seed, n, p)
    factor, mu, sigma = rng.normal(size=(p, p + 2)), rng.normal(size=p), rng.lognormal()
    exact = br.exact(
        "y ~ 0 + X",
        {"X": X, "y": y},
        prior=priors.MvNormal(mu=mu, cov=factor @ factor.T),
        likelihood=likelihoods.Normal(sigma=sigma),
    )
    mean, cov, evidence = solve_dense(X, y, mu, factor @ factor.T, sigma**2 * np.eye(n))
    assert_moments(exact, mean, cov, 1e-9)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-9)


@given(SEEDS, st.lists(st.booleans(), min_size=1, max_size=5))
def test_any_mix_of_flat_and_normal_priors(seed, flat):
    rng, X, y = simulate_data(seed, 9, len(flat))
    mu, sds = rng.normal(size=len(flat)), rng.lognormal(size=len(flat))
    by_term = {
        f"X[{k}]": "flat" if flat[k] else priors.Normal(mu=mu[k], sigma=sds[k]) for k in range(len(flat))
    }
    exact = br.exact("y ~ 0 + X", {"X": X, "y": y}, term_priors=by_term, likelihood=likelihoods.Normal(tau=4))
    precision = np.where(flat, 0, sds**-2)
    cov = np.linalg.inv(4 * X.T @ X + np.diag(precision))
    assert_moments(exact, cov @ (4 * X.T @ y + precision * mu), cov, 1e-9)


@given(SEEDS, st.integers(1, 30), st.integers(1, 6), st.floats(0.6, 5))
def test_normal_inverse_gamma_has_student_t_marginals(seed, n, p, shape):
    _, X, y = simulate_data(seed, n, p)
    exact = br.exact(
        "y ~ 0 + X",
        {"X": X, "y": y},
        prior=priors.Normal(mu=0.5, sigma=2, times_noise=True),
        likelihood=likelihoods.Normal(tau=priors.Gamma(alpha=shape, beta=1.5)),
    )
    mu, shape_matrix = np.full(p, 0.5), np.eye(n) + 4 * X @ X.T
    mean, unit_cov, _ = solve_dense(X, y, mu, 4 * np.eye(p), np.eye(n))
    a, b = shape + n / 2, 1.5 + (y - X @ mu) @ np.linalg.solve(shape_matrix, y - X @ mu) / 2
    assert_moments(exact, mean, unit_cov * b / (a - 1), 1e-7)
    summary, coef = exact.summary(0.9), stats.t(2 * a, mean, np.sqrt(np.diag(unit_cov) * b / a))
    assert_allclose(coef.cdf(summary[["hdi_low", "hdi_high"]].T.iloc[:, :p]).T, [[0.05, 0.95]] * p, atol=1e-9)
    tau, ends = stats.gamma(a, scale=1 / b), summary.loc["tau", ["hdi_low", "hdi_high"]].to_numpy()
    assert_allclose(summary.loc["tau", ["mean", "sd"]], [tau.mean(), tau.std()], rtol=1e-9)
    assert np.diff(tau.cdf(ends)) == pytest.approx(0.9, abs=1e-7)
    assert tau.pdf(ends[0]) == pytest.approx(tau.pdf(ends[1]), rel=1e-4) or ends[0] < 1e-6
    assert exact.probability("sigma", high=1.2) == pytest.approx(tau.sf(1.2**-2), abs=1e-7)
    evidence = stats.multivariate_t(X @ mu, shape_matrix * 1.5 / shape, df=2 * shape).logpdf(y)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-9)
    new = stats.t(2 * a, X[0] @ mean, np.sqrt((1 + X[0] @ unit_cov @ X[0]) * b / a))
    row = exact.predict({"X": X[:1]}).iloc[0]
    assert_allclose(new.cdf(row[["pred_low", "pred_high"]]), [0.03, 0.97], atol=1e-9)
    assert row["pred_sd"] == pytest.approx(new.std(), rel=1e-7)


@pytest.mark.parametrize(("n", "p"), [(1, 1), (3, 6), (25, 3)])
@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (priors.HalfNormal(sigma=2), stats.halfnorm(scale=2)),
        (priors.HalfStudentT(nu=3, sigma=2), stats.t(3, scale=2)),
        (priors.Exponential(lam=2), stats.expon(scale=0.5)),
        (priors.InverseGamma(alpha=3, beta=2), stats.invgamma(3, scale=2)),
        (priors.LogNormal(mu=-1, sigma=0.7), stats.lognorm(0.7, scale=np.exp(-1))),
    ],
)
def test_any_prior_on_sigma(prior, density, n, p):
    _, X, y = simulate_data(n, n, p)
    normal = priors.Normal(mu=0.3, sigma=1.5)
    exact = br.exact("y ~ 0 + X", {"X": X, "y": y}, prior=normal, likelihood=likelihoods.Normal(sigma=prior))
    sigmas, log_weights = build_legendre_rule(-25 if n <= p else -5, 15, 900)
    noise = sigmas[:, None, None] ** 2 * np.eye(n)
    means, covariances, evidences = solve_dense(X, y, np.full(p, 0.3), 1.5**2 * np.eye(p), noise)
    mean, cov, weights = combine_components(
        means, covariances, evidences + log_weights + density.logpdf(sigmas)
    )
    assert_moments(exact, mean, cov, 1e-7)
    moments = [weights @ sigmas, np.sqrt(weights @ (sigmas - weights @ sigmas) ** 2)]
    assert_allclose(exact.summary().loc["sigma", ["mean", "sd"]], moments, rtol=1e-7)


@pytest.mark.parametrize("times_noise", [False, True])
@pytest.mark.parametrize(("n", "p"), [(12, 3), (5, 8)])
def test_a_learned_scale(n, p, times_noise):
    _, X, y = simulate_data(2, n, p)
    exact = br.exact(
        "y ~ 0 + X",
        {"X": X, "y": y},
        prior=priors.Normal(mu=0, sigma=priors.HalfNormal(sigma=1), times_noise=times_noise),
        likelihood=likelihoods.Normal(sigma=priors.InverseGamma(alpha=4, beta=3)),
    )
    (sigmas, by_sigma), (scales, by_scale) = (
        build_legendre_rule(-3.5, 5, 90),
        build_legendre_rule(-20, 2.5, 220),
    )
    log_weights = np.add.outer(
        by_sigma + stats.invgamma(4, scale=3).logpdf(sigmas), by_scale + stats.halfnorm.logpdf(scales)
    ).ravel()
    sigmas, scales = (grid.ravel() for grid in np.meshgrid(sigmas, scales, indexing="ij"))
    prior_cov = (scales * sigmas**times_noise)[:, None, None] ** 2 * np.eye(p)
    means, covariances, evidences = solve_dense(
        X, y, np.zeros(p), prior_cov, sigmas[:, None, None] ** 2 * np.eye(n)
    )
    mean, cov, weights = combine_components(means, covariances, evidences + log_weights)
    assert_moments(exact, mean, cov, 1e-6)
    learned = exact.summary().loc[["sigma", "prior_scale(slopes)"], "mean"]
    assert_allclose(learned, [weights @ sigmas, weights @ scales], rtol=1e-6)
    assert exact.log_evidence == pytest.approx(special.logsumexp(evidences + log_weights), abs=1e-6)


@pytest.mark.parametrize("weights", [(0.2, 0.5, 0.3), None])
def test_a_mixture_is_enumerated(weights):
    _, X, y = simulate_data(4, 7, 3)
    X[:, 1] = X[:, 0]
    centres, sds, concentration = np.array([-2, 0, 1.0]), np.array([0.3, 0.01, 1.0]), np.array([1, 2, 0.5])
    parts = [priors.Normal(mu=mu, sigma=sd) for mu, sd in zip(centres, sds, strict=True)]
    exact = br.exact(
        "y ~ 0 + X",
        {"X": X, "y": y},
        prior=priors.Mixture(components=parts, weights=weights, concentration=concentration),
        likelihood=likelihoods.Normal(sigma=priors.HalfNormal(sigma=2)),
    )
    (sigmas, log_weights), labellings = (
        build_legendre_rule(-4, 3, 120),
        np.array(list(product(range(3), repeat=3))),
    )
    counts = (labellings[..., None] == np.arange(3)).sum(axis=1)
    if weights:
        label_prior = counts @ np.log(weights)
    else:
        label_prior = stats.dirichlet_multinomial.logpmf(counts, concentration, 3) - np.log(
            6 / special.factorial(counts).prod(axis=1)
        )
    noise = sigmas[:, None, None] ** 2 * np.eye(7)
    solutions = [
        solve_dense(X, y, centres[labels], np.diag(sds[labels] ** 2), noise) for labels in labellings
    ]
    means, covariances, evidences = map(np.concatenate, zip(*solutions, strict=True))
    evidences += np.add.outer(label_prior, log_weights + stats.halfnorm(scale=2).logpdf(sigmas)).ravel()
    mean, cov, probabilities = combine_components(means, covariances, evidences)
    assert_moments(exact, mean, cov, 1e-8)
    assert exact.log_evidence == pytest.approx(special.logsumexp(evidences), abs=1e-8)
    labelling_mass = probabilities.reshape(27, -1).sum(axis=1)
    assert_allclose(
        exact.modes().components, [np.bincount(k, labelling_mass) for k in labellings.T], atol=1e-9
    )
    assert_allclose(exact.modes(3).labellings, np.sort(labelling_mass)[::-1][:3], atol=1e-9)
    if not weights:
        posterior = stats.beta(concentration[2] + counts[:, 2], 6.5 - concentration[2] - counts[:, 2])
        name = "prior_weights(slopes)[component 2]"
        assert exact.summary().loc[name, "mean"] == pytest.approx(labelling_mass @ posterior.mean(), rel=1e-8)
        assert exact.probability(name, high=0.2) == pytest.approx(
            labelling_mass @ posterior.cdf(0.2), abs=1e-7
        )


def test_4096_labellings_with_unknown_sigma_and_the_limit():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(40, 15)))[0]
    y = X[:, :3] @ [6, 3, 2] + rng.normal(size=40)
    model = br.Model(
        "y ~ 0 + X",
        prior=priors.SpikeSlab(spike=0.01, slab=4, inclusion=0.3),
        likelihood=likelihoods.Normal(sigma=priors.HalfNormal(sigma=3)),
    )
    # With orthonormal columns, the labels are independent given sigma.
    (sigmas, log_weights), projection = build_legendre_rule(-2, 2, 100), y @ X[:, :12]
    spike, slab = (
        w * stats.norm.pdf(projection, 0, np.hypot(s, sigmas[:, None])) for w, s in ((0.7, 0.01), (0.3, 4))
    )
    rest = -28 * np.log(sigmas) - (y @ y - projection @ projection) / 2 / sigmas**2 - sigmas**2 / 18
    expected = special.softmax(log_weights + rest + np.log(spike + slab).sum(axis=1)) @ (
        slab / (spike + slab)
    )
    assert_allclose(br.exact(model, {"X": X[:, :12], "y": y}).inclusion, expected, atol=1e-6)
    with pytest.raises(br.NoClosedFormError, match="16,384 labellings"):
        br.exact(model, {"X": X, "y": y})


def test_both_modes_of_sigma_are_found_where_the_prior_and_the_data_conflict():
    y = 1e4 + np.random.default_rng(0).normal(size=30)
    sigmas, log_weights = build_legendre_rule(-2, 16, 3000)
    for prior_sd in (450, 455, 460):
        exact = br.exact(
            "y ~ 1",
            {"y": y},
            intercept_prior=priors.Normal(mu=0, sigma=prior_sd),
            likelihood=likelihoods.Normal(sigma=priors.LogNormal(mu=5, sigma=4)),
        )
        density = stats.norm.logpdf(y.mean(), 0, np.hypot(prior_sd, sigmas / 30**0.5)) - 29 * np.log(sigmas)
        density += stats.lognorm(4, scale=np.exp(5)).logpdf(sigmas) - 15 * y.var() / sigmas**2
        weights = special.softmax(density + log_weights)
        assert exact.probability("sigma", low=100) == pytest.approx(weights[sigmas > 100].sum(), rel=1e-6)
        assert exact.summary().loc["sigma", "mean"] == pytest.approx(weights @ sigmas, rel=1e-6)


@pytest.mark.parametrize("n", [4, 5, 5.2, 6, 1e3, 1e8])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_flat_priors_at_any_size_and_unit_and_moments_that_do_not_exist(n, unit):
    x, y = np.arange(4.0), np.array([0.3, 1.1, 1.7, 3.4]) * unit
    flat = {"prior": "flat", "intercept_prior": "flat", "likelihood": likelihoods.Normal(sigma="half_flat")}
    exact = br.exact(
        "y ~ x",
        {"x": x, "y": y, "w": np.full(4, n / 4)},
        weights={"column": "w", "kind": "frequency"},
        **flat,
    )
    line = stats.linregress(x, y)
    squares, degrees = n / 4 * np.sum((y - line.intercept - line.slope * x) ** 2), n - 3
    slope = stats.t(degrees, line.slope, np.sqrt(squares / degrees / (n * x.var())))
    row, sigma = exact.summary().loc["x"], exact.summary().loc["sigma"]
    assert_allclose(slope.cdf(row[["hdi_low", "hdi_high"]]), [0.03, 0.97], atol=1e-7)
    assert_allclose(row["mean"], line.slope if degrees > 1 else np.nan, rtol=1e-9)
    assert_allclose(
        [row["sd"], exact.cov.loc["x", "x"] ** 0.5], slope.std() if degrees > 2 else np.inf, rtol=1e-6
    )
    assert np.isnan(exact.cov.loc["x", "Intercept"]) == (degrees <= 2)
    expected = np.sqrt(squares / 2) / special.poch((degrees - 1) / 2, 0.5) if degrees > 1 else np.inf
    assert sigma["mean"] == pytest.approx(expected, rel=1e-7)
    assert np.isinf(sigma["sd"]) == (degrees <= 2)


def test_a_heavy_tailed_scale_leaves_only_the_unidentified_direction_without_a_variance():
    x = np.arange(8.0)
    prior = priors.Normal(mu=0, sigma=priors.HalfCauchy(beta=1))
    exact = br.exact("y ~ a + b", {"a": x, "b": x, "y": 2 * x + (-1) ** x}, prior=prior)
    assert np.isinf(exact.summary().loc[["a", "b"], "sd"]).all()
    assert_allclose(np.isfinite(exact.predict({"a": [1, 1], "b": [1, 0]})["sd"]), [True, False])


def test_a_scale_with_most_of_its_mass_near_zero():
    prior = priors.Normal(mu=0, sigma=priors.Gamma(alpha=0.01, beta=0.01))
    exact = br.exact("y ~ 0 + x", {"x": [0.0, 0.0, 0.0], "y": [1.0, -2.0, 0.5]}, prior=prior)
    scale = stats.gamma(0.01, scale=100)  # the column is zero, so this is the posterior too
    for high in (1e-30, 1e-3, 1.0):
        assert exact.probability("prior_scale(slopes)", high=high) == pytest.approx(scale.cdf(high), rel=1e-6)
    assert exact.summary().loc["x", "sd"] == pytest.approx(scale.moment(2) ** 0.5, rel=1e-6)


@pytest.mark.parametrize("sd", [None, 1e-3])
def test_a_raw_polynomial_of_degree_ten(sd):
    x = np.linspace(0, 60, 41)
    y, X = np.sin(x / 9) + 0.01 * (-1) ** np.arange(41), np.vander(x, 11, increasing=True)
    prior = priors.Normal(mu=0, sigma=sd) if sd else "flat"
    exact = br.exact("y ~ 0 + X", {"X": X, "y": y}, prior=prior, likelihood=likelihoods.Normal(sigma=1))
    rows, identity = (
        np.frompyfunc(Fraction, 1, 1)(np.column_stack([X, y])),
        np.eye(11, dtype=int).astype(object),
    )
    system = np.hstack([rows[:, :11].T @ rows, identity])
    system[:, :11] += identity * (Fraction(sd) ** -2 if sd else 0)
    for k in range(11):  # Gauss-Jordan, in exact arithmetic
        system[k] /= system[k, k]
        system -= np.outer(system[:, k] - identity[k], system[k])
    mean, cov = system[:, 11].astype(float), system[:, 12:].astype(float)
    assert_allclose(exact.mean, mean, rtol=1e-6)
    assert_moments(exact, mean, cov, 1e-8)
    if sd is None:
        unknown = br.exact("y ~ 0 + X", {"X": X, "y": y}, prior=prior)
        assert_moments(unknown, mean, cov * unknown.predict()["noise_var"].iloc[0], 1e-6)


def test_duplicate_columns_under_a_prior_far_wider_than_the_noise():
    x = np.random.default_rng(0).normal(1000, 1, 50)
    data = {"a": x, "b": x, "y": 2 * x + 1e-6 * (-1) ** np.arange(50)}
    noise = likelihoods.Normal(sigma=priors.HalfNormal(sigma=1))
    duplicated, single = (
        br.exact(formula, data, prior=priors.Normal(mu=0, sigma=sd), likelihood=noise)
        for formula, sd in (("y ~ 0 + a + b", 1e9), ("y ~ 0 + a", 1e9 * 2**0.5))
    )
    assert duplicated.log_evidence == pytest.approx(single.log_evidence, abs=1e-4)
    assert_allclose(duplicated.summary()["sd"][:2], 1e9 / 2**0.5)
