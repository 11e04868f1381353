"""The PyMC graph of a regression: priors, linear predictors and the observed response."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.design.encoder import Design
from bayesreg.draws import choose_response_name, list_sites, shift_group_intercepts
from bayesreg.errors import InputError
from bayesreg.graph.numbers import map_numbers
from bayesreg.graph.problem import IndexedTerm, Predictor, Problem, build_problem
from bayesreg.graph.variables import GroupGraph, PredictorGraph, RegressionGraph
from bayesreg.predictors import evaluate_predictor, shift_intercept, sum_products
from bayesreg.priors import LKJ, Built, PositivePrior
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved
from bayesreg.sites import MEAN


def build_pymc_model(resolved: Resolved, design: Design) -> pm.Model:
    """Return the model as an ordinary PyMC graph, in which every site has its name and dimensions."""
    if design.streamed:
        raise InputError("A table that was read in blocks has no rows to put in a graph.")
    sites, problem = list_sites(resolved, design.encoder), build_problem(resolved, design)
    coords = {dimension: labels for site in sites for dimension, labels in site.coords.items()}
    with pm.Model(coords=coords | {"row": range(len(design))}) as model:
        X = pm.Data("X", design.X, dims=("row", "coefficient"))
        mean = replace(problem.mean, columns=X.T)
        problem = replace(problem, predictors={**problem.predictors, MEAN: mean})
        graph = add_priors(problem)
        reported = shift_group_intercepts(resolved, graph.reported, to_zero=True)
        for site in sites:
            if site.name in reported and site.name not in model.named_vars:
                pm.Deterministic(site.name, reported[site.name], dims=tuple(site.coords))
        name = choose_response_name(resolved, design.encoder)
        add_response(name + "_" * (name in model.named_vars), problem, graph, dims=("row",))
    return model


def replace_numbers[T](value: T, inputs: list[Tensor]) -> T:
    """Return `value` with a shared variable in place of each number, and append those to `inputs`."""

    def make_input(array: np.ndarray) -> Tensor:
        inputs.append(pytensor.shared(array, borrow=True, shape=(None,) * array.ndim))
        return inputs[-1]

    return map_numbers(make_input, value)


def build_problem_model(problem: Problem) -> tuple[pm.Model, RegressionGraph]:
    """Return the PyMC model of `problem`, with no coordinates and no Deterministics."""
    with pm.Model() as model:
        graph = add_priors(problem)
        add_response("response", problem, graph)
    return model, graph


def add_priors(problem: Problem) -> RegressionGraph:
    """Add every unknown to the PyMC model being built."""
    graph, noise_scale = add_likelihood_priors(problem)
    for name, predictor in problem.predictors.items():
        graph.predictors[name] = PredictorGraph(noise_scale=noise_scale if name == MEAN else None)
        _add_coefficients(predictor, graph, problem.centred)
        for group in predictor.groups:
            _add_group_term(group, graph, graph.predictors[name])
    graph.reported |= problem.likelihood.compute_derived_values(graph.reported)
    return graph


def add_likelihood_priors(problem: Problem) -> tuple[RegressionGraph, Tensor]:
    """Add the unknowns that are in no predictor. Return them, and the noise's scale if it is one number."""
    graph, likelihood, noise_scale = RegressionGraph(), problem.likelihood, None
    for name, setting in likelihood.list_settings().items():
        if name in problem.vector_indices:
            with graph.record_length(length := problem.vector_indices[name].shape[0]):
                graph.reported[name] = setting.build(name, (length,))
        elif isinstance(setting, PositivePrior):
            graph.reported[name] = setting.build(name)
    for parameter, (name, power) in likelihood.map_fields().items():
        if name in graph.reported and parameter != name:
            graph.reported[parameter] = graph.reported[name] ** power
    if (name := likelihood.scale_field) and name not in problem.predictors:
        value = pt.as_tensor(graph.reported.get(name, getattr(likelihood, name)), dtype="float64")
        noise_scale = value if likelihood.scale_power == 1 else value**likelihood.scale_power
    graph.reported |= problem.noise.build_parameters() if problem.noise else {}
    return graph, noise_scale


def add_response(name: str, problem: Problem, graph: RegressionGraph, dims: tuple[str] | None = None) -> None:
    """Add the observed response to the PyMC model being built."""
    linear_predictors = {}
    for key, variables in graph.predictors.items():
        effects = (group.effects for group in variables.groups)
        linear_predictors[key] = evaluate_predictor(problem.predictors[key], variables.coefficients, effects)
    add_likelihood(name, problem, graph, linear_predictors, dims)


