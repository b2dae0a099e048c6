"""How kernels are compiled, cached and spread over threads."""

import hashlib
import mmap
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from coexdbscan.core.compile.cache import load, offer, save, warn_of_loss
from coexdbscan.core.compile.internals import inlined, without_runtime

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from coexdbscan\.([\w.]+) import", re.MULTILINE)
_CHUNKS_PER_THREAD = 8
_HUGE_PAGE = 2**21
_Function = TypeVar("_Function", bound=Callable[..., object])
_Answer = TypeVar("_Answer")


@cache
def _source_digest(source: Path) -> str:
    """A digest of a module and of every module of ours that it imports from.

    It follows only `from coexdbscan.a.module import`, so kernels must reach our code in that way.
    """
    text = source.read_text(encoding="utf-8")
    imported = (_PACKAGE / f"{name.replace('.', '/')}.py" for name in _IMPORT.findall(text))
    files = filter(Path.exists, imported)
    return hashlib.sha256("".join([text, *map(_source_digest, files)]).encode()).hexdigest()[:16]


class Compiled:
    """The cache's entries for what is made of these functions, which `name` tells from others."""

    def __init__(self, name: str, *functions: Callable[..., object]) -> None:
        self._name = name
        self._sources = [_source_digest(Path(each.__code__.co_filename)) for each in functions]

    def entry(self, variant: str) -> str:
        versions = sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__
        digest = hashlib.sha256(repr((self._name, self._sources, versions, variant)).encode())
        return digest.hexdigest()[:32]

    def load(self, variant: str) -> bytes | None:
        return load(self.entry(variant))

    def save(self, variant: str, code: bytes) -> None:
        if not save({self.entry(variant): code}):
            warn_of_loss()
        offer([self.entry(variant)])


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls: cached, serial, and without the GIL.

    Kernels cannot allocate, so callers pass outputs and work space. That removes reference
    counting, which otherwise dominates loops over tuples of arrays.
    """
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    name = repr((function.__module__, function.__code__.co_firstlineno, closure))
    return without_runtime(function, Compiled(name, function))


def step(function: Callable[..., object]) -> Callable[..., Any]:
    """Compile a named step of a kernel. It is inlined, and Python cannot call it.

    Numba checks its calls, as mypy would refuse the mixed integer types that steps pass.
    """
    return inlined(function)


def room(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Zeros, for the worst case of something that is usually small. Only pages in use cost memory.

    NumPy asks for huge pages, and would clear two megabytes wherever a kernel touched one.
    """
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE:
        return np.zeros(shape, dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


@cache
def _helpers(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a fork has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "coexdbscan")


def in_chunks(work: Callable[[int, int], _Answer], count: int, threads: int) -> list[_Answer]:
    """Call `work(start, stop)` on ranges that cover `count` items. Answers come in no order."""
    if not count:
        return []
    size = -(-count // (threads * _CHUNKS_PER_THREAD))
    if threads == 1 or size >= count:
        return [work(0, count)]
    starts = iter(range(0, count, size))

    def take_chunks() -> list[_Answer]:
        return [work(start, min(start + size, count)) for start in starts]

    pool = _helpers(threads - 1, os.getpid())
    helping = [pool.submit(take_chunks) for _ in range(threads - 1)]
    try:
        answers = take_chunks()
    finally:
        list(starts)  # after an interruption, leave the helpers nothing more
    return answers + [each for helper in helping if not helper.cancel() for each in helper.result()]
