"""The coordinates of scales and correlations in a position."""

import numpy as np

from bayesreg.graph.problem import IndexedTerm, Problem
from bayesreg.priors import PositivePrior, Smooth
from bayesreg.sampling.density import Density
from bayesreg.sampling.task import compute_isotropic_cholesky
from bayesreg.sites import Values


def locate_scales(
    problem: Problem, density: Density, point: Values, previous: np.ndarray | None = None
) -> np.ndarray:
    """Return a position with the scales of `point`, and 0 in every transformed coordinate.

    Coordinates that are not the logarithm of a site come from `previous`, a position's untransformed part.
    """
    position = np.zeros(density.size)
    if previous is not None:
        position[density.untransformed_indices] = previous
    for name, setting in problem.likelihood.list_settings().items():
        if isinstance(setting, PositivePrior):
            position[density.find_slots(name)] = problem.likelihood.get_link(name).forward(point[name])
    for block in (block for predictor in problem.predictors.values() for block in predictor.blocks):
        if isinstance(block.prior, Smooth):
            for name, value in block.prior.compute_free_values(block.name, point).items():
                position[density.find_slots(name)] = np.log(value)
    for group in problem.groups:
        if previous is None:
            position = set_covariance(density, position, group, compute_isotropic_cholesky(group))
        for column, sd in enumerate(group.collect_sds(point)):
            position[density.find_slots(group.format_sd_variable(column))] = np.log(sd)
    return position


def set_covariance(
    density: Density, position: np.ndarray, group: IndexedTerm, cholesky: np.ndarray
) -> np.ndarray:
    """Return `position` with a term's learned sds and correlations at those of this Cholesky factor."""
    position = position.copy()
    for i, row in enumerate(cholesky):
        position[density.find_slots(group.format_sd_variable(i))] = np.log(np.linalg.norm(row))
        for j in range(i):  # the logit of a partial correlation
            ratio = row[j] / np.linalg.norm(row[j + 1 :])
            position[density.find_slots(f"{group.correlation_prefix}_{i}_{j}")] = 2 * np.arcsinh(ratio)
    return position
