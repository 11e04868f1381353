"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari et al. 2021), for many parameters at once.

The tests check that these equal ArviZ's. ArviZ takes about 2 ms a parameter and a second to import, which is
more than most fits here take to sample.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesreg.convergence.ranks import assign_scores, compute_scores, merge_distances, sort_rows
from bayesreg.jit import jit_entry, jit_noalloc

NAMES = ("mean", "sd", "mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat")
_TAIL_LOW, _TAIL_HIGH = 0.05, 0.95
_BATCH_CELLS, _MAX_THREADS = 2**17, 8
_TILE_DRAWS = 8  # one cache line of a row


def summarise_chains(draws: np.ndarray, cores: int = 1) -> dict[str, np.ndarray]:
    """Return each statistic in `NAMES` for `draws` (chain, draw, ...), with the shape of one draw.

    `draws` may have any strides and real dtype. It is copied in small batches, and summed as float64.
    """
    n_chains, n_draws, *shape = draws.shape
    levels = np.atleast_3d(draws)
    width = math.prod(shape[1:])
    result = np.empty((len(NAMES), levels.shape[2] * width))
    step = max(1, _BATCH_CELLS // max(n_chains * n_draws * width, 1))
    split_size = 2 * n_chains * (n_draws // 2)
    scores = compute_scores(split_size)

    def fill_batch(start: int) -> None:
        rows = _split_chains(levels[:, :, start : start + step])
        out = np.empty((len(NAMES), len(rows)))
        buffer, scratch = np.empty(split_size), np.empty((2, split_size + 1), dtype=np.uint32)
        _fill_moments(rows, out)
        _fill_diagnostics(rows, *sort_rows(rows, out[0], out[1]), 2 * n_chains, scores, buffer, scratch, out)
        result[:, start * width : (start + step) * width] = out

    starts = range(0, levels.shape[2] if width else 0, step)
    thread_count = min(cores, len(starts), _MAX_THREADS)
    with ThreadPoolExecutor(max(thread_count, 1)) as pool:  # it starts no thread until it is used
        list((pool.map if thread_count > 1 else map)(fill_batch, starts))
    return {name: values.reshape(shape) for name, values in zip(NAMES, result, strict=True)}


def compute_ess(draws: np.ndarray) -> np.ndarray:
    """Return the effective sample size of the mean, for `draws` of shape (chain, draw, ...)."""
    n_chains, n_draws, *shape = draws.shape
    rows = _split_chains(draws)[:, : 2 * n_chains * (n_draws // 2)]
    return np.reshape([_compute_row_ess(row, 2 * n_chains) for row in rows], shape)


def _split_chains(draws: np.ndarray) -> np.ndarray:
    """Return `draws` (chain, draw, ...) as float64 rows (parameter, draws of all chains).

    A row has each half of each chain in turn, so that drift raises R-hat. The middle draws of chains of odd
    length belong to neither half, and come last.
    """
    n_chains, n_draws, *shape = draws.shape
    rows = np.empty((math.prod(shape), n_chains * n_draws))
    columns = draws.reshape(n_chains, n_draws, len(rows))
    _transpose_draws(columns if draws.dtype in (np.float32, np.float64) else columns.astype(float), rows)
    if n_draws % 2:
        rows[:, -n_chains:] = columns[:, n_draws // 2].T
    return rows


@jit_entry
def _transpose_draws(draws: np.ndarray, rows: np.ndarray) -> None:
    n_chains, n_draws, _ = draws.shape
    half = n_draws // 2
    for split in range(2 * n_chains):
        chain, source, target = draws[split // 2], split % 2 * (n_draws - half), split * half
        for tile in range(0, half, _TILE_DRAWS):
            count = half - tile if half - tile < _TILE_DRAWS else _TILE_DRAWS
            for k in range(len(rows)):
                for i in range(count):
                    rows[k, np.uint64(target + tile + i)] = chain[np.uint64(source + tile + i), k]


@jit_entry
def _fill_moments(rows: np.ndarray, out: np.ndarray) -> None:
    """Write each row's `mean` and `sd` to `out[:2]`."""
    for k in range(len(rows)):
        mean, squares = _compute_mean(rows[k]), 0.0
        for i in range(rows.shape[1]):
            squares += (rows[k, i] - mean) ** 2
        out[0, k], out[1, k] = mean, np.sqrt(squares / (rows.shape[1] - 1))


@jit_entry
def _fill_diagnostics(
    rows: np.ndarray,
    sorted_rows: np.ndarray,
    orders: np.ndarray,
    n_splits: int,
    scores: np.ndarray,
    buffer: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the statistics after `sd` in `NAMES` to `out[2:]`, given the moments in `out[:2]`.

    `sorted_rows` and `orders` are from `sort_rows`, and `scores` from `compute_scores`. `buffer` has an
    entry for each draw of the split chains, and `scratch` two rows with one more. Only `scores` is preserved.
    """
    n, total = len(buffer), rows.shape[1]
    for k in range(len(rows)):
        row, ordered, order, mean = rows[k], sorted_rows[k], orders[k], out[0, k]
        for i in range(n):
            buffer[i] = row[i]
        out[2, k] = out[1, k] / np.sqrt(_compute_geyer_ess(buffer, n_splits)[0])

        for i in range(n):
            buffer[i] = (row[i] - mean) ** 2
        mean_square, squares = _compute_mean(buffer), 0.0
        for i in range(n):
            squares += (buffer[i] - mean_square) ** 2
        error = squares / n / _compute_geyer_ess(buffer, n_splits)[0]  # the squared MCSE of `mean_square`
        out[3, k] = np.sqrt(error / mean_square / 4) if mean_square > 0 else 0.0

        low, high = ordered[np.int64(_TAIL_LOW * (total - 1))], ordered[np.int64(_TAIL_HIGH * (total - 1))]
        out[5, k] = np.inf
        for quantile in (low, high):
            for i in range(n):
                buffer[i] = 1.0 if row[i] <= quantile else 0.0
            ess = _compute_geyer_ess(buffer, n_splits)[0]
            out[5, k] = ess if ess < out[5, k] else out[5, k]

        count = 0
        for i in range(total if total > n else 0):  # drop the middle draws of chains of odd length
            ordered[count], order[count] = ordered[i], order[i]
            count += order[i] < n
        assign_scores(ordered, order, scores, scratch[0], buffer)
        out[4, k], bulk_r_hat = _compute_geyer_ess(buffer, n_splits)

        median = (ordered[n // 2 - 1] + ordered[n // 2]) / 2
        for i in range(n):
            buffer[i] = abs(ordered[i] - median)
        # Non-negative floats are in the same order as their bits, and integers compare faster.
        merge_distances(buffer.view(np.int64), order, row.view(np.int64), scratch[1])
        assign_scores(row, scratch[1], scores, scratch[0], buffer)
        within, pooled = _centre_chains(buffer, n_splits)
        folded_r_hat = np.sqrt(pooled / within)
        out[6, k] = folded_r_hat if folded_r_hat > bulk_r_hat else bulk_r_hat


@jit_entry
def _compute_row_ess(row: np.ndarray, n_splits: int) -> float:
    return _compute_geyer_ess(row, n_splits)[0]


@jit_noalloc
def _compute_mean(x: np.ndarray) -> float:
    shift = 0.0
    for i in range(len(x)):
        shift += x[i] - x[0]  # so that a constant has a variance of exactly zero
    return x[0] + shift / len(x)


@jit_noalloc
def _centre_chains(x: np.ndarray, n_chains: int) -> tuple[float, float]:
    """Centre each of the consecutive chains in `x`, and return the within-chain and pooled variances."""
    length = len(x) // n_chains
    squares = grand_mean = between = 0.0
    for c in range(n_chains):
        chain = x[c * length : (c + 1) * length]
        mean = _compute_mean(chain)
        for i in range(len(chain)):
            chain[i] -= mean
            squares += chain[i] * chain[i]
        deviation = mean - grand_mean  # Welford's update
        grand_mean += deviation / (c + 1)
        between += deviation * deviation * c / (c + 1)
    return squares / (len(x) - n_chains), squares / len(x) + between / (n_chains - 1)


@jit_noalloc
def _compute_autocovariances(x: np.ndarray, n_chains: int, lag: int) -> tuple[float, float]:
    """Return the autocovariances at `lag` and `lag` + 1 of the consecutive centred chains in `x`."""
    n, length = len(x), len(x) // n_chains
    near, far = np.uint64(lag), np.uint64(lag + 1)  # numba checks each signed index for a negative value
    first, second = x[n - lag - 1] * x[n - 1], 0.0
    for i in range(np.uint64(n) - far):
        first += x[i] * x[i + near]
        second += x[i] * x[i + far]
    # One long loop is faster than one for each chain, but its products across chains must be removed.
    for c in range(1, n_chains):
        second -= x[c * length - lag - 1] * x[c * length]
        for i in range(np.uint64(c * length - lag), np.uint64(c * length)):
            first -= x[i] * x[i + near]
            second -= x[i] * x[i + far]
    return first / n, second / n


@jit_noalloc
def _compute_geyer_ess(x: np.ndarray, n_chains: int) -> tuple[float, float]:
    """Return the ESS and R-hat of the consecutive chains in `x`, which is overwritten.

    The ESS is draws / tau, with the autocorrelation time tau from Geyer's initial monotone sequence. Chains
    that mix well need only a few lags, so direct sums are faster than a Fourier transform.
    """
    within, pooled = _centre_chains(x, n_chains)
    if pooled == 0:
        return float(len(x)), np.nan
    tau, pair, lag = -1.0, np.inf, np.int64(0)
    while True:
        even, odd = _compute_autocovariances(x, n_chains, lag)
        even, odd = 1 - (within - even) / pooled if lag else 1.0, 1 - (within - odd) / pooled
        if not (lag < len(x) // n_chains - 4 and even + odd > 0):
            break
        pair = even + odd if even + odd < pair else pair
        tau += 2 * pair
        lag += 2
    if even > 0 or even + odd >= 0:
        tau += even
    min_tau = 1 / np.log10(len(x))
    return len(x) / (min_tau if min_tau > tau else tau), np.sqrt(pooled / within)
