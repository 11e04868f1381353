"""Reducing a table that is read in blocks to the R factor of all its rows, and a sample of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import Streamed
from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.frames import make_frame
from bayesreg.design.learning import require_weight
from bayesreg.design.plan import make_plan
from bayesreg.design.request import Request
from bayesreg.design.streaming.blocks import BLOCK_CELLS, BlockSource
from bayesreg.design.streaming.inference import find_unstreamable_term, infer_encoder
from bayesreg.design.tables import InputTable
from bayesreg.design.terms.scope import Scope
from bayesreg.design.terms.weights import check_weights_are_counts
from bayesreg.errors import InputError
from bayesreg.io.read_options import ReadOptions
from bayesreg.linalg import compute_r_factor

SAMPLE_ROWS = 5_000
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def stream_design(
    request: Request, source: Any, read: ReadOptions | Mapping[str, Any] | None = None
) -> Design:
    """Encode CSV or Parquet files, or a Dask DataFrame, in blocks.

    `source` is a path, a pattern, a directory, a list of those, or the frame. The design's `streamed` stands
    for all the rows; its arrays hold an evenly spread sample of them, for plots.
    """
    if obstacle := find_streaming_obstacle(request):
        raise InputError(f"This table is read in blocks, and {obstacle}")
    blocks = BlockSource(source, ReadOptions.from_value(read), make_plan(request).selection)
    encoder = infer_encoder(request, blocks)
    options = blocks.options.with_conventions(encoder.conventions.items())
    summary = blocks.map_reduce(partial(_summarise_block, encoder, options), _merge_summaries)
    require_weight(encoder.plan, summary.streamed.total_weight)
    check_weights_are_counts(request, np.zeros(0), summary.streamed.total_weight / summary.streamed.n_rows)
    return replace(
        encoder.encode_table(summary.sample, response=True),
        positions=summary.sample.index.to_numpy(),
        n_dropped=summary.n_dropped,
        streamed=summary.streamed,
    )


def find_streaming_obstacle(request: Request) -> str | None:
    """Return why the request cannot be met in blocks, or None if it can."""
    plan = make_plan(request)
    if plan.groupings:
        return "group terms need all the rows at once."
    if request.parameter_formulas:
        return f"a formula for {next(iter(request.parameter_formulas))} needs all the rows at once."
    if request.weight_kind in ("survey", "precision"):
        return f"{request.weight_kind} weights need all the rows at once."
    if plan.binary or plan.roles.keys() - {"weights"}:
        return "that requires a Normal likelihood with independent noise."
    if term := find_unstreamable_term(plan):
        return (
            f"{term} needs all the rows at once. Use scale(x), poly(x, 2, raw=True), or a spline "
            "with `knots`, `lower_bound` and `upper_bound`."
        )
    return None


@dataclass(frozen=True)
class _BlockSummary:
    streamed: Streamed
    n_read: int
    n_dropped: int  # for missing values
    sample: pd.DataFrame  # indexed by position among the rows read
    ranks: np.ndarray  # the rows with the lowest ranks stay in the sample


def _summarise_block(encoder: Encoder, options: ReadOptions, table: InputTable, number: int) -> _BlockSummary:
    rows = encoder.read_rows(table, options, response=True)
    n_read = len(rows) + rows.n_dropped
    rows = encoder.drop_unseen_zero_weight_rows(rows)
    width = len(encoder.mean.names) + 2
    r_factor, total = np.empty((0, width)), 0.0
    # A few columns of labels can make a matrix that is far larger than the block.
    step = max(2 * BLOCK_CELLS // width, width)
    for start in range(0, len(rows), step):
        scope = Scope(rows.take_rows(slice(start, start + step)), encoder.inputs, encoder.states)
        part = encoder.build_design(scope, response=True)
        if part.weights is not None:
            check_weights_are_counts(encoder.request, part.weights)
        target = np.subtract(np.asarray(part.y), 0 if part.offset is None else part.offset)
        part_factor = compute_r_factor(np.ones(len(part)), part.X, target, weights=part.weights)
        r_factor = _merge_r_factors(r_factor, part_factor)
        total += len(part) if part.weights is None else float(part.weights.sum())
    # Multiples of the golden ratio spread evenly, and alias no period in the data.
    positions = rows.positions - table.start
    ranks = (positions * _GOLDEN_RATIO + number * 2**0.5) % 1
    kept = _select_sample(ranks)
    sample = make_frame(rows.take_rows(kept), {}).set_axis(positions[kept])
    return _BlockSummary(Streamed(r_factor, len(rows), total), n_read, rows.n_dropped, sample, ranks[kept])


def _merge_summaries(first: _BlockSummary, second: _BlockSummary) -> _BlockSummary:
    a, b = first.streamed, second.streamed
    sample = pd.concat([first.sample, second.sample.set_axis(second.sample.index + first.n_read)])
    ranks = np.concatenate([first.ranks, second.ranks])
    kept = _select_sample(ranks)
    r_factor = _merge_r_factors(a.r_factor, b.r_factor)
    streamed = Streamed(r_factor, a.n_rows + b.n_rows, a.total_weight + b.total_weight)
    n_read, n_dropped = first.n_read + second.n_read, first.n_dropped + second.n_dropped
    return _BlockSummary(streamed, n_read, n_dropped, sample.iloc[kept], ranks[kept])


def _merge_r_factors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return compute_r_factor(np.vstack([first, second])) if len(first) else second


def _select_sample(ranks: np.ndarray) -> np.ndarray:
    indices = np.argpartition(ranks, SAMPLE_ROWS) if len(ranks) > SAMPLE_ROWS else np.arange(len(ranks))
    return np.sort(indices[:SAMPLE_ROWS])
