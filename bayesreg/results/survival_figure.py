"""The data of `plot_survival`: the training rows in groups, each with its two survival curves."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.analysis import survival
from bayesreg.analysis.intervals import check_prob, summarise_draws
from bayesreg.analysis.posterior import Posterior, check_names, get_all_rows, get_row_weights
from bayesreg.design.bounds import transform_values
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.io.values.labels import to_label
from bayesreg.likelihoods.bounds import TRUNCATED_LOWER
from bayesreg.plots.survival import SurvivalCurves

_TIME_COUNT = 80
_MAX_GROUP_COUNT = 12
_MAX_NUMERIC_LEVELS = 5  # a numeric column with more values is split at its terciles


def compute_survival_curves(
    posterior: Posterior, by: str | None, prob: float, seed: int
) -> list[SurvivalCurves]:
    """Return the curves of the training rows, for each value of the column `by`."""
    check_prob(prob)
    likelihood, design = (
        survival.get_incomplete_likelihood(posterior),
        get_all_rows(posterior, "A survival curve"),
    )
    design, response, curves = design.take_rows(get_row_weights(design) > 0), design.encoder.response, []
    transform_values(response, np.empty(0))  # refuses a response that does not increase with its column
    for label, rows in _split_rows(design, by).items():
        y, estimate = np.asarray(rows.y), survival.estimate_survival(likelihood, rows)
        start = max(likelihood.support.low, rows.columns.get(TRUNCATED_LOWER, np.full(1, -np.inf)).min())
        start, end = start if np.isfinite(start) else y.min(), estimate.times.max(initial=y.max())
        times = np.linspace(start, end, _TIME_COUNT)
        if likelihood.support.whole:
            times = np.unique(np.r_[np.ceil(start) - 1, np.ceil(times)])
        draws = survival.average_survival(posterior, rows, times, seed)
        model = pd.DataFrame(summarise_draws(draws, prob), response.to_data_scale(times))
        curves.append(
            SurvivalCurves(label, model, replace(estimate, times=response.to_data_scale(estimate.times)))
        )
    return curves


def _split_rows(design: Design, by: str | None) -> dict[str, Design]:
    """Return the rows of each group, by its label in the legend."""
    if by is None:
        return {"": design}
    check_names("column of the model for `by`", [by], design.frame)
    column = design.frame[by]
    if column.dtype != "category" and column.nunique() > _MAX_NUMERIC_LEVELS:
        ranks = column.rank(method="dense").to_numpy()
        cuts = np.quantile(ranks, [1 / 3, 2 / 3], weights=get_row_weights(design), method="inverted_cdf")
        groups = [design.take_rows(np.searchsorted(cuts, ranks) == k) for k in range(3)]
        bounds = ((rows, rows.frame[by].agg(["min", "max"])) for rows in groups if len(rows))
        return {f"{by} {' to '.join(map(_format_bound, pair))}": rows for rows, pair in bounds}
    codes, values = pd.factorize(column, sort=True)
    if len(values) > _MAX_GROUP_COUNT:
        raise InputError(f"by={by!r} has {len(values):,} levels; the maximum is {_MAX_GROUP_COUNT}.")
    return {f"{by} = {to_label(value)}": design.take_rows(codes == k) for k, value in enumerate(values)}


def _format_bound(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else to_label(value)
