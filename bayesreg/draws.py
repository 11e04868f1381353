"""Draws of a model's parameters: their sites, and what they imply for some rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.terms.groups import GroupTerm
from bayesreg.predictors import evaluate_predictor
from bayesreg.priors import PositivePrior
from bayesreg.resolve import GroupPrior, Resolved
from bayesreg.sites import (
    INDICATORS,
    MEAN,
    Site,
    SiteKind,
    Values,
    format_coefficient_site,
    format_name,
)

_JITTER = 1e-14  # on the diagonal, since rounding can take a correlation beyond 1


@dataclass(frozen=True, eq=False)
class Draws:
    """What the sampler produced. Every array starts with the axes (chain, draw)."""

    values: Values
    stats: Values  # diverging, energy, n_steps, step_size, ..., under ArviZ's names
    # The sampler's own draws of the sites that a sandwich adjustment has changed.
    unadjusted: Values = field(default_factory=dict)

    def pool_chains(self) -> dict[str, np.ndarray]:
        """Return the values with chains and draws as one axis."""
        return {name: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]) for name, x in self.values.items()}


def list_sites(resolved: Resolved, encoder: Encoder) -> tuple[Site, ...]:
    """Return the posterior's sites, in the summary's order. Fixed parameters are not among them."""
    dense = [list(_iterate_dense_term_sites(resolved, encoder, name)) for name in encoder.mean_predictors]
    coefficients, *sites = (first for first, *_ in dense)
    sites += [*_iterate_likelihood_sites(resolved, encoder), *(site for _, *rest in dense for site in rest)]
    for term, group in zip(encoder.groups, resolved.groups, strict=True):
        sites += _iterate_group_sites(term, group)
    if columns := list_mixture_columns(resolved):
        labels = tuple(map(encoder.mean_labels.__getitem__, columns))
        sites.append(Site(INDICATORS, {"mixture_coefficient": labels}, (), "indicator", MEAN))
    taken = {row for site in sites for row in site.rows} | set(resolved.likelihood.parameters)
    rows = tuple(f"coef[{row}]" if row in taken else row for row in coefficients.rows)
    return Site(coefficients.name, coefficients.coords, rows, coefficients.kind, MEAN), *sites


def choose_response_name(resolved: Resolved, encoder: Encoder) -> str:
    """Return the response's label if that can name a variable, and otherwise "response"."""
    taken = {name for site in list_sites(resolved, encoder) for name in (site.name, *site.coords)}
    label = encoder.response.label
    is_valid = label.isidentifier() and label not in {"chain", "draw", "row", "X", *taken}
    return label if is_valid else "response"


def list_mixture_columns(resolved: Resolved) -> list[int]:
    """Return the coefficients under a mixture prior, in the order of their component indicators.

    They are indices in `Encoder.mean_labels`.
    """
    return [column for column, _ in list_mixture_priors(resolved)]


def list_mixture_priors(resolved: Resolved) -> list[tuple[int, Any]]:
    """Return each of `list_mixture_columns` with its mixture prior."""
    return [
        (number * priors.size + column, mixture)  # only the predictors of the model's formula have mixtures
        for number, priors in enumerate(resolved.predictors.values())
        for block in priors.blocks
        if (mixture := block.prior.to_mixture())
        for column in block.columns
    ]


def _iterate_likelihood_sites(resolved: Resolved, encoder: Encoder) -> Iterator[Site]:
    yield from resolved.likelihood.list_derived_sites()
    for parameter, (field_name, _) in resolved.likelihood.map_fields().items():
        if labels := resolved.likelihood.list_vector_labels().get(field_name):
            yield Site(field_name, {f"{field_name}_of": labels})
        elif field_name in resolved.predictors:
            yield from _iterate_dense_term_sites(resolved, encoder, field_name)
        elif isinstance(getattr(resolved.likelihood, field_name), PositivePrior):
            yield from (Site(name, rows=(name,)) for name in dict.fromkeys((parameter, field_name)))
    noise = resolved.model.effective_noise
    for name in noise.list_learned_parameters() if noise else ():
        yield Site(name, {}, (name,), "correlation")


def _iterate_dense_term_sites(resolved: Resolved, encoder: Encoder, predictor: str) -> Iterator[Site]:
    """Yield the site of a predictor's coefficients, and then those of their priors' hyperparameters."""
    names = encoder.predictors[predictor].names
    coords, rows = {format_name(predictor, "coefficient"): names}, encoder.predictors[predictor].labels
    yield Site(format_coefficient_site(predictor), coords, rows, "coefficient", predictor)
    smooths = {block.name: smooth for _, smooth, block in resolved.list_smooths(encoder)}
    for block in resolved.predictors[predictor].blocks:
        for key, labels in block.prior.list_hyperparameters(
            tuple(names[index] for index in block.columns)
        ).items():
            name, row = block.format_site(key), block.prior.format_hyperparameter(key, block.label)
            if smooth := smooths.get(block.name):
                row = encoder.predictors[predictor].format_label(smooth.format_row(key))
            kind: SiteKind = "scale" if "scale" in key else "other"
            coords = {f"{name}_of": labels} if labels else {}
            yield Site(name, coords, tuple(f"{row}[{label}]" for label in labels) or (row,), kind, predictor)


