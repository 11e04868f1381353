"""The PyMC graph's log density as a function of the parameters as written, with its kinks smoothed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import disconnected_grad, grad
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Abs, Sign

from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.graph.factory import build_problem_model, replace_numbers
from bayesreg.graph.numbers import split_numbers, uses_custom_classes
from bayesreg.graph.problem import Problem
from bayesreg.optimisation.roots import map_roots
from bayesreg.priors.base import Tensor


@dataclass(frozen=True)
class Density:
    """NumPy functions of one graph. There is one variable for each of the graph's free variables.

    Every function first takes the problem's numbers. All but `initialise` then take the variables. The
    last two also take the `Kinks` inputs and a mask (components, coefficients) for each mixture, which is
    added to its components' log densities.
    """

    vectors: dict[tuple[str, int], int]  # by predictor and index in its `vectors`: the variable of the values
    roots: dict[tuple[str, int], int]  # likewise for a block with bounds: the variable of `map_roots`
    settings: dict[str, int]  # by parameter of the likelihood: the variable log(parameter - shift)
    initialise: Callable[..., Any]  # the variables at the priors' support points
    report: Callable[..., Any]  # the sites, by name
    locate_kinks: Callable[..., Any]  # the argument u of each |u|, as one vector
    differentiate: Callable[..., Any]  # the log density and its gradient in all variables
    weigh_kinks: Callable[..., Any]  # minus the log density's derivative in each |u|


class Kinks:
    """Replaces each |u| in a log density by hypot(u + t * w, w) - w * hypot(t, 1).

    That is smooth, is 0 at u = 0 with the slope t / hypot(t, 1), and equals |u| where the width w is 0.
    Where `is_smoothed` is 0, |u| is replaced by w, so that the derivative in w is the kink's weight.
    """

    def __init__(self) -> None:
        self.is_smoothed, self.widths, self.multipliers = pt.dscalar(), pt.dvector(), pt.dvector()
        self.arguments = pt.zeros((0,))

    def smooth_term(self, term: Tensor, value: Tensor) -> Tensor:
        """Return `term`, an elementwise log density, with its kinks in the input `value` smoothed."""

        def find_nodes(op: type) -> list[Tensor]:
            nodes = (x for x in ancestors([term]) if x.owner)
            return [
                x
                for x in nodes
                if isinstance(getattr(x.owner.op, "scalar_op", 0), op) and value in ancestors([x])
            ]

        if signs := find_nodes(Sign):  # the term is the smaller of two smooth branches
            low, high = (
                graph_replace(term, {x: pt.ones_like(x) * sign for x in signs}) for sign in (-1.0, 1.0)
            )
            term = (low + high - abs(low - high)) / 2
        return graph_replace(term, {x: self._smooth_abs(*x.owner.inputs) for x in find_nodes(Abs)})

    def _smooth_abs(self, u: Tensor) -> Tensor:
        start, self.arguments = self.arguments.size, pt.concatenate([self.arguments, u.ravel()])
        w, t = (x[start : start + u.size].reshape(u.shape) for x in (self.widths, self.multipliers))
        smooth = pt.sqrt((u + t * w) ** 2 + w**2 + 1e-300) - w * pt.sqrt(t**2 + 1)
        return w + self.is_smoothed * (smooth - w)


def get_density(problem: Problem) -> tuple[Density, list[np.ndarray]]:
    """Return the density and the numbers that it takes. Problems with one structure share a density."""
    if uses_custom_classes(problem):  # their code can change while the structure does not
        return _build_density(problem, []), []
    structure, numbers = split_numbers(problem)
    if not (entry := _get_cache_entry(structure)):
        shared: list[Tensor] = []
        entry.append(_build_density(replace_numbers(problem, shared), shared))
    return entry[0], numbers


@lru_cache(maxsize=32)
def _get_cache_entry(structure: object) -> list[Density]:
    return []


def _build_density(problem: Problem, shared: list[Tensor]) -> Density:
    # Weights are applied below, so that each row's kink occurs once in the graph.
    # The centred form of a bounded prior has a Jacobian, which the mode must not include.
    has_bounds = any(block.prior.get_bounds() for x in problem.predictors.values() for block in x.blocks)
    model, graph = build_problem_model(replace(problem, weights=None, centred=not has_bounds))
    free, kinks, masks = model.free_RVs, Kinks(), []
    terms = list(model.potentials)
    priors, vectors = {rv: pm.logp(rv, rv, warn_rvs=False) for rv in free}, {}
    bounded = {
        vector.free: ((name, index), bounds)
        for name, predictor in problem.predictors.items()
        for index, (block, vector) in enumerate(
            zip(predictor.blocks, graph.predictors[name].vectors, strict=False)
        )
        if (bounds := block.prior.get_bounds())
    }
    for name, predictor in graph.predictors.items():
        for index, vector in enumerate(predictor.vectors):
            rv = vector.free if vector.to_free else vector.values
            if vector.to_free:  # from the density of a non-centred variable to that of the values
                terms.append(pt.as_tensor(vector.to_free(vector.values)[1]))
            if rv in free and model.rvs_to_transforms[rv] is None:
                vectors[rv] = (name, index), vector
            if vector.component_log_densities is not None:
                masks.append(pt.dmatrix())
                logits = pt.stack(vector.component_log_densities) + masks[-1]
                peak = disconnected_grad(logits.max(axis=0))
                priors[rv] = peak + pt.log(pt.exp(logits - peak).sum(axis=0))

    numbers = {x: x.type() for x in shared}
    given, support, variables, initial = dict(numbers), dict(numbers), [], []
    for rv in free:  # each comes after those that it depends on
        if rv in bounded:
            (name, index), bounds = bounded[rv]
            initial.append(
                _substitute_nodes(pt.zeros(problem.predictors[name].blocks[index].indices.shape), support)
            )
            variables.append(root := pt.dvector())
            values = map_roots(root, bounds)
            if rv is not graph.predictors[name].vectors[index].values:
                values = (values - bounds.lower) / pt.as_tensor(bounds.unit)
            given[rv] = rv.type.filter_variable(_substitute_nodes(values, given))
            continue
        support[rv] = _substitute_nodes(support_point(rv).astype(rv.dtype), support)
        transform, start = model.rvs_to_transforms[rv], vectors[rv][1].values if rv in vectors else rv
        initial.append(
            _substitute_nodes(transform.forward(rv, *rv.owner.inputs) if transform else start, support)
        )
        variables.append(value := initial[-1].type())
        if rv in vectors and (to_free := vectors[rv][1].to_free):
            given[start], value = value, to_free(value)[0]
        given[rv] = _substitute_nodes(
            transform.backward(value, *rv.owner.inputs) if transform else value, given
        )

    # Random variables are substituted before smoothing, which would clone them beyond the reach of `given`.
    terms += [
        kinks.smooth_term(_substitute_nodes(priors[rv], given), x)
        for rv, x in zip(free, variables, strict=True)
    ]
    y = pt.dvector()
    rows = kinks.smooth_term(_substitute_nodes(pm.logp(*model.observed_RVs, y, warn_rvs=False), given), y)
    terms.append(rows if problem.weights is None else rows * problem.weights)
    given[y] = _substitute_nodes(pt.as_tensor(problem.y, dtype="float64"), given)
    total = rewrite_pregrad(_substitute_nodes(pt.add(*(term.sum() for term in terms)), given))
    *gradients, weights = grad(total, [*variables, kinks.widths], disconnected_inputs="ignore")
    inputs = [*numbers.values(), *variables]
    controls = [*inputs, kinks.is_smoothed, kinks.widths, kinks.multipliers, *masks]
    sites = {name: _substitute_nodes(x, given) for name, x in graph.reported.items()}
    report = build_numpy_function(inputs, list(sites.values()))
    settings = (name for name in problem.likelihood.list_settings() if name in sites)
    return Density(
        {key: free.index(rv) for rv, (key, _) in vectors.items()},
        {key: free.index(rv) for rv, (key, _) in bounded.items()},
        {name: free.index(x) for name in settings for x in ancestors([graph.reported[name]]) if x in free},
        build_numpy_function(list(numbers.values()), initial),
        lambda *values: dict(zip(sites, report(*values), strict=True)),
        build_numpy_function(inputs, _substitute_nodes(kinks.arguments, given)),
        build_numpy_function(controls, [total, pt.concatenate([x.ravel() for x in gradients])]),
        build_numpy_function(controls, -weights),
    )


def _substitute_nodes(output: Tensor, replacements: dict[Tensor, Tensor]) -> Tensor:
    return (
        replacements[output] if output in replacements else graph_replace(output, replacements, strict=False)
    )
