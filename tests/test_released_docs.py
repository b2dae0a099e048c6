"""The Python code of the released manual and notebooks still runs, unchanged.

The fixture holds the lines of every Python block and code cell of version 0.2.0, which is
commit 5bea462. Never edit it.
"""

import json
import runpy
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from coexdbscan import run
from coexdbscan.synthetic import write_archive

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parent / "fixtures" / "released-docs.json"
BLOCKS = {
    name: ["\n".join(lines) for lines in blocks]
    for name, blocks in json.loads(FIXTURE.read_text(encoding="utf-8")).items()
}


@pytest.fixture(scope="module")
def example(tmp_path_factory, client):
    """A folder with the `job.yaml` and `clusters.zarr` that the pages assume."""
    job = write_archive(tmp_path_factory.mktemp("released"), granules=28, observations=300)
    run(job, client=client, progress=False)
    return job.parent


@pytest.mark.parametrize("name", [name for name in BLOCKS if name.endswith(".md")])
def test_a_released_page_runs(name, example, tmp_path, monkeypatch):
    shutil.copytree(example, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(BLOCKS[name]))
    runpy.run_path("example.py")


@pytest.mark.parametrize("name", [name for name in BLOCKS if name.endswith(".ipynb")])
def test_a_released_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.delenv("COEXDBSCAN_DATA", raising=False)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, BLOCKS[name])))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
