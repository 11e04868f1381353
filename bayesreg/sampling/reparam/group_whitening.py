"""Transforms of group terms, level by level, for the models that the collapsed sampler does not take.

In the formulas, L is the Cholesky factor of a term's covariance, so that a level's effects are L @ raw.
Z holds the level's rows of the varying columns, and W their IRLS weights. A matrix is a nested list with a
vector over the levels in each entry, so that its algebra is elementwise.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesreg.graph.problem import IndexedTerm, Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.lazy_imports import pt
from bayesreg.linalg import sum_by_group
from bayesreg.predictors import Array, evaluate_group_term, sum_products
from bayesreg.priors.base import Tensor
from bayesreg.sampling.layout import EFFECTS
from bayesreg.sampling.reparam.base import SlotAllocator, Substitution
from bayesreg.sampling.reparam.laplace import LaplaceApproximation, compute_level_information
from bayesreg.sampling.reparam.plan import MAX_WHITENED_COLUMNS
from bayesreg.sites import Values

type Matrix = list[list[Tensor]]  # None, or the end of a row, stands for zero


@dataclass(frozen=True)
class GroupWhitening:
    """Conditional whitening of a term's effects, given the coefficients, the smaller terms and the scales.

    With C C' = I + L' Z'WZ L, and r the working response less the given terms:

        raw = C'^-1 (C^-1 L' Z'W r + z)

    Under Gaussian noise z is exactly standard Normal. Each array is for a noise scale of 1.
    """

    group: int
    given_groups: tuple[int, ...]
    information: tuple[tuple[Array, ...], ...]  # the lower triangle of Z'WZ; each entry is (levels,)
    # One array for each varying column:
    scores: tuple[Array, ...]  # (levels,): Z'W times the working response
    coupling: tuple[Array, ...]  # (coefficients, levels): Z'WX
    weighted_columns: tuple[Array, ...]  # (rows,): WZ, if any group term is given

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        group, precision = graph.groups[self.group], _compute_noise_precision(graph)
        z = [allocator.allocate_for(EFFECTS, [raw]) for raw in group.raw]
        pairs = zip(self.scores, self.coupling, strict=True)
        scores = [score - graph.coefficients @ coupling for score, coupling in pairs]
        if self.given_groups:
            terms = ((predictor.groups[index], graph.groups[index].effects) for index in self.given_groups)
            given = pt.add(*(evaluate_group_term(term, effects) for term, effects in terms))
            index = predictor.groups[self.group].index
            for column, weighted in enumerate(self.weighted_columns):
                scores[column] -= pt.zeros_like(scores[column])[index].inc(weighted * given)

        columns = _transpose_matrix(group.cholesky)
        cholesky = self._factorise_precision(columns, precision)
        mean = _solve_lower(cholesky, [precision * sum_products(column, scores) for column in columns])
        # Solving with the transpose is solving with the rows and columns both reversed.
        flipped = [column[::-1][: size + 1] for size, column in enumerate(_transpose_matrix(cholesky)[::-1])]
        raw = _solve_lower(flipped, [a + b for a, b in zip(mean, z, strict=True)][::-1])[::-1]
        return dict(zip(group.raw, raw, strict=True)), -sum(pt.log(row[-1]).sum() for row in cholesky)

    def _factorise_precision(self, columns: Matrix, precision: Tensor) -> Matrix:
        """Return C, from the `columns` of L."""
        size = len(columns)
        information = [[self.information[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
        cholesky: Matrix = []
        for i in range(size):
            cholesky.append([])
            for j in range(i + 1):
                product = [sum_products(row, columns[j]) for row in information]
                entry = precision * sum_products(columns[i], product)
                entry -= sum_products(cholesky[i][:j], cholesky[j]) if j else 0.0
                cholesky[i].append(np.sqrt(1 + entry) if i == j else entry / cholesky[j][j])
        return cholesky


@dataclass(frozen=True)
class GroupPartialCentring:
    """Partial centring of a term with many varying columns: raw = z / sqrt(1 + diag(L' diag(Z'WZ) L))."""

    group: int
    information: tuple[Array, ...]  # the diagonal of Z'WZ at a noise scale of 1; each entry is (levels,)

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        group, precision = graph.groups[self.group], _compute_noise_precision(graph)
        replacements, log_jacobian = {}, 0.0
        for raw, column in zip(group.raw, _transpose_matrix(group.cholesky), strict=True):
            squares = [None if entry is None else entry**2 for entry in column]
            sd = 1 / np.sqrt(1 + precision * sum_products(squares, self.information))
            replacements[raw] = allocator.allocate_for(EFFECTS, [raw]) * sd
            log_jacobian += np.log(sd).sum()
        return replacements, log_jacobian


def fit_group_transforms(laplace: LaplaceApproximation) -> Iterator[GroupWhitening | GroupPartialCentring]:
    """Yield a transform for each term: first the largest, which is conditional on all the others."""
    predictor, plan, point, working = laplace.predictor, laplace.plan, laplace.point, laplace.working
    variance = (working.noise_scale or 1.0) ** 2
    for rank, index in enumerate(plan.conditional_groups):
        group, weights = predictor.groups[index], working.weights
        if rank:
            weights = _discount_overlap(group, predictor.groups[plan.conditional_groups[0]], point, weights)
        information = compute_level_information(group, weights) * variance
        if len(information) > MAX_WHITENED_COLUMNS:
            yield GroupPartialCentring(index, tuple(information.diagonal().T))
            continue
        given = tuple(sorted(plan.conditional_groups[rank + 1 :]))
        terms = (predictor.groups[other] for other in (*given, index))
        fitted = point[predictor.site] @ predictor.columns
        fitted += sum(evaluate_group_term(term, point[term.effect_site]) for term in terms)
        weighted_response = fitted * weights + working.residuals * working.weights
        table = np.vstack([predictor.columns * weights, weighted_response])
        products = (table * column for column in group.columns)
        sums = [sum_by_group(product, group.index, len(group.levels)) * variance for product in products]
        yield GroupWhitening(
            group=index,
            given_groups=given,
            information=tuple(tuple(row[: size + 1]) for size, row in enumerate(information)),
            scores=tuple(total[-1] for total in sums),
            coupling=tuple(total[:-1] for total in sums),
            weighted_columns=tuple(column * weights * variance for column in group.columns if given),
        )


def _discount_overlap(
    group: IndexedTerm, largest: IndexedTerm, point: Values, weights: np.ndarray
) -> np.ndarray:
    """Return `weights` less the share that the largest term's effects absorb, as they do if it is nested."""
    information = weights * largest.columns[0] ** 2
    _, cells = np.unique(largest.index * len(group.levels) + group.index, return_inverse=True)
    precision = np.bincount(largest.index, information) + largest.collect_sds(point)[0] ** -2
    return weights * np.maximum(1 - np.bincount(cells, information)[cells] / precision[largest.index], 1e-12)


def _compute_noise_precision(graph: PredictorGraph) -> Tensor:
    return 1.0 if graph.noise_scale is None else graph.noise_scale**-2


def _transpose_matrix(lower: Matrix) -> Matrix:
    return [[row[j] if j < len(row) else None for row in lower] for j in range(len(lower))]


def _solve_lower(lower: Matrix, values: list[Tensor]) -> list[Tensor]:
    """Return the solution of lower @ x = values, by forward substitution."""
    solution: list[Tensor] = []
    for row, value in zip(lower, values, strict=True):
        solution.append((value - sum_products(row, solution) if solution else value) / row[-1])
    return solution
