"""Likelihoods for a response that is one of several categories, ordered or not."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self, final

import numpy as np
from pydantic import BeforeValidator, Field, StrictInt, WithJsonSchema, model_validator

from bayesreg import priors
from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import NO_COLUMNS, Columns, Likelihood, Support
from bayesreg.likelihoods.cumulative import LOG_INTERVAL_PROBABILITIES, get_namespace
from bayesreg.likelihoods.links import LINKS, Link
from bayesreg.priors.base import Tensor
from bayesreg.records import AnyKind, FieldError
from bayesreg.sites import MEAN, THRESHOLDS, Site, format_category_predictor, format_coefficient_site

_DIFFERENCE_STEP, _MIN_INFORMATION = 1e-3, 1e-8  # in a linear predictor
_OUTER_EDGE = 1e8  # stands for infinity, whose products with 0 would make gradients NaN
_GAP_PRIOR_WIDTH = 1.5  # relative to the mean gap between equally likely categories


def _parse_levels(value: Any) -> tuple[str, ...]:
    from bayesreg.io.values.labels import to_label  # it imports pandas

    if isinstance(value, str | Mapping | set) or not np.iterable(value):
        raise ValueError(f"Expected a list of the response's categories, not {value!r:.60}.")
    labels = tuple(map(to_label, value))
    if len(labels) < 2 or len(set(labels)) < len(labels) or not all(labels):
        raise ValueError(f"Expected two or more distinct, non-empty labels, not {list(labels)!r:.60}.")
    return labels


_LEVELS_SCHEMA = {"type": "array", "items": {"type": ["string", "number", "boolean"]}, "minItems": 2}
Levels = Annotated[tuple[str, ...], BeforeValidator(_parse_levels), WithJsonSchema(_LEVELS_SCHEMA)]


class CategoryLikelihood(Likelihood):
    """A likelihood of a category's index, whose regression function is the categories' probabilities.

    `mu` is the linear predictor itself: the link acts inside `compute_logp`, from which the distribution, the
    draws and the probabilities all follow.
    """

    support: ClassVar[Support] = Support("one of its categories", whole=True)
    may_reject_outliers: ClassVar[bool] = False
    is_ordered: ClassVar[bool]

    levels: Levels | None = None

    @property
    def link_function(self) -> Link:
        return replace(LINKS["identity"], large_effect=LINKS[self.link_name].large_effect, bounded=True)

    @property
    def counts_events(self) -> bool:
        return False

    def get_link_name(self, predictor: str) -> str:
        return self.link_name

    def get_link(self, predictor: str) -> Link:
        return self.link_function

    def initialize_mu(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return np.zeros(np.shape(y))

    def remove_labels(self) -> Self:
        return self.model_copy(update={"levels": None})

    def bind_levels(self, levels: tuple[str, ...], counts: np.ndarray | None) -> Self:
        """Return the likelihood for `levels`. `counts` has their weights, unless they must not be used."""
        return self.replace(levels=levels)

    def estimate_intercepts(self, counts: np.ndarray) -> dict[str, float]:
        """Return, by predictor, the intercept that fits the categories' `counts` with no other term."""
        raise NotImplementedError

    def count_categories(self, **parameters: Any) -> Any:
        """Return the number of categories, which a likelihood without labels has only in its parameters."""
        raise NotImplementedError

    def compute_logp(self, y: Any, mu: Any, **parameters: Any) -> Any:
        """Return the log probability of the category indices `y`, for arrays or PyTensor variables."""
        raise NotImplementedError

    def compute_probability(self, category: int, mu: np.ndarray, **parameters: Any) -> np.ndarray:
        """Return the probability of the category at the index `category`."""
        return np.exp(self.compute_logp(np.array(category), mu, **parameters))

    def compute_probabilities(self, mu: np.ndarray, **parameters: Any) -> np.ndarray:
        """Return the probabilities (categories, *`mu`'s shape)."""
        indices = range(self.count_categories(**parameters))
        return np.array([self.compute_probability(index, mu, **parameters) for index in indices])

    def draw_categories(self, rng: np.random.Generator, mu: np.ndarray, **parameters: Any) -> np.ndarray:
        """Return a category's index, as a float, for each entry of `mu`, by inverse transform sampling."""
        cumulative = self.compute_probabilities(mu, **parameters)[:-1].cumsum(axis=0)
        return (cumulative < rng.random(cumulative.shape[1:])).sum(axis=0, dtype=float)

    @final
    def distribution(self, mu: Tensor, **parameters: Tensor) -> Tensor:
        def build_logp(y: Tensor, mu: Tensor, *values: Tensor) -> Tensor:
            return self.compute_logp(y, mu, **dict(zip(parameters, values, strict=True)))

        def build_draws(mu: Tensor, *values_and_size: Tensor) -> Tensor:
            *values, size = values_and_size
            count = self.count_categories(**dict(zip(parameters, values, strict=True)))
            logits = build_logp(pt.shape_padright(pt.arange(count), mu.ndim), mu, *values)
            return pm.Categorical.dist(p=pt.moveaxis(pt.exp(logits), 0, -1), size=size)

        signature = ",".join(["()", *["(k)" if self.is_ordered else "()"] * len(parameters)]) + "->()"
        return pm.CustomDist.dist(
            mu, *parameters.values(), dist=build_draws, logp=build_logp, signature=signature, dtype="int64"
        )

    def compute_irls_terms(
        self, y: np.ndarray, linear_predictor: np.ndarray, predictor: str = MEAN, **parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed information and the score in `predictor`, by central differences."""
        arguments = {MEAN: linear_predictor, **parameters}
        below, centre, above = (
            self.compute_logp(np.asarray(y), **arguments | {predictor: arguments[predictor] + step})
            for step in (-_DIFFERENCE_STEP, 0.0, _DIFFERENCE_STEP)
        )
        information = np.maximum((2 * centre - above - below) / _DIFFERENCE_STEP**2, _MIN_INFORMATION)
        return information, (above - below) / (2 * _DIFFERENCE_STEP)


class Ordinal(CategoryLikelihood):
    """Ordered categories, by the cumulative model P(y <= k) = F(threshold[k] - eta).

    The predictor keeps an intercept, which is minus the threshold `anchor`, and `gap` has the distances
    between adjacent thresholds. A summary shows the thresholds instead of those two.

    Args:
        levels: The categories, from lowest to highest. By default, those of an ordered categorical column, or
            the numbers that occur.
        gap: The prior of each distance between adjacent thresholds.
        anchor: The index, from 0, of the threshold that is minus the intercept. By default, that nearest to
            the median response; or the middle one, if the intercept has a given prior.
        link: `"logit"` (the default), `"probit"` or `"cloglog"`, which is the inverse of F.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Ordinal(levels=["low", "medium", "high"])
        Ordinal(levels=('low', 'medium', 'high'))
    """

    kind: ClassVar[str] = "ordinal"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")
    parameters: ClassVar[tuple[str, ...]] = ("gap",)
    internal_coefficients: ClassVar[tuple[str, ...]] = ("Intercept",)
    is_ordered: ClassVar[bool] = True

    gap: Annotated[priors.PositivePrior, AnyKind(priors.PositivePrior)] | None = None
    anchor: Annotated[StrictInt, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if self.gap and not self.gap.proper:
            raise FieldError(f"Must be a proper prior, not {self.gap.kind}.", ("gap",))
        if self.levels and self.anchor and self.anchor > len(self.levels) - 2:
            reason = f"Must be at most {len(self.levels) - 2}, the last threshold's index, not {self.anchor}."
            raise FieldError(reason, ("anchor",))
        return self

    def map_fields(self) -> dict[str, tuple[str, float]]:
        return {} if self._is_binary else super().map_fields()

    def remove_labels(self) -> Self:
        # As a float, the anchor is an input of the compiled graph and not part of its structure.
        levels = ("0", "1") if self._is_binary else None
        return self.model_copy(update={"levels": levels, "anchor": float(self.anchor or 0)})

    def bind_levels(self, levels: tuple[str, ...], counts: np.ndarray | None) -> Self:
        anchor = self.anchor
        if anchor is None:
            shares = _compute_cumulative_shares(np.ones(len(levels)) if counts is None else counts)
            anchor = int(np.abs(shares - 0.5).round(12).argmin())
        return self.replace(levels=levels, anchor=anchor)

    def list_vector_labels(self) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(self.map_fields(), (self.levels or ())[1:-1])

    def list_derived_sites(self) -> tuple[Site, ...]:
        levels = self.levels or ()
        labels = tuple(f"{lower}|{upper}" for lower, upper in pairwise(levels))
        rows = tuple(f"{THRESHOLDS}[{label}]" for label in labels)
        return (Site(THRESHOLDS, {f"{THRESHOLDS}_between": labels}, rows),)

    def compute_derived_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        intercept = values[format_coefficient_site(MEAN)][..., 0, None]
        return {THRESHOLDS: self._accumulate_gaps(values.get("gap")) - intercept}

    def build_arguments(
        self,
        values: Mapping[str, Any],
        columns: Columns = NO_COLUMNS,
        linear_predictors: Columns = NO_COLUMNS,
    ) -> dict[str, Any]:
        """Return `edges` (..., categories + 1): the thresholds less the anchor's, between two outer edges.

        `values["gap"]` is (gaps,), or (..., gaps, rows or 1).
        """
        gaps = values.get("gap")
        inner = self._accumulate_gaps(gaps if gaps is None or gaps.ndim == 1 else gaps.swapaxes(-1, -2))
        xp = get_namespace(inner)
        outer = xp.full_like(inner[..., 0, None], _OUTER_EDGE)
        return {"edges": xp.concatenate([-outer, inner, outer], axis=-1)}

    def suggest_value(self, field: str, noise_sd: float) -> float:
        """Return the mean gap between equally likely categories."""
        thresholds = self._estimate_thresholds(np.ones(max(len(self.levels or ()), 3)))
        return float(np.diff(thresholds).mean())

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.HalfStudentT(nu=4, sigma=_GAP_PRIOR_WIDTH * self.suggest_value(field, spread))

    def estimate_intercepts(self, counts: np.ndarray) -> dict[str, float]:
        return {MEAN: -float(self._estimate_thresholds(counts)[self.anchor or 0])}

    def estimate_gaps(self, counts: np.ndarray) -> np.ndarray:
        """Return the gaps that fit the categories' `counts` with no predictor."""
        return np.diff(self._estimate_thresholds(counts))

    def count_categories(self, **parameters: Any) -> Any:
        return parameters["edges"].shape[-1] - 1

    @np.errstate(all="ignore")
    def compute_logp(self, y: Any, mu: Any, **parameters: Any) -> Any:
        return LOG_INTERVAL_PROBABILITIES[self.link_name](parameters["edges"], y.astype("int64"), mu)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        """Return the expected index of the category, which residuals and R^2 use."""
        probabilities = self.compute_probabilities(mu, **parameters)
        return np.tensordot(np.arange(len(probabilities)), probabilities, 1)

    def variance(self, mu: Any, **parameters: Any) -> Any:
        probabilities = self.compute_probabilities(mu, **parameters)
        mean = np.tensordot(np.arange(len(probabilities)), probabilities, 1)
        return sum(probability * (index - mean) ** 2 for index, probability in enumerate(probabilities))

    @property
    def _is_binary(self) -> bool:
        return len(self.levels or ()) == 2

    def _estimate_thresholds(self, counts: np.ndarray) -> np.ndarray:
        return LINKS[self.link_name].forward(_compute_cumulative_shares(counts))

    def _accumulate_gaps(self, gaps: Any) -> Any:
        """Return the thresholds (..., gaps + 1) less the anchor's, from `gaps` (..., gaps)."""
        if gaps is None:
            return np.zeros(1)
        xp = get_namespace(gaps)
        totals = xp.concatenate([xp.zeros_like(gaps[..., 0, None]), xp.cumsum(gaps, axis=-1)], axis=-1)
        anchor: Any = self.anchor
        return totals - totals[..., anchor.astype("int64") if hasattr(anchor, "owner") else int(anchor), None]


class Categorical(CategoryLikelihood):
    """Unordered categories, by multinomial logistic regression.

    Each category but the first, which is the reference, has its own predictor of the model's formula: the log
    of its probability over the reference's.

    Args:
        levels: The categories, the reference first. By default, those that occur, in the order of a
            categorical column or else sorted.
        link: `"logit"`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.Categorical(levels=["car", "bus", "train"])
        Categorical(levels=('car', 'bus', 'train'))
    """

    kind: ClassVar[str] = "categorical"
    links: ClassVar[tuple[str, ...]] = ("logit",)
    is_ordered: ClassVar[bool] = False

    def build_arguments(
        self,
        values: Mapping[str, Any],
        columns: Columns = NO_COLUMNS,
        linear_predictors: Columns = NO_COLUMNS,
    ) -> dict[str, Any]:
        """Return the linear predictors of the third and later categories. `mu` is the second's."""
        return {name: value for name, value in linear_predictors.items() if name != MEAN}

    def estimate_intercepts(self, counts: np.ndarray) -> dict[str, float]:
        logits = np.log((counts[1:] + 0.5) / (counts[0] + 0.5)).tolist()
        return {format_category_predictor(index): logit for index, logit in enumerate(logits, 1)}

    def count_categories(self, **parameters: Any) -> Any:
        return len(parameters) + 2

    def compute_logp(self, y: Any, mu: Any, **parameters: Any) -> Any:
        xp, logits = get_namespace(mu), self._list_logits(mu, parameters)
        peak = reduce(xp.maximum, logits, 0.0)
        if xp is pt:
            from pytensor.gradient import disconnected_grad

            peak = disconnected_grad(peak)
        # With log1p, PyTensor does not rewrite the sum as a second, slower log-sum-exp.
        excess = sum((xp.exp(logit - peak) for logit in logits), xp.exp(-peak) - 1)
        is_equal = pt.eq if xp is pt else np.equal
        observed = sum(xp.where(is_equal(y, index), logit, 0.0) for index, logit in enumerate(logits, 1))
        return observed - peak - xp.log1p(excess)

    def compute_probabilities(self, mu: np.ndarray, **parameters: Any) -> np.ndarray:
        logits = np.array(np.broadcast_arrays(0.0, *self._list_logits(mu, parameters)))
        odds = np.exp(logits - logits.max(axis=0))
        return odds / odds.sum(axis=0)

    def mean(self, mu: Any, **parameters: Any) -> Any:
        raise make_unordered_error()

    def variance(self, mu: Any, **parameters: Any) -> Any:
        raise make_unordered_error()

    def _list_logits(self, mu: Any, parameters: Mapping[str, Any]) -> list[Any]:
        return [mu, *(parameters[format_category_predictor(index + 2)] for index in range(len(parameters)))]


def make_unordered_error() -> InputError:
    return InputError(
        "Under the categorical likelihood the response has no order, and so no mean, residuals, R² or "
        "predictive intervals. Use `predict`, `plot_predictive` or `loo`."
    )


def _compute_cumulative_shares(counts: np.ndarray) -> np.ndarray:
    """Return the share of rows at or below each threshold, after half a row is added to each category."""
    return np.cumsum(counts + 0.5)[:-1] / np.sum(counts + 0.5)
