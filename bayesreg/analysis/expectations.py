"""Expectations over a likelihood's distribution by quadrature, for each draw and row."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayesreg.analysis.response import Responses

type Elementwise = Callable[[np.ndarray], np.ndarray]
type Node = tuple[np.ndarray, np.ndarray]  # a value of the response, and its unnormalised log weight

_HERMITE_NODES, _HERMITE_WEIGHTS = hermegauss(24)

# A double-exponential rule on each side of 0. It allows a kink at 0 and tails that follow a power law.
_STEP = 0.2
_GRID = np.arange(-3.2, 5.5, _STEP)
_NODES = np.concatenate([-np.exp(np.sinh(_GRID))[::-1], np.exp(np.sinh(_GRID))])
_LOG_WEIGHTS = np.log(_STEP * np.abs(_NODES) * np.cosh(np.concatenate([_GRID[::-1], _GRID])))

_COUNT_NODES = np.arange(-48, 97)
_COUNT_NODES_PER_SD = 4


def compute_expectation(responses: Responses, function: Elementwise) -> np.ndarray:
    """Return E[function(y)], which must exist, for each draw and row."""
    if responses.likelihood.gaussian_noise:
        scale, weights = responses.noise_scale(), _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()
        pairs = zip(_HERMITE_NODES, weights, strict=True)
        return np.asarray(sum(weight * function(responses.mu + scale * node) for node, weight in pairs))
    additive, total, mass = responses.likelihood.additive, np.zeros(()), np.zeros(())
    with np.errstate(all="ignore"):
        for value, log_weight in _generate_nodes(responses.remove_location() if additive else responses):
            if (weight := np.exp(log_weight)).any():
                term = weight * function(responses.mu + value if additive else value)
                total, mass = total + (term if weight.all() else np.where(weight > 0, term, 0)), mass + weight
    return total / mass


def compute_cumulant(responses: Responses, rate: float) -> Any:
    """Return log E[exp(rate * noise)] of an additive likelihood."""
    if responses.likelihood.gaussian_noise:
        return (rate * responses.noise_scale()) ** 2 / 2
    total = mass = np.zeros(())
    with np.errstate(all="ignore"):
        for noise, log_weight in _generate_nodes(responses.remove_location()):
            total, mass = total + np.exp(rate * noise + log_weight), mass + np.exp(log_weight)
    return np.log(total / mass)


def compute_median(responses: Responses) -> np.ndarray:
    """Return the median of the response for each draw and row."""
    if responses.likelihood.additive:
        return responses.mu
    with np.errstate(all="ignore"):
        half = sum(np.exp(log_weight) for _, log_weight in _generate_nodes(responses)) / 2
        median = previous_value = previous_cdf = mass = np.zeros(())
        for value, log_weight in _generate_nodes(responses):
            mass = mass + (weight := np.exp(log_weight))
            cdf, estimate = mass, value
            if not responses.likelihood.support.whole:
                cdf = mass - weight / 2
                estimate = value - (value - previous_value) * (cdf - half) / (cdf - previous_cdf)
            median = np.where((previous_cdf < half) & (cdf >= half), estimate, median)
            previous_value, previous_cdf = value, cdf
    return median


def _generate_nodes(responses: Responses) -> Iterator[Node]:
    """Yield the quadrature nodes, with the response's log density added to their log weights."""
    for value, log_width in _generate_grid(responses):
        log_weight = responses.compute_logp(value) + log_width
        yield value, np.where(log_weight < np.inf, log_weight, -np.inf)  # NaN or infinite at a bound


def _generate_grid(responses: Responses) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield quadrature nodes in ascending order: a value of the response, and the log of its weight."""
    likelihood, support = responses.likelihood, responses.likelihood.support
    rule = zip(_NODES, _LOG_WEIGHTS, strict=True)
    if likelihood.additive:
        scale = responses.noise_scale()
        yield from ((responses.mu + scale * node, log_weight + np.log(scale)) for node, log_weight in rule)
        return
    mean, variance = likelihood.compute_diffuse_moments(responses.mu, **responses.arguments)
    sd = np.sqrt(variance)
    if support.low in support.atoms:
        yield np.full_like(mean, support.low), 0.0
    if support.whole:
        step = np.maximum(sd // _COUNT_NODES_PER_SD, 1)
        for value in (np.round(mean) + step * node for node in _COUNT_NODES):
            yield value, np.where(np.isin(value, support.atoms), -np.inf, np.log(step))
        return
    for node, log_weight in rule:
        if support.low == -np.inf:
            value, slope = mean + sd * node, sd
        else:  # evenly spaced in the log or the logit of the response
            excess, inverse_range = mean - support.low, 1 / (support.high - support.low)
            remainder = 1 - excess * inverse_range
            scale = np.sqrt(np.log1p((sd / (excess * remainder)) ** 2))
            distance = 1 / (inverse_range + remainder / excess * np.exp(-scale * node))
            value, slope = support.low + distance, scale * distance * (1 - distance * inverse_range)
        yield value, log_weight + np.log(slope)
    if support.high in support.atoms:
        yield np.full_like(mean, support.high), 0.0