def _iterate_group_sites(term: GroupTerm, group: GroupPrior) -> Iterator[Site]:
    def format_rows(statistic: str, labels: tuple[str, ...]) -> tuple[str, ...]:
        rows = (f"{statistic}({label} | {term.factor})" for label in labels)
        return tuple(map(term.format_label, rows))

    pairs = zip(term.columns, group.sds, strict=True)
    if learned := tuple(column for column, sd in pairs if not isinstance(sd, float)):
        coords = {f"{group.name}_sd_term": learned}
        yield Site(group.sd_site, coords, format_rows("sd", learned), "scale", term.predictor)
    if group.lkj_shape:
        labels = tuple(map(", ".join, combinations(term.columns, 2)))
        coords = {f"{group.name}_pair": labels}
        yield Site(group.correlation_site, coords, format_rows("cor", labels), "correlation", term.predictor)
    coords = {f"{group.name}_level": term.levels, f"{group.name}_term": term.columns}
    yield Site(group.effect_site, coords, (), "effect", term.predictor)


def compute_linear_predictor(
    resolved: Resolved, values: Values, design: Design, name: str = MEAN
) -> np.ndarray:
    """Return the linear predictor `name`, (draws..., rows).

    Group effects count where `design` has group terms, and must cover their new levels.
    """
    effects = (values[group.effect_site] for group in resolved.predictors[name].groups)
    return evaluate_predictor(design.predictors[name], values[format_coefficient_site(name)], effects)


def build_likelihood_arguments(resolved: Resolved, values: Values, design: Design) -> dict[str, Any]:
    """Return the keywords for the likelihood's methods, which broadcast against the linear predictor.

    A noise structure is not applied to them.
    """
    fields = resolved.likelihood.list_settings().keys() & values.keys()
    scalars = {name: values[name][..., None] for name in fields}
    names = (name for name in resolved.predictors if name != MEAN)
    linear_predictors = {name: compute_linear_predictor(resolved, values, design, name) for name in names}
    return resolved.likelihood.build_arguments(scalars, design.columns, linear_predictors)


def build_noise_arguments(resolved: Resolved, values: Values) -> dict[str, np.ndarray]:
    """Return the keywords for the noise structure's methods."""
    noise = resolved.model.effective_noise
    return {name: values[name][..., None] for name in (noise.list_learned_parameters() if noise else ())}


def collect_group_sds(group: GroupPrior, values: Values) -> np.ndarray:
    """Return each sd of a group term, fixed or learned, as (draws..., varying columns)."""
    fixed = np.array([sd if isinstance(sd, float) else np.nan for sd in group.sds])
    sds = np.broadcast_to(fixed, (*values["coef"].shape[:-1], len(fixed))).copy()
    if np.isnan(fixed).any():
        sds[..., np.isnan(fixed)] = values[group.sd_site]
    return sds


def compute_group_cholesky(group: GroupPrior, values: Values) -> np.ndarray:
    """Return the Cholesky factor of the covariance of one group's effects, (draws..., columns, columns)."""
    sds = collect_group_sds(group, values)
    size = sds.shape[-1]
    correlation = np.broadcast_to(np.eye(size), (*sds.shape, size)).copy()
    if group.lkj_shape:
        first, second = np.triu_indices(size, 1)
        correlation[..., first, second] = correlation[..., second, first] = values[group.correlation_site]
    return sds[..., None] * np.linalg.cholesky(correlation + _JITTER * np.eye(size))


def shift_group_intercepts(
    resolved: Resolved, values: Mapping[str, Any], to_zero: bool, overwrite: bool = False
) -> dict[str, Any]:
    """Return `values` with the groups' intercepts moved between the `centre` of their priors and zero.

    It takes NumPy arrays and PyTensor variables alike. With `overwrite`, the effects are changed in place.
    """
    shifted = dict(values)
    for group in resolved.groups:
        if group.centre:
            names, effects = (group.sd_site, group.correlation_site), values[group.effect_site]
            shift = np.array(group.centre) * (-1 if to_zero else 1)
            shifted.update(zip(names, _shift_term(shift, *(values[name] for name in names)), strict=True))
            if overwrite:
                for chain, column in product(effects, range(1, len(shift))):
                    chain[..., 0] += float(shift[column]) * chain[..., column]
            else:
                moved = (effects * shift).sum(axis=-1, keepdims=True) * np.eye(len(shift))[0]
                shifted[group.effect_site] = effects + moved
    return shifted


def _shift_term(shift: np.ndarray, sds: Any, correlations: Any) -> tuple[Any, Any]:
    """Return a term's sds and correlations after `shift @ effects` is added to its intercepts."""
    identity, (first, second) = np.eye(len(shift)), np.triu_indices(len(shift), 1)
    loadings = sds * (identity[0] + shift)
    # The new intercept's covariance with each standardised old effect.
    covariances = loadings + (correlations * loadings[..., second]) @ identity[first]
    covariances = covariances + (correlations * loadings[..., first]) @ identity[second]
    sd = abs((covariances * loadings).sum(axis=-1, keepdims=True)) ** 0.5
    return (
        sd * identity[0] + sds * (1 - identity[0]),
        covariances[..., second] / sd * (first == 0) + correlations * (first > 0),
    )
