"""A request's formulas, parsed, and the columns that they need."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from bayesreg.design.request import Request
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression, Use, get_function
from bayesreg.formula.parser import Formula, Grouping, Term, parse_formula
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.names import Header
from bayesreg.sites import MEAN

type Uses = dict[str, set[Use]]

_UNNAMED = re.compile(r"Unnamed: \d+|")  # an index that pandas wrote to a file
# The roles of weights and of noise structures. Any other is a numeric column that the likelihood reads.
OBSERVATION_ROLES: dict[str, Use] = {"weights": "number", "se": "number", "time": "axis", "series": "label"}


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that follows from a request and a header, before any row is read."""

    response: Expression
    formulas: Mapping[str, Formula]  # by predictor, the mean's first
    roles: Mapping[str, str]
    binary: bool
    dot: tuple[str, ...]  # the columns that `.` stands for
    pi_is_column: bool
    bounds: Mapping[str, float | str] = field(default_factory=dict)  # as in `Request`

    @cached_property
    def bound_columns(self) -> tuple[str, ...]:
        """The columns of censoring and truncation, which only rows with a response need."""
        return tuple(bound for bound in self.bounds.values() if isinstance(bound, str))

    @cached_property
    def has_dot(self) -> bool:
        return any(formula.has_dot for formula in self.formulas.values())

    @cached_property
    def offsets(self) -> tuple[Expression, ...]:
        return tuple(offset for formula in self.formulas.values() for offset in formula.offsets)

    @cached_property
    def groupings(self) -> tuple[Grouping, ...]:
        return tuple(grouping for formula in self.formulas.values() for grouping in formula.groupings)

    @cached_property
    def fixed_factors(self) -> tuple[Expression, ...]:
        """The factors outside group terms."""
        terms = [term for formula in self.formulas.values() for term in formula.terms]
        return tuple(dict.fromkeys([*_iterate_factors(terms), *self.offsets]))

    @cached_property
    def varying_factors(self) -> tuple[Expression, ...]:
        return tuple(_iterate_factors(term for grouping in self.groupings for term in grouping.terms))

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        """The response and the factors that are more than a column's name."""
        factors = (self.response, *self.fixed_factors, *self.varying_factors)
        return tuple(factor for factor in factors if factor.column is None)

    @cached_property
    def step_columns(self) -> frozenset[str]:
        """The columns whose last binary digit can matter: labels, bounds, and arguments of step functions."""
        names = {name for name, uses in self.uses.items() if "label" in uses}
        names.update([*self.response_uses, *self.bound_columns] if self.bounds else ())
        for expression in self.expressions:
            if any(map(_is_step_function, ast.walk(expression.tree))):
                names.update(expression.columns)
        return frozenset(names)

    @cached_property
    def fixed_uses(self) -> Uses:
        return self._collect_uses(use for factor in self.fixed_factors for use in factor.uses)

    @cached_property
    def term_uses(self) -> Uses:
        """The columns of all terms, which leaves out those that only label groups."""
        return self._collect_uses(use for f in (*self.fixed_factors, *self.varying_factors) for use in f.uses)

    @cached_property
    def predictor_uses(self) -> Uses:
        labels: Uses = {name: {"label"} for grouping in self.groupings for name in grouping.columns}
        return _merge_uses(self.term_uses, labels)

    @cached_property
    def response_uses(self) -> Uses:
        if self.response.column is not None:
            return {self.response.column: {"any" if self.binary else "number"}}
        return self._collect_uses(self.response.uses)

    @cached_property
    def uses(self) -> Uses:
        """Every column that training needs, with what it must hold."""
        roles: list[Uses] = [
            {name: {OBSERVATION_ROLES.get(role, "number")}} for role, name in self.roles.items()
        ]
        bounds: Uses = {name: {"number"} for name in self.bound_columns}
        return _merge_uses(self.response_uses, self.predictor_uses, *roles, bounds)

    @cached_property
    def selection(self) -> ColumnSelection:
        labels = tuple(name for name, uses in self.uses.items() if uses == {"label"})
        return ColumnSelection(tuple(self.uses), labels, self.has_dot)

    def _collect_uses(self, pairs: Iterable[tuple[str, Use]]) -> Uses:
        uses: Uses = {}
        for name, use in pairs:
            if name != "pi" or use != "number" or self.pi_is_column:
                uses.setdefault(name, set()).add(use)
        return uses


