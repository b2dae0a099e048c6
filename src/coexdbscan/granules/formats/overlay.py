"""What files that present another file's arrays in a new shape have in common."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import DEFAULT_FILLS, Array, GranuleFile, Key


class Overlay(GranuleFile):
    """Shows `inner` as it is, until a subclass says otherwise."""

    def __init__(self, inner: GranuleFile) -> None:
        self.inner = inner

    def array(self, path: str) -> Array | None:
        return self.inner.array(path)

    def names(self, group: str) -> list[str]:
        return self.inner.names(group)

    def attributes(self, group: str) -> Mapping[str, object]:
        return self.inner.attributes(group)

    def axis_keys(self, array: Array) -> tuple[Hashable, ...]:
        return self.inner.axis_keys(array)

    def expect(self, paths: Iterable[str]) -> None:
        self.inner.expect(paths)

    def paths(self) -> list[str]:
        return self.inner.paths()


def as_slices(key: Key, shape: tuple[int, ...]) -> list[slice]:
    """The same cells with every axis kept, and with all bounds given."""
    return [
        slice(*item.indices(length)) if isinstance(item, slice) else slice(item, item + 1, 1)
        for item, length in zip(key, shape, strict=True)
    ]


def without_picked_axes(values: NDArray, key: Key) -> NDArray:
    """What `key` gives, from what its slices gave."""
    pairs = zip(values.shape, key, strict=True)
    return values.reshape([length for length, item in pairs if isinstance(item, slice)])


def with_gaps(values: NDArray, gaps: NDArray[np.bool_], attrs: Mapping[str, object]) -> NDArray:
    """Mark values as missing, in a way that decoding an array with these attributes knows."""
    if not gaps.any():
        return values
    dtype = values.dtype
    if dtype.kind in "iu" and dtype.itemsize == 8:  # no float holds all of these
        fill = attrs.get("_FillValue", DEFAULT_FILLS[dtype.str[1:]])
        return np.where(gaps, np.ravel(np.array(fill, dtype))[0], values)
    if dtype.kind in "iufb":
        return np.where(gaps, np.nan, values)
    return np.where(gaps, np.array("NaT" if dtype.kind in "mM" else "", dtype), values)
