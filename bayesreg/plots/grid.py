"""The prediction grid of a band: `x` varies, `by` splits it into curves, and other predictors are held."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.intervals import find_quantile_indices
from bayesreg.analysis.posterior import (
    BoundModel,
    check_names,
    convert_values,
    expand_columns,
    find_trials_role,
    get_row_weights,
)
from bayesreg.analysis.prediction import encode_new_rows
from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.terms.calendar import find_grid_step
from bayesreg.design.variables import NUMBER
from bayesreg.errors import InputError, join_names

DEFAULT_GRID_SIZE, MAX_GRID_SIZE = 101, 10_000
MAX_CURVES, MAX_X_LEVELS = 12, 40
_MAX_NUMERIC_LEVELS = 6  # a numeric `by` with more is shown at three quantiles


@dataclass(frozen=True, eq=False)
class PredictionGrid:
    """The rows at which a band is predicted, and how they were chosen."""

    x: str
    by: str | None
    rows: pd.DataFrame  # for each of `levels` in turn, the values of x
    encoded: Design  # `rows`, encoded as the training rows were
    levels: pd.Index | None  # of `by`
    curves: np.ndarray  # each row's index in `levels`
    discrete: bool  # whether x has levels, with nothing between them
    held: Mapping[str, Any]  # the held values that affect the band, those from `at` first
    matching: np.ndarray  # the training rows that have every level named in `at`
    population_terms: tuple[int, ...]  # the group terms whose columns are not all named
    trials: str | None  # the role of the column of trials, if the likelihood has one
    trials_divisor: float | None  # the held trials, if trials vary by row and so proportions are shown
    notes: list[str]


def build_grid(
    result: BoundModel, x: str | None, by: str | None, at: Mapping[str, Any] | None, grid: Any
) -> PredictionGrid:
    """Validate the arguments of `band`, and build its prediction grid."""
    design, encoder, notes = result.design, result.design.encoder, list[str]()
    role_columns = [name for role, name in encoder.plan.roles.items() if role != "weights"]
    names = list(expand_columns(design, [*encoder.variables, *role_columns]))
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"`at` must map names to values, as in {{'dose': 2}}, not {at!r}.")
    at = dict(at or {})
    if x is None:
        predictors = list_predictors(design)
        if len(free := [name for name in predictors if name != by and name not in at]) != 1:
            raise InputError(f"Name the predictor in `x`. The model has {join_names(predictors) or 'none'}.")
        x = free[0]
    requested = [x, *at, *([] if by is None else [by])]
    check_names("predictor", requested, names)
    if x == by or x in at:
        raise InputError(f"{x!r} is on the x axis, so it cannot be in `by` or `at`. Use `grid` instead.")
    if not len(design):
        _check_values_are_given(design, [name for name in names if name not in at], x, grid)
    given = {name: _convert_values(design, name, value) for name, value in at.items()}
    for name, values in given.items():
        if name != by and len(values) > 1:
            raise InputError(f"`at` takes one value of {name!r}. For one band per value, add by={name!r}.")
    held = {name: values[0] for name, values in given.items() if name != by}
    matching = _match_levels(design, held)
    held |= {name: _compute_typical(design, name) for name in names if name not in requested}

    has_weight = get_row_weights(design) > 0
    eligible = has_weight & matching if (has_weight & matching).any() else has_weight
    if by is not None and by not in given:
        given[by] = _choose_by_levels(design, by, eligible, notes)
    levels = None if by is None else given[by]
    is_binary = grid is None and set(_find_distinct(design.frame[x][eligible], 3)) == {0, 1}
    discrete = is_binary or _is_factor(design, x)
    if grid is None and discrete:
        grid = _select_top_levels(design, x, eligible, MAX_X_LEVELS, notes)
    if levels is not None and len(levels) > MAX_CURVES:
        raise InputError(f"At most {MAX_CURVES} values of by={by!r} are supported; got {len(levels)}.")
    parts = []
    for level in [None] if levels is None else levels:
        mask = eligible & _match_levels(design, {by: level} if by else {})
        x_varies = len(_find_distinct(design.frame[x][mask], 2)) > 1
        values = _choose_x_values(design, x, grid, mask if x_varies else eligible)
        parts.append(pd.DataFrame(({by: level} if by else {}) | {x: values} | held))

    terms = _list_population_terms(encoder, set(requested), notes)
    shown = {name: held[name] for name in held if name in at or _has_effect(design, name, requested)}
    rows = pd.concat(parts, ignore_index=True)
    curves = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    role = find_trials_role(result)
    trials = encoder.plan.roles[role] if role else x
    trials_vary = trials not in requested and design.frame[trials][has_weight].nunique() != 1
    divisor = max(held[trials], 1.0) if trials_vary else None
    encoded = encode_new_rows(result, rows)
    return PredictionGrid(
        x, by, rows, encoded, levels, curves, discrete, shown, matching, terms, role, divisor, notes
    )


def _check_values_are_given(design: Design, names: list[str], x: str, grid: Any) -> None:
    """Refuse the columns `names` of an empty design, unless their levels or `grid` give their values."""
    for name in names:
        has_levels = _is_factor(design, name) and len(design.frame[name].cat.categories)
        if not has_levels and (name != x or grid is None or isinstance(grid, Integral)):
            argument = "`grid`, as a list or (low, high)" if name == x else "`at`"
            raise InputError(
                f"There are no rows from which to take values of {name!r}. Set them in {argument}."
            )


def _match_levels(design: Design, values: Mapping[str, Any]) -> np.ndarray:
    """Return a mask of the rows that equal `values` in every column that is a factor."""
    mask = np.ones(len(design), dtype=bool)
    for name, value in values.items():
        if _is_factor(design, name):
            mask &= (design.frame[name] == value).to_numpy()
    return mask


def list_predictors(design: Design) -> list[str]:
    """Return the columns in the formulas' terms or, if there are none, the time or grouping columns."""
    plan, offsets = design.encoder.plan, design.encoder.plan.offsets
    factors = [factor for factor in (*plan.fixed_factors, *plan.varying_factors) if factor not in offsets]
    in_terms = [name for factor in factors for name in factor.columns if name in design.encoder.variables]
    others = [plan.roles["time"]] if "time" in plan.roles else [term.by[0] for term in design.encoder.groups]
    return list(expand_columns(design, in_terms or others))


