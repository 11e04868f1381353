"""CSV output with unique column names and protection against spreadsheet formula injection."""

import re
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from bayesreg.io.atomic import write_atomically

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def write_csv(table: pd.DataFrame, target: Path | TextIO) -> None:
    """Write a table, without its index, to a file or a stream. Text like `=1+1` gets a `'` in front."""
    escaped = table.rename(columns=_escape_cell)
    for index, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "fiubM":
            escaped.isetitem(index, column.astype(object).map(_escape_cell))
    with write_atomically(target) if isinstance(target, Path) else nullcontext(target) as destination:
        escaped.to_csv(destination, index=False, lineterminator="\n", errors="backslashreplace")


def _escape_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # A carriage return alone is not quoted, and would start a row with whatever follows it.
    cell = re.sub("\r\n?", "\n", cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def make_unique_name(name: str, prefix: str, reserved: Collection[str]) -> str:
    """Return `name` with `prefix` prepended until it is not in `reserved`."""
    return make_unique_name(prefix + name, prefix, reserved) if name in reserved else name


def rename_conflicts(new: pd.DataFrame, reserved: set[str]) -> pd.DataFrame:
    """Return `new` with the prefix `new_` on each column whose name is in `reserved`."""
    conflicts, used = reserved & {*new}, reserved | {*new}
    return new.rename(columns={name: make_unique_name(name, "new_", used) for name in conflicts})
