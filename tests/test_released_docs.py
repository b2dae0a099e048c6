"""The Python code of the first release's manual and notebooks still runs, unchanged.

The fixture holds the lines of every Python block and code cell of commit da21f87. Never edit it.
"""

import json
import runpy
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from coexdbscan import CoExDBSCAN, MSEChange, run
from coexdbscan.synthetic import paper_data, write_archive

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parent / "fixtures" / "released-docs.json"
BLOCKS = {
    name: ["\n".join(lines) for lines in blocks]
    for name, blocks in json.loads(FIXTURE.read_text(encoding="utf-8")).items()
}


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    """Its folder has the `job.yaml` and `clusters.zarr` that the pages assume."""
    job = write_archive(tmp_path_factory.mktemp("released"), granules=28, observations=500)
    return run(job, client=client, progress=False)


@pytest.mark.parametrize("name", [name for name in BLOCKS if name.endswith(".md")])
def test_a_released_page_runs(name, result, client, tmp_path, monkeypatch):
    assumed = {}
    if name == "docs/choosing-parameters.md":  # the only page that leaves names to the reader
        X = paper_data()[0]
        model = CoExDBSCAN(0.1, 20, constraints=[MSEChange(0, 2, 9e-6)])
        assumed = {
            "client": client,
            "result": result,
            "model": model,
            "X": X,
            "weights": np.ones(len(X)),
        }
    script = tmp_path / "example.py"
    script.write_text("\n".join(BLOCKS[name]))
    monkeypatch.chdir(Path(result.path).parent)
    runpy.run_path(str(script), init_globals=assumed)


@pytest.mark.parametrize("name", [name for name in BLOCKS if name.endswith(".ipynb")])
def test_a_released_notebook_runs(name, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, BLOCKS[name])))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
