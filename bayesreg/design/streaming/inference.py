"""Inference of an encoder from a table in blocks, in as few passes as the formula requires."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.cleaning import TrainingCleaner, select_weighted_rows
from bayesreg.design.encoder import Encoder, build_encoder
from bayesreg.design.learning import infer_variables, require_rows, require_weight
from bayesreg.design.plan import Plan, make_plan_for_header
from bayesreg.design.request import Request
from bayesreg.design.streaming.blocks import BlockSource
from bayesreg.design.tables import CleanRows, InputTable
from bayesreg.design.terms.roles import read_role
from bayesreg.design.terms.scope import Scope, make_level_error
from bayesreg.design.variables import DataVariable, coerce_values, get_kind, infer_values, read_date_column
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression, get_column, parse_terms
from bayesreg.formula.term import FittedTerm, State
from bayesreg.formula.transforms import Center
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.dtypes import convert_to_decimal
from bayesreg.io.values.labels import merge_level_orders, sort_labels
from bayesreg.io.values.missing import mask_missing_codes
from bayesreg.io.values.zones import get_zone, merge_zones, strip_zone, to_wall_clock

type _LabelCounts = dict[str, Counter[str]]  # by column or factor
type _Scan = tuple[_LabelCounts, list[Any]]  # the counts over all blocks, and each block's other statistics


@dataclass(frozen=True)
class _BlockReader:
    """Converts the columns of a block to the kinds of `variables`."""

    plan: Plan
    variables: Mapping[str, DataVariable]
    options: ReadOptions
    drop: bool

    def read_rows(self, table: InputTable, zones: dict[str, str | None] | None = None) -> CleanRows:
        """Return the complete rows of the block that have a positive weight.

        If `zones` is given, dates are returned in UTC, and the zone of each date column is stored in it.
        """
        options = self.options.with_conventions(table.facts)

        def clean_column(name: str, raw: Any) -> Any:
            variable = self.variables[name]
            if variable.kind == "date" and zones is not None:
                dates = read_date_column(name, mask_missing_codes(name, raw, options), options)
                zones[name] = get_zone(dates)
                return strip_zone(dates, "UTC")
            if variable.kind == "factor" and not variable.levels:
                raw = convert_to_decimal(raw) if variable.float_type else raw
                return infer_values(name, raw, {"label"}, options, [])
            return coerce_values(name, raw, variable, options)

        return select_weighted_rows(self.plan, table.read_rows(self.plan.uses, clean_column, self.drop))


def infer_encoder(request: Request, blocks: BlockSource) -> Encoder:
    """Return the encoder of `request` for the table in `blocks`.

    The first block with a complete row gives the kinds of the columns. One pass collects levels and first
    dates, and another the moments for `scale` and `center`; each runs only if the formula requires it.
    """
    options, drop = blocks.options, request.missing == "drop"

    def read_first_rows(table: InputTable, _: int) -> tuple[TrainingCleaner, CleanRows]:
        cleaner = TrainingCleaner(make_plan_for_header(request, table.header), table, options)
        return cleaner, cleaner.read_rows(drop)

    for cleaner, rows in blocks.map_blocks(read_first_rows):  # noqa: B007  They are used after the loop.
        if len(rows):
            break
    require_rows(rows)

    plan, notes, fields = cleaner.plan, cleaner.notes, cleaner.variable_fields
    columns, counts, facts = dict(rows.values), {}, cleaner.options.conventions.facts
    kinds = {
        name: DataVariable(get_kind(values), width=values.shape[1] if values.ndim == 2 else 1, **fields[name])
        for name, values in columns.items()
    }
    if any(variable.kind in ("factor", "date") for variable in kinds.values()):
        reader = _BlockReader(plan, kinds, options.with_conventions(facts), drop)
        label_counts, summaries = blocks.map_reduce(partial(_scan_block, reader), _merge_scans)
        block_facts, zones, first_times = zip(*summaries, strict=True)
        facts = facts.union(*block_facts)
        categoricals = cleaner.table.find_categoricals(plan.uses)
        for name, counter in label_counts.items():
            labels = list(counter) if name in categoricals else sort_labels(+counter)
            columns[name], counts[name] = pd.Categorical([], labels), [counter[label] for label in labels]
        for name in zones[0]:
            first_time = np.sort(np.concatenate([times[name] for times in first_times]))[:1]
            require_weight(plan, len(first_time))
            fields[name]["zone"] = merge_zones([block_zones[name] for block_zones in zones])
            columns[name] = to_wall_clock(first_time, fields[name]["zone"])
    options = options.with_conventions(facts)
    variables = infer_variables(plan, columns, options, {}, notes, counts, fields)
    states = _fit_states(blocks, _BlockReader(plan, variables, options, drop))
    scope = Scope(CleanRows.create_empty(variables), variables, states)
    encoder = build_encoder(request, plan, scope, notes, options.missing_values)
    return replace(encoder, conventions=options.conventions.to_dict())


def find_unstreamable_term(plan: Plan) -> str | None:
    """Return the first term that cannot be fitted in blocks, or None."""
    for call, term in parse_terms(factor.tree for factor in plan.expressions).items():
        if len(parse_terms([call])) > 1 if isinstance(term, Center) else term.needs_rows():
            return ast.unparse(call)
    return None


def _scan_block(reader: _BlockReader, table: InputTable, _: int) -> _Scan:
    """Return a block's label counts, with its facts and each date column's zone and first time.

    A first time is in UTC if the column has a zone, and is empty if the block has no rows.
    """
    zones: dict[str, str | None] = {}
    label_counts, first_times = {}, {}
    for name, values in reader.read_rows(table, zones).values.items():
        if name in zones:
            first_times[name] = values[[values.argmin()] if len(values) else []]
        elif get_kind(values) == "factor":
            counts = np.bincount(values.codes, minlength=len(values.categories))
            label_counts[name] = Counter(dict(zip(values.categories.tolist(), counts.tolist(), strict=True)))
    return label_counts, [(table.facts, zones, first_times)]


def _merge_scans(first: _Scan, second: _Scan) -> _Scan:
    merged = {}
    for name, counts in first[0].items():
        labels = merge_level_orders([list(counts), list(other := second[0][name])])
        merged[name] = Counter({label: counts[label] + other[label] for label in labels})
        if len(+merged[name]) > 2 * limits.LEVELS:  # some labels may later merge as spellings of one level
            raise make_level_error(name, len(+merged[name]), merged[name].total())
    return merged, first[1] + second[1]


def _fit_states(blocks: BlockSource, reader: _BlockReader) -> dict[str, State]:
    """Return the states of `scale` and `center`, and the levels of each `C(...)` of numbers."""
    terms = parse_terms(factor.tree for factor in reader.plan.expressions)
    calls = {call: term for call, term in terms.items() if isinstance(term, Center)}
    labels = {name for name, variable in reader.variables.items() if variable.kind == "factor"}
    factors = [factor for factor in reader.plan.fixed_factors if factor.function == "C"]
    coded = [factor for factor in factors if get_column(factor.operand) not in labels]
    if not calls and not coded:
        return {}
    summarise = partial(_compute_moments, reader, [call.args[0] for call in calls], coded)
    counts, summaries = blocks.map_reduce(summarise, _merge_scans)
    states: dict[str, State] = {label: {"levels": sort_labels(counts[label])} for label in counts}
    weights, *columns = map(np.concatenate, zip(*summaries, strict=True))
    require_weight(reader.plan, weights.sum())
    for (call, term), x in zip(calls.items(), columns, strict=True):
        try:
            states[ast.unparse(call)] = FittedTerm(term, x, weights, None)
        except ValueError as error:
            raise InputError(f"Cannot compute {ast.unparse(call)}: {error}.") from None
    return states


def _compute_moments(
    reader: _BlockReader, operands: list[ast.expr], coded: list[Expression], table: InputTable, _: int
) -> _Scan:
    """Return a block's levels of each factor in `coded`, and the weights and `operands` of two rows.

    The rows mean - sd and mean + sd, each with half of the weight, have the block's mean and variance.
    """
    rows = reader.read_rows(table)
    scope = Scope(rows, reader.variables, {})
    weights = read_role("weights", reader.plan.roles.get("weights"), rows)
    weights = np.ones(len(rows)) if weights is None else weights
    summary = [np.full(2, (total := weights.sum()) / 2)]
    for operand in operands:
        with np.errstate(all="ignore"):
            rows.require_finite(ast.unparse(operand), values := scope.to_floats(operand))
        mean = weights @ values / (total or 1)
        sd = np.sqrt(weights @ (values - mean) ** 2 / (total or 1))
        summary.append(np.array([mean - sd, mean + sd]))
    return {factor.label: Counter(scope.encode_factor(factor).matcher.levels) for factor in coded}, [summary]
