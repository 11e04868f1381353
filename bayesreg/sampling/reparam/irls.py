"""Iteratively reweighted least squares: the likelihood as a quadratic in each linear predictor.

The predictors are expanded one at a time, with the others held, as in the RS algorithm for distributional
regression (Rigby and Stasinopoulos 2005).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from bayesreg.graph.problem import Problem
from bayesreg.likelihoods import Additive
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.sites import MEAN, Values

_MIN_WEIGHT_RATIO = 1e-9  # to the largest, so that a row that is predicted perfectly has a finite residual
_DIFFERENCE_STEP, _MIN_INFORMATION = 0.01, 1e-4  # on the link's scale


@dataclass(frozen=True)
class WorkingData:
    """The log likelihood is about -sum(weights * (residuals - change in the linear predictor)**2) / 2."""

    weights: np.ndarray  # (rows,)
    residuals: np.ndarray  # (rows,)
    noise_scale: float | None = (
        None  # the likelihood's scale, if the weights are proportional to its power -2
    )
    decorrelate: Callable[[np.ndarray], np.ndarray] | None = None  # (..., rows), under correlated noise


def compute_working_data(problem: Problem, point: Values, is_initial: bool = False) -> dict[str, WorkingData]:
    """Return each predictor's IRLS weights and working residuals at `point`.

    An initial point is poor, so there the mean is expanded around each row's own response.
    """
    likelihood, noise = problem.likelihood, problem.noise
    predictors = {name: predictor.evaluate_at(point) for name, predictor in problem.predictors.items()}
    if isinstance(likelihood, CategoryLikelihood):
        arguments = likelihood.build_arguments(point, problem.columns, predictors)
        compute_terms = partial(likelihood.compute_irls_terms, problem.y, predictors[MEAN], **arguments)
        return {name: _build_working_data(problem, *compute_terms(predictor=name)) for name in predictors}
    centre = predictors[MEAN]
    if is_initial and not likelihood.is_linear:
        centre = likelihood.link_function.forward(likelihood.initialize_mu(problem.y, problem.columns))
    arguments = likelihood.build_arguments(point, problem.columns, predictors)
    scaled = _apply_errors(problem, arguments)
    information, scores = likelihood.compute_irls_terms(problem.y, centre, **scaled)
    information = np.maximum(information, _MIN_WEIGHT_RATIO * information.max() + np.finfo(float).tiny)
    scale = likelihood.compute_noise_scale(arguments)
    counts = 1.0 if problem.weights is None else problem.weights
    working = {
        MEAN: WorkingData(
            weights=information * counts,
            residuals=centre - predictors[MEAN] + scores / information,
            noise_scale=float(scale) if scale is not None and np.ndim(scale) == 0 else None,
            decorrelate=partial(_whiten_noise, problem, point) if noise and not noise.independent else None,
        )
    }
    for name in list(predictors)[1:]:
        below, above = (
            _compute_scores(problem, point, predictors | {name: predictors[name] + step}, name)
            for step in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)
        )
        # One weight serves all rows, since the observed information of a single row is noisy. It is at
        # least the mean score, which limits Newton's step in the intercept to 1.
        scores = (below + above) / 2
        curvature, score = np.average([(below - above) / (2 * _DIFFERENCE_STEP), scores], 1, problem.weights)
        weight = max(curvature, abs(score), _MIN_INFORMATION)
        working[name] = WorkingData(np.full(len(scores), weight) * counts, scores / weight)
    return working


def _build_working_data(problem: Problem, information: np.ndarray, scores: np.ndarray) -> WorkingData:
    return WorkingData(
        information * (1.0 if problem.weights is None else problem.weights), scores / information
    )


def _compute_scores(problem: Problem, point: Values, predictors: Mapping[str, np.ndarray], name: str) -> Any:
    """Return the derivative of each row's log likelihood in the linear predictor of the parameter `name`."""
    likelihood = problem.likelihood
    if (
        likelihood.additive and name == likelihood.scale_field
    ):  # a location-scale family has it in closed form
        arguments = likelihood.build_arguments(point, problem.columns, predictors)
        scale = likelihood.compute_noise_scale(arguments)
        residuals = (problem.y - likelihood.link_function.inverse(predictors[MEAN])) / scale
        residuals = scale * (_whiten_noise(problem, point, residuals) if problem.noise else residuals)
        _, scores = cast(Additive, likelihood).compute_score(residuals, **arguments)
        return likelihood.scale_power * (residuals * scores - 1)

    from bayesreg.graph import compute_log_likelihood

    def compute_shifted(step: float) -> np.ndarray:
        shifted = {**predictors, name: predictors[name] + step}
        arguments = _apply_errors(problem, likelihood.build_arguments(point, problem.columns, shifted))
        return compute_log_likelihood(likelihood, problem.y, predictors[MEAN], arguments)

    return (compute_shifted(_DIFFERENCE_STEP) - compute_shifted(-_DIFFERENCE_STEP)) / (2 * _DIFFERENCE_STEP)


def _apply_errors(problem: Problem, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the noise's scale multiplied by any known standard errors."""
    errors = problem.noise_arrays.get("se")
    return arguments if errors is None else problem.likelihood.rescale_noise(arguments, errors)


def _whiten_noise(problem: Problem, point: Values, values: np.ndarray) -> np.ndarray:
    assert problem.noise is not None
    learned = {name: point[name] for name in problem.noise_parameters}
    return problem.noise.whiten_values(values, problem.noise_arrays, **learned)
