"""The location and scale of what a predictor must fit. Default priors and initial values follow them."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from bayesreg.design.arrays import PredictorRows
from bayesreg.design.encoder import Design
from bayesreg.design.terms.predictor import PredictorEncoder
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.likelihoods.zero_mixture import Hurdle
from bayesreg.model import Model
from bayesreg.resolve.moments import ColumnMoments, DesignMoments, compute_column_moments, get_design_moments
from bayesreg.sites import MEAN


@dataclass(frozen=True)
class Target:
    """The target of the predictor `name`, on its link's scale.

    This class serves a parameter that the data do not show directly: its scale is 1, and its centre is a
    plausible value. `MeanTarget` takes both from the response.
    """

    model: Model
    design: Design
    name: str

    @property
    def terms(self) -> PredictorEncoder:
        return self.design.encoder.predictors[self.name]

    @property
    def rows(self) -> PredictorRows:
        return self.design.predictors[self.name]

    @cached_property
    def moments(self) -> DesignMoments:
        return get_design_moments(self.design, self.model.likelihood)

    @cached_property
    def columns(self) -> ColumnMoments:
        return compute_column_moments(self.rows.matrix, self.design.weights)

    @cached_property
    def centre(self) -> float:
        """The linear predictor of the average row, less its offset."""
        likelihood, offset = self.model.likelihood, self.rows.offset
        value = likelihood.suggest_value(self.name, estimate_noise_scale(self.model, self.design))
        mean_offset = 0.0 if offset is None else np.average(offset, weights=self.design.weights)
        return float(likelihood.get_link(self.name).forward(value) - mean_offset)

    @property
    def scale(self) -> float:
        """The sd that the terms may have to explain, with the part of `centre` that they cannot fit."""
        unfitted = 0.0 if self.terms.has_intercept else self.centre * self.columns.constant_residual
        return float(np.hypot(1.0, unfitted))

    @property
    def noise_sd(self) -> float:
        """The standard error of the linear predictor from one row."""
        return 1.0

    @property
    def sigma(self) -> float | None:
        """An estimate of the likelihood's scale, if priors on this predictor may be multiples of it."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether the predictor has the response's units. If not, large values are implausible."""
        return False

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is least squares in the predictor, with one scale for all rows."""
        return False

    @property
    def is_probability(self) -> bool:
        return self.model.likelihood.get_link(self.name).bounded

    @property
    def informative_columns(self) -> ColumnMoments | None:
        """The moments of the rows whose likelihood depends on the predictor; None if all rows' does."""
        return self.columns if self.name == MEAN and isinstance(self.model.likelihood, Hurdle) else None

    def estimate_coefficients(self) -> tuple[np.ndarray, float]:
        """Return initial coefficients, and the sd of what they leave for group terms to explain."""
        return self.centre * self.columns.constant_fit.coefficients, 0.5

    def estimate_standard_errors(self) -> np.ndarray:
        """Return each coefficient's approximate standard error, given the others."""
        sds = self.columns.sd if self.terms.has_intercept else self.columns.rms
        return self.noise_sd / sds / np.sqrt(self.moments.n_rows)


class MeanTarget(Target):
    """The target of the mean: the response."""

    @cached_property
    def columns(self) -> ColumnMoments:
        return self.moments.columns

    @cached_property
    def centre(self) -> float:
        return self.moments.centre

    @property
    def scale(self) -> float:
        # A few rows can agree far more closely than their known noise, which says nothing about the mean.
        return max(self.moments.response_scale, self._known_noise_sd)

    @property
    def noise_sd(self) -> float:
        return self.moments.noise_sd

    @property
    def sigma(self) -> float | None:
        if self.model.likelihood.scale_field in ("", *self.design.predictors):
            return None
        # With no response, a prior can still ask whether there is a scale. Its `unit` would be refused.
        return 1.0 if self.design.y is None else estimate_noise_scale(self.model, self.design)

    @property
    def is_linear(self) -> bool:
        return self.model.likelihood.link_function.large_effect is None

    @property
    def is_gaussian(self) -> bool:
        is_normal = self.model.effective_likelihood.transform_to_gaussian(np.ones(1)) is not None
        return is_normal and len(self.design.predictors) == 1

    def estimate_coefficients(self) -> tuple[np.ndarray, float]:
        return self.moments.least_squares.coefficients, self.moments.residual_sd

    @cached_property
    def _known_noise_sd(self) -> float:
        likelihood, noise = self.model.likelihood, self.model.effective_noise
        if not (likelihood.is_linear and likelihood.scale_field):
            return 0.0
        setting, power = getattr(likelihood, likelihood.scale_field), likelihood.scale_power
        if setting is None and noise and noise.sets_scale:
            setting = 1.0
        is_fixed = isinstance(setting, float)
        return setting**power * _compute_unit_noise_sd(self.model, self.design) if is_fixed else 0.0


