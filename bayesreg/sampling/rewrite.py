"""A PyMC graph's log density as a function of one flat position, with the transforms applied."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from bayesreg.graph.factory import (
    add_likelihood,
    add_likelihood_priors,
    add_priors,
    build_problem_model,
    replace_numbers,
)
from bayesreg.graph.problem import Problem
from bayesreg.predictors import sum_products
from bayesreg.priors.base import Tensor
from bayesreg.sampling.layout import FREE, ONE_HOT, Slot
from bayesreg.sampling.reparam.base import SlotAllocator, Transform
from bayesreg.sampling.reparam.conditional_whitening import Centring
from bayesreg.sites import MEAN


@dataclass(frozen=True)
class SymbolicDensity:
    """A log density and the quantities to report, as functions of the position's `slots` and of `inputs`."""

    slots: list[Slot]
    position: list[Tensor]  # a vector, or a scalar, for each slot
    inputs: list[Tensor]
    log_density: Tensor
    reported: list[Tensor]
    gradient_count: int | None = None  # the leading slots in which the gradient is taken; by default, all


def rewrite_problem(
    problem: Problem, transforms: Mapping[str, Sequence[Transform]], reported: Sequence[str]
) -> SymbolicDensity:
    """Return the density of the problem's PyMC graph, with every number an input and `transforms` applied."""
    inputs: list[Tensor] = []
    problem, transforms = replace_numbers((problem, transforms), inputs)
    model, graph = build_problem_model(problem)
    graph.reported |= {FREE.format(number): free for number, free in enumerate(model.free_RVs)}

    allocator = SlotAllocator(inputs, graph.lengths)
    pending = list(
        enumerate((name, transform) for name in problem.predictors for transform in transforms[name])
    )
    # Mixture jumps need the centred coefficients of all predictors in adjacent slots.
    applied = {
        index: transform.apply_to(problem.predictors[name], graph.predictors[name], allocator)
        for index, (name, transform) in sorted(pending, key=lambda item: isinstance(item[1][1], Centring))
    }
    substitutions = [applied[index] for index in sorted(applied)]
    steps, summands = [step for step, _ in substitutions], [log_jacobian for _, log_jacobian in substitutions]
    untransformed = _allocate_variables(model, allocator, excluded={free for step in steps for free in step})

    # A mixture's marginal density is replaced by the joint density of its coefficients and indicators.
    vectors = (vector for variables in graph.predictors.values() for vector in variables.vectors)
    mixtures = [vector for vector in vectors if vector.component_log_densities]
    for vector in mixtures:
        indicators = [allocator.allocate_for(ONE_HOT, [vector.free]) for _ in vector.component_log_densities]
        summands.append(sum_products(indicators, vector.component_log_densities).sum())
    replaced = {vector.free for vector in mixtures}
    terms = [term for term in model.basic_RVs + model.potentials if term not in replaced]
    outputs = [pt.add(0.0, *summands), *(graph.reported[name] for name in reported)]
    return _extract_inputs(allocator, _substitute_variables(model, terms, outputs, [*steps, untransformed]))


def extract_prior(problem: Problem, reported: Sequence[str]) -> SymbolicDensity:
    """Return the graph's density of the coefficients and scales, with its gradient in the coefficients.

    The position holds each predictor's coefficients, block by block, and then the other free variables, less
    the group effects. After the sites `reported` come the factors that set the effects' conditional
    distribution: the noise's scale, each dense term's learned scale, and each group term's Cholesky factor.
    """
    inputs: list[Tensor] = []
    problem = replace_numbers(problem, inputs)
    with pm.Model() as model:
        graph = add_priors(problem)
    allocator, predictors = SlotAllocator(inputs, graph.lengths), graph.predictors
    substitutions = [
        Centring(tuple(range(len(predictor.blocks)))).apply_to(predictor, predictors[name], allocator)
        for name, predictor in problem.predictors.items()
        if predictor.blocks
    ]
    factors = [predictors[MEAN].noise_scale]
    for name, predictor in problem.predictors.items():
        factors += [vector.scale for vector in predictors[name].vectors[: len(predictor.blocks)]]
    factors = [1.0 if factor is None else factor for factor in factors]
    groups = [group for variables in predictors.values() for group in variables.groups]
    factors += [entry for group in groups for entry in group.flatten_cholesky()]

    steps, effects = [step for step, _ in substitutions], {raw for group in groups for raw in group.raw}
    steps.append(_allocate_variables(model, allocator, effects.union(*steps)))
    log_jacobian = pt.add(0.0, 0.0, *(summand for _, summand in substitutions))
    outputs = [log_jacobian, *(graph.reported[name] for name in reported), *map(pt.as_tensor, factors)]
    terms = [term for term in model.free_RVs + model.potentials if term not in effects]
    density = _extract_inputs(allocator, _substitute_variables(model, terms, outputs, steps))
    return replace(density, gradient_count=len(substitutions))


