"""Detection of rows that are duplicated across data files.

Discrete data repeat rows by chance, so two files overlap only if they share far more than chance explains.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.errors import InputError
from bayesreg.io.files.sources import SourceFile, read_file_blocks
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.names import fold_case

_SIGNIFICANCE_LEVEL = 1e-3  # for all pairs of files together
_MIN_COPY_ROWS = 20  # two shorter files of discrete data may be equal by chance
_ROW_NUMBER_COLUMNS = ("", "unnamed: 0")  # a written index, which restarts in each file


@dataclass(frozen=True)
class _FileSummary:
    row_count: int
    singletons: np.ndarray  # the hashes of the rows that occur once
    doubletons: int  # the number of rows that occur exactly twice
    content_hash: int


def check_no_overlap(files: Sequence[SourceFile], options: ReadOptions, columns: Sequence[str]) -> None:
    """Raise `InputError` if two of `files` share rows. `columns` are those that the files must have."""
    if len(files) < 2:
        return
    required = ColumnSelection(columns, whole=True, observed=False)

    def read_cell_hashes(index: int) -> pd.DataFrame:
        frame = pd.concat(read_file_blocks(files[index], options, required, None))
        hashes = {fold_case(str(name)): _hash_cells(column) for name, column in frame.items()}
        return pd.DataFrame({name: hashes[name] for name in sorted(hashes.keys() - _ROW_NUMBER_COLUMNS)})

    names, summaries = None, list[_FileSummary]()
    while len(summaries) < len(files):
        cells = read_cell_hashes(len(summaries))
        common = [name for name in (cells.columns if names is None else names) if name in cells]
        if names is not None and common != names:
            summaries.clear()  # they include a column that this file lacks
        else:
            summaries.append(_summarize_rows(cells[common]))
        names = common
    for (first, second), shared_count in _count_shared_rows(summaries).items():
        a, b = summaries[first], summaries[second]
        is_copy = a.content_hash == b.content_hash
        # Good-Turing: the rows that recur within a file predict those that recur between two.
        size_ratio = a.row_count / b.row_count
        chance_count = 0 if is_copy else 2 * (a.doubletons + b.doubletons) / (size_ratio + 1 / size_ratio)
        if not _exceeds_chance(shared_count, chance_count, len(files)):
            continue
        chance_count = _predict_matches(read_cell_hashes(first)[names], read_cell_hashes(second)[names])
        is_long_copy = is_copy and shared_count >= _MIN_COPY_ROWS
        if is_long_copy or _exceeds_chance(shared_count, chance_count, len(files)):
            raise InputError(
                f"{files[first][0]} and {files[second][0]} have {shared_count:,} identical rows, which would "
                "count twice. Remove them from one file, or set `allow_overlap: true` to count them twice."
            )


def _hash_cells(column: pd.Series) -> np.ndarray:
    """Return a hash of each cell that is the same for 1, 1.0 and "1"."""
    if column.dtype.kind in "fiu":
        return pd.util.hash_array(column.to_numpy(float, na_value=np.nan))
    if column.dtype.kind == "M" or pd.api.types.infer_dtype(column) == "date":
        return pd.util.hash_array(pd.DatetimeIndex(column).as_unit("us").asi8)
    codes, distinct = pd.factorize(column.map(str, na_action="ignore") if column.dtype == object else column)
    texts = np.append(np.asarray(distinct.astype(str), dtype=object), "")  # the last is for missing cells
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    is_text = np.isnan(numbers) & (texts != "")
    return np.where(is_text, pd.util.hash_array(texts, categorize=False), pd.util.hash_array(numbers))[codes]


def _summarize_rows(cells: pd.DataFrame) -> _FileSummary:
    hashes = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    distinct, counts = np.unique(hashes, return_counts=True)
    return _FileSummary(len(hashes), distinct[counts == 1], int((counts == 2).sum()), hash(hashes.tobytes()))


def _count_shared_rows(summaries: Sequence[_FileSummary]) -> dict[tuple[int, int], int]:
    """Count, by pair of file indices, the singleton rows of a file whose next occurrence is in the other."""
    hashes = np.concatenate([summary.singletons for summary in summaries])
    order = np.argsort(hashes, kind="stable")
    file_ids = np.repeat(np.arange(len(summaries)), [len(summary.singletons) for summary in summaries])[order]
    matches = np.flatnonzero(np.diff(hashes[order]) == 0)
    pairs, counts = np.unique([file_ids[matches], file_ids[matches + 1]], axis=1, return_counts=True)
    shared = dict(zip(map(tuple, pairs.T.tolist()), counts.tolist(), strict=True))
    first_with_content: dict[int, int] = {}
    for index, summary in enumerate(summaries):
        first = first_with_content.setdefault(summary.content_hash, index)
        if summary.row_count and first != index:
            shared[first, index] = summary.row_count
    return shared


def _predict_matches(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Return the expected number of equal pairs of rows if the columns were independent."""
    match_rates = [
        first[name].value_counts(normalize=True).mul(second[name].value_counts(normalize=True)).sum()
        for name in first
    ]
    return len(first) * len(second) * float(np.prod(match_rates))


def _exceeds_chance(count: int, chance_count: float, file_count: int) -> bool:
    """Return whether `count` is significant under Poisson(`chance_count`), with a Bonferroni correction."""
    return special.pdtrc(count - 1, chance_count) * special.comb(file_count, 2) < _SIGNIFICANCE_LEVEL
