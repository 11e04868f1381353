"""`make_design`: learning an encoder from the training rows, and encoding them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.cleaning import Levels, TrainingCleaner, select_weighted_rows
from bayesreg.design.empty_table import EmptyTableError
from bayesreg.design.encoder import Design, build_encoder
from bayesreg.design.plan import Plan, make_plan, make_plan_for_header
from bayesreg.design.request import Request
from bayesreg.design.tables import CleanRows, InputTable, open_table
from bayesreg.design.terms.categories import get_response_column, infer_categories
from bayesreg.design.terms.date_checks import check_date_expressions
from bayesreg.design.terms.groups import factorize_groups
from bayesreg.design.terms.roles import infer_time_grid
from bayesreg.design.terms.scope import Scope, make_level_error
from bayesreg.design.terms.weights import check_weights_are_counts, encode_weights
from bayesreg.design.variables import NUMBER, DataVariable, Values, get_kind
from bayesreg.errors import InputError, join_names
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.dates import is_date_like
from bayesreg.io.values.labels import merge_spellings, to_label, to_labels
from bayesreg.io.values.names import Header
from bayesreg.io.values.text_column import TextColumn
from bayesreg.io.values.zones import MIXED_OFFSETS

_MIN_ID_LEVELS = 9
_MAX_DOSE_LEVELS = 12
# A number with its unit, a decimal inside other marks, a time of day, or a date in words.
_MEASUREMENT = re.compile(
    r"\W?\d[\d.,]* ?[^\d.,]{1,8}|\D{1,4}\d+(?:[.,]\d+)+\D{0,8}|\d{1,2}(?::\d\d){1,2}(?: ?[AP]M)?"
    r"|\d{1,2}\.? \D{3,16} \d{4}"
)


def make_design(
    request: Request,
    data: Any,
    read: ReadOptions | Mapping[str, Any] | None = None,
    levels: Levels | None = None,
    response: bool = True,
) -> Design:
    """Learn an encoder from a frame, a path or a mapping of arrays, and encode its rows.

    `levels` pins the levels of factors by column, the reference first, as `infer_shared_encoding` gives them.
    Without `response`, the response column is not read and `y` is None.
    """
    options = ReadOptions.from_value(read)
    plan, table = _open_planned_table(request, data, options, levels or {})
    cleaner = TrainingCleaner(plan, table, options, levels)
    options, notes = cleaner.options, cleaner.notes
    all_rows = cleaner.read_rows(request.missing == "drop", response)
    require_rows(all_rows)
    weights = encode_weights(request, all_rows)
    if weights is not None:
        require_weight(plan, weights.sum())
        check_weights_are_counts(request, weights, weights.mean())
    rows = select_weighted_rows(plan, all_rows)
    columns, variables = dict(rows.values), {}
    if request.categories and response:
        name = get_response_column(plan.response)
        dtype = table.clean_columns([name], lambda _, raw: raw).values[name].dtype
        variables[name] = infer_categories(request, name, rows, dtype, options, notes)
        variables[name] = replace(variables[name], **cleaner.variable_fields[name])
        del columns[name]
    variables |= infer_variables(plan, columns, options, levels or {}, notes, None, cleaner.variable_fields)
    rows = rows.match_levels(variables)
    scope = Scope(rows, variables, {}, encode_weights(request, rows))
    grid = None
    if time := plan.roles.get("time"):
        grid = infer_time_grid(time, variables[time], rows)
        notes.append(f"One time step is {grid.describe_step(variables[time])} of {time!r}.")
    series = factorize_groups([plan.roles["series"]], scope)[1] if "series" in plan.roles else ()
    encoder = build_encoder(request, plan, scope, notes, options.missing_values, grid, series)
    encoder = replace(encoder, conventions=options.conventions.to_dict())
    if len(rows) < len(all_rows):
        rows = encoder.drop_unseen_zero_weight_rows(all_rows.match_levels(variables))
        scope = Scope(rows, variables, encoder.states)
        if dropped_count := len(all_rows) - len(rows):
            note = (
                f"Rows of weight 0 dropped because no other row has their level or group: {dropped_count:,}."
            )
            encoder = replace(encoder, notes=(*encoder.notes, note))
    return encoder.build_design(scope, response)


def list_used_columns(request: Request, available_names: Iterable[object]) -> tuple[str, ...]:
    """Check a request against a header, and return the columns that it uses, in the header's spelling."""
    header = Header(available_names)
    names = make_plan_for_header(request, header).uses
    header.require_columns(*names)
    matches = (
        [column] if (column := header.find_column(name)) is not None else header.find_matrix_columns(name)
        for name in names
    )
    return tuple(dict.fromkeys(column for columns in matches for column in columns))