class CategoryTarget(Target):
    """The target of a predictor of an ordinal or categorical response: the categories' frequencies."""

    @cached_property
    def centre(self) -> float:
        likelihood, offset = (
            cast(CategoryLikelihood, bind_categories(self.model, self.design)),
            self.rows.offset,
        )
        mean_offset = 0.0 if offset is None else np.average(offset, weights=self.design.weights)
        return float(likelihood.estimate_intercepts(count_categories(self.design))[self.name] - mean_offset)

    @property
    def scale(self) -> float:
        unfitted = 0.0 if self.terms.has_intercept else self.centre * self.columns.constant_residual
        return float(np.hypot(self._large_effect, unfitted))

    @property
    def noise_sd(self) -> float:
        counts = count_categories(self.design) + 0.5
        if self.terms.category is None:  # the latent noise's sd, and the efficiency that ties leave
            return float(self._large_effect / np.sqrt(1 - ((counts / counts.sum()) ** 3).sum()))
        own_count = counts[self.design.encoder.response.categories.index(self.terms.category)]
        return float(np.sqrt(counts.sum() * (1 / own_count + 1 / counts[0])))

    @property
    def _large_effect(self) -> float:
        return self.model.likelihood.link_function.large_effect or 1.0


def count_categories(design: Design) -> np.ndarray:
    """Return the total weight of each category of the response; zeros if the rows have no response."""
    count = len(design.encoder.response.categories)
    return np.zeros(count) if design.y is None else np.bincount(design.y.astype(int), design.weights, count)


def bind_categories(model: Model, design: Design) -> Likelihood:
    """Return the model's likelihood, with the response's categories if it has any."""
    if not isinstance(likelihood := model.likelihood, CategoryLikelihood):
        return likelihood
    # A given prior on the intercept must mean the same for any data.
    is_given = model.intercept_prior or "Intercept" in model.term_priors
    return likelihood.bind_levels(
        design.encoder.response.categories, None if is_given else count_categories(design)
    )


def build_targets(model: Model, design: Design) -> dict[str, Target]:
    """Return the target of each predictor."""
    if design.encoder.response.categories:
        return {name: CategoryTarget(model, design, name) for name in design.predictors}
    return {name: (MeanTarget if name == MEAN else Target)(model, design, name) for name in design.predictors}


def estimate_noise_scale(model: Model, design: Design, explained: bool = True) -> float:
    """Return the likelihood's scale at least squares or, unless `explained`, with no predictors."""
    likelihood, moments = model.likelihood, get_design_moments(design, model.likelihood)
    sd = moments.residual_sd if explained else moments.response_scale
    if likelihood.additive and not likelihood.is_linear and design.y is not None:
        sd = compute_column_moments(design.y[:, None], design.weights).sd[0]  # not on the link's scale
    return float(sd / _compute_unit_noise_sd(model, design))


def _compute_unit_noise_sd(model: Model, design: Design) -> float:
    """Return the median row's noise sd where the likelihood's scale is 1."""
    noise = model.effective_noise
    if not (noise and noise.independent):  # only independent rows have weights
        return noise.estimate_sd(design) if noise else 1.0
    sds = noise.apply_cholesky(np.ones(len(design)), noise.prepare_arrays(design))
    return float(np.quantile(sds, 0.5, weights=design.weights, method="inverted_cdf"))
