"""Assigning a prior to every parameter."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.design.terms.columns import Columns
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.likelihoods import Likelihood
from bayesreg.model import Model
from bayesreg.priors import CoefficientPrior, PositivePrior, Smooth
from bayesreg.resolve.censoring import bind_likelihood, check_censoring
from bayesreg.resolve.custom_classes import check_custom_classes
from bayesreg.resolve.defaults import BlockScales, PredictorScales
from bayesreg.resolve.groups import resolve_group_priors
from bayesreg.resolve.monotonic import merge_monotonic_priors
from bayesreg.resolve.propriety import check_posterior_is_proper
from bayesreg.resolve.resolved import BlockPrior, GroupPrior, PredictorPrior, Resolved
from bayesreg.resolve.support import check_support
from bayesreg.resolve.targets import Target, bind_categories, build_targets, estimate_noise_scale
from bayesreg.sites import format_name, format_smooth_block


def resolve_priors(model: Model, design: Design, *, for_posterior: bool = True) -> Resolved:
    """Fill in every prior. If `for_posterior`, also refuse a posterior that is improper."""
    check_support(model.effective_likelihood, design)
    if for_posterior:
        check_censoring(model.effective_likelihood, design)
    if model.likelihood.internal_coefficients and not design.encoder.mean.has_intercept:
        raise InputError(
            f"Under the {model.likelihood.kind} likelihood the thresholds take the intercept's place, so the "
            "formula cannot remove it. Leave out `0 +` or `- 1`."
        )
    if model.effective_noise:
        model.effective_noise.check_size(len(design) + design.n_dropped)
    targets = build_targets(model, design)
    term_priors, groups = _match_term_priors(model, design), resolve_group_priors(model, targets)
    predictors = {
        name: _resolve_predictor(targets[name], term_priors[name], groups[name]) for name in targets
    }
    resolved = Resolved(model=model, likelihood=_resolve_likelihood(model, design), predictors=predictors)
    check_custom_classes(resolved)
    if for_posterior:
        check_posterior_is_proper(resolved, targets)
    return resolved


def _resolve_likelihood(model: Model, design: Design) -> Likelihood:
    likelihood = bind_likelihood(bind_categories(model, design), design)
    filled: dict[str, float | PositivePrior] = {}
    for field, written in likelihood.list_settings().items():
        is_scale = field == likelihood.scale_field
        if written is None and is_scale and model.effective_noise and model.effective_noise.sets_scale:
            filled[field] = 1.0
        elif written is None or (isinstance(written, PositivePrior) and not written.is_complete()):
            sd = estimate_noise_scale(model, design, explained=False) if is_scale else 1.0
            typical = likelihood.suggest_value(field, sd)
            filled[field] = written.filled(typical) if written else likelihood.default_prior(field, sd)
    return likelihood.replace(**filled)


def _match_term_priors(model: Model, design: Design) -> dict[str, dict[str, CoefficientPrior]]:
    """Return the model's term priors by predictor and then by term or coefficient."""
    predictors = design.encoder.predictors
    means = list(design.encoder.mean_predictors)
    # Without a category, a name applies to the predictors of all categories.
    known = {name: (means, name) for name in _index_columns(design.encoder.mean.columns)}
    known |= {
        terms.format_label(name): ([predictor], name)
        for predictor, terms in predictors.items()
        for name in _index_columns(terms.columns)
    }
    without_spaces = {label.replace(" ", ""): match for label, match in known.items()}
    matched: dict[str, dict[str, CoefficientPrior]] = {predictor: {} for predictor in predictors}
    for key, prior in model.term_priors.items():
        if not (match := known.get(key) or without_spaces.get(key.replace(" ", ""))):
            raise make_name_error("term or coefficient in term_priors", key, known)
        targets, name = match
        columns = predictors[targets[0]].columns
        selected = {columns.names[index] for index in _index_columns(columns)[name]}
        if (named := prior.get_coefficient_names()) and selected.isdisjoint(named):
            raise InputError(f"The prior under {key!r} in term_priors is on {join_names(named)} instead.")
        for predictor in targets:
            if len(targets) == 1 or name not in matched[predictor]:
                matched[predictor][name] = prior
    if model.intercept_prior:
        if not design.encoder.mean.has_intercept:
            raise InputError("There is an intercept_prior, but the formula has no intercept.")
        intercept_priors = [matched[name].setdefault("Intercept", model.intercept_prior) for name in means]
        if not any(prior is model.intercept_prior for prior in intercept_priors):
            raise InputError("The intercept has two priors: intercept_prior, and one in term_priors.")
    return matched


def _index_columns(columns: Columns) -> dict[str, tuple[int, ...]]:
    """Return the column indices of each term and of each coefficient."""
    return dict(columns.terms) | {name: (index,) for index, name in enumerate(columns.names)}


