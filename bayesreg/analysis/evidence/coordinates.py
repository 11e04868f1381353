"""Coordinates in which a posterior is close to a Gaussian copula, whatever its funnels and modes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.analysis.evidence.conditional import ConditionalNormal
from bayesreg.graph.centred import CentredDensity
from bayesreg.graph.problem import Problem
from bayesreg.sampling.reparam.irls import WorkingData, compute_working_data
from bayesreg.sites import Values

_EXPANSION_DRAWS = 64  # over which the IRLS terms are averaged
_BLOCK_SIZE = 2**21  # array elements in a batch of precision matrices
_MIN_PROBABILITY = 1e-4  # of a mixture's component under the proposal


class WhitenedDensity:
    """The joint density of the data and of (hyperparameters, whitened latent values, indicator scores).

    The latent values are whitened by `ConditionalNormal`. A mixture's indicator c, of approximate posterior
    probability p[c], is dequantised: it is the c-th of the intervals that divide a standard Normal score s
    into those probabilities, and the density is multiplied by phi(s) / p[c]. Neither changes the integral.

    Args:
        density: The density in centred coordinates.
        points: Its posterior draws (draws, size), from which the coordinates are chosen.
        sites: The same draws, by site.

    Attributes:
        correlated: The coordinates other than the group effects.
        cost: The number of array elements that the evaluation of one point takes.
    """

    def __init__(self, density: CentredDensity, points: np.ndarray, sites: Values) -> None:
        self._density, problem = density, density.problem
        working = _average_working_data(problem, sites)
        self._conditionals = [
            ConditionalNormal(density, predictor, points, working[name])
            for name, predictor in problem.predictors.items()
        ]
        self._edges, self._score_columns, end = {}, {}, density.plain.size
        for name, log_probabilities in density.compute_indicator_log_probabilities(points).items():
            totals = np.cumsum(np.exp(log_probabilities).mean(axis=0) + _MIN_PROBABILITY, axis=1)
            self._edges[name] = np.pad(totals / totals[:, -1:], ((0, 0), (1, 0)))  # (size, components + 1)
            self._score_columns[name] = slice(end, end := end + len(totals))
        coefficients = (conditional.coefficients for conditional in self._conditionals)
        self.correlated = np.r_[density.hyperparameters, *coefficients, density.plain.size : end]
        self._width = max(1, *(conditional.width for conditional in self._conditionals))
        self.cost = self._width + len(problem.y)

    def whiten_draws(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return centred posterior draws in these coordinates. Indicators are drawn given each point."""
        indicators, scores = {}, []
        for name, logits in self._density.compute_indicator_log_probabilities(points).items():
            edges = self._edges[name]
            indicators[name] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
            low, high = (edges[np.arange(len(edges)), indicators[name] + side] for side in (0, 1))
            scores.append(ndtri(rng.uniform(low, high)))
        return np.hstack([self._transform_points(points, indicators, whiten=True)[0], *scores])

    def compute_log_density(self, whitened: np.ndarray) -> np.ndarray:
        """Return the log density (points,) at points in these coordinates; -inf where it is undefined."""
        indicators = {
            name: (ndtr(whitened[:, self._score_columns[name], None]) > edges[:, 1:-1]).sum(axis=-1)
            for name, edges in self._edges.items()
        }
        without_scores = whitened[:, : self._density.plain.size]
        points, log_jacobian = self._transform_points(without_scores, indicators, whiten=False)
        log_density = self._density.compute_log_density(points) + log_jacobian
        for name, log_probabilities in self._density.compute_indicator_log_probabilities(points).items():
            log_ratios = log_probabilities - np.log(np.diff(self._edges[name]))
            selected = np.take_along_axis(log_ratios, indicators[name][..., None], -1)[..., 0]
            scores = whitened[:, self._score_columns[name]]
            log_density += np.sum(selected - (scores**2 + np.log(2 * np.pi)) / 2, axis=1)
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def _transform_points(
        self, points: np.ndarray, indicators: Values, *, whiten: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        scales, step = self._density.compute_scales(points), max(_BLOCK_SIZE // self._width, 1)
        transformed, log_jacobian = points.copy(), np.zeros(len(points))
        for rows in (slice(start, start + step) for start in range(0, len(points), step)):
            given = _select_draws(scales, rows), _select_draws(indicators, rows)
            for conditional in self._conditionals:
                values, summand = conditional.transform_points(points[rows], *given, whiten=whiten)
                transformed[rows, conditional.indices] = values
                log_jacobian[rows] += summand
        return transformed, log_jacobian


def _average_working_data(problem: Problem, sites: Values) -> dict[str, WorkingData]:
    """Return each predictor's IRLS terms averaged over some draws, around the mean of all the draws."""
    centre = {name: values.mean(axis=0) for name, values in sites.items()}
    central = compute_working_data(problem, centre)
    at_centre = {name: predictor.evaluate_at(centre) for name, predictor in problem.predictors.items()}
    sums = {name: np.zeros((2, len(problem.y))) for name in central}
    for index in np.linspace(0, len(sites["coef"]) - 1, _EXPANSION_DRAWS, dtype=int):
        point = _select_draws(sites, index)
        for name, working in compute_working_data(problem, point).items():
            ratio = (working.noise_scale or 1.0) / (central[name].noise_scale or 1.0)
            residuals = working.residuals + problem.predictors[name].evaluate_at(point) - at_centre[name]
            sums[name] += working.weights * ratio**2 * [np.ones_like(residuals), residuals]
    return {
        name: replace(
            central[name],
            weights=weights / _EXPANSION_DRAWS,
            residuals=scores / np.where(weights > 0, weights, 1.0),
        )
        for name, (weights, scores) in sums.items()
    }


def _select_draws[K](arrays: Mapping[K, np.ndarray], rows: slice | int) -> dict[K, np.ndarray]:
    return {key: array[rows] for key, array in arrays.items()}
