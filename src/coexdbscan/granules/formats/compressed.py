"""gzip and bzip2. A file is unpacked to disk, because the formats' libraries need to seek."""

import bz2
import gzip
import zlib
from typing import IO, BinaryIO

from coexdbscan.granules.misfits import MisfitError

SIGNATURES = (b"\x1f\x8b", b"BZh")
_PIECE_BYTES = 2**20
_MAX_BYTES = 32 * 2**30
# A small file of fills may shrink by any ratio, so only a large one is held to this.
_MAX_RATIO = 500
_RATIO_FROM_BYTES = 2**29


def unpack(stream: BinaryIO, head: bytes, target: IO[bytes]) -> None:
    """Write the content of `stream`, which starts with `head`, a piece at a time."""
    stream.seek(0)
    with bz2.open(stream) if head.startswith(b"BZh") else gzip.open(stream) as source:
        while True:
            try:
                piece = source.read(_PIECE_BYTES)
            except EOFError:
                raise MisfitError("is truncated. Download it again") from None
            except (OSError, zlib.error) as error:
                if not _is_damage(error):
                    raise
                raise MisfitError(f"is damaged ({error}). Download it again") from None
            if not piece:
                break
            target.write(piece)
            _refuse_endless(stream.tell(), target.tell())
    target.flush()


def _is_damage(error: Exception) -> bool:
    """Whether the decompressor raised it, and not the disk or the network below."""
    is_from_bz2 = type(error) is OSError and error.errno is None  # which has no class of its own
    return is_from_bz2 or isinstance(error, gzip.BadGzipFile | zlib.error)


def _refuse_endless(packed: int, unpacked: int) -> None:
    limit = min(_MAX_BYTES, max(_RATIO_FROM_BYTES, _MAX_RATIO * packed))
    if unpacked > limit:
        raise MisfitError(
            f"unpacks to over {limit // 2**20:,} MiB from {packed:,} bytes, which is past the "
            "limit. If it is sound, unpack it first"
        )
