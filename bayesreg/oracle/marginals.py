"""The exact marginal distributions of scalar quantities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.oracle import intervals
from bayesreg.oracle.conditional import iter_batches
from bayesreg.oracle.intervals import Monotone
from bayesreg.oracle.quadrature import Grid, QuadratureWeights, normalise_terms

_STRATIFIED_POINTS = 512
_CELLS_PER_INTERVAL = 64
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_REFINEMENT = 8  # interpolated points for each quadrature node


@dataclass(frozen=True, eq=False)
class NormalMixtures:
    """`intervals.Distributions` that are mixtures of Normals with common weights; (rows, components)."""

    weights: QuadratureWeights
    means: np.ndarray
    sds: np.ndarray

    def take_rows(self, rows: np.ndarray | slice) -> NormalMixtures:
        return NormalMixtures(self.weights, self.means[rows], self.sds[rows])

    def iter_row_batches(self, split_count: int = 1) -> Iterator[slice]:
        """Yield batches of rows, with room for splitting each component into `split_count`."""
        return iter_batches(len(self.means), 4 * max(self.means.shape[1], _CELLS_PER_INTERVAL) * split_count)

    def compute_bounds(self) -> np.ndarray:
        return np.c_[(self.means - 9 * self.sds).min(axis=1), (self.means + 9 * self.sds).max(axis=1)]

    def evaluate_cdf(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        results, mass = np.empty((3, *points.shape)), self.weights.mass
        sds = np.maximum(self.sds, 1e-140)[:, None]  # a row of zeros predicts a point mass
        for batch in iter_batches(points.shape[1], max(self.means.size, 1)):
            z = ((points[:, batch, None] - self.means[:, None]) / sds).clip(-37, 37)
            density = np.exp(-(z**2) / 2) / (sds * np.sqrt(2 * np.pi))
            results[:, :, batch] = special.ndtr(z) @ mass, density @ mass, -(density * z / sds) @ mass
        return results[0], results[1], results[2]

    def approximate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Use the moment-matched Normal, or a stratified sample where the components differ much."""
        mass, levels = self.weights.mass, levels.clip(1e-15, 1 - 1e-15)
        centre, variance = self.means @ mass, self.sds**2 @ mass
        squares = (self.means - centre[:, None]) ** 2
        points = centre[:, None] + np.sqrt(variance + squares @ mass)[:, None] * special.ndtri(levels)
        with np.errstate(all="ignore"):  # this mean ratio of variances is 1 for a single Normal
            rows = np.flatnonzero(((squares + variance[:, None]) / self.sds**2) @ mass > 1.5)
        for batch in iter_batches(len(rows), len(mass) + _STRATIFIED_POINTS):
            points[rows[batch]] = self.take_rows(rows[batch])._estimate_quantiles(levels)
        return points

    def _estimate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles of a deterministic weighted sample that is stratified within components."""
        counts = np.ceil(self.weights.mass * _STRATIFIED_POINTS).astype(int)
        component = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(component)) - (counts.cumsum() - counts)[component]
        z = special.ndtri((rank + (0.5 + component * _GOLDEN_RATIO) % 1) / counts[component])
        points = self.means[:, component] + self.sds[:, component] * z
        order, row = points.argsort(axis=1), np.arange(len(points))[:, None]
        cdf = (self.weights.mass[component] / counts[component])[order].cumsum(axis=1)
        indices = np.searchsorted((cdf + 2 * row).ravel(), levels + 2 * row) - row * len(component)
        return points[row, order[row, indices.clip(max=len(component) - 1)]]

    def merge_components(self) -> NormalMixtures:
        """Merge the similar components of a single row by moment matching, for plots and initial values."""
        mass, means, sds = self.weights.mass + 1e-300, self.means[0], self.sds[0]
        sd_bin = np.round(8 * np.log(sds))
        _, cell = np.unique(sd_bin + 1j * np.round(4 * means * np.exp(-sd_bin / 8)), return_inverse=True)
        total = np.bincount(cell, mass)
        centres = np.bincount(cell, mass / total[cell] * means)
        variances = np.bincount(cell, mass / total[cell] * (sds**2 + (means - centres[cell]) ** 2))
        return NormalMixtures(QuadratureWeights(total), centres[None], np.sqrt(variances)[None])

    def compute_probability(self, low: float, high: float) -> np.ndarray:
        start, end = (low - self.means) / self.sds, (high - self.means) / self.sds
        side = np.where(start > 0, -1, 1)  # 1 - cdf would lose a small upper tail to cancellation
        return (side * (special.ndtr(side * end) - special.ndtr(side * start))) @ self.weights.mass

    def compute_moments(self, transform: Monotone | None = None) -> tuple[np.ndarray, np.ndarray]:
        if transform:
            return self._integrate_moments(transform)
        mean, expect = self.means @ self.weights.mass, self.weights.compute_expectation
        variance = (self.means - mean[:, None]) ** 2 @ self.weights.mass + expect((self.sds**2).dot)
        return np.where(np.isinf(expect(self.sds.dot)), np.nan, mean), variance

    def get_terms(self, transform: Monotone | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and variances of the terms inside the grid. Coefficients have no `transform`."""
        return self.means, self.sds**2

    def _integrate_moments(self, transform: Monotone) -> tuple[np.ndarray, np.ndarray]:
        """Use Gauss-Hermite quadrature. A moment that depends on the outermost components is infinite."""
        z, weights = special.roots_hermitenorm(40)
        mass, moments = self.weights.mass, np.empty((2, len(self.means)))
        tail_mass = self.weights.outermost_mass

        def compute_mean(values: np.ndarray) -> np.ndarray:
            means = values @ (weights / weights.sum())
            return np.where(abs(means) @ tail_mass < 1e-3 * abs(means) @ mass + 1e-300, means @ mass, np.inf)

        with np.errstate(all="ignore"):
            for rows in iter_batches(len(self.means), len(mass) * len(z)):
                values = transform(self.means[rows, :, None] + self.sds[rows, :, None] * z)
                mean, steps = compute_mean(values), np.diff(values[..., np.abs(z) < 5])
                variance = compute_mean((values - mean[:, None, None]) ** 2)
                crosses_pole = ((steps > 0).any(axis=-1) & (steps < 0).any(axis=-1)) @ mass > 1e-6
                moments[:, rows] = np.where(crosses_pole, [[np.nan], [np.inf]], [mean, variance])
        return moments[0], moments[1]


