"""The trapezoid rule in several dimensions, on the nodes of a lattice that have non-negligible weight.

Each axis is evenly spaced near the modes and stretched beyond them by a sinh map, so that a power-law tail
needs few nodes. The lattice grows outwards from every mode by flood fill. On a line of nodes whose log
density has the second difference -c, the rule's relative error is 2 exp(-2 pi**2 / c). The weighted mean of
that over the nodes estimates each axis's error, and its step shrinks until the estimate meets the tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.errors import NoClosedFormError
from bayesreg.oracle.mode_search import LocalMaxima, LogDensity
from bayesreg.oracle.quadrature import Grid, QuadratureWeights, normalise_terms

# By dimension: how far below the maximum a log weight is negligible, and each axis's relative error.
_DEPTHS = (20.0, 20.0, 18.0, 14.0, 12.0, 11.0, 10.0)
_TOLERANCES = (1e-9, 1e-9, 1e-7, 1e-5, 1e-4, 3e-4, 1e-3)
# A conditional cdf varies with the log of a scale, however flat the density is. That limits the step.
_MAX_STEPS = (0.2, 0.2, 0.25, 0.35, 0.4, 0.6, 0.6)
_PILOT_DEPTH = 0.6  # as a fraction of the final depth
_LINEAR_SDS = 3.0  # the half-width of the evenly spaced part of an axis, in marginal sds
_STEP_FACTORS = 0.95 ** np.arange(28)
_MAX_PASSES = 12
_MAX_BOUNDARY_MASS = 1e-4


@dataclass(frozen=True)
class Axis:
    """The map from a lattice index to the coordinate `centre + radius * sinh(index * step / radius)`."""

    centre: float
    radius: float
    step: float

    def to_coordinates(self, index: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.centre + self.radius * np.sinh(index * self.step / self.radius)

    def to_index(self, coordinates: np.ndarray) -> np.ndarray:
        return np.arcsinh((coordinates - self.centre) / self.radius) * self.radius / self.step

    def compute_log_jacobian(self, index: np.ndarray) -> np.ndarray:
        return np.log(self.step * np.cosh(index * self.step / self.radius))


@dataclass(frozen=True, eq=False)
class Integrand:
    """A log density on a box, and the scales whose second moments the lattice must also cover."""

    log_density: LogDensity
    compute_log_scales: Callable[[np.ndarray], np.ndarray]  # (points, dimensions) to (points, scales)
    bounds: np.ndarray  # (2, dimensions)
    max_nodes: int


@dataclass(frozen=True, eq=False)
class Lattice:
    """The nodes of a quadrature, in lexicographic order of their indices."""

    axes: tuple[Axis, ...]
    limits: np.ndarray  # (2, dimensions): the first and the last index inside the integrand's bounds
    indices: np.ndarray  # (nodes, dimensions)
    log_terms: np.ndarray  # the log density times the volume of the node's cell
    log_squares: np.ndarray  # (nodes, scales): each squared scale, relative to its value at the main mode
    depth: float

    @cached_property
    def nodes(self) -> np.ndarray:
        return map_indices(self.axes, self.indices)[0]

    @property
    def log_importance(self) -> np.ndarray:
        """Each node's largest log contribution to the mass or a second moment, over the largest mass."""
        return self.log_terms + self.log_squares.max(axis=1, initial=0) - self.log_terms.max()

    def find_boundary(self, layer_count: int = 1) -> np.ndarray:
        """Return the mask of the nodes in the outermost `layer_count` layers of the integrand's box."""
        return (np.minimum(self.indices - self.limits[0], self.limits[1] - self.indices) < layer_count).any(1)

    def normalise_terms(self, log_terms: np.ndarray, nodes: np.ndarray) -> tuple[QuadratureWeights, float]:
        """Return the weights and the log sum of `log_terms`, which are at the nodes numbered `nodes`."""
        axes = []
        for index, (first, last) in zip(self.indices[nodes].T, self.limits.T, strict=True):
            open_ends = tuple(end for end, limit in ((0, first), (-1, last)) if (index == limit).any())
            axes.append((Grid(np.arange(first, last + 1), 1.0, open_ends), index - first))
        return normalise_terms(log_terms, axes)


