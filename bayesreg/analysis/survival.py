"""Survival probabilities under a model, their nonparametric estimates, and ranks of censored responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.blocks import map_row_blocks
from bayesreg.analysis.intervals import check_prob, summarise_draws
from bayesreg.analysis.posterior import BoundModel, Posterior, get_row_weights, thin_draws
from bayesreg.analysis.prediction import PopulationTerms, select_identified
from bayesreg.analysis.response import Responses, forecast_responses
from bayesreg.design.bounds import transform_values
from bayesreg.design.encoder import Design
from bayesreg.draws import compute_linear_predictor
from bayesreg.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.bounds import TRUNCATED_UPPER
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.likelihoods.tails import has_cdf

_MAX_AVERAGED_ROWS, _AVERAGED_DRAW_COUNT = 500, 400
_TURNBULL_ITERATION_COUNT = 1000


@dataclass(frozen=True)
class StepCurve:
    """A survival function that is 1 before `times[0]`, and `survival[k]` from `times[k]` on."""

    name: str
    times: np.ndarray
    survival: np.ndarray


def get_incomplete_likelihood(model: BoundModel) -> Incomplete:
    """Return the model's likelihood with the methods of its CDF. Raise `InputError` if it has none."""
    likelihood = Incomplete.wrap_likelihood(model.resolved.likelihood)
    if not has_cdf(likelihood.latent):
        raise InputError(f"Survival probabilities are not available for likelihood={likelihood.kind!r}.")
    return likelihood


def predict_survival(
    posterior: Posterior, rows: Design, times: Any, prob: float, seed: int, terms: PopulationTerms
) -> pd.DataFrame:
    """Return the summary of P(response > time) for each row and time. It is NaN in unidentified rows."""
    check_prob(prob)
    likelihood, times = get_incomplete_likelihood(posterior), _parse_times(times)
    values = transform_values(rows.encoder.response, times)
    identified, is_identified = select_identified(posterior, rows)
    responses_at = forecast_responses(posterior, identified, seed, terms)

    def summarise_block(block: slice) -> np.ndarray:
        responses = responses_at(block).check_support()
        draws = (np.exp(_compute_log_probability(likelihood, responses, value, None)) for value in values)
        return np.transpose([list(summarise_draws(survival, prob).values()) for survival in draws], (2, 0, 1))

    table = np.full((len(rows), len(times), 4), np.nan)
    table[is_identified] = np.concatenate(list(map_row_blocks(posterior, len(identified), summarise_block)))
    labels = rows.frame.index.repeat(len(times))
    levels = [*map(labels.get_level_values, range(labels.nlevels)), np.tile(times, len(rows))]
    index = pd.MultiIndex.from_arrays(levels, names=[*labels.names, "time"])
    return pd.DataFrame(table.reshape(-1, 4), index, ["mean", "sd", "hdi_low", "hdi_high"])


def _parse_times(times: Any) -> np.ndarray:
    values = np.atleast_1d(times)
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")  # as a response of durations is read
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise InputError(f"`times` must be a finite number or a list of them, not {times!r:.60}.")
    return values


def _compute_log_probability(
    likelihood: Incomplete, responses: Responses, start: Any, end: Any
) -> np.ndarray:
    """Return (draws, rows) of log P(start < latent response <= end)."""
    with np.errstate(all="ignore"):
        values = likelihood.compute_log_probability(start, end, responses.mu, responses.observed_arguments)
    return np.broadcast_to(values, responses.eta.shape)