def add_likelihood(
    name: str,
    problem: Problem,
    graph: RegressionGraph,
    linear_predictors: Mapping[str, Tensor],
    dims: tuple[str] | None = None,
) -> None:
    """Add the observed response, given each predictor's values (rows,), to the PyMC model being built."""
    likelihood, noise = problem.likelihood, problem.noise
    arguments = likelihood.build_arguments(graph.reported, problem.columns, linear_predictors)
    mu = likelihood.link_function.invert(linear_predictors[MEAN])

    if noise and not noise.independent:
        learned = [graph.reported[key] for key in noise.list_learned_parameters()]
        sigma = pt.broadcast_to(arguments["sigma"], mu.shape)
        distribution = _build_correlated_normal(problem, mu, sigma, learned)
    else:
        if noise:
            arguments = likelihood.rescale_noise(arguments, problem.noise_arrays["se"])
        distribution = likelihood.distribution(mu, **arguments)
    pm.modelcontext(None).register_rv(distribution, name, observed=problem.y, dims=dims)

    if problem.weights is not None:
        pm.Potential("repeated_rows", ((problem.weights - 1) * pm.logp(distribution, problem.y)).sum())
    if problem.rows_removed is not None:
        at_zero = pm.logp(likelihood.distribution(0.0, **arguments), 0.0)
        pm.Potential("removed_rows", problem.rows_removed * at_zero)


def _add_coefficients(predictor: Predictor, graph: RegressionGraph, centred: bool) -> None:
    variables = graph.predictors[predictor.name]
    for block in predictor.blocks:
        size, build = block.indices.shape[0], block.prior.build_centred if centred else block.prior.build
        with graph.record_length(size):
            variables.vectors.append(built := build(block.name, size, variables.noise_scale))
        graph.reported |= {block.format_site(key): value for key, value in built.reported.items()}
    values = pt.concatenate([vector.values for vector in variables.vectors] or [pt.zeros(0)])[predictor.order]
    variables.coefficients = graph.reported[predictor.site] = shift_intercept(values, -predictor.centre)


def _add_group_term(group: IndexedTerm, graph: RegressionGraph, variables: PredictorGraph) -> None:
    """Add a group term in its non-centred form."""
    level_count, size = group.levels.shape[0], len(group.sds)
    learned = {
        column: sd.build(group.format_sd_variable(column))
        for column, sd in enumerate(group.sds)
        if isinstance(sd, PositivePrior)
    }
    sds = [learned.get(column, sd) for column, sd in enumerate(group.sds)]
    if learned:
        graph.reported[group.sd_site] = pt.stack(list(learned.values()))

    cholesky: list[list[Tensor]] = [[*[None] * column, sd] for column, sd in enumerate(sds)]
    if group.lkj_shape is not None:
        lower = LKJ.model_construct(eta=group.lkj_shape).build(group.correlation_prefix, size)
        cholesky = [[sd * entry for entry in row] for sd, row in zip(sds, lower, strict=True)]
        correlations = [sum_products(*pair) for pair in combinations(lower, 2)]
        graph.reported[group.correlation_site] = pt.stack(correlations)

    with graph.record_length(level_count):
        raw = [pm.Normal(f"{group.name}_raw{column}", size=(level_count,)) for column in range(size)]
    effects = [sum_products(row, raw) for row in cholesky]
    graph.reported[group.effect_site] = pt.stack(effects, axis=1)
    variables.groups.append(GroupGraph(raw, sds, cholesky, effects))
    for row, free, values in zip(cholesky, raw, effects, strict=True):
        mean = variables.conditional_means[len(variables.vectors)] = sum_products(row[:-1], raw)
        standardise = partial(_standardise_effects, mean, row[-1], level_count)
        variables.vectors.append(Built(values, free=free, to_free=standardise, scale=row[-1]))


def _standardise_effects(mean: Tensor, sd: Tensor, count: Tensor, effects: Tensor) -> tuple[Tensor, Tensor]:
    """Return the raw variable that gives `effects`, and the log Jacobian of that map."""
    return (effects if mean is None else effects - mean) / sd, -count * pt.log(sd)


def _build_correlated_normal(problem: Problem, mu: Tensor, sigma: Tensor, learned: list[Tensor]) -> Tensor:
    noise, arrays = problem.noise, problem.noise_arrays
    assert noise is not None

    def bind_names(values: Any) -> Mapping[str, Any]:
        return dict(zip(noise.list_learned_parameters(), values, strict=False))

    def compute_log_density(y: Tensor, mu: Tensor, sigma: Tensor, *learned: Tensor) -> Tensor:
        whitened = noise.whiten_values((y - mu) / sigma, arrays, **bind_names(learned))
        log_scale = pt.log(sigma).sum() + noise.compute_log_determinant(arrays, **bind_names(learned)) / 2
        return pm.logp(pm.Normal.dist(), whitened).sum() - log_scale

    def draw_rows(mu: Any, sigma: Any, *learned: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        keywords = bind_names(np.asarray(value)[..., None] for value in learned)
        return mu + sigma * noise.apply_cholesky(rng.standard_normal(np.shape(mu)), arrays, **keywords)

    signature = "(n),(n)" + ",()" * len(learned) + "->(n)"
    functions = {"logp": compute_log_density, "random": draw_rows}
    return pm.CustomDist.dist(mu, sigma, *learned, signature=signature, **functions)
