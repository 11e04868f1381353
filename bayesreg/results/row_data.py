"""The data of the predictive and residual figures, computed on a bounded number of rows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.analysis import adequacy
from bayesreg.analysis.posterior import (
    Posterior,
    create_rng,
    get_row_weights,
    sample_prior,
    select_draws,
    thin_draws,
)
from bayesreg.analysis.prediction import draw_predictions
from bayesreg.analysis.response import build_responses, get_noise_draws
from bayesreg.analysis.survival import choose_plotted_values
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError, make_name_error
from bayesreg.plots.band_data import format_response
from bayesreg.plots.grid import MAX_X_LEVELS
from bayesreg.plots.predictive import Replicates
from bayesreg.plots.residuals import ResidualRows
from bayesreg.plots.subsample import MAX_POINTS, subsample_rows
from bayesreg.sites import MEAN

_N_REPLICATES, _N_PRIOR_REPLICATES = 400, 50
_LEFT_OUT_NOTE = "Each row is left out of its own prediction."


def simulate_replicates(posterior: Posterior, prior: bool, seed: int) -> tuple[Replicates, list[str]]:
    """Simulate data sets from the posterior or the `prior`, repeating rows by weight. Also return notes."""
    design, likelihood = posterior.design, posterior.resolved.likelihood
    if design.weights is None:
        indices, notes = subsample_rows(design, get_row_weights(design))
    else:
        cumulative = np.cumsum(design.weights)
        count = min(max(round(cumulative[-1]), np.count_nonzero(design.weights)), MAX_POINTS)
        indices = np.searchsorted(cumulative, (np.arange(count) + 0.5) * cumulative[-1] / count)
        notes = [f"Rows are repeated in proportion to their weights, making {count:,}."]
    rows, cells, is_binary = design.take_rows(indices), None, likelihood.binary
    distinct, first_copies, inverse = np.unique(indices, return_index=True, return_inverse=True)
    source = replace(thin_draws(posterior, _N_REPLICATES), design=rows)
    fitted = draw_predictions(source, rows, "mean", seed)[0].mean(axis=0)
    if prior:
        prior_draws = sample_prior(
            posterior, _N_REPLICATES if is_binary or fitted.ndim > 1 else _N_PRIOR_REPLICATES, seed
        )
        simulated = _simulate_from_prior(replace(prior_draws, design=rows), seed, notes)
    elif is_binary and adequacy.has_partial_pooling(posterior):
        fitted = adequacy.compute_residuals(posterior, distinct, loo=True)["fitted"].to_numpy()[inverse]
        simulated = 1.0 * (create_rng(seed, "noise").uniform(size=(_N_REPLICATES, len(rows))) < fitted)
        cells = _find_cells(rows)
        notes.append(_LEFT_OUT_NOTE)
    else:
        simulated = draw_predictions(source, rows, "predictive", seed, as_observed=True)[0]
    if posterior.resolved.model.weight_kind == "survey":  # the copies of a row are one observation
        simulated = simulated[:, first_copies[inverse]]
    y, label, support = (
        choose_plotted_values(likelihood, rows),
        format_response(design, likelihood),
        likelihood.support,
    )
    return Replicates(y, simulated, fitted, label, support, is_binary, prior, cells), notes


def _find_cells(rows: Design) -> np.ndarray:
    """Return a code for each row, which rows with the same terms in the mean's predictor share."""
    columns = np.column_stack([rows.X, *(term.index for term in rows.predictors[MEAN].groups)])
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).factorize()[0]


def _simulate_from_prior(prior: Posterior, seed: int, notes: list[str]) -> np.ndarray:
    """Simulate a data set per prior draw. Skip draws whose means are invalid, and count them in `notes`."""
    data_sets = []
    for k in range(prior.n_draws):
        with suppress(InputError), np.errstate(over="ignore", invalid="ignore"):
            draw = select_draws(prior, np.array([k]))
            simulated = draw_predictions(draw, prior.design, "predictive", seed + k, as_observed=True).ravel()
            if np.isfinite(simulated).all():
                data_sets.append(simulated)
    if n_failed := prior.n_draws - len(data_sets):
        notes.append(f"{n_failed} of {prior.n_draws} draws of the priors are too extreme to simulate from.")
    if not data_sets:
        raise InputError(f"{notes[-1]} Narrow the priors.")
    return np.array(data_sets)


def select_residuals(posterior: Posterior, x: str | None) -> tuple[ResidualRows, list[str]]:
    """Return the standardised residuals of a subsample against column `x` or the fitted values, and notes."""
    design = posterior.design
    if x is not None and (not isinstance(x, str) or x not in design.frame):
        raise InputError(
            f"{make_name_error('column', x, design.frame)} A fit keeps only the columns that its model uses. "
            "For another column, plot `fit.residuals()` against it: they have the index of the data."
        )
    indices, notes = subsample_rows(design, get_row_weights(design))
    loo, model = adequacy.has_partial_pooling(posterior), posterior.resolved.model
    rows, table = design.take_rows(indices), adequacy.compute_residuals(posterior, indices, loo)
    label = f"Fitted {format_response(design, posterior.resolved.likelihood)}"
    x_values = table["fitted"].rename(label) if x is None else rows.frame[x]
    if isinstance(x_values.dtype, pd.CategoricalDtype):
        x_values = x_values.cat.remove_unused_categories()
        if x_values.nunique() > MAX_X_LEVELS:
            raise InputError(f"x={x!r} has {x_values.nunique()} levels; the maximum is {MAX_X_LEVELS}.")
    standardised, noise = table["standardised"].to_numpy(), model.effective_noise
    if loo:
        notes.append(_LEFT_OUT_NOTE)
    elif noise and not noise.independent:
        subset = thin_draws(posterior, _N_REPLICATES)
        scaled, arrays = build_responses(subset, rows).compute_residuals(), noise.prepare_arrays(rows)
        standardised = noise.whiten_values(scaled, arrays, **get_noise_draws(subset)).mean(axis=0)
        notes.append(f"The correlation of the {noise.kind} noise is removed.")
    if design.encoder.response.categories:
        notes.append("Residuals are of the categories' indices, counting from 0.")
    if model.get_bounds():
        notes.append("These are quantile residuals. That of a censored row is drawn from its interval.")
    elif (statistic := posterior.resolved.likelihood.regression_function) != "mean":
        notes.append(f"Residuals from the {statistic} should have no trend, but their mean is not zero.")
    is_survey, cells = model.weight_kind == "survey", _find_cells(rows) if loo and not x else None
    return ResidualRows(x_values, standardised, get_row_weights(rows), is_survey, cells), notes