def make_plan(
    request: Request, dot: tuple[str, ...] = (), pi_is_column: bool = True, allow_ambiguous: bool = False
) -> Plan:
    """Return the plan in which `.` stands for the columns `dot`.

    Until a header is known, `pi` may be a column.
    `allow_ambiguous` is for a fitted model, whose formulas must keep the meaning that they were fitted with.
    """
    parameters, roles = tuple(request.parameter_formulas.items()), tuple(request.columns.items())
    plan = _parse_plan(request.formula, parameters, roles, request.binary, dot, pi_is_column, allow_ambiguous)
    return replace(plan, bounds=request.bounds) if request.bounds else plan


def make_plan_for_header(request: Request, header: Header) -> Plan:
    """Return the plan in which `.` stands for the header's columns that have no other role."""
    pi_is_column = "pi" in header.names
    plan = make_plan(request, (), pi_is_column)
    if not plan.has_dot:
        return plan
    reserved = [
        *plan.response_uses,
        *plan.roles.values(),
        *plan.bound_columns,
        *(name for offset in plan.offsets for name in offset.columns),
        *(name for grouping in plan.groupings for name in grouping.columns),
    ]
    taken = {header.find_column(name) for name in reserved}
    written = *plan.uses, *_iterate_removed_columns(request, header)
    spelling = {header.find_column(name): name for name in written}
    free = [name for name in header.names if name not in taken and not _UNNAMED.fullmatch(name)]
    # Spaces around a name are dropped, unless they are all that tells two columns apart.
    names = set(header.names)
    dot = tuple(spelling.get(name, name if name.strip() in names else name.strip()) for name in free)
    return make_plan(request, dot, pi_is_column)


def _iterate_removed_columns(request: Request, header: Header) -> Iterator[str]:
    """Yield the names in `. - name`. A misspelt one would leave its column in the model."""
    for text in (request.formula, *request.parameter_formulas.values()):
        for name in parse_formula(text).removed:
            header.require_columns(name)
            yield name


@lru_cache(maxsize=128)
def _parse_plan(
    text: str,
    parameter_texts: tuple[tuple[str, str], ...],
    roles: tuple[tuple[str, str], ...],
    binary: bool,
    dot: tuple[str, ...],
    pi_is_column: bool,
    allow_ambiguous: bool,
) -> Plan:
    formula = parse_formula(text, dot, allow_ambiguous)
    response = formula.response
    if response is None or response.function in ("C", "offset"):
        raise InputError(f"The formula {text!r} needs a response on the left of ~, as in 'y ~ x'.")
    formulas = {name: parse_formula(other, dot, allow_ambiguous) for name, other in parameter_texts}
    for name, parsed in formulas.items():
        if parsed.response:
            raise InputError(f"The formula for {name} must have no response, as in '~ x'.")
    plan = Plan(response, {MEAN: formula, **formulas}, dict(roles), binary, dot, pi_is_column)
    if plan.response_uses.keys() <= plan.predictor_uses.keys():
        raise InputError(f"The response {response.label!r} cannot also be a predictor.")
    return plan


def _is_step_function(node: ast.AST) -> bool:
    is_operator = isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod)
    return is_operator or get_function(node) in ("C", "floor", "ceil", "sign", "bs")


def _iterate_factors(terms: Iterable[Term]) -> Iterator[Expression]:
    return (factor for term in terms for factor in term)


def _merge_uses(*parts: Uses) -> Uses:
    merged: Uses = {}
    for part in parts:
        for name, uses in part.items():
            merged[name] = merged.get(name, set()) | uses
    return merged
