"""The notebooks run, and were committed with the outputs that they give."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    """Each cell's reports and printed lines. Pictures and frames vary with library versions."""
    return [
        [
            output.get("text") or output["data"]["text/plain"]
            for output in cell.get("outputs", [])
            if "text" in output or 'class="glmkit' in output["data"].get("text/html", "")
        ]
        for cell in notebook.cells
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_gives_its_committed_outputs(path, monkeypatch):
    if "blood-pressure" in path.stem and "GLMKIT_DATA" not in os.environ:
        pytest.skip("needs dbp.txt in the folder that GLMKIT_DATA names")
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    committed = outputs(notebook)
    NotebookClient(notebook, timeout=300, record_timing=False).execute()
    assert any(committed)
    assert outputs(notebook) == committed