class GridDistribution:
    """`intervals.Distributions` with one row, from an unnormalised log density on a quadrature's nodes."""

    def __init__(self, grid: Grid, log_density: np.ndarray) -> None:
        self.grid, self.log_density = grid, log_density
        self.weights, self._log_total = normalise_terms(log_density, [(grid, np.arange(len(log_density)))])

    @cached_property
    def _splines(self) -> tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]:
        """The density and its integral. The log density is smoother, so it is interpolated first."""
        from scipy.interpolate import make_interp_spline

        nodes = self.grid.nodes
        fine = np.linspace(nodes[0], nodes[-1], _REFINEMENT * (len(nodes) - 1) + 1)
        log_density = make_interp_spline(nodes, self.log_density - self._log_total, k=7, check_finite=False)
        density = make_interp_spline(fine, np.exp(log_density(fine)), k=5, check_finite=False)
        return density, density.antiderivative()

    @cached_property
    def _tails(self) -> tuple[np.ndarray, np.ndarray]:
        """The mass beyond each end of the grid, and its exponential rate of decay."""
        is_open = np.isin([0, -1], self.grid.open_ends)
        rates = np.where(is_open, (self.log_density[[1, -2]] - self.log_density[[0, -1]]) / self.grid.step, 1)
        return is_open * self._splines[0](self.grid.nodes[[0, -1]]) / rates, rates

    def __neg__(self) -> GridDistribution:
        grid = Grid(-self.grid.nodes[::-1], self.grid.step, tuple(-1 - end for end in self.grid.open_ends))
        return GridDistribution(grid, self.log_density[::-1])

    def take_rows(self, rows: np.ndarray) -> GridDistribution:
        return self

    def compute_bounds(self) -> np.ndarray:
        return (self.grid.nodes[[0, -1]] + np.array([-40, 40]) / self._tails[1])[None]

    def evaluate_cdf(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (density, integral), (tails, rates) = self._splines, self._tails
        inside = points.clip(*self.grid.nodes[[0, -1]])
        left = np.exp(-rates[0] * np.maximum(inside - points, 0))
        right = np.exp(-rates[1] * np.maximum(points - inside, 0))
        cdf = tails[0] * left + integral(inside) + tails[1] * (1 - right)
        return cdf, density(inside).clip(min=0) * left * right, density(inside, 1) * left * right

    def approximate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        nodes = np.linspace(self.grid.nodes[0], self.grid.nodes[-1], _REFINEMENT * len(self.grid.nodes))
        return np.interp(levels, self._tails[0][0] + self._splines[1](nodes), nodes)[None]

    def compute_probability(self, low: float, high: float) -> np.ndarray:
        return np.diff(self.evaluate_cdf(np.array([[low, high]]))[0])[0]

    def get_terms(self, transform: Monotone | None) -> tuple[np.ndarray, np.ndarray]:
        return (transform(self.grid.nodes) if transform else self.grid.nodes)[None], np.zeros(1)

    def compute_moments(self, transform: Monotone | None) -> tuple[np.ndarray, np.ndarray]:
        expect, values = self.weights.compute_expectation, self.get_terms(transform)[0][0]
        mean = expect(values.dot)
        variance = expect(((values - mean) ** 2).dot) if np.isfinite(mean) else np.inf
        return np.atleast_1d(mean), np.atleast_1d(variance)


@dataclass(frozen=True, eq=False)
class Marginals:
    """The distributions of `transform(x)`, where x follows `base`. Results have one row for each.

    A mean that does not exist is NaN (infinite for a positive quantity), and such a variance is infinite.
    """

    base: NormalMixtures | GridDistribution
    transform: Monotone | None = None
    inverse: Monotone | None = None  # for probabilities, which also need `transform` to be increasing

    @property
    def row_count(self) -> int:
        return len(self.base.means) if isinstance(self.base, NormalMixtures) else 1

    def take_row(self, row: int) -> Marginals:
        return replace(self, base=self.base.take_rows(np.array([row])))

    def merge_components(self) -> Marginals:
        """Approximate a single quantity with fewer terms, closely enough for a plot."""
        return Marginals(self.base.merge_components()) if isinstance(self.base, NormalMixtures) else self

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the variances."""
        return self.base.compute_moments(self.transform)

    def compute_kurtosis(self) -> np.ndarray:
        """Return the kurtosis of the mass inside the grid: large but finite if the fourth moment diverges."""
        (mean, variance), (means, variances) = self.compute_moments(), self.base.get_terms(self.transform)
        with np.errstate(all="ignore"):
            between, within = (means - mean[:, None]) ** 2 / variance[:, None], variances / variance[:, None]
            kurtosis = (between**2 + 6 * between * within + 3 * within**2) @ self.base.weights.mass
        return np.where(np.isfinite(variance), kurtosis, np.inf)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return _apply_map(self.transform, intervals.find_quantiles(self.base, levels))

    def compute_hdi(self, prob: float) -> np.ndarray:
        """Return the shortest single interval of mass `prob`, as (rows, 2)."""
        ends = intervals.find_shortest_interval(self.base, prob, self.transform)
        return np.sort(_apply_map(self.transform, ends))

    def compute_segments(self, prob: float) -> np.ndarray:
        """Return the ends and the probability of each segment of a single quantity's HDI: (segments, 3)."""
        if not isinstance(self.base, NormalMixtures):
            return np.append(self.compute_hdi(prob), prob)[None]
        ends = intervals.find_hdi_segments(self.base, self.base.merge_components(), prob)
        if self.transform:  # if it would remove a segment, Newton's method fails and the ends are kept
            refined, (solved,) = intervals.solve_ends(self.base, ends, prob, self.transform)
            ends = refined if solved else ends
        masses = np.diff(self.base.evaluate_cdf(ends)[0])[0, ::2]
        segments = np.column_stack([np.sort(_apply_map(self.transform, ends).reshape(-1, 2)), masses])
        return segments[segments[:, 0].argsort()]

    def compute_probability(self, low: float, high: float) -> np.ndarray:
        return self.base.compute_probability(*_apply_map(self.inverse, np.array([low, high]))).clip(0, 1)

    def compute_cdf(self, points: np.ndarray) -> np.ndarray:
        """Return the cdf at `points`, which are (rows, any number)."""
        return self.base.evaluate_cdf(_apply_map(self.inverse, points))[0].clip(0, 1)

    def compute_density(self, points: np.ndarray) -> np.ndarray:
        """Return the density at `points`, which are (rows, any number)."""
        x, transform = _apply_map(self.inverse, points), self.transform
        with np.errstate(all="ignore"):
            slope = (transform(x + 1e-5) - transform(x - 1e-5)) / 2e-5 if transform else 1.0
            return np.nan_to_num(self.base.evaluate_cdf(x)[1] / slope, posinf=0.0)


def _apply_map(function: Monotone | None, points: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return function(points) if function else points
