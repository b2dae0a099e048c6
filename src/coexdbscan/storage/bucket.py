"""Storage in an object store, or read-only on a web server. A folder is a prefix of keys."""

import errno
import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coexdbscan.redaction import redact
from coexdbscan.storage.clients import STALL_SECONDS, client_for, upload_seconds
from coexdbscan.storage.location import Location, Put

if TYPE_CHECKING:
    from obstore import Bytes, ObjectMeta, PutMode, WritableFile
    from obstore.store import ObjectStore

T = TypeVar("T")
V = TypeVar("V")

_REQUESTS_AT_ONCE = 64
_PUTS_AT_ONCE = 16
_PART_BYTES = 2**24
_TAIL_BYTES = 2**16  # fetched on opening a file, whose table of contents is at its end
_GAP_BYTES = 2**18  # less than this costs less than another request
_ATTEMPTS = 4  # of a whole exchange. The client retries each request within it.
_REASON = re.compile(r"<Code>(\w+)</Code>")


class Versioned(NamedTuple):
    data: bytes
    version: "PutMode"  # what a write must give, to replace this version alone


def _version_in(answer: Mapping[str, object]) -> "PutMode":
    return cast("PutMode", {name: answer[name] for name in ("e_tag", "version") if answer[name]})


class ChangedError(OSError):
    """The condition of a write does not hold."""


@dataclass(frozen=True)
class InBucket(Location):
    bucket: str  # such as s3://name
    key: str
    endpoint: str = ""  # the driver's, for workers that name none
    stall_seconds: float = STALL_SECONDS  # how long the store may be silent

    is_remote = True

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def is_read_only(self) -> bool:
        return self.bucket.startswith(("http://", "https://"))

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    def client(self, upload_bytes: int = 0) -> "ObjectStore":
        """Return a client that waits long enough to send so many bytes in one request."""
        seconds = upload_seconds(upload_bytes, self.stall_seconds)
        return client_for(self.bucket, self.endpoint, seconds)

    def ask(self, exchange: Callable[["ObjectStore"], T], upload_bytes: int = 0) -> T:
        """Repeat an exchange that breaks off. Any failure becomes an OSError that names this."""
        client = self.client(upload_bytes)
        for attempt in range(1, _ATTEMPTS):
            began = time.monotonic()
            try:
                with self.translating():
                    return exchange(client)
            except OSError as error:
                if error.errno != errno.EIO or time.monotonic() - began > 10:
                    raise
            time.sleep(0.05 * 2**attempt)
        with self.translating():
            return exchange(client)

    @contextmanager
    def translating(self) -> Iterator[None]:
        from obstore import exceptions

        try:
            yield
            return
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            failure: OSError = ChangedError(errno.EEXIST, "it has changed", str(self))
        except (exceptions.BaseError, OSError, ValueError) as error:
            # A server's answer may quote the access key, so only its code is kept.
            text = str(error).partition("\n\nDebug source")[0]
            codes = " ".join(_REASON.findall(text)[:1])
            cause = redact(f"{re.split('<|{', text)[0].strip()} {codes}".strip())
            number = (
                errno.EIO if isinstance(error, exceptions.GenericError | OSError) else errno.EINVAL
            )
            if codes == "NoSuchBucket":
                number, cause = errno.ENXIO, "there is no such bucket"
            elif isinstance(error, FileNotFoundError):
                number, cause = errno.ENOENT, "No such object"
            elif re.search(r"\b40[13] (Forbidden|Unauthorized)", text):
                number, cause = errno.EACCES, f"access is denied. Check the credentials. {codes}"
            failure = OSError(number, cause.strip(), str(self))
        raise failure from None

    def map(self, function: Callable[[V], T], items: Iterable[V]) -> list[T]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "coexdbscan-request") as pool:
            return list(pool.map(function, items))

    @contextmanager
    def create(self, durable: bool = False) -> Iterator[BinaryIO]:
        upload = _Upload(self)
        yield cast(BinaryIO, upload)
        upload.finish()

    def put(self, data: bytes, durable: bool = False) -> None:
        self.ask(lambda client: client.put(self.key, data, use_multipart=False), len(data))

    @contextmanager
    def writing(self) -> Iterator[Put]:
        started: list[Future[None]] = []
        with ThreadPoolExecutor(_PUTS_AT_ONCE, "coexdbscan-put") as pool:
            yield lambda file, *parts: started.append(pool.submit(file.put, b"".join(parts)))
        for each in started:
            each.result()

    def get_versioned(self) -> Versioned | None:
        def exchange(client: "ObjectStore") -> Versioned:
            answer = client.get(self.key)
            version = _version_in(answer.meta)
            return Versioned(bytes(answer.bytes()), version)

        with suppress(FileNotFoundError):
            return self.ask(exchange)
        return None

    def put_over(self, old: Versioned | None, data: bytes) -> Versioned | None:
        """Replace that version, or create the object if it is None. Return None if too late.

        A write can be stored though its answer is lost, so a failure is checked against what the
        object holds. If an OSError is raised even so, the write may or may not have taken place.
        """
        mode = old.version if old else "create"
        failures = 0
        while True:
            try:
                done = self.ask(lambda client: client.put(self.key, data, mode=mode), len(data))
                return Versioned(data, _version_in(done))
            except (ChangedError, FileNotFoundError):
                return self._version_holding(data)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                if stored := self._version_holding(data):
                    return stored
                failures += 1
                if failures == _ATTEMPTS:
                    raise

    def _version_holding(self, data: bytes) -> Versioned | None:
        found = self.get_versioned()
        return found if found and found.data == data else None

    def get(self) -> bytes:
        return self.ask(lambda client: bytes(client.get(self.key).bytes()))

    def open(self) -> "_Reader":
        return _Reader(self)

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key) and bool(self.ask(lambda client: client.head(self.key)))
        return not self.is_read_only and next(self.file_paths(), None) is not None

    def names(self) -> list[str]:
        found = self.ask(lambda client: client.list_with_delimiter(self.key or None))
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != self.key]

    def file_paths(self) -> Iterator[str]:
        return (each["path"].removeprefix(self.key).lstrip("/") for each in self._objects())

    def total_bytes(self) -> int:
        return sum(each["size"] for each in self._objects())

    def _objects(self) -> Sequence["ObjectMeta"]:
        return self.ask(lambda client: client.list(self.key or None, chunk_size=1000).collect())

    def move_to(self, target: Self, durable: bool = False) -> None:
        raise OSError(errno.EXDEV, "a folder in a bucket cannot be moved", str(self))

    def make_folder(self, parents: bool = False) -> None:
        pass

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            self.ask(lambda client: client.delete(self.key))

    def remove(self) -> None:
        keys = [f"{self.key}/{path}" for path in self.file_paths()]
        with suppress(FileNotFoundError):
            self.ask(lambda client: client.delete(keys or [self.key]))


