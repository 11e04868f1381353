"""Deterministic subsampling and jitter for scatter plots of many rows."""

import numpy as np

from bayesreg.analysis.posterior import create_rng
from bayesreg.design.encoder import Design

MAX_POINTS = 5_000


def subsample_indices(n_rows: int, max_count: int) -> np.ndarray:
    """Return the sorted indices of at most `max_count` of `n_rows` rows, the same on every call."""
    if n_rows <= max_count:
        return np.arange(n_rows)
    return np.sort(create_rng(0, "rows shown").choice(n_rows, max_count, replace=False))


def add_jitter(positions: np.ndarray, radius: float) -> np.ndarray:
    """Return `positions` plus uniform noise within `radius`, the same on every call."""
    return positions + create_rng(0, "jitter").uniform(-radius, radius, len(positions))


def subsample_rows(design: Design, weights: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the indices of at most `MAX_POINTS` rows with positive `weights`, and a note of omissions."""
    candidates = np.flatnonzero(weights)
    indices = candidates[subsample_indices(len(candidates), MAX_POINTS)]
    shown, total = len(indices), design.streamed.n_rows if design.streamed else len(candidates)
    return indices, [f"A sample of {shown:,} of {total:,} rows is shown."] if shown < total else []
