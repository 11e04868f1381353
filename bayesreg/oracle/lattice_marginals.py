"""The marginal distributions of scales and correlations, from their joint density on a lattice."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesreg.oracle.hyperparameters import Reported
from bayesreg.oracle.intervals import Monotone
from bayesreg.oracle.lattice import Axis, Lattice, map_indices
from bayesreg.oracle.marginals import GridDistribution, Marginals
from bayesreg.oracle.quadrature import Grid, QuadratureWeights

_PADDING = 4  # empty nodes on each side of a table
_REFINEMENT = 8
_MAX_REFINED_CELLS = 2**22
_MIN_CELL_MASS = 1e-11
_BINS_PER_BANDWIDTH = 16


class LatticeDistribution(GridDistribution):
    """A distribution with the masses `table` at consecutive integers from `first`, and a smooth density.

    Its moments are sums with `weights` over nodes at which the transformed quantity has `values`.
    """

    def __init__(self, first: int, table: np.ndarray, weights: QuadratureWeights, values: np.ndarray) -> None:
        super().__init__(Grid(first + np.arange(len(table), dtype=float)), np.log(table + 1e-300))
        self.weights, self._values, self._table = weights, values, table

    @cached_property
    def _splines(self) -> tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]:
        from scipy.interpolate import make_interp_spline

        refined = _refine_table(self._table, _REFINEMENT)
        points = np.linspace(self.grid.nodes[0], self.grid.nodes[-1], len(refined))
        density = make_interp_spline(points, refined * _REFINEMENT, k=5, check_finite=False)
        density.c /= density.integrate(points[0], points[-1])
        return density, density.antiderivative()

    def get_terms(self, transform: Monotone | None) -> tuple[np.ndarray, np.ndarray]:
        return self._values[None], np.zeros(1)


def build_marginal(lattice: Lattice, weights: QuadratureWeights, reported: Reported) -> Marginals:
    """Return the marginal of `reported`, where `weights` are those of all the lattice's nodes."""
    coordinates, indices = reported.compute_coordinate(lattice.nodes), lattice.indices[:, reported.axes]
    if len(reported.axes) == 1:
        axis = lattice.axes[reported.axes[0]]
        if not np.array_equal(coordinates, lattice.nodes[:, reported.axes[0]]):  # a precision's sd
            axis, indices = replace(axis, centre=-axis.centre), -indices
        (first,), table = _tabulate_mass(indices, weights.mass)
    else:
        axis, first, table = _tabulate_function(lattice, reported, *_tabulate_mass(indices, weights.mass))
    with np.errstate(over="ignore"):
        if len(reported.axes) > 1 and np.isfinite(reported.to_value(np.array(np.inf))):
            # A correlation can change sign between two nodes, but it has no tail that the table would miss.
            weights, coordinates = (
                QuadratureWeights(table / table.sum()),
                axis.to_coordinates(first + np.arange(len(table))),
            )
        distribution = LatticeDistribution(first, table, weights, reported.to_value(coordinates))
    to_value = partial(_compose_maps, reported.to_value, axis.to_coordinates)
    return Marginals(distribution, to_value, partial(_compose_maps, axis.to_index, reported.to_coordinate))


def _compose_maps(outer: Monotone, inner: Monotone, values: np.ndarray) -> np.ndarray:
    return outer(inner(values))


def _tabulate_mass(indices: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index on each axis, and the dense padded table of `mass` summed by `indices`."""
    first = indices.min(axis=0) - _PADDING
    table = np.zeros(indices.max(axis=0) + _PADDING + 1 - first)
    np.add.at(table, tuple((indices - first).T), mass)
    return first, table


def _refine_table(table: np.ndarray, factor: int) -> np.ndarray:
    """Return the masses on a lattice with `factor` times as many steps on each axis.

    Splines interpolate the cube root, which is smoother than the density and, unlike its log, is finite where
    the lattice has no node.
    """
    from scipy.interpolate import make_interp_spline

    roots = np.cbrt(table)
    for axis, size in enumerate(table.shape):
        spline = make_interp_spline(np.arange(size), roots, k=7, axis=axis, check_finite=False)
        roots = spline(np.linspace(0, size - 1, factor * (size - 1) + 1))
    cubes = np.square(roots) * roots.clip(min=0)
    return cubes / cubes.sum()


def _tabulate_function(
    lattice: Lattice, reported: Reported, first: np.ndarray, table: np.ndarray
) -> tuple[Axis, int, np.ndarray]:
    """Return an axis, its first index and the masses on it, for a function of several coordinates.

    The refined `table` is a weighted sample of the function. A Gaussian kernel as wide as the sample's
    spacing smooths it, and geometric extrapolation (Terrell and Scott 1980) removes its O(h**2) bias.
    """
    from scipy.ndimage import gaussian_filter1d

    factor = int(np.clip((_MAX_REFINED_CELLS / table.size) ** (1 / table.ndim), 1, _REFINEMENT))
    refined = _refine_table(table, factor)
    cells = np.argwhere(refined > _MIN_CELL_MASS)
    mass, axes = refined[tuple(cells.T)], tuple(lattice.axes[k] for k in reported.axes)

    def evaluate_cells(cells: np.ndarray) -> np.ndarray:
        nodes = np.zeros((len(cells), len(lattice.axes)))
        nodes[:, reported.axes] = map_indices(axes, first + cells / factor)[0]
        return reported.compute_coordinate(nodes)

    values, sample = evaluate_cells(cells), np.searchsorted(mass.cumsum(), np.linspace(0.001, 0.999, 999))
    low, median, high = np.quantile(values[sample], [0.16, 0.5, 0.84])
    axis = Axis(median, 1.5 * (high - low), 1.0)
    shifted = [axis.to_index(evaluate_cells(cells[sample] + step)) for step in np.eye(table.ndim)]
    spacings = np.abs(shifted - axis.to_index(values[sample])).max(axis=0)
    axis = replace(axis, step=0.8 * float(np.median(spacings)))  # the bandwidth

    positions = axis.to_index(values)
    start = int(np.floor(positions.min())) - _PADDING
    bins = np.rint((positions - start) * _BINS_PER_BANDWIDTH).astype(int)
    histogram = np.bincount(bins, mass, minlength=bins.max() + (_PADDING + 1) * _BINS_PER_BANDWIDTH)
    narrow, wide = (
        gaussian_filter1d(histogram, width * _BINS_PER_BANDWIDTH, mode="constant", truncate=6)
        for width in (1, np.sqrt(2))
    )
    return axis, start, (narrow**2 / (wide + 1e-300))[::_BINS_PER_BANDWIDTH]
