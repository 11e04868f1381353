"""The `Encoder`, which holds what was learned from the training rows, and the `Design` that it makes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import GroupRows, PredictorRows, Streamed
from bayesreg.design.bounds import encode_bounds, read_bounded_rows
from bayesreg.design.frames import make_frame
from bayesreg.design.plan import OBSERVATION_ROLES, Plan, make_plan
from bayesreg.design.request import Request
from bayesreg.design.schema import EncoderSchema
from bayesreg.design.tables import CleanRows, InputTable, open_table
from bayesreg.design.terms.categories import check_categories
from bayesreg.design.terms.groups import GroupTerm, factorize_groups, index_labels
from bayesreg.design.terms.predictor import PredictorEncoder, build_predictor_encoder
from bayesreg.design.terms.response import Response, make_response
from bayesreg.design.terms.roles import TimeGrid, read_role
from bayesreg.design.terms.scope import Scope
from bayesreg.design.terms.weights import encode_standard_errors, encode_weights
from bayesreg.design.variables import NUMBER, DataVariable, coerce_values
from bayesreg.errors import BayesregError, InputError
from bayesreg.formula.transforms import TransformState
from bayesreg.io.conventions import Fact
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.labels import to_labels
from bayesreg.io.values.missing import make_label_facts
from bayesreg.io.values.names import describe_row
from bayesreg.io.values.zones import MIXED_OFFSETS
from bayesreg.sites import MEAN, format_category_predictor


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns a table into the arrays of one model, the same way for training rows and for new ones."""

    request: Request
    response: Response
    predictors: Mapping[str, PredictorEncoder]  # the mean's first
    notes: tuple[str, ...]  # sentences that every output of the model should repeat
    plan: Plan = field(repr=False)
    inputs: Mapping[str, DataVariable] = field(repr=False)  # with the response and the roles
    states: dict[str, TransformState] = field(repr=False)  # what each transform learned
    time_grid: TimeGrid | None = field(repr=False)
    series_levels: tuple[str, ...] = field(repr=False)
    missing_values: tuple[str, ...] | None = field(repr=False)  # as stated for the training rows
    conventions: Mapping[str, str] = field(default_factory=dict, repr=False)  # of the training table

    @property
    def mean(self) -> PredictorEncoder:
        return self.predictors[MEAN]

    @property
    def mean_predictors(self) -> dict[str, PredictorEncoder]:
        """The predictors of the model's own formula: the mean's, or one for each non-reference category."""
        return {name: terms for name, terms in self.predictors.items() if name == MEAN or terms.category}

    @property
    def mean_labels(self) -> tuple[str, ...]:
        """The labels of the coefficients of `mean_predictors`."""
        return tuple(label for terms in self.mean_predictors.values() for label in terms.labels)

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        """The group terms of all predictors."""
        return tuple(term for predictor in self.predictors.values() for term in predictor.groups)

    @cached_property
    def variables(self) -> Mapping[str, DataVariable]:
        """The data columns on the right of the formulas."""
        return {name: self.inputs[name] for name in self.plan.predictor_uses}

    def encode_table(
        self,
        new: Any,
        response: bool = False,
        read: ReadOptions | Mapping[str, Any] | None = None,
        groups: bool = True,
    ) -> Design:
        """Encode new rows: a frame, a path or a mapping of arrays.

        Every row is kept, and a missing value is an error. With `response`, the response and the weights
        are encoded too and `missing="drop"` applies. Without `groups`, group terms are left out. The
        columns of the other roles are encoded where the rows have them.
        """
        options = self.resolve_read_options(read)
        factors = [name for name, variable in self.inputs.items() if variable.kind == "factor"]
        dates = [name for name, variable in self.inputs.items() if variable.kind == "date"]
        selection = ColumnSelection(self.plan.uses, factors, observed=response, dates=dates)
        table = open_table(new, options, selection)
        rows = self.drop_unseen_zero_weight_rows(self.read_rows(table, options, response, groups), groups)
        return self.build_design(Scope(rows, self.inputs, self.states), response, groups)

    def resolve_read_options(self, read: ReadOptions | Mapping[str, Any] | None = None) -> ReadOptions:
        """Return the options for a table of new rows: `read`, then the training table's decisions."""
        options = ReadOptions.from_value(read).with_conventions(self._facts)
        if options.missing_values is None and self.missing_values is not None:
            options = options.replace(missing_values=self.missing_values)
        # A file reader must leave these as text, or a time without an offset would pass for one in UTC.
        if names := [name for name, variable in self.inputs.items() if variable.zone == MIXED_OFFSETS]:
            options = options.replace(text_columns=(*options.text_columns, *names))
        return options

    @cached_property
    def _facts(self) -> frozenset[Fact]:
        """The training table's conventions, and the missing-value markers that are levels."""
        levels = (make_label_facts(name, variable.levels) for name, variable in self.inputs.items())
        return frozenset(self.conventions.items()).union(*levels)

    def drop_unseen_zero_weight_rows(self, rows: CleanRows, groups: bool = True) -> CleanRows:
        """Return `rows` without those that have weight 0 and a level or group with no coefficient."""
        weights = read_role("weights", self.plan.roles.get("weights"), rows)
        if weights is None or weights.all():
            return rows
        scope = Scope(rows.take_rows(weights == 0), self.inputs, self.states)
        is_seen = np.ones(len(scope.rows), dtype=bool)
        for name, values in scope.rows.values.items():
            if self.inputs[name].kind == "factor":
                is_seen &= values.codes < len(self.inputs[name].levels)
        for term in self.groups if groups else ():
            codes, labels = factorize_groups(term.by, scope)
            is_seen &= np.isin(labels, term.levels)[codes]
        for factor in (*self.plan.fixed_factors, *(self.plan.varying_factors if groups else ())):
            if factor.function == "C":
                seen_scope = Scope(scope.rows.take_rows(is_seen), self.inputs, self.states)
                column, matcher = seen_scope.match_levels(factor)
                is_seen[is_seen] = column.codes < len(matcher.levels)
        is_kept = weights != 0
        is_kept[~is_kept] = is_seen
        return rows.take_rows(is_kept).match_levels(self.inputs)

    def read_rows(
        self, table: InputTable, options: ReadOptions, response: bool, groups: bool = True
    ) -> CleanRows:
        """Return the columns that `encode_table` needs, with the types that they had in training."""
        plan, options = self.plan, options.with_conventions(table.facts)
        needed = set(plan.predictor_uses if groups else plan.fixed_uses)
        needed.update([*plan.response_uses, *plan.bound_columns] if response else ())
        for role, name in plan.roles.items():
            if response if role == "weights" else table.header.has_column(name):
                needed.add(name)

        def clean_column(name: str, raw: Any) -> Any:
            return coerce_values(name, raw, self.inputs.get(name, NUMBER), options)

        drop = self.request.missing == "drop" if response else None
        return read_bounded_rows(
            plan, table, [name for name in plan.uses if name in needed], clean_column, drop
        )

    def build_design(self, scope: Scope, response: bool, groups: bool = True) -> Design:
        """Return the arrays of the rows of `scope`."""
        rows, series = scope.rows, self._encode_series(scope)
        mean = self.mean.encode_rows(scope, groups)  # the categories' predictors share its arrays
        predictors = {
            name: mean if name in self.mean_predictors else terms.encode_rows(scope, groups)
            for name, terms in self.predictors.items()
        }
        columns = {
            role: values
            for role, name in self.plan.roles.items()
            if role not in OBSERVATION_ROLES and (values := read_role(role, name, rows)) is not None
        }
        y = self._encode_response(scope) if response else None
        return Design(
            encoder=self,
            frame=make_frame(rows, self._find_shared_columns(predictors[MEAN].matrix)),
            positions=rows.positions,
            predictors=predictors,
            y=y,
            columns=columns | encode_bounds(self.plan, self.response, rows, y),
            weights=encode_weights(self.request, rows),
            se=encode_standard_errors(self.request, rows),
            time=self._encode_time(rows, series, repeats=not response),
            series=series,
            n_dropped=rows.n_dropped,
        )

    def _find_shared_columns(self, X: np.ndarray) -> dict[str, np.ndarray]:
        """Return the data columns that `X` holds unchanged, as views that the design's frame can share."""
        return {
            name: X[:, span.start if self.inputs[name].kind == "number" else span]
            for name, span in self.mean.columns.list_copied_columns()
            if self.inputs[name].kind in ("number", "matrix")
        }

    def _encode_series(self, scope: Scope) -> np.ndarray | None:
        if (name := self.plan.roles.get("series")) is None or name not in scope.rows.values:
            return None
        codes, labels = factorize_groups([name], scope)
        indices, _ = index_labels({level: i for i, level in enumerate(self.series_levels)}, labels)
        return indices[codes]

    def _encode_time(self, rows: CleanRows, series: np.ndarray | None, repeats: bool) -> np.ndarray | None:
        roles = self.plan.roles
        if not self.time_grid or (name := roles["time"]) not in rows.values:
            return None
        if "series" in roles and series is None:
            raise InputError(f"Rows with the time {name!r} also need the series {roles['series']!r}.")
        return self.time_grid.count_steps(name, self.inputs[name], rows, series, repeats)

    def _encode_response(self, scope: Scope) -> np.ndarray:
        if self.response.column not in self.inputs:
            raise InputError("The model was set up without a response, so it cannot encode one.")
        if categories := self.response.categories:
            name = self.response.column
            values = scope.rows.values[name]
            labels = values if isinstance(values, pd.Categorical) else to_labels(values)
            matched = self.inputs[name].matcher.match_column(labels)
            check_categories(name, matched, categories, scope.rows)
            return matched.codes.astype(float)
        if self.response.success is None:
            return scope.compute_vector(self.plan.response)
        return scope.encode_factor(self.plan.response).codes.astype(float)

    def replace_encoding(
        self, inputs: Mapping[str, DataVariable], states: dict[str, TransformState], notes: Sequence[str]
    ) -> Encoder:
        """Return the encoder under other `inputs` and `states`, whose levels may give other coefficients."""
        scope, levels = Scope(CleanRows.create_empty(inputs), inputs, states), [t.levels for t in self.groups]
        unchanged = self.missing_values, self.time_grid, self.series_levels, levels, self.conventions
        return build_encoder(self.request, self.plan, scope, notes, *unchanged)

    def to_json(self) -> dict[str, Any]:
        """Return the encoder as the JSON data of an `EncoderSchema`."""
        levels = [term.levels for term in self.groups]
        return EncoderSchema.dump_record(self, names=self.mean.names, dot=self.plan.dot, group_levels=levels)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Encoder:
        """Invert `to_json`. The formulas are parsed again, so they cannot contain code."""
        try:
            fields = EncoderSchema.parse_fields(data)
            request, names = Request(**fields.pop("request")), fields.pop("names")
            inputs = {name: DataVariable(**variable) for name, variable in fields.pop("inputs").items()}
            plan = make_plan(request, fields.pop("dot"), "pi" in inputs, allow_ambiguous=True)
            scope = Scope(CleanRows.create_empty(inputs), inputs, fields.pop("states"))
            fields["time_grid"] = fields["time_grid"] and TimeGrid(**fields["time_grid"])
            encoder = build_encoder(request, plan, scope, **fields)
            if encoder.mean.names != names:
                raise ValueError("its formula does not give its coefficients")
        except BayesregError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, StopIteration) as error:
            raise InputError(f"The saved encoding is damaged: {error!r}.") from error
        return encoder

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling `states` registers a user's term classes, before the formulas are parsed.
        return Encoder.from_json, (self.to_json() | {"states": self.states},)


