"""The rows to predict: reading them, and assigning each to its group."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.batch.config import Batch
from bayesreg.batch.groups import group_row_indices, match_labels
from bayesreg.batch.sources import Label, find_columns, list_input_files, read_new_rows
from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.learning import Levels
from bayesreg.errors import InputError, join_names
from bayesreg.io.files.sources import is_file_source
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.labels import normalize_label
from bayesreg.io.values.names import Header

_ROW_SKIPPING_OPTIONS = ("skip_footer", "skip_rows")  # they would drop data from another file


def read_predict_table(
    batch: Batch, data_options: ReadOptions, required: ColumnSelection, levels: Levels, design: Design | None
) -> tuple[pd.DataFrame, ReadOptions]:
    """Return the table `predict` and its reading options: `predict_read`, then `data_options`."""
    required = ColumnSelection(required.columns, {*required.labels, *levels}, whole=True)

    def read_table(options: ReadOptions) -> tuple[pd.DataFrame, ReadOptions]:
        new = read_new_rows(batch.predict, options, batch.by, required)
        Header(new.columns).require_columns(*(design.encoder.variables if design else ()))
        return new, options

    is_data = list_input_files(batch.predict) == list_input_files(batch.data)
    cleared = {name: None for name, _ in data_options if name in _ROW_SKIPPING_OPTIONS and not is_data}
    overrides = {
        name: value for name, value in batch.predict_read if name in batch.predict_read.model_fields_set
    }
    options = data_options.replace(**cleared | overrides)
    options = design.encoder.resolve_read_options(options) if design else options
    if not is_data and "encoding" not in overrides and options.encoding != "utf-8":
        # Try UTF-8 first: most legacy encodings silently misread it, whereas it rejects their bytes.
        with suppress(InputError):
            return read_table(options.replace(encoding="utf-8"))
    try:
        return read_table(options)
    except InputError as error:
        if not is_file_source(batch.predict):
            raise
        raise InputError(f"{error} This table's own reading options go under `predict_read`.") from None


def assign_new_rows(
    new: pd.DataFrame, by: Label, labels: list[Label], model_columns: Iterable[str]
) -> dict[Label, np.ndarray]:
    """Return each group's rows to predict. Rows that lack a `by` column go to every label of that column."""
    unused = new.drop(columns=find_columns(new, (*by, *model_columns)))
    present, keys = [], {}
    for index, name in enumerate(by):
        known = {label[index] for label in labels}
        if spelling := find_columns(new, (name,)):
            present.append(index)
            keys[name] = match_labels(new[spelling[0]], known)
        else:
            _check_not_renamed(unused, name, known)
    rows = group_row_indices(keys, len(new))
    parts = {label: tuple(label[index] for index in present) for label in labels}
    matched = {label: rows[part] for label, part in parts.items() if part in rows}
    known_parts = set(parts.values())
    unmatched = {
        tuple(dict(zip(present, part, strict=True)).get(index, "") for index in range(len(by))): indices
        for part, indices in rows.items()
        if part not in known_parts
    }
    return matched | unmatched


def _check_not_renamed(unused: pd.DataFrame, name: str, known: Collection[str]) -> None:
    """Raise `InputError` if a column of `unused` has the `known` labels of the missing column `name`."""
    index_columns = {level: unused.index.get_level_values(level) for level in unused.index.names if level}
    known_keys = set(map(normalize_label, known))
    for other, column in (*unused.items(), *index_columns.items()):
        try:
            labels = match_labels(column, known).categories
        except InputError:  # a column of lists
            continue
        matches = [label for label in labels if normalize_label(label) in known_keys]
        if 2 * len(matches) > len(labels):
            raise InputError(
                f"The rows to predict lack the `by` column {name!r}, but their column {other!r} has its "
                f"labels, such as {join_names(matches[:3])}. Rename it to {name!r}, or remove it to have "
                "every group predict every row."
            )


def describe_unpredicted_groups(groups: Iterable[Label], predicted: Collection[Label]) -> tuple[str, ...]:
    names = [", ".join(label) for label in groups if label not in predicted]
    return (f"`predict` has no rows for these groups: {join_names(names)}.",) if names else ()


def describe_unseen_groups(encoder: Encoder, new: Any, options: ReadOptions) -> Iterator[str]:
    """Yield a message for each grouping factor of which `new` has levels that were not fitted."""
    group_rows = encoder.encode_table(new, read=options).groups if encoder.groups else ()
    unseen = {term.factor: rows.new_levels for term, rows in zip(encoder.groups, group_rows, strict=True)}
    for factor, levels in unseen.items():
        if levels:
            yield f"No fitted row has {factor} = {join_names(levels)}, so each is predicted as a new group."
