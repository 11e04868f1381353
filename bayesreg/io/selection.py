"""The columns that a caller requests from a file."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from bayesreg.io.values.names import MATRIX_COLUMN, fold_case


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read from a file, and what is known about them."""

    columns: Collection[str]  # for a model, those of its response come first
    labels: Collection[str] = ()  # the columns that hold labels, even if their cells look like numbers
    whole: bool = False  # whether to read all other columns too
    observed: bool = True  # False for rows to predict, which are not checked for totals
    dates: Collection[str] = ()  # the columns that held dates in training

    def has_column(self, name: str) -> bool:
        """Return whether the file's column `name` is selected, by its own name or as part of a matrix."""
        part = MATRIX_COLUMN.fullmatch(name)
        return self.whole or fold_case(name) in self._keys or bool(part and fold_case(part[1]) in self._keys)

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(fold_case, self.columns))
