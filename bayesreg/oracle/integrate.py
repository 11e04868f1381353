"""Nested quadrature over a learned prior scale (outer) and sigma (inner, where a node is cheap)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesreg.errors import NoClosedFormError
from bayesreg.oracle.conditional import Conditionals, PivotedRows, concatenate_batches, solve_conditionals
from bayesreg.oracle.prior import FreeScale, NormalPrior
from bayesreg.oracle.quadrature import SINGLE_NODE, Grid, find_grid

_MAX_CELLS = 2**27
_TYPICAL_NODE_COUNT = 128
_MIN_CELLS_PER_NODE = 2**14  # the overhead of one factorisation, however small, counted in cells
_DEPTH, _COARSE_DEPTH = 30.0, 19.5  # errors near 1e-13 where that is cheap, and otherwise near 1e-8


@dataclass(frozen=True, eq=False)
class JointGrid:
    """The joint density of the data, the labelling and the scales, on a grid."""

    conditionals: Conditionals  # for each node of the learned scale in turn, one for each labelling
    learned: Grid
    noise: Grid
    log_sigma: np.ndarray
    # (integrals, learned nodes, labellings, noise nodes): the density, then it times each squared scale.
    log_terms: np.ndarray
    depth: float


def build_joint_grid(rows: PivotedRows, prior: NormalPrior, noise: FreeScale | float) -> JointGrid:
    """Evaluate the joint density on a grid that covers the posterior's mass and its second moments."""
    learned_scale = prior.scales[0] if prior.scales else None
    depth = _COARSE_DEPTH if learned_scale or len(prior.mean) > 64 else _DEPTH
    log_reference, log_fitted, noise_bracket = _find_noise_bracket(rows, prior, noise)
    unknown = noise if isinstance(noise, FreeScale) else None
    solve = cache(lambda log_scale: solve_conditionals(rows, prior, log_reference, log_scale))

    def integrate_noise(conditionals: Conditionals, learned: Grid, margin: float) -> JointGrid:
        def evaluate_density(grid: Grid) -> JointGrid:
            _check_size(4 * len(conditionals) * len(grid.nodes))
            log_sigma = unknown.to_log_value(grid.nodes) if unknown else np.array([log_reference])
            density = conditionals.compute_log_evidence(log_sigma).reshape(
                -1, len(prior.mean), len(log_sigma)
            )
            squares = []
            for scale, nodes in ((learned_scale, learned.nodes[:, None, None]), (unknown, grid.nodes)):
                if scale:
                    density += scale.compute_log_prior(nodes)
                    squares += [2 * scale.to_log_value(nodes, power) for power in scale.reported.values()]
            log_terms = np.stack([density, *(density + square for square in squares)])
            return JointGrid(conditionals, learned, grid, log_sigma, log_terms, depth)

        if not unknown:
            return evaluate_density(SINGLE_NODE)
        grid = find_grid(lambda grid: evaluate_density(grid).log_terms, noise_bracket, 0.5, depth, margin)
        return evaluate_density(grid)

    if (scale := learned_scale) is None:
        return integrate_noise(solve(0.0), SINGLE_NODE, 0.0)
    _check_size(_TYPICAL_NODE_COUNT * prior.whitener.size)  # rather than after minutes of factorising

    def evaluate_learned(grid: Grid) -> JointGrid:
        _check_size(len(grid.nodes) * max(len(prior.mean) * prior.whitener.size, _MIN_CELLS_PER_NODE))
        conditionals = concatenate_batches([solve(value) for value in scale.to_log_value(grid.nodes)])
        # Coarse nodes can miss a peak by this much, so sigma's grid must also cover nodes that look lower.
        margin = prior.times_learned.sum(axis=1).max() * grid.step**2 / 2
        return integrate_noise(conditionals, grid, min(margin, 100.0))

    bracket = _find_scale_bracket(rows, prior, scale, log_fitted)
    grid = find_grid(lambda grid: np.moveaxis(evaluate_learned(grid).log_terms, 1, -1), bracket, 1.0, depth)
    return evaluate_learned(grid)


def _find_noise_bracket(
    rows: PivotedRows, prior: NormalPrior, noise: FreeScale | float
) -> tuple[float, float, list]:
    """Return the logs of the reference sigma and the least-squares sigma, and nodes that bracket its modes.

    Below the reference sigma a conditional's terms only add, and far above it they cancel. So the reference
    is the largest sigma that the data could support: the residual sd at the prior's mean.
    """
    if not isinstance(noise, FreeScale):
        return np.log(noise), np.log(noise), []
    residual_norm = np.linalg.norm(rows.response - prior.mean @ rows.matrix.T, axis=1).max() or 1.0
    fitted_norm = rows.response[-1] if rows.response[-1] > 1e-13 * residual_norm else residual_norm
    log_reference, log_fitted = np.log(np.array([residual_norm, fitted_norm]) / np.sqrt(rows.n_rows or 1))
    low = log_fitted - (0 if log_fitted < log_reference else 20)
    bracket = [low / noise.power, np.log(residual_norm) / noise.power, *noise.find_prior_mode()]
    return log_reference, log_fitted, bracket


def _find_scale_bracket(rows: PivotedRows, prior: NormalPrior, scale: FreeScale, log_sigma: float) -> list:
    """Return nodes from the smallest scale that the data can resolve to that of the least-squares fit."""
    log_unit = np.log(prior.sd) + prior.times_noise * log_sigma
    with np.errstate(divide="ignore", invalid="ignore"):
        low = log_sigma - np.log(np.linalg.norm(rows.matrix, axis=0)) - log_unit
        high = np.log(np.abs(rows.solve_least_squares() - prior.mean)) - log_unit
    log_scales = low[prior.times_learned].min(), high[prior.times_learned].max()
    return [value / scale.power for value in log_scales if np.isfinite(value)] + scale.find_prior_mode()


def _check_size(cell_count: int) -> None:
    if cell_count > _MAX_CELLS:
        raise NoClosedFormError(f"The quadrature needs an array of over {_MAX_CELLS:,} numbers. Use `fit`.")
