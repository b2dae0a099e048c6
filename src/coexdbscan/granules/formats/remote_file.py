"""Open a file at a URL: in ranges where that pays and the server offers them, and else whole."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO, cast

from coexdbscan.granules.folders.urls import locate
from coexdbscan.granules.formats.compressed import SIGNATURES
from coexdbscan.granules.formats.ranged_file import HEAD_BYTES, RangedFile
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.retries import cut_short, retried
from coexdbscan.job.paths import is_web

_SLOW_TO_SEEK = ("ftp", "zip", "tar")


def open_remote(granule: Granule, options: Mapping[str, object]) -> BinaryIO:
    """Return a granule's file, for reading. An answer of the wrong length is asked for again."""
    remote = locate(granule.location, options, granule.endpoint)
    fs, path = remote.fs, remote.path + remote.query
    # Some web servers send gzip unasked. aiohttp would unpack it in memory, and overlook a missing
    # end. As it is, it is read like any other compressed granule.
    as_sent = {"auto_decompress": False} if is_web(path) else {}
    download = partial(fs.cat_file, path, **as_sent)

    def measure() -> int:
        """Return the size that the server states now, or 0 if it states none."""
        return retried(partial(fs.info, path))["size"] or 0

    def fetch_range(start: int, stop: int) -> bytes:
        content = download(start=start, end=stop)
        if len(content) != stop - start:
            raise cut_short()
        return content

    def fetch_whole() -> BinaryIO:
        content = download()
        # The listed size spares a request, but may be out of date.
        if len(content) != listed_size and not _may_be_whole(content, measure()):
            raise cut_short()
        return io.BytesIO(content)

    listed_size = granule.size or measure()
    if fs.protocol in _SLOW_TO_SEEK or listed_size <= 2 * HEAD_BYTES:
        return retried(fetch_whole)
    with ThreadPoolExecutor(2 if fs.async_impl else 1) as pool:
        asked = pool.submit(retried, partial(download, start=0, end=HEAD_BYTES))
        measured = pool.submit(measure)
    head, size = asked.result(), measured.result()
    # A web server that does not serve ranges answers with the whole file.
    if len(head) == size or (len(head) > HEAD_BYTES and _may_be_whole(head, size)):
        return io.BytesIO(head)
    if not size or len(head) != HEAD_BYTES:
        return retried(fetch_whole)
    file = RangedFile(lambda *ends: retried(partial(fetch_range, *ends)), size, head, fs.async_impl)
    return cast(BinaryIO, file)


def _may_be_whole(content: bytes, size: int) -> bool:
    """Whether a download fits the stated size. Compressed content has its own check of length."""
    return not size or len(content) >= size or content.startswith(SIGNATURES)
