"""Predictions for new rows, as a table of moments and intervals or as draws."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.analysis.band_sampling import Sampler, build_band_sampler
from bayesreg.analysis.blocks import concatenate_blocks, map_row_blocks
from bayesreg.analysis.categories import compute_reported_predictors, get_categories, summarise_probabilities
from bayesreg.analysis.intervals import check_prob, compute_hdi, compute_smooth_hdi, summarise_draws
from bayesreg.analysis.modes import BandIntervals, split_hdi
from bayesreg.analysis.posterior import (
    BoundModel,
    Posterior,
    build_scope,
    check_choice,
    create_rng,
    get_correlated_noise,
)
from bayesreg.analysis.response import Responses, ResponsesAt, forecast_responses, get_noise_draws
from bayesreg.analysis.scales import (
    BackTransform,
    Scale,
    build_back_transform,
    compute_regression_function,
    get_statistic,
)
from bayesreg.design.encoder import Design, Encoder
from bayesreg.draws import compute_group_cholesky
from bayesreg.errors import InputError
from bayesreg.resolve import check_support
from bayesreg.sites import MEAN

Kind = Literal["linear", "mean", "predictive"]
Groups = Literal["fitted", "population"]
# The indices of the group terms that the regression function leaves out. A new observation draws their
# effects from the population.
type PopulationTerms = tuple[int, ...]

_MAX_ARRAY_SIZE = 500_000_000  # 4 GB


def encode_new_rows(model: BoundModel, new: Any, groups: Groups = "fitted", read: Any = None) -> Design:
    """Return `new` encoded like the training rows, or the training rows if it is None."""
    check_choice("groups", groups, Groups)
    if new is None:
        return model.design
    encoder = model.design.encoder
    new_encoder = _drop_group_labels(encoder) if groups == "population" and encoder.groups else encoder
    rows = replace(new_encoder.encode_table(new, response=False, read=read), encoder=encoder)
    check_support(model.resolved.likelihood, rows)
    return rows


def _drop_group_labels(encoder: Encoder) -> Encoder:
    """Return an encoder that reads the columns of group slopes, and does not need the groups' labels."""
    formulas = dict(encoder.plan.formulas)
    for name, formula in formulas.items():
        formulas[name] = replace(formula, groupings=tuple(replace(g, columns=()) for g in formula.groupings))
    predictors = {name: replace(terms, groups=()) for name, terms in encoder.predictors.items()}
    return replace(encoder, predictors=predictors, plan=replace(encoder.plan, formulas=formulas))


def list_population_terms(model: BoundModel, groups: Groups) -> PopulationTerms:
    """Return the indices of all group terms if `groups` is "population", and otherwise none."""
    return tuple(range(len(model.resolved.groups))) if groups == "population" else ()


def select_identified(model: BoundModel, rows: Design) -> tuple[Design, np.ndarray]:
    """Return those of `rows` whose linear predictors the training rows all identify, and their mask."""
    masks = [model.find_unidentified(terms.matrix, name) for name, terms in rows.predictors.items()]
    is_identified = ~np.any(masks, axis=0)
    return rows if is_identified.all() else rows.take_rows(is_identified), is_identified


def find_new_groups(rows: Design) -> np.ndarray:
    """Return the mask of the `rows` that have a group level which the training rows lack."""
    terms = zip(rows.groups, rows.encoder.groups, strict=True)
    return np.any([group_rows.index >= len(term.levels) for group_rows, term in terms], axis=0)


