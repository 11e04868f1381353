"""Parsing of numbers from text. Each function takes the distinct cells of one column."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesreg.io.conventions import DECIMAL, Conventions
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError

_PLAIN_NUMBER = {mark: re.compile(rf"-?[0-9]+(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?") for mark in ".,"}
_CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20bf円元]|USD|EUR|GBP|CHF|JPY|kr\.|Rs\."
    # Straight before a digit, these are more likely to start a label, such as CAD1.
    r"|(?:kr|Rs|Rp|zł|Kč|Ft|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR)(?![\d.]))"
)
_SIGNS = str.maketrans("\u2212\u2013\u2019\u066b\u066c\uff0e\uff0c\uff0d\uffe5\uff04\uff05", "--'.,.,-¥$%")
_AMOUNT = re.compile(
    rf"'?(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[+-])?"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?|(?i:inf(?:inity)?))(?P<exponent>[eE][+-]?\d+)?"
    rf" ?(?P<after>{_CURRENCY}|%)?(?(open)\)|(?P<last_sign>-)?)"
)
# By decimal mark: the integer part, in groups of three digits, in Indian grouping or ungrouped; the fraction.
_DIGITS = {
    mark: re.compile(
        rf"((?!0)\d{{1,3}}(?P<group>[{separator} '])\d{{3}}(?:(?P=group)\d{{3}})*"
        rf"|(?!0)\d{{1,2}}(?:,\d\d)+,\d{{3}}|\d*)(?:[{mark}](\d*))?"
    )
    for mark, separator in (".,", ",.")
}
AMBIGUOUS_MARK = "could have a decimal mark or a thousands separator: set the option `decimal`"


def is_number_like(cell: str) -> bool:
    amount = _match_amount(cell)
    return amount is not None and any(_normalize_digits(amount["digits"], mark) for mark in ".,")


def find_decimal_marks(cells: Sequence[str]) -> set[str]:
    """Return the decimal marks under which all `cells` are numbers."""
    amounts = [_match_amount(cell) for cell in cells]
    return {mark for mark in ".," if all(m and _normalize_digits(m["digits"], mark) for m in amounts)}


def read_numbers(cells: Sequence[str], options: ReadOptions) -> np.ndarray:
    """Parse `cells` as numbers. If they allow either decimal mark, `options.conventions` decide."""
    known_marks = {options.decimal_mark} if options.decimal_mark else find_decimal_marks(cells[:100])
    # Plain digits are the usual case, and are much faster to parse.
    if len(known_marks) == 1 and all(map(_PLAIN_NUMBER[known_marks.pop()].fullmatch, cells)):
        return np.array([float(cell.replace(",", ".")) for cell in cells])
    amounts: list[Any] = [_match_amount(cell) for cell in cells]
    if None in amounts:
        raise CellError(cells[amounts.index(None)], "is not a number")
    units = {match["before"] or match["after"]: cell for cell, match in zip(cells, amounts, strict=True)}
    if len(units.keys() - {None}) > 1 or ("%" in units and len(units) > 1):
        *_, other, last = units.values()
        raise CellError(last, f"is not in the same unit as {other!r}")
    marks = [options.decimal_mark] if options.decimal_mark else [".", ","]
    conventions = options.conventions
    if units.keys() & {"$", "£", "¥"}:
        conventions = Conventions(frozenset({(DECIMAL, ".")}))
    readings = {mark: [_normalize_digits(match["digits"], mark) for match in amounts] for mark in marks}
    digits = readings[_choose_mark(cells, readings, conventions)]
    values = [float(f"{text}{match['exponent'] or ''}") for text, match in zip(digits, amounts, strict=True)]
    negative = [bool(m["open"]) or "-" in m.group("sign", "inner_sign", "last_sign") for m in amounts]
    return np.where(negative, -1.0, 1.0) * values / (100 if "%" in units else 1)


def _match_amount(cell: str) -> re.Match[str] | None:
    amount = _AMOUNT.fullmatch(cell.translate(_SIGNS)) if len(cell) < 400 else None
    return None if amount and amount["exponent"] and amount["digits"].isalpha() else amount


def _normalize_digits(digits: str, mark: str) -> str | None:
    """Return `digits` in Python's notation, or None if they are no number under the decimal `mark`."""
    if digits.isalpha() or digits.isdecimal():
        return digits
    parts = _DIGITS[mark].fullmatch(digits)
    if parts is None or mark in parts[1]:
        return None
    return re.sub(r"\D", "", parts[1]) + (f".{parts[3]}" if parts[3] else "")


def _choose_mark(cells: Sequence[str], readings: dict[str, list[Any]], conventions: Conventions) -> str:
    possible = [mark for mark, digits in readings.items() if None not in digits]
    if not possible:
        mark = min(readings, key=lambda mark: readings[mark].count(None))
        raise CellError(cells[readings[mark].index(None)], f"is not a number with the decimal mark {mark!r}")
    if len(possible) == 1 or readings["."] == readings[","]:
        return possible[0]
    if len(marks := conventions.get_values(DECIMAL)) == 1:
        return marks.pop()
    if ambiguous := [cell for cell in cells if "," in cell or (marks and "." in cell)]:
        raise CellError(ambiguous[0], AMBIGUOUS_MARK)
    return "."
