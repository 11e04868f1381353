"""Run the Python blocks of the README and of each page under docs/, and validate their links."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
from matplotlib import pyplot

import bayesreg.model  # noqa: F401  (registers the built-in kinds before a test copies the registry)
from bayesreg.records import TaggedRecord

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def extract_python_blocks(page):
    """Return the code of each block, padded with blank lines so that tracebacks use the page's numbering."""
    text = page.read_text(encoding="utf-8")
    matches = (match for match in CODE_BLOCK.finditer(text) if match[2] == "python")
    return ["\n" * text.count("\n", 0, match.start(3)) + textwrap.dedent(match[3]) for match in matches]


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_heading_slugs(page):
    """Return the URL fragment that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def format_page_id(page):
    return page.relative_to(REPOSITORY).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if extract_python_blocks(page)], ids=format_page_id)
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    script = ModuleType("documented_example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, script.__name__, script)
    monkeypatch.setattr(
        TaggedRecord, "_registered", list(TaggedRecord._registered)
    )  # a page may define a prior
    try:
        for block in extract_python_blocks(page):
            exec(compile(block, page, "exec"), vars(script))
    finally:
        pyplot.close("all")


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=format_page_id)
def test_relative_links_resolve_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    for link in re.findall(r"\]\(([^):\s]+)\)", prose):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not fragment or fragment in list_heading_slugs(target), link
