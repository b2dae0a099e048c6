"""Every notebook runs from top to bottom, in an empty folder and with no shared data."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent.parent / "notebooks"
EXPECTED = {
    "1-quick-start": "ARI against the true air masses: 0.9",
    "2-the-paper": "0.562",
    "3-parameters-and-constraints": "shuffles agree",
    "4-a-month-of-tracks": "merge",
    "5-plumes": "found once each: True",
}


def execute(name, folder):
    """The text that a notebook shows, and how many figures."""
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store it without outputs"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data") or {"text/plain": output["text"]} for output in outputs]
    text = "\n".join(each.get("text/plain", "") for each in shown)
    return text, sum("image/png" in each for each in shown)


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.delenv("COEXDBSCAN_DATA", raising=False)
    text, figures = execute(name, tmp_path)
    assert EXPECTED[name] in text
    assert figures >= 2
    assert not list(tmp_path.iterdir())


def test_the_paper_with_its_iasi_data(data, tmp_path, monkeypatch):
    monkeypatch.setenv("COEXDBSCAN_DATA", str(data))
    assert "of 76 clusters" in execute("2-the-paper", tmp_path)[0]
