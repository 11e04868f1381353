"""Each row's density and random draws on arrays, derived from the likelihood's PyMC distribution."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.design.encoder import Design
from bayesreg.draws import build_likelihood_arguments, build_noise_arguments, compute_linear_predictor
from bayesreg.errors import InputError
from bayesreg.graph.evaluate import build_numpy_function, build_random_function
from bayesreg.graph.fingerprint import hash_graph
from bayesreg.graph.numbers import uses_custom_classes
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved
from bayesreg.sites import Values

Pattern = tuple[bool, ...]  # which axes of an array have length 1
_EDGE = 1e-15  # a mean any closer to the end of a bounded range may round to it
_LOG_LARGEST_COUNT = 30.0  # NumPy's counts are 64-bit integers, which a wide prior's means can overflow


def compute_log_likelihood(
    likelihood: Likelihood, y: Any, linear_predictor: np.ndarray, arguments: Mapping[str, Any]
) -> np.ndarray:
    """Return the log likelihood of each `y` at `linear_predictor`. All the arrays broadcast."""
    if isinstance(likelihood, CategoryLikelihood):
        return likelihood.compute_logp(np.asarray(y), linear_predictor, **arguments)
    arrays = [np.asarray(value, dtype=float) for value in (y, linear_predictor, *arguments.values())]
    # PyTensor would add missing axes between a link and its logarithm, which hides the stable form.
    arrays[1] = np.broadcast_to(arrays[1], np.broadcast_shapes(*(array.shape for array in arrays)))
    return _get_function(_build_density_function, likelihood, tuple(arguments), arrays)(*arrays)


def draw_response(
    likelihood: Likelihood,
    linear_predictor: np.ndarray,
    arguments: Mapping[str, Any],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a response for each entry of `linear_predictor` and the arguments, broadcast together."""
    if isinstance(likelihood, CategoryLikelihood):
        return likelihood.draw_categories(rng, linear_predictor, **arguments)
    support, link = likelihood.support, likelihood.link_function
    if link.large_effect and not support.whole and np.isfinite(support.high):
        bounds = link.forward(np.array([support.low + _EDGE, support.high - _EDGE]))
        linear_predictor = np.clip(linear_predictor, *bounds)
    if support.whole and likelihood.link_name == "log" and np.any(linear_predictor > _LOG_LARGEST_COUNT):
        # So large a count is nearly continuous, and is proportional to its mean.
        counts = draw_response(likelihood, np.minimum(linear_predictor, _LOG_LARGEST_COUNT), arguments, rng)
        linear_predictor = np.broadcast_to(linear_predictor, counts.shape)
        large = linear_predictor > _LOG_LARGEST_COUNT
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = np.exp(linear_predictor[large] - _LOG_LARGEST_COUNT)
            counts[large] = np.nan_to_num(np.round(counts[large] * ratios))
        return counts
    arrays = [np.asarray(value, dtype=float) for value in (linear_predictor, *arguments.values())]
    try:
        return _get_function(_build_draw_function, likelihood, tuple(arguments), arrays)(rng, *arrays)[0]
    except ValueError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"A mean is outside what {likelihood.kind} can draw from ({reason}). Use narrower priors, or "
            "a link that keeps the mean in range."
        ) from error


def simulate_response(
    resolved: Resolved, values: Values, design: Design, rng: np.random.Generator
) -> np.ndarray:
    """Return a new data set for each draw of the parameters, (draws..., rows), with its noise structure."""
    likelihood, noise = resolved.likelihood, resolved.model.effective_noise
    linear_predictor = compute_linear_predictor(resolved, values, design)
    arguments = build_likelihood_arguments(resolved, values, design)
    drawn = draw_response(likelihood, linear_predictor, arguments, rng)
    if noise is None:
        return drawn
    mu, scale = likelihood.link_function.inverse(linear_predictor), likelihood.compute_noise_scale(arguments)
    return mu + scale * noise.apply_cholesky(
        (drawn - mu) / scale, noise.prepare_arrays(design), **build_noise_arguments(resolved, values)
    )


def _build_distribution(
    likelihood: Likelihood, names: tuple[str, ...], patterns: tuple[Pattern, ...]
) -> tuple[Any, Tensor]:
    shapes = (tuple(1 if single else None for single in axes) for axes in patterns)
    inputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
    linear_predictor, *arguments = inputs[len(inputs) - len(names) - 1 :]
    mu = likelihood.link_function.invert(linear_predictor)
    return inputs, likelihood.distribution(mu, **dict(zip(names, arguments, strict=True)))


def _get_function(build: Any, likelihood: Likelihood, names: tuple[str, ...], arrays: list[Any]) -> Any:
    """Return `build`'s result for arrays that broadcast as `arrays` do, from a cache."""
    patterns = tuple(tuple(length == 1 for length in array.shape) for array in arrays)
    return _look_up_function(id(likelihood), build, likelihood, names, patterns)


@lru_cache(maxsize=256)
def _look_up_function(identity: int, build: Any, likelihood: Likelihood, *signature: Any) -> Any:
    """Each fit has its own instance of the likelihood. A user's class may change between two of them."""
    # The priors differ between fits, and are not used here.
    likelihood, fingerprint = likelihood.model_copy(update=dict.fromkeys(likelihood.list_settings())), ""
    if uses_custom_classes(likelihood):
        inputs, distribution = _build_distribution(likelihood, *signature)
        fingerprint = hash_graph([distribution, pm.logp(distribution, inputs[0].astype(distribution.dtype))])
    return _build_once(build, fingerprint, likelihood, *signature)


@lru_cache(maxsize=256)
def _build_once(build: Any, fingerprint: str, *arguments: Any) -> Any:
    return build(*arguments)


def _build_density_function(
    likelihood: Likelihood, names: tuple[str, ...], patterns: tuple[Pattern, ...]
) -> Any:
    inputs, distribution = _build_distribution(likelihood, names, patterns)
    return build_numpy_function(inputs, pm.logp(distribution, inputs[0].astype(distribution.dtype)))


def _build_draw_function(
    likelihood: Likelihood, names: tuple[str, ...], patterns: tuple[Pattern, ...]
) -> Any:
    inputs, distribution = _build_distribution(likelihood, names, patterns)
    return build_random_function(inputs, [distribution.astype("float64")])
