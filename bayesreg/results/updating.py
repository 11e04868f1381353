"""The training rows of a result followed by more rows, for `Fit.update` and `Exact.update`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.posterior import BoundModel, build_scope
from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.terms.groups import GroupTerm, factorize_groups
from bayesreg.io.values.labels import sort_labels
from bayesreg.oracle.rows import append_rows
from bayesreg.resolve import Resolved, resolve_priors
from bayesreg.resolve.empty_table import resolve_given_priors


def prepare_update(result: BoundModel, more_rows: Any, read: Any) -> tuple[Resolved, Design]:
    """Return the priors and the design for the rows of `result` followed by `more_rows`."""
    design = _extend_design(result, more_rows, read)
    resolve = resolve_priors if len(design) else resolve_given_priors
    return resolve(result.resolved.model, design), design


def _extend_design(result: BoundModel, more_rows: Any, read: Any) -> Design:
    """Return the design of all the rows. The encoding is that of `result`, with any new groups."""
    design = result.design
    more = design.encoder.encode_table(more_rows, response=True, read=read)
    combined = append_rows(result.resolved, replace(design, encoder=_add_groups(design, more)), more)
    if design.streamed:  # its arrays remain a sample of the first table
        return combined
    # Rows of weight 0 can be left out without being counted as dropped.
    offset = max(len(design) + design.n_dropped, design.positions.max(initial=-1) + 1)
    positions, frame = np.concatenate([design.positions, offset + more.positions]), combined.frame
    if _has_default_index(design) and _has_default_index(more):
        frame = frame.set_axis(positions)
    return replace(combined, frame=frame, positions=positions)


def _has_default_index(design: Design) -> bool:
    """Return whether each row's label is its position in the table, as for a file or a mapping."""
    return design.frame.index.equals(pd.Index(design.positions))


def _add_groups(design: Design, more: Design) -> Encoder:
    """Return the encoder of `design`, with the groups of both designs in the order of one fit."""
    encoder = design.encoder
    if not any(rows.new_levels for rows in more.groups):
        return encoder
    # The levels of a column that is also in a term define coefficients, so they stay as they are.
    label_columns = {
        name: replace(variable, levels=_merge_levels(variable.levels, more.frame[name].unique()))
        for name, variable in encoder.variables.items()
        if variable.kind == "factor" and name not in encoder.plan.term_uses
    }
    encoder = replace(encoder, inputs={**encoder.inputs, **label_columns})
    scope = build_scope(encoder.encode_table(pd.concat([design.frame, more.frame])))

    def extend_term(term: GroupTerm) -> GroupTerm:
        return replace(term, levels=tuple(factorize_groups(term.by, scope)[1]))

    predictors = {
        name: replace(terms, groups=tuple(map(extend_term, terms.groups)))
        for name, terms in encoder.predictors.items()
    }
    return replace(encoder, predictors=predictors)


def _merge_levels(levels: tuple[str, ...], labels: Iterable[str]) -> tuple[str, ...]:
    """Return `levels` with the new `labels`. These come last if `levels` has an order of the user's own."""
    merged = [*levels, *sort_labels(set(labels).difference(levels))]
    return tuple(sort_labels(merged) if list(levels) == sort_labels(levels) else merged)
