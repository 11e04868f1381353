"""Blockwise evaluation, which bounds memory by never allocating a (draws, all rows) array."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import numpy as np

from bayesreg.analysis.posterior import Posterior

BLOCK_SIZE = 2**18  # array elements
_MAX_THREADS = 8
_MAX_PENDING_BLOCKS = 64
_MIN_BLOCKS_FOR_THREADS = 16


def map_row_blocks[T](posterior: Posterior, n_rows: int, function: Callable[[slice], T]) -> Iterator[T]:
    """Yield `function` of each block of `n_rows` rows, in order. Zero rows give one empty block."""
    return map_blocks(function, n_rows, posterior.n_draws, posterior.settings.cores)


def concatenate_blocks(posterior: Posterior, n_rows: int, function: Callable[[slice], Any]) -> np.ndarray:
    """Return the results of `map_row_blocks`, concatenated along their last axis."""
    return np.concatenate(list(map_row_blocks(posterior, n_rows, function)), axis=-1)


def sum_blocks(posterior: Posterior, n_rows: int, function: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Return the sum of the results of `map_row_blocks`."""
    return np.asarray(sum(map_row_blocks(posterior, n_rows, function)))


def map_blocks[T](function: Callable[[slice], T], count: int, width: int, cores: int | None) -> Iterator[T]:
    """Yield `function` of each block of `count` items, in order, on a thread pool if there are many blocks.

    An item takes `width` array elements, and a block at most `BLOCK_SIZE`, unless it is a single item.
    """
    step = max(BLOCK_SIZE // max(width, 1), 1)
    blocks = [slice(start, min(start + step, count)) for start in range(0, max(count, 1), step)]
    # Freeing this array raises glibc's mmap threshold, so blocks reuse heap memory, which is twice as fast.
    np.empty(12 * BLOCK_SIZE)
    if cores == 1 or len(blocks) < _MIN_BLOCKS_FOR_THREADS:
        yield from map(function, blocks)
        return
    from bayesreg.sampling.executor import count_cores, limit_blas_threads

    yield function(blocks[0])  # imports and compiles before the threads start
    thread_count = min(cores or count_cores(), _MAX_THREADS)
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as pool:
        for batch in batched(blocks[1:], _MAX_PENDING_BLOCKS, strict=False):
            yield from pool.map(function, batch)
