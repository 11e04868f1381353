"""The smooths of a predictor: their columns in the design matrix, and where a formula may have one."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from bayesreg.design.terms.scope import Scope, stack_columns
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression, parse_expression, parse_terms, split_operation
from bayesreg.formula.parser import Formula, Term, format_term
from bayesreg.formula.smooths import PenalisedTerm
from bayesreg.formula.term import FittedTerm
from bayesreg.formula.term import Term as TermClass
from bayesreg.priors import Smooth

_MAX_SEPARATE_LEVELS = 8  # more levels of `by` share their smoothness: each adds variables to the graph


@dataclass(frozen=True, eq=False)
class SmoothBlock:
    """The curves of a smooth that share their hyperparameters: one, or those of all levels of `by`."""

    term_label: str
    label: str  # `term_label`, with the level if the block has only one
    factor: Expression
    multipliers: tuple[Expression, ...]  # the other factors of the term, each one column of numbers
    fitted: FittedTerm
    first_column: int  # of the term
    levels: range  # among the levels of `by`
    prior: Smooth

    @property
    def term(self) -> PenalisedTerm:
        return cast(PenalisedTerm, self.fitted.term)

    @property
    def columns(self) -> np.ndarray:
        """The indices (levels, functions) in the design matrix."""
        width = self.fitted.row_shape[0] // len(self.fitted["by_levels"])
        return self.first_column + width * np.array(self.levels)[:, None] + np.arange(width)

    @property
    def penalised_columns(self) -> tuple[int, ...]:
        return tuple(self.columns[:, self.term.count_unpenalised(self.fitted) :].ravel().tolist())

    def format_row(self, hyperparameter: str) -> str:
        """Return the summary's row for a hyperparameter of `prior`, or for "edf"."""
        if not hyperparameter.startswith("length_scale"):
            return f"{'sd' if hyperparameter == 'scale' else hyperparameter}({self.label})"
        names = self.fitted["columns"]
        return f"length_scale({self.label})" + (f"[{names[int(hyperparameter[-1])]}]" if names[1:] else "")

    def evaluate_arguments(self, scope: Scope) -> np.ndarray:
        """Return the term's `x` on the rows of `scope`."""
        return stack_columns([scope.to_floats(node) for node in split_operation(self.factor.tree)[1]])


def iterate_smooth_blocks(term: Term, scope: Scope, first_column: int) -> Iterator[SmoothBlock]:
    """Yield the blocks of the smooth in `term`, if it has one, whose columns start at `first_column`."""
    if (factor := next(filter(_is_smooth, term), None)) is None:
        return
    label, fitted = format_term(term), cast(FittedTerm, scope.find_term(factor.tree))
    multipliers = tuple(other for other in term if other is not factor)
    if any(getattr(scope.get_factor(other), "ndim", None) != 1 for other in multipliers):
        raise InputError(
            f"In {label}: a smooth can be multiplied only by a column of numbers. For one curve per level of "
            "a factor, write s(x, by=g). For a surface, write s(x, z)."
        )
    prior, names = cast(Smooth, fitted.build_default_prior()), fitted["by_levels"]
    if len(names) > _MAX_SEPARATE_LEVELS:
        repeated = {"frequencies": [values * len(names) for values in getattr(prior, "frequencies", ())]}
        prior = prior.replace(**repeated) if repeated["frequencies"] else prior
        yield SmoothBlock(label, label, factor, multipliers, fitted, first_column, range(len(names)), prior)
        return
    for index, name in enumerate(names):
        own_label, levels = label if name is None else f"{label}[{name}]", range(index, index + 1)
        yield SmoothBlock(label, own_label, factor, multipliers, fitted, first_column, levels, prior)


def add_level_terms(formula: Formula, scope: Scope) -> list[Term]:
    """Return the formula's terms, with a main effect for each `by` factor that has none.

    A smooth is centred, so without one the curves of all levels would have the same mean.
    """
    terms = list(formula.terms)
    present = {term[0].columns for term in terms if len(term) == 1}
    present |= {tuple(grouping.columns) for grouping in formula.groupings if () in grouping.terms}
    for factor in (term[0] for term in formula.terms if len(term) == 1 and _is_smooth(term[0])):
        if factor.columns[1:] and split_operation(last := split_operation(factor.tree)[1][-1])[0] == "C":
            coded = parse_expression(ast.unparse(last))
            if coded.columns not in present:
                present.add(coded.columns)
                is_factor = scope.variables[name := coded.columns[0]].kind == "factor"
                terms.append((Expression.from_column(name) if is_factor else coded,))
    return terms


def check_smooth_positions(formula: Formula) -> None:
    """Raise `InputError` for a smooth in a position where its coefficients would have no penalty."""
    dense = [factor for term in formula.terms for factor in term]
    varying = [factor for grouping in formula.groupings for term in grouping.terms for factor in term]
    allowed = {factor.tree for factor in dense}
    trees = (factor.tree for factor in (*dense, *varying, *formula.offsets) if factor.column is None)
    for call, term in parse_terms(trees).items():
        if isinstance(term, PenalisedTerm) and call not in allowed:
            raise InputError(
                f"{ast.unparse(call)} cannot be inside a function or a group term. For one curve per group, "
                "write s(x, by=g)."
            )


def _is_smooth(factor: Expression) -> bool:
    term_class = factor.function and TermClass.list_kinds().get(factor.function)
    return isinstance(term_class, type) and issubclass(term_class, PenalisedTerm)
