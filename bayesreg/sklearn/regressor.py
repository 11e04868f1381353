"""The regressor."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from bayesreg.analysis.prediction import compute_predictive_moments
from bayesreg.sklearn.base import BayesianEstimator


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    """Bayesian linear regression by NUTS, with any of bayesreg's priors and likelihoods.

    Args:
        prior: The prior of every slope: an object, a mapping or a kind. `"ridge"` learns one
            shared scale, as `BayesianRidge` does. None is the weak Normal of `bayesreg.fit`.
        likelihood: An object, a mapping or a kind.
        fit_intercept: Whether the model has an intercept.
        intercept_prior: The prior of the intercept.
        term_priors: Priors by feature: a frame's column name, or `"X[0]"`, `"X[1]"`, ... for an array.
        draws: Draws in each chain; by default, as many as the convergence checks need.
        tune: Warm-up draws in each chain.
        chains: Independent chains.
        cores: The number of chains that run in parallel.
        random_state: An int or a `RandomState` makes the draws reproducible. None uses NumPy's global state.

    Attributes:
        coef_: The slopes' posterior means, of shape (n_features,).
        coef_cov_: Their posterior covariance.
        intercept_: The intercept's posterior mean; 0.0 without one.
        fit_: The `Fit`, for summaries, intervals, checks and plots.

    Examples:
        >>> import bayesreg as br
        >>> from bayesreg.sklearn import BayesianRegressor
        >>> data = br.datasets.load("engel")
        >>> regressor = BayesianRegressor(prior=None, random_state=1).fit(data[["income"]], data["foodexp"])
        >>> regressor.coef_.round(1).tolist()
        [0.5]
    """

    def __init__(
        self,
        prior: Any = "ridge",
        likelihood: Any = "normal",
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
            y: The response, of shape (n_samples,).
            sample_weight: Frequency weights, a scalar or of shape (n_samples,). Weight 3 counts as 3 rows.

        Returns:
            The fitted estimator. After an error, it is left unfitted.

        Raises:
            ValueError: The data or a parameter is invalid. `InputError` is a subclass.
            ConvergenceError: The draws fail the convergence checks.

        Examples:
            >>> import bayesreg as br
            >>> from bayesreg.sklearn import BayesianRegressor
            >>> data = br.datasets.load("engel")
            >>> X, y = data[["income"]], data["foodexp"]
            >>> regressor = BayesianRegressor(prior=None, random_state=1).fit(X, y)
            >>> regressor.fit_.summary().index.tolist()
            ['Intercept', 'income', 'sigma']
        """
        self._clear_fit()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=True)
        self._sample_posterior(X, y.astype(float) if y.dtype == bool else y, sample_weight, self.likelihood)
        draws = self.fit_.pooled["coef"]
        slopes = draws[:, -self.n_features_in_ :]
        self.coef_, self.coef_cov_ = slopes.mean(axis=0), np.atleast_2d(np.cov(slopes, rowvar=False))
        self.intercept_ = float(draws[:, 0].mean()) if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the posterior mean of the regression function.

        Args:
            X: The features, of shape (n_samples, n_features).
            return_std: Whether to also return the posterior predictive sd of a new observation.

        Returns:
            The means, of shape (n_samples,), or with `return_std` the pair of means and sds.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its features differ from those in `fit`.

        Examples:
            >>> import bayesreg as br
            >>> from bayesreg.sklearn import BayesianRegressor
            >>> data = br.datasets.load("engel")
            >>> X, y = data[["income"]], data["foodexp"]
            >>> regressor = BayesianRegressor(prior=None, random_state=1).fit(X, y)
            >>> mean, sd = regressor.predict(X[:3], return_std=True)
            >>> mean.shape, sd.shape
            ((3,), (3,))
        """
        X = self._validate_features(X)
        if self.fit_.resolved.likelihood.is_linear and not return_std:
            return X @ self.coef_ + self.intercept_
        mean, sd = compute_predictive_moments(self.fit_, self._encode_rows(X))
        return (mean, sd) if return_std else mean
