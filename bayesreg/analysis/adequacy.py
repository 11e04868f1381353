"""Goodness of fit: residuals, Bayesian R^2, and the coverage of predictive intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import survival
from bayesreg.analysis.blocks import concatenate_blocks, sum_blocks
from bayesreg.analysis.held_out import LeftOutRows, map_left_out
from bayesreg.analysis.intervals import DEFAULT_PROB
from bayesreg.analysis.posterior import Posterior, create_rng, get_all_rows, get_row_weights, resolve_seed
from bayesreg.analysis.response import Responses, forecast_responses
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.likelihoods.categories import make_unordered_error
from bayesreg.resolve import check_support

_NOMINAL_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.94, 0.99)
_MAX_COVERAGE_ROWS = 10_000


def has_partial_pooling(posterior: Posterior) -> bool:
    """Return whether group terms or a hierarchical prior shrink the fitted values."""
    priors = [block.prior for block in posterior.resolved.blocks]
    return bool(posterior.resolved.groups) or any(prior.list_hyperparameters(("",)) for prior in priors)


def check_has_order(posterior: Posterior) -> None:
    """Raise `InputError` for a categorical response."""
    if posterior.design.encoder.mean.category:
        raise make_unordered_error()


def compute_residuals(posterior: Posterior, indices: np.ndarray, loo: bool) -> pd.DataFrame:
    """Return the residuals of the training rows at the sorted `indices`, in sample or leave-one-out."""
    design = posterior.design
    check_has_order(posterior)
    if loo:
        fitted, sd = map_left_out(posterior, indices, _compute_left_out_moments)
    else:
        responses_at = forecast_responses(posterior, design)

        def compute_moments(block: slice) -> np.ndarray:
            responses = responses_at(indices[block])
            sd = _replace_infinite_sd(np.sqrt(responses.compute_variance().mean(axis=0)), responses)
            return np.array(np.broadcast_arrays(responses.compute_mean().mean(axis=0), sd))

        fitted, sd = concatenate_blocks(posterior, len(indices), compute_moments)
    observed = np.asarray(design.y)[indices]
    residual = observed - fitted
    standardised = np.divide(residual, sd, out=np.zeros(len(indices)), where=sd > 0)
    if posterior.resolved.model.get_bounds():
        likelihood = survival.get_incomplete_likelihood(posterior)
        residual[survival.list_intervals(likelihood, design)[0][indices]] = np.nan
        standardised = _compute_quantile_residuals(posterior, indices, loo)
    columns = {"observed": observed, "fitted": fitted, "residual": residual, "standardised": standardised}
    return pd.DataFrame(columns, index=design.frame.index[indices])


def _compute_quantile_residuals(posterior: Posterior, indices: np.ndarray, loo: bool) -> np.ndarray:
    """Return randomised quantile residuals, which allow for censoring and truncation."""
    from scipy.special import ndtri

    rows = posterior.design if loo else replace(posterior.design)  # a copy is scored as new rows are
    ranks = compute_pit(posterior, rows, indices, resolve_seed(posterior, None))
    return ndtri(ranks.clip(np.finfo(float).eps, 1 - np.finfo(float).eps))


def _compute_left_out_moments(rows: LeftOutRows) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's leave-one-out regression function and predictive sd."""
    responses, weights = rows.responses, rows.weights
    expectation = responses.compute_expectation()
    deviations = expectation - np.vecdot(weights.T, expectation.T)
    variance = deviations**2 + responses.compute_variance()
    sd = np.sqrt(np.sum(weights * np.where(weights > 0, variance, 0), axis=0))
    return np.vecdot(weights.T, responses.compute_mean().T), _replace_infinite_sd(sd, responses)


def _replace_infinite_sd(sd: np.ndarray, responses: Responses) -> np.ndarray:
    """Return `sd`, with the noise's scale where the noise has no variance."""
    if not np.isinf(sd).any():
        return sd
    return np.where(np.isinf(sd), np.atleast_2d(responses.noise_scale()).mean(axis=0), sd)


