"""The facts that reading options and columns establish about a table's notation."""

from typing import Any

from bayesreg.io.conventions import DATE_FORMAT, DECIMAL, Fact
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.dates import find_date_facts, get_stated_date_facts, is_order_ambiguous
from bayesreg.io.values.numbers import find_decimal_marks
from bayesreg.io.values.text_column import TextColumn

SAMPLE_ROW_COUNT = 500


def get_stated_facts(options: ReadOptions) -> set[Fact]:
    """Return the facts that follow from the stated `options`."""
    stated = {DECIMAL: options.decimal_mark, DATE_FORMAT: options.date_format}
    return {(key, value) for key, value in stated.items() if value} | get_stated_date_facts(options)


def find_column_facts(raw: Any, options: ReadOptions, is_label: bool = False) -> set[Fact]:
    """Return the decimal mark or the order of dates that a column of text proves and `options` leave open."""
    sample = TextColumn(raw[:SAMPLE_ROW_COUNT], options)
    if options.day_first is None and not options.date_format and any(map(is_order_ambiguous, sample.present)):
        return find_date_facts(TextColumn(raw, options).present)
    if is_label or options.decimal_mark:
        return set()
    strings = [sample.texts[i] for i in sample.filled if isinstance(sample.distinct[i], str)]
    marks = find_decimal_marks(strings)
    return {(DECIMAL, marks.pop())} if len(marks) == 1 else set()
