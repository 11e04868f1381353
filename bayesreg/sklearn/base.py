"""What the estimators share: scikit-learn's arrays as a model and a table, and their pickled state."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesreg import limits
from bayesreg.analysis.prediction import encode_new_rows
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.fitting import fit_prepared
from bayesreg.io.values.dates import NAMED_AS_DATE
from bayesreg.likelihoods import Likelihood
from bayesreg.model import Model
from bayesreg.priors import HalfStudentT
from bayesreg.records import TaggedRecord
from bayesreg.resolve import Resolved, prepare_model
from bayesreg.resolve.noise_propriety import NoNoiseError
from bayesreg.results.fit import Fit
from bayesreg.settings import Settings

_KINDS_KEY = "_custom_kinds"
_MIN_RELATIVE_NOISE = 1e-6  # relative to the response's sd


class BayesianEstimator(BaseEstimator):
    """The base class of the estimators. A subclass's `__init__` sets the parameters."""

    prior: Any
    fit_intercept: bool
    intercept_prior: Any
    term_priors: Mapping[str, Any] | None
    random_state: Any
    fit_: Fit

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Add custom kinds to an unfitted estimator's state, so parallel workers can resolve their names."""
        state = dict(super().__getstate__())
        if not self.__sklearn_is_fitted__() and (kinds := _serialize_custom_kinds()):
            state[_KINDS_KEY] = kinds
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for serialized in state.pop(_KINDS_KEY, ()):
            with suppress(ImportError, AttributeError):  # `fit` names the kind if it is needed
                if (kind := cloudpickle.loads(serialized)) not in TaggedRecord._registered:
                    TaggedRecord._registered.append(kind)
        super().__setstate__(state)

    def _to_columns(self, X: np.ndarray) -> dict[str, np.ndarray]:
        return {"X": X} if self._names is None else dict(zip(self._names, X.T, strict=True))

    def _clear_fit(self) -> None:
        """A refit that fails must leave no stale result."""
        for name in "fit_", "coef_", "coef_cov_", "intercept_", "classes_":
            self.__dict__.pop(name, None)

    def _sample_posterior(self, X: Any, y: np.ndarray, sample_weight: Any, likelihood: Any) -> None:
        """Set `fit_`, from `X` and `y` that `validate_data` has returned."""
        X, weights = _to_dense(X), None if sample_weight is None else _check_weights(sample_weight, y)
        options = {name: getattr(self, name) for name in ("draws", "tune", "chains", "cores")}
        settings = Settings(**options, seed=_get_seed(self.random_state), progress=False)
        self._names = getattr(self, "feature_names_in_", None)
        resolved, design = self._prepare_model(X, y, weights, likelihood)
        if design.encoder.response.categories and is_regressor(self):
            raise InputError(
                f"A regressor predicts numbers, so it cannot use likelihood={resolved.likelihood.kind!r}."
            )
        if resolved.mean.size != X.shape[1] + bool(self.fit_intercept):
            self._names = None  # a formula's `.` skips some names, such as a blank one
            resolved, design = self._prepare_model(X, y, weights, likelihood)
        self.fit_ = fit_prepared(resolved, design, settings)

    def _validate_features(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        self.fit_.warn_if_unconverged()
        return X

    def _encode_rows(self, X: Any) -> Design:
        return encode_new_rows(self.fit_, self._to_columns(_to_dense(X)))

    def _prepare_model(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, likelihood: Any
    ) -> tuple[Resolved, Design]:
        # Date detection by column name applies only to float arrays, so the object dtype disables it.
        table = {
            name: values.astype(object) if NAMED_AS_DATE.fullmatch(name) else values
            for name, values in self._to_columns(X).items()
        }
        response, weight = _make_unique_name("y", table), _make_unique_name("weight", table)
        table |= {response: y} if weights is None else {response: y, weight: weights}
        model = Model(
            f"{response} ~ {1 if self.fit_intercept else 0} + {'X' if self._names is None else '.'}",
            prior=self.prior,
            likelihood=likelihood,
            intercept_prior=self.intercept_prior,
            term_priors=self.term_priors,
            weights=None if weights is None else {"column": weight, "kind": "frequency"},
        )
        try:
            return prepare_model(model, table)
        except NoNoiseError:
            included = y if weights is None else y[weights > 0]
            return prepare_model(
                model.replace(likelihood=_with_noise_floor(model.likelihood, included)), table
            )


def _serialize_custom_kinds() -> list[bytes]:
    serialized = []
    for kind in TaggedRecord._registered:
        if not kind.is_built_in():
            # A class that cannot be pickled must not stop estimators that do not use it.
            with suppress(Exception):
                kind.model_rebuild()  # a deferred validator does not survive being unpickled twice
                serialized.append(cloudpickle.dumps(kind))
    return serialized


def _to_dense(X: Any) -> np.ndarray:
    if not sparse.issparse(X):
        return X
    if math.prod(X.shape) > limits.CELLS:
        raise InputError(f"X has the shape {X.shape}, above the limit of {limits.CELLS:,} dense cells.")
    return X.toarray()


def _make_unique_name(name: str, columns: Mapping[str, Any]) -> str:
    reserved = {column.strip().casefold() for column in columns}
    while name in reserved:
        name += "_"
    return name


def _check_weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != y.shape:
        raise InputError(f"sample_weight must have the shape {y.shape}, not {weights.shape}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero, so there are no rows to fit.")
    return weights


def _with_noise_floor(likelihood: Likelihood, y: np.ndarray) -> Likelihood:
    """Bound a default noise scale below, so noiseless data have a posterior, as in `BayesianRidge`."""
    name, power = likelihood.scale_field, likelihood.scale_power
    if not likelihood.additive or power != 1 or getattr(likelihood, name) is not None:
        return likelihood
    scale = np.std(y) if np.ptp(y) else abs(y[0]) or 1.0
    return likelihood.replace(**{name: HalfStudentT(shift=_MIN_RELATIVE_NOISE * scale)})


def _get_seed(random_state: Any) -> Any:
    if isinstance(random_state, int | np.integer):
        return random_state
    return int(check_random_state(random_state).randint(2**31 - 1))
