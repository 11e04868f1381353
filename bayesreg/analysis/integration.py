"""Integrating group effects out of a row's density, along the lines of `effect_lines`.

The cavity distribution is that of the effects along a line, given all other parameters and the rows that
remain. The tilted distribution is the cavity times the target row's likelihood.
"""

from dataclasses import dataclass

import numpy as np

from bayesreg.analysis.effect_lines import Lines
from bayesreg.analysis.response import Responses
from bayesreg.sites import MEAN

_NODES_PER_PROPOSAL = 4
_IRLS_ITERATION_COUNT = 4
_NEWTON_ITERATION_COUNT = 10  # for a predictor other than the mean's, whose steps are limited
_MEAN_MARGIN = 1e-150  # a mean nearer to 0, or beyond the reciprocal, may overflow in a density


@dataclass(frozen=True, eq=False)
class Integral:
    """The target rows under their cavity distributions. Each array is (draws, lines)."""

    responses: Responses  # at effects drawn from the cavity
    log_density: np.ndarray  # of the observed response
    log_ratios: np.ndarray  # the importance ratios that remove the target from the posterior


def integrate_gaussian(
    lines: Lines,
    pairs: Responses,
    slopes: np.ndarray,
    score_factors: np.ndarray,
    removed: np.ndarray,
    rng: np.random.Generator,
) -> Integral:
    """Integrate in closed form, where each pair's mean is linear along its line and its noise is Normal.

    Args:
        lines: The lines.
        pairs: The responses of the lines' pairs.
        slopes: The derivative of each pair's conditional mean.
        score_factors: The factor on each pair's residual / variance in the remaining rows' score.
        removed: The weight that each target loses.
        rng: The source of the cavity draws.
    """
    residuals = pairs.rows.y - pairs.mu
    variance = np.broadcast_to(pairs.noise_scale() ** 2, residuals.shape)
    factors = score_factors / variance
    precision = 1 + lines.sum_pairs(factors * slopes)
    mean = (lines.sum_pairs(factors * residuals) - lines.position) / precision

    slope, variance = slopes[:, lines.starts], variance[:, lines.starts]
    z_squared = (residuals[:, lines.starts] - slope * mean) ** 2 / variance
    variance_ratio, log_normaliser = slope**2 / precision / variance, np.log(2 * np.pi * variance)

    def compute_log_moment(power: np.ndarray | float) -> np.ndarray:
        """Return the log of the cavity's expectation of the target's likelihood to `power`."""
        inflation = 1 + power * variance_ratio
        return -(power * (log_normaliser + z_squared / inflation) + np.log(inflation)) / 2

    shift = slope * (mean + rng.standard_normal(mean.shape[::-1]).T / np.sqrt(precision))
    drawn = pairs.take_rows(lines.starts).add_shifts({MEAN: shift})
    return Integral(drawn, compute_log_moment(1.0), -compute_log_moment(removed))


def integrate_by_sampling(
    lines: Lines, pairs: Responses, weights: np.ndarray, removed: np.ndarray, rng: np.random.Generator
) -> Integral:
    """Integrate under any likelihood, by conditional importance sampling (Andrieu et al. 2010).

    The drawn effects are one of the nodes. That makes the averages over draws consistent for any number of
    nodes, so a poor proposal shows as Monte Carlo error and a high Pareto k, and adds no bias.
    `weights` are those of the pairs once each target has lost `removed`.
    """
    name, slopes = lines.predictor, lines.compute_slopes(lines.pair_rows, lines.pair_lines)
    tilted_weights = weights.copy()
    tilted_weights[lines.starts] += 1
    with np.errstate(all="ignore"):
        proposals = [_fit_proposal(lines, pairs, slopes, choice) for choice in (weights, tilted_weights)]
        nodes, log_proposal = _draw_nodes(proposals, rng)
        log_cavity = -((lines.position + nodes) ** 2) / 2 - log_proposal
        log_target = np.empty_like(nodes)
        for k, node in enumerate(nodes):
            log_likelihood = _compute_log_likelihood(pairs, name, slopes * node[:, lines.pair_lines])
            log_cavity[k] += lines.sum_pairs(np.where(weights > 0, weights * log_likelihood, 0))
            log_target[k] = log_likelihood[:, lines.starts]
        # The posterior has no mass where a fitted row's mean is outside the likelihood's range.
        log_cavity[np.isneginf(log_target) & (removed > 0)] = -np.inf
        log_cavity -= sum_log_values(log_cavity)
        log_density = sum_log_values(log_cavity + log_target)
        log_ratios = -sum_log_values(log_cavity + np.where(removed > 0, removed * log_target, 0))
        selected = (np.exp(log_cavity).cumsum(axis=0)[:-1] < rng.uniform(size=nodes.shape[1:])).sum(axis=0)
        shift = slopes[:, lines.starts] * np.take_along_axis(nodes, selected[None], axis=0)[0]
        return Integral(pairs.take_rows(lines.starts).add_shifts({name: shift}), log_density, log_ratios)


