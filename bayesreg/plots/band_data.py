"""The data of a band figure: predictions and observations on a common scale, with labels and notes."""

from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.categories import expand_index
from bayesreg.analysis.modes import BandIntervals
from bayesreg.analysis.posterior import BoundModel, get_row_weights
from bayesreg.design.encoder import Design
from bayesreg.io.values.labels import to_label
from bayesreg.likelihoods import Likelihood
from bayesreg.plots.description import format_number
from bayesreg.plots.grid import PredictionGrid, list_predictors
from bayesreg.plots.subsample import subsample_rows

_MAX_HELD_IN_CAPTION = 8
_MIN_MATCH_FRACTION = 0.15  # other rows are faded only if at least this fraction has the held values
_VALUE_COLUMNS = ["mean", "median", "sd", "hdi_low", "hdi_high", "pred_sd", "pred_low", "pred_high"]


@dataclass(frozen=True, eq=False)
class BandData:
    """The input of `draw_band`."""

    grid: PredictionGrid
    table: pd.DataFrame  # one row for each of `grid.rows`
    lines: np.ndarray  # (draws, rows) of the regression function
    points: pd.DataFrame  # `x y weight matches`, `curve` (-1 for none), and optionally `low high`
    prob: float
    binary: bool
    y_label: str
    line_name: str
    notes: list[str]


def build_band_data(
    result: BoundModel,
    grid: PredictionGrid,
    table: pd.DataFrame,
    lines: np.ndarray,
    prob: float,
    invert: bool,
) -> BandData:
    """Combine the band `table` with the observations. `invert` undoes the response's transform."""
    design, likelihood = result.design, result.resolved.likelihood
    points, point_notes = _build_points(design, likelihood, grid, invert)
    line_name = "median" if "median" in table else likelihood.regression_function
    response = design.encoder.response
    notes = _describe_held(grid)
    if grid.held.keys() & set(list_predictors(design)):
        notes.append("The points also vary with the held predictors.")
    notes += grid.notes
    if "hdi_gaps" in table and any(table["hdi_gaps"]):
        notes.append("The posterior has several modes. The line averages them, so it may lie in a gap.")
    if "median" in table:
        notes.append(f"Under this model {response.column} has no mean, so the line is its median.")
    elif invert and line_name != "mean":
        notes.append(f"The line is the {line_name} of {response.label}, converted to {response.column}.")
    if "identified" in table:
        notes.append("The band is left out where the training rows do not identify it.")
    x, roles = grid.x, design.encoder.plan.roles
    if x == roles.get("time") and grid.rows[x].max() > design.frame[x].max():
        notes.append("After the data end, the forecast starts from the last residual.")
    y_label = format_response(design, likelihood, invert)
    if grid.trials and grid.trials_divisor:
        y_label += f" / {roles[grid.trials]}"
    notes += point_notes
    return BandData(grid, table, lines, points, prob, likelihood.binary, y_label, line_name, notes)