def list_intervals(likelihood: Incomplete, rows: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return whether each row is censored, and the bounds of the (start, end] that holds its value."""
    y = np.asarray(rows.y)
    is_censored, start, end = likelihood.find_intervals(y, rows.columns)
    start = np.where(is_censored, -np.inf if start is None else start, np.nextafter(y, -np.inf))
    return is_censored, start, np.where(is_censored, np.inf if end is None else end, y)


def choose_plotted_values(likelihood: Likelihood, rows: Design) -> np.ndarray:
    """Return the responses, with each finite interval at its middle."""
    return Incomplete.wrap_likelihood(likelihood).choose_inner_values(np.asarray(rows.y), rows.columns)


def describe_censoring(model: BoundModel) -> list[str]:
    """Return a sentence that counts the censored rows, if the model has censoring."""
    if not model.resolved.model.censored:
        return []
    likelihood, design = get_incomplete_likelihood(model), model.design
    sides = likelihood.find_sides(np.asarray(design.y), design.columns)[list_intervals(likelihood, design)[0]]
    counts = {name: np.sum(sides == side) for name, side in (("left", -1), ("right", 1), ("interval", 0))}
    parts = [f"{count:,} {name}-censored" for name, count in counts.items() if count]
    return [f"Of {len(design):,} rows: {', '.join(parts) or 'none censored'}."]


def compute_ranks(responses: Responses, rng: np.random.Generator) -> np.ndarray:
    """Return (draws, rows) of each response's truncated CDF, at a random point of the row's interval."""
    likelihood, rows = (
        Incomplete.wrap_likelihood(responses.incomplete or responses.likelihood),
        responses.rows,
    )
    (_, start, end), (lower, upper) = list_intervals(likelihood, rows), likelihood.find_range(rows.columns)
    total = _compute_log_probability(likelihood, responses, lower, upper)
    below, above = (
        np.exp(_compute_log_probability(likelihood, responses, lower, x) - total) for x in (start, end)
    )
    return np.minimum(below + rng.uniform(size=len(rows)) * (above - below), 1.0)


def _has_risk_sets(likelihood: Incomplete, rows: Design) -> bool:
    """Return whether the rows are at most right-censored and left-truncated."""
    is_censored, _, end = list_intervals(likelihood, rows)
    return TRUNCATED_UPPER not in rows.columns and bool(np.isinf(end[is_censored]).all())


def estimate_survival(likelihood: Incomplete, rows: Design) -> StepCurve:
    """Return the nonparametric maximum likelihood estimate of the survival function.

    Under right-censoring and late entry it is the Kaplan-Meier estimate, the product of 1 - events / rows at
    risk. Otherwise it is Turnbull's estimate, by the EM algorithm, with no correction for truncation.
    """
    (is_censored, start, end), weights = list_intervals(likelihood, rows), get_row_weights(rows)
    times = np.unique(end)

    def sum_ranges(first: np.ndarray, last: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return, for each time's index, the sum of the `values` whose range [first, last) has it."""
        changes = np.bincount(first, values, len(times) + 1) - np.bincount(last, values, len(times) + 1)
        return np.cumsum(changes)[:-1]

    first, last = np.searchsorted(times, [start, end], side="right")
    if _has_risk_sets(likelihood, rows):
        entry, _ = likelihood.find_range(rows.columns)
        entered = np.searchsorted(times, np.minimum(-np.inf if entry is None else entry, start), side="right")
        at_risk = sum_ranges(entered, np.where(is_censored, first, last), weights)
        events = np.bincount(last - 1, weights * ~is_censored, len(times))
        hazard = np.divide(events, at_risk, out=np.zeros(len(times)), where=events > 0)
        name, survival = "Kaplan-Meier", np.cumprod(1 - hazard)
    else:
        mass = np.full(len(times), 1 / len(times))
        for _ in range(_TURNBULL_ITERATION_COUNT):
            cumulative = np.r_[0.0, np.cumsum(mass)]
            mass *= sum_ranges(first, last, weights / (cumulative[last] - cumulative[first])) / weights.sum()
        name, survival = "Turnbull", 1 - np.cumsum(mass)
    return StepCurve(name, times[np.isfinite(times)], survival[np.isfinite(times)].clip(0, 1))


def average_survival(posterior: Posterior, rows: Design, times: np.ndarray, seed: int) -> np.ndarray:
    """Return (draws, times) of the curve that `estimate_survival` estimates from `rows`, under the model.

    It is the rows' average survival. Under late entry, each step uses the rows that have entered by then.
    """
    likelihood = get_incomplete_likelihood(posterior)
    uses_entry, weights = _has_risk_sets(likelihood, rows), get_row_weights(rows)
    if len(rows) > _MAX_AVERAGED_ROWS:  # a systematic sample, stratified by the linear predictor
        means = {name: values.mean(axis=0) for name, values in posterior.pooled.items()}
        order = np.argsort(compute_linear_predictor(posterior.resolved, means, rows))
        levels = (np.arange(_MAX_AVERAGED_ROWS) + 0.5) / _MAX_AVERAGED_ROWS
        rows = rows.take_rows(order[np.searchsorted(np.cumsum(weights[order]), levels * weights.sum())])
        weights = np.ones(len(rows))
    responses = forecast_responses(thin_draws(posterior, _AVERAGED_DRAW_COUNT), rows, seed)(slice(None))
    lower, upper = likelihood.find_range(rows.columns)
    entry = np.full(len(rows), -np.inf) if lower is None else lower
    total = _compute_log_probability(likelihood, responses, lower, upper)
    curve, previous = [np.ones(len(total))], np.ones(total.shape)
    for time, previous_time in zip(times, [times[0], *times], strict=False):
        alive = np.exp(
            _compute_log_probability(likelihood, responses, np.maximum(time, entry), upper) - total
        )
        counted = weights * (entry <= previous_time) if uses_entry else weights
        before, after = previous @ counted, alive @ counted
        curve.append(curve[-1] * np.divide(after, before, out=np.ones(len(before)), where=before > 0))
        previous = alive
    return np.transpose(curve[1:])
