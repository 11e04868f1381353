"""Text and HTML displays of a result: a title, lines, warnings and rounded tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np
import pandas as pd

MAX_ROWS = 60
_ESTIMATE_COLUMNS = ("mean", "sd", "hdi_low", "hdi_high")
_FORMATS = {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "mcse_mean": "{:.2g}"}
_WARNING_STYLE = "border-left: 4px solid #D55E00; padding-left: 0.6em"


@dataclass(frozen=True, eq=False)
class Description:
    """The content of a display, as plain text that is escaped on rendering. `tables` is keyed by heading."""

    title: str
    lines: Sequence[str] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    def to_text(self) -> str:
        parts = ["\n".join([self.title, *self.lines, *(f"Warning: {message}" for message in self.warnings)])]
        for heading, table in self.tables.items():
            text = format_cells(table.head(MAX_ROWS)).to_string(index_names=False) if len(table) else "(none)"
            parts.append("\n".join(filter(None, [heading, text, _describe_truncation(table, MAX_ROWS)])))
        return "\n\n".join(parts)

    def to_html(self) -> str:
        lines = "<br>".join([f"<strong>{escape(self.title)}</strong>", *map(escape, self.lines)])
        parts = [f"<p>{lines}</p>"]
        parts += [f'<p style="{_WARNING_STYLE}">Warning: {escape(message)}</p>' for message in self.warnings]
        for heading, table in self.tables.items():
            parts += [f"<p><strong>{escape(heading)}</strong></p>", render_table(table)]
        # These classes keep a notebook from typesetting a name such as $a$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class DisplayMixin:
    """Mixin that derives text and HTML displays from `build_description`. Dataclasses need `repr=False`."""

    def build_description(self) -> Description:
        """Return the content of the text and HTML displays."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.build_description().to_text()

    def _repr_html_(self) -> str:
        return self.build_description().to_html()


def render_table(table: pd.DataFrame, max_rows: int = MAX_ROWS) -> str:
    """Render the first `max_rows` rows of `table` as HTML, rounded and escaped."""
    with pd.option_context("display.max_colwidth", None):
        html = format_cells(table.head(max_rows)).to_html(border=0, index_names=False)
    note = _describe_truncation(table, max_rows)
    return f"{html}<p>{note}</p>" if note else html


def format_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Format the cells of `table` as strings. With a column `sd`, estimates are rounded relative to it."""
    cells = {}
    for name, column in table.items():
        if not pd.api.types.is_float_dtype(column):
            cells[name] = [str(value) for value in column]
        elif name in _ESTIMATE_COLUMNS and "sd" in table:
            cells[name] = list(map(format_estimate, column, table["sd"], strict=True))
        else:
            formatter = _FORMATS[name].format if name in _FORMATS else format_number
            cells[name] = ["" if math.isnan(value) else formatter(value) for value in column]
    return pd.DataFrame(cells, index=table.index)


def format_number(value: float) -> str:
    """Format `value` to four significant digits, or to the nearest integer between 1e3 and 1e9."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def format_estimate(value: float, sd: float) -> str:
    """Format `value` down to the third significant digit of `sd`."""
    if not (np.isfinite(value) and 0 < sd < np.inf):
        return "" if math.isnan(value) else format_number(value)
    last_digit = math.floor(math.log10(sd)) - 2
    first_digit = math.floor(math.log10(abs(value) or sd))
    if 1e-4 <= max(abs(value), sd) < 1e9:
        return f"{value:z.{max(min(-last_digit, 12 - first_digit), 0)}f}"
    return f"{value:.{min(max(first_digit - last_digit, 0), 12)}e}"


def format_percent(prob: float) -> str:
    return f"{100 * prob:.6g}%"


def _describe_truncation(table: pd.DataFrame, max_rows: int) -> str:
    return f"... and {len(table) - max_rows:,} more rows" if len(table) > max_rows else ""
