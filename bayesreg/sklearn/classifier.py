"""The classifier."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from bayesreg.analysis.blocks import concatenate_blocks
from bayesreg.analysis.response import Responses, forecast_responses
from bayesreg.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.sites import format_coefficient_site
from bayesreg.sklearn.base import BayesianEstimator


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    """Bayesian logistic regression by NUTS, multinomial for more than two classes.

    Args:
        prior: The prior of every slope: an object, a mapping or a kind. None is the default prior of
            `bayesreg.fit`, which keeps the slopes finite where the classes are separable.
        likelihood: An object, a mapping or a kind. None is `"bernoulli"` for two classes, and
            `"categorical"` for more.
        fit_intercept: Whether the model has an intercept.
        intercept_prior: The prior of the intercept.
        term_priors: Priors by feature: a frame's column name, or `"X[0]"`, `"X[1]"`, ... for an array.
        draws: Draws in each chain; by default, as many as the convergence checks need.
        tune: Warm-up draws in each chain.
        chains: Independent chains.
        cores: The number of chains that run in parallel.
        random_state: An int or a `RandomState` makes the draws reproducible. None uses NumPy's global state.

    Attributes:
        classes_: The sorted labels. The first is the reference.
        coef_: The slopes' posterior means, of shape (1, n_features) for two classes. For more, the shape is
            (n_classes, n_features), and the first row is zero.
        intercept_: The intercepts' posterior means, one for each row of `coef_`.
        fit_: The `Fit`, whose response is each label's index in `classes_`.

    Examples:
        >>> from bayesreg.sklearn import BayesianClassifier
        >>> X, y = [[hours] for hours in range(8)], ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
        >>> classifier = BayesianClassifier(random_state=1).fit(X, y)
        >>> classifier.coef_.shape
        (1, 1)
    """

    def __init__(
        self,
        prior: Any = None,
        likelihood: Any = None,
        *,
        fit_intercept: bool = True,
        intercept_prior: Any = None,
        term_priors: Mapping[str, Any] | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.prior = prior
        self.likelihood = likelihood
        self.fit_intercept = fit_intercept
        self.intercept_prior = intercept_prior
        self.term_priors = term_priors
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.cores = cores
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sample the posterior.

        Args:
            X: The features, of shape (n_samples, n_features): an array, a frame or a sparse matrix.
            y: The labels, of shape (n_samples,).
            sample_weight: Frequency weights, a scalar or of shape (n_samples,). Weight 3 counts as 3 rows.

        Returns:
            The fitted estimator. After an error, it is left unfitted.

        Raises:
            ValueError: The data or a parameter is invalid, or `y` has one class. `InputError` is a subclass.
            ConvergenceError: The draws fail the convergence checks.

        Examples:
            >>> from bayesreg.sklearn import BayesianClassifier
            >>> X, y = [[hours] for hours in range(8)], ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
            >>> classifier = BayesianClassifier(random_state=1).fit(X, y)
            >>> classifier.classes_.tolist()
            ['no', 'yes']
        """
        self._clear_fit()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        self._sample_posterior(X, indices, sample_weight, self._choose_likelihood(len(classes)))
        sites = map(format_coefficient_site, self.fit_.resolved.predictors)
        means = np.array([self.fit_.pooled[site].mean(axis=0) for site in sites])
        means = np.pad(means, ((int(len(classes) > 2), 0), (int(not self.fit_intercept), 0)))
        self.classes_, self.intercept_, self.coef_ = classes, means[:, 0], means[:, 1:]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class, averaged over the posterior.

        Args:
            X: The features, of shape (n_samples, n_features).

        Returns:
            An array (n_samples, n_classes), whose columns follow `classes_`.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its features differ from those in `fit`.

        Examples:
            >>> from bayesreg.sklearn import BayesianClassifier
            >>> X, y = [[hours] for hours in range(8)], ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
            >>> classifier = BayesianClassifier(random_state=1).fit(X, y)
            >>> classifier.predict_proba([[3.5]]).round(1).tolist()
            [[0.5, 0.5]]
        """
        rows = self._encode_rows(self._validate_features(X))
        responses_at = forecast_responses(self.fit_, rows)
        return concatenate_blocks(
            self.fit_, len(rows), lambda block: _average_probabilities(responses_at(block))
        ).T

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithm of `predict_proba`.

        Args:
            X: The features, of shape (n_samples, n_features).

        Returns:
            An array (n_samples, n_classes), whose columns follow `classes_`.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its features differ from those in `fit`.

        Examples:
            >>> from bayesreg.sklearn import BayesianClassifier
            >>> X, y = [[hours] for hours in range(8)], ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
            >>> classifier = BayesianClassifier(random_state=1).fit(X, y)
            >>> classifier.predict_log_proba([[3.5]]).shape
            (1, 2)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the highest posterior predictive probability.

        Args:
            X: The features, of shape (n_samples, n_features).

        Returns:
            The labels, of shape (n_samples,).

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its features differ from those in `fit`.

        Examples:
            >>> from bayesreg.sklearn import BayesianClassifier
            >>> X, y = [[hours] for hours in range(8)], ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
            >>> classifier = BayesianClassifier(random_state=1).fit(X, y)
            >>> classifier.predict([[0], [7]]).tolist()
            ['no', 'yes']
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(InputError):  # `fit` reports an invalid likelihood
            tags.classifier_tags.multi_class = not Likelihood.parse_spec(self.likelihood).binary
        return tags

    def _choose_likelihood(self, class_count: int) -> Likelihood:
        if class_count < 2:
            raise InputError("y has only 1 class, and a classifier needs 2 or more.")
        default = "bernoulli" if class_count == 2 else "categorical"
        likelihood = Likelihood.parse_spec(default if self.likelihood is None else self.likelihood)
        if likelihood.kind == "categorical":
            return likelihood.replace(levels=range(class_count))  # a class may have no weight
        if not likelihood.binary:
            raise InputError(f"likelihood must be 'bernoulli' or 'categorical', not {likelihood.kind!r}.")
        if class_count > 2:
            raise InputError(
                f"Only binary classification is supported. y has {class_count} classes, and likelihood is "
                f"{likelihood.kind!r}; leave it out, or use 'categorical'."
            )
        return likelihood


def _average_probabilities(responses: Responses) -> np.ndarray:
    """Return the posterior mean probabilities (classes, rows). Unlike `Fit.predict`, no row is left NaN."""
    likelihood: Any = responses.likelihood
    with np.errstate(over="ignore"):
        if likelihood.kind == "categorical":
            return likelihood.compute_probabilities(responses.mu, **responses.arguments).mean(axis=1)
        success = responses.compute_mean().mean(axis=0)
    return np.array([1 - success, success])