def compute_r2_draws(posterior: Posterior) -> np.ndarray:
    """Return (draws,): Bayesian R^2, var(fitted) / (var(fitted) + var(residuals)).

    A binomial row counts as one Bernoulli row for each trial.
    """
    design = get_all_rows(posterior, "R^2")
    if posterior.resolved.model.get_bounds():
        raise InputError("R^2 needs every residual, which a censored or truncated response does not give.")
    counted = posterior.resolved.likelihood.count_trials(design.columns)
    trials = np.broadcast_to(1.0 if counted is None else counted, len(design))
    responses_at, weights = forecast_responses(posterior, design), get_row_weights(design) * trials
    probabilities, divisors = weights / (weights.sum() or 1.0), np.maximum(trials, 1)
    y = design.y / divisors
    within_variance = 0.0 if counted is None else (y * (1 - y)) @ probabilities
    y -= (centre := y @ probabilities)  # centring avoids cancellation where the mean of y is large

    def sum_moments(block: slice) -> np.ndarray:
        mean, weight = responses_at(block).compute_mean(), probabilities[block]
        fitted = (mean if counted is None else mean / divisors[block]) - centre
        return np.array([fitted @ weight, fitted**2 @ weight, fitted @ (weight * y[block])])

    mean, square, product = sum_blocks(posterior, len(design), sum_moments)
    explained = np.maximum(square - mean**2, 0)
    total = 2 * explained - 2 * product + y**2 @ probabilities + within_variance
    return np.divide(explained, total, out=np.zeros(len(total)), where=total > 0)


def compute_coverage(posterior: Posterior, new: Any, seed: int, read: Any) -> pd.DataFrame:
    """Return the observed coverage of central predictive intervals at each nominal level.

    `low` and `high` bound the coverage of a calibrated model, by a binomial interval at the effective sample
    size. If `new` is None, the training rows are used, each left out of its own prediction.
    """
    from scipy.stats import binom

    design = posterior.design
    check_has_order(posterior)
    rows = design if new is None else design.encoder.encode_table(new, response=True, read=read)
    check_support(posterior.resolved.likelihood, rows)
    weighted_rows = np.flatnonzero(get_row_weights(rows))
    if not len(weighted_rows):
        raise InputError("There are no rows to measure coverage on.")
    indices = np.sort(create_rng(seed, "rows").permutation(weighted_rows)[:_MAX_COVERAGE_ROWS])
    distance = np.abs(2 * compute_pit(posterior, rows, indices, seed) - 1)
    weights = get_row_weights(rows)[indices]
    nominal, count = np.array(_NOMINAL_LEVELS), round(weights.sum() ** 2 / (weights @ weights))
    low, high = np.array(binom.interval(DEFAULT_PROB, count, nominal)) / count
    observed = (distance <= nominal[:, None]) @ weights / weights.sum()
    columns = {"observed": observed, "low": low, "high": high, "n_rows": len(indices)}
    return pd.DataFrame(columns, index=pd.Index(nominal, name="nominal"))


def compute_pit(posterior: Posterior, rows: Design, indices: np.ndarray, seed: int) -> np.ndarray:
    """Return the probability integral transform of the responses of `rows` at `indices`.

    The values are uniform on (0, 1) under a calibrated model. A training row uses its leave-one-out
    predictive distribution. Ties are randomised.
    """

    def compute_ranks(responses: Responses, first_index: int, weights: np.ndarray | None) -> np.ndarray:
        rng = create_rng(seed, "ranks", first_index)
        if responses.incomplete:
            return np.average(survival.compute_ranks(responses.check_support(), rng), 0, weights)
        y, draws = responses.rows.y, responses.check_support().draw_samples(rng)
        return np.average((draws < y) + rng.uniform(size=draws.shape[1]) * (draws == y), 0, weights)

    def rank_left_out(block: LeftOutRows) -> tuple[np.ndarray]:
        return (compute_ranks(block.responses, block.indices[0], block.weights),)

    if rows is posterior.design:
        return map_left_out(posterior, indices, rank_left_out)[0]
    responses_at = forecast_responses(posterior, rows, seed)
    return concatenate_blocks(
        posterior, len(indices), lambda block: compute_ranks(responses_at(indices[block]), block.start, None)
    )
