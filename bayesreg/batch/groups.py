"""Splitting a table into groups by the labels in its `by` columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

import numpy as np
import pandas as pd

from bayesreg.batch.checks import locate_errors
from bayesreg.batch.config import Batch, Config
from bayesreg.batch.sources import Label, find_columns
from bayesreg.errors import InputError, join_names
from bayesreg.io.files.sources import is_file_source, list_files, read_file_blocks
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.labels import make_factor, normalize_label, sort_labels, to_labels

MAX_JOB_COUNT = 1_000_000
_ZERO_FRACTION = re.compile(r"^(-?[0-9]+)\.0+$")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-][0-9]{1,3})?")


def split_groups(config: Config, frame: pd.DataFrame) -> tuple[dict[Label, np.ndarray], tuple[str, ...]]:
    """Return the row indices of each group, and notes on the labels."""
    batch, columns = config.batch, {}
    for name, spelling in zip(batch.by, find_columns(frame, batch.by), strict=True):
        columns[name] = to_labels(frame[spelling].array)
        if spelling not in find_columns(frame, batch.read.text_columns):
            columns[name] = _merge_whole_numbers(columns[name])
            with locate_errors(config, "by"):
                _check_files_agree(batch, name, columns[name].categories)
    all_rows = group_row_indices(columns, len(frame))
    groups = {label: rows for label, rows in all_rows.items() if all(label)}
    unlabelled = np.concatenate([np.arange(0), *(rows for label, rows in all_rows.items() if not all(label))])
    message = f"{len(unlabelled)} of {len(frame)} rows have no label in `by`"
    if len(unlabelled) and any(named.model.missing != "drop" for named in config.models):
        advice = "Fill them in, or set `missing: drop` in every model."
        raise config.document.make_error(f"{message}, first row {unlabelled.min() + 1}. {advice}", ("by",))
    if len(unlabelled) == len(frame):
        raise config.document.make_error("The table has no rows to fit.", ("data",))
    if len(groups) * len(config.models) > MAX_JOB_COUNT:
        raise config.document.make_error(
            f"{len(groups):,} groups make more than {MAX_JOB_COUNT:,} jobs.", ("by",)
        )
    notes = (f"{message}, and are left out.",) if len(unlabelled) else ()
    return groups, (*notes, *_describe_similar_labels(groups))


def group_row_indices(columns: Mapping[str, pd.Categorical], row_count: int) -> dict[Label, np.ndarray]:
    """Return each label's row indices, in the order of the labels. An empty cell has the label ""."""
    if not columns:
        return {(): np.arange(row_count)}
    names = [[*column.categories, ""] for column in columns.values()]
    codes = np.column_stack([column.codes for column in columns.values()])
    order = np.lexsort(codes.T[::-1])
    starts = np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1)) + 1
    return {
        tuple(levels[code] for levels, code in zip(names, codes[rows[0]], strict=True)): rows
        for rows in np.split(order, starts)
        if len(rows)
    }


def match_labels(column: pd.Series, known: Collection[str]) -> pd.Categorical:
    """Return the column as labels, with 308 for 308.0, or the reverse, where only that one is `known`."""
    labels = to_labels(column.array)
    spellings = {_strip_zero_fraction(label): label for label in sorted(known)}
    texts = [
        label if label in known else spellings.get(_strip_zero_fraction(label), label)
        for label in labels.categories
    ]
    return make_factor(labels.codes, texts)


def _strip_zero_fraction(label: str) -> str:
    return _ZERO_FRACTION.sub(r"\1", label)


def _merge_whole_numbers(labels: pd.Categorical) -> pd.Categorical:
    """Make 1 and 1.0 one label, in the shortest spelling that occurs."""
    longest_first = sorted(labels.categories, key=len, reverse=True)
    shortest = {_strip_zero_fraction(label): label for label in longest_first}
    return make_factor(labels.codes, [shortest[_strip_zero_fraction(label)] for label in labels.categories])


def _check_files_agree(batch: Batch, name: str, labels: Iterable[str]) -> None:
    """Raise `InputError` if files spell one number differently (007, 7), unless one file has both."""
    by_value = defaultdict(set)
    for label in filter(_NUMBER.fullmatch, labels):
        by_value[Decimal(label)].add(_strip_zero_fraction(label))
    conflicts = [spellings for spellings in by_value.values() if len(spellings) > 1]
    if not conflicts or not is_file_source(batch.data):
        return
    options, file_labels = batch.read.replace(text_columns=(*batch.read.text_columns, name)), {}
    for file in list_files(batch.data):
        frame = pd.concat(read_file_blocks(file, options, ColumnSelection((name,), whole=True), None))
        columns = (to_labels(frame[column].array) for column in find_columns(frame, (name,)))
        file_labels[file[0]] = {_strip_zero_fraction(text) for cells in columns for text in cells.categories}
    if any(len(spellings & present) > 1 for spellings in conflicts for present in file_labels.values()):
        return
    sources = {label: path for path, present in file_labels.items() for label in conflicts[0] & present}
    examples = " and ".join(f"{label!r} in {sources[label]}" for label in sort_labels(sources)[:2])
    raise InputError(
        f"The files write one number of {name!r} in two ways: {examples}. Write it one way, or list {name!r} "
        "in the reading option `text_columns` if these are separate groups."
    )


def _describe_similar_labels(labels: Iterable[Label]) -> tuple[str, ...]:
    """Return a note on groups whose labels may be spellings of one."""
    variants = defaultdict(list)
    for label in labels:
        variants[tuple(map(normalize_label, label))].append(", ".join(label))
    similar = "; ".join([join_names(spellings) for spellings in variants.values() if spellings[1:]][:5])
    return (f"Labels stay as typed, so these are separate groups: {similar}.",) if similar else ()