def _build_effect_adder(
    posterior: Posterior, rows: Design, terms: PopulationTerms, seed: int, shared: bool
) -> Callable[[Responses, slice], Responses]:
    """Return a function that adds the effects of new groups to the responses of a block of `rows`.

    `terms` are the indices of the group terms to draw. With `shared`, all rows are in one new group, which
    makes a band smooth. Otherwise each row is in its own.
    """
    if not terms:
        return lambda responses, _: responses
    scope, priors, groups = build_scope(rows), posterior.resolved.groups, rows.encoder.groups
    choleskys = {index: compute_group_cholesky(priors[index], posterior.pooled) for index in terms}
    matrices = {index: groups[index].varying.build_matrix(scope) for index in terms}

    def add_effects(responses: Responses, block: slice) -> Responses:
        shifts = {name: np.zeros_like(values) for name, values in responses.predictors.items()}
        for index, cholesky in choleskys.items():
            matrix, name = matrices[index][block], groups[index].predictor
            rng = create_rng(seed, priors[index].name, "population", None if shared else block.start)
            effects = cholesky @ rng.standard_normal((*cholesky.shape[:2], 1 if shared else len(matrix)))
            for column, values in enumerate(matrix.T):
                shifts[name] += effects[:, column] * values
        shifted, support = responses.add_shifts(shifts), responses.likelihood.support
        # Under an identity or inverse link, an effect that takes the mean out of the support is discarded.
        is_valid = (shifted.mu >= support.low) & (shifted.mu <= support.high)
        return shifted if is_valid.all() else responses.add_shifts(shifts | {MEAN: shifts[MEAN] * is_valid})

    return add_effects


def _prepare_band(
    posterior: Posterior, rows: Design, seed: int, terms: PopulationTerms
) -> tuple[ResponsesAt, Callable, Sampler]:
    """Return the functions that give a block's responses, add a new group to them, and draw from them."""
    responses_at = forecast_responses(posterior, rows, seed, terms)
    add_effects = _build_effect_adder(posterior, rows, terms, seed, shared=True)
    sample = build_band_sampler(posterior, rows, lambda block: add_effects(responses_at(block), block), seed)
    return responses_at, add_effects, sample


def compute_bands(
    posterior: Posterior, rows: Design, prob: float, seed: int, scale: Scale, terms: PopulationTerms
) -> pd.DataFrame:
    """Return each row's moments and HDIs, of the regression function and of a new observation."""
    check_prob(prob)
    transform = build_back_transform(posterior, scale)
    if get_categories(posterior):
        return summarise_probabilities(posterior, rows, prob, seed, terms)
    responses_at, add_effects, sample = _prepare_band(posterior, rows, seed, terms)
    statistic = get_statistic(transform)

    def summarise_block(block: slice) -> dict[str, np.ndarray]:
        responses = responses_at(block).check_support()
        columns = summarise_draws(compute_regression_function(responses, transform), prob, statistic)
        return columns | _summarise_observation(add_effects(responses, block), sample, transform, prob)

    parts = list(map_row_blocks(posterior, len(rows), summarise_block))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return pd.DataFrame(columns, index=rows.frame.index, copy=False)


def split_bands(
    posterior: Posterior, rows: Design, prob: float, seed: int, scale: Scale, terms: PopulationTerms
) -> BandIntervals:
    """Return the HDIs of `compute_bands`, split between a mixture prior's modes. Counts are never split."""
    transform = build_back_transform(posterior, scale)
    responses_at, add_effects, sample = _prepare_band(posterior, rows, seed, terms)
    intervals: BandIntervals = {"hdi": [], "pred": []}
    for block, responses in map_row_blocks(posterior, len(rows), lambda block: (block, responses_at(block))):
        intervals["hdi"] += split_hdi(posterior, compute_regression_function(responses, transform), prob)
        if not responses.likelihood.support.whole:
            observed = sample(add_effects(responses, block))
            intervals["pred"] += split_hdi(posterior, transform(observed) if transform else observed, prob)
    return intervals


def compute_predictive_moments(posterior: Posterior, rows: Design) -> np.ndarray:
    """Return (2, rows): the `mean` and `pred_sd` of `compute_bands`, without computing intervals."""
    responses_at = forecast_responses(posterior, rows)

    def compute_moments(block: slice) -> np.ndarray:
        responses = responses_at(block).check_support()
        return np.array([responses.compute_mean().mean(axis=0), responses.compute_sd()])

    return concatenate_blocks(posterior, len(rows), compute_moments)


