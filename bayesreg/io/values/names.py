"""Text normalisation, lookup of columns by name, and descriptions of rows."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from bayesreg.errors import InputError, join_names, make_name_error

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_NARROW = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)}
MATRIX_COLUMN = re.compile(r"(.+)\[([0-9]{1,9})\]", re.DOTALL)


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, without leading, trailing, repeated or invisible spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
        text = text.encode(errors="backslashreplace").decode()  # a lone surrogate cannot be stored or shown
    return " ".join(text.split())


def fold_case(text: str) -> str:
    """Return the key under which texts match regardless of case, character width and extra spaces."""
    return normalize_text(text if text.isascii() else text.translate(_NARROW)).casefold()


def group_by(texts: Iterable[str], key: Callable[[str], object]) -> dict[object, list[str]]:
    """Return `texts` grouped by `key`, in their original order."""
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups


def describe_row(position: int, label: object) -> str:
    shown = "" if str(label) == str(position) else f"; index {label}"
    return f"row {position + 1} (counting from 1{shown})"


class Header:
    """A table's column names. A name matches exactly or, failing that, whatever its case and spacing."""

    def __init__(self, names: Iterable[object]) -> None:
        self.names = [str(name) for name in names]
        self._counts = Counter(self.names)

    @cached_property
    def _by_folded(self) -> dict[object, list[str]]:
        return group_by(self.names, fold_case)

    def find_column(self, name: str) -> str | None:
        """Return the table's spelling of `name`, or None if it has no such column."""
        matches = [name] * self._counts[name] or self._by_folded.get(fold_case(name), [])
        if len(matches) > 1:
            matches = [match for match in matches if normalize_text(match) == normalize_text(name)] or matches
        if len(matches) > 1:
            raise InputError(f"The table has several columns that could be {name!r}: {join_names(matches)}.")
        return matches[0] if matches else None

    def find_matrix_columns(self, name: str) -> list[str]:
        """Return the columns `name[0]`, `name[1]`, ..., in which a frame holds a matrix."""
        columns: list[str] = []
        while (column := f"{name}[{len(columns)}]") in self._counts:
            columns.append(column)
        return columns

    def has_column(self, name: str) -> bool:
        """Return whether `name` is a column, a matrix split into columns, or a column of a matrix."""
        is_part = (match := MATRIX_COLUMN.fullmatch(name)) is not None and match[1] in self._counts
        return self.find_column(name) is not None or is_part or bool(self.find_matrix_columns(name))

    def require_columns(self, *names: str) -> None:
        if absent := [name for name in names if not self.has_column(name)]:
            others = f" Also absent: {join_names(absent[1:])}." if absent[1:] else ""
            if len(self.names) == 1 and absent[0] in self.names[0]:
                others += " If that is a whole line of a file, set the option `separator`."
            raise InputError(f"{make_name_error('column', absent[0], self.names)}{others}")
