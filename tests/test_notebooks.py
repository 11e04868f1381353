"""Run each notebook in a Jupyter kernel, and check that it has no warnings and shows each figure once."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def list_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in list_code_cells(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_without_warnings_or_duplicate_figures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path), env=environment)

    for cell in list_code_cells(notebook):
        assert "Warning" not in "".join(output.get("text", "") for output in cell.outputs), cell.source
        figures = [
            output.data["image/png"] for output in cell.outputs if "image/png" in output.get("data", {})
        ]
        assert len(figures) == len(set(figures)) == cell.source.count(".plot"), cell.source
