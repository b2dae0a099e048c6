"""Where compiled code is kept when the usual folder cannot be written."""

import os
import tempfile
import threading

import pytest

from coexdbscan.core.compile import cache
from coexdbscan.core.compile.jit import kernel

posix_only = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs owners of files")


@pytest.fixture(autouse=True)
def no_home(tmp_path, monkeypatch):
    """A new process, whose usual folder lies under a file, which stops root too."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache, "_held", {})
    monkeypatch.setattr(cache, "_is_quiet", threading.Event())
    cache.folder.cache_clear()
    yield
    cache.folder.cache_clear()


@pytest.fixture
def private(tmp_path):
    return tmp_path / f"coexdbscan-kernels-{os.getuid()}"


@posix_only
def test_a_private_folder_takes_its_place(private):
    assert cache.save({"entry": b"code"})
    cache._held.clear()
    assert cache.load("entry") == b"code"
    assert private.stat().st_mode & 0o777 == 0o700


@posix_only
@pytest.mark.parametrize("flaw", ["open", "link", "owner", "parent"])
def test_a_folder_that_others_could_fill_is_not_used(flaw, private, tmp_path, monkeypatch):
    if flaw == "owner":
        other = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: other)
        private = tmp_path / f"coexdbscan-kernels-{other}"
    private.mkdir(0o700)
    (private / "entry").write_bytes(cache._checksum(b"code") + b"code")
    if flaw == "link":
        private.symlink_to(private.rename(tmp_path / "elsewhere"))
    elif flaw != "owner":
        (private if flaw == "open" else tmp_path).chmod(0o777)
    assert cache.load("entry") is None
    assert not cache.save({"new": b"code"})
    assert not (private / "new").exists()


def test_a_read_only_folder_is_still_read(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_is_writable", lambda path: False)
    (tmp_path / "coexdbscan").mkdir()
    (tmp_path / "coexdbscan/entry").write_bytes(cache._checksum(b"code") + b"code")
    assert cache.load("entry") == b"code"


def test_with_no_folder_kernels_work_and_it_is_said_once(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "home"))
    double = kernel(lambda value: 2 * value)
    with pytest.warns(RuntimeWarning, match="NUMBA_CACHE_DIR") as caught:
        assert [double(2), double(0.25)] == [4, 0.5]
    assert len(caught) == 1
