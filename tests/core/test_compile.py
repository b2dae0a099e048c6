"""The cache of kernels, and all that we assume of Numba's insides."""

import ast
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import coexdbscan
from coexdbscan.core.compile import internals

PACKAGE = Path(coexdbscan.__file__).parent
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
OUTER = """
from coexdbscan.core.compile.jit import kernel
from coexdbscan.middle import middle
outer = kernel(lambda: middle())
print(outer(), len(outer.stats.cache_hits))
"""
MIDDLE = """
from coexdbscan.core.compile.jit import step
from coexdbscan.inner import VALUE
middle = step(lambda: VALUE)
"""


def test_a_cached_kernel_sees_an_edit_two_imports_away(tmp_path):
    package = tmp_path / "coexdbscan"
    shutil.copytree(PACKAGE / "core/compile", package / "core/compile")
    for name, text in {"__init__": "", "outer": OUTER, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)

    def answer_and_hits(value):
        (package / "inner.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", "-m", "coexdbscan.outer"]
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert [answer_and_hits(value) for value in (1, 2, 1)] == [["1", "0"], ["2", "0"], ["1", "1"]]


def unfollowed_imports(source):
    """Imports of our own code that the cache's digest passes over."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            line = ast.unparse(node)
            named = re.match(r"from coexdbscan\.([\w.]+) import", line)
            is_module = named and PACKAGE / f"{named[1].replace('.', '/')}.py" in SOURCES
            is_ours = "coexdbscan" in line or line.startswith("from .")
            if is_ours and not (is_module and node.col_offset == 0):
                yield line


def test_compiled_code_is_imported_only_in_the_way_that_the_cache_follows():
    assert list(unfollowed_imports("from coexdbscan.core import sphere"))
    compiles = re.compile(r"^@(kernel|step)\b", re.MULTILINE)
    for path, source in SOURCES.items():
        if compiles.search(source) or path.is_relative_to(PACKAGE / "core"):
            assert not list(unfollowed_imports(source)), path


def test_one_module_names_the_insides_of_numba():
    insides = re.compile(r"numba\.(core|np|config)\b|\b(_nrt|_dispatcher|targetoptions)\b")
    users = [path for path, source in SOURCES.items() if insides.search(source)]
    assert users == [Path(internals.__file__)]


def test_a_kernel_has_no_runtime():
    with pytest.raises(Exception, match="NRT"):
        internals.without_runtime(lambda: np.empty(3).size, cache=False)()


def test_a_step_is_inlined_and_compiled_once_for_all_signed_integers():
    double = internals.inlined(lambda value: 2 * value)
    total = internals.without_runtime(lambda a: double(a) + double(np.int32(a)) + double(3), False)
    assert total(5) == 26
    assert double.signatures == [(numba.int64,)]
    assert "alwaysinline" in double.inspect_llvm((numba.int64,))


def test_the_cache_goes_where_it_is_sent(tmp_path):
    with internals.caching_in(tmp_path):
        inside = internals.without_runtime(lambda: 1, cache=True)
    outside = internals.without_runtime(lambda: 1, cache=True)
    assert Path(inside.stats.cache_path).is_relative_to(tmp_path)
    assert not Path(outside.stats.cache_path).is_relative_to(tmp_path)


def test_a_read_only_array_can_only_be_read():
    def write(values):
        internals.read_only(values)[0] = 1

    assert numba.njit(lambda values: internals.read_only(values)[1])(np.arange(2.0)) == 1
    with pytest.raises(internals.COMPILE_ERRORS, match="readonly"):
        numba.njit(write)(np.zeros(1))


def test_decorated_functions_show_their_code_and_options():
    def same(x):
        return x

    jitted = numba.njit(fastmath=True)(same)
    assert isinstance(jitted, internals.Jitted)
    assert internals.options_of(jitted)["fastmath"] is True
    for wrapper in (jitted, pickle.loads(pickle.dumps(numba.vectorize(same)))):
        assert internals.python_function(wrapper).__name__ == "same"

    class Plain:
        def __init__(self):
            pass

    assert internals.is_jitclass(numba.experimental.jitclass([])(Plain))
    assert not internals.is_jitclass(Plain)
