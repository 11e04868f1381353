"""Checks that a user's distribution has the symmetries that its base class relies on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import CoefficientPrior, LocationScale
from bayesreg.resolve.resolved import Resolved

# Standardised values (1, values, 1), and locations and scales (cases, 1, 1) that reach past any bound.
_VALUES = np.array([-2.3, -0.4, 0.7, 3.1])[None, :, None]
_LOCATIONS = np.array([0.0, 0.0, 1.5, -1e7, 1e7])[:, None, None]
_SCALES = np.array([1.0, 0.01, 2.0, 1e3, 1e3])[:, None, None]


def check_custom_classes(resolved: Resolved) -> None:
    """Refuse an `Additive` likelihood or a `LocationScale` prior that is not a location-scale family."""
    likelihood = resolved.likelihood
    if likelihood.additive and not likelihood.is_built_in() and not _is_additive(likelihood):
        raise InputError(
            f"{type(likelihood).__name__} subclasses Additive, but its distribution is not `mu` plus noise "
            "that is independent of `mu` and proportional to `noise_scale`. Subclass Likelihood instead."
        )
    for prior in _iterate_custom_located_priors(resolved):
        distribution = prior.located(_LOCATIONS, _SCALES)
        if type(prior).distribution is not LocationScale.distribution or not _is_equivariant(
            distribution, _SCALES
        ):
            raise InputError(
                f"{type(prior).__name__} subclasses LocationScale, but its distribution is not `mu` plus the "
                "scale times a draw from one distribution on all real numbers. Subclass CoefficientPrior."
            )


def _iterate_custom_located_priors(resolved: Resolved) -> Iterator[LocationScale]:
    """Yield the user-defined priors whose graph is built from `located`."""
    for block in resolved.blocks:
        for prior in block.list_components().values():
            uses_located = block.prior.to_mixture() or type(prior).build is not CoefficientPrior.build
            if isinstance(prior, LocationScale) and not prior.is_built_in() and uses_located:
                yield prior


def _is_additive(likelihood: Likelihood) -> bool:
    values = {field: likelihood.suggest_value(field, 1.0) for field in likelihood.list_settings()}
    arguments = likelihood.build_arguments(values)
    scales = _SCALES if likelihood.noise_scale else np.ones_like(_SCALES)
    if likelihood.noise_scale:
        arguments = likelihood.rescale_noise(arguments, scales)
    tensors = {name: pt.as_tensor(value) for name, value in arguments.items()}
    distribution = likelihood.distribution(pt.as_tensor(_LOCATIONS), **tensors)
    return _is_equivariant(distribution, scales, may_be_bounded=True)


def _is_equivariant(distribution: Any, scales: np.ndarray, may_be_bounded: bool = False) -> bool:
    """Return whether `_VALUES` have one standardised density at all `_LOCATIONS` and `scales`."""
    with np.errstate(all="ignore"):
        densities = pm.logp(distribution, _LOCATIONS + scales * _VALUES).eval(mode="FAST_COMPILE")
    standardised = densities + np.log(scales)
    has_support = may_be_bounded or np.isfinite(densities).all()
    return bool(has_support and np.allclose(standardised, standardised[0], atol=1e-6))
