"""Sorting and rank normalisation of each parameter's draws.

The loops avoid branches that depend on the draws, which would be mispredicted. Their array indices are
unsigned, since numba checks each signed index for a negative value.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from bayesreg.jit import jit_entry, jit_noalloc

_DIGIT_BITS = 10
_RADIX = 1 << _DIGIT_BITS
_KEY_RANGE_SDS = 16  # the width of the interval around the mean in which the keys distinguish values
_MAX_MEAN_SHIFTS = 8  # per draw; beyond this an insertion sort is slower than `np.argsort`


def sort_rows(rows: np.ndarray, means: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `rows` (parameter, draw) sorted along the last axis, and the uint32 indices that sort them.

    A radix sort of the standardised draws, quantised to two digits, nearly sorts a row, and an insertion
    sort of the values makes the order exact. Together they are several times faster than `np.argsort`.
    """
    ordered, orders = np.empty_like(rows), np.empty(rows.shape, dtype=np.uint32)
    scratch, offsets = np.empty((2, rows.shape[1]), dtype=np.uint32), np.empty((2, _RADIX), dtype=np.uint32)
    is_sorted = np.empty(len(rows), dtype=bool)
    _sort_rows(rows, means, sds, scratch, offsets, ordered, orders, is_sorted)
    for k in np.flatnonzero(~is_sorted):  # such as a row with very heavy tails, whose keys collide
        orders[k] = np.argsort(rows[k])
        ordered[k] = rows[k, orders[k]]
    return ordered, orders


@lru_cache(maxsize=8)
def compute_scores(n: int) -> np.ndarray:
    """Return the Normal score of each rank 1, 1.5, 2, ..., n. Ties share their average rank."""
    return ndtri((np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4))


@jit_entry
def _sort_rows(
    rows: np.ndarray,
    means: np.ndarray,
    sds: np.ndarray,
    scratch: np.ndarray,
    offsets: np.ndarray,
    ordered: np.ndarray,
    orders: np.ndarray,
    is_sorted: np.ndarray,
) -> None:
    max_key, keys = _RADIX**2 - 1.0, scratch[0]
    for k in range(len(rows)):
        row, mean, scale = rows[k], means[k], max_key / (_KEY_RANGE_SDS * sds[k])
        for i in range(len(row)):
            key = (row[i] - mean) * scale + max_key / 2
            key = key if key > 0 else 0.0  # NaN too
            keys[i] = np.int32(key if key < max_key else max_key)
        _argsort_keys(keys, offsets, scratch[1], orders[k])
        is_sorted[k] = _finish_sort(row, orders[k], ordered[k])


@jit_noalloc
def _argsort_keys(keys: np.ndarray, offsets: np.ndarray, by_low_digit: np.ndarray, order: np.ndarray) -> None:
    """Write the indices that sort the two-digit `keys` to `order`, least significant digit first."""
    mask, shift = np.uint32(_RADIX - 1), np.uint32(_DIGIT_BITS)
    low, high = offsets[0], offsets[1]
    for digit in range(_RADIX):
        low[digit] = high[digit] = 0
    for i in range(len(keys)):
        key = keys[i]
        low[key & mask] += 1
        high[key >> shift] += 1
    low_total = high_total = 0
    for digit in range(_RADIX):
        low[digit], low_total = low_total, low_total + low[digit]
        high[digit], high_total = high_total, high_total + high[digit]
    for i in range(len(keys)):
        bucket = keys[i] & mask
        target = low[bucket]
        low[bucket], by_low_digit[target] = target + 1, i
    for i in range(len(keys)):
        index = by_low_digit[i]
        bucket = keys[index] >> shift
        target = high[bucket]
        high[bucket], order[target] = target + 1, index


@jit_noalloc
def _finish_sort(row: np.ndarray, order: np.ndarray, ordered: np.ndarray) -> bool:
    """Insertion-sort `row[order]` into `ordered`, and `order` with it. Return False if that is too slow."""
    largest, shifts_left = -np.inf, _MAX_MEAN_SHIFTS * len(row)
    for i in range(len(row)):
        index = order[i]
        ordered[i] = value = row[index]
        if not value < largest:
            largest = value
            continue
        j = i
        while j > 0 and value < ordered[j - 1]:
            ordered[j], order[j] = ordered[j - 1], order[j - 1]
            j -= 1
        ordered[j], order[j] = value, index
        shifts_left -= i - j
        if shifts_left < 0:
            return False
    return True


@jit_noalloc
def assign_scores(
    ordered: np.ndarray, order: np.ndarray, scores: np.ndarray, run_starts: np.ndarray, out: np.ndarray
) -> None:
    """Rank-normalise: write the Normal score of each sorted value `ordered[i]` to `out[order[i]]`.

    `run_starts` is scratch space, with one more entry than `out`.
    """
    n, one, tie_count = len(out), np.uint64(1), 0
    for i in range(n - 1):
        tie_count += ordered[i] == ordered[i + 1]
    # The two draws nearest the median are equally far from it, so a tie at the start is the usual case.
    head = 2 if ordered[0] == ordered[1] else 1
    if tie_count < head:
        for i in range(n):
            out[order[i]] = scores[2 * i]
        out[order[0]] = out[order[head - 1]] = scores[head - 1]
        return
    run, run_starts[0] = one, 0
    for i in range(n - 1):
        run_starts[run] = i + 1
        run += np.uint64(ordered[i] != ordered[i + 1])
    run_starts[run], run = n, np.uint64(0)
    for i in range(n - 1):
        out[order[i]] = scores[run_starts[run] + run_starts[run + one] - one]
        run += np.uint64(ordered[i] != ordered[i + 1])
    out[order[n - 1]] = scores[run_starts[run] + run_starts[run + one] - one]


@jit_noalloc
def merge_distances(
    folded: np.ndarray, order: np.ndarray, distances: np.ndarray, by_distance: np.ndarray
) -> None:
    """Sort `folded`, whose first half descends and second half ascends, into `distances`.

    `by_distance` receives the matching entries of `order`. The halves merge from both ends at once, so that
    the processor overlaps two chains of dependent loads.
    """
    n, one = len(folded), np.uint64(1)
    below, above, low, high = np.uint64(n // 2 - 1), np.uint64(n // 2), np.uint64(0), np.uint64(n - 1)
    for i in range(n // 2):
        step = np.uint64(folded[below] <= folded[above])
        source = below if step else above
        distances[i], by_distance[i] = folded[source], order[source]
        below, above = below - step, above + one - step
        step = np.uint64(folded[low] > folded[high])
        source, target = low if step else high, np.uint64(n - 1 - i)
        distances[target], by_distance[target] = folded[source], order[source]
        low, high = low + step, high - one + step