@dataclass(frozen=True, eq=False)
class Design:
    """A table encoded for one model. Every array has one entry for each row kept, finite except in bounds."""

    encoder: Encoder
    frame: pd.DataFrame  # the cleaned columns that the model uses, on the table's own index
    positions: np.ndarray  # each row's index in the table, before any were dropped
    predictors: Mapping[str, PredictorRows]
    y: np.ndarray | None = None  # on the formula's scale; None for rows to predict
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # that the likelihood reads, by role
    weights: np.ndarray | None = None
    se: np.ndarray | None = None
    time: np.ndarray | None = None  # whole steps since the first training time
    series: np.ndarray | None = None  # which time series a row is in; unseen ones get further numbers
    n_dropped: int = 0
    streamed: Streamed | None = None  # set where the arrays above hold only a sample of the rows

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def X(self) -> np.ndarray:
        """The mean's design matrix."""
        return self.predictors[MEAN].matrix

    @property
    def offset(self) -> np.ndarray | None:
        """The mean's offset."""
        return self.predictors[MEAN].offset

    @property
    def groups(self) -> tuple[GroupRows, ...]:
        """The group terms of all predictors, in the order of `encoder.groups`."""
        return tuple(group for predictor in self.predictors.values() for group in predictor.groups)

    def replace_groups(self, groups: Iterable[GroupRows]) -> Design:
        """Return the design with other arrays for `self.groups`. Terms beyond their number are left out."""
        remaining = iter(groups)
        predictors = {
            name: replace(rows, groups=tuple(islice(remaining, len(self.encoder.predictors[name].groups))))
            for name, rows in self.predictors.items()
        }
        return replace(self, predictors=predictors)

    def take_rows(self, rows: slice | np.ndarray | Sequence[int]) -> Design:
        """Return the rows selected by a slice (as views), a mask or indices."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if len(rows) else np.empty(0, dtype=int)
        arrays = {name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(
            self,
            frame=self.frame.iloc[rows],
            predictors={name: predictor.take_rows(rows) for name, predictor in self.predictors.items()},
            columns={role: column[rows] for role, column in self.columns.items()},
            **dict[str, Any](arrays),
        )

    def describe_row(self, row: int) -> str:
        """Return how a message names a row of this design, such as "row 3 (counting from 1)"."""
        return describe_row(self.positions[row], self.frame.index[row])


def build_encoder(
    request: Request,
    plan: Plan,
    scope: Scope,
    notes: Sequence[str],
    missing_values: Sequence[str] | None,
    time_grid: TimeGrid | None = None,
    series_levels: Sequence[str] = (),
    group_levels: Sequence[Sequence[str]] | None = None,
    conventions: Mapping[str, str] | None = None,
) -> Encoder:
    """Return the encoder of `plan`. What is neither given nor in `scope.states` is learned from its rows."""
    levels = None if group_levels is None else iter(group_levels)
    response = make_response(plan.response, scope, request)
    formulas: list[tuple[str, Any, str | None]] = [
        (name, formula, None) for name, formula in plan.formulas.items()
    ]
    if request.categories == "unordered":
        categories = enumerate(response.categories[1:], 1)
        formulas[:1] = [
            (format_category_predictor(index), plan.formulas[MEAN], label) for index, label in categories
        ]
    return Encoder(
        request=request,
        response=response,
        predictors={
            name: build_predictor_encoder(name, formula, scope, levels, category)
            for name, formula, category in formulas
        },
        notes=tuple(notes),
        plan=plan,
        inputs=scope.variables,
        states=scope.states,
        time_grid=time_grid,
        series_levels=tuple(series_levels),
        missing_values=None if missing_values is None else tuple(missing_values),
        conventions=conventions or {},
    )
