"""Encoding and validation of the weights column."""

import numpy as np

from bayesreg.design.request import Request
from bayesreg.design.tables import CleanRows
from bayesreg.design.terms.roles import read_role
from bayesreg.errors import InputError

MAX_MEAN_COUNT = 100


def encode_weights(request: Request, rows: CleanRows) -> np.ndarray | None:
    """Return the factor on each row's log likelihood, if `rows` has frequency or survey weights.

    Survey weights are scaled to sum to Kish's effective sample size, sum(w)**2 / sum(w**2). No result then
    depends on their unit, and the pseudo-posterior has about the design-based width.
    """
    weights = read_role("weights", request.columns.get("weights"), rows)
    if weights is None or request.weight_kind != "survey" or not weights.any():
        return weights
    weights /= weights.max()
    return weights * (weights.sum() / (weights @ weights))


def encode_standard_errors(request: Request, rows: CleanRows) -> np.ndarray | None:
    """Return the factor on each row's noise scale, if `rows` has standard errors or precision weights."""
    column = request.columns.get("se")
    if request.weight_kind != "precision":
        return read_role("se", column, rows)
    precisions = read_role("precision weights", column, rows)
    return None if precisions is None else precisions**-0.5


def check_weights_are_counts(request: Request, weights: np.ndarray, mean_weight: float | None = None) -> None:
    """Refuse weights of unstated kind unless they are plausible counts of rows.

    `mean_weight` is that of the whole table. Without it, only `weights` being whole numbers is checked.
    """
    if request.weight_kind is not None:
        return
    if len(fractional := weights[weights % 1 > 0]):
        cause = f"includes {fractional[0]:.10g}, which is not a whole number"
    elif mean_weight is not None and mean_weight > MAX_MEAN_COUNT:
        cause = f"has a mean of {mean_weight:,.6g}, which is above {MAX_MEAN_COUNT}"
    else:
        return
    column = request.columns["weights"]
    raise InputError(
        f"The weights column {column!r} {cause}, so it may not hold counts of rows. State its kind, as in "
        f"weights={{'column': {column!r}, 'kind': 'survey'}} or --weight-kind survey. A row of weight 3 "
        "represents three people under 'survey', has a third of the noise variance under 'precision', and "
        "counts as three rows under 'frequency'."
    )