def draw_predictions(
    posterior: Posterior,
    rows: Design,
    kind: Kind,
    seed: int,
    transform: BackTransform | None = None,
    terms: PopulationTerms = (),
    as_observed: bool = False,
) -> np.ndarray:
    """Return an array (chain, draw, row), which is NaN in unidentified rows.

    Probabilities and log odds of categories have a further axis. A predictive draw is a category's index.
    With `as_observed`, predictive draws are truncated and clipped at the bounds of `rows`.
    """
    check_choice("kind", kind, Kind)
    if transform and kind == "linear":
        raise InputError('The linear predictor is not on the scale of the data. Use kind="mean".')
    has_axis = kind == "mean" or (kind == "linear" and bool(rows.encoder.mean.category))
    trailing_shape = (count,) if has_axis and (count := len(get_categories(posterior))) else ()
    draws, noise = allocate_draws(posterior, len(rows), *trailing_shape), get_correlated_noise(posterior)
    rows, is_identified = select_identified(posterior, rows)
    draws[:, ~is_identified], row_indices = np.nan, np.flatnonzero(is_identified)
    responses_at, correlated = forecast_responses(posterior, rows, seed, terms), None
    add_effects = _build_effect_adder(posterior, rows, terms if kind == "predictive" else (), seed, False)
    if kind == "predictive" and noise:
        white = create_rng(seed, "noise").standard_normal((len(rows), posterior.n_draws)).T
        correlated = noise.apply_correlation(posterior.design, rows, white, **get_noise_draws(posterior))

    def draw_block(block: slice) -> np.ndarray:
        responses = add_effects(responses_at(block), block)
        if kind == "linear":
            return compute_reported_predictors(posterior, responses)
        if trailing_shape:
            return np.moveaxis(responses.compute_probabilities(), 0, -1)
        if kind == "mean":
            return compute_regression_function(responses.check_support(), transform)
        if correlated is None:
            draw = Responses.draw_observed if as_observed else Responses.draw_samples
            observed = draw(responses.check_support(), create_rng(seed, "noise", block.start))
        else:
            observed = responses.check_support().mu + responses.noise_scale() * correlated[:, block]
        return transform(observed) if transform else observed

    def fill_block(block: slice) -> None:
        draws[:, block if len(rows) == draws.shape[1] else row_indices[block]] = draw_block(block)

    list(map_row_blocks(posterior, len(rows), fill_block))
    return reshape_by_chain(posterior, draws)


def allocate_draws(posterior: Posterior, n_rows: int, *trailing_shape: int) -> np.ndarray:
    """Return an uninitialised array (draws, `n_rows`, ...). Raise `InputError` if it would exceed 4 GB."""
    if posterior.n_draws * n_rows * math.prod(trailing_shape) > _MAX_ARRAY_SIZE:
        raise InputError(
            f"{posterior.n_draws:,} draws of {n_rows:,} rows exceed the limit of {_MAX_ARRAY_SIZE:,} values. "
            "Use `predict` or `loo`, which work in blocks, or take fewer rows or `draws`."
        )
    return np.empty((posterior.n_draws, n_rows, *trailing_shape), order="F")


def reshape_by_chain(posterior: Posterior, pooled: np.ndarray) -> np.ndarray:
    """Reshape `pooled` from (draws, ...) to (chain, draw, ...)."""
    return pooled.reshape(*posterior.draws.values["coef"].shape[:2], *pooled.shape[1:])


def _summarise_observation(
    responses: Responses, sample: Sampler, transform: BackTransform | None, prob: float
) -> dict[str, np.ndarray]:
    """Return the sd and HDI of each row's posterior predictive distribution."""
    discrete = responses.likelihood.support.whole
    if responses.likelihood.binary and not transform:
        p = responses.compute_mean().mean(axis=0)
        sd, low, high = np.sqrt(p * (1 - p)), 1.0 * (p >= prob), 1.0 * (1 - p < prob)
    else:
        draws = sample(responses)
        values = transform(draws) if transform else draws
        sd = transform.compute_sd(responses, draws, values) if transform else responses.compute_sd()
        low, high = compute_hdi(values, prob, discrete) if discrete else compute_smooth_hdi(values, prob)
    return {"pred_sd": sd, "pred_low": low, "pred_high": high}
