"""Building a model's PyMC graph, sampling a graph, and predictive draws."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from bayesreg import resolve
from bayesreg.analysis import export, trees
from bayesreg.analysis.posterior import BoundModel
from bayesreg.design.encoder import Design
from bayesreg.draws import list_sites
from bayesreg.errors import InputError, join_names
from bayesreg.graph import build_pymc_model, draw_from_prior
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.resolve import Resolved
from bayesreg.results.sampled import enforce_convergence
from bayesreg.sampling import sample_regression
from bayesreg.sampling.custom_graph import list_variables, run_graph
from bayesreg.settings import Settings


@dataclass(frozen=True)
class _GraphOrigin:
    """The inputs of `build`, and the object ids of the graph's variables at that time."""

    resolved: Resolved
    design: Design
    ids: tuple[int, ...]

    def matches_graph(self, graph: pm.Model) -> bool:
        """Return whether `graph` and its design matrix are unchanged since `build`."""
        return self.ids == _list_ids(graph) and np.array_equal(graph["X"].get_value(), self.design.X)


_origins: WeakKeyDictionary[pm.Model, _GraphOrigin] = WeakKeyDictionary()


@check_keywords
def build(
    model: Model | str,
    data: Any,
    *,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
    read: Any = None,
) -> pm.Model:
    """Build the model as an ordinary PyMC graph, which `pm.sample` accepts and `with graph:` can extend.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays.
        read: Options for reading a file, as for `read_table`.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.

    Returns:
        A `pm.Model`. Its variables have the names that `Fit.idata` uses, such as `coef` and `sigma`, and the
        design matrix is `X`.

    Raises:
        InputError: The model, the data or a keyword is invalid.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> graph = br.build("foodexp ~ income", food)
        >>> graph.coords["coefficient"]
        ('Intercept', 'income')
    """
    resolved, design = resolve.prepare_model(
        coerce_model(model, **select_fields(Model, locals())), data, read, stream=False
    )
    graph = build_pymc_model(resolved, design)
    _origins[graph] = _GraphOrigin(resolved, design, _list_ids(graph))
    return graph


@check_keywords
def sample(
    graph: pm.Model,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: int | None = None,
    max_seconds: float | None = None,
    progress: bool | None = None,
    target_accept: float | None = None,
) -> xr.DataTree:
    """Sample any PyMC graph of continuous variables, with the settings and convergence checks of `fit`.

    An unmodified graph from `build` is sampled as `fit` samples it, including the jumps between modes.

    Args:
        graph: A `pm.Model`.
        draws, tune, chains, cores, seed, max_seconds, progress, target_accept: As for `fit`.

    Returns:
        A `DataTree` with `posterior`, `sample_stats` and, if the graph has them, `observed_data` and
        `constant_data`.

    Raises:
        InputError: `graph` is not a PyMC model or has discrete variables, or a setting is invalid.
        ConvergenceError: The draws fail the convergence checks. The error's `fit` holds the `DataTree`.
        SamplingError: The sampler produced no draws.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> idata = br.sample(br.build("foodexp ~ income", food), draws=1000, seed=1)
        >>> idata["posterior"]["coef"].shape
        (4, 1000, 2)
    """
    _check_graph(graph)
    settings = Settings(**select_fields(Settings, locals()))
    origin, reported = _origins.get(graph), list_variables(graph)
    if origin and origin.matches_graph(graph):
        sampled = sample_regression(
            origin.resolved, origin.design, settings, free=reported[: len(graph.free_RVs)]
        )
        reported += list_sites(origin.resolved, origin.design.encoder)
    else:
        sampled = run_graph(graph, reported, settings)
    posterior = trees.build_draws_group(sampled.draws.values, reported)
    stats = trees.build_draws_group(sampled.draws.stats)
    tree = trees.build_data_tree({"posterior": posterior, "sample_stats": stats})
    coords, dims = coords_and_dims_for_inferencedata(graph)
    for name, find_arrays in (("observed_data", find_observations), ("constant_data", find_constants)):
        if arrays := find_arrays(graph):
            tree[name] = dict_to_dataset(arrays, coords=coords, dims=dims, sample_dims=[])
    enforce_convergence(sampled.diagnostics, tree)
    return tree


