"""The parts of a large table or Zarr store: granules of their own, for several workers to read.

A part's name is the whole's and then its first byte, first observation or Dask partition. So
names sort in order of observations.
"""

import re
from itertools import pairwise

PART_BYTES = 2**25
_SUFFIX = re.compile(r"#\d{3}(_\d{3}){4}$")


def part_name(whole: str, start: int) -> str:
    # In groups, the digits cannot pass for a date in the name.
    return f"{whole}#{start:019_d}"


def whole_name(name: str) -> str:
    """The name of the table or store that a part is of. Any other name stays as it is."""
    return _SUFFIX.sub("", name) if "#" in name else name


def part_suffix(name: str) -> str:
    """What tells a part from the others of its whole, or "" if the name is not a part's."""
    return name.removeprefix(whole_name(name))


def part_start(name: str) -> int:
    return int(part_suffix(name).removeprefix("#"))


def byte_ranges(size: int) -> list[range]:
    """Even ranges of at least PART_BYTES that cover a file. Empty if there would be only one."""
    count = size // PART_BYTES
    cuts = [size * k // count for k in range(count + 1)] if count > 1 else []
    return [range(start, stop) for start, stop in pairwise(cuts)]