def _is_factor(design: Design, name: str) -> bool:
    return isinstance(design.frame[name].dtype, pd.CategoricalDtype)


def _is_discrete(design: Design, name: str) -> bool:
    """Return whether values between the observed ones of column `name` may be invalid."""
    plan = design.encoder.plan
    return name in map(plan.roles.get, ("time", *design.columns)) or "label" in plan.uses.get(name, ())


def _has_effect(design: Design, name: str, requested: list[str]) -> bool:
    """Return whether the held value of column `name` affects the band."""
    plan = design.encoder.plan
    if name in plan.term_uses or name not in design.encoder.inputs:
        return True
    if name == plan.roles.get("series"):
        return plan.roles["time"] in requested
    return name in map(plan.roles.get, ("se", *design.columns))


def _convert_values(design: Design, name: str, given: Any) -> pd.Index:
    """Convert a scalar or a list to the type of column `name`, and return the distinct values."""
    if np.ndim(given) > 1 or not np.size(given):
        raise InputError(f"Expected a scalar or a non-empty flat list for {name!r}; got {given!r}.")
    values = convert_values(design, name, given if pd.api.types.is_list_like(given) else [given])
    return pd.Index(np.asarray(values)).unique()


def _compute_typical(design: Design, name: str) -> Any:
    """Return the mode of a factor, the median of a discrete column or of `se`, and otherwise the mean."""
    column, weights = design.frame[name], design.weights
    if _is_factor(design, name):
        return column.cat.categories[np.bincount(column.cat.codes, weights, minlength=1).argmax()]
    if _is_discrete(design, name) or name == design.encoder.plan.roles.get("se"):
        (index,) = find_quantile_indices(column.to_numpy(), get_row_weights(design), [0.5], np.ceil)
        return column.iloc[index]
    first = column.iloc[0]
    if column.dtype.kind != "M":
        return np.average(column, weights=weights)
    mean = first + pd.Timedelta(days=np.average((column - first) / pd.Timedelta(days=1), weights=weights))
    return mean.round("D" if (column == column.dt.normalize()).all() else "s")


def _find_distinct(column: pd.Series, min_count: int) -> Any:
    """Return all distinct values of `column`, or only some if there are at least `min_count`."""
    first = column.iloc[:1000].unique()
    return first if len(first) >= min_count else column.unique()


