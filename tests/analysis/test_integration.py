"""Scores of rows whose group effects must be integrated out, against linear algebra and quadrature."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.special import logsumexp

import bayesreg as br
from bayesreg.analysis.adequacy import compute_pit
from bayesreg.analysis.held_out import score_held_out
from tests.factories import DRAW_COUNT, build_ar1_covariance, build_fit, list_likelihood_cases

ROW_COUNT = 24
FLAT = {"prior": "flat", "intercept_prior": "flat"}
SLOPE_COVARIANCE = np.array([[1.0, 0.25], [0.25, 0.25]])
DESIGNS = {
    "singletons": "(1 | row)",
    "slopes": "(x | pair)",
    "nested": "(1 | row) + (1 | site)",
    "unbalanced": "(1 | mixed)",
}


class GaussianModel:
    """A mixed model with known variances, as a linear model in the intercept and all group effects."""

    def __init__(self, design, noise_covariance=None, weights=1.0, sigma=0.1, **fields):
        rng, row = np.random.default_rng(0), np.arange(ROW_COUNT)
        columns = {"row": row, "pair": row // 2, "site": row % 3, "mixed": np.minimum(row, 10), "w": weights}
        data = pd.DataFrame(columns).assign(x=rng.normal(size=ROW_COUNT))
        terms, sds = DESIGNS[design], {"sd(x | pair)": 0.5} if design == "slopes" else {}
        matrices, covariances = {"coef": np.ones((ROW_COUNT, 1, 1))}, []
        for name in (name for name in columns if f"| {name})" in terms):
            varying = np.c_[np.ones(ROW_COUNT), data.x][:, : 2 if name == "pair" else 1]
            matrices[f"{name}_effect"] = pd.get_dummies(data[name]).values[:, :, None] * varying[:, None]
            covariances += [SLOPE_COVARIANCE if name == "pair" else [[1.0]]] * data[name].nunique()
            sds[name] = 1.0
        self.matrix = np.hstack([matrix.reshape(ROW_COUNT, -1) for matrix in matrices.values()])
        self.prior_precision = linalg.block_diag(0, np.linalg.inv(linalg.block_diag(*covariances)))
        self.noise = sigma**2 * (np.eye(ROW_COUNT) if noise_covariance is None else noise_covariance)
        self.y = self.matrix @ rng.normal(0, 0.7, self.matrix.shape[1]) + sigma * rng.normal(size=ROW_COUNT)
        self.cholesky = np.linalg.cholesky(self.noise)
        self._shapes = {name: matrix.shape[1:] for name, matrix in matrices.items()} | {"coef": (1,)}
        self._arguments = f"y ~ 1 + {terms}", data.assign(y=self.y)
        self._values = {"pair_cor": 0.5} if design == "slopes" else {}
        self._fields = {
            "likelihood": {"kind": "normal", "sigma": sigma},
            "group_priors": sds,
            **FLAT,
            **fields,
        }

    def compute_posterior(self, weights):
        """Return the mean and covariance given the whitened rows under `weights`, and those rows."""
        matrix, y = (np.linalg.solve(self.cholesky, values) for values in (self.matrix, self.y))
        covariance = np.linalg.inv(self.prior_precision + matrix.T * weights @ matrix)
        return covariance @ (matrix.T * weights @ y), covariance, matrix, y

    def predict_row(self, row, weights):
        """Return the predictive distribution of a row given earlier residuals and the posterior."""
        mean, covariance, matrix, y = self.compute_posterior(weights)
        scale, vector = self.cholesky[row, row], matrix[row]
        location = self.y[row] - scale * (y[row] - vector @ mean)
        return stats.norm(location, scale * np.sqrt(1 + vector @ covariance @ vector))

    def build_fit(self, weights=1.0, /, **fields):
        draws = np.random.default_rng(1).multivariate_normal(*self.compute_posterior(weights)[:2], DRAW_COUNT)
        parts = np.hsplit(draws, np.cumsum([np.prod(shape) for shape in self._shapes.values()])[:-1])
        values = {
            name: part.reshape(DRAW_COUNT, *shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
        return build_fit(*self._arguments, values | self._values, **self._fields | fields)


def assert_matches_predictions(fit, predictions, y):
    loo, residuals = fit.loo(max_refits=0), fit.residuals()
    tolerance = 6 / np.sqrt(DRAW_COUNT)  # four errors of an average of relative sd 1.5
    np.testing.assert_allclose(
        loo.elpd_i, list(map(lambda p, value: p.logpdf(value), predictions, y, strict=True)), atol=tolerance
    )
    expected = [
        (value - prediction.mean()) / prediction.std()
        for prediction, value in zip(predictions, y, strict=True)
    ]
    np.testing.assert_allclose(residuals.standardised, expected, atol=1.5 * tolerance)
    ranks = compute_pit(fit, fit.design, np.arange(len(y)), seed=1)
    np.testing.assert_allclose(ranks, stats.norm.cdf(expected), atol=tolerance / 2)


@pytest.mark.parametrize("design", DESIGNS)
def test_gaussian_loo_is_exact(design):
    model = GaussianModel(design)
    fit = model.build_fit()
    assert_matches_predictions(
        fit, [model.predict_row(row, others) for row, others in enumerate(1 - np.eye(ROW_COUNT))], model.y
    )
    exported = arviz_stats.loo(fit.to_idata(log_likelihood=True))
    np.testing.assert_allclose([exported.elpd, exported.se], [fit.loo().elpd, fit.loo().se], rtol=1e-6)


@pytest.mark.parametrize(
    ("design", "sigma", "series"), [("singletons", 0.7, None), ("unbalanced", 0.1, "mixed")]
)
def test_forecast_scores_under_ar1_noise_are_exact(design, sigma, series):
    row = np.arange(ROW_COUNT)
    noise = {"kind": "ar1", "time": "row", "rho": 0.5, "series": series}
    model = GaussianModel(
        design, build_ar1_covariance(row, np.minimum(row, 10 if series else 0), 0.5), sigma=sigma, noise=noise
    )
    expected = [
        model.predict_row(row, others).logpdf(model.y[row])
        for row, others in enumerate(1 - np.eye(ROW_COUNT))
    ]
    np.testing.assert_allclose(
        model.build_fit().loo(max_refits=0).select_conditioning("earlier").elpd_i,
        expected,
        atol=6 / np.sqrt(DRAW_COUNT),
    )


@pytest.mark.parametrize("kind", ["ar1", "covariance"])
@pytest.mark.parametrize("design", ["singletons", "slopes"])
def test_loo_under_correlated_noise_is_exact(design, kind):
    row = np.arange(ROW_COUNT)
    matrix = build_ar1_covariance(row, 0 * row, 0.6)
    noise = {"kind": kind} | ({"time": "row", "rho": 0.6} if kind == "ar1" else {"matrix": matrix})
    model = GaussianModel(design, matrix, noise=noise)
    prior_covariance = np.linalg.inv(
        model.prior_precision + np.diag(np.eye(len(model.prior_precision))[0]) / 1e6
    )
    precision = np.linalg.inv(model.noise + model.matrix @ prior_covariance @ model.matrix.T)
    means = model.y - precision @ model.y / np.diag(precision)
    predictions = list(map(stats.norm, means, np.diag(precision) ** -0.5, strict=True))
    assert_matches_predictions(model.build_fit(), predictions, model.y)


@pytest.mark.parametrize("kind", ["frequency", "survey"])
def test_weighted_loo_is_exact(kind):
    weights = np.resize([1.0, 2.0, 1.0, 3.0, 4.0], ROW_COUNT)
    model = GaussianModel("singletons", weights=weights)
    if kind == "survey":
        weights = weights * weights.sum() / (weights @ weights)
    removed = np.diag(weights if kind == "survey" else np.minimum(weights, 1))
    fit = model.build_fit(weights, weights={"column": "w", "kind": kind})
    assert_matches_predictions(
        fit, [model.predict_row(row, weights - removed[row]) for row in range(ROW_COUNT)], model.y
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_held_out_rows_of_sparse_and_unseen_groups_are_exact(design):
    model, weights = GaussianModel(design), 1.0 * ~np.isin(np.arange(ROW_COUNT), [0, 1, 2, 5, 20])
    fit, rows = model.build_fit(weights), np.flatnonzero(weights == 0)
    expected = [model.predict_row(row, weights).logpdf(model.y[row]) for row in rows]
    np.testing.assert_allclose(
        score_held_out(fit, fit.design, weights, rows), expected, atol=4 / np.sqrt(DRAW_COUNT)
    )


@pytest.mark.parametrize("kind", [kind for kind in list_likelihood_cases() if kind != "normal"])
def test_every_likelihood_equals_quadrature(kind):
    fields, values, distribution = list_likelihood_cases()[kind]
    rng, group, sd = np.random.default_rng(2), np.array([0, 1, 2, 3, 4, 4, 5, 5, 5]), 2.5
    data = pd.DataFrame({"g": group, "n": 20})
    data["y"] = distribution(np.array([-5.0, 0, 1, 4.5, -1, 2])[group]).rvs(random_state=3)
    grid = np.linspace(-15, 15, 6001)
    discrete = hasattr(distribution(0.0).dist, "pmf")
    log_likelihood = getattr(distribution(grid), "logpmf" if discrete else "logpdf")(
        data.y.to_numpy()[:, None]
    )
    log_prior, same_group = stats.norm.logpdf(grid, scale=sd), group[:, None] == group

    def compute_log_joint(rows):
        return log_prior + log_likelihood[rows].sum(axis=0)

    def build_posterior(known):
        joints = [compute_log_joint(known & (group == level)) for level in range(6)]
        effects = np.column_stack(
            [rng.choice(grid, DRAW_COUNT, p=np.exp(joint - logsumexp(joint))) for joint in joints]
        )
        draws = {"coef": 0.0, "g_effect": effects[..., None], **values}
        return build_fit(
            "y ~ 1 + (1 | g)", data, draws, likelihood={"kind": kind, **fields}, group_priors={"g": sd}
        )

    expected = np.array(
        [
            logsumexp(compute_log_joint(rows)) - logsumexp(compute_log_joint(rows & (np.arange(9) != row)))
            for row, rows in enumerate(same_group)
        ]
    )
    tolerance = 6 / np.sqrt(DRAW_COUNT)  # four errors of an average of relative sd 1.5
    np.testing.assert_allclose(build_posterior(group >= 0).loo(max_refits=0).elpd_i, expected, atol=tolerance)
    rows = np.array([0, 3, 4, 6])
    known = ~np.isin(np.arange(9), rows)
    refit = build_posterior(known)
    np.testing.assert_allclose(
        score_held_out(refit, refit.design, 1.0 * known, rows), expected[rows], atol=tolerance
    )


def test_effects_that_take_the_mean_out_of_range_have_no_density():
    data, means = pd.DataFrame({"y": [1, 30, 12], "g": range(3)}), np.linspace(1e-6, 60, 6000)
    joint = stats.poisson(means).pmf(data.y.to_numpy()[:, None]) * stats.norm.pdf(means, 10, 8)
    rng = np.random.default_rng(0)
    effects = [
        rng.normal(0, 8, DRAW_COUNT),
        *(rng.choice(means - 10, DRAW_COUNT, p=row / row.sum()) for row in joint[1:]),
    ]
    values = {"coef": 10.0, "g_effect": np.transpose(effects)[..., None]}
    refit = build_fit(
        "y ~ 1 + (1 | g)",
        data,
        values,
        likelihood={"kind": "poisson", "link": "identity"},
        group_priors={"g": 8.0},
    )
    score = score_held_out(refit, refit.design, np.array([0.0, 1, 1]), np.array([0]))
    assert score[0] == pytest.approx(np.log(np.trapezoid(joint[0], means)), abs=4 / np.sqrt(DRAW_COUNT))


def compute_log_evidence(means, variances):
    """Return log p(means), where each is Normal(mu, variance + tau**2), mu is flat and tau HalfNormal(2)."""
    tau = np.linspace(0, 15, 3001)[:, None]
    precisions = 1 / (variances + tau**2)
    total = precisions.sum(axis=1)
    squares = (precisions * (means - (precisions @ means / total)[:, None]) ** 2).sum(axis=1)
    log_density = (np.log(precisions / (2 * np.pi)).sum(axis=1) - np.log(total) - squares) / 2
    return logsumexp(log_density - tau[:, 0] ** 2 / 8)


@pytest.mark.parametrize("study_count", [13, 60])
def test_a_meta_analysis_equals_quadrature(study_count):
    rng = np.random.default_rng(3)
    se = rng.uniform(0.05, 0.7, study_count)
    data = pd.DataFrame({"y": rng.normal(-0.7, np.hypot(0.6, se)), "se": se, "study": range(study_count)})
    y, total = data.y.to_numpy(), compute_log_evidence(data.y.to_numpy(), se**2)
    expected = sum(
        total - compute_log_evidence(np.delete(y, row), np.delete(se, row) ** 2) for row in data.index
    )
    fields = {
        "noise": {"kind": "known_se", "column": "se"},
        "group_priors": {"study": br.priors.HalfNormal(sigma=2)},
    }
    for seed in (1, 2):
        loo = br.fit("y ~ 1 + (1 | study)", data, seed=seed, **fields, **FLAT).loo()
        assert not loo.refitted.any()
        assert loo.elpd == pytest.approx(expected, abs=0.3)  # about four Monte Carlo errors


@pytest.mark.parametrize("effect_sd", [1.0, 0.4])
def test_kfold_integrates_the_effect_of_an_outlying_site(effect_sd):
    rng, site = np.random.default_rng(4), np.repeat(np.arange(12), 25)
    effects = np.append(7, rng.normal(0, effect_sd, 11))
    data = pd.DataFrame({"site": site, "y": effects[site] + rng.normal(0, 0.2, 300)})
    fields = {
        "likelihood": {"kind": "normal", "sigma": 0.2},
        "group_priors": {"site": br.priors.HalfNormal(sigma=2)},
    }
    results = [
        br.fit("y ~ 1 + (1 | site)", data, seed=seed, **fields, **FLAT).kfold(6, by="site") for seed in (1, 2)
    ]
    expected = 0.0
    for _, rows in data.groupby(results[0].folds):
        means = data.drop(rows.index).groupby("site").y.mean().to_numpy()
        variances = np.full(len(means), 0.2**2 / 25)
        joint = [compute_log_evidence(np.append(means, y), np.append(variances, 0.2**2)) for y in rows.y]
        expected += np.sum(joint) - len(rows) * compute_log_evidence(means, variances)
    np.testing.assert_allclose([result.elpd for result in results], expected, rtol=0.03)
