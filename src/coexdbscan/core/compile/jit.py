"""How kernels are compiled, cached and spread over threads."""

import hashlib
import mmap
import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numpy as np
import platformdirs
from numpy.typing import DTypeLike, NDArray

from coexdbscan.core.compile.internals import caching_in, inlined, without_runtime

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


def cache_folder(*functions: Callable[..., object]) -> Path:
    """Where code that is compiled from these functions is kept.

    Numba notices edits to a kernel's own file only, so the name covers the files that it calls
    into. Each kind of processor has a folder, as nodes of several kinds may share one home.
    """
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    processor = f"{platform.machine()}-{llvmlite.binding.get_host_cpu_name()}"
    digests = (_source_digest(Path(function.__code__.co_filename)) for function in functions)
    return Path(root, "coexdbscan", processor, "-".join(digests))


def is_cacheable(*functions: Callable[..., object]) -> bool:
    """Numba raises if it cannot write its cache. Each process must then compile for itself."""
    folder = cache_folder(*functions)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls: cached, serial, and without the GIL.

    Kernels cannot allocate, so callers pass outputs and work space. That removes reference
    counting, which otherwise dominates loops over tuples of arrays.
    """
    with caching_in(cache_folder(function)):
        return without_runtime(function, cache=is_cacheable(function))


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