def infer_shared_encoding(request: Request, frame: Any, options: ReadOptions) -> tuple[Levels, ReadOptions]:
    """Return the `levels` and `read` that give all parts of a table the same factors and date origin.

    A column of numbers or dates with a bad cell gets no levels, `()`, which keeps a part from taking it for
    a factor. It fails only the parts that have the bad cells.
    """
    plan, table = _open_planned_table(request, frame, options, {})
    table.header.require_columns(*plan.uses)

    cleaner = TrainingCleaner(plan, table, options)
    levels: dict[str, Sequence[str]] = {}
    dates = {}

    def clean_column(name: str, raw: Any) -> Values:
        with suppress(CellError):
            return cleaner.clean_column(name, raw)
        levels[name] = ()
        with suppress(CellError):
            return TextColumn(raw[[is_date_like(to_label(cell)) for cell in raw]], options).parse_dates()
        return np.full(len(raw), np.nan)

    is_weighted = np.zeros(0, dtype=bool)
    if weights := plan.roles.get("weights"):
        is_weighted = np.asarray(table.clean_columns([weights], clean_column).values[weights] != 0)
        levels.pop(weights, None)
    # Each part of the table has its own categories of the response, unless the model or the dtype lists them.
    for name, uses in (plan.term_uses | ({} if request.categories else plan.response_uses)).items():
        values = table.clean_columns([name], clean_column).values[name]
        values = values[is_weighted] if is_weighted.shape == values.shape else values
        values = values[~pd.isna(values)] if values.ndim == 1 else values[:0]
        if not len(values):
            continue
        if get_kind(values) == "factor":
            levels[name] = infer_variables(plan, {name: values}, options, {}, [])[name].levels
        elif "label" in uses:
            levels[name] = tuple(to_labels(values).categories)
        if get_kind(values) == "date":
            dates[name] = values
    if dates and not options.date_origin:
        options = options.replace(date_origin=str(_find_date_origin(dates)))
    return levels, options


def _open_planned_table(
    request: Request, data: Any, options: ReadOptions, levels: Levels
) -> tuple[Plan, InputTable]:
    selection = make_plan(request).selection
    table = open_table(data, options, replace(selection, labels=(*selection.labels, *levels)))
    return make_plan_for_header(request, table.header), table


def require_rows(rows: CleanRows) -> None:
    if not len(rows):
        cause = f": every row has a missing value, in {join_names(rows.incomplete)}" if rows.n_dropped else ""
        raise (InputError if cause else EmptyTableError)(f"The table has no rows to fit{cause}.")


def require_weight(plan: Plan, total: float) -> None:
    if not 0 < total < np.inf:
        raise InputError(f"The weights in {plan.roles['weights']!r} must have a positive, finite sum.")


