"""Self-contained HTML pages, from Jinja2 templates that escape every value."""

import os
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import bayesreg
from bayesreg.io.atomic import write_atomically
from bayesreg.plots.description import format_number, render_table

_MAX_INDEX_WIDTH = 20  # characters that a narrow screen keeps for a table's first column


def write_page(path: str | os.PathLike[str], package: str, template: str, **values: Any) -> Path:
    """Render `template` from the `templates` directory of `package`, and write it to `path`.

    A template extends "base.html" and fills the blocks `title` and `body`. The filter `table` shows a
    DataFrame, and `number` rounds a float.
    """
    loader = ChoiceLoader([PackageLoader(package), PackageLoader(__package__)])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters |= {"table": _render_scrollable_table, "number": format_number}
    html = environment.get_template(template).render(version=bayesreg.__version__, **values)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
    return Path(path)


def _render_scrollable_table(table: Any, max_rows: int = 500) -> Markup:
    width = min(max((len(str(name)) for name in table.index[:max_rows]), default=0) + 2, _MAX_INDEX_WIDTH)
    html = render_table(table, max_rows)
    return Markup(f'<div class="scroll" tabindex="0" style="--names: {width}ch">{html}</div>')
