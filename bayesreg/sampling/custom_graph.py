"""Sampling of an arbitrary PyMC model, with no knowledge of its structure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from bayesreg.errors import InputError, SamplingError, join_names
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.sampling.compile.density_cache import compile_density, lock_compiler
from bayesreg.sampling.density import Density
from bayesreg.sampling.executor import ChainExecutor
from bayesreg.sampling.layout import CompileAssumptions
from bayesreg.sampling.nuts import Tuning
from bayesreg.sampling.nuts_sampler import NutsSampler
from bayesreg.sampling.rewrite import compute_initial_point, flatten_model
from bayesreg.sampling.runner import Run, Sampler, run_sampler
from bayesreg.sampling.whitening import Whitening
from bayesreg.settings import Settings
from bayesreg.sites import Site

_MAX_LOW_RANK_SIZE = 500  # the largest dimension for which a low-rank mass matrix is adapted


def list_variables(model: pm.Model) -> tuple[Site, ...]:
    """Return the free variables of `model` and then its Deterministics, with their dimensions."""
    tensors, variables = model.free_RVs + model.deterministics, []
    shapes = [tensor.shape for tensor in model.replace_rvs_by_values(tensors)]
    sizes = build_numpy_function(model.value_vars, shapes)(*compute_initial_point(model))
    for tensor, shape in zip(tensors, sizes, strict=True):
        declared = (*model.named_vars_to_dims.get(tensor.name, ()), *[None] * len(shape))
        dims = {declared[axis] or f"{tensor.name}_dim_{axis}": size for axis, size in enumerate(shape)}
        coords: Any = {dim: tuple(model.coords.get(dim) or range(size)) for dim, size in dims.items()}
        variables.append(Site(tensor.name, coords))
    return tuple(variables)


def run_graph(model: pm.Model, variables: Sequence[Site], settings: Settings) -> Run:
    """Sample `variables`, the result of `list_variables(model)`, with the runner's checks and retuning."""
    _check_nuts_support(model)

    def create_sampler(executor: ChainExecutor) -> Sampler:
        with lock_compiler():
            symbolic, inputs = flatten_model(model)
        executor.progress.report_compilation()
        compiled = compile_density(lambda: symbolic, CompileAssumptions(), manifest=None)
        density = Density(compiled, [np.asarray(array, order="C") for array in inputs], variables)
        identity = Whitening(np.zeros(density.size), np.arange(0), np.eye(0))
        if not np.isfinite(density(identity.centre[None])[0]).all():
            raise SamplingError("The graph has no finite density at its initial point. Run `graph.debug()`.")
        tuning = Tuning(800, 0.85, low_rank=density.size <= _MAX_LOW_RANK_SIZE)
        sampler = NutsSampler(density, [identity], tuning, executor)
        sampler.starts /= 2  # uniform on (-1, 1), as PyMC's jitter is
        return sampler

    return run_sampler(create_sampler, variables, settings)


def _check_nuts_support(model: pm.Model) -> None:
    """Raise `InputError` if NUTS cannot sample `model`, or would miss some of its modes."""
    if not model.free_RVs:
        raise InputError("The graph has no free variable to sample.")
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise InputError(
            f"NUTS cannot sample the discrete {join_names(discrete)}. Marginalise, or use pm.sample."
        )
    if mixtures := [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, pm.Mixture.rv_type)]:
        raise InputError(
            f"{join_names(mixtures)} has a mixture prior, and NUTS alone would stay in the mode where it "
            "starts. Jumps between modes require an unmodified graph from `build`."
        )
