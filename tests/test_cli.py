"""A mistake gets one message, a non-zero exit and no traceback, and leaves nothing behind."""

import re

import pytest

from coexdbscan.cli import main
from tests.archives import command, run_job, write_archive

JOB = "input: {granules: in}\nclustering: {eps: 5 km, min_samples: 2}\noutput: out.zarr\n"


@pytest.fixture
def folder(tmp_path):
    write_archive(tmp_path / "in", [(0, 0), (0, 0.01), (50, 50)], granules=2)
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path


def test_a_run_reports_in_timestamped_lines(folder):
    done = command("run", "job.yaml", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "")
    assert all(
        re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ \S", line) for line in done.stderr.splitlines()
    )
    for expected in (
        "read: 2/2",
        "3 kept, 0 dropped",
        "pieces joined",
        "1 (33.3%)",
        "only one cluster",
    ):
        assert expected in done.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["in", "job.yaml", "out.zarr"]


@pytest.mark.parametrize(
    ("arguments", "edit", "status", "message"),
    [
        (["run", "absent.yaml"], None, 2, "absent.yaml"),
        (["run", "job.yaml"], ("min_samples", "min_sample"), 2, "min_samples"),
        (["run", "job.yaml"], ("5 km", "5"), 2, "eps"),
        (["run", "job.yaml"], ("in}", "in, variables: [lot]}"), 1, "lat"),
        (["run", "job.yaml"], ("out.zarr", "job.yaml/out.zarr"), 1, "job.yaml"),
        (["run", "job.yaml", "--memory", "lots"], None, 2, "memory"),
        (["run", "job.yaml", "--scratch", "job.yaml"], None, 1, "job.yaml"),
        (["status", "in"], None, 1, "not a coexdbscan result"),
    ],
)
def test_mistakes(folder, arguments, edit, status, message):
    (folder / "job.yaml").write_text(JOB.replace(*edit) if edit else JOB)
    done = command(*arguments, cwd=folder)
    assert (done.returncode, done.stderr.count("Error:")) == (status, 1), done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["in", "job.yaml"]


def test_every_option_is_explained_in_a_sentence():
    options = [
        (name, option)
        for name, each in main.commands.items()
        for option in each.params
        if option.param_type_name == "option"
    ]
    assert options
    for name, option in options:
        sentence = option.help.partition("  [default")[0]
        assert sentence[0].isupper() and sentence.endswith("."), (name, option.name)


def test_a_run_says_when_n_clusters_divides_nothing(tmp_path, client):
    source = write_archive(tmp_path / "in", [(0, 0), (9, 9), (50, 50)], {"v": [1.0, 2.0, 3.0]})
    constraint = {"type": "same_fit", "y": "v", "n_clusters": 2}
    result = run_job(client, tmp_path / "out.zarr", source, 5, 1, constraints=[constraint])
    assert "more than n_clusters" in result.summary.advice
