"""Missing-value markers, and the error for a cell that cannot be parsed."""

from string import ascii_lowercase

from bayesreg.io.read_options import ReadOptions

# Among labels, "None" or "-" may well be a level. Among numbers or dates neither can be a value.
MISSING_LABELS = frozenset(
    {"NA", "N/A", "n/a", "n.a.", "#N/A", "#NA", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "."}
    | {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}  # a spreadsheet's error values
)
_MISSING_VALUES = frozenset(cell.casefold() for cell in MISSING_LABELS) | {
    *("none", "nil", "nat", "missing", "n.a", "-nan"),
    *("..", "...", "-", "--", "---", "?", "\u2013", "\u2014"),
    *(f".{letter}" for letter in ascii_lowercase),  # Stata's and SAS's extended missing values
}


class CellError(Exception):
    """A cell that is invalid or ambiguous. The caller that catches it adds the column and the row."""

    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


def is_missing_value(cell: str, options: ReadOptions) -> bool:
    """Return whether `cell` is a missing value in a column of numbers or dates."""
    if options.missing_values is not None:
        return not cell or cell in options.missing_values
    return not cell or cell.casefold() in _MISSING_VALUES
