"""Batched whitening under a precision matrix whose leading part is block diagonal."""

from dataclasses import dataclass

import numpy as np

_JITTER = 1e-11  # relative, on the diagonal, so that rounding cannot make a precision indefinite


@dataclass(frozen=True)
class Whitening:
    """The map w = L'v - inv(L) b, which makes v ~ Normal(inv(Q) b, inv(Q)) standard, where Q = L L'.

    v concatenates `levels` blocks of `columns` entries and a dense part. Arrays start with a batch axis.

    Attributes:
        block_factor: The diagonal blocks of L, (batch, levels, columns, columns).
        coupling: The transpose of L's off-diagonal part, (batch, levels * columns, dense).
        dense_factor: The Cholesky factor of the Schur complement, (batch, dense, dense).
        shift: inv(L) b, (batch, size).
    """

    block_factor: np.ndarray
    coupling: np.ndarray
    dense_factor: np.ndarray
    shift: np.ndarray

    def compute_log_determinant(self) -> np.ndarray:
        """Return log |dw / dv|, (batch,)."""
        blocks, dense = (np.log(np.linalg.diagonal(x)) for x in (self.block_factor, self.dense_factor))
        return blocks.sum(axis=(1, 2)) + dense.sum(axis=1)

    def whiten_values(self, values: np.ndarray) -> np.ndarray:
        """Return w for v = `values`, (batch, size)."""
        blocks, dense = np.hsplit(values, [self.coupling.shape[1]])
        leading = np.vecmat(blocks.reshape(self.block_factor.shape[:-1]), self.block_factor)
        leading = leading.reshape(blocks.shape) + np.matvec(self.coupling, dense)
        return np.hstack([leading, np.vecmat(dense, self.dense_factor)]) - self.shift

    def restore_values(self, whitened: np.ndarray) -> np.ndarray:
        """Return v for w = `whitened`, (batch, size)."""
        blocks, dense = np.hsplit(whitened + self.shift, [self.coupling.shape[1]])
        dense = _solve_transposed(self.dense_factor, dense)
        leading = (blocks - np.matvec(self.coupling, dense)).reshape(self.block_factor.shape[:-1])
        return np.hstack([_solve_transposed(self.block_factor, leading).reshape(blocks.shape), dense])


def factorise_precision(
    blocks: np.ndarray, cross: np.ndarray, dense: np.ndarray, linear: np.ndarray
) -> Whitening:
    """Return the `Whitening` for Q = [[block_diag(blocks), cross], [cross', dense]] and b = `linear`.

    The shapes are those of `Whitening`'s attributes. The cost is linear in the number of blocks.
    """
    block_factor = np.linalg.cholesky(blocks * (1 + _JITTER * np.eye(blocks.shape[-1])))
    leading, trailing = np.hsplit(linear, [cross.shape[1]])
    right_side = np.concatenate([cross, leading[..., None]], axis=-1)
    solved = _solve_lower(block_factor, right_side.reshape(*blocks.shape[:-1], right_side.shape[-1]))
    solved = solved.reshape(right_side.shape)
    coupling, leading = np.ascontiguousarray(solved[..., :-1]), solved[..., -1]
    schur = dense * (1 + _JITTER * np.eye(dense.shape[-1])) - coupling.mT @ coupling
    dense_factor = np.linalg.cholesky(schur)
    trailing = _solve_lower(dense_factor, (trailing - np.vecmat(leading, coupling))[..., None])[..., 0]
    return Whitening(block_factor, coupling, dense_factor, np.hstack([leading, trailing]))


def _solve_lower(lower: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Solve by forward substitution, vectorised over the batch, which SciPy would loop over in Python."""
    solution = np.empty_like(right_side)
    for row in range(lower.shape[-1]):
        known = np.einsum("...j,...jk->...k", lower[..., row, :row], solution[..., :row, :])
        solution[..., row, :] = (right_side[..., row, :] - known) / lower[..., row, row, None]
    return solution


def _solve_transposed(lower: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve lower' x = `vectors`. With both axes reversed, that matrix is lower triangular."""
    return _solve_lower(lower.mT[..., ::-1, ::-1], vectors[..., ::-1, None])[..., ::-1, 0]