class _Upload:
    """A small file goes in one request. A large one goes in parts as it is written."""

    def __init__(self, location: InBucket) -> None:
        self._location, self._buffer = location, io.BytesIO()
        self._parts: WritableFile | None = None

    def write(self, data: bytes) -> int:
        count = self._buffer.write(data)
        if self._buffer.tell() >= (_PART_BYTES if self._parts else 2 * _PART_BYTES):
            self._send()
        return count

    def _send(self) -> None:
        from obstore import open_writer

        location = self._location
        with location.translating():
            self._parts = self._parts or open_writer(
                location.client(2 * _PART_BYTES),
                location.key,
                buffer_size=_PART_BYTES,
                max_concurrency=4,
            )
            self._parts.write(self._buffer.getvalue())
        self._buffer = io.BytesIO()

    def finish(self) -> None:
        if self._parts is None:
            return self._location.put(self._buffer.getvalue())
        self._send()
        with self._location.translating():
            self._parts.close()


def _as_array(data: "Bytes") -> NDArray[np.uint8]:
    return np.frombuffer(cast(bytes, data), np.uint8)


class _Reader:
    def __init__(self, location: InBucket) -> None:
        self._location = location
        self.size, tail = location.ask(self._get_tail)
        self._tail = self.size - len(tail), tail
        self._fetched: list[tuple[int, NDArray[np.uint8]]] = []

    def _get_tail(self, client: "ObjectStore") -> tuple[int, NDArray[np.uint8]]:
        key = self._location.key
        if self._location.bucket.startswith(("s3", "gs")):
            answer = client.get(key, options={"range": {"suffix": _TAIL_BYTES}})
            return answer.meta["size"], _as_array(answer.bytes())
        return client.head(key)["size"], np.empty(0, np.uint8)  # Azure serves no suffix

    def _held(self, start: int, stop: int) -> NDArray[np.uint8] | None:
        for first, data in (self._tail, *self._fetched):
            if first <= start and stop <= first + len(data):
                return data[start - first : stop - first]
        return None

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        wanted = [(a, b) for a, b in ranges if a < b <= self.size and self._held(a, b) is None]
        if wanted:
            starts, ends = zip(*wanted, strict=True)
            key, gap = self._location.key, _GAP_BYTES
            parts = self._location.ask(
                lambda client: client.get_ranges(key, starts=starts, ends=ends, coalesce=gap)
            )
            held = [(a, self._held(a, b)) for a, b in ranges]
            self._fetched = [(start, data) for start, data in held if data is not None]
            self._fetched += zip(starts, map(_as_array, parts), strict=True)

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        stop = start + sum(map(len, buffers))
        if stop == start:
            return
        self.prefetch([(start, stop)])
        data = self._held(start, stop)
        if data is None:
            raise EOFError
        for buffer in buffers:
            buffer[:], data = data[: len(buffer)], data[len(buffer) :]

    def close(self) -> None:
        self._fetched = []
