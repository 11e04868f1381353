"""Groups of labelled arrays, from which a `DataTree` or a NetCDF file is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesreg.analysis.posterior import BoundModel, Posterior
from bayesreg.draws import choose_response_name
from bayesreg.sites import Site, Values

if TYPE_CHECKING:
    import xarray as xr

SAMPLE = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class ArrayGroup:
    """One group of a `DataTree`: (dimensions, array) by variable name, and the labels of each dimension."""

    arrays: Mapping[str, tuple[tuple[str, ...], np.ndarray]]
    coords: Mapping[str, np.ndarray | Sequence[str]]


def build_basic_groups(posterior: Posterior) -> dict[str, ArrayGroup]:
    """Return `posterior`, `sample_stats` (if the draws came from a sampler) and `observed_data`."""
    groups = {"posterior": build_parameter_group(posterior)}
    if posterior.draws.stats:
        groups["sample_stats"] = build_draws_group(posterior.draws.stats)
    return groups | {"observed_data": build_observed_group(posterior)}


def build_draws_group(values: Values, variables: Sequence[Site] = ()) -> ArrayGroup:
    """Return the draws (chain, draw, ...) of `variables`. By default, each of `values` is a scalar."""
    variables = variables or [Site(name) for name in values]
    arrays = {item.name: ((*SAMPLE, *item.coords), values[item.name]) for item in variables}
    coords = {dimension: labels for item in variables for dimension, labels in item.coords.items()}
    return ArrayGroup(arrays, {**_build_sample_coords(values[variables[0].name]), **coords})


def build_observed_group(model: BoundModel) -> ArrayGroup:
    """Return the response in the training rows."""
    design = model.design
    assert design.y is not None
    name = choose_response_name(model.resolved, design.encoder)
    return ArrayGroup({name: (("row",), design.y)}, {"row": design.positions})


def build_parameter_group(posterior: Posterior) -> ArrayGroup:
    """Return the draws (chain, draw, ...) of the model's parameters."""
    return build_draws_group(posterior.draws.values, posterior.variables)


def build_response_group(model: BoundModel, values: np.ndarray) -> ArrayGroup:
    """Return `values` (chain, draw, row) for the training rows, under the response's name."""
    name, rows = choose_response_name(model.resolved, model.design.encoder), model.design.positions
    return ArrayGroup({name: ((*SAMPLE, "row"), values)}, _build_sample_coords(values) | {"row": rows})


def build_scalar_group(name: str, values: np.ndarray) -> ArrayGroup:
    """Return the draws (chain, draw) of one scalar."""
    return build_draws_group({name: values})


def build_data_tree(groups: Mapping[str, ArrayGroup]) -> xr.DataTree:
    """Return a `DataTree` with one child per group."""
    import xarray as xr

    tree = xr.DataTree()
    for name, group in groups.items():
        tree[name] = xr.Dataset(group.arrays, {key: np.asarray(item) for key, item in group.coords.items()})
    return tree


def label_draws(name: str, values: np.ndarray, index: pd.Index, **trailing: Sequence[str]) -> xr.DataArray:
    """Return `values` (chain, draw, row) as a `DataArray` whose rows are labelled by `index`.

    `trailing` has the labels of any further axes.
    """
    import xarray as xr

    coords = _build_sample_coords(values) | {"row": index.to_flat_index().to_numpy()}
    coords |= {dimension: np.array(labels) for dimension, labels in trailing.items()}
    return xr.DataArray(values, coords, tuple(coords), name)


def _build_sample_coords(values: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.arange(size) for name, size in zip(SAMPLE, values.shape, strict=False)}
