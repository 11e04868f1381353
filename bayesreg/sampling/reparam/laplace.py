"""The Laplace approximation of one predictor's coefficients and effects, given all scales."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesreg.graph.problem import IndexedTerm, Predictor
from bayesreg.linalg import compute_r_factor, sum_by_group
from bayesreg.predictors import centre_columns, evaluate_group_term, shift_intercept
from bayesreg.sampling.reparam.blocks import (
    ParameterBlock,
    approximate_prior,
    iterate_coefficient_blocks,
    list_coefficients,
)
from bayesreg.sampling.reparam.irls import WorkingData
from bayesreg.sampling.reparam.plan import ReparamPlan
from bayesreg.sites import Values


@dataclass(frozen=True)
class LaplaceApproximation:
    """The working likelihood with the largest group term integrated out, and the blocks' priors.

    `gram` is A'WA, where W holds the IRLS weights, and the columns of A are [each block's u, the coefficients
    that are in no block, the working residual].
    """

    predictor: Predictor
    plan: ReparamPlan
    point: Values  # the expansion point
    working: WorkingData
    blocks: list[ParameterBlock]
    others: np.ndarray  # the coefficients that are in no block, at the expansion point
    gram: np.ndarray
    between: list[np.ndarray]  # for each sd of the largest group term, the between-group part of `gram`
    information: np.ndarray  # about each coefficient, given the rest

    def compute_marginal_variances(self) -> list[np.ndarray]:
        """Return the variances of each full-rank block's values, with the other blocks integrated out."""
        precision = linalg.block_diag(*(block.prior.precision for block in self.blocks))
        covariance = np.linalg.inv(precision + self.gram[: len(precision), : len(precision)])
        variances, end = [], 0
        for block in self.blocks:
            span = slice(end, end := end + len(block.r_factor))
            variances.append((block.inverse * (covariance[span, span] @ block.inverse)).sum(axis=0))
        return variances


def compute_laplace_approximation(
    predictor: Predictor, plan: ReparamPlan, point: Values, working: WorkingData, variances: np.ndarray
) -> LaplaceApproximation:
    """Return the approximation at the expansion `point`.

    `variances` estimates each coefficient's posterior variance, for priors that are not Normal.
    """
    coefficients = shift_intercept(point[predictor.site], predictor.centre)
    largest = predictor.groups[plan.conditional_groups[0]] if plan.conditional_groups else None
    integrated = evaluate_group_term(largest, point[largest.effect_site]) if largest else 0.0
    residuals = working.residuals + integrated
    if working.decorrelate and not predictor.groups:
        weighted = np.vstack([predictor.columns, residuals]) * np.sqrt(working.weights)
        r_factor = compute_r_factor(working.decorrelate(weighted).T)
    else:
        r_factor = compute_r_factor(predictor.columns.T, residuals, weights=working.weights)
    r_factor[:, :-1] = centre_columns(r_factor[:, :-1].T, predictor.centre).T

    priors = {
        index: approximate_prior(predictor.blocks[index], coefficients, variances, point, working.noise_scale)
        for index in plan.joint_blocks
    }
    blocks = list(iterate_coefficient_blocks(predictor, r_factor, coefficients, priors, plan.has_mixture))
    others = list_coefficients(predictor, (k for k in range(len(predictor.blocks)) if k not in priors))
    information = np.square(r_factor[:, :-1]).sum(axis=0)

    def convert_columns(table: np.ndarray) -> np.ndarray:
        """Return the columns of A, as rows, from those of [the coefficients, the residual]."""
        in_blocks = (block.inverse @ table[list_coefficients(predictor, block.vectors)] for block in blocks)
        return np.vstack([*in_blocks, table[others], table[-1]])

    table = convert_columns(r_factor.T)
    gram, between = table @ table.T, list[np.ndarray]()
    if largest:
        table = convert_columns(np.vstack([centre_columns(predictor.columns, predictor.centre), residuals]))
        weighted = (table * (working.weights * column) for column in largest.columns)
        cross = np.array([sum_by_group(part, largest.index, len(largest.levels)).T for part in weighted])
        gram, between = _integrate_effects(gram, largest, cross, point, working.weights)
    other_values = coefficients[others]
    return LaplaceApproximation(
        predictor, plan, point, working, blocks, other_values, gram, between, information
    )


def compute_level_information(group: IndexedTerm, weights: np.ndarray) -> np.ndarray:
    """Return Z'WZ for each level, as (columns, columns, levels)."""
    columns = np.array(group.columns)
    products = (columns * (weights * column) for column in columns)
    return np.array([sum_by_group(product, group.index, len(group.levels)) for product in products])


def _integrate_effects(
    gram: np.ndarray, group: IndexedTerm, cross: np.ndarray, point: Values, weights: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the Schur complement of a term's effects in `gram`, and each sd's between-group part of it."""
    sds, cross = group.collect_sds(point), cross.transpose(1, 0, 2)
    slopes = np.linalg.solve(compute_level_information(group, weights).T + np.diag(sds**-2), cross)
    between = [slopes[:, column].T @ slopes[:, column] / sd**2 for column, sd in enumerate(sds)]
    return gram - np.tensordot(cross, slopes, ([0, 1], [0, 1])), between
