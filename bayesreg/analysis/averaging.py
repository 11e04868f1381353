"""Draws of slopes and contrasts, averaged over rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from bayesreg.analysis.blocks import sum_blocks
from bayesreg.analysis.posterior import Posterior
from bayesreg.analysis.response import Responses, ResponsesAt
from bayesreg.analysis.scales import BackTransform, compute_regression_function
from bayesreg.analysis.summands import Contrasts, Effect, Summand, SummandBuilder
from bayesreg.design.encoder import Design
from bayesreg.sites import MEAN, Values, format_coefficient_site

_RELATIVE_STEP = 2e-8  # of the forward difference of the regression function in a linear predictor
_MIN_DEGREE = 16
_INTERPOLATION_TOLERANCE = 1e-5  # in posterior sds


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages effects on the regression function over subsets of `rows`."""

    posterior: Posterior
    rows: Design
    weights: np.ndarray  # positive
    by: list[str]  # the columns that stratify the rows
    responses_at: ResponsesAt
    transform: BackTransform | None
    seed: int
    category: int | None = None  # the index of the category whose probability is the regression function

    @cached_property
    def builder(self) -> SummandBuilder:
        return SummandBuilder(self.posterior, self.rows, self.seed, self.predictors)

    @cached_property
    def predictors(self) -> list[str]:
        """The predictors that can move the regression function, the mean's first."""
        _, *others = names = list(self.rows.predictors)
        # With data columns, one row does not represent the others.
        if not others or self.rows.columns or self.rows.encoder.response.categories:
            return names
        compute_mean: Callable = partial(self._compute_mean, self.responses_at(slice(1)))
        return [MEAN, *(name for name in others if (compute_mean({name: 0.1}) != compute_mean({})).any())]

    @cached_property
    def is_linear(self) -> bool:
        """Whether the regression function is the mean's linear predictor plus a constant."""
        likelihood = self.posterior.resolved.likelihood
        is_identity = likelihood.is_linear and not self.transform
        return is_identity and self.predictors == [MEAN]

    def find_unidentified(self, effect: Effect, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return whether each of `effect`'s averages depends on what only the default prior determines."""
        mask = np.zeros(len(effect.values) - 1 if isinstance(effect, Contrasts) else 1, dtype=bool)
        for name in self.predictors:
            if self.posterior.resolved.predictors[name].null_space:
                mask |= self._find_unidentified_in(name, effect, indices, weights)
        return mask

    def _find_unidentified_in(self, name: str, effect: Effect, indices: np.ndarray, weights: Any) -> Any:
        find, X = partial(self.posterior.find_unidentified, predictor=name), self.rows.predictors[name].matrix

        def build_matrix(summands: Iterable[Summand]) -> np.ndarray:
            """Return the design rows of `summands`; under the identity link, their average."""
            matrix = np.zeros((1 if self.is_linear else len(indices), X.shape[1]))
            for summand in summands:
                if summand.draws is self.posterior.pooled[format_coefficient_site(name)]:
                    values = summand.take_matrix(indices)
                    broadcasts = len(values) in (1, len(matrix))
                    matrix[:, summand.columns] += values if broadcasts else weights @ values
            return matrix

        if not isinstance(effect, Contrasts):
            return find(build_matrix(effect)).any() | (not self.is_linear and find(X[indices]).any())
        if self.is_linear:
            return find(np.vstack([*map(build_matrix, effect.values[1:])]) - build_matrix(effect.values[0]))
        unchanged = X[indices] - build_matrix(effect.observed)
        by_value = [find(unchanged + build_matrix(value)).any() for value in effect.values]
        return np.array(by_value[1:]) | by_value[0]

    def compute_draws(self, effects: list[Effect], indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (draws, averages) over the rows `indices`, whose `weights` sum to 1."""
        if self.is_linear:
            return np.vstack([self._sum_linear(effect, indices, weights) for effect in effects]).T
        if len(effects) == 1 and isinstance(effects[0], Contrasts):
            return self._average_contrasts(effects[0], indices, weights)
        return self._sum_blocks(effects, indices, weights)

    def _sum_linear(self, effect: Effect, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        zeros = np.zeros(self.posterior.n_draws)
        values = effect.values if isinstance(effect, Contrasts) else [[], effect]
        sums = np.array([sum((term.sum_rows(indices, weights) for term in value), zeros) for value in values])
        return sums[1:] - sums[0]

    def _average_contrasts(self, effect: Contrasts, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Average the contrasts of one column.

        Where a value shifts every row's linear predictor equally, the average is a smooth function of that
        shift. Interpolating it costs rows + values per draw, where direct evaluation costs rows * values.
        """
        reference, *others = effect.values
        is_uniform = all(term.is_constant and term.predictor == MEAN for value in others for term in value)
        if is_uniform and min(len(others), len(indices)) > 2 * _MIN_DEGREE:

            def average_at(shifts: np.ndarray) -> np.ndarray:
                nodes = [[Summand(MEAN, row[:, None], np.array([0]), np.ones((1, 1)))] for row in shifts.T]
                return self._sum_blocks([replace(effect, values=[reference, *nodes])], indices, weights)

            zeros = np.zeros((self.posterior.n_draws, 1))
            shifts = [sum((term.evaluate_rows(indices) for term in value), zeros) for value in others]
            if (draws := _interpolate_chebyshev(average_at, np.hstack(shifts))) is not None:
                return draws
        return self._sum_blocks([effect], indices, weights)

    def _sum_blocks(self, effects: Sequence[Effect], indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        def sum_block(block: slice) -> np.ndarray:
            return np.vstack(list(self._sum_nonlinear(effects, indices[block], weights[block])))

        return sum_blocks(self.posterior, len(indices), sum_block).T

    def _sum_nonlinear(self, effects: Sequence[Effect], rows: np.ndarray, weights: np.ndarray) -> Iterator:
        """Yield the draws of each slope and contrast, summed over the row indices `rows`."""
        responses = self.responses_at(rows)
        get_gradient = cache(lambda predictor: self._compute_gradient(responses, predictor) * weights)
        for effect in effects:
            if isinstance(effect, Contrasts):
                removed = {key: -shift for key, shift in _add_summands({}, effect.observed, rows).items()}
                shifts = (_add_summands(removed, summands, rows) for summands in effect.values)
                totals = [self._compute_mean(responses, shift, check=True) @ weights for shift in shifts]
                yield from (total - totals[0] for total in totals[1:])
            else:
                sums = (summand.sum_rows(rows, get_gradient(summand.predictor)) for summand in effect)
                yield sum(sums, np.zeros(self.posterior.n_draws))

    def _compute_gradient(self, responses: Responses, predictor: str) -> np.ndarray:
        """Return the derivative (draws, rows) of the regression function in a linear predictor."""
        step: Any = _RELATIVE_STEP
        if responses.likelihood.get_link(predictor).large_effect is None:  # the predictor has units
            noise_scale = responses.noise_scale() if responses.likelihood.additive else 0.0
            step = _RELATIVE_STEP * (np.abs(responses.predictors[predictor]) + noise_scale).mean(axis=0)
        baseline = self._compute_mean(responses, {}, check=True)
        return (self._compute_mean(responses, {predictor: step}) - baseline) / step

    def _compute_mean(self, responses: Responses, shifts: Values, check: bool = False) -> np.ndarray:
        """Return the regression function after `shifts`. With `check`, raise if a mean leaves the support."""
        shifted = responses.add_shifts(shifts) if shifts else responses
        if self.category is not None:
            return shifted.compute_probability(self.category)
        return compute_regression_function(shifted.check_support() if check else shifted, self.transform)


def _add_summands(shifts: Values, summands: list[Summand], indices: np.ndarray) -> Values:
    """Return `shifts` plus the values of `summands` at the rows `indices`."""
    for summand in summands:
        key, values = summand.predictor, summand.evaluate_rows(indices)
        shifts = {**shifts, key: shifts[key] + values if key in shifts else values}
    return shifts


def _interpolate_chebyshev(function: Callable, points: np.ndarray) -> np.ndarray | None:
    """Return `function` at `points` (draws, count) from a Chebyshev interpolant for each draw.

    The degree doubles until the series converges. The result is None if that takes as many nodes as points.
    """
    low, span = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    scaled = 2 * (points - low) / np.where(span > 0, span, 1) - 1
    degree, nodes, values = _MIN_DEGREE, np.empty(0), np.empty((len(points), 0))
    while degree < points.shape[1]:
        added_nodes = chebyshev.chebpts2(degree + 1)[slice(1, None, 2) if len(nodes) else slice(None)]
        nodes = np.append(nodes, added_nodes)
        values = np.hstack([values, function(low + span * (added_nodes + 1) / 2)])
        series = np.linalg.solve(chebyshev.chebvander(nodes, degree), values.T)
        result = chebyshev.chebval(scaled.T, series, tensor=False).T
        if np.abs(series[-2:]).max() <= _INTERPOLATION_TOLERANCE * result.std(axis=0).min():
            return result
        degree *= 2
    return None
