"""The Normal approximation of one predictor's coefficients and effects, given the hyperparameters.

With the log likelihood expanded as k * (b'x - x'H x / 2), where k is proportional to the noise's precision,
and a prior of about Normal(m, inv(P)), x - m has the precision k H + P and the linear term k (b - H m). This
is exact under Gaussian noise and Normal priors. It only chooses coordinates, so an error in it costs
precision and causes no bias.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayesreg.analysis.blocks import map_blocks
from bayesreg.analysis.evidence.elimination import Whitening, factorise_precision
from bayesreg.errors import InputError
from bayesreg.graph.centred import NOISE_SCALE, CentredDensity
from bayesreg.graph.problem import DenseTerm, IndexedTerm, Predictor
from bayesreg.predictors import centre_columns
from bayesreg.sampling.reparam.irls import WorkingData

MAX_DENSE_SIZE = 1000  # each point factorises a matrix of this size
_FLAT_SD_RATIO = 1e3  # to the posterior sd, of the Normal that replaces a flat prior
_MIN_SCALE = 1e-100  # its power -2 is finite

type Scales = Mapping[Hashable, np.ndarray]  # the result of `CentredDensity.compute_scales`


@dataclass(frozen=True)
class _BlockApproximation:
    """A dense term's prior as factor @ Normal(means[c], sds[c] * multiplier), in its component c."""

    name: str
    factor: np.ndarray  # (size, size), lower triangular
    means: np.ndarray  # (components, size)
    sds: np.ndarray  # (components, size)

    def select_moments(self, scales: Scales, indicators: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return the means and the sds (points, size) in the components that `indicators` select."""
        sds = scales[self.name].reshape(-1, *self.sds.shape) * self.sds
        selected = indicators.get(self.name, np.zeros((1, 1), dtype=int))[:, None]
        return [np.take_along_axis(x, selected, 1)[:, 0] for x in np.broadcast_arrays(self.means, sds)]


class ConditionalNormal:
    """Whitens one predictor's latent coordinates, given each point's hyperparameters and indicators.

    Args:
        density: The density whose points are whitened.
        predictor: One of its predictors.
        points: Posterior draws (draws, size), around which the model is expanded.
        working: The IRLS terms, averaged over `points`, with residuals from their mean linear predictor.

    Attributes:
        indices: The coordinates that are whitened: the effects of the largest group term, which are
            eliminated level by level, then the other effects, then the coefficients.
        coefficients: Those of the coefficients.
        width: The number of array elements that one point takes.
    """

    def __init__(
        self, density: CentredDensity, predictor: Predictor, points: np.ndarray, working: WorkingData
    ) -> None:
        scales, self._noise_scale = density.compute_scales(points), working.noise_scale
        terms = [block for block in predictor.blocks if block.name in density.latent]
        self._blocks = [
            _approximate_prior(block, points[:, density.latent[block.name]], scales[block.name])
            for block in terms
        ]
        self._factor = linalg.block_diag(np.empty((0, 0)), *(block.factor for block in self._blocks))
        self._groups = sorted(predictor.groups, key=lambda group: -density.latent[group.name].size)
        self.coefficients = _concatenate_indices([density.latent[block.name] for block in terms])
        effects = [density.latent[group.name] for group in self._groups]
        self.indices = _concatenate_indices([*effects, self.coefficients])
        self._effect_count = len(self.indices) - len(self.coefficients)
        _check_dense_size(len(self.indices) - sum(indices.size for indices in effects[:1]))

        columns = centre_columns(predictor.columns, predictor.centre)
        columns = self._factor.T @ columns[_concatenate_indices([block.indices for block in terms])]
        bases = [sparse.csr_array((0, columns.shape[1])), *map(_build_sparse_basis, self._groups)]
        basis = sparse.vstack(bases, format="csr")
        mean_effects, mean_coefficients = np.split(self._read_values(points).mean(axis=0), [basis.shape[0]])
        response = working.residuals + mean_effects @ basis + mean_coefficients @ columns
        effect_gram, gram = _compute_gram(basis, np.vstack([columns, response]), working)

        level_count, column_count = effects[0].shape if effects else (0, 1)
        split = level_count * column_count
        leading = sparse.coo_array(effect_gram[:split, :split])
        if (leading.row // column_count != leading.col // column_count).any():  # noise links the levels
            level_count = split = 0
            _check_dense_size(len(self.indices))
        self._block_gram = np.zeros((level_count, column_count, column_count))
        if split:
            self._block_gram.reshape(split, -1)[leading.row, leading.col % column_count] = leading.data
        self._linear, self._coefficient_gram = gram[:-1, -1], gram[:-1, :-1]
        remaining = np.vstack([effect_gram[:, split:].toarray(), gram[split : self._effect_count, :-1].T])
        self._cross_gram, self._dense_gram = np.split(np.hstack([remaining, gram[:-1, :-1]]), [split])
        self.width = len(self.indices) * (len(self._dense_gram) + column_count)

    def transform_points(
        self, points: np.ndarray, scales: Scales, indicators: Mapping[str, np.ndarray], *, whiten: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates `indices` of `points`, whitened or restored, and log |d centred / dw|."""
        moments = [block.select_moments(scales, indicators) for block in self._blocks]
        means, sds = np.concatenate([np.empty((2, len(points), 0)), *moments], axis=-1)
        whitening = self._factorise_precision(scales, means, sds)
        location = np.pad(means, ((0, 0), (self._effect_count, 0)))
        if whiten:
            values = whitening.whiten_values(self._read_values(points) - location)
        else:
            values = whitening.restore_values(points[:, self.indices]) + location
            values[:, self._effect_count :] = values[:, self._effect_count :] @ self._factor.T
        return values, np.log(self._factor.diagonal()).sum() - whitening.compute_log_determinant()

    def _read_values(self, points: np.ndarray) -> np.ndarray:
        """Return x: the effects, and the coefficients divided by the fixed factors of their priors."""
        coefficients = linalg.solve_triangular(self._factor, points[:, self.coefficients].T, lower=True)
        return np.hstack([points[:, self.indices[: self._effect_count]], coefficients.T])

    def _factorise_precision(self, scales: Scales, means: np.ndarray, sds: np.ndarray) -> Whitening:
        weight = np.ones((len(means), 1))
        if self._noise_scale:
            weight = (self._noise_scale / scales[NOISE_SCALE]) ** 2
        blocks = weight[..., None, None] * self._block_gram
        cross, dense = weight[..., None] * self._cross_gram, weight[..., None] * self._dense_gram
        start = 0
        for number, group in enumerate(self._groups):
            size = len(group.columns)
            inverse = np.linalg.inv(scales[group.name].reshape(-1, 1, size, size))
            if number == 0 and len(self._block_gram):
                blocks += inverse.mT @ inverse
            else:
                levels = start + np.arange(len(group.levels) * size).reshape(-1, size, 1)
                dense[:, levels, levels.mT] += inverse.mT @ inverse
                start += levels.size
        diagonal = np.arange(start, dense.shape[-1])
        dense[:, diagonal, diagonal] += np.maximum(sds, _MIN_SCALE) ** -2
        linear = weight * (self._linear - means @ self._coefficient_gram.T)
        return factorise_precision(blocks, cross, dense, linear)


def _approximate_prior(block: DenseTerm, values: np.ndarray, multipliers: np.ndarray) -> _BlockApproximation:
    """Approximate a term's prior near its draws `values` (draws, size)."""
    prior, size = block.prior, values.shape[1]
    identity, ones = np.eye(size), np.ones((1, size))
    if mixture := prior.to_mixture():
        parts = [part.approximate_gaussian(size) for part in mixture.get_components()]
        means, sds = np.array([(part.mean, part.cholesky) for part in parts]).swapaxes(0, 1)
        return _BlockApproximation(block.name, identity, means, sds)
    normal = prior.approximate_gaussian(size)
    if prior.has_local_scales():
        return _BlockApproximation(block.name, identity, ones * (normal.mean if normal else 0.0), ones)
    if normal and prior.proper:
        deviations = (values - normal.mean) / multipliers
        normal = prior.approximate_near(deviations.mean(axis=0), deviations.var(axis=0)) or normal
        factor = normal.cholesky if normal.cholesky.ndim == 2 else np.diag(normal.cholesky)
        means = linalg.solve_triangular(factor, normal.mean, lower=True)
        return _BlockApproximation(block.name, factor, ones * means, ones)
    sds = _FLAT_SD_RATIO * values.std(axis=0)
    return _BlockApproximation(block.name, identity, ones * values.mean(axis=0), ones * sds)


def _build_sparse_basis(group: IndexedTerm) -> sparse.csr_array:
    """Return a group term's design matrix, transposed: (levels * columns, rows)."""
    size, row_count = len(group.columns), len(group.index)
    effects = group.index * size + np.arange(size)[:, None]
    entries = np.ravel(group.columns), (effects.ravel(), np.tile(np.arange(row_count), size))
    return sparse.csr_array(entries, shape=(len(group.levels) * size, row_count))


def _compute_gram(basis: Any, table: np.ndarray, working: WorkingData) -> tuple[Any, np.ndarray]:
    """Return Z W Z' (sparse) and [Z; A] W A', for the sparse `basis` Z and the dense `table` A."""
    root_weights = np.sqrt(working.weights)
    basis, table = sparse.csr_array(basis * root_weights), table * root_weights
    if working.decorrelate:
        basis, table = _map_sparse_rows(working.decorrelate, basis), working.decorrelate(table)
    return basis @ basis.T, np.vstack([basis @ table.T, table @ table.T])


def _map_sparse_rows(function: Callable[[np.ndarray], np.ndarray], matrix: Any) -> Any:
    """Apply `function` to dense blocks of the rows of `matrix`, and return the sparse result."""
    count, width = matrix.shape
    blocks = map_blocks(lambda rows: sparse.csr_array(function(matrix[rows].toarray())), count, width, 1)
    return sparse.vstack(list(blocks), format="csr")


def _concatenate_indices(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype=int), *arrays], axis=None)


def _check_dense_size(size: int) -> None:
    if size > MAX_DENSE_SIZE:
        raise InputError(
            f"The evidence is estimated for at most {MAX_DENSE_SIZE:,} coefficients and group effects in one "
            f"formula, not {size:,}. The largest group term does not count, unless correlated noise links "
            "its levels. Use `compare`, which has no such limit."
        )
