"""The exact posterior of a model with group terms, several learned scales or a learned rho."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesreg.design.arrays import PredictorRows
from bayesreg.errors import NoClosedFormError
from bayesreg.oracle.elimination import ConditionalModel, compute_effect_variance
from bayesreg.oracle.hyperparameters import EllipticCovariance, Hyperparameters
from bayesreg.oracle.lattice import Integrand, Lattice, build_lattice, map_indices
from bayesreg.oracle.lattice_marginals import build_marginal
from bayesreg.oracle.levels import LevelRows
from bayesreg.oracle.marginals import Marginals, NormalMixtures
from bayesreg.oracle.mixture import Solution
from bayesreg.oracle.mode_search import find_local_maxima, list_starts
from bayesreg.oracle.prior import FreeScale, NormalPrior
from bayesreg.oracle.quadrature import sum_in_log_space
from bayesreg.oracle.thinning import thin_lattice
from bayesreg.resolve import Resolved

_MAX_NODES = 2**21
_MAX_WORK = 1e12  # in floating-point operations of a large QR, or their equivalent in time
_TYPICAL_NODE_COUNTS = (1, 300, 2_000, 6_000, 25_000, 150_000, 600_000)  # by dimension, with the mode search
_RANDOM_STARTS = 6
_DISTANT_SDS = 5.0
# How far a log scale may go beyond the data's: upwards until rounding error shows, and downwards.
_MAX_GROWTH, _MAX_SHRINKAGE = 20.0, 20_000.0
_MAX_FISHER_Z, _MAX_FISHER_Z_OF_RHO = 140.0, 13.0
_ELLIPTIC_BRACKETS, _ELLIPTIC_BOUNDS = ((-3.0, 2.0), (-3.0, 0.0)), ((-16.0, 100.0), (-16.0, 16.0))
_MAX_PROJECTED_CELLS = 2**22
_METROPOLIS_STEPS_PER_AXIS = 2  # the acceptance rate falls with the dimension


@dataclass(frozen=True, eq=False)
class LatticeSolution(Solution):
    """A mixture whose components are pairs of a lattice's node and a labelling, and are solved on demand."""

    model: ConditionalModel
    lattice: Lattice
    nodes: np.ndarray  # (components, dimensions)

    @property
    def component_sigmas(self) -> np.ndarray:
        return np.exp(self.model.hyperparameters.compute_log_sigma(self.nodes))

    @property
    def component_rhos(self) -> np.ndarray:
        return self.model.hyperparameters.compute_rho(self.nodes)

    @property
    def batch_size(self) -> int:
        return max(_MAX_PROJECTED_CELLS // len(self.nodes), 1)

    def project_rows(
        self, rows: PredictorRows, subtracted: tuple[PredictorRows, np.ndarray] | None = None
    ) -> NormalMixtures:
        means, variances = np.empty((2, len(rows.matrix), len(self.nodes)))
        for batch, factorisation in self.model.iter_factorisations(
            self.nodes, self.labelling_index, len(means)
        ):
            other = subtracted and (subtracted[0], subtracted[1][:, batch].T)
            means.T[batch], variances.T[batch] = factorisation.project_rows(rows, other)
        return NormalMixtures(self.weights, means, np.sqrt(variances))

    def compute_effect_variance(self, term: int, matrix: np.ndarray) -> np.ndarray:
        return compute_effect_variance(
            self.model.hyperparameters.groups[term].compute_factor(self.nodes), matrix
        ).T

    def _sum_covariances(self, weights: np.ndarray) -> np.ndarray:
        total, used = np.zeros((len(self.prior.centre),) * 2), np.flatnonzero(weights)
        for batch, factorisation in self.model.iter_factorisations(
            self.nodes[used], self.labelling_index[used]
        ):
            loadings = factorisation.compute_coefficient_loadings() * np.sqrt(
                weights[used[batch], None, None]
            )
            total += np.tensordot(loadings, loadings, axes=([0, 2], [0, 2]))
        return total

    @cached_property
    def _scale_marginals(self) -> dict[str, list[Marginals]]:
        weights, _ = self.lattice.normalise_terms(self.lattice.log_terms, np.arange(len(self.lattice.nodes)))
        marginals: dict[str, list[Marginals]] = {}
        for reported in self.model.hyperparameters.list_reported():
            marginals.setdefault(reported.site, []).append(build_marginal(self.lattice, weights, reported))
        return marginals

    def _draw_components(
        self, count: int, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        nodes, log_density = self._draw_nodes(count, rng)
        labellings = (log_density + rng.gumbel(size=log_density.shape)).argmax(axis=1)
        batches = [batch.draw_unknowns(rng) for _, batch in self.model.iter_factorisations(nodes, labellings)]
        sites = ["coef", *(group.effect_site for group in self.resolved.groups)]
        values = dict(zip(sites, map(np.concatenate, zip(*batches, strict=True)), strict=True))
        columns: dict[str, list[np.ndarray]] = {}
        for reported in self.model.hyperparameters.list_reported():
            columns.setdefault(reported.site, []).append(
                reported.to_value(reported.compute_coordinate(nodes))
            )
        vectors = {site for group in self.resolved.groups for site in (group.sd_site, group.correlation_site)}
        values |= {site: np.column_stack(c) if site in vectors else c[0] for site, c in columns.items()}
        return values, labellings

    def _draw_nodes(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return independent draws of the node, and the joint log density of each with every labelling.

        Each draw ends its own chain of independence Metropolis steps. The proposal chooses a cell of the
        lattice by its weight and a point in it uniformly, so it is already close to the posterior.
        """
        lattice, mass = self.lattice, special.softmax(self.lattice.log_terms)
        nodes, log_density = np.empty((count, len(lattice.axes))), np.empty((count, len(self.prior.mean)))
        log_ratios = np.full(count, -np.inf)
        for _ in range(_METROPOLIS_STEPS_PER_AXIS * len(lattice.axes) or 1):
            cells = rng.choice(len(mass), count, p=mass)
            indices = lattice.indices[cells] + rng.uniform(-0.5, 0.5, nodes.shape)
            proposed, log_jacobian = map_indices(lattice.axes, indices)
            density = self.model.compute_log_density(proposed)
            ratios = sum_in_log_space(density, axis=1) + log_jacobian - lattice.log_terms[cells]
            accepted = ratios + rng.exponential(size=count) > log_ratios
            for current, new in ((nodes, proposed), (log_density, density), (log_ratios, ratios)):
                current[accepted] = new[accepted]
        return nodes, log_density


def solve_on_lattice(resolved: Resolved, prior: NormalPrior, rows: LevelRows) -> LatticeSolution:
    """Integrate the effects and coefficients analytically, and the scales and correlations on a lattice."""
    model = ConditionalModel(
        rows, prior, Hyperparameters(resolved, prior, _find_distant_means(resolved, rows))
    )
    max_nodes, brackets = _find_node_limit(model), _find_brackets(model)
    bounds, log_density = _find_bounds(model.hyperparameters, brackets), partial(_sum_labellings, model)
    starts = list_starts(brackets, _RANDOM_STARTS)
    integrand = Integrand(log_density, model.hyperparameters.compute_log_scales, bounds, max_nodes)
    lattice = build_lattice(integrand, find_local_maxima(log_density, starts, bounds))
    _, log_evidence = lattice.normalise_terms(lattice.log_terms, np.arange(len(lattice.nodes)))

    kept, log_factors = thin_lattice(lattice)
    log_shares = special.log_softmax(model.compute_log_density(lattice.nodes[kept]), axis=1)
    node, labelling = np.nonzero(log_shares > -lattice.depth - np.log(len(prior.mean)))
    log_terms = lattice.log_terms[kept[node]] + log_shares[node, labelling]
    weights, _ = lattice.normalise_terms(log_terms + log_factors[node], kept[node])
    weights = replace(weights, outermost=log_terms < log_terms.max() - lattice.depth - 3)
    nodes = lattice.nodes[kept[node]]
    return LatticeSolution(resolved, prior, weights, labelling, log_evidence, model, lattice, nodes)


def _find_distant_means(resolved: Resolved, rows: LevelRows) -> dict[int, float]:
    """Return the mean of each correlated slope's column, where it is far from the priors' origin.

    The data then confine the sds and the correlation at zero to a thin ridge, which needs other coordinates.
    """
    means = {}
    for term, group in enumerate(resolved.groups):
        is_free = all(not isinstance(sd, float) and not sd.shift for sd in group.sds)
        if group.lkj_shape and len(group.sds) == 2 and is_free and not group.centre:
            first, second = rows.extract_varying_columns(term)
            mean = first @ second / (first @ first or 1.0)
            if np.linalg.norm(mean * first) > _DISTANT_SDS * np.linalg.norm(second - mean * first):
                means[term] = float(mean)
    return means


def _sum_labellings(model: ConditionalModel, nodes: np.ndarray) -> np.ndarray:
    return sum_in_log_space(model.compute_log_density(nodes), axis=1)


def _find_node_limit(model: ConditionalModel) -> int:
    """Return the number of nodes that `_MAX_WORK` allows. Raise if a typical posterior would need more."""
    (height, width), block_width = model.stacked_shape, model.rows.layout.block_width
    work = len(model.prior.mean) * height * (width + block_width) * (2 * width + 60 * (block_width + 1))
    limit, size = int(min(_MAX_WORK / work, _MAX_NODES)), len(model.hyperparameters.unknowns)
    if limit < _TYPICAL_NODE_COUNTS[size]:
        effect_count = sum(levels * columns for levels, columns in model.rows.layout.shapes)
        raise NoClosedFormError(
            f"The quadrature over {size} scales and correlations is too large (coefficients: "
            f"{len(model.prior.centre):,}; group effects: {effect_count:,}; labellings: "
            f"{len(model.prior.mean):,}). Use `fit`."
        )
    return limit


def _find_brackets(model: ConditionalModel) -> np.ndarray:
    """Return (2, dimensions): coordinates between which the modes lie, or from which they are uphill.

    A scale ranges from where its term is lost in the least-squares noise to where the term explains all of
    the response's distance from the prior mean. The range also covers the mode of the scale's prior.
    """
    rows, prior, hyperparameters = model.rows, model.prior, model.hyperparameters
    layout, size, count = rows.layout, len(prior.centre), max(rows.n_rows, 1.0)
    dense = np.hstack([rows.shared[0], *rows.block[0, :, layout.block_width :]])
    dense[:size] -= prior.centre[:, None] * dense[:1]
    total = np.linalg.norm(dense[-1] - prior.mean[0] @ dense[:size]) or 1.0
    within = np.linalg.qr(rows.shared[0].T, mode="r")[layout.dense_count :, -1]
    residual = np.linalg.norm(within) if np.linalg.norm(within) > 1e-12 * total else total / 20
    log_range = np.log([residual, total]) - np.log(count) / 2

    def find_range(columns: np.ndarray) -> np.ndarray:
        return log_range - np.array([1, 0]) - np.log((np.linalg.norm(columns) or 1.0) / np.sqrt(count))

    ranges = {} if hyperparameters.noise_axis is None else {hyperparameters.noise_axis: log_range}
    for axis in hyperparameters.block_scales:
        labelling, column = np.nonzero(prior.scale_index == axis)
        units = prior.sd[labelling, column] * np.exp(prior.times_noise[labelling, column] * log_range[0])
        ranges[axis] = find_range(np.mean(np.linalg.norm(dense[:size], axis=1)[column] * units))
    for term, group in enumerate(hyperparameters.groups):
        columns = rows.extract_varying_columns(term)
        columns = columns - np.outer(group.centre, columns[0]) if group.centre else columns
        ranges |= {axis: find_range(columns[column]) for column, (axis, _) in group.scales.items()}
    brackets = np.zeros((2, len(hyperparameters.unknowns)))
    for axis, scale in enumerate(hyperparameters.unknowns):
        if isinstance(scale, FreeScale):
            points = [*(ranges[axis] / scale.power), *scale.find_prior_mode()]
            brackets[:, axis] = min(points), max(points)
    for group in hyperparameters.groups:
        if isinstance(group, EllipticCovariance):
            brackets[:, group.axes] = np.column_stack([ranges[group.axes[0]], *_ELLIPTIC_BRACKETS])
    return brackets


def _find_bounds(hyperparameters: Hyperparameters, brackets: np.ndarray) -> np.ndarray:
    """Return (2, dimensions): the box of the quadrature. A moment that reaches its boundary is infinite."""
    bounds = brackets.copy()
    for axis, unknown in enumerate(hyperparameters.unknowns):
        if isinstance(unknown, FreeScale):
            shrinkage = _MAX_GROWTH if axis == hyperparameters.noise_axis else _MAX_SHRINKAGE
            bounds[:, axis] += np.sort(np.array([-shrinkage, _MAX_GROWTH]) / unknown.power)
        else:
            limit = _MAX_FISHER_Z_OF_RHO if axis == hyperparameters.rho_axis else _MAX_FISHER_Z
            bounds[:, axis] = -limit, limit
    for group in hyperparameters.groups:
        if isinstance(group, EllipticCovariance):
            bounds[:, group.axes[1:]] = np.transpose(_ELLIPTIC_BOUNDS)
            bounds[0, group.axes[0]] = brackets[0, group.axes[0]] - 100
    return bounds
