"""The manual's code runs, its commands and jobs are valid, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import coexdbscan
from coexdbscan import analysis
from coexdbscan.cli import main
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import write_archive

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("reference/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """The arguments of each call of coexdbscan that a page shows."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    calls = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in calls if words[:1] == ["coexdbscan"]]


@pytest.fixture(scope="module")
def example(tmp_path_factory, client):
    """A folder with the `job.yaml` and `clusters.zarr` that any page may assume."""
    job = write_archive(tmp_path_factory.mktemp("example"), granules=28, observations=300)
    coexdbscan.run(job, client=client, progress=False)
    return job.parent


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_python_code_runs(page, example, tmp_path, monkeypatch):
    shutil.copytree(example, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("example.py")


@pytest.mark.slow
def test_the_tutorial_leads_to_a_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands(DOCS / "tutorial.md"):
        if "--overwrite" in arguments:  # the reader has just uncommented the constraint
            job = Path("job.yaml")
            text, edits = re.subn(r"# (constraints:|  - \{type)", r"\1", job.read_text())
            assert edits == 2
            job.write_text(text)
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
    assert all(Path(name).exists() for name in ("demo/map.png", "map.png", "report.html"))


def test_the_commands_and_their_options_exist():
    calls = [call for page in MANUAL for call in commands(page)]
    assert calls
    for name, *words in calls:
        known = {option for each in main.commands[name].params for option in each.opts}
        assert {word for word in words if word.startswith("-")} <= known, name


def test_the_whole_jobs_load(tmp_path):
    jobs = [job for page in MANUAL for job in blocks(page, "yaml") if "\noutput:" in job]
    assert jobs
    for job in jobs:
        (tmp_path / "job.yaml").write_text(job)
        load_job(tmp_path / "job.yaml")


def test_the_reference_names_every_export():
    named = set(re.findall(r"coexdbscan[\w.]*\w", (DOCS / "reference" / "api.md").read_text()))
    for package in (coexdbscan, analysis):
        assert {f"{package.__name__}.{name}" for name in package.__all__} <= named


def test_links_lead_somewhere():
    for page in [*MANUAL, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
