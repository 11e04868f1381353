"""Posteriors in closed form."""

from typing import Any

from bayesreg import likelihoods, priors
from bayesreg.design.learning import make_design
from bayesreg.errors import InputError, NoClosedFormError
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.oracle.evidence import EvidenceOptions, maximise_evidence
from bayesreg.oracle.rows import find_non_gaussian_part, reduce_dense_rows
from bayesreg.oracle.solution import solve_posterior
from bayesreg.resolve import BlockPrior, PredictorPrior, Resolved, build_request
from bayesreg.resolve.empty_table import prepare_model_or_prior
from bayesreg.results.exact import EmpiricalBayes, Exact, solve_exact
from bayesreg.sites import MEAN

_SLOPE_PRIOR_SOURCE = "maximises the evidence"


@check_keywords
def exact(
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
    stream: bool | None = None,
) -> Exact:
    """Compute the posterior in closed form, without sampling.

    The noise must be Normal, with sigma fixed or under any prior. The coefficients' priors may be flat,
    Normal or mixtures of Normals (with at most 16,384 assignments of coefficients to components). Group terms
    may be nested, crossed or correlated. Besides sigma and the `rho` of AR(1) noise, the model may learn up
    to four prior scales, group sds and correlations in all.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays. If it has no rows, the result
            is the prior, and every prior must be proper and have all its numbers.
        read: Options for reading a file, as for `read_table`.
        stream: Whether to read the table in blocks; by default, if it is large and the model allows it.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.

    Returns:
        An `Exact`.

    Raises:
        NoClosedFormError: The model has no closed form, or exceeds a limit. The message names the cause.
        InputError: The model, the data or a keyword is invalid.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> print(round(br.exact("foodexp ~ income", food).mean["income"], 1))
        0.5
    """
    model = coerce_model(model, **select_fields(Model, locals()))
    resolved, design = prepare_model_or_prior(model, data, read, stream)
    return solve_exact(resolved, design)


@check_keywords
def empirical_bayes(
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
    noise_shape: float = 1e-6,
    noise_rate: float = 1e-6,
    coef_shape: float = 1e-6,
    coef_rate: float = 1e-6,
    noise_precision_start: float | None = None,
    coef_precision_start: float | None = None,
    tolerance: float = 1e-3,
    max_iterations: int = 300,
    read: Any = None,
) -> EmpiricalBayes:
    """Fit Bayesian ridge regression at the noise and coefficient precisions that maximise the evidence.

    The iteration is that of scikit-learn's `BayesianRidge`, whose parameter names are given in brackets. The
    intercept has a flat prior, and its uncertainty is kept.

    Args:
        model: A formula, or a `Model` with the default likelihood and priors.
        data: A pandas or Polars frame, a file's path or a mapping of arrays.
        formula, weights, noise, missing: Fields of `Model`, which override those of `model`.
        censored, truncated: Fields of `Model` that have no closed form, and so must be None.
        likelihood, prior, term_priors, intercept_prior, group_priors: Only for resetting a field of `model`
            to its default, as in `prior=None`. Other values are refused.
        noise_shape, noise_rate: The Gamma prior of the noise precision (`alpha_1`, `alpha_2`).
        coef_shape, coef_rate: The Gamma prior of the slopes' precision (`lambda_1`, `lambda_2`).
        noise_precision_start: The initial noise precision (`alpha_init`); by default, 1 / var(response).
        coef_precision_start: The initial precision of the slopes (`lambda_init`); by default, 1. If the
            slopes stall at zero from there, an initial value in the units of the data is also tried.
        tolerance: The limit on the slopes' total absolute change in the last iteration (`tol`).
        max_iterations: The iteration limit (`max_iter`).
        read: Options for reading a file, as for `read_table`.

    Returns:
        An `Exact` that also has `noise_precision`, `coef_precision`, `evidence_trace` and `n_iterations`.

    Raises:
        InputError: The model sets a likelihood or a prior, or has no predictor or fewer than two rows.
        ConvergenceError: The iteration does not converge.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> print(round(br.empirical_bayes("foodexp ~ income", food).mean["income"], 1))
        0.5
    """
    search = EvidenceOptions(**select_fields(EvidenceOptions, locals()))
    model = coerce_model(model, **select_fields(Model, locals()))
    if model.get_bounds():
        raise NoClosedFormError("A censored or truncated response has no closed form. Use `fit`.")
    if fixed_fields := sorted(model.get_non_defaults().keys() - {"formula", "weights", "noise", "missing"}):
        raise InputError(
            f"`empirical_bayes` sets `{fixed_fields[0]}` itself. To choose it, use `exact` or `fit`."
        )
    design = make_design(build_request(model), data, read)
    if model.effective_noise:
        model.effective_noise.check_size(len(design) + design.n_dropped)
    has_intercept, size = design.encoder.mean.has_intercept, len(design.encoder.mean.names)
    if size == has_intercept:
        raise InputError("`empirical_bayes` needs a predictor, since it learns the precision of the slopes.")
    if part := find_non_gaussian_part(model, design):
        raise NoClosedFormError(f"{part} has no closed form in `empirical_bayes`. Use `fit`.")
    rows = reduce_dense_rows(model, design)
    if rows.n_rows <= 1:
        raise InputError("`empirical_bayes` needs more than one row to learn the noise from.")
    maximum = maximise_evidence(rows, has_intercept, search)
    precisions = maximum.noise_precision, maximum.coef_precision
    resolved = _resolve_ridge(model, has_intercept, size, *precisions)
    return EmpiricalBayes(resolved, design, solve_posterior(resolved, rows), *precisions, maximum.trace)


def _resolve_ridge(
    model: Model, has_intercept: bool, size: int, noise_precision: float, coef_precision: float
) -> Resolved:
    """Return the model at these precisions. It has no default priors, so the rows are not read again."""
    columns, flat = tuple(range(has_intercept, size)), priors.Flat()
    model = model.replace(
        likelihood=likelihoods.Normal(tau=noise_precision),
        prior=priors.Normal(mu=0, tau=coef_precision),
        intercept_prior=flat if has_intercept else None,
    )
    prior = priors.Normal(mu=[0.0] * len(columns), tau=[coef_precision] * len(columns))
    slopes = BlockPrior(
        name="slopes", label="slopes", columns=columns, prior=prior, source=_SLOPE_PRIOR_SOURCE
    )
    intercept = BlockPrior(name="intercept", label="Intercept", columns=(0,), prior=flat, source="given")
    blocks = (intercept, slopes) if has_intercept else (slopes,)
    return Resolved(
        model=model, likelihood=model.likelihood, predictors={MEAN: PredictorPrior(blocks=blocks)}
    )