def infer_variables(
    plan: Plan,
    columns: Mapping[str, Values],
    options: ReadOptions,
    levels: Levels,
    notes: list[str],
    counts: Mapping[str, Sequence[int]] | None = None,
    variable_fields: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, DataVariable]:
    """Return each column's type. `counts` replaces the rows of factors that have only their labels.

    `variable_fields` are as on `TrainingCleaner`.
    """
    variable_fields = variable_fields or {}
    # All dates share one origin, including its zone.
    origin_zone = next((fields["zone"] for fields in variable_fields.values() if fields.get("zone")), None)
    variables = {}
    for name, values in columns.items():
        kind = get_kind(values)
        if kind == "number":
            variables[name] = DataVariable(kind, tuple(levels[name])) if name in levels else NUMBER
        elif kind == "matrix":
            variables[name] = DataVariable(kind, width=values.shape[1])
        elif kind == "date":
            if name == plan.response.column:
                raise InputError(f"The response {name!r} holds dates, where numbers are needed.")
            origin = str(options.date_origin or _find_date_origin(columns))
            zone = variable_fields[name]["zone"]
            variables[name] = DataVariable(kind, origin=origin, origin_zone=zone and origin_zone)
            if name in plan.term_uses:
                is_local = zone and origin_zone not in ("UTC", MIXED_OFFSETS)
                start = f"{origin} in {origin_zone}" if is_local else origin
                notes.append(f"{name!r} is in days since {start}, so its slope is per day.")
        else:
            if name in levels:
                labels = tuple(dict.fromkeys(map(to_label, levels[name])))
            else:
                seen = counts[name] if counts else np.bincount(values.codes, minlength=len(values.categories))
                labels = _infer_levels(plan, name, values, seen, options, notes)
            variables[name] = DataVariable(kind, labels, label_case=options.label_case)
            if name == plan.response.column:
                notes.append(_describe_success(name, labels))
        if fields := variable_fields.get(name):
            variables[name] = replace(variables[name], **fields)
    check_date_expressions(plan, variables)
    return variables


def _find_date_origin(columns: Mapping[str, Values]) -> np.datetime64:
    """Return the origin that all date columns share, so that they can be subtracted and compared."""
    return min(dates.min() for dates in columns.values() if dates.dtype.kind == "M").astype("datetime64[D]")


def _infer_levels(
    plan: Plan, name: str, values: pd.Categorical, counts: Any, options: ReadOptions, notes: list[str]
) -> tuple[str, ...]:
    labels = values.categories.tolist()
    if name == plan.response.column and len(labels) == 2:
        counts = np.maximum(counts, 1)  # the categories name an outcome that never occurs
    levels, merged = merge_spellings(name, labels, counts, options.label_case)
    notes += merged
    n_rows = int(np.sum(counts))
    if name in plan.term_uses:
        if len(levels) > limits.LEVELS:
            raise make_level_error(name, len(levels), n_rows)
        if "any" in plan.term_uses[name] and _is_identifier_or_measurement(levels, n_rows):
            raise InputError(
                f"Column {name!r} has {len(levels)} different labels in {n_rows} rows, such as "
                f"{join_names(levels[:3])}. If it is an ID, leave it out or write (1 | {name}); if it is "
                "meant as numbers or dates, correct its cells or set `date_format`; "
                f"if it really is a factor, write C({name})."
            )
        if len(levels) == 1:
            notes.append(f"{name!r} has the single level {levels[0]!r}, so its effect cannot be estimated.")
    return levels


def _is_identifier_or_measurement(levels: Sequence[str], n_rows: int) -> bool:
    """Return whether the labels look like IDs or like measurements with a unit, not like levels."""
    is_nearly_unique = len(levels) >= 0.75 * n_rows
    if 2 * sum(bool(_MEASUREMENT.fullmatch(level)) for level in levels) > len(levels):
        return len(levels) > _MAX_DOSE_LEVELS or (is_nearly_unique and len(levels) > 2)
    return is_nearly_unique and len(levels) >= _MIN_ID_LEVELS


def _describe_success(name: str, levels: tuple[str, ...]) -> str:
    if len(levels) != 2:
        raise InputError(
            f"The response {name!r} must have two labels, but has {len(levels)}: {join_names(levels)}. "
            f"Give it as 0 and 1, or name the success, as in I({name} == {levels[-1]!r}). "
            "To model every label, use the ordinal or categorical likelihood."
        )
    return f"A success is {name} = {levels[1]!r}, against {levels[0]!r}."