@check_keywords
def sample_predictive(graph: pm.Model, idata: xr.DataTree, *, seed: int | None = None) -> xr.DataTree:
    """Draw a response for each posterior draw and row of a graph.

    Args:
        graph: A `pm.Model`.
        idata: The result of sampling `graph`.
        seed: The random seed.

    Returns:
        A copy of `idata` with the group `posterior_predictive`.

    Raises:
        InputError: `graph` is not a PyMC model, or `idata` lacks the draws of one of its free variables.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> graph = br.build("foodexp ~ income", food)
        >>> idata = br.sample_predictive(graph, br.sample(graph, draws=1000, seed=1), seed=1)
        >>> idata["posterior_predictive"]["foodexp"].shape
        (4, 1000, 235)
    """
    _check_graph(graph)
    has_draws = isinstance(idata, xr.DataTree) and "posterior" in idata.children
    sampled_names = idata["posterior"].data_vars if has_draws else ()
    if missing := [variable.name for variable in graph.free_RVs if variable.name not in sampled_names]:
        raise InputError(
            f"`idata` has no draws of {join_names(missing)}, so PyMC would take them from the prior. Pass "
            "the result of sampling this graph; for a `Fit`, use `fit.to_idata(posterior_predictive=True)`."
        )
    extended = idata.drop_nodes("posterior_predictive", errors="ignore")
    with _suppress_pymc_messages():
        pm.sample_posterior_predictive(
            extended,
            graph,
            random_seed=Settings(seed=seed).seed,
            progressbar=False,
            extend_inferencedata=True,
            compile_kwargs={"mode": "FAST_COMPILE"},  # compiling would take longer than drawing
        )
    return extended


@check_keywords
def prior_predictive(
    model: Model | str,
    data: Any,
    *,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
    draws: int = export.PRIOR_DRAWS,
    seed: int | None = None,
    read: Any = None,
) -> xr.DataTree:
    """Draw the parameters from their priors, and a response for each draw and row.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays. The response's column is needed
            only if a default prior takes its scale from it.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.
        draws: The number of draws, which form one chain.
        seed: The random seed.
        read: Options for reading a file, as for `read_table`.

    Returns:
        A `DataTree` with `prior`, `prior_predictive`, `constant_data` (the predictors, if there are any) and
        `observed_data` (if `data` has the response).

    Raises:
        InputError: A prior is improper, or the model, the data or a keyword is invalid.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> idata = br.prior_predictive("foodexp ~ income", food, draws=200, seed=1)
        >>> idata["prior_predictive"]["foodexp"].shape
        (1, 200, 235)
    """
    settings = Settings(draws=draws, seed=seed)
    resolved, design = resolve.prepare_priors(
        coerce_model(model, **select_fields(Model, locals())), data, read
    )
    rng, prepared = np.random.default_rng(settings.seed), BoundModel(resolved, design)
    pooled = draw_from_prior(resolved, design, settings.draws or export.PRIOR_DRAWS, rng)
    values = {name: array[None] for name, array in pooled.items()}
    groups = {
        "prior": trees.build_draws_group(values, list_sites(resolved, design.encoder)),
        "prior_predictive": export.simulate_response_group(prepared, values, rng),
    }
    return export.assemble_tree(prepared, groups | export.build_data_groups(prepared))


def _check_graph(graph: object) -> None:
    if not isinstance(graph, pm.Model):
        raise InputError(f"Expected a PyMC model, such as one from `build`, not {type(graph).__name__}.")


def _list_ids(graph: pm.Model) -> tuple[int, ...]:
    return tuple(map(id, [*graph.named_vars.values(), *graph.rvs_to_transforms.values(), *graph.value_vars]))


@contextmanager
def _suppress_pymc_messages() -> Iterator[None]:
    """Suppress PyMC's log of sampled variables, and its warning that the weights' Potential is ignored."""
    logger = logging.getLogger("pymc.sampling.forward")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The effect of Potentials")
            yield
    finally:
        logger.disabled = was_disabled
