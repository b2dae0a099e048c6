"""An edit to anything that a user's constraint reaches is noticed, and the new code runs."""

import importlib
import os
import subprocess
import sys

import cloudpickle
import numba
import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, Dim, MaxDifference, PairConstraint
from coexdbscan.core.compile.fingerprint import code_digest
from coexdbscan.errors import ConstraintError
from coexdbscan.job.constraints import build, document
from tests.archives import ranked, run_job, write_archive

MODULE = """
import enum, math, typing, numba, numpy as np
from coexdbscan import Dim, PairConstraint
{}
class Mine(PairConstraint):
    dim: Dim
    def holds(self, p, q):
        d = abs(p[self.dim] - q[self.dim])
        return {} < 1
"""
# What stands above the class, what it compares with 1 where d is 0.5, and the edit, at "@".
EDITS = {
    "alias": ("STAT = np.@", "STAT(np.array([d, 2.0]))", "min", "max"),
    "ufunc": ("f = np.@", "f(d)", "sin", "exp"),
    "import": ("from math import @ as f", "f(d)", "sin", "exp"),
    "module": ("import @ as m", "m.f(d)", "small", "large"),
    "enum": ("class E(enum.Enum):\n A = @", "E.A.value", "0", "2"),
    "enum member": ("class E(enum.Enum):\n A = 0\n B = 2\nM = E.@", "M.value", "A", "B"),
    "vectorised": ("@@numba.vectorize\ndef f(x): return x + @", "f(d)", "0", "2"),
    "signed": ("@@numba.vectorize(['f8(f8)'])\ndef f(x): return x + @", "f(d)", "0", "2"),
    "fields": ("T = typing.NamedTuple('T', [(k, int) for k in '@'])(0, 2)", "T.a", "ab", "ba"),
    "type": ("T = np.@", "2 * T(d)", "int64", "float64"),
    "jitclass": (
        "@@numba.experimental.jitclass([])\nclass C:\n def __init__(s): pass\n def f(s): return @",
        "C().f()",
        "0",
        "2",
    ),
}
SPEC = {"type": "mine:Mine", "dim": 0}


def write(path, text):
    """Every version has one modification time, as when they are saved within a second."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


def write_module(folder, name, value):
    head, expression, *_ = EDITS[name]
    head = "@".join(part.replace("@", value) for part in head.split("@@"))
    write(folder / "mine.py", MODULE.format(head, expression))


def joins(constraint):
    return CoExDBSCAN(9, 2, constraints=[constraint]).fit_predict([[0], [0.5]])[0] == 0


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name, extra in (("small", 0), ("large", 2)):
        write(tmp_path / f"{name}.py", f"import numba\nf = numba.njit(lambda x: x + {extra})")
    return tmp_path


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_the_job_and_takes_effect(folder, name):
    reaches = []
    for value, expected in zip(EDITS[name][2:], [True, False], strict=True):
        write_module(folder, name, value)
        constraint = build(SPEC, folder)
        described = constraint.describe()
        assert joins(constraint) == expected
        assert constraint.describe() == described == build(SPEC, folder).describe()
        reaches.append(described["reaches"])
    assert reaches[0] != reaches[1]


def test_digests_are_the_same_in_another_process_and_after_pickling(folder):
    constraints, names = [], [name for name in EDITS if name != "jitclass"]
    for name in names:
        write_module(folder, name, EDITS[name][2])
        constraints.append(build(SPEC, folder))
    script = "import pickle, sys; print([c.describe() for c in pickle.load(sys.stdin.buffer)])"
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=cloudpickle.dumps(constraints),
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode().strip() == str([each.describe() for each in constraints])


def test_only_users_constraints_have_digests_and_no_document_has(folder):
    write_module(folder, "alias", "min")
    constraint = build(SPEC, folder)
    assert constraint.describe()["code"] == code_digest([type(constraint).holds, None])
    assert document(constraint) == SPEC
    assert MaxDifference(0, 1).describe() == {"type": "MaxDifference", "dim": 0, "limit": 1}


@pytest.mark.parametrize("where", [".", "elsewhere"])
def test_a_module_that_the_program_imported_is_read_again(folder, monkeypatch, where):
    (folder / where).mkdir(exist_ok=True)
    monkeypatch.syspath_prepend(folder / where)
    write_module(folder / where, "alias", "min")
    build({"type": "tests.reference:SameSide", "dim": 0, "threshold": 0}, folder)  # forgets `mine`
    own = importlib.import_module("mine")  # which leaves a .pyc
    try:
        write_module(folder, "alias", "max")
        assert not joins(build(SPEC, folder))
        assert sys.modules["mine"] is own
    finally:
        del sys.modules["mine"]


def test_a_helper_in_numbas_cache_sees_an_edit_to_another_file(folder):
    head = "from values import X\n@numba.njit(cache=True)\ndef f(): return X"
    write(folder / "mine.py", MODULE.format(head, "f()"))
    for value in (0, 2):
        write(folder / "values.py", f"X = {value}")
        assert joins(build(SPEC, folder)) == (value == 0)


def test_a_compiled_helper_sees_a_changed_constant(tmp_path, client):
    """Workers keep the helper that they were first sent, so there the run is refused."""
    extra = 0

    @numba.njit
    def helper():
        return extra

    class Mine(PairConstraint):
        dim: Dim

        def holds(self, p, q):
            return helper() < 1

    source = write_archive(tmp_path / "in", np.ones((2, 2)), {"a": [0, 1]}, granules=1)
    assert joins(Mine(0))
    result = run_job(client, tmp_path / "first", source, 5, 2, constraints=[Mine("a")])
    assert ranked(result).label.tolist() == [0, 0]
    extra = 2
    assert not joins(Mine(0))
    with pytest.raises(ConstraintError, match="Restart the workers"):
        run_job(client, tmp_path / "second", source, 5, 2, constraints=[Mine("a")])
