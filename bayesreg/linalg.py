"""Row reductions for the sampler and the default priors. The oracle has its own, to check these."""

import numpy as np

from bayesreg.deadline import check_deadline

_BLOCK_CELLS = 2**15  # a block of rows fits in the processor's cache


def compute_r_factor(*parts: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the upper triangular R with R'R = A'WA, where A has `parts` (vectors or matrices) as columns.

    This is a sequential tall-skinny QR. A'A is never formed, since that would square the condition number.
    The R factors of two sets of rows merge as `compute_r_factor(np.vstack([first, second]))`. R has as many
    rows as A, up to its number of columns.
    """
    from scipy.linalg.lapack import dtpqrt  # checking a batch file needs no SciPy

    columns = [part[:, None] if part.ndim == 1 else part for part in parts]
    n_rows, width = len(columns[0]), sum(part.shape[1] for part in columns)

    def build_block(rows: slice) -> np.ndarray:
        block = np.empty((len(columns[0][rows]), width), order="F")
        np.concatenate([part[rows] for part in columns], axis=1, out=block)
        if weights is not None:
            block *= np.sqrt(weights[rows, None])
        return block

    step, panel_width = max(_BLOCK_CELLS // width, 2 * width), min(width, 4 if width < 100 else 32)
    factor = np.linalg.qr(build_block(slice(step)), mode="r")
    for start in range(step, n_rows, step):
        check_deadline()
        block = build_block(slice(start, start + step))
        factor = dtpqrt(0, panel_width, factor, block, overwrite_a=True, overwrite_b=True)[0]
    return factor


def sum_by_group(values: np.ndarray, index: np.ndarray, n_groups: int) -> np.ndarray:
    """Sum `values` (..., rows) over the rows of each group, as (..., groups)."""
    sums = [np.bincount(index, vector, n_groups) for vector in values.reshape(-1, len(index))]
    return np.reshape(sums, (*values.shape[:-1], n_groups))
