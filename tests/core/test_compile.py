"""The cache of kernels, and all that we assume of Numba's insides."""

import ast
import gc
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
    shutil.copy(PACKAGE / "core/collector.py", package / "core")
    for name, text in {"__init__": "", "outer": OUTER, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)

    def answer_and_hits(value):
        (package / "inner.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", "-m", "coexdbscan.outer"]
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert [answer_and_hits(value) for value in (1, 2, 1)] == [["1", "0"], ["2", "0"], ["1", "1"]]
    for entry in (tmp_path / "cache/coexdbscan").iterdir():  # as a crash may leave them
        entry.write_bytes(bytes(entry.stat().st_size))
    assert [answer_and_hits(1) for _ in range(2)] == [["1", "0"], ["1", "1"]]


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
        internals.without_runtime(lambda: np.empty(3).size)()


def test_a_step_is_inlined_and_compiled_once_for_all_signed_integers():
    double = internals.inlined(lambda value: 2 * value)
    total = internals.without_runtime(lambda a: double(a) + double(np.int32(a)) + double(3))
    assert total(5) == 26
    assert double.signatures == [(numba.int64,)]
    assert "alwaysinline" in double.inspect_llvm((numba.int64,))


def test_a_step_is_optimised_only_as_part_of_its_kernel():
    inner = internals.inlined(lambda value: value + 20 + 22)
    outer = internals.inlined(lambda value: max(inner(value), 0))
    whole = internals.without_runtime(lambda value: outer(value))
    assert whole(1) == 43
    assert not re.search(r"add .*, 42", inner.inspect_llvm((numba.int64,)))
    code = whole.inspect_llvm((numba.int64,))
    assert re.search(r"add .*, 42", code)
    assert len(re.findall(r"^define", code, re.MULTILINE)) == 2  # the kernel and its wrapper
    assert gc.isenabled()


def test_a_kernel_may_assign_to_its_arguments():
    def halvings(value, least):
        count = 0
        while value > least:
            value //= 2
            count += 1
        least = count
        return least + value

    assert internals.without_runtime(halvings)(100, 5) == halvings(100, 5) == 8


def test_parts_can_print_and_raise_and_serve_any_compiled_code(capsys):
    @internals.jitable()
    def shown(value):
        if value < 0:
            raise ValueError("negative")
        print(value)
        return value

    @internals.jitable()
    def doubled(value):
        return 2 * shown(value)

    function = internals.c_function(lambda value: doubled(value), numba.int64(numba.int64), None)
    assert function.ctypes(4) == 8
    assert capsys.readouterr().out == "4\n"
    with pytest.raises(ValueError, match="negative"):
        numba.njit(lambda value: doubled(value))(-1)


class Shelf(dict):
    load, save = dict.get, dict.__setitem__


def test_code_is_shelved_for_each_signature():
    def double(value):
        return 2 * value

    shelf = Shelf()
    first, second = (internals.without_runtime(double, shelf) for _ in range(2))
    assert [first(2), first(0.25), second(0.25), second(2)] == [4, 0.5, 0.5, 4]
    assert (len(shelf), len(first.stats.cache_hits), len(second.stats.cache_hits)) == (2, 0, 2)
    functions = [internals.c_function(double, numba.int32(numba.int32), shelf) for _ in range(2)]
    assert [(each.cache_hits, each.ctypes(3)) for each in functions] == [(0, 6), (1, 6)]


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
