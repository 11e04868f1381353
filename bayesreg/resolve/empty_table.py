"""A model on a table with no rows, whose posterior is its prior."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import GroupRows, PredictorRows
from bayesreg.design.empty_table import EmptyTableError, make_empty_design
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError, join_names
from bayesreg.model import Model
from bayesreg.resolve.assign import resolve_priors
from bayesreg.resolve.carried_encoding import apply_carried_encoding
from bayesreg.resolve.prepare import build_request, prepare_model
from bayesreg.resolve.resolved import Resolved
from bayesreg.resolve.table import prior_table


def prepare_model_or_prior(
    model: Model, data: Any, read: Any, stream: bool | None
) -> tuple[Resolved, Design]:
    """As `prepare_model`, but accept a table with no rows if neither priors nor encoding need any."""
    try:
        return prepare_model(model, data, read, stream=stream)
    except EmptyTableError:
        pass
    design = apply_carried_encoding(model, make_empty_design(build_request(model), data, read))
    return resolve_given_priors(model, design), design


def resolve_given_priors(model: Model, design: Design) -> Resolved:
    """Resolve the priors for a design with no rows. Refuse those that are improper or depend on the data.

    They are resolved on a placeholder row, and the prior table shows which of them took a number from it.
    """
    if model.effective_noise:
        model.effective_noise.check_size(design.n_dropped)
    resolved = resolve_priors(model, _build_placeholder_row(model, design), for_posterior=False)
    table = prior_table(resolved, design.encoder)
    if names := table.index[table["source"] != "given"].tolist():
        raise InputError(
            f"The table has no rows from which to choose the priors of {join_names(names)}. Give all their "
            "numbers, as in prior=Normal(mu=0, sigma=1), intercept_prior=Normal(mu=0, sigma=10) and "
            "likelihood={'kind': 'normal', 'sigma': 1}."
        )
    if improper := resolved.list_improper_priors():
        raise InputError(
            f"The table has no rows, and the {improper[0].kind} prior is improper, so there is no posterior. "
            "Give every parameter a proper prior."
        )
    return resolved


def _build_placeholder_row(model: Model, design: Design) -> Design:
    """Return a design of one valid row, with the columns of `design`."""
    predictors = {
        name: PredictorRows(
            np.ones((1, len(terms.names))),
            tuple(
                GroupRows(np.zeros(1, dtype=int), np.ones((1, len(term.columns)))) for term in terms.groups
            ),
        )
        for name, terms in design.encoder.predictors.items()
    }
    return Design(
        design.encoder,
        frame=pd.DataFrame(index=range(1)),
        positions=np.arange(1),
        predictors=predictors,
        y=np.array([1.0 if model.likelihood.support.contains(1.0) else 0.5]),
        columns=dict.fromkeys(design.columns, np.ones(1)),
        se=None if design.se is None else np.ones(1),
    )
