"""The posterior mode."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.posterior import BoundModel
from bayesreg.draws import list_sites
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.optimisation.checks import check_model
from bayesreg.resolve import prepare_model


@check_keywords
def map_estimate(
    model: Model | str,
    data: Any,
    *,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
    read: Any = None,
) -> pd.Series:
    """Find the maximum a posteriori (MAP) estimate: the global mode of the joint posterior density.

    The density is that of the reported parameters, with no Jacobian. With sigma fixed, a Normal(0, s) prior
    gives ridge regression with the penalty sigma**2 / s**2, and a Laplace(0, b) prior gives the lasso with
    the penalty 2 * sigma**2 / b, exact zeros included. Under a mixture prior, the optimiser starts from every
    assignment of coefficients to components. Group effects are maximised over, not integrated out.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays.
        read: Options for reading a file, as for `read_table`.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.

    Returns:
        The mode, indexed like the rows of `summary()`. A coefficient that only the default prior determines
        is NaN.

    Raises:
        InputError: The posterior has no mode, or the model has more than 1,000 group effects or 256
            assignments to mixture components. The message says which.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> print(round(br.map_estimate("foodexp ~ income", food)["income"], 1))
        0.5
    """
    resolved, design = prepare_model(coerce_model(model, **select_fields(Model, locals())), data, read)
    check_model(resolved, design)
    from bayesreg.optimisation.search import ModeSearch  # it imports PyMC

    with np.errstate(all="ignore"):  # a trial step may overflow, and is then shortened
        values = ModeSearch(resolved, design).find_mode()
    sites = [site for site in list_sites(resolved, design.encoder) if site.rows]
    index = pd.Index([row for site in sites for row in site.rows], name="parameter")
    estimates = pd.Series(np.hstack([values[site.name] for site in sites]), index, name="mode")
    estimates = estimates.mask(index.isin(BoundModel(resolved, design).list_unidentified()))
    return estimates.drop(list(resolved.likelihood.internal_coefficients))
