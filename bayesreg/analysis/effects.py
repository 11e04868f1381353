"""Average marginal effects on the response's scale: slopes and contrasts of the regression function."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.averaging import Averager
from bayesreg.analysis.categories import expand_index, get_categories
from bayesreg.analysis.intervals import find_quantile_indices, summarise_draws
from bayesreg.analysis.posterior import (
    Posterior,
    check_choice,
    check_names,
    convert_values,
    expand_columns,
    find_trials_role,
    get_all_rows,
    get_row_weights,
)
from bayesreg.analysis.prediction import Groups
from bayesreg.analysis.response import forecast_responses
from bayesreg.analysis.scales import Scale, build_back_transform, get_statistic
from bayesreg.analysis.summands import Contrasts, Effect
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.io.values.labels import to_label
from bayesreg.resolve import check_support

type By = str | Sequence[str] | None


def prepare_average(
    posterior: Posterior, new: Any, by: By, scale: Scale, groups: Groups, seed: int, read: Any
) -> Averager:
    """Return the average over `new`, or else over the training rows, with one trial in each row."""
    check_choice("groups", groups, Groups)
    encoder = posterior.design.encoder
    names: list[Any] = [] if by is None else list(by) if pd.api.types.is_list_like(by) else [by]
    check_names("column for `by`", names, posterior.design.frame)
    if new is None:
        rows = get_all_rows(posterior, "An average effect without `new`")
    else:
        by_group = any(name in encoder.variables and name not in encoder.plan.fixed_uses for name in names)
        rows = encoder.encode_table(new, read=read, groups=groups == "fitted" or by_group)
    check_names("column for `by`", names, rows.frame)
    weights = _count_observations(posterior, rows)
    if not weights.any():
        raise InputError("There are no rows to average over.")
    if not weights.all():
        rows, weights = rows.take_rows(weights > 0), weights[weights > 0]
    if role := find_trials_role(posterior):
        rows = replace(rows, columns={**rows.columns, role: np.ones(len(rows))})
    rows = rows.replace_groups(rows.groups if groups == "fitted" else ())
    check_support(posterior.resolved.likelihood, replace(rows, y=None))
    # Without times, serial noise is stationary. A noise covariance applies only to the fit's own rows.
    unlabelled = replace(rows, frame=rows.frame[[]], time=None)
    training = unlabelled if new is None else posterior.design
    responses_at = forecast_responses(replace(posterior, design=training), unlabelled, seed)
    transform = build_back_transform(posterior, scale)
    return Averager(posterior, rows, weights, list(dict.fromkeys(names)), responses_at, transform, seed)


def compute_slopes(average: Averager, names: str | Iterable[str] | None, prob: float) -> pd.DataFrame:
    """Return the average slopes in `names`, or in every numeric predictor if it is None.

    The slope of a 0/1 predictor is its contrast of 1 with 0.
    """
    design = average.posterior.design
    known = expand_columns(design, design.encoder.variables)
    has_weight = _count_observations(average.posterior, design) > 0
    effects: dict[str, Effect] = {}
    for name in known if names is None else [names] if isinstance(names, str) else names:
        check_names("predictor", [name], known)
        if _is_label(design, name):
            reason = "is used as labels"
        elif _is_binary(design.frame[name].to_numpy()[has_weight]):
            effects[name] = average.builder.build_contrasts(name, np.array([0.0, 1.0]))
        elif (summands := average.builder.build_slope(name)) is None:
            reason = "enters the formula only through steps"
        else:
            effects[name] = summands
        if names is not None and name not in effects:
            raise InputError(f"{name!r} {reason}, so it has no slope. Use `contrasts`.")
    if not effects:
        raise InputError("The formula has no numeric predictor to take a slope of. Use `contrasts`.")
    return _build_table(average, pd.Index(list(effects), name="predictor"), list(effects.values()), prob)


def compute_contrasts(average: Averager, name: str, values: Any, prob: float) -> pd.DataFrame:
    """Return the average contrasts of the predictor `name`: each of `values` against the first."""
    design = average.posterior.design
    known = expand_columns(design, design.encoder.variables)
    check_names("predictor", [name], known)
    if values is None:
        values = known[name].levels or _choose_default_values(average.posterior, name)
    if np.ndim(values) != 1 or len(values) < 2:
        raise InputError(f"A contrast needs two or more `values` of {name!r}, the first being the reference.")
    effect = average.builder.build_contrasts(name, convert_values(design, name, values))
    reference, *others = map(_format_value, values)
    heading = "contrast" if name in average.by else name
    labels = pd.Index([f"{other} - {reference}" for other in others], name=heading)
    return _build_table(average, labels, [effect], prob)


def _count_observations(posterior: Posterior, rows: Design) -> np.ndarray:
    """Return each row's weight times its trials."""
    return get_row_weights(rows) * rows.columns.get(find_trials_role(posterior) or "", 1.0)


