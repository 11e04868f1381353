"""The tables and arrays that the figures of a fit's parameters draw."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import modes, summary
from bayesreg.analysis.intervals import summarise_draws
from bayesreg.analysis.modes import HdiInterval
from bayesreg.analysis.posterior import (
    Posterior,
    check_integer,
    check_names,
    get_row_weights,
    list_coefficients,
)
from bayesreg.errors import InputError
from bayesreg.plots.density import assign_segments
from bayesreg.plots.description import format_estimate, format_percent
from bayesreg.plots.subsample import MAX_POINTS, subsample_indices

Names = str | Iterable[str] | None
NamedDraws = dict[str, np.ndarray]

_EPSILON = np.finfo(float).tiny ** 0.5  # a lower bound on divisors
_MAX_ROWS = 1000  # of a forest plot or a bar chart, which is then 240 inches tall
_MAX_GROUPS = 300
_MAX_EXTENT_RATIO = 10  # between the longest and the shortest row of a forest plot, before standardising


def select_draws(
    posterior: Posterior, names: Names, default: int, max_count: int = 60, worst: bool = False
) -> tuple[NamedDraws, list[str]]:
    """Return the draws of the parameters `names` (at most `max_count`), and notes on the selection.

    If `names` is None, `default` parameters are selected: with `worst`, those of the lowest ESS; otherwise
    the coefficients of the largest |mean| / sd, and the first of the other parameters.
    """
    draws = summary.get_parameter_draws(posterior)
    if not draws:
        raise InputError("The model has no unknown parameter to plot.")
    if names is not None:
        return _select_named(posterior, draws, names, max_count), []
    if len(draws) <= default:
        return draws, []
    if worst:
        tables = [posterior.diagnostics.statistics[site.name] for site in posterior.variables if site.rows]
        ess = np.hstack([np.minimum(table["ess_bulk"], table["ess_tail"]) for table in tables])
        is_shown = [row in draws for site in posterior.variables for row in site.rows]
        indices = _select_largest(-ess[is_shown], default)
    else:
        size = len(set(posterior.design.encoder.mean_labels) - set(summary.list_hidden_rows(posterior)))
        others = np.arange(size, len(draws))[: max(default // 3, default - size)]
        z_scores = _compute_abs_z(list(draws.values())[:size])
        indices = np.append(_select_largest(z_scores, default - len(others)), others)
    qualifier = " with the fewest effective draws" if worst else ""
    note = f"Of {len(draws):,} parameters, {default}{qualifier} are shown."
    return {name: draws[name] for name in np.array(list(draws))[indices].tolist()}, [note]


def compute_segments(posterior: Posterior, draws: NamedDraws, prob: float) -> dict[str, list[HdiInterval]]:
    """Return each HDI's segments as (low, high, probability of the whole mode that contains the segment)."""
    columns, result = np.column_stack([values.ravel() for values in draws.values()]), {}
    intervals = modes.split_hdi(posterior, columns, prob)
    for name, values, segments in zip(draws, columns.T, intervals, strict=True):
        masses = np.bincount(assign_segments(values, segments)) / len(values)
        result[name] = [(low, high, mass) for (low, high, _), mass in zip(segments, masses, strict=True)]
    return result