def _select_top_levels(design: Design, name: str, rows: np.ndarray, limit: int, notes: list[str]) -> pd.Index:
    """Return the `limit` levels with the most weight in `rows`, and note any omission in `notes`."""
    if not len(design):
        return design.frame[name].cat.categories[:limit]
    counts = pd.Series(get_row_weights(design)[rows]).groupby(design.frame[name].array[rows]).sum()
    counts = counts[counts > 0]
    if len(counts) > limit:
        notes.append(f"The {limit} most frequent of {len(counts):,} levels of {name} are shown.")
    return pd.Index(np.asarray(counts.index[counts.rank(method="first", ascending=False) <= limit]))


def _choose_by_levels(design: Design, by: str, rows: np.ndarray, notes: list[str]) -> pd.Index:
    column = design.frame[by][rows]
    if _is_factor(design, by) or len(_find_distinct(column, _MAX_NUMERIC_LEVELS + 1)) <= _MAX_NUMERIC_LEVELS:
        return _select_top_levels(design, by, rows, MAX_CURVES, notes)
    notes.append(f"{by} is at its 10%, 50% and 90% quantiles; each point has the colour of the nearest.")
    indices = find_quantile_indices(column.to_numpy(), get_row_weights(design)[rows], [0.1, 0.5, 0.9])
    return pd.Index(column.iloc[indices].unique())


def _choose_x_values(design: Design, x: str, grid: Any, rows: np.ndarray) -> pd.Index:
    if _is_factor(design, x):
        return _convert_values(design, x, grid)
    is_range = isinstance(grid, tuple) and len(grid) == 2
    if not (grid is None or is_range or isinstance(grid, Integral)):
        return _convert_values(design, x, grid).sort_values()
    smooths = (smooth for terms in design.encoder.predictors.values() for smooth in terms.columns.smooths)
    sizes = (2 * smooth.fitted["size"] for smooth in smooths if x in smooth.factor.columns)
    count = int(grid) if isinstance(grid, Integral) else max([DEFAULT_GRID_SIZE, *sizes])
    column = design.frame[x][rows]
    if not 2 <= count <= MAX_GRID_SIZE:
        raise InputError(f"`grid` must be 2 to {MAX_GRID_SIZE:,} points, (low, high) or a list; got {grid}.")
    if not is_range and _is_discrete(design, x):
        observed = pd.Index(column.unique()).sort_values()
        return observed[np.linspace(0, len(observed) - 1, count).round().astype(int)].unique()
    bounds = _convert_values(design, x, grid) if is_range else column
    if (
        not isinstance(grid, Integral)
        and (step := find_grid_step(design.encoder.plan.expressions, x)) < np.inf
    ):
        span = (bounds.max() - bounds.min()) / (pd.Timedelta(days=1) if column.dtype.kind == "M" else 1)
        count = int(np.clip(np.ceil(span / step) + 1, count, MAX_GRID_SIZE))
    space_evenly: Any = pd.date_range if column.dtype.kind == "M" else np.linspace
    values = pd.Index(space_evenly(bounds.min(), bounds.max(), count))
    return _round_to_time_grid(design.encoder, x, values).unique()


def _round_to_time_grid(encoder: Encoder, name: str, values: pd.Index) -> pd.Index:
    steps, variable = encoder.time_grid, encoder.inputs.get(name, NUMBER)
    if steps is None or name != encoder.plan.roles["time"]:
        return values
    times = variable.to_days(values) if variable.origin else values
    times = steps.start + np.round((times - steps.start) / steps.step) * steps.step
    return pd.Index(variable.convert_to_dates(times)) if variable.origin else times


def _list_population_terms(encoder: Encoder, requested: set[str], notes: list[str]) -> tuple[int, ...]:
    """Return the indices of the group terms whose grouping columns are not all in `requested`."""
    omitted = {k: term for k, term in enumerate(encoder.groups) if not requested.issuperset(term.by)}
    used = {name for k, term in enumerate(encoder.groups) if k not in omitted for name in term.by}
    for term in omitted.values():
        if unused := requested.intersection(term.by).difference(used, encoder.plan.term_uses):
            others = join_names(name for name in term.by if name not in requested)
            raise InputError(
                f"{join_names(unused)} has effects only together with {others}. Set that in `at`."
            )
    if factors := dict.fromkeys(term.factor if term.category else term.label for term in omitted.values()):
        suffix = "" if encoder.response.categories else " A new observation comes from a new group."
        notes.append(
            f"The effects of {' and '.join(factors)} are left out of the line, which is for an average "
            f"group.{suffix}"
        )
    return tuple(omitted)
