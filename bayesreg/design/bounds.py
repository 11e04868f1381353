"""The columns of censoring and truncation: reading them, and putting them on the formula's scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from bayesreg.design.plan import Plan
from bayesreg.design.tables import CleanRows, InputTable
from bayesreg.design.terms.response import Response
from bayesreg.design.variables import Values, get_kind
from bayesreg.errors import InputError, join_names
from bayesreg.likelihoods.bounds import (
    CENSORED_LOWER,
    CENSORED_UPPER,
    EVENT,
    INTERVAL_END,
    TRUNCATED_LOWER,
    TRUNCATED_UPPER,
)
from bayesreg.likelihoods.incomplete import clip_to_limits

# While incomplete rows are found, these stand for an infinite bound and for a missing `interval_end`.
_INFINITE = np.finfo(float).max
_MISSING = _INFINITE / 2
_TEST_POINTS = np.array([0.25, 0.75])  # inside the domain of every step of a response's transform


def read_bounded_rows(
    plan: Plan,
    table: InputTable,
    names: Sequence[str],
    clean: Callable[[str, Any], Values],
    drop: bool | None,
) -> CleanRows:
    """Return `table.read_rows`, in which bounds may be infinite and are checked against the response.

    A response that is past a censoring bound is replaced by it, so a code such as 0 or -999 has no effect.
    """
    if not plan.bounds or plan.response_uses.keys() - set(names):
        return table.read_rows(names, clean, drop)
    may_be_infinite = set(plan.bound_columns) - {
        *plan.predictor_uses,
        *plan.response_uses,
        plan.bounds.get(EVENT),
    }

    def clean_column(name: str, raw: Any) -> Values:
        values = clean(name, raw)
        if name in plan.bound_columns and get_kind(values) != "number":
            raise InputError(f"The column {name!r} of `censored` or `truncated` must hold numbers.")
        if name not in may_be_infinite:
            return values
        missing = _MISSING if name == plan.bounds.get(INTERVAL_END) else np.nan
        return np.nan_to_num(values, nan=missing, posinf=_INFINITE, neginf=-_INFINITE)

    rows = table.read_rows(names, clean_column, drop)
    values = dict(rows.values)
    for name in may_be_infinite:
        column = np.where(values[name] == _MISSING, np.nan, values[name])
        values[name] = np.where(np.abs(column) == _INFINITE, np.copysign(np.inf, column), column)
    rows, name = replace(rows, values=values), _find_response_column(plan, rows)
    y, bounds = np.asarray(values[name]), _collect_bounds(plan, rows)
    _check_bounds(plan, rows, name, bounds)
    # That a value exceeds y, which is below `lower`, does not show that it exceeds `lower`.
    is_kept = (bounds.get(EVENT, 1) == 0) & (y < bounds.get(CENSORED_UPPER, np.inf))
    return replace(rows, values={**values, name: np.where(is_kept, y, clip_to_limits(y, bounds))})


def _find_response_column(plan: Plan, rows: CleanRows) -> str:
    name, *others = plan.response_uses
    if others or get_kind(rows.values[name]) != "number":
        raise InputError(
            f"`censored` and `truncated` need a response from one numeric column; got {plan.response.label}."
        )
    return name


def _collect_bounds(plan: Plan, rows: CleanRows) -> dict[str, np.ndarray]:
    return {
        role: np.array(rows.values[bound]) if isinstance(bound, str) else np.full(len(rows), bound)
        for role, bound in plan.bounds.items()
    }


def _check_bounds(plan: Plan, rows: CleanRows, response: str, bounds: dict[str, np.ndarray]) -> None:
    def check_rows(is_invalid: Any, rule: str, *roles: str) -> None:
        if np.any(is_invalid):
            row = int(np.argmax(is_invalid))
            cells = [f"{response} = {y[row]:g}", *(f"{role} = {bounds[role][row]:g}" for role in roles)]
            raise InputError(
                f"{rule}, but {rows.describe_row(row)} has {' and '.join(cells)} (rows like it: "
                f"{np.sum(is_invalid)})."
            )

    y, has_event = np.asarray(rows.values[response]), bounds.get(EVENT, np.ones(len(rows))) == 1
    if EVENT in bounds and not np.isin(codes := np.unique(bounds[EVENT]), (0, 1)).all():
        raise InputError(
            f"The event column {plan.bounds[EVENT]!r} must hold 0 (censored) and 1 (event), or booleans, but "
            f"has {join_names([f'{code:g}' for code in codes[:5]])}. Recode it so that an event is 1."
        )
    if INTERVAL_END in bounds:  # to drop the rows where it is missing would remove the longest times
        rule = (
            f"The interval's end {plan.bounds[INTERVAL_END]!r} must be above the response, equal to it for "
            "an exact value, or inf for a right-censored one"
        )
        check_rows(~(bounds[INTERVAL_END] >= y) & has_event, rule, INTERVAL_END)
    for lower, upper in (CENSORED_LOWER, CENSORED_UPPER), (TRUNCATED_LOWER, TRUNCATED_UPPER):
        is_empty = np.greater_equal(bounds.get(lower, -np.inf), bounds.get(upper, np.inf))
        check_rows(is_empty, f"`{lower}` must be below `{upper}`", *sorted(bounds.keys() & {lower, upper}))
    y = clip_to_limits(y, bounds)
    check_rows(
        y < bounds.get(TRUNCATED_LOWER, -np.inf), "No response can be below its truncation", TRUNCATED_LOWER
    )
    upper_bound = bounds.get(TRUNCATED_UPPER, np.inf)
    is_above = (y > upper_bound) | ((y == upper_bound) & ~has_event)
    check_rows(is_above, "No response can be above its truncation", TRUNCATED_UPPER)


def transform_values(response: Response, values: np.ndarray) -> np.ndarray:
    """Return `values` of the response's column on the formula's scale; infinite outside its domain."""
    steps = response.steps
    if steps is None or sum(np.diff(step.forward(_TEST_POINTS))[0] < 0 for step in steps) % 2:
        raise InputError(
            f"Censoring, truncation and survival need a response that increases with {response.column!r}; "
            f"got {response.label}. Transform the column and its bounds in the table."
        )
    with np.errstate(all="ignore"):
        transformed = reduce(lambda x, step: step.forward(x), steps, values.astype(float))
    is_high = (values == np.inf) | (values > response.to_data_scale(0.5))
    return np.where(
        np.isfinite(transformed) & np.isfinite(values), transformed, np.where(is_high, np.inf, -np.inf)
    )


def encode_bounds(
    plan: Plan, response: Response, rows: CleanRows, y: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the bounds by role, on the scale of the encoded response `y`; none for rows without one."""
    if y is None or not plan.bounds:
        return {}
    transform_values(response, np.empty(0))  # an event column needs an increasing response too
    bounds, raw = _collect_bounds(plan, rows), rows.values[response.column]
    for role in bounds.keys() - {EVENT}:  # rounding must not separate a row from a bound that it equals
        bounds[role] = np.where(bounds[role] == raw, y, transform_values(response, bounds[role]))
    return bounds
