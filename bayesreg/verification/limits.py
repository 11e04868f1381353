"""The size limits of the independent estimate, which are checked before PyMC is imported."""

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.draws import list_sites
from bayesreg.resolve import Resolved

MAX_PARAMETERS = 1_000
MAX_COST = 50_000


class UnreliableEstimateError(Exception):
    """The posterior could not be estimated. The message is a clause that says why."""


def estimate_cost(resolved: Resolved, design: Design) -> float:
    """Return the work of one evaluation of the density, in rows of a model with few columns."""
    size, noise = _count_parameters(resolved, design), resolved.model.effective_noise
    products = len(design) * sum(priors.size for priors in resolved.predictors.values()) + size**2
    products += sum(np.size(array) for array in noise.prepare_arrays(design).values()) if noise else 0
    return len(design) + size + products / 200


def check_size(resolved: Resolved, design: Design) -> None:
    """Raise `UnreliableEstimateError` if the rows are not available or the model is too large."""
    if design.streamed:
        raise UnreliableEstimateError("a fit to a streamed table does not keep its rows")
    if (size := _count_parameters(resolved, design)) > MAX_PARAMETERS:
        raise UnreliableEstimateError(
            f"the model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}"
        )
    if (cost := estimate_cost(resolved, design)) > MAX_COST:
        raise UnreliableEstimateError(
            f"the model is as costly as a small one on {cost:,.0f} rows, and the limit is {MAX_COST:,}"
        )


def _count_parameters(resolved: Resolved, design: Design) -> int:
    return sum(site.size for site in list_sites(resolved, design.encoder) if site.kind != "indicator")
