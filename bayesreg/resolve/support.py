"""Checks that the response, and the other columns that a likelihood reads, are in its support."""

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.incomplete import Incomplete


def check_support(likelihood: Likelihood, design: Design) -> None:
    """Refuse rows, training or new, that the likelihood cannot read or cannot produce."""
    names = likelihood.list_columns()
    for role, support in likelihood.column_supports.items():
        if role not in design.columns:
            raise InputError(
                f"The rows need the column {names[role]!r}, which holds the {role} of the {likelihood.kind} "
                "likelihood. Set it to 1 to predict for a single unit."
            )
        column = design.columns[role]
        _check_rows(likelihood, design, names[role], column, support.contains(column), support.description)
    if (y := design.y) is not None:
        label, support = design.encoder.response.label, likelihood.support
        # An interval may start at the edge of the support, as a time may at 0.
        inner = likelihood.choose_inner_values(y, design.columns) if isinstance(likelihood, Incomplete) else y
        is_valid = support.contains(y if support.whole else inner) & (y >= support.low)
        _check_rows(likelihood, design, label, y, is_valid, support.description)
        if (trials := likelihood.count_trials(design.columns)) is not None:
            _check_rows(likelihood, design, label, y, y <= trials, f"at most {next(iter(names.values()))!r}")


def _check_rows(
    likelihood: Likelihood, design: Design, label: str, values: np.ndarray, is_valid: np.ndarray, rule: str
) -> None:
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"Under the {likelihood.kind} likelihood, {label!r} must be {rule}, but "
            f"{design.describe_row(row)} has {values[row]:.12g} (rows like it: {(~is_valid).sum()})."
        )
