"""Draws from a model's priors, and their density, derived from its PyMC graph."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors

from bayesreg.design.encoder import Design
from bayesreg.draws import collect_group_sds, compute_group_cholesky, list_sites, shift_group_intercepts
from bayesreg.errors import InputError
from bayesreg.graph.evaluate import build_numpy_function, build_random_function
from bayesreg.graph.factory import add_priors
from bayesreg.graph.problem import build_problem
from bayesreg.predictors import shift_intercept
from bayesreg.priors import PositivePrior
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved
from bayesreg.sites import INDICATORS, Values, format_coefficient_site


def draw_from_prior(
    resolved: Resolved, design: Design, draw_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return `draw_count` draws of every site from the priors."""
    if improper := resolved.list_improper_priors():
        raise InputError(f"The {improper[0].kind} prior is improper, so there is nothing to draw from.")
    with pm.Model() as model:
        graph = add_priors(build_problem(resolved, design))
    reported = shift_group_intercepts(resolved, graph.reported, to_zero=True)
    sites = [site for site in list_sites(resolved, design.encoder) if site.kind != "indicator"]
    outputs = {site.name: reported[site.name] for site in sites}

    vectors = [vector for variables in graph.predictors.values() for vector in variables.vectors]
    free = set(model.free_RVs)
    log_joints = [pt.stack(terms) for vector in vectors if (terms := vector.component_log_densities)]
    if not log_joints and not any(free.intersection(ancestors(variable.owner.inputs)) for variable in free):
        # No variable depends on another, so the draws of each can be vectorised.
        batched = {rv: change_dist_size(rv, draw_count, expand=True) for rv in model.free_RVs}
        drawn = build_random_function([], vectorize_graph(list(outputs.values()), batched))(rng)
        pairs = zip(sites, drawn, strict=True)
        return {site.name: np.reshape(values, (draw_count, *site.shape)) for site, values in pairs}
    if log_joints:  # the indicators given the coefficients, by the Gumbel-max trick
        perturbed = (logits + pm.Gumbel.dist(0.0, 1.0, size=logits.shape) for logits in log_joints)
        outputs[INDICATORS] = pt.concatenate([logits.argmax(axis=0) for logits in perturbed])
    draw = build_random_function([], list(outputs.values()))
    by_site = zip(*(draw(rng) for _ in range(draw_count)), strict=True)
    return dict(zip(outputs, map(np.array, by_site), strict=True))


def compute_log_prior(resolved: Resolved, values: Values) -> np.ndarray:
    """Return the log density of the top-level priors at each draw of the sites, up to a constant.

    Where a prior's scale is learned, the top level is the prior on that scale.
    """
    values = {name: np.asarray(array, dtype=float) for name, array in values.items() if name != INDICATORS}
    values = shift_group_intercepts(resolved, values, to_zero=False)
    single = {name: pt.tensor(name, dtype="float64", shape=array.shape[1:]) for name, array in values.items()}
    batched = {x: pt.tensor(dtype="float64", shape=(None, *x.type.shape)) for x in single.values()}
    total = vectorize_graph(_build_log_prior(resolved, single), batched)
    compute_total = build_numpy_function(list(batched.values()), total)
    densities = np.zeros(len(values["coef"])) + compute_total(*values.values())
    for group in resolved.groups:
        if group.lkj_shape:  # the LKJ density is the correlation matrix's determinant to the power shape - 1
            diagonal = np.diagonal(compute_group_cholesky(group, values), axis1=-2, axis2=-1)
            log_determinant = 2 * np.log(diagonal / collect_group_sds(group, values)).sum(axis=-1)
            densities += (group.lkj_shape - 1) * log_determinant
    return densities


def _build_log_prior(resolved: Resolved, values: Mapping[str, Tensor]) -> Tensor:
    total, noise_scale = pt.zeros(()), resolved.compute_noise_scale(values)
    for name, setting in resolved.likelihood.list_settings().items():
        if isinstance(setting, PositivePrior):
            total += setting.log_density(values[name])
    for name, priors in resolved.predictors.items():
        coefficients = shift_intercept(values[format_coefficient_site(name)], priors.centre_point)
        for block in priors.blocks:
            learned = {key: values[block.format_site(key)] for key in block.prior.list_hyperparameters(("",))}
            total += block.prior.log_density(coefficients[np.array(block.columns)], learned, noise_scale)
    for group in resolved.groups:
        for index, sd in enumerate(sd for sd in group.sds if isinstance(sd, PositivePrior)):
            total += sd.log_density(values[group.sd_site][index])
    return total
