"""Run the notebooks and keep their outputs: `make notebooks`."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False).execute()
    nbformat.write(notebook, path)