def build_forest(
    posterior: Posterior, names: Names, prob: float, top: int | None, standardise: bool | None
) -> tuple[tuple[pd.DataFrame, list[str], str], list[str]]:
    """Return the arguments (segments, annotations, x_label) of `draw_forest`, and the caption's notes."""
    draws, notes = summary.get_parameter_draws(posterior), list[str]()
    if names is None:
        names, notes = _select_slopes(posterior, _validate_top(top))
    draws = _select_named(posterior, draws, names, _MAX_ROWS)
    unidentified = set(posterior.list_unidentified())
    if unidentified.issuperset(draws):
        summary.check_identified(posterior, next(iter(draws)))
    if omitted := [name for name in draws if name in unidentified]:
        draws = {name: values for name, values in draws.items() if name not in unidentified}
        notes.append(f"Coefficients that the rows do not identify are left out: {len(omitted):,}.")
    segments = compute_segments(posterior, draws, prob)
    records = [
        (name, low, _compute_centre(draws[name], low, high, len(parts)), high)
        for name, parts in segments.items()
        for low, high, _ in parts
    ]
    table = pd.DataFrame(records, columns=["name", "hdi_low", "mean", "hdi_high"]).set_index("name")
    x_label, sds = f"Mean and {format_percent(prob)} HDI", _compute_column_sds(posterior).reindex(table.index)
    if standardise and sds.isna().any():
        raise InputError(f"{sds.isna().idxmax()!r} has no column that varies, so it cannot be standardised.")
    if standardise or (standardise is None and sds.notna().all() and _needs_standardising(table, sds)):
        table, x_label = table.mul(sds.to_numpy(), axis=0), f"{x_label}, per sd of the column"
        notes.append("The numbers at the right are per unit.")
    if len(table) > len(draws):
        notes.append("Where an HDI has disjoint intervals, each mode has its own mean and probability.")
    shown = [name for name, rows in list_coefficients(posterior).items() if draws.keys() & set(rows)]
    notes += _describe_scales(posterior, "Coefficients", shown)
    annotations = [_format_interval(draws[name], parts) for name, parts in segments.items()]
    return (table, annotations, x_label), [*notes, *posterior.design.encoder.notes]


def _select_slopes(posterior: Posterior, max_count: int) -> tuple[list[str], list[str]]:
    """Return the names of the `max_count` slopes with the largest |mean| / sd, and a note of omissions."""
    encoder, rows, draws = (
        posterior.design.encoder,
        list_coefficients(posterior),
        summary.get_parameter_draws(posterior),
    )
    first = int(encoder.mean.has_intercept and len(encoder.mean.names) > 1)
    slopes = [row for name in encoder.mean_predictors for row in rows[name][first:] if row in draws] or list(
        draws
    )
    z_scores = _compute_abs_z([draws[row] for row in slopes])
    note = f"Of {len(slopes):,} slopes, the {max_count} with the largest |mean| / sd are shown."
    names = [slopes[k] for k in _select_largest(z_scores, max_count)]
    return names, [note] if len(slopes) > max_count else []


