"""Fitting a model: resolve its priors, sample, and check convergence."""

from typing import Any

import pandas as pd

from bayesreg import resolve
from bayesreg.deadline import limit_time
from bayesreg.design.encoder import Design
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.resolve import Resolved
from bayesreg.results.fit import Fit
from bayesreg.results.sampled import sample_result
from bayesreg.sampling.executor import limit_blas_threads
from bayesreg.settings import Settings


@check_keywords
def fit(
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
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: int | None = None,
    max_seconds: float | None = None,
    progress: bool | None = None,
    target_accept: float | None = None,
    read: Any = None,
    stream: bool | None = None,
) -> Fit:
    """Sample a regression's posterior by MCMC, and check the draws.

    The keywords from `formula` to `missing` are the fields of `Model`. Each one that is given, even as None,
    overrides the field of `model`. A prior, likelihood or noise structure is an object, a mapping with a
    `kind`, or the name of a kind.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays.
        formula: A formula that replaces the one in `model`.
        likelihood: The response's distribution and link. Normal by default.
        prior: The prior of every slope. By default, a joint prior that is weak in the units of the data.
        term_priors: Priors by term or coefficient; `"sigma[x]"` names one in a parameter's formula.
        intercept_prior: The prior of the reported intercept. Only the default applies at the predictors'
            means instead.
        group_priors: Priors by factor (`"site"`) or by row of the summary (`"sd(x | site)"`): a positive
            prior or a fixed sd. `"cor(site)"` takes an `lkj`.
        weights: A column of row counts, or a mapping such as `{"column": "w", "kind": "survey"}`. The
            kinds are `frequency`, `precision` and `survey`.
        noise: A noise structure: `known_se`, `covariance` or `ar1`.
        censored: `{"event": "died"}` for a response that is right-censored where that column is 0; `lower`
            and `upper` for one that is censored at or past them; `interval_end` for one that lies between the
            response and that column. A bound is a number or a column, in the units of the data.
        truncated: The bounds `lower` and `upper` past which rows were never observed; for times, late entry.
        missing: Whether a row with a missing value is an `"error"` (the default) or is dropped (`"drop"`).
        draws: Draws kept per chain. If given, the sampler runs once, without extending or retuning. By
            default, 1,000 or more.
        tune: Warm-up draws per chain. By default, 120 to 800, depending on the model.
        chains: The number of independent chains.
        cores: The number of chains that run at once; by default, all available cores. The draws do not
            depend on it.
        seed: The random seed. If None, one is generated and stored in the fit's `settings`.
        max_seconds: A time limit, which excludes reading and compiling. Finished rounds of draws are kept.
        progress: Whether to show a progress bar; by default, in a terminal or a notebook.
        target_accept: The target acceptance rate. By default, 0.8 to 0.95, depending on the model.
        read: Options for reading a file, as for `read_table`.
        stream: Whether to read the data in blocks. By default, a Gaussian model does so for large data.

    Returns:
        A `Fit`, which holds the draws and their diagnostics.

    Raises:
        InputError: The model, the data or a keyword is invalid. This is raised before any compilation.
        ConvergenceError: The draws fail the convergence checks. The error's `fit` holds them.
        SamplingError: The sampler produced no draws, for example within `max_seconds`.

    Warns:
        ConvergenceWarning: The draws narrowly miss a convergence check.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> fit = br.fit("foodexp ~ income", food, seed=1)
        >>> print(round(fit.summary().loc["income", "mean"], 1))
        0.5
    """
    settings = Settings(**select_fields(Settings, locals()))
    model = coerce_model(model, **select_fields(Model, locals()))
    design = resolve.encode_table(model, data, read, stream=stream)
    with limit_time(settings.max_seconds), limit_blas_threads():  # idle BLAS threads spin, and slow chains
        return fit_prepared(resolve.resolve_priors(model, design), design, settings)


def fit_prepared(resolved: Resolved, design: Design, settings: Settings) -> Fit:
    """Run `fit` on a resolved model and an encoded table."""
    return sample_result(Fit, resolved, design, settings)


@check_keywords
def prior_table(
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
) -> pd.DataFrame:
    """List the priors that `fit` would use, without sampling.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays.
        read: Options for reading a file, as for `read_table`.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.

    Returns:
        A frame with the prior of each parameter, in which the defaults are marked.

    Raises:
        InputError: The model, the data or a keyword is invalid.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> table = br.prior_table("foodexp ~ income", food, prior=br.priors.Normal(mu=0, sigma=1))
        >>> table.loc["income", "prior"]
        'Normal(mu=0, sigma=1)'
    """
    resolved, design = resolve.prepare_priors(
        coerce_model(model, **select_fields(Model, locals())), data, read
    )
    return resolve.prior_table(resolved, design.encoder)
