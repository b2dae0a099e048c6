"""The limit on what a format's library must unpack at once, however few of its values are read."""

from coexdbscan.granules.misfits import MisfitError

MOST_BLOCK_BYTES = 256 * 2**20


def refuse_large_block(path: str, size: int, block: str, remedy: str) -> None:
    """Raise MisfitError if a `block` of an array, such as a chunk, unpacks to too many bytes."""
    if size > MOST_BLOCK_BYTES:
        raise MisfitError(
            f"{path} has a {block} that unpacks to {-(-size // 2**20):,} MiB, past the limit of "
            f"{MOST_BLOCK_BYTES // 2**20} MiB. Write it with smaller ones, as in: {remedy}"
        )