def select_inclusion(posterior: Posterior, top: int | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the `top` highest inclusion probabilities in descending order, and a note of omissions."""
    table = modes.compute_component_table(posterior).reindex(columns=["slab"]).dropna()
    if table.empty:
        raise InputError("No coefficient has a spike_slab prior. For another mixture, use `plot_modes`.")
    shown = table.sort_values("slab", ascending=False, kind="stable").head(_validate_top(top))
    return shown, [f"The {len(shown)} most probable of {len(table):,}."] if len(shown) < len(table) else []


def select_components(posterior: Posterior, top: int | None) -> tuple[pd.DataFrame, list[str]]:
    """Return component probabilities of the `top` least certain coefficients, and a note of omissions."""
    table = modes.compute_component_table(posterior)
    shown = table.iloc[_select_largest(-table.max(axis=1).to_numpy(), _validate_top(top))]
    return shown, [f"The {len(shown)} least certain of {len(table):,}."] if len(shown) < len(table) else []


def summarise_group_effects(
    posterior: Posterior, factor: str | None, prob: float, top: int
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return a summary by level for each varying term, in descending order of the mean, and notes."""
    terms, tables = summary.list_effect_draws(posterior), {}
    if factor is not None:
        check_names("grouping factor", [factor], dict.fromkeys(term.label for term, _ in terms))
        terms = [(term, effects) for term, effects in terms if term.label == factor]
    notes = _describe_scales(posterior, "Effects", [term.predictor for term, _ in terms])
    top = _validate_top(check_integer("top", top, minimum=2))
    for term, effects in terms:
        count = len(term.levels)
        shown = min(count, max(top, _MAX_GROUPS))
        ranks = np.linspace(0, count - 1, shown).round().astype(int)
        for k, column in enumerate(term.columns):
            order = np.argsort(-effects[..., k].mean(axis=0))[ranks]
            table = pd.DataFrame(summarise_draws(effects[:, order, k], prob), [term.levels[i] for i in order])
            tables[term.format_label(f"{column} | {term.factor}")] = table
            if count > top:
                qualifier = "All" if shown == count else f"Evenly spaced by rank, {shown} of"
                notes.append(f"{qualifier} {count:,} levels of {term.factor} are drawn; some are labelled.")
    return tables, list(dict.fromkeys(notes))


def _describe_scales(posterior: Posterior, subject: str, predictors: Iterable[str]) -> list[str]:
    """Return a note on the scale of each of `predictors` whose link is not the identity."""
    links = {name: posterior.resolved.likelihood.get_link_name(name) for name in predictors}
    means = posterior.design.encoder.mean_predictors
    names = {subject if name in means else f"{subject} of {name}": link for name, link in links.items()}
    return [f"{name} are on the {link} scale." for name, link in names.items() if link != "identity"]


def _select_named(posterior: Posterior, draws: NamedDraws, names: Any, max_count: int) -> NamedDraws:
    known: dict[str, list[str]] = {}
    for predictor, rows in list_coefficients(posterior).items():
        terms = posterior.design.encoder.predictors[predictor]
        for term, indices in terms.columns.terms.items():
            for key in {terms.format_label(term), *([term] if terms.category else [])}:
                known.setdefault(key, []).extend(rows[k] for k in indices if rows[k] in draws)
    known |= {name: [name] for name in draws}
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    check_names("parameter", names, known)
    selected = {row: draws[row] for name in names for row in known[name]}
    if not 0 < len(selected) <= max_count:
        raise InputError(f"`names` must select 1 to {max_count:,} parameters; got {len(selected):,}.")
    return selected


def _validate_top(top: int | None) -> int:
    return _MAX_ROWS if top is None else min(check_integer("top", top, minimum=1), _MAX_ROWS)


def _select_largest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of the `count` largest `scores`."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _compute_abs_z(draws: list[np.ndarray]) -> np.ndarray:
    """Return |mean| / sd for each of `draws`."""
    return np.array([abs(values.mean()) / max(values.std(), _EPSILON) for values in draws])


def _compute_column_sds(posterior: Posterior) -> pd.Series:
    """Return the weighted sd of each non-constant column of the design matrix, by row of the summary."""
    rows = posterior.design.take_rows(subsample_indices(len(posterior.design), 4 * MAX_POINTS))
    weights = get_row_weights(rows) / get_row_weights(rows).sum()
    coefficients = list_coefficients(posterior)
    X = np.hstack([rows.predictors[name].matrix for name in coefficients])
    sds = pd.Series(np.sqrt(weights @ (X - weights @ X) ** 2), np.hstack(list(coefficients.values())))
    return sds[np.ptp(X, axis=0) > 0]


def _needs_standardising(table: pd.DataFrame, sds: pd.Series) -> bool:
    """Return whether the rows' extents differ widely, and scaling by `sds` would reduce that threefold."""
    extent = table.abs().max(axis=1).groupby(level=0).transform("max").to_numpy()
    raw, scaled = (x.max() / max(x.min(), _EPSILON) for x in (extent, extent * sds.to_numpy()))
    return bool(raw > _MAX_EXTENT_RATIO and raw > 3 * scaled)


def _compute_centre(draws: np.ndarray, low: float, high: float, n_segments: int) -> float:
    """Return the mean of all `draws` if the HDI has one segment, else of those between `low` and `high`."""
    return float(draws.mean(where=n_segments == 1 or (draws >= low) & (draws <= high)))


def _format_interval(draws: np.ndarray, segments: list[HdiInterval]) -> str:
    """Format the mean and the HDI or, for a disjoint HDI, each segment's mean and probability."""
    if len(segments) == 1:
        estimates = (format_estimate(value, 10 * draws.std()) for value in (draws.mean(), *segments[0][:2]))
        return "{}  [{}, {}]".format(*estimates)
    scale = 3 * max(high - low for low, high, _ in segments)
    centres = [(_compute_centre(draws, low, high, len(segments)), mass) for low, high, mass in segments]
    return ", ".join(f"{format_estimate(centre, scale)} ({mass:.0%})" for centre, mass in centres)
