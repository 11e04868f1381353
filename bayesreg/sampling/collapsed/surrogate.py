"""The Gaussian surrogate at an expansion point."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from bayesreg.linalg import compute_r_factor
from bayesreg.predictors import centre_columns, shift_intercept
from bayesreg.sampling.collapsed.products import compute_couplings, compute_fronts
from bayesreg.sampling.collapsed.records import Couplings, Surrogate
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.reparam.blocks import approximate_prior, iterate_coefficient_blocks, list_coefficients
from bayesreg.sampling.reparam.irls import WorkingData
from bayesreg.sites import Values

_MIN_WEIGHT_RATIO = 1e-4  # to the mean weight, so that no working response is extreme


def build_surrogate(
    system: BlockSystem, point: Values, working: Mapping[str, WorkingData], variances: np.ndarray
) -> Surrogate:
    """Return the surrogate at `point`.

    `variances` estimates the posterior variances of the coefficients, in the order of the prior's position.
    """
    predictors, size, row_count = system.problem.predictors, len(variances), len(system.problem.y)
    weights, centres, scores, offsets = np.zeros((4, len(predictors), row_count))
    surrogate = Surrogate(
        *(weights, centres, offsets, np.empty((size, row_count)), np.empty(size)),
        *(np.zeros((size, size)), np.zeros((size, size)), np.empty(size), np.empty(size, dtype=np.int64)),
        fronts=np.empty(0),
        couplings=Couplings(*np.empty((4, 0))),
        tilts=np.zeros((len(system.plans), 2, system.prior.size + 1)),
        tilt_origin=np.zeros(system.prior.size),
    )
    first_scale = system.layout.noise_scale + 1
    for number, (name, predictor) in enumerate(predictors.items()):
        data, end = working[name], system.coefficient_starts[number]
        weights[number] = data.weights * (data.noise_scale or 1.0) ** 2
        centres[number], scores[number] = predictor.evaluate_at(point), weights[number] * data.residuals
        columns, slots = centre_columns(predictor.columns, predictor.centre), end + predictor.order
        coefficients = shift_intercept(point[predictor.site], predictor.centre)
        offsets[number] = coefficients @ columns + (0.0 if predictor.offset is None else predictor.offset)
        surrogate.origin[slots] = coefficients
        priors = {
            index: approximate_prior(term, coefficients, variances[slots], point, data.noise_scale)
            for index, term in enumerate(predictor.blocks)
            if not term.has_vector_scale
        }
        scale_starts = [*accumulate((term.scale_count for term in predictor.blocks), initial=first_scale)]
        r_factor = compute_r_factor(columns.T, weights=data.weights) if priors else columns
        for block in iterate_coefficient_blocks(predictor, r_factor, coefficients, priors, as_one=False):
            indices, variance = list_coefficients(predictor, block.vectors), (block.scale or 1.0) ** 2
            span = slice(end, end := end + len(indices))
            surrogate.columns[span] = block.inverse @ columns[indices]
            surrogate.basis[span, slots[indices]] = block.inverse
            surrogate.precision[span, span] = block.prior.precision * variance
            surrogate.score[span] = block.prior.score * variance
            surrogate.prior_scales[span] = scale_starts[block.vectors[0]]
        for term, start in zip(predictor.blocks, scale_starts, strict=False):
            if term.has_vector_scale:  # a diagonal basis keeps each coefficient's scale a factor of one row
                rows, indices = np.arange(end, end := end + len(term.indices)), term.indices
                norms = np.sqrt(np.square(columns[indices]) @ data.weights)
                units = 1 / (norms + norms.mean())
                surrogate.columns[rows] = units[:, None] * columns[indices]
                surrogate.basis[rows, slots[indices]], surrogate.precision[rows, rows] = units, units**2
                surrogate.score[rows] = -units * coefficients[indices]
                surrogate.prior_scales[rows] = start + np.arange(len(rows))
        first_scale = scale_starts[-1]
    return replace_likelihood(system, surrogate, weights, centres, scores)


def replace_likelihood(
    system: BlockSystem, surrogate: Surrogate, weights: np.ndarray, centres: np.ndarray, scores: np.ndarray
) -> Surrogate:
    """Return the surrogate with these curvatures and `scores` at `centres`, each (predictors, rows)."""
    weights = np.maximum(weights, _MIN_WEIGHT_RATIO * np.abs(weights).mean(axis=1, keepdims=True))
    surrogate = surrogate._replace(weights=weights, responses=centres + scores / weights)
    return surrogate._replace(
        fronts=compute_fronts(system, surrogate), couplings=compute_couplings(system, surrogate)
    )