def _resolve_predictor(
    target: Target, term_priors: Mapping[str, CoefficientPrior], groups: list[GroupPrior]
) -> PredictorPrior:
    is_mean = target.name in target.design.encoder.mean_predictors
    columns, slope_prior = target.terms.columns, target.model.prior if is_mean else None
    predictor, has_intercept = target.name, columns.has_intercept
    all_scales = PredictorScales(target, target.rows.matrix, has_intercept, columns.sources, is_dense=True)
    claims = list(_partition_coefficients(columns, term_priors, slope_prior))
    # A smooth's penalised columns nearly span the others, which would make a prior given them almost flat.
    penalised = {index for *_, indices, prior in claims if isinstance(prior, Smooth) for index in indices}
    others = [index for index in range(len(columns.names)) if index not in penalised]
    other_scales, positions = all_scales.select_columns(others), {index: k for k, index in enumerate(others)}
    given_smooths = {smooth.label for smooth in columns.smooths if smooth.term_label in term_priors}
    blocks, at_means, null_space = [], False, list[list[float]]()
    for name, label, indices, written in claims:
        is_given = name == "slopes" or label in term_priors or label in given_smooths
        label, is_smooth = target.terms.format_label(label), isinstance(written, Smooth)
        scales, local = (
            (all_scales, indices) if is_smooth else (other_scales, [positions[k] for k in indices])
        )
        if written and not is_mean and written.to_mixture():
            raise InputError(f"{label!r}: a mixture prior is for the mean's coefficients, not {predictor}'s.")
        if written is None:
            at_means |= has_intercept and indices[0] == 0
            prior, directions = scales.build_default_prior(local), scales.find_null_space(local).T
            padded = np.zeros((len(directions), len(columns.names)))
            padded[:, others] = directions
            null_space = padded.tolist()
        else:
            # Only a bare kind that takes its centre from the data can replace the default intercept.
            takes_centre = written.proper and written.is_elementwise() and not written.get_non_defaults()
            block_scales = BlockScales(scales, local, has_intercept and indices == [0] and takes_centre)
            at_means |= block_scales.at_means
            prior = written.filled(block_scales)
            given_source = "given, scale from data" if block_scales.was_used else "given"
        name, source = format_name(predictor, name), given_source if written and is_given else "default"
        blocks.append(BlockPrior(name=name, label=label, columns=indices, prior=prior, source=source))
    return PredictorPrior(
        blocks=sorted(blocks, key=lambda block: min(block.columns)),
        groups=groups,
        centre=tuple(all_scales.centre.tolist()) if at_means else None,
        null_space=null_space,
    )


def _partition_coefficients(
    columns: Columns, term_priors: Mapping[str, CoefficientPrior], slope_prior: CoefficientPrior | None
) -> Iterator[tuple[str, str, list[int], CoefficientPrior | None]]:
    """Yield each block's name, label, columns and prior. The narrowest name takes precedence.

    The default prior of a `Term` class yields to `term_priors`, and to a `slope_prior` that names its
    coefficients. The coefficients that no such prior covers come last, as one block.
    """
    term_priors = merge_monotonic_priors(columns, term_priors, slope_prior)
    named, all_indices = _index_columns(columns), tuple(range(len(columns.names)))
    keys = sorted(term_priors, key=lambda key: (len(named[key]), named[key]))
    keys = [key for key in keys if not isinstance(term_priors[key], Smooth)]
    priors = {**columns.default_priors} | {key: term_priors[key] for key in keys}
    claims: list[tuple[str, str, tuple[int, ...], CoefficientPrior | None]] = [
        ("intercept" if key == "Intercept" else f"term{number}", key, named[key], priors[key])
        for number, key in enumerate(dict.fromkeys([*keys, *priors]))
    ]
    claims += _iterate_smooth_claims(columns, term_priors, slope_prior)
    if slope_prior:
        position = len(keys) if slope_prior.get_coefficient_names() else len(claims)
        claims.insert(position, ("slopes", "slopes", all_indices[columns.has_intercept :], slope_prior))
    taken: set[int] = set()
    for name, label, requested, written in [*claims, ("default", "default", all_indices, None)]:
        indices = _index_named_columns(written, columns, taken) or [k for k in requested if k not in taken]
        if indices:
            taken.update(indices)
            yield name, label, indices, written


def _iterate_smooth_claims(
    columns: Columns, term_priors: Mapping[str, CoefficientPrior], slope_prior: CoefficientPrior | None
) -> Iterator[tuple[str, str, tuple[int, ...], CoefficientPrior]]:
    """Yield the blocks of the smooths. A given prior of the same kind replaces only the fields it sets."""
    kinds = {smooth.term_label: smooth.prior.kind for smooth in columns.smooths}
    for key, prior in [*term_priors.items(), ("prior", slope_prior)]:
        if isinstance(prior, Smooth) and prior.kind != kinds.get(key):
            raise InputError(
                f"The {prior.kind} prior does not apply to {key!r}. In term_priors, give `smooth` to an "
                "s(...) term and `gaussian_process` to a gp(...) term."
            )
    for number, smooth in enumerate(columns.smooths):
        given = term_priors.get(smooth.term_label)
        prior = (
            smooth.prior.replace(**given.get_non_defaults()) if isinstance(given, Smooth) else smooth.prior
        )
        yield format_smooth_block(number), smooth.label, smooth.penalised_columns, prior


def _index_named_columns(prior: CoefficientPrior | None, columns: Columns, taken: set[int]) -> list[int]:
    indices = []
    for name in (prior and prior.get_coefficient_names()) or ():
        if name not in columns.names:
            raise make_name_error("coefficient", name, columns.names)
        if columns.names.index(name) in taken:
            raise InputError(f"{name!r} has two priors: a joint prior names it, and it has one of its own.")
        indices.append(columns.names.index(name))
    return indices
