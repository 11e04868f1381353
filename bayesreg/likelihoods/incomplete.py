"""The likelihood of a response that is censored or truncated."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bayesreg.lazy_imports import pm
from bayesreg.likelihoods.base import Columns, Likelihood
from bayesreg.likelihoods.bounds import (
    BOUND_ROLES,
    CENSORED_LOWER,
    CENSORED_UPPER,
    EVENT,
    INTERVAL_END,
    TRUNCATED_LOWER,
    TRUNCATED_UPPER,
)
from bayesreg.likelihoods.elementwise import (
    build_quantile_distribution,
    floor,
    log1mexp,
    maximum,
    minimum,
    where,
)
from bayesreg.likelihoods.tails import Tails, compute_log_tails
from bayesreg.priors.base import Tensor

_LOG_ZERO = -1e300  # finite, so that differences of it are too
_DIFFERENCE_STEP = 1e-3  # of the linear predictor, in standard errors from one row
_MIN_INFORMATION_RATIO = 1e-3  # to that of a complete row
_BISECTION_COUNT = 52  # leaves 12 bits of a float undecided: a relative error of 1e-12
_SIGN_BIT = np.int64(-(2**63))

# What holds for the latent response and for its observation alike. Anything else keeps the default of
# `Likelihood`, which allows no shortcut.
_SHARED_ATTRIBUTES = (
    *("support", "links", "parameters", "domains", "column_supports", "noise_scale", "plateau_parameters"),
    *("may_reject_outliers", "regression_function", "map_fields", "list_settings", "list_columns"),
    *("count_trials", "suggest_value", "default_prior", "to_dict", "get_link_name", "build_arguments"),
)


def remove_bounds(arguments: Columns) -> dict[str, Any]:
    """Return `arguments` without the columns of censoring and truncation."""
    return {name: value for name, value in arguments.items() if name not in BOUND_ROLES}


def clip_to_limits(y: Any, columns: Columns) -> Any:
    """Return `y`, with a value that is past a censoring bound replaced by that bound."""
    y = maximum(y, columns[CENSORED_LOWER]) if CENSORED_LOWER in columns else y
    return minimum(y, columns[CENSORED_UPPER]) if CENSORED_UPPER in columns else y


class Incomplete(Likelihood):
    """The observation of a response whose likelihood is `latent`, under the bounds among the arguments.

    With F the latent CDF, a row that is censored to (a, b] has the likelihood F(b) - F(a), and truncation to
    (l, u] divides a row's likelihood by F(u) - F(l). The moments are those of the latent response.
    """

    latent: Likelihood

    @classmethod
    def wrap_likelihood(cls, likelihood: Likelihood) -> Incomplete:
        return likelihood if isinstance(likelihood, cls) else cls.model_construct(latent=likelihood)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "latent":
            return super().__getattr__(name)  # type: ignore[misc]
        return getattr(self.latent, name)  # `kind`, and the fields

    @property
    def link_name(self) -> str:
        return self.latent.link_name

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy. `update` may set the fields of `latent`."""
        fields = {name: value for name, value in (update or {}).items() if name != "link"}
        latent = fields.pop("latent", self.latent)
        return super().model_copy(update={"latent": latent.model_copy(update=fields)}, deep=deep)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update={"latent": self.latent.replace(**changes)})

    def list_notes(self) -> tuple[str, ...]:
        note = "Predictions and effects are for the response before censoring or truncation."
        return (*self.latent.list_notes(), note)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        return self.latent.mean(mu, **remove_bounds(parameters))

    def compute_expectation(self, mu: Any, **parameters: Any) -> Any:
        return self.latent.compute_expectation(mu, **remove_bounds(parameters))

    def variance(self, mu: Any, **parameters: Any) -> Any:
        return self.latent.variance(mu, **remove_bounds(parameters))

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return self.latent.initialize_mu(self.choose_inner_values(y, columns), remove_bounds(columns))

    def choose_inner_values(self, y: Any, columns: Columns) -> Any:
        """Return each row's response, or the middle of its interval if that is finite."""
        if INTERVAL_END not in columns:
            return y
        end = minimum(columns[INTERVAL_END], self._get_maximum(columns))
        middle = (y + where((end < np.inf) & (end > y), end, y)) / 2
        return floor(middle) if self.support.whole else middle

    def find_intervals(self, y: Any, columns: Columns) -> tuple[Any, Any, Any]:
        """Return whether each row is censored, and the bounds of the (start, end] that then holds its value.

        The bounds respect truncation. One that is infinite in every censored row may be None.
        """
        is_left = is_right = is_censored = y > np.inf  # false, with the type and shape of `y`
        start, end = self._find_exclusive_start(y), y
        if INTERVAL_END in columns:
            is_censored, end = y < columns[INTERVAL_END], columns[INTERVAL_END]
        if CENSORED_LOWER in columns:
            is_left = y <= columns[CENSORED_LOWER]
        if CENSORED_UPPER in columns:
            is_right = y >= columns[CENSORED_UPPER]
        if EVENT in columns:
            survived = columns[EVENT] < 1
            is_left, is_right = is_left & ~survived, is_right | survived
            start = start if start is y else where(survived, y, start)
        has_start = columns.keys() & {EVENT, CENSORED_UPPER, INTERVAL_END}
        has_end = columns.keys() & {CENSORED_LOWER, INTERVAL_END}
        start = (where(is_left, -np.inf, start) if has_end else start) if has_start else None
        end = (where(is_right, np.inf, end) if has_start else end) if has_end else None
        lower, upper = self.find_range(columns)
        if lower is not None and CENSORED_LOWER in columns:
            start = lower if start is None else maximum(start, lower)
        if upper is not None and has_start:
            end = upper if end is None else minimum(end, upper)
        return is_censored | is_left | is_right, start, end

    def find_range(self, columns: Columns) -> tuple[Any, Any]:
        """Return the bounds of the (start, end] to which each row is truncated; None for no bound."""
        start = columns.get(TRUNCATED_LOWER)
        return start if start is None else self._find_exclusive_start(start), columns.get(TRUNCATED_UPPER)

    def _find_exclusive_start(self, value: Any) -> Any:
        """Return a start for which P(response > start) = P(response >= `value`)."""
        if self.support.whole:
            return -floor(-value) - 1
        return where(value > self.support.low, value, -np.inf) if self._has_mass_at_minimum else value

    @property
    def _has_mass_at_minimum(self) -> bool:
        return self.support.whole or self.support.low in self.support.atoms

    def find_sides(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """Return 1 for a row that is right-censored, -1 for one that is left-censored, and otherwise 0."""
        columns = {role: columns[role] for role in columns.keys() - {TRUNCATED_LOWER, TRUNCATED_UPPER}}
        is_censored, start, end = self.find_intervals(y, columns)
        has_no_start = True if start is None else self._is_below_support(start)
        has_no_end = True if end is None else end >= self._get_maximum(columns)
        return is_censored * (np.asarray(has_no_end, dtype=int) - has_no_start)

    def _get_maximum(self, columns: Columns) -> Any:
        trials = self.count_trials(remove_bounds(columns))
        return float(self.support.high) if trials is None else trials

    def _is_below_support(self, value: Any) -> Any:
        return value < self.support.low if self._has_mass_at_minimum else value <= self.support.low

    def _compute_tails(self, value: Any, inner: Any, mu: Any, arguments: Columns, is_needed: Any) -> Tails:
        """Return both tails at any `value`. Outside the support, `inner` keeps the gradient finite."""
        parameters = remove_bounds(arguments)
        if value is inner and not self.support.whole:  # shares its subexpressions with the density
            return compute_log_tails(self.latent, value, mu, parameters, is_needed)
        value = floor(value) if self.support.whole else value
        is_below, is_above = self._is_below_support(value), value >= self._get_maximum(arguments)
        is_inside = ~(is_below | is_above | np.False_)  # `~` would turn a Python bool into an integer
        value = where(is_inside, value, inner)
        lower, upper = compute_log_tails(self.latent, value, mu, parameters, is_inside & is_needed)
        return (
            where(is_inside, lower, where(is_below, _LOG_ZERO, 0.0)),
            where(is_inside, upper, where(is_above, _LOG_ZERO, 0.0)),
        )

    def compute_log_probability(
        self, start: Any, end: Any, mu: Any, arguments: Columns, inner: Any = None, is_needed: Any = np.True_
    ) -> Any:
        """Return log P(start < latent response <= end), from the tail in which it does not cancel.

        A bound of None is infinite. `inner` is any value in the support.
        """
        if start is None and end is None:
            return 0.0
        inner = (0.0 if self.support.whole else 0.5) if inner is None else inner
        if start is None or end is None:
            return self._compute_tails(end if start is None else start, inner, mu, arguments, is_needed)[
                end is None
            ]
        (below_start, above_start), (below_end, above_end) = (
            self._compute_tails(value, inner, mu, arguments, is_needed) for value in (start, end)
        )
        use_lower = below_end < above_start
        total, excluded = where(use_lower, below_end, above_start), where(use_lower, below_start, above_end)
        return total + log1mexp(maximum(minimum(excluded - total, -1e-100), -700.0))

    def _compute_corrections(self, y: Any, mu: Any, arguments: Columns) -> tuple[Any, Any, Any]:
        """Return whether each row is censored, its log probability if so, and that of passing truncation."""
        inner, (is_censored, start, end) = (
            self.choose_inner_values(y, arguments),
            self.find_intervals(y, arguments),
        )
        censored = self.compute_log_probability(start, end, mu, arguments, inner, is_censored)
        return (
            is_censored,
            censored,
            self.compute_log_probability(*self.find_range(arguments), mu, arguments, inner),
        )

    def _build_log_density(self, y: Tensor, mu: Tensor, **arguments: Tensor) -> Tensor:
        y, latent = clip_to_limits(y, arguments), self.latent.distribution(mu, **remove_bounds(arguments))
        density = pm.logp(latent, self.choose_inner_values(y, arguments).astype(latent.dtype), warn_rvs=False)
        is_censored, censored, retained = self._compute_corrections(y, mu, arguments)
        return where(is_censored, censored, density) - retained

    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        if parameters.keys().isdisjoint(BOUND_ROLES):
            return self.latent.distribution(mu, **parameters)
        return build_quantile_distribution(self._build_log_density, self.compute_quantiles, mu, parameters)

    @np.errstate(all="ignore")
    def compute_quantiles(self, probability: np.ndarray, mu: Any, **arguments: Any) -> np.ndarray:
        """Return quantiles of the truncated response, clipped to the censoring bounds `lower` and `upper`.

        The CDF is inverted by bisection on the bits of a float, which needs no bracket. `probability` must
        have the shape of the result.
        """
        start, end = self.find_range(arguments)
        target = np.log(probability) + self.compute_log_probability(start, end, mu, arguments)
        limits = (
            np.maximum(-np.inf if start is None else start, self.support.low - self._has_mass_at_minimum),
            (np.minimum(np.inf if end is None else end, self._get_maximum(arguments))),
        )
        low, high = (_reorder_bits(np.full(target.shape, x, dtype=float).view(np.int64)) for x in limits)
        for _ in range(_BISECTION_COUNT):
            middle = (low >> 1) + (high >> 1)
            value = _reorder_bits(middle).view(float)
            is_low = self.compute_log_probability(start, value, mu, arguments) < target
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        value = np.where(np.isfinite(target), _reorder_bits(high).view(float), np.nan)
        value = np.where(np.abs(value) < np.finfo(float).tiny, 0.0, value)  # an atom at 0 is drawn exactly
        return clip_to_limits(np.floor(value) if self.support.whole else value, arguments)

    def apply_bounds(
        self, draws: np.ndarray, rng: np.random.Generator, mu: Any, arguments: Columns
    ) -> np.ndarray:
        """Return latent `draws` with those that truncation excludes drawn again, clipped as by censoring."""
        lower, upper = arguments.get(TRUNCATED_LOWER, -np.inf), arguments.get(TRUNCATED_UPPER, np.inf)
        if (is_excluded := (draws < lower) | (draws > upper)).any():
            named = {"mu": mu, **arguments}.items()
            subset = {name: np.broadcast_to(value, draws.shape)[is_excluded] for name, value in named}
            draws = draws.copy()
            draws[is_excluded] = self.compute_quantiles(rng.random(is_excluded.sum()), **subset)
        return clip_to_limits(draws, arguments)

    @np.errstate(all="ignore")
    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the latent terms, with central differences for censored rows and for truncation."""
        inner, link = self.choose_inner_values(y, parameters), self.link_function
        information, score = self.latent.compute_irls_terms(
            inner, linear_predictor, **remove_bounds(parameters)
        )
        step = _DIFFERENCE_STEP / np.sqrt(np.maximum(information, 1.0 if link.large_effect else 0.0))
        corrections = []
        for shift in (-step, 0.0, step):
            mu = link.inverse(linear_predictor + shift)
            is_censored, censored, retained = self._compute_corrections(y, mu, parameters)
            corrections.append(np.where(is_censored, censored, np.zeros_like(mu)) - retained)
        below, centre, above = corrections
        curvature = np.where(is_censored, 0.0, information) + (2 * centre - below - above) / step**2
        slope = np.where(is_censored, 0.0, score) + (above - below) / (2 * step)
        is_valid = np.isfinite(curvature + slope)
        curvature = np.maximum(curvature, _MIN_INFORMATION_RATIO * information)
        return np.where(is_valid, curvature, information), np.where(is_valid, slope, score)


def _reorder_bits(bits: np.ndarray) -> np.ndarray:
    """Map the bits of floats to integers in the floats' order. The map is its own inverse."""
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def _delegate_attribute(name: str) -> None:
    setattr(Incomplete, name, property(lambda self: getattr(self.latent, name)))


for _name in _SHARED_ATTRIBUTES:
    _delegate_attribute(_name)
