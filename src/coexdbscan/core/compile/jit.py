"""How kernels are compiled, cached and spread over threads."""

import hashlib
import mmap
import os
import platform
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core.registry import CPUDispatcher
from numpy.typing import DTypeLike, NDArray

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from coexdbscan\.([\w.]+) import", re.MULTILINE)
_CHUNKS_PER_THREAD = 8
_HUGE_PAGE = 2**21
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


@cache
def _source_digest(source: Path) -> str:
    """A digest of a module and of every module of ours that it imports from."""
    text = source.read_text(encoding="utf-8")
    imported = (_PACKAGE / f"{name.replace('.', '/')}.py" for name in _IMPORT.findall(text))
    files = filter(Path.exists, imported)  # no kernel comes through a package's __init__
    return hashlib.sha256("".join([text, *map(_source_digest, files)]).encode()).hexdigest()[:16]


def cache_folder(*functions: Callable[..., Any]) -> Path:
    """Where code that is compiled from these functions is kept.

    Numba notices edits to a kernel's own file only, so the name covers the files that it calls
    into. Each kind of processor has a folder, as nodes of several kinds may share one home.
    """
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    processor = f"{platform.machine()}-{llvmlite.binding.get_host_cpu_name()}"
    digests = (_source_digest(Path(function.__code__.co_filename)) for function in functions)
    return Path(root, "coexdbscan", processor, "-".join(digests))


def is_cacheable(*functions: Callable[..., Any]) -> bool:
    """Numba raises if it cannot write its cache. Each process must then compile for itself."""
    folder = cache_folder(*functions)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


@contextmanager
def cached_with(*functions: Callable[..., Any]) -> Iterator[None]:
    """Send whatever enables Numba's cache in this block to the `cache_folder`."""
    config: Any = numba.config
    previous = config.CACHE_DIR
    config.CACHE_DIR = str(cache_folder(*functions))
    try:
        yield
    finally:
        config.CACHE_DIR = previous


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls: cached, serial, and without the GIL.

    Kernels cannot allocate, so callers pass outputs and work space. That removes reference
    counting, which otherwise dominates loops over tuples of arrays.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if is_cacheable(function):
        with cached_with(function):
            compiled.enable_caching()
    return compiled


class _Step(CPUDispatcher):
    """Takes every signed integer as int64. Numba would compile again for each width and literal."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        plain = map(numba.types.unliteral, args)
        narrow = numba.types.signed_domain
        return super().get_call_template(
            tuple(numba.int64 if a in narrow else a for a in plain), kws
        )


def step(function: Callable[..., Any]) -> Any:
    """Compile a named step of a kernel. It is inlined, and Python cannot call it."""
    options = dict.fromkeys(
        ["nopython", "forceinline", "no_cpython_wrapper", "no_cfunc_wrapper"], True
    )
    return _Step(function, targetoptions={**options, **_OPTIONS})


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


def in_chunks(work: Callable[[int, int], Any], count: int, threads: int) -> list[Any]:
    """Call `work(start, stop)` on ranges that cover `count` items. Answers come in no order."""
    size = -(-count // (threads * _CHUNKS_PER_THREAD))
    if threads == 1 or size >= count:
        return [work(0, count)]
    starts = iter(range(0, count, size))

    def take_chunks() -> list[Any]:
        return [work(start, min(start + size, count)) for start in starts]

    pool = _helpers(threads - 1, os.getpid())
    helping = [pool.submit(take_chunks) for _ in range(threads - 1)]
    try:
        answers = take_chunks()
    finally:
        list(starts)  # after an interruption, leave the helpers nothing more
    return answers + [each for helper in helping if not helper.cancel() for each in helper.result()]
