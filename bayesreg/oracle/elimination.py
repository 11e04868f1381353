"""The Normal posterior of the coefficients and the group effects at each of a batch of nodes.

Effects are written as F z, where z is standard Normal and F F' is their covariance. Givens rotations
eliminate the z of the block terms, for all levels at once. The rows that remain are stacked on the priors of
the dense columns and factorised by QR. With L levels of k block columns, and m dense columns, a node costs
O((L k + m) m**2). No cross product is formed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.design.arrays import PredictorRows
from bayesreg.oracle.conditional import iter_batches
from bayesreg.oracle.hyperparameters import Hyperparameters
from bayesreg.oracle.levels import EffectLayout, LevelRows
from bayesreg.oracle.prior import NormalPrior
from bayesreg.oracle.rows import compute_transitions


@dataclass(frozen=True, eq=False)
class Factorisation:
    """A batch of posteriors, as the R factors of least-squares problems with the response last.

    The dense unknowns are the centred coefficients less their prior mean, then the z of the dense terms.
    """

    layout: EffectLayout
    factors: list[np.ndarray]  # the F of each group term, (batch, columns, columns)
    centre: np.ndarray  # (coefficients,)
    prior_mean: np.ndarray  # (batch, coefficients)
    block: np.ndarray  # (batch, block columns, block columns + dense columns + 1, levels)
    dense: np.ndarray  # (batch, dense columns + 1, dense columns + 1)
    log_evidence: np.ndarray  # with the labelling's prior probability

    def project_rows(
        self, rows: PredictorRows, subtracted: tuple[PredictorRows, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance (batch, rows) of the linear predictor, without its offset.

        `subtracted` has training rows and multipliers (batch, rows), whose product is subtracted from it.
        """
        dense, block = self._eliminate_block(rows)
        variance = sum(
            compute_effect_variance(factor, group.matrix * (group.index >= shape[0])[:, None])
            for factor, group, shape in zip(self.factors, rows.groups, self.layout.shapes, strict=False)
            if (group.index >= shape[0]).any()
        )
        if subtracted:
            other, multipliers = subtracted
            other_dense, other_block = (part * multipliers[:, None] for part in self._eliminate_block(other))
            is_same_level = self.layout.get_levels(rows) == self.layout.get_levels(other)
            dense, block = dense - other_dense, block - other_block * is_same_level
            variance += (other_block**2).sum(axis=1) * ~is_same_level
        loadings = np.linalg.inv(self.dense[:, :-1, :-1]).mT @ dense[:, :-1]
        mean = np.vecmat(self.dense[:, :-1, -1], loadings) - dense[:, -1]
        return mean, variance + (loadings**2).sum(axis=1) + (block**2).sum(axis=1)

    def _eliminate_block(self, rows: PredictorRows) -> tuple[np.ndarray, np.ndarray]:
        """Return (d, b): a row's linear predictor is d @ [dense unknowns, -1] + b @ its level's own noise."""
        layout, width = self.layout, self.layout.block_width
        table = np.pad(layout.build_table(rows).T, ((0, 1), (0, 0)))
        table = np.repeat(table[None], len(self.dense), axis=0)
        _standardise_block(layout, self.factors, table)
        _standardise_dense(layout, self.factors, self.centre, self.prior_mean, table[:, width:])
        levels = layout.get_levels(rows)
        for k in range(width):  # forward substitution
            pivot_row = self.block[:, k, k:][..., levels]
            table[:, k] /= pivot_row[:, 0]
            table[:, k + 1 :] -= table[:, k, None] * pivot_row[:, 1:]
        return table[:, width:], table[:, :width]

    def compute_coefficient_loadings(self) -> np.ndarray:
        """Return B (batch, coefficients, dense columns), where B B' is the coefficients' covariance."""
        loadings = np.linalg.inv(self.dense[:, :-1, :-1])[:, : len(self.centre)]
        loadings[:, :1] -= (self.centre @ loadings)[:, None]
        return loadings

    def draw_unknowns(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return one draw from each posterior: the coefficients, then each term's effects."""
        layout, count, width = self.layout, len(self.dense), self.layout.block_width
        target = self.dense[:, :-1, -1:] + rng.standard_normal((count, layout.dense_count, 1))
        dense = np.linalg.solve(self.dense[:, :-1, :-1], target)[..., 0]
        block = self.block[:, :, -1] + rng.standard_normal((count, width, layout.level_count))
        block -= np.einsum("nkdl,nd->nkl", self.block[:, :, width:-1], dense)
        for k in reversed(range(width)):  # back substitution
            block[:, k] -= (self.block[:, k, k + 1 : width] * block[:, k + 1 :]).sum(axis=1)
            block[:, k] /= self.block[:, k, k]
        coefficients = dense[:, : len(self.centre)] + self.prior_mean
        coefficients[:, :1] -= (coefficients @ self.centre)[:, None]
        standard = {term: block[:, columns].mT for term, columns in layout.block_columns.items()}
        for term, columns in layout.dense_terms.items():
            standard[term] = dense[:, columns].reshape(count, *layout.shapes[term])
        return [coefficients, *(standard[term] @ factor.mT for term, factor in enumerate(self.factors))]


def compute_effect_variance(factor: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the variance (batch, rows) that a new level adds to rows with the varying columns `matrix`."""
    return ((factor.mT @ matrix.T) ** 2).sum(axis=1)


@dataclass(frozen=True, eq=False)
class ConditionalModel:
    """The Gaussian linear model that remains when a node and a labelling are given."""

    rows: LevelRows
    prior: NormalPrior
    hyperparameters: Hyperparameters

    @property
    def stacked_shape(self) -> tuple[int, int]:
        """The number of rows and columns in the least-squares problem of the dense columns."""
        width = self.rows.layout.dense_count + 1
        return self.rows.block_lags.size + len(self.rows.shared_lags) + width, width

    def compute_log_density(self, nodes: np.ndarray) -> np.ndarray:
        """Return the joint log density of the data, the node and the labelling, as (nodes, labellings)."""
        count = len(self.prior.mean)
        batches = self.iter_factorisations(nodes.repeat(count, axis=0), np.tile(np.arange(count), len(nodes)))
        log_evidence = np.concatenate([batch.log_evidence for _, batch in batches]).reshape(-1, count)
        log_density = log_evidence + self.hyperparameters.compute_log_prior(nodes)[:, None]
        return np.fmax(log_density, -1e100)

    def iter_factorisations(
        self, nodes: np.ndarray, labellings: np.ndarray, row_count: int = 0
    ) -> Iterator[tuple[slice, Factorisation]]:
        """Yield batches of the pairs (node, labelling), with room for projecting `row_count` rows."""
        height, width = self.stacked_shape
        for batch in iter_batches(
            len(nodes), 4 * (height + row_count) * (width + self.rows.layout.block_width)
        ):
            check_deadline()
            with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
                factorisation = self._factorise(nodes[batch], labellings[batch])
            yield batch, factorisation

    def _factorise(self, nodes: np.ndarray, labellings: np.ndarray) -> Factorisation:
        rows, layout, prior, count = self.rows, self.rows.layout, self.prior, len(nodes)
        factors = [group.compute_factor(nodes) for group in self.hyperparameters.groups]
        log_sigma, mean = self.hyperparameters.compute_log_sigma(nodes), prior.mean[labellings]
        decay, sds = compute_transitions(self.hyperparameters.compute_rho(nodes)[:, None], rows.lags)
        scale = np.exp(-log_sigma)[:, None] / sds

        def whiten_rows(copies: np.ndarray, lags: np.ndarray) -> np.ndarray:
            table = copies[0] if len(copies) == 1 else copies[0] - decay[:, lags] * copies[1]
            return table * (scale[:, lags] if len(rows.lags) > 1 else scale.reshape(-1, *[1] * lags.ndim))

        (height, width), block_width = self.stacked_shape, layout.block_width
        stacked, start = np.zeros((count, width, height)), width + len(rows.shared_lags)
        stacked[..., width:start] = whiten_rows(rows.shared, rows.shared_lags[None])
        block = np.zeros((count, block_width, block_width + width, layout.level_count))
        block[:, range(block_width), range(block_width)] = 1  # the prior of z
        for k, lags in enumerate(rows.block_lags):
            row = whiten_rows(rows.block[:, k], lags[None])
            _standardise_block(layout, factors, row)
            _standardise_dense(layout, factors, prior.centre, mean, row[:, block_width:])
            _absorb_row(block, row)
            stacked[..., start + k * len(lags) : start + (k + 1) * len(lags)] = row[:, block_width:]
        _standardise_dense(layout, factors, prior.centre, mean, stacked[..., width:start])

        log_scales = self.hyperparameters.compute_log_block_scales(nodes)
        log_sd = np.log(prior.sd[labellings]) + prior.times_noise[labellings] * log_sigma[:, None]
        log_sd += np.take_along_axis(log_scales, prior.scale_index[labellings], axis=1)
        size, effects = len(prior.centre), range(len(prior.centre), width - 1)
        stacked[:, :size, :size] = prior.whitener.T * np.exp(-log_sd)[:, None]
        stacked[:, effects, effects] = 1
        dense = np.linalg.qr(stacked.mT, mode="r")

        log_evidence = np.where(np.isfinite(log_sd), np.log(np.diag(prior.whitener)) - log_sd, 0).sum(axis=1)
        log_evidence -= (
            np.log(np.abs(np.linalg.diagonal(dense)[:, :-1])).sum(axis=1) + dense[:, -1, -1] ** 2 / 2
        )
        log_evidence -= np.log(block[:, range(block_width), range(block_width)]).sum(axis=(1, 2))
        log_evidence -= rows.n_rows * (log_sigma + np.log(2 * np.pi) / 2) + np.log(sds) @ rows.lag_counts
        log_evidence += rows.log_jacobian + prior.log_weight[labellings]
        return Factorisation(layout, factors, prior.centre, mean, block, dense, log_evidence)


def _absorb_row(upper: np.ndarray, row: np.ndarray) -> None:
    """Merge `row` (batch, columns, levels) into the R factors `upper`, in place, by Givens rotations."""
    for k in range(upper.shape[1]):
        norm = np.sqrt(upper[:, k, k] ** 2 + row[:, k] ** 2)
        cosine, sine = (upper[:, k, k] / norm)[:, None], (row[:, k] / norm)[:, None]
        top, bottom = upper[:, k, k + 1 :], row[:, k + 1 :]
        moved = sine * top
        top *= cosine
        top += sine * bottom
        bottom *= cosine
        bottom -= moved
        upper[:, k, k] = norm


def _standardise_block(layout: EffectLayout, factors: list[np.ndarray], table: np.ndarray) -> None:
    """Change the block columns of `table` (batch, columns, rows) to those of z, in place."""
    for term, columns in layout.block_columns.items():
        table[:, columns] = factors[term].mT @ table[:, columns]


def _standardise_dense(
    layout: EffectLayout, factors: list[np.ndarray], centre: np.ndarray, mean: np.ndarray, table: np.ndarray
) -> None:
    """Change `table` (batch, dense columns + 1, rows) to the columns of the dense unknowns, in place."""
    table[:, : len(centre)] -= centre[:, None] * table[:, :1]
    table[:, -1] -= np.vecmat(mean, table[:, : len(centre)])
    for term, columns in layout.dense_terms.items():
        by_level = table[:, columns].reshape(len(table), *layout.shapes[term], table.shape[-1])
        standardised = np.einsum("nij,nlir->nljr", factors[term], by_level)
        table[:, columns] = standardised.reshape(table[:, columns].shape)