def extract_likelihood(problem: Problem) -> SymbolicDensity:
    """Return the graph's log likelihood, with its gradient in the linear predictors.

    The position holds each linear predictor (rows,), and then the likelihood's own free variables.
    """
    inputs: list[Tensor] = []
    problem = replace_numbers(problem, inputs)
    with pm.Model() as model:
        graph, _ = add_likelihood_priors(problem)
        allocator, priors = SlotAllocator(inputs, graph.lengths), set(model.potentials)
        rows = {name: allocator.allocate_slot(name, [problem.y.shape[0]]) for name in problem.predictors}
        add_likelihood("response", problem, graph, rows)
    terms = [term for term in model.observed_RVs + model.potentials if term not in priors]
    outputs = _substitute_variables(model, terms, [pt.zeros(())], [_allocate_variables(model, allocator)])
    return replace(_extract_inputs(allocator, outputs), gradient_count=len(rows))


def _allocate_variables(
    model: pm.Model, allocator: SlotAllocator, excluded: Container[Tensor] = ()
) -> dict[Tensor, Tensor]:
    """Return a new slot for each free variable that is not `excluded`, in PyMC's unconstrained space."""
    slots = {}
    for free in model.free_RVs:
        if free not in excluded:
            shape = model.rvs_to_values[free].type.shape
            length = allocator.lengths[free.name] if None in shape else int(np.prod(shape))
            slots[free] = allocator.allocate_slot(free.name, [length], shape)
    return slots


def compute_initial_point(model: pm.Model) -> list[np.ndarray]:
    """Return PyMC's initial value of each of the graph's value variables."""
    point = model.initial_point(random_seed=0)
    return [point[variable.name] for variable in model.value_vars]


def flatten_model(model: pm.Model) -> tuple[SymbolicDensity, list[np.ndarray]]:
    """Return any graph's density, in unconstrained offsets from its initial point, and its inputs' values."""
    allocator, replacements = SlotAllocator([]), {}
    for value, start in zip(model.value_vars, compute_initial_point(model), strict=True):
        origin = pytensor.shared(start.ravel().astype(float))
        flat = allocator.allocate_slot(value.name, [start.size]) + origin
        replacements[model.values_to_rvs[value]] = flat.reshape(start.shape).astype(value.dtype)
    outputs = [pt.zeros(()), *model.free_RVs, *model.deterministics]
    outputs = _substitute_variables(model, None, outputs, [replacements])
    shared = [variable for variable in ancestors(outputs) if isinstance(variable, SharedVariable)]
    allocator.inputs += [x for x in shared if isinstance(x.type, pt.TensorType) and x.ndim <= 2]
    constants = {x: x.type.make_constant(x.get_value()) for x in shared if x not in allocator.inputs}
    outputs = graph_replace(outputs, constants) if constants else outputs
    return _extract_inputs(allocator, outputs), [array.get_value() for array in allocator.inputs]


def _substitute_variables(
    model: pm.Model, terms: Any, outputs: list[Tensor], steps: list[dict[Tensor, Tensor]]
) -> list[Tensor]:
    """Return `outputs`, the first plus the log density of `terms`, with `steps` substituted in turn."""
    expressions = model.replace_rvs_by_values([*outputs, *(new for step in steps for new in step.values())])
    replacements = iter(expressions[len(outputs) :])
    outputs = [model.logp(terms) + expressions[0], *expressions[1 : len(outputs)]]
    for step in steps:
        values = [model.rvs_to_values[free] for free in step]
        changes = {value: value.type.filter_variable(next(replacements)) for value in values}
        outputs = graph_replace(outputs, changes, strict=False)
    return outputs


def _extract_inputs(allocator: SlotAllocator, outputs: list[Tensor]) -> SymbolicDensity:
    """Return the density with explicit inputs in place of the shared variables."""
    inputs = {shared: shared.type() for shared in allocator.inputs}
    log_density, *reported = graph_replace(outputs, inputs, strict=False)
    flat = [(value.flatten() if value.ndim else value).astype("float64") for value in reported]
    return SymbolicDensity(allocator.slots, allocator.variables, list(inputs.values()), log_density, flat)
