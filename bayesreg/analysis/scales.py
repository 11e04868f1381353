"""Back-transformation of a transformed response, such as log(y), to the scale of the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, cast

import numpy as np

from bayesreg.analysis.blocks import map_row_blocks
from bayesreg.analysis.expectations import compute_cumulant, compute_expectation, compute_median
from bayesreg.analysis.posterior import BoundModel, Posterior, check_choice, get_row_weights
from bayesreg.analysis.response import Responses, forecast_responses

Scale = Literal["formula", "data"]

_TAIL_POINTS = 2.0 ** np.arange(100)
_TEST_POINTS = np.array([0.25, 0.5, 0.75])  # inside the domain of every step of a response's transform


@dataclass(frozen=True, eq=False)
class BackTransform:
    """The inverse of a model's response transform. Calling it maps values to the data's scale."""

    model: BoundModel

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.model.design.encoder.response.to_data_scale(values)

    @cached_property
    def rate(self) -> float | None:
        """`rate` where this function is a + b * exp(rate * z); 0 where it is affine; otherwise None."""
        rate = 0.0
        for step in self._steps:
            slopes = np.broadcast_to(step.slope(_TEST_POINTS), _TEST_POINTS.shape)
            first, second = -np.diff(np.log(np.abs(slopes))) / np.diff(step.forward(_TEST_POINTS))
            if not np.ptp(slopes):
                rate /= slopes[0]
            elif rate or abs(first - second) > 1e-12 * abs(first):
                return None
            else:
                rate = first
        return float(rate)

    @cached_property
    def has_mean(self) -> bool:
        """Whether the regression function exists on the data's scale, in every draw and training row."""
        model, likelihood = self.model, self.model.resolved.likelihood
        if self.rate == 0 or likelihood.regression_function != "mean":
            return True
        with np.errstate(all="ignore"):  # where the data are infinite, as at 0 for 1 / y
            poles = reduce(lambda y, step: step.forward(y), self._steps, np.array([-np.inf, np.inf]))
        if ((poles > likelihood.support.low) & (poles < likelihood.support.high)).any():
            return False
        if not isinstance(model, Posterior):  # closed form: Normal, or log-normal with only power moments
            from bayesreg.oracle.prediction import has_finite_mean

            is_integrable = likelihood.gaussian_noise or bool(np.isfinite(self(_TAIL_POINTS)).all())
            return is_integrable and has_finite_mean(cast(Any, model).solution, model.design, self)
        if likelihood.gaussian_noise:
            return True
        design = model.design
        indices, responses_at = np.flatnonzero(get_row_weights(design)), forecast_responses(model, design)
        if likelihood.additive and len(design.predictors) == 1 and design.se is None and not design.columns:
            indices = indices[:1]

        def check_block(block: slice) -> bool:
            return not np.any(_find_infinite_moments(responses_at(indices[block]), self, order=1))

        return all(map_row_blocks(model, len(indices), check_block))

    def compute_sd(self, responses: Responses, draws: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each row's sd of `values`, the transformed `draws`. It is infinite if it does not exist."""
        bound = np.abs(self(np.array([draws.min(axis=0), draws.max(axis=0)]))).max(axis=0)
        crosses_pole = np.abs(values).max(axis=0) > bound * (1 + 1e-9)
        with np.errstate(over="ignore", invalid="ignore"):
            sd = values.std(axis=0, ddof=1)
        is_infinite = crosses_pole | np.isnan(sd) | _find_infinite_moments(responses, self, order=2)
        return np.where(is_infinite, np.inf, sd)

    @property
    def _steps(self) -> Sequence[Any]:
        return self.model.design.encoder.response.steps or ()


def build_back_transform(model: BoundModel, scale: Scale) -> BackTransform | None:
    """Return the function that maps predictions to `scale`, or None if they need no transform."""
    check_choice("scale", scale, Scale)
    response = model.design.encoder.response
    if scale == "formula" or not response.transformed:
        return None
    response.to_data_scale(())  # raises if the transform has no inverse
    return BackTransform(model)


def get_statistic(transform: BackTransform | None) -> str:
    """Return the name of a table's first column: "mean", or "median" where the data have no mean."""
    return "mean" if transform is None or transform.has_mean else "median"


def compute_regression_function(responses: Responses, transform: BackTransform | None) -> np.ndarray:
    """Return (draws, rows) of the response's mean after `transform`; or its median, where it has no mean.

    Under quantile regression, the result is the transformed quantile.
    """
    if transform is None:
        return responses.compute_mean()
    if transform.rate == 0 or responses.likelihood.regression_function != "mean":
        return transform(responses.compute_mean())
    if not transform.has_mean:
        return transform(compute_median(responses))
    if transform.rate and responses.likelihood.additive:
        mean = transform(responses.mu + compute_cumulant(responses, transform.rate) / transform.rate)
    else:
        mean = compute_expectation(responses, transform)
    is_infinite = _find_infinite_moments(responses, transform, order=1)  # possible beyond the training rows
    return np.where(is_infinite, np.inf, mean) if np.any(is_infinite) else mean


def _find_infinite_moments(responses: Responses, transform: BackTransform, order: int) -> np.ndarray | bool:
    """Return the mask of rows where, in some draw, the moment's integrand does not decay before overflow."""
    if responses.likelihood.gaussian_noise:
        return False
    diverges = np.zeros(responses.eta.shape[1], dtype=bool)
    with np.errstate(all="ignore"):
        for points in (_TAIL_POINTS, -_TAIL_POINTS):
            log_integrands = [
                order * np.log(np.abs(transform(y))) + np.log(np.abs(y)) + responses.compute_logp(y)
                for y in points[np.isfinite(transform(points))][-2:]
            ]
            if len(log_integrands) == 2:
                diverges |= (log_integrands[1] > log_integrands[0] - 1e-6).any(axis=0)
    return diverges