def build_band_table(grid: PredictionGrid, predicted: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `predicted`, as proportions if trials vary, indexed by `by` and `x`."""
    table = predicted.filter(_VALUE_COLUMNS) / (grid.trials_divisor or 1.0)
    if "identified" in predicted:
        table["identified"] = predicted["identified"].to_numpy()
    index = grid.rows.set_index([grid.by, grid.x] if grid.by else grid.x).index
    table.index = expand_index(index, grid.encoded.encoder.response.categories)
    table.attrs["held"] = dict(grid.held)
    return table


def add_gaps(
    table: pd.DataFrame, segments: BandIntervals, indices: np.ndarray, divisor: float
) -> pd.DataFrame:
    """Return `table` with the outer bounds of each disjoint HDI, and its gaps in a column `<name>_gaps`.

    `segments` belong to the rows `indices` of `table`. They are divided by `divisor`.
    """
    table = table.copy()
    for name, by_row in segments.items():
        gaps: list[Any] = [()] * len(table)
        bounds = table[[f"{name}_low", f"{name}_high"]].to_numpy(copy=True)
        for row, parts in zip(indices, by_row, strict=False):
            if len(parts) > 1:
                edges = (np.array(parts)[:, :2] / divisor).ravel().tolist()
                bounds[row], gaps[row] = (edges[0], edges[-1]), tuple(batched(edges[1:-1], 2, strict=True))
        table[[f"{name}_low", f"{name}_high"]], table[f"{name}_gaps"] = bounds, gaps
    return table


def get_segments(table: pd.DataFrame, name: str) -> list[np.ndarray]:
    """Return, per row, an array (segments, 2) of the bounds of the interval `name`: "hdi" or "pred"."""
    bounds = np.column_stack([table[f"{name}_low"], table[f"{name}_high"]])
    if f"{name}_gaps" not in table:
        return list(bounds[:, None])
    rows = zip(bounds, table[f"{name}_gaps"], strict=True)
    return [np.reshape([low, *np.ravel(gaps), high], (-1, 2)) for (low, high), gaps in rows]


def _build_points(
    design: Design, likelihood: Likelihood, grid: PredictionGrid, invert: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return a subsample of the training rows on the scale of the band, and notes on any adjustment."""
    trials = design.columns[grid.trials] if grid.trials else 1
    indices, notes = subsample_rows(design, get_row_weights(design) * trials)
    rows = design.take_rows(indices)
    if design.encoder.plan.bounds:
        notes.append("Points are as recorded. The bands are for the response before censoring or truncation.")
    y, weight = _adjust_for_offset(rows, likelihood, grid, notes), rows.weights
    is_precision = design.encoder.request.weight_kind == "precision"
    weight = rows.se**-2 if rows.se is not None and is_precision else weight
    has_categories = bool(design.encoder.response.categories)
    if weight is not None and not (likelihood.binary or has_categories):
        notes.append("A point's area is its weight.")
    if grid.trials and (name := rows.encoder.plan.roles[grid.trials]) in grid.held:
        y = y / rows.columns[grid.trials] * (1.0 if grid.trials_divisor else grid.held[name])
        if (rows.columns[grid.trials] != grid.held[name]).any():
            if weight is None:
                weight = rows.columns[grid.trials]
                notes.append(f"A point's area is its {name}.")
            notes += [] if grid.trials_divisor else [f"Points are rescaled to the held {name}."]
    values = {"y": y} | ({} if rows.se is None or is_precision else {"low": y - rows.se, "high": y + rows.se})
    if invert:
        values = {name: design.encoder.response.to_data_scale(array) for name, array in values.items()}
    curve = np.where(grid.matching[indices], _assign_curves(rows, grid), -1)
    matches = _match_held(rows, grid)
    if (curve < 0).any() or not matches.all():
        notes.append(
            "Rows at other levels are left out."
            if has_categories
            else "Faint points are rows at other levels."
        )
    columns = {"x": np.asarray(rows.frame[grid.x]), "weight": 1.0 if weight is None else weight}
    return pd.DataFrame(columns | values | {"matches": matches, "curve": curve}), notes


def format_response(design: Design, likelihood: Likelihood, invert: bool = False) -> str:
    """Return the axis label of the response, or of its probability if it is binary."""
    response = design.encoder.response
    label = response.column if invert else response.label
    if likelihood.binary:
        return f"P({label})" if response.transformed else f"P({label} = {response.success or 1})"
    return label


def _describe_held(grid: PredictionGrid) -> list[str]:
    pairs = [f"{name} = {format_value(value)}" for name, value in grid.held.items()]
    n_omitted = len(pairs) - _MAX_HELD_IN_CAPTION
    suffix = f", and {n_omitted} more" if n_omitted > 0 else ""
    return [f"Held at {', '.join(pairs[:_MAX_HELD_IN_CAPTION])}{suffix}."] if pairs else []


def format_value(value: Any) -> str:
    """Format `value` as a label. A float of over 8 significant digits, such as a mean, is rounded to 4."""
    needs_rounding = isinstance(value, float) and float(f"{value:.8g}") != value
    return format_number(value) if needs_rounding else to_label(value)


def _match_held(rows: Design, grid: PredictionGrid) -> np.ndarray:
    """Return a mask of the rows that have the held values, ignoring values that few rows have.

    If under `_MIN_MATCH_FRACTION` of the weight matches, the mask is all True.
    """
    matches = np.ones(len(rows), dtype=bool)
    if not len(rows):
        return matches
    for name in grid.held.keys() & set(list_predictors(rows)):
        is_equal = (rows.frame[name] == grid.held[name]).to_numpy()
        matches &= is_equal | (np.average(is_equal, weights=rows.weights) < _MIN_MATCH_FRACTION)
    return matches | (np.average(matches, weights=rows.weights) < _MIN_MATCH_FRACTION)


def _assign_curves(rows: Design, grid: PredictionGrid) -> np.ndarray:
    """Return each row's index in `grid.levels`: the nearest for a number, and -1 for an absent level."""
    if grid.by is None or grid.levels is None:
        return np.zeros(len(rows), dtype=int)
    column = rows.frame[grid.by]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return grid.levels.get_indexer(np.asarray(column))
    return np.abs(np.subtract.outer(column.to_numpy(), grid.levels.to_numpy())).argmin(axis=1)


def _adjust_for_offset(rows: Design, likelihood: Likelihood, grid: PredictionGrid, notes: list[str]) -> Any:
    """Return the responses adjusted to the held offset, under the identity and log links."""
    names = {name for offset in rows.encoder.mean.offsets for name in offset.columns}
    held = {name: value for name, value in grid.held.items() if name in names}
    if not held or rows.offset is None or likelihood.link_name not in ("identity", "log"):
        return rows.y
    shift = rows.encoder.encode_table(rows.frame.assign(**held), groups=False).offset - rows.offset
    if shift.any():
        notes.append(f"Points are adjusted to the held {' and '.join(held)}.")
    return rows.y * np.exp(shift) if likelihood.link_name == "log" else rows.y + shift