def sum_log_values(log_values: np.ndarray) -> np.ndarray:
    """Return log(sum(exp(`log_values`))) along axis 0. SciPy's `logsumexp` takes several times as long."""
    peak = np.nan_to_num(log_values.max(axis=0), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - peak).sum(axis=0)) + peak


def _compute_log_likelihood(drawn: Responses, name: str, shift: np.ndarray) -> np.ndarray:
    """Return the log likelihood with `shift` in the predictor `name`; -inf where that leaves its range."""
    responses = drawn.add_shifts({name: shift})
    log_likelihood, eta = responses.compute_loglik(), responses.predictors[name]
    if np.isneginf(log_likelihood).all():  # PyMC's parameter checks fail the whole array for one entry
        support, link, mu = drawn.likelihood.support, drawn.likelihood.get_link(name), responses.mu
        low, high = max(support.low, -1 / _MEAN_MARGIN), min(support.high, 1 / _MEAN_MARGIN)
        valid = (mu > low + _MEAN_MARGIN) & (mu < high)
        valid &= name == MEAN or np.isfinite(link.forward(link.inverse(2 * eta)))  # far from saturation
        fallback = _compute_initial_predictor(drawn) if name == MEAN else drawn.predictors[name]
        responses = responses.replace_predictor(name, np.where(valid, eta, fallback))
        log_likelihood = np.where(valid, responses.compute_loglik(), -np.inf)
    return np.where(np.isnan(log_likelihood), -np.inf, log_likelihood)


def _compute_initial_predictor(responses: Responses) -> np.ndarray:
    """Return the mean's linear predictor that suits each row's response and is in the link's domain."""
    likelihood, rows = responses.likelihood, responses.rows
    return likelihood.link_function.forward(likelihood.initialize_mu(np.asarray(rows.y), rows.columns))


def _fit_proposal(
    lines: Lines, pairs: Responses, slopes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of a Laplace approximation along each line, relative to the drawn effects.

    A proposal must not depend on the drawn position on the line. IRLS therefore starts from the responses for
    the mean's effects, and from the prior's mean for those of another predictor.
    """
    name, drawn, factors = lines.predictor, pairs.predictors[lines.predictor], weights * slopes
    mean, precision = -lines.position, np.ones_like(lines.position)
    eta = _compute_initial_predictor(pairs) if name == MEAN else drawn + slopes * mean[:, lines.pair_lines]
    for _ in range(weights.any() * (_IRLS_ITERATION_COUNT if name == MEAN else _NEWTON_ITERATION_COUNT)):
        information, score = pairs.replace_predictor(name, eta).compute_irls_terms(name, pairs.rows.y)
        curvature = np.where(weights > 0, factors * slopes * information, 0)
        gradient = np.where(weights > 0, factors * (information * (eta - drawn) + score), 0)
        next_precision = 1 + lines.sum_pairs(curvature)
        next_mean = (lines.sum_pairs(gradient) - lines.position) / next_precision
        valid = np.isfinite(next_mean + next_precision) & (next_precision > 0)
        mean, precision = np.where(valid, next_mean, mean), np.where(valid, next_precision, precision)
        eta = drawn + slopes * mean[:, lines.pair_lines]
    return mean, 1 / np.sqrt(precision)


def _draw_nodes(
    proposals: list[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes (nodes, draws, lines) from two Student-t(2) proposals, and the mixture's log density."""

    def compute_densities(points: np.ndarray | float) -> list[np.ndarray]:
        bases = [(2 + ((points - mean) / sd) ** 2, sd) for mean, sd in proposals]
        return [1 / (sd * base * np.sqrt(base)) for base, sd in bases]

    shape = proposals[0][0].shape
    levels = rng.uniform(np.finfo(float).eps, 1, (2, _NODES_PER_PROPOSAL, *shape))
    quantiles = (2 * levels - 1) / np.sqrt(2 * levels * (1 - levels))
    nodes = np.array([mean + sd * unit for (mean, sd), unit in zip(proposals, quantiles, strict=True)])
    # The drawn effects, at 0, replace a node of one proposal, chosen in proportion to its density there.
    first, second = compute_densities(0.0)
    in_first = rng.uniform(size=shape) * (first + second) < first
    nodes[0, 0, in_first], nodes[1, 0, ~in_first] = 0, 0
    nodes = nodes.reshape(-1, *shape)
    return nodes, np.log(np.add(*compute_densities(nodes)))
