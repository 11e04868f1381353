import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_regression
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayesreg.sklearn import BayesianClassifier, BayesianRegressor

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "It requires weighted and repeated rows to agree to 7 digits, which is below Monte Carlo error."
    ),
}
EXPECTED_FAILURES["check_sample_weight_equivalence_on_sparse_data"] = EXPECTED_FAILURES[
    "check_sample_weight_equivalence_on_dense_data"
]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    return X, 1 + X @ [2, 0, -1] + rng.normal(size=200)


@parametrize_with_checks(
    [BayesianRegressor(random_state=0), BayesianClassifier(likelihood="bernoulli", random_state=0)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_replaces_bayesian_ridge(rows, fit_intercept):
    regressor = BayesianRegressor(fit_intercept=fit_intercept, random_state=0).fit(*rows)
    reference, new = BayesianRidge(fit_intercept=fit_intercept).fit(*rows), rows[0][:5]
    np.testing.assert_allclose(
        [*regressor.coef_, regressor.intercept_], [*reference.coef_, reference.intercept_], atol=0.02
    )
    np.testing.assert_allclose(np.diag(regressor.coef_cov_), np.diag(reference.sigma_), rtol=0.15)
    np.testing.assert_allclose(
        regressor.predict(new, return_std=True), reference.predict(new, return_std=True), atol=0.04
    )
    table = regressor.fit_.predict({"X": new})
    np.testing.assert_allclose(regressor.predict(new, return_std=True), table[["mean", "pred_sd"]].T)
    np.testing.assert_allclose(regressor.predict(new), table["mean"])


def test_a_feature_named_like_a_date_is_a_number(rows):
    X, y = np.column_stack([rows[0], 20240101 + np.arange(200) % 28]), rows[1]
    frame = pd.DataFrame(X, columns=["a", "b", "c", "date"])
    named, baseline = (BayesianRegressor(random_state=0).fit(features, y) for features in (frame, X))
    np.testing.assert_allclose(named.predict(frame), baseline.predict(X), atol=0.05)
    assert "date" in named.fit_.summary().index


def test_shrinkage_matches_bayesian_ridge_on_few_rows():
    X, y = make_regression(1040, 40, noise=150, random_state=0)
    scores = [
        estimator.fit(X[:40], y[:40]).score(X[40:], y[40:])
        for estimator in (BayesianRegressor(random_state=0), BayesianRidge())
    ]
    assert scores[0] > scores[1] - 0.05


def test_coefficients_are_equivariant_to_feature_scale(rows):
    (X, y), units = rows, np.array([1e-6, 1, 1e6])
    baseline, scaled = (BayesianRegressor(random_state=0).fit(features, y) for features in (X, X * units))
    np.testing.assert_allclose(scaled.coef_ * units, baseline.coef_, atol=0.01)


def test_data_without_noise_fit():
    model = BayesianRegressor(random_state=0).fit([[0], [1], [2], [3], [4], [5]], [1, 3, 5, 7, 9, 11])
    assert model.predict([[10]]) == pytest.approx(21, abs=1e-3)


def test_weights_count_as_repeated_rows(rows):
    (X, y), weights = rows, np.arange(200) % 3
    weighted = BayesianRegressor(random_state=0).fit(X, y, sample_weight=weights).fit_.summary()
    repeated = (
        BayesianRegressor(random_state=1).fit(X.repeat(weights, axis=0), y.repeat(weights)).fit_.summary()
    )
    assert (
        abs(weighted["mean"] - repeated["mean"]) < 4 * np.hypot(weighted.mcse_mean, repeated.mcse_mean)
    ).all()
    np.testing.assert_allclose(weighted.sd, repeated.sd, rtol=0.1)


def test_a_frames_columns_name_the_coefficients(rows):
    X = pd.DataFrame(rows[0], columns=["y", "a + b", "weight"])
    tight_prior = {"y": {"kind": "normal", "mu": 5, "sigma": 1e-3}}
    model = BayesianRegressor(None, term_priors=tight_prior, random_state=0).fit(
        X, rows[1], sample_weight=np.ones(200)
    )
    assert list(model.fit_.summary().index) == ["Intercept", "y", "a + b", "weight", "sigma"]
    assert model.coef_[0] == pytest.approx(5, abs=0.01)
    np.testing.assert_allclose(model.predict(X, return_std=True)[0], model.predict(X))


def test_works_in_a_pipeline_and_a_search(rows):
    pipeline = make_pipeline(StandardScaler(), BayesianRegressor(random_state=0))
    assert (cross_val_score(pipeline, *rows, cv=3) > 0.7).all()
    priors = [{"kind": "normal", "sigma": sigma} for sigma in (0.01, 5)]
    search = GridSearchCV(pipeline, {"bayesianregressor__prior": priors}, cv=2).fit(*rows)
    assert search.best_params_ == {"bayesianregressor__prior": priors[1]}


def test_another_likelihood_predicts_through_its_link(rows):
    X = rows[0]
    y = np.random.default_rng(1).poisson(np.exp(2 + 0.3 * X[:, 0]))
    regressor = BayesianRegressor(None, "poisson", random_state=np.random.RandomState(0)).fit(X, y)
    np.testing.assert_allclose(
        regressor.predict(X), PoissonRegressor(alpha=0).fit(X, y).predict(X), rtol=0.02
    )


@pytest.mark.parametrize("names", [["Unnamed: 0", "a", "b"], ["a", "", "b"]])
def test_features_with_blank_or_index_names_are_included(rows, names):
    X = pd.DataFrame(rows[0], columns=names)
    model = BayesianRegressor(random_state=0).fit(X, rows[1])
    np.testing.assert_allclose(model.coef_, BayesianRidge().fit(*rows).coef_, atol=0.02)
    np.testing.assert_allclose(model.predict(X, return_std=True)[0], model.predict(X))


def test_noise_is_estimated_with_a_large_signal_and_a_zero_weight_outlier(rows):
    X, y = rows[0], rows[1] + 1e8 * rows[0][:, 0]
    y[0], weights = 1e15, np.arange(200) > 0
    model = BayesianRegressor(random_state=0).fit(X, y, sample_weight=weights)
    assert model.predict(X[:1], return_std=True)[1] == pytest.approx(1, abs=0.2)


def test_a_response_of_booleans_counts_as_zeros_and_ones(rows):
    X, y = rows[0], rows[1] > 1
    regressor, reference = BayesianRegressor(random_state=0).fit(X, y), BayesianRidge().fit(X, y * 1.0)
    np.testing.assert_allclose(regressor.coef_, reference.coef_, atol=0.005)


def test_sparse_features_give_the_result_of_dense_ones(rows):
    labels = np.arange(200)[:, None] % 4
    y = 3 * labels[:, 0] + np.random.default_rng(0).normal(0, 0.1, 200)
    pipeline = make_pipeline(OneHotEncoder(), BayesianRegressor(random_state=0)).fit(labels, y)
    mean, sd = pipeline.predict(labels[:4], return_std=True)
    np.testing.assert_allclose(mean, y.reshape(-1, 4).mean(axis=0), atol=0.005)
    np.testing.assert_allclose(sd, 0.1, rtol=0.1)
    from_sparse = BayesianRegressor(random_state=0).fit(sparse.coo_array(rows[0]), rows[1])
    expected = BayesianRegressor(random_state=0).fit(*rows).predict(rows[0])
    np.testing.assert_allclose(from_sparse.predict(sparse.csc_matrix(rows[0])), expected)


def test_default_random_state_uses_the_global_seed(rows):
    def fit_after_seeding(seed):
        np.random.seed(seed)  # noqa: NPY002
        return BayesianRegressor().fit(*rows).coef_.tolist()

    assert fit_after_seeding(0) == fit_after_seeding(0) != fit_after_seeding(1)


@pytest.mark.parametrize("was_fitted", [False, True])
def test_a_failed_fit_leaves_the_estimator_unfitted(rows, was_fitted):
    model = BayesianRegressor(random_state=0)
    if was_fitted:
        model.fit(*rows)
    with pytest.raises(ValueError, match="absent"):
        model.set_params(prior="absent").fit(rows[0][:, :2], rows[1])
    with pytest.raises(NotFittedError):
        model.predict(rows[0][:, :2])


def test_a_parallel_search_finds_a_kind_that_the_script_defines():
    script = """
import numpy as np
from sklearn.model_selection import GridSearchCV, cross_val_score
from bayesreg import priors
from bayesreg.records import Positives
from bayesreg.sklearn import BayesianRegressor

class Narrow(priors.Normal):
    kind = "narrow"
    sigma: Positives = 1e-4

X = np.random.default_rng(0).normal(size=(60, 2))
X, y = X[:, :1], X @ [2, 0.1]
options = {"cv": 2, "n_jobs": 2, "error_score": "raise"}
grid = {"prior": ["narrow", {"kind": "narrow", "sigma": 10}]}
search = GridSearchCV(BayesianRegressor(random_state=0), grid, refit=False, **options).fit(X, y)
narrow, wide = search.cv_results_["mean_test_score"]
assert narrow < 0.01 and wide > 0.98
assert cross_val_score(BayesianRegressor("narrow", random_state=0), X, y, **options).max() < 0.01
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("labels", [["no", "yes"], ["B", "NA", "b"]])
def test_the_classifier_agrees_with_logistic_regression_on_many_rows(labels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "y"])
    utilities = X.to_numpy() @ [[0, 1, -1], [0, 0.5, 0.5]] + rng.gumbel(size=(1000, 3))
    y = np.array(labels)[utilities[:, : len(labels)].argmax(axis=1)]
    classifier, reference = (
        BayesianClassifier(random_state=0).fit(X, y),
        LogisticRegression().fit(X, y),
    )
    assert classifier.classes_.tolist() == labels
    np.testing.assert_allclose(classifier.predict_proba(X), reference.predict_proba(X), atol=0.015)
    for name in "coef_", "intercept_":
        expected = getattr(reference, name)
        expected = expected - expected[0] if len(labels) > 2 else expected
        np.testing.assert_allclose(getattr(classifier, name), expected, atol=0.03)
    table = classifier.fit_.predict(X[:3])["mean"].to_numpy().reshape(3, -1)
    np.testing.assert_allclose(classifier.predict_proba(X[:3])[:, -table.shape[1] :], table)


def test_the_classifier_gives_probabilities_for_a_feature_that_training_held_constant(rows):
    X, y = np.column_stack([rows[0], np.zeros(200)]), rows[1] > 1
    probabilities = BayesianClassifier(random_state=0).fit(X, y).predict_proba([[0, 0, 0, 1]])
    assert ((probabilities > 0.1) & (probabilities < 0.9)).all()


def test_the_classifier_refuses_a_likelihood_for_numbers(rows):
    with pytest.raises(ValueError, match="'bernoulli' or 'categorical', not 'poisson'"):
        BayesianClassifier(likelihood="poisson").fit(rows[0], rows[1] > 1)