def map_indices(axes: tuple[Axis, ...], indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of `indices` (points, dimensions), which may be fractions, and log Jacobians."""
    nodes, log_jacobian = np.empty(indices.shape), np.zeros(len(indices))
    for k, axis in enumerate(axes):
        nodes[:, k] = axis.to_coordinates(indices[:, k])
        log_jacobian += axis.compute_log_jacobian(indices[:, k])
    return nodes, log_jacobian


def build_lattice(integrand: Integrand, maxima: LocalMaxima) -> Lattice:
    """Return a lattice that covers and resolves every mode, or raise a `NoClosedFormError`."""
    size = maxima.points.shape[1]
    depth, tolerance = _DEPTHS[size], _TOLERANCES[size]
    modes, axes = _choose_axes(integrand, maxima, depth)
    fraction = _PILOT_DEPTH
    for _ in range(_MAX_PASSES):
        lattice = _fill_lattice(integrand, axes, modes, depth * fraction)
        # A pilot and a refinement aim below the tolerance, so that the next pass is likely to meet it.
        errors = _estimate_errors(lattice)
        if fraction == 1 and (errors[:, 0] < tolerance).all():
            if special.softmax(lattice.log_terms)[lattice.find_boundary()].sum() > _MAX_BOUNDARY_MASS:
                break
            return lattice
        factors = _STEP_FACTORS[(errors[:, :-1] > tolerance / 2).sum(axis=1)]
        axes = tuple(replace(axis, step=axis.step * f) for axis, f in zip(axes, factors, strict=True))
        fraction = 1 if factors.min(initial=1) > 0.6 else fraction
    raise NoClosedFormError("The posterior of the scales is too rough or too wide to integrate. Use `fit`.")


def _choose_axes(
    integrand: Integrand, maxima: LocalMaxima, depth: float
) -> tuple[np.ndarray, tuple[Axis, ...]]:
    """Return the modes that matter, the main one first, and axes that are evenly spaced across them."""
    log_mass = maxima.log_density - np.linalg.slogdet(maxima.precisions)[1] / 2
    order = np.argsort(-log_mass)
    log_scales = integrand.compute_log_scales(maxima.points[order])
    log_importance = log_mass[order] + 2 * (log_scales - log_scales[0]).max(axis=1, initial=0)
    kept = order[log_importance > log_mass.max() - depth]
    modes, precisions = maxima.points[kept], maxima.precisions[kept]
    steps = np.minimum(1.3 / np.sqrt(np.linalg.diagonal(precisions).max(axis=0)), _MAX_STEPS[modes.shape[1]])
    sds = np.sqrt(np.linalg.diagonal(np.linalg.inv(precisions)).max(axis=0))
    radii = _LINEAR_SDS * np.minimum(sds, 1.0) + np.ptp(modes, axis=0)
    centres = (modes.min(axis=0) + modes.max(axis=0)) / 2
    return modes, tuple(map(Axis, centres.tolist(), radii.tolist(), steps.tolist(), strict=True))


def _compute_strides(limits: np.ndarray) -> np.ndarray:
    """Return the multipliers that map an index, even one step outside `limits`, to a unique sortable key."""
    sizes = limits[1] - limits[0] + 3
    if np.log2(sizes).sum() > 61:
        raise NoClosedFormError("The posterior of the scales is too rough to integrate. Use `fit`.")
    return np.cumprod(np.r_[sizes, 1][::-1])[-2::-1]


def _fill_lattice(integrand: Integrand, axes: tuple[Axis, ...], modes: np.ndarray, depth: float) -> Lattice:
    """Evaluate the nodes nearest to `modes`, and the neighbours of each node that is within `depth`."""

    def to_indices(points: np.ndarray) -> np.ndarray:
        return np.reshape(
            [axis.to_index(x) for axis, x in zip(axes, points.T, strict=True)], points.T.shape
        ).T

    limits = np.trunc(to_indices(integrand.bounds)).astype(int)
    strides, reference = _compute_strides(limits), integrand.compute_log_scales(modes[:1])
    offsets = np.vstack([np.eye(len(axes), dtype=int), -np.eye(len(axes), dtype=int)])
    frontier = np.unique(np.rint(to_indices(modes)).astype(int).clip(*limits), axis=0)
    known, peak = np.sort(frontier @ strides), -np.inf
    layers: list[tuple[np.ndarray, ...]] = []
    while len(frontier):
        if len(known) > integrand.max_nodes:
            raise NoClosedFormError(
                f"The quadrature over {len(axes)} scales and correlations needs over {integrand.max_nodes:,} "
                "nodes, the limit for a model of this size. Use `fit`."
            )
        nodes, log_jacobian = map_indices(axes, frontier)
        log_terms = integrand.log_density(nodes) + log_jacobian
        log_squares = 2 * (integrand.compute_log_scales(nodes) - reference)
        peak = max(peak, log_terms.max())
        is_active = (log_terms + log_squares.max(axis=1, initial=0) > peak - depth) | (not layers)
        layers.append((frontier, log_terms, log_squares))
        active = frontier[is_active]
        keys, first = np.unique((active @ strides)[:, None] + offsets @ strides, return_index=True)
        neighbours = active[first // max(len(offsets), 1)] + offsets[first % max(len(offsets), 1)]
        is_new = known[np.searchsorted(known[:-1], keys)] != keys
        is_new &= ((neighbours >= limits[0]) & (neighbours <= limits[1])).all(axis=1)
        frontier, known = neighbours[is_new], np.sort(np.r_[known, keys[is_new]], kind="stable")
    indices, log_terms, log_squares = map(np.concatenate, zip(*layers, strict=True))
    order = np.argsort(indices @ strides)
    return Lattice(axes, limits, indices[order], log_terms[order], log_squares[order], depth)


def _estimate_errors(lattice: Lattice) -> np.ndarray:
    """Return (axes, `_STEP_FACTORS`): the largest relative error of any integral, at each shorter step."""
    log_terms = lattice.log_terms[:, None] + np.pad(lattice.log_squares, ((0, 0), (1, 0)))
    weights = special.softmax(log_terms, axis=0)
    converges = weights[lattice.find_boundary()].sum(axis=0) < _MAX_BOUNDARY_MASS
    converges[0] = True
    log_terms, weights = log_terms[:, converges], weights[:, converges]
    strides, active = (
        _compute_strides(lattice.limits),
        np.flatnonzero(lattice.log_importance > -lattice.depth),
    )
    keys, errors = lattice.indices @ strides, np.zeros((len(strides), len(_STEP_FACTORS)))
    for k, stride in enumerate(strides):
        sides = keys[active] + np.array([[-stride], [stride]])
        neighbours = np.searchsorted(keys[:-1], sides)
        is_interior = (keys[neighbours] == sides).all(axis=0)
        rows, (below, above) = active[is_interior], neighbours[:, is_interior]
        curvature = np.abs(log_terms[below] + log_terms[above] - 2 * log_terms[rows]) + 1e-9
        for j, factor in enumerate(_STEP_FACTORS):
            local = 2 * np.exp(-np.minimum(2 * np.pi**2 / (curvature * factor**2), 100))
            errors[k, j] = np.vecdot(weights[rows].T, local.T).max()
            if errors[k, j] < _TOLERANCES[len(strides)] / 2:
                break
    return errors
