"""Weighted draws that cover the tails of the group sds.

The density of an outlying unseen group comes mostly from large sds, which a sampler seldom visits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesreg.analysis.posterior import Posterior, create_rng, replace_draws, resolve_seed
from bayesreg.analysis.sensitivity import compute_log_prior
from bayesreg.draws import compute_group_cholesky
from bayesreg.resolve import GroupPrior
from bayesreg.sites import Values, format_coefficient_site

_MAX_STEPS = 12  # from a draw, each of one posterior sd of the log sds
_TEMPERING = 0.1  # the power of the posterior in proportion to which a copy is chosen


@dataclass(frozen=True)
class _Term:
    """A group term with unseen levels and learned sds."""

    prior: GroupPrior
    seen: np.ndarray  # (levels,)
    site: str  # of its predictor's coefficients
    is_shared: np.ndarray  # (varying columns, coefficients): whether they are one column, under a fixed prior
    means: np.ndarray  # (draws, varying columns): of the seen effects in the shared columns; else 0


def add_rescaled_draws(posterior: Posterior, weights: np.ndarray) -> tuple[Posterior, np.ndarray]:
    """Return the draws and a copy with rescaled group sds, and log weights that give the posterior.

    `posterior` is given its rows under `weights`. The learned sds of the terms with unseen levels are
    multiplied by one factor. So is the mean of the seen effects in each column that has a coefficient, which
    takes up the change, so that the likelihood is constant. Each draw lies on a lattice of such factors, on
    which the posterior p is normalised. Its copy is drawn from q, which is p tempered, and each of the two
    has the weight p / (p + q): the balance heuristic of multiple importance sampling.
    """
    values, draw_count = posterior.pooled, posterior.n_draws
    if not (terms := _list_terms(posterior, weights)):
        return posterior, np.full(draw_count, -np.log(draw_count))
    step = min(np.log(values[term.prior.sd_site]).mean(axis=1).std() for term in terms)
    log_factors = step * np.arange(-_MAX_STEPS, _MAX_STEPS + 1)
    log_p = log_softmax(_compute_log_densities(posterior, terms, log_factors), axis=0)
    log_q = log_softmax(_TEMPERING * log_p, axis=0)
    rng = create_rng(resolve_seed(posterior, None), "group scales")
    chosen = np.argmax(log_q + rng.gumbel(size=log_q.shape), axis=0)
    factors = np.exp(log_factors[chosen])[:, None]
    proposed = _rescale_sites(values, terms, factors)
    for term in terms:
        effects = values[term.prior.effect_site]
        seen = effects + ((factors - 1) * term.means)[:, None]
        proposed[term.prior.effect_site] = np.where(term.seen[:, None], seen, effects * factors[:, None])
    doubled = {name: np.concatenate([array, proposed[name]]) for name, array in values.items()}
    log_shares = log_p - np.logaddexp(log_p, log_q)
    log_weights = np.r_[log_shares[_MAX_STEPS], log_shares[chosen, np.arange(draw_count)]]
    return replace_draws(posterior, doubled), log_weights - logsumexp(log_weights)


def _list_terms(posterior: Posterior, weights: np.ndarray) -> list[_Term]:
    resolved, design, terms = posterior.resolved, posterior.design, []
    for prior, term, rows in zip(resolved.groups, design.encoder.groups, design.groups, strict=True):
        seen = np.bincount(rows.index, weights, minlength=len(term.levels)) > 0
        if seen.all() or any(isinstance(sd, float) for sd in prior.sds):
            continue
        names = np.array(design.encoder.predictors[term.predictor].names, dtype=object)
        is_shared = np.equal.outer(np.array(term.columns, dtype=object), names)
        for block in resolved.predictors[term.predictor].blocks:
            is_shared[:, list(block.columns)] &= not block.prior.list_hyperparameters(("",))
        means = posterior.pooled[prior.effect_site][:, seen].mean(axis=1) * is_shared.any(axis=1)
        terms.append(_Term(prior, seen, format_coefficient_site(term.predictor), is_shared, means))
    return terms


def _rescale_sites(values: Values, terms: list[_Term], factors: np.ndarray | float) -> dict[str, np.ndarray]:
    """Return `values` with the sds and coefficients, but not the effects, moved by `factors` (draws, 1)."""
    moved = dict(values)
    for term in terms:
        moved[term.prior.sd_site] = values[term.prior.sd_site] * factors
        moved[term.site] = moved[term.site] - (factors - 1) * term.means @ term.is_shared
    return moved


def _compute_log_densities(posterior: Posterior, terms: list[_Term], log_factors: np.ndarray) -> np.ndarray:
    """Return (factors, draws): the log posterior times the Jacobian, up to a constant for each draw."""
    values, log_factor = posterior.pooled, log_factors[:, None]
    effects = {group.effect_site: values[group.effect_site][:, :0] for group in posterior.resolved.groups}
    moved = [_rescale_sites({**values, **effects}, terms, factor) for factor in np.exp(log_factors)]
    stacked = {name: np.concatenate([sites[name] for sites in moved]) for name in values}
    total = compute_log_prior(replace_draws(posterior, stacked)).reshape(len(moved), -1)
    for term in terms:
        # Whitened, the seen effects are deviations / factor + means.
        cholesky, means = compute_group_cholesky(term.prior, values), term.means[:, :, None]
        deviations = np.linalg.solve(cholesky, values[term.prior.effect_site][:, term.seen].mT - means)
        products = (deviations * np.linalg.solve(cholesky, means)).sum(axis=(1, 2))
        total -= np.square(deviations).sum(axis=(1, 2)) * np.exp(-2 * log_factor) / 2
        total -= products * np.exp(-log_factor)
        total += (term.is_shared.sum() - len(term.prior.sds) * (term.seen.sum() - 1)) * log_factor
    return total
