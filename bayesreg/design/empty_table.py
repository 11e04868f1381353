"""The design of a table with no rows. Its encoding comes from the formula and the columns' dtypes alone."""

from typing import Any

import pandas as pd

from bayesreg.design.encoder import Design, build_encoder
from bayesreg.design.plan import Plan, make_plan, make_plan_for_header
from bayesreg.design.request import Request
from bayesreg.design.tables import CleanRows, open_table
from bayesreg.design.terms.scope import Scope
from bayesreg.design.variables import DataVariable
from bayesreg.errors import InputError
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.dtypes import get_float_type
from bayesreg.io.values.labels import to_label


class EmptyTableError(InputError):
    """A table has its columns, but no rows."""


def make_empty_design(request: Request, data: Any, read: Any = None) -> Design:
    """Return the design of `data`, which has no rows. Refuse any encoding that must be learned from rows."""
    options = ReadOptions.from_value(read)
    table = open_table(data, options, make_plan(request).selection)
    plan = make_plan_for_header(request, table.header)
    if time := plan.roles.get("time"):
        raise InputError(f"The table has no rows from which to learn the time step of {time!r}.")
    columns = table.clean_columns(plan.uses, lambda name, raw: raw).values
    variables = {
        name: _declare_variable(plan, name, raw, options, has_dtypes=not table.is_from_file)
        for name, raw in columns.items()
    }
    scope = Scope(CleanRows.create_empty(variables), variables, {})
    for expression in plan.expressions:
        try:
            scope.get_factor(expression)
        except InputError as error:
            raise InputError(
                f"The table has no rows from which to learn {expression.label}. Write a term that needs "
                "none, such as I((x - 10) / 2), poly(x, 2, raw=True), or a spline with `knots`, "
                "`lower_bound` and `upper_bound`."
            ) from error
    return build_encoder(request, plan, scope, (), options.missing_values).build_design(scope, response=True)


def _declare_variable(
    plan: Plan, name: str, raw: Any, options: ReadOptions, has_dtypes: bool
) -> DataVariable:
    """Return the kind of the empty column `raw`. It holds numbers unless its dtype or use says otherwise."""
    uses = plan.uses[name]
    if raw.ndim == 2:
        return DataVariable("matrix", width=raw.shape[1])
    if raw.dtype.kind == "M" and uses != {"label"}:
        if not options.date_origin:
            raise InputError(
                f"The table has no rows from which to learn the origin of the dates in {name!r}. Set it, as "
                "in read={'date_origin': '2024-01-01'}."
            )
        zone = getattr(raw.dtype, "tz", None)
        zone = options.time_zone or (zone and str(zone))
        return DataVariable("date", origin=str(options.date_origin), zone=zone, origin_zone=zone)
    is_categorical = isinstance(raw.dtype, pd.CategoricalDtype)
    is_text = has_dtypes and isinstance(raw.dtype, pd.StringDtype)
    if "number" in uses or not (is_categorical or is_text or "label" in uses):
        return DataVariable("number", float_type=get_float_type(raw) if name in plan.step_columns else None)
    factors = (*plan.fixed_factors, *plan.varying_factors)
    stated_levels = [level for factor in factors if name in factor.columns for level in factor.levels or ()]
    levels = tuple(dict.fromkeys(map(to_label, raw.categories if is_categorical else stated_levels)))
    if not levels and name in plan.term_uses:
        raise InputError(
            f"The table has no rows from which to learn the levels of {name!r}. Give the column a "
            f"categorical dtype that lists them, or write C({name}, levels=[...])."
        )
    return DataVariable("factor", levels, label_case=options.label_case)
