"""The bands of several results at the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis.posterior import expand_columns
from bayesreg.analysis.scales import Scale
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.plots.band_data import build_band_data, format_response
from bayesreg.plots.grid import build_grid
from bayesreg.results.band_figure import BandMixin

if TYPE_CHECKING:
    from bayesreg.plots.comparison import BandComparison


def sort_by_row_count(results: Mapping[str, BandMixin]) -> list[str]:
    """Return the names of `results`, in descending order of their number of rows."""
    return sorted(results, key=lambda name: -results[name].n_rows)


def compare_bands(
    results: Mapping[str, BandMixin],
    x: str,
    at: Mapping[str, Any] | None,
    grid: Any,
    prob: float,
    scale: Scale | None,
    seed: int | None,
) -> BandComparison:
    """Return each result's band along `x`. The largest result that has a column decides where it is held."""
    from bayesreg.plots.comparison import BandComparison

    if names := [name for name, result in results.items() if result.design.encoder.response.categories]:
        raise InputError(
            f"{names[0]!r} has an ordinal or categorical likelihood, and so a band for each category, which "
            "cannot be compared in one figure. Call `plot_band` on each result, or leave out `x`."
        )
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"`at` must map names to values, as in {{'dose': 2}}, not {at!r}.")
    columns = {name: _list_columns(results[name].design) for name in sort_by_row_count(results)}
    held, known = dict(at or {}), dict.fromkeys(column for names in columns.values() for column in names)
    for column in (x, *held):
        if not isinstance(column, str) or column not in known:
            raise make_name_error("predictor", column, known)
    scale, y_label = _resolve_response(results, scale)

    def select_held(name: str) -> dict[str, Any]:
        return {column: value for column, value in held.items() if column in columns[name]}

    with_x = [name for name in columns if x in columns[name]]
    reference, notes = results[with_x[0]], list[str]()
    if grid is None:
        grid = _find_common_range([results[name].design for name in with_x], x)
    held |= build_grid(reference, x, None, select_held(with_x[0]), grid).held
    layout = build_grid(reference, x, None, select_held(with_x[0]), grid)
    x_values, tables = layout.rows[x], {}
    for name in with_x:
        held |= build_grid(results[name], x, None, select_held(name), x_values.tolist()).held
        table = results[name].band(
            x, None, select_held(name), x_values.tolist(), prob, scale=scale, seed=seed
        )
        tables[name] = table
    if without_x := [name for name in results if name not in tables]:
        notes.append(f"The band is constant where the model lacks {x}: {', '.join(without_x)}.")
    for name in without_x:
        tables[name] = _predict_held_row(results[name], held, prob, scale, seed).iloc[[0] * len(x_values)]
    if medians := [name for name, table in tables.items() if "median" in table]:
        notes.append(f"The line is a median where the response has no mean: {', '.join(medians)}.")
    if any(any(table.get("hdi_gaps", ())) for table in tables.values()):
        notes.append("Where a posterior has several modes, its line averages them and may lie in a gap.")
    points = None
    if len(reference.design):
        invert = scale == "data" and reference.design.encoder.response.transformed
        data = build_band_data(
            reference, replace(layout, held=held), pd.DataFrame(), np.empty(0), prob, invert
        )
        points, notes = data.points, [*notes, *data.notes]
        if len({result.n_rows for result in results.values()}) > 1:
            notes.append(f"The data are those of {with_x[0]!r}.")
    ordered = {name: tables[name] for name in results}
    return BandComparison(x_values, layout.discrete, ordered, points, prob, y_label, notes)


def _list_columns(design: Design) -> list[str]:
    """Return the columns that a band can hold or vary."""
    roles = [name for role, name in design.encoder.plan.roles.items() if role != "weights"]
    return list(expand_columns(design, [*design.encoder.variables, *roles]))


def _resolve_response(results: Mapping[str, BandMixin], scale: Scale | None) -> tuple[Scale, str]:
    """Return the scale of all bands, and the label of their common response."""
    if scale is None:
        is_invertible = all(result.design.encoder.response.invertible for result in results.values())
        scale = "data" if is_invertible else "formula"
    labels = {
        format_response(result.design, result.resolved.likelihood, scale == "data")
        for result in results.values()
    }
    if len(labels) > 1:
        raise InputError(f"The bands are of different responses: {join_names(sorted(labels))}.")
    return scale, labels.pop()


def _is_label(design: Design, column: str) -> bool:
    return design.frame[column].dtype == "category" or "label" in design.encoder.plan.uses.get(column, ())


def _find_common_range(designs: list[Design], x: str) -> tuple[Any, Any] | None:
    """Return the range of `x` over all `designs`, or None if the first one's default grid should be used."""
    first = designs[0]
    is_binary = set(first.frame[x].unique()) == {0, 1}
    if (
        is_binary
        or x == first.encoder.plan.roles.get("trials")
        or any(_is_label(design, x) for design in designs)
    ):
        return None
    if not len(first):
        raise InputError(f"The results have no rows from which to take the range of {x!r}. Give `grid`.")
    values = pd.concat(design.frame[x] for design in designs if len(design))
    return values.min(), values.max()


def _predict_held_row(
    result: BandMixin, held: dict[str, Any], prob: float, scale: Scale, seed: int | None
) -> pd.DataFrame:
    """Predict one row at the values `held`, and add to them those of the columns that only `result` has."""
    design, plan = result.design, result.design.encoder.plan
    required = [name for role, name in plan.roles.items() if role not in ("weights", "time", "series")]
    for column in expand_columns(design, [*plan.term_uses, *required]):
        if column in held:
            continue
        if not len(values := design.frame[column]):
            raise InputError(
                f"The result has no rows from which to take a value of {column!r}. Set it in `at`."
            )
        held[column] = values.mode()[0] if _is_label(design, column) or column in required else values.mean()
    has_groups = all(column in held for term in design.encoder.groups for column in term.by)
    row = pd.DataFrame(held, index=[0])
    return result.predict(row, prob, seed, scale=scale, groups="fitted" if has_groups else "population")
