"""The exact posterior of any supported model, and its representation where sigma is diagonalised."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesreg.design.arrays import PredictorRows
from bayesreg.oracle.conditional import Conditionals, count_batch_items, factorise_with_pivoting
from bayesreg.oracle.integrate import JointGrid, build_joint_grid
from bayesreg.oracle.intervals import find_quantiles
from bayesreg.oracle.levels import LevelRows
from bayesreg.oracle.marginals import GridDistribution, Marginals, NormalMixtures
from bayesreg.oracle.mixture import Solution
from bayesreg.oracle.multilevel import solve_on_lattice
from bayesreg.oracle.prior import FreeScale, build_noise_scale, build_normal_prior
from bayesreg.oracle.quadrature import Grid, normalise_terms, sum_in_log_space
from bayesreg.oracle.rows import ReducedRows
from bayesreg.resolve import Resolved

_LEARNED, _LABELLING, _NOISE = range(3)  # the axes of the joint grid


@dataclass(frozen=True, eq=False)
class DiagonalSolution(Solution):
    """A mixture in which each component is one of `conditionals` at one of `sigmas`."""

    conditionals: Conditionals
    sigmas: np.ndarray
    conditional_index: np.ndarray  # (components,) into `conditionals`
    indices: tuple[np.ndarray, ...]  # (components,) on each axis of the joint grid
    scales: dict[int, tuple[FreeScale, GridDistribution]]  # the unknown ones, by axis

    @cached_property
    def _z_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.conditionals.compute_moments(np.log(self.sigmas))

    @property
    def component_sigmas(self) -> np.ndarray:
        return self.sigmas[self.indices[_NOISE]]

    @property
    def component_rhos(self) -> np.ndarray:
        return np.full(1, getattr(self.resolved.model.effective_noise, "rho", 0.0))

    @property
    def batch_size(self) -> int:
        return count_batch_items(4 * len(self.conditionals) * max(len(self.sigmas), len(self.prior.centre)))

    def project_rows(
        self, rows: PredictorRows, subtracted: tuple[PredictorRows, np.ndarray] | None = None
    ) -> NormalMixtures:
        matrix = rows.matrix - subtracted[0].matrix * subtracted[1] if subtracted else rows.matrix
        return self._build_mixtures(self.conditionals.origin @ matrix.T, matrix @ self.conditionals.basis)

    @cached_property
    def coefficients(self) -> NormalMixtures:
        return self._build_mixtures(self.conditionals.origin, self.conditionals.basis)

    def _build_mixtures(self, origins: np.ndarray, loadings: np.ndarray) -> NormalMixtures:
        moments = origins[..., None] + loadings @ self._z_moments[0], loadings**2 @ self._z_moments[1]
        kept = (slice(None), self.conditional_index, self.indices[_NOISE])
        means, variances = (np.ascontiguousarray(moment.swapaxes(0, 1)[kept]) for moment in moments)
        return NormalMixtures(self.weights, means, np.sqrt(variances))

    def _sum_covariances(self, weights: np.ndarray) -> np.ndarray:
        table = np.zeros((len(self.conditionals), len(self.sigmas)))
        table[self.conditional_index, self.indices[_NOISE]] = weights
        factors = self.conditionals.basis * np.sqrt(np.matvec(self._z_moments[1], table))[:, None]
        return np.tensordot(factors, factors, axes=([0, 2], [0, 2]))

    @property
    def _scale_marginals(self) -> dict[str, list[Marginals]]:
        marginals = {}
        for scale, distribution in self.scales.values():
            for name, power in scale.reported.items():
                maps = partial(scale.to_values, power), partial(scale.to_nodes, power)
                marginals[name] = [Marginals(distribution if power > 0 else -distribution, *maps)]
        return marginals

    def _draw_components(
        self, count: int, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        mass = self.weights.mass
        chosen = rng.choice(len(mass), count, p=mass / mass.sum())
        index, labelling = self.conditional_index[chosen], self.indices[_LABELLING][chosen]
        z_means, z_variances = (moment[index, :, self.indices[_NOISE][chosen]] for moment in self._z_moments)
        z = z_means + np.sqrt(z_variances) * rng.standard_normal(z_means.shape)
        values = {"coef": self.conditionals.origin[index]}
        for k in np.unique(index):
            values["coef"][index == k] += z[index == k] @ self.conditionals.basis[k].T
        for axis, (scale, distribution) in self.scales.items():
            # A node represents a stratum of the scale's distribution: invert the cdf within that stratum.
            node_mass, node = np.bincount(self.indices[axis], mass), self.indices[axis][chosen]
            levels = node_mass.cumsum()[node] - node_mass[node] * rng.random(count)
            nodes = find_quantiles(distribution, levels.clip(1e-12, 1 - 1e-12))[0]
            with np.errstate(over="ignore"):
                for name, power in scale.reported.items():
                    values[name] = np.exp(scale.to_log_value(nodes, power))
        return values, labelling


def solve_posterior(resolved: Resolved, rows: ReducedRows | LevelRows) -> Solution:
    """Solve a model with Normal noise, or raise a `NoClosedFormError` that names the prior at fault.

    The lattice serves any model. Where the only unknowns are sigma and one prior scale, one factorisation
    serves every sigma, which makes thousands of labellings and an error near 1e-13 affordable.
    """
    prior, noise = build_normal_prior(resolved), build_noise_scale(resolved)
    if isinstance(rows, LevelRows):
        return solve_on_lattice(resolved, prior, rows)
    if len(prior.scales) > 1:
        return solve_on_lattice(resolved, prior, rows.to_level_rows())
    joint = build_joint_grid(factorise_with_pivoting(rows, prior.centre), prior, noise)
    grids = {_LEARNED: joint.learned, _NOISE: joint.noise}
    indices = _select_terms(joint, grids)
    axes = [(grid, indices[axis]) for axis, grid in grids.items()]
    weights, log_evidence = normalise_terms(joint.log_terms[0][indices], axes)
    kept, index = np.unique(indices[_LEARNED] * len(prior.mean) + indices[_LABELLING], return_inverse=True)
    scales = {
        axis: (scale, _marginalise_to_axis(joint, axis))
        for axis, scale in (*zip([_LEARNED], prior.scales, strict=False), (_NOISE, noise))
        if isinstance(scale, FreeScale)
    }
    conditionals, sigmas = joint.conditionals[kept], np.exp(joint.log_sigma)
    return DiagonalSolution(
        resolved,
        prior,
        weights,
        indices[_LABELLING],
        log_evidence,
        conditionals,
        sigmas,
        index,
        indices,
        scales,
    )


def _select_terms(joint: JointGrid, grids: dict[int, Grid]) -> tuple[np.ndarray, ...]:
    """Return the indices of the terms that contribute to the density or to a scale's second moment."""
    thresholds = joint.log_terms.max(axis=(1, 2, 3), keepdims=True) - joint.depth - 3
    selected = (joint.log_terms > thresholds).any(axis=0)
    for axis, grid in grids.items():
        for end in grid.open_ends:  # the tail's series needs the ratio of these two slices, term for term
            pair = np.moveaxis(selected, axis, 0)[slice(-2, None) if end else slice(2)]
            pair[:] = pair.any(axis=0)
    return np.nonzero(selected)


def _marginalise_to_axis(joint: JointGrid, axis: int) -> GridDistribution:
    """Sum the density over the labellings and the other scale, with the tails beyond its open ends."""
    table, grid, other = sum_in_log_space(joint.log_terms[0], axis=_LABELLING), joint.noise, joint.learned
    if axis == _LEARNED:
        table, grid, other = table.T, other, grid
    totals = sum_in_log_space(table, axis=1)
    for end in other.open_ends:
        table[end] -= np.log(-np.expm1(totals[end] - totals[-2 if end else 1]))
    return GridDistribution(grid, sum_in_log_space(table, axis=0))
