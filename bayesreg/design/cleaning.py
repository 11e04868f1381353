"""Conversion of the training columns to numbers, dates or labels, and inference of their notation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesreg.design.bounds import read_bounded_rows
from bayesreg.design.plan import Plan
from bayesreg.design.tables import CleanRows, InputTable
from bayesreg.design.variables import Values, get_kind, infer_values
from bayesreg.io.files.header_checks import check_first_row
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.dtypes import convert_to_decimal, get_float_type
from bayesreg.io.values.evidence import find_column_facts, get_stated_facts
from bayesreg.io.values.missing import read_labels
from bayesreg.io.values.text_column import TextColumn
from bayesreg.io.values.zones import apply_zone, get_zone, strip_zone

type Levels = Mapping[str, Sequence[str]]


class TrainingCleaner:
    """Cleans the columns of one training table.

    Attributes:
        options: The stated options, with the conventions that they and the table establish.
        notes: The decisions to repeat in the model's output.
        variable_fields: By column, the fields of its `DataVariable` that its cleaned values do not show.
    """

    def __init__(
        self, plan: Plan, table: InputTable, options: ReadOptions, levels: Levels | None = None
    ) -> None:
        self.plan, self.table, self.levels = plan, table, levels
        self.notes: list[str] = []
        self.variable_fields: dict[str, dict[str, Any]] = {}
        facts = table.facts | get_stated_facts(options)
        for name, uses in plan.uses.items() if not table.is_from_file else ():
            if (raw := table.get_text_column(name)) is not None:
                facts |= find_column_facts(raw, options, is_label=uses == {"label"})
        self.options = options.with_conventions(facts)

    def read_rows(self, drop: bool, response: bool = True) -> CleanRows:
        """Return the complete rows of the plan's columns; without `response`, of all but the response."""
        plan = self.plan
        other_names = {*plan.predictor_uses, *plan.roles.values()}
        names = [name for name in plan.uses if response or name in other_names]
        if not self.table.is_from_file:
            check_first_row(self.table.iterate_columns(names), self.options)
        return read_bounded_rows(plan, self.table, names, self.clean_column, drop)

    def clean_column(self, name: str, raw: Any) -> Values:
        """Return the column `name` converted to its inferred kind."""
        plan, levels, uses = self.plan, self.levels, self.plan.uses[name]
        fields = self.variable_fields[name] = {}
        if name in plan.response_uses and raw.shape[1:] == (1,):
            raw = raw[:, 0]
        if "label" in plan.term_uses.get(name, ()) and getattr(raw.dtype, "ordered", False):
            fields["ordered"] = True
        if name in plan.step_columns:
            fields["float_type"], raw = get_float_type(raw), convert_to_decimal(raw)
        is_numeric = uses & {"number", "axis"} or (uses == {"any", "label"} and raw.dtype.kind in "fiubM")
        pinned_levels = levels.get(name) if levels and not is_numeric else None
        if pinned_levels:
            return infer_values(name, raw, {"label"}, self.options, self.notes, levels=pinned_levels)
        digit_labels = levels is None and name not in plan.response_uses
        try:
            uses = uses if pinned_levels is None else {"number"}
            values = infer_values(name, raw, uses, self.options, self.notes, digit_labels)
        except CellError as error:
            if name == plan.response.column and len(read_labels(name, raw, self.options).categories) == 2:
                error.problem += ". For a response with two labels, set likelihood='bernoulli'"
            elif name == plan.response.column and TextColumn(raw, self.options).kind == "factor":
                error.problem += ". For a response with labels, set likelihood='ordinal' or 'categorical'"
            raise
        if get_kind(values) != "date":
            return values
        values = apply_zone(values, self.options.time_zone)
        fields["zone"] = get_zone(values)
        return strip_zone(values, fields["zone"])


def select_weighted_rows(plan: Plan, rows: CleanRows) -> CleanRows:
    """Return `rows` without those of weight 0, from which nothing is learned."""
    weights = rows.values.get(plan.roles.get("weights", ""))
    if weights is None or get_kind(weights) != "number":
        return rows
    return rows if np.all(weights) else rows.take_rows(weights != 0)