def _is_label(design: Design, name: str) -> bool:
    return design.frame[name].dtype == "category" or "label" in design.encoder.plan.uses.get(name, ())


def _is_binary(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(((values == 0) | (values == 1)).all())


def _choose_default_values(posterior: Posterior, name: str) -> Any:
    """Return the weighted quartiles of a column of numbers or dates; or its extremes, if those are equal."""
    design = posterior.design
    column, weights = design.frame[name].to_numpy(), _count_observations(posterior, design)
    if _is_label(design, name):
        return np.unique(column[weights > 0])
    quartiles, observed = column[find_quantile_indices(column, weights, [0.25, 0.75])], column[weights > 0]
    return quartiles if quartiles[0] != quartiles[1] else np.unique([observed.min(), observed.max()])


def _format_value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else to_label(value)


def _split_strata(average: Averager) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Return the combinations of the `by` columns that occur, in sorted order, and each one's row indices."""
    if not average.by:
        return pd.DataFrame(), [np.arange(len(average.weights))]
    keys = average.rows.frame[average.by].reset_index(drop=True)
    codes = keys.groupby(average.by).ngroup().to_numpy()
    strata = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return keys.iloc[[indices[0] for indices in strata]], strata


def _summarise_stratum(
    average: Averager, effects: list[Effect], indices: np.ndarray, prob: float
) -> dict[str, np.ndarray]:
    weights = average.weights[indices] / average.weights[indices].sum()
    masks, identified_effects = [], []
    for effect in effects:
        masks.append(mask := ~average.find_unidentified(effect, indices, weights))
        if isinstance(effect, Contrasts):
            effect = replace(effect, values=list(compress(effect.values, [True, *mask])))
        if mask.any():
            identified_effects.append(effect)
    is_identified, draws = np.concatenate(masks), np.empty((average.posterior.n_draws, 0))
    if identified_effects:
        draws = average.compute_draws(identified_effects, indices, weights)
    summary = summarise_draws(draws, prob, get_statistic(average.transform))
    summary["p_positive"] = (draws > 0).mean(axis=0)
    columns = {name: np.full(len(is_identified), np.nan) for name in summary}
    for name, values in summary.items():
        columns[name][is_identified] = values
    return columns | {"identified": is_identified}


def _build_table(average: Averager, labels: pd.Index, effects: list[Effect], prob: float) -> pd.DataFrame:
    keys, strata = _split_strata(average)
    categories = get_categories(average.posterior)
    averages = [replace(average, category=index) for index in range(len(categories))] or [average]
    summaries = [_summarise_stratum(part, effects, indices, prob) for indices in strata for part in averages]
    columns = {name: np.column_stack([row[name] for row in summaries]).ravel() for name in summaries[0]}
    if columns["identified"].all():
        del columns["identified"]
    if not average.by:
        return pd.DataFrame(columns, index=expand_index(labels, categories))
    codes, levels = zip(labels.factorize(), *(keys[name].factorize(sort=True) for name in keys), strict=True)
    expanded = [codes[0].repeat(len(strata)), *(np.tile(key_codes, len(labels)) for key_codes in codes[1:])]
    index = pd.MultiIndex([np.asarray(level) for level in levels], expanded, names=[labels.name, *average.by])
    return pd.DataFrame(columns, index=expand_index(index, categories))
