"""CF's ragged arrays: spread what a station, profile or trajectory has over its samples."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.cf.decoding import decoded
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key, text
from coexdbscan.granules.formats.overlay import Overlay, as_slices, with_gaps, without_picked_axes
from coexdbscan.granules.misfits import MisfitError

_NO_INSTANCE = -1
_POSITIONS = ("lon", "longitude")


class _Link:
    """A count or index variable, which gives each sample its instance."""

    def __init__(self, file: GranuleFile, array: Array, lengths: Mapping[str | None, int]) -> None:
        self.file, self.array = file, array
        self.is_count = "sample_dimension" in array.attrs
        named = array.attrs["sample_dimension" if self.is_count else "instance_dimension"]
        own, other = array.dims[0], posixpath.basename(text(named))
        self.instance_dim = own if self.is_count else other
        self.sample_dim = other if self.is_count else own
        self.instances = lengths.get(self.instance_dim, 0)
        self.samples = lengths.get(self.sample_dim, 0)

    def _numbers(self, rows: slice) -> NDArray[np.float64]:
        numbers = decoded(self.file, self.array, self.array.read((rows,)))
        if (numbers < 0).any():
            raise MisfitError(f"{self.array.path} has the negative value {np.nanmin(numbers):.0f}")
        return numbers

    @cached_property
    def _ends(self) -> NDArray[np.float64]:
        ends = np.nancumsum(self._numbers(slice(0, self.instances)))
        if len(ends) and ends[-1] > self.samples:
            raise MisfitError(
                f"{self.array.path} counts {ends[-1]:.0f} samples, "
                f"but {self.sample_dim} has {self.samples}"
            )
        return ends

    def instances_of(self, rows: slice) -> NDArray[np.intp]:
        """A sample that is reserved but not yet written has _NO_INSTANCE."""
        if self.is_count:
            found = np.searchsorted(
                self._ends, np.arange(rows.start, rows.stop, rows.step), "right"
            )
            return np.where(found < self.instances, found, _NO_INSTANCE)
        numbers = self._numbers(rows)
        if (numbers >= self.instances).any():
            raise MisfitError(
                f"{self.array.path} has the index {np.nanmax(numbers):.0f}, but "
                f"{self.instance_dim} has {self.instances} entries, which count from 0"
            )
        return np.nan_to_num(numbers, nan=_NO_INSTANCE).astype(np.intp)


class _SpreadArray:
    def __init__(self, inner: Array, link: _Link) -> None:
        self.inner, self.link = inner, link
        self.path, self.dtype, self.attrs = inner.path, inner.dtype, inner.attrs
        self.axis = axis = inner.dims.index(link.instance_dim)
        self.shape = (*inner.shape[:axis], link.samples, *inner.shape[axis + 1 :])
        self.dims = (*inner.dims[:axis], link.sample_dim, *inner.dims[axis + 1 :])

    def read(self, key: Key) -> NDArray:
        slices = as_slices(key, self.shape)
        instances = self.link.instances_of(slices[self.axis])
        known = instances != _NO_INSTANCE
        last = int(instances.max(initial=0))
        first = int(instances.min(initial=last, where=known))
        slices[self.axis] = slice(first, last + 1, 1)
        values = self.inner.read(tuple(slices)).take(np.maximum(instances - first, 0), self.axis)
        gaps = ~known.reshape(-1, *[1] * (values.ndim - self.axis - 1))
        return without_picked_axes(with_gaps(values, gaps, self.attrs), key)


class RaggedFile(Overlay):
    """`links` lead from the outermost instances, such as trajectories, to the samples."""

    def __init__(self, inner: GranuleFile, links: Sequence[_Link]) -> None:
        super().__init__(inner)
        self.links = links

    def array(self, path: str) -> Array | None:
        array = self.inner.array(path)
        for link in self.links:
            if array and link.instance_dim in array.dims and link.sample_dim not in array.dims:
                array = _SpreadArray(array, link)
        return array


def spread_instances(file: GranuleFile, paths: Iterable[str]) -> GranuleFile | None:
    """The file with a value of each instance variable for every sample of the arrays at `paths`.

    None if they are not ragged. With no paths, the samples are the file's innermost.
    """
    near = [array for array in map(file.array, paths) if array]
    groups = dict.fromkeys(["", *(posixpath.dirname(array.path) for array in near)])
    members = (posixpath.join(group, name) for group in groups for name in file.names(group))
    arrays = [array for array in map(file.array, members) if array]
    marked = [
        array
        for array in arrays
        if len(array.shape) == 1
        and ("sample_dimension" in array.attrs or "instance_dimension" in array.attrs)
    ]
    if not marked:
        return None
    lengths = {dim: n for array in arrays for dim, n in zip(array.dims, array.shape, strict=True)}
    links = [_Link(file, array, lengths) for array in sorted(marked, key=lambda array: array.path)]
    by_samples = {link.sample_dim: link for link in links if link.instances}
    # Positions may belong to the profiles of a trajectory, where the variables do not.
    positions = [
        a
        for a in arrays
        if posixpath.basename(a.path).lower() in _POSITIONS
        or text(a.attrs.get("standard_name")) in _POSITIONS
    ]
    dims = [dim for array in (*near, *positions) for dim in array.dims] if near else [*by_samples]
    chain = max((_chain(by_samples, dim) for dim in dims), key=len, default=[])
    return RaggedFile(file, chain) if chain else None


def _chain(by_samples: Mapping[str | None, _Link], dim: str | None) -> list[_Link]:
    chain: list[_Link] = []
    while dim in by_samples and by_samples[dim] not in chain:
        chain.insert(0, by_samples[dim])
        dim = chain[0].instance_dim
    return chain
