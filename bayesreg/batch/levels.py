"""Per-group factor levels, so that a group's fit does not depend on the levels of other groups."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.learning import Levels
from bayesreg.design.plan import Plan, make_plan_for_header
from bayesreg.design.request import Request
from bayesreg.errors import join_names
from bayesreg.formula.expressions import get_column
from bayesreg.io.values.labels import LevelMatcher, sort_labels, to_labels
from bayesreg.io.values.names import Header
from bayesreg.model import Model
from bayesreg.sites import format_label


def _list_coded_columns(plan: Plan, levels: Levels) -> list[str]:
    """Return the columns whose levels determine the coefficients, except for `C(g, levels=[...])`."""
    factors = (*plan.fixed_factors, *plan.varying_factors)
    names = (str(get_column(factor.operand)) for factor in factors if not factor.levels)
    return [name for name in dict.fromkeys(names) if levels.get(name)]


def _get_encoder_levels(encoder: Encoder) -> Levels:
    return {name: variable.levels for name, variable in encoder.variables.items()}


def _find_level_codes(
    frame: pd.DataFrame, name: str, levels: Sequence[str], label_case: str | None
) -> np.ndarray:
    """Return each row's index in `levels`: -1 for a missing value, and past the end for any other label."""
    column = frame[Header(frame.columns).find_column(name)]
    return LevelMatcher(levels, label_case).match_column(to_labels(column.array)).codes


class LevelIndex:
    """The level codes of a table's factors, for selecting the levels present in a subset of its rows."""

    def __init__(self, request: Request, frame: pd.DataFrame, levels: Levels, label_case: str | None) -> None:
        names = (
            _list_coded_columns(make_plan_for_header(request, Header(frame.columns)), levels)
            if levels
            else []
        )
        self.levels = levels
        self.codes = {name: _find_level_codes(frame, name, levels[name], label_case) for name in names}

    def select_levels(self, rows: np.ndarray | slice) -> Levels:
        """Return the table's levels without those that `rows` lack."""
        levels = {name: _select_present(self.levels[name], codes[rows]) for name, codes in self.codes.items()}
        return {**self.levels, **levels}

    def describe_other_references(self, groups: Mapping[tuple[str, ...], np.ndarray]) -> Iterator[str]:
        """Yield a message for each factor whose reference level some of `groups` lack."""
        for name, codes in self.codes.items():
            if labels := [", ".join(label) for label, rows in groups.items() if 0 not in codes[rows]]:
                yield (
                    f"These groups have no row with {name} = {self.levels[name][0]!r}, so their "
                    f"coefficients of {name!r} have another reference level: {join_names(labels)}."
                )


def _select_present(levels: Sequence[str], codes: np.ndarray) -> Sequence[str]:
    present = [levels[code] for code in np.unique(codes) if 0 <= code < len(levels)]
    if len(present) in (0, len(levels)):
        return levels
    # One label that is not a number makes the table's levels sort as text.
    return tuple(sort_labels(present) if list(levels) == sort_labels(levels) else present)


def select_fitted_levels(design: Design, levels: Levels, label_case: str | None) -> Levels:
    """Return `levels` without those that only dropped rows or rows of weight 0 have."""
    index = LevelIndex(design.encoder.request, design.frame, levels, label_case)
    return index.select_levels(slice(None) if design.weights is None else design.weights > 0)


def drop_absent_priors(model: Model, encoder: Encoder) -> Model:
    """Return `model` without the `term_priors` of coefficients that `encoder` lacks."""
    names = {
        label.replace(" ", "")
        for predictor, terms in encoder.predictors.items()
        for name in (*terms.names, *terms.columns.terms)
        for label in (terms.format_label(name), format_label(predictor, name))
    }
    kept = {name: prior for name, prior in model.term_priors.items() if name.replace(" ", "") in names}
    return model if len(kept) == len(model.term_priors) else model.replace(term_priors=kept)


def describe_absent_levels(table_levels: Levels, encoder: Encoder) -> Iterator[str]:
    """Yield a message for each factor that has fewer levels in `encoder` than in the whole table."""
    levels = _get_encoder_levels(encoder)
    for name in _list_coded_columns(encoder.plan, levels):
        present = set(levels[name])
        if absent := [level for level in table_levels.get(name, ()) if level not in present]:
            yield (
                f"No row has {name} = {join_names(absent)}, so this fit's coefficients compare only "
                f"{join_names(levels[name])}."
            )


def find_unknown_levels(
    new: pd.DataFrame, encoder: Encoder, label_case: str | None
) -> tuple[np.ndarray, Mapping[str, Collection[str]]]:
    """Return a mask of the rows with a level that `encoder` has no coefficient for, and those levels."""
    levels, mask, unknown = _get_encoder_levels(encoder), np.zeros(len(new), dtype=bool), {}
    for name in _list_coded_columns(encoder.plan, levels):
        is_unknown = _find_level_codes(new, name, levels[name], label_case) >= len(levels[name])
        if is_unknown.any():
            mask |= is_unknown
            unknown[name] = (
                to_labels(new[Header(new.columns).find_column(name)].array)[is_unknown].unique().tolist()
            )
    return mask, unknown
