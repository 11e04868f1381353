"""The Normal posterior given the component indicators and the learned scale, solved once for every sigma.

The data's rows and the prior's rows are stacked and factorised as Q U at a reference sigma. An SVD of the
rows of Q that scale with sigma gives a rotation V. In the coordinates z = V'U coef the precision is diagonal,

    data_precision * (reference / sigma)**2 + prior_precision,

so another sigma costs only a few sums. Columns are never mixed before the QR, so their units do not matter.
docs/closed-forms.md has the derivation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg.oracle.prior import NormalPrior
from bayesreg.oracle.rows import ReducedRows

_BATCH_CELLS = 2**19
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class Conditionals:
    """A batch of posteriors `coef = origin + basis @ z`, in which the entries of z are independent.

    Every array starts with the batch axis. Residuals and precisions are those at the reference sigma.
    """

    origin: np.ndarray
    basis: np.ndarray
    data_precision: np.ndarray  # the part of each z's precision that is proportional to 1 / sigma**2
    prior_precision: np.ndarray  # the part that is constant
    projection: np.ndarray  # of the scaled rows' residual, on each z
    residual_squares: np.ndarray  # the sum of squares of that residual that is orthogonal to every z
    log_evidence: np.ndarray  # at the reference sigma, with the labelling's prior probability
    n_scaled: np.ndarray  # the number of rows, of data and prior, whose sd is a multiple of sigma
    log_reference: np.ndarray

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, index: Any) -> Conditionals:
        return Conditionals(**{name: array[index] for name, array in vars(self).items()})

    def compute_log_evidence(self, log_sigma: np.ndarray) -> np.ndarray:
        """Return the log density of the data and the labelling, as (batch, sigmas)."""
        result = np.empty((len(self), len(log_sigma)))
        for rows in iter_batches(len(self), len(log_sigma) * self.origin.shape[1]):
            batch = self[rows]
            log_ratio, precision = batch._compute_precisions(log_sigma)
            slope = batch.residual_squares[:, None] + (batch.projection[:, None] ** 2 @ (1 / precision))[:, 0]
            change = batch.n_scaled[:, None] * log_ratio - np.log(precision).sum(axis=1)
            result[rows] = batch.log_evidence[:, None] + (change - np.expm1(log_ratio) * slope) / 2
        return result

    def compute_moments(self, log_sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the variances of z, both (batch, coefficients, sigmas)."""
        log_ratio, precision = self._compute_precisions(log_sigma)
        score = (self.projection * np.sqrt(self.data_precision))[..., None] * np.expm1(log_ratio)[:, None]
        return score / precision, 1 / precision

    def _compute_precisions(self, log_sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log ratio of the noise precision to its reference, and the precisions of z."""
        log_ratio = np.clip(2 * (self.log_reference[:, None] - log_sigma), -500, 500)
        precision = self.data_precision[..., None] * np.exp(log_ratio)[:, None]
        precision += self.prior_precision[..., None]
        return log_ratio, precision


def count_batch_items(cells_per_item: int) -> int:
    """Return the number of items that roughly fit in the processor's cache."""
    return max(1, _BATCH_CELLS // max(cells_per_item, 1))


def iter_batches(count: int, cells_per_item: int) -> Iterator[slice]:
    """Yield slices of `count` items, with `count_batch_items` in each."""
    step = count_batch_items(cells_per_item)
    return (slice(start, start + step) for start in range(0, count, step))


def concatenate_batches(batches: Sequence[Conditionals]) -> Conditionals:
    arrays = zip(*(vars(batch).values() for batch in batches), strict=True)
    return batches[0] if len(batches) == 1 else Conditionals(*map(np.concatenate, arrays))


@dataclass(frozen=True, eq=False)
class PivotedRows(ReducedRows):
    """Rows for the centred coefficients from a rank-revealing QR, with rounding error set to zero.

    Under a prior far wider than the data, rounding error between collinear columns would count as evidence.
    `matrix` is (rank + 1, coefficients). Its last row is zero, and there `response` is the residual norm.
    """

    order: np.ndarray  # the permutation of the columns that makes `matrix` upper triangular

    def solve_least_squares(self) -> np.ndarray:
        """Return the least-squares coefficients, with zeros for the redundant columns."""
        fitted, leading = np.zeros(len(self.order)), self.order[: len(self.matrix) - 1]
        fitted[leading] = linalg.solve_triangular(self.matrix[:-1, leading], self.response[:-1])
        return fitted


def factorise_with_pivoting(rows: ReducedRows, centre: np.ndarray) -> PivotedRows:
    """Subtract `centre` from the columns of `rows`, and truncate them to their numerical rank."""
    norms = np.linalg.norm(rows.matrix, axis=0)
    norms[norms == 0] = 1
    centred = rows.matrix - rows.matrix[:, :1] * centre
    orthogonal, upper, order = linalg.qr(centred / norms, pivoting=True)
    rank, response = np.count_nonzero(np.abs(np.diag(upper)) > _RANK_TOLERANCE), rows.response @ orthogonal
    matrix = np.zeros((rank + 1, len(order)))
    matrix[:rank, order] = upper[:rank] * norms[order]
    response = np.append(response[:rank], linalg.norm(response[rank:]))
    return PivotedRows(matrix, response, rows.n_rows, rows.log_jacobian, order)


def solve_conditionals(
    rows: PivotedRows, prior: NormalPrior, log_reference: float, log_learned: float
) -> Conditionals:
    """Return one posterior for each labelling, at the learned scale `exp(log_learned)`."""
    log_sd = np.log(prior.sd) + prior.times_noise * log_reference + prior.times_learned * log_learned
    batches = iter_batches(len(log_sd), 4 * prior.whitener.size)
    solved = [_solve_batch(rows, prior, batch, log_sd[batch], log_reference) for batch in batches]
    return concatenate_batches(solved)


def _solve_batch(
    rows: PivotedRows, prior: NormalPrior, batch: slice, log_sd: np.ndarray, log_reference: float
) -> Conditionals:
    mean, times_noise, proper = prior.mean[batch], prior.times_noise[batch], np.isfinite(log_sd)
    sigma, count, (n_data, size) = np.exp(log_reference), len(mean), rows.matrix.shape
    data_rows = np.broadcast_to(rows.matrix / sigma, (count, n_data, size))
    stacked = np.concatenate([data_rows, prior.whitener * np.exp(-log_sd)[..., None]], axis=1)
    target = np.concatenate([(rows.response - mean @ rows.matrix.T) / sigma, np.zeros_like(mean)], axis=1)
    orthogonal, upper = np.linalg.qr(stacked[..., rows.order])
    explained = np.vecmat(target, orthogonal)
    residual = target - np.matvec(orthogonal, explained)

    scaled = np.concatenate([np.ones((count, n_data), dtype=bool), times_noise], axis=1)
    left, cosine, rotation = np.linalg.svd(orthogonal * scaled[..., None], full_matrices=False)
    sine_squared = (((orthogonal[:, n_data:] * ~times_noise[..., None]) @ rotation.mT) ** 2).sum(axis=1)
    projection = np.vecmat(residual * scaled, left)
    # No fixed prior constrains the first directions, so rounding error must not bound their variance.
    constrained = np.arange(size) >= (times_noise | ~proper).sum(axis=1, keepdims=True)

    solved = np.linalg.solve(upper, np.concatenate([explained[..., None], rotation.mT], axis=2))
    solved = solved[:, np.argsort(rows.order)]
    solved[..., 0] += mean
    solved[:, :1] -= (prior.centre @ solved)[:, None]
    log_evidence = np.where(proper, np.log(np.diag(prior.whitener)) - log_sd, 0).sum(axis=1)
    log_evidence -= np.log(np.abs(np.linalg.diagonal(upper))).sum(axis=1)
    log_evidence -= rows.n_rows * (log_reference + np.log(2 * np.pi) / 2)
    return Conditionals(
        origin=solved[..., 0],
        basis=solved[..., 1:],
        data_precision=cosine**2,
        prior_precision=sine_squared * constrained,
        projection=projection * constrained,
        residual_squares=((residual * scaled - np.matvec(left, projection)) ** 2).sum(axis=1),
        log_evidence=log_evidence
        - (residual**2).sum(axis=1) / 2
        + rows.log_jacobian
        + prior.log_weight[batch],
        n_scaled=rows.n_rows + times_noise.sum(axis=1),
        log_reference=np.full(count, log_reference),
    )
