"""Posterior predictive draws for a band, with common random numbers across rows.

A band needs only each row's marginal distribution, and common random numbers make its edges smooth.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayesreg.analysis.blocks import concatenate_blocks
from bayesreg.analysis.posterior import Posterior, create_rng
from bayesreg.analysis.response import Responses, ResponsesAt
from bayesreg.design.encoder import Design
from bayesreg.sites import MEAN

type Sampler = Callable[[Responses], np.ndarray]

_MIN_ROWS_FOR_GRID = 500
_MAX_TABLE_SIZE = 2**23
_STEP_IN_NOISE_SDS = 0.2  # rounding then widens an interval by 0.3%, far less than its Monte Carlo error
_MAX_STEP = 0.1  # over which a link is nearly linear


def build_band_sampler(posterior: Posterior, rows: Design, responses_at: ResponsesAt, seed: int) -> Sampler:
    """Return the fastest sampler that is valid for the likelihood and `rows`."""
    template = responses_at(slice(1))
    likelihood = template.likelihood
    if likelihood.additive and set(rows.predictors) <= {MEAN, likelihood.scale_field} and not rows.columns:
        return _build_additive_sampler(template, create_rng(seed, "noise"))
    # A table has one axis for the linear predictor, and one for the likelihood's data column.
    fits_table = template.noise_factor is None and len(rows.predictors) == 1 and len(rows.columns) <= 1
    if len(rows) >= _MIN_ROWS_FOR_GRID and fits_table and not likelihood.binary:
        values = np.unique(next(iter(rows.columns.values()), 1))
        max_size = min(len(rows) // 2, _MAX_TABLE_SIZE // posterior.n_draws) // len(values)
        extremes = concatenate_blocks(posterior, len(rows), lambda block: _find_range(responses_at(block)))
        if (eta_grid := _build_eta_grid(template, extremes, values, max_size)) is not None:
            return _build_grid_sampler(template, eta_grid, values, seed)
    return lambda responses: responses.draw_common(seed)


def _build_additive_sampler(template: Responses, rng: np.random.Generator) -> Sampler:
    """Return a sampler for additive noise, which scales one vector of unit noise for every row."""
    n_draws = len(template.eta)
    if template.likelihood.gaussian_noise:  # stratified quantiles have far less Monte Carlo error than draws
        noise = ndtri(_draw_stratified(n_draws, rng))[:, None]
    else:
        noise = template.draw_unit_noise((n_draws, 1), rng)
    return lambda responses: responses.mu + responses.noise_scale() * noise


def _build_grid_sampler(template: Responses, eta_grid: np.ndarray, values: np.ndarray, seed: int) -> Sampler:
    """Return a sampler that looks up draws made in advance at `eta_grid`, for each of the column's `values`.

    Sampling dominates the cost. Each linear predictor is rounded stochastically to an adjacent grid point,
    which preserves its expectation.
    """
    n_draws, step = len(template.eta), eta_grid[1] - eta_grid[0]
    table = _tabulate_responses(template, eta_grid, values).draw_common(seed).ravel("F")
    dither, draw_index = _draw_stratified(n_draws, create_rng(seed, "rounding")), np.arange(n_draws)

    def look_up_draws(responses: Responses) -> np.ndarray:
        grid_index = ((responses.eta.T - eta_grid[0]) / step + dither).astype(np.intp)
        for column in responses.rows.columns.values():
            grid_index += len(eta_grid) * np.searchsorted(values, column)[:, None]
        return table[grid_index * n_draws + draw_index].T

    return look_up_draws


def _build_eta_grid(template: Responses, eta: np.ndarray, values: np.ndarray, size: int) -> np.ndarray | None:
    """Return a grid over `eta` whose step is small relative to the noise; None above `size` points."""
    low, high, shift = eta.min(), eta.max(), 1e-6 * np.ptp(eta)
    with np.errstate(all="ignore"):
        coarse = _tabulate_responses(template, np.linspace(low, high, 17), values[[0, -1]])
        change = coarse.add_shifts({MEAN: shift}).compute_mean() - coarse.compute_mean()
        information = np.nan_to_num((change / shift) ** 2 / coarse.compute_variance()).mean(axis=0).max()
        count = np.ceil((high - low) / np.minimum(_STEP_IN_NOISE_SDS / np.sqrt(information), _MAX_STEP)) + 1
    return np.linspace(low, high, int(count)) if 2 <= count <= size else None


def _find_range(responses: Responses) -> tuple[float, float]:
    return responses.check_support().eta.min(), responses.eta.max()


def _tabulate_responses(template: Responses, etas: np.ndarray, values: np.ndarray) -> Responses:
    """Return the responses at all `etas` for each of the `values` of the likelihood's data column."""
    eta = np.broadcast_to(np.tile(etas, len(values)), (len(template.eta), len(values) * len(etas)))
    columns = dict.fromkeys(template.rows.columns, values.repeat(len(etas)))
    return replace(template, predictors={MEAN: eta}, inputs={**template.inputs, **columns})


def _draw_stratified(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the midpoints of `count` equal strata of (0, 1), in random order."""
    return rng.permutation((np.arange(count) + 0.5) / count)
