"""Validation of another sampler's draws against the sites of a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.analysis.trees import SAMPLE
from bayesreg.errors import InputError, join_names
from bayesreg.sites import Site

if TYPE_CHECKING:
    import xarray as xr

_MIN_DRAWS = 4  # in a chain, for its effective sample size


def read_draws(tree: Any, sites: Sequence[Site]) -> dict[str, np.ndarray]:
    """Return each site's array (chain, draw, ...) from the group `posterior` of `tree`.

    Mixture indicators are optional, and variables that are not sites are ignored.
    """
    import xarray as xr

    if not isinstance(tree, xr.DataTree):
        raise InputError(
            f"`draws` must be a DataTree, such as `pm.sample` returns, not {type(tree).__name__}."
        )
    if "posterior" not in tree.children:
        raise InputError("`draws` has no group 'posterior'.")
    posterior = tree["posterior"].data_vars
    if missing := [site.name for site in sites if site.name not in posterior and site.kind != "indicator"]:
        raise InputError(
            f"`draws.posterior` lacks {join_names(missing)}. It needs the variables of `fit.idata`, "
            "which the graph from `build` has too."
        )
    return {site.name: _read_site(posterior[site.name], site) for site in sites if site.name in posterior}


def _read_site(array: xr.DataArray, site: Site) -> np.ndarray:
    subject = f"`draws.posterior[{site.name!r}]`"
    if not set(SAMPLE) <= set(array.dims):
        raise InputError(f"{subject} needs the dimensions 'chain' and 'draw', but has {array.dims}.")
    is_named = set(array.dims) == {*SAMPLE, *site.coords}
    array = array.transpose(*SAMPLE, *(site.coords if is_named else [...]))
    if array.shape[2:] != site.shape:
        raise InputError(f"Each draw of {subject} must have the shape {site.shape}, not {array.shape[2:]}.")
    if not array.shape[0] or array.shape[1] < _MIN_DRAWS:
        raise InputError(
            f"{subject} needs a chain of {_MIN_DRAWS} draws or more; its shape is {array.shape}."
        )
    for dimension, expected in zip(array.dims[2:], site.coords.values(), strict=True):
        labels = array[dimension].to_numpy().astype(str).tolist()
        if sorted(labels) == sorted(expected):
            indices = {label: index for index, label in enumerate(labels)}
            array = array.isel({dimension: [indices[label] for label in expected]})
        elif labels != list(map(str, range(len(labels)))):  # without labels, the order is the model's
            raise InputError(
                f"{subject} has the labels {join_names(labels)} along {dimension!r}, but the model has "
                f"{join_names(expected)}."
            )
    values = array.to_numpy()
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"{subject} has values that are not finite numbers.")
    return values if site.kind == "indicator" else values.astype(float)
