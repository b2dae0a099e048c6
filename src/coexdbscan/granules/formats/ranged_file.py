"""A remote file that is read in ranges, many at once where it is told what will be needed."""

import io
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from coexdbscan.core.collector import without_collecting

CACHE_BYTES = 2**26
HEAD_BYTES = 2**18  # the least that is fetched for a read that was not announced
_BLOCK = 2**15
_GAP_BLOCKS = 2  # fetching this many that nobody wants costs less than another request
_REQUEST_BLOCKS = 128
_REQUESTS_AT_ONCE = 16


class RangedFile(io.RawIOBase):
    """`fetch(start, stop)` gives exactly those bytes, and `head` is the first HEAD_BYTES."""

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, head: bytes, is_threadsafe: bool
    ) -> None:
        self.fetch, self.size, self.position = fetch, size, 0
        self.threads = _REQUESTS_AT_ONCE if is_threadsafe else 1
        self.blocks: OrderedDict[int, bytes] = OrderedDict()  # the least recently used first
        self._keep(0, head)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self.position))

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        out = memoryview(buffer).cast("B")
        start, stop = self.position, min(self.position + len(out), self.size)
        while self.position < stop:
            number, skip = divmod(self.position, _BLOCK)
            if number not in self.blocks:
                # h5py holds its one lock while it waits, and freeing any of its objects takes
                # that. So a collection in a thread that fetches the bytes would never end.
                with without_collecting():
                    self.prefetch([(self.position, max(stop, self.position + HEAD_BYTES // 2))])
            self.blocks.move_to_end(number)
            part = memoryview(self.blocks[number])[skip : skip + stop - self.position]
            out[self.position - start : self.position - start + len(part)] = part
            self.position += len(part)
        return self.position - start

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch these (start, stop) together, or as many of the first as can be kept."""
        runs: list[range] = []
        for number in sorted(self._missing(ranges)):
            last = runs[-1] if runs else None
            if last and number - last.stop <= _GAP_BLOCKS and len(last) < _REQUEST_BLOCKS:
                runs[-1] = range(last.start, number + 1)
            else:
                runs.append(range(number, number + 1))
        with ThreadPoolExecutor(self.threads) as pool:
            for run, content in zip(runs, pool.map(self._fetch_run, runs), strict=True):
                self._keep(run.start, content)
        # What was just fetched stays, even if the gaps took it past the limit.
        while len(self.blocks) > max(CACHE_BYTES // _BLOCK, sum(map(len, runs))):
            self.blocks.popitem(last=False)

    def _missing(self, ranges: Iterable[tuple[int, int]]) -> set[int]:
        wanted: set[int] = set()
        for start, stop in ranges:
            for number in range(start // _BLOCK, -(-min(stop, self.size) // _BLOCK)):
                if len(wanted) < CACHE_BYTES // _BLOCK:
                    wanted.add(number)
        for number in wanted & self.blocks.keys():
            self.blocks.move_to_end(number)
        return wanted - self.blocks.keys()

    def _fetch_run(self, run: range) -> bytes:
        return self.fetch(run.start * _BLOCK, min(run.stop * _BLOCK, self.size))

    def _keep(self, first: int, content: bytes) -> None:
        for number, start in enumerate(range(0, len(content), _BLOCK), first):
            self.blocks[number] = content[start : start + _BLOCK]
            self.blocks.move_to_end(number)

    def close(self) -> None:
        self.blocks.clear()
        super().close()
