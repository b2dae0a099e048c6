"""A granule, with each of its companion files as one more group."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from numpy.typing import NDArray

from coexdbscan.granules.failures import cause_of, is_from_storage
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key
from coexdbscan.granules.formats.overlay import Overlay
from coexdbscan.granules.misfits import MisfitError


class OpenCompanion(NamedTuple):
    file: GranuleFile
    shown: str  # its location, without secrets


@contextmanager
def blaming(shown: str) -> Iterator[None]:
    """Say that a failure to read is the companion's, and not its granule's."""
    try:
        yield
    except MisfitError as error:
        raise MisfitError(f"its companion {shown} {error}") from None
    except OSError as error:
        if not is_from_storage(error):
            raise
        raise MisfitError(f"its companion {shown} cannot be read: {cause_of(error)}") from None


class _Array:
    def __init__(self, file: "WithCompanions", path: str, inner: Array, shown: str) -> None:
        self.file, self.path, self.inner, self.shown = file, path, inner, shown
        self.shape, self.dtype, self.attrs = inner.shape, inner.dtype, inner.attrs

    @property
    def dims(self) -> tuple[str | None, ...]:
        """Two products seldom name axes alike. Where they do not, lengths must match them."""
        return tuple(dim if dim in self.file.own_dims else None for dim in self.inner.dims)

    def read(self, key: Key) -> NDArray:
        with blaming(self.shown):
            return self.inner.read(key)


class WithCompanions(Overlay):
    def __init__(self, inner: GranuleFile, companions: Mapping[str, OpenCompanion]) -> None:
        super().__init__(inner)
        self.companions = companions
        for name in companions.keys() & inner.names(""):
            raise MisfitError(f"has its own {name}: give input.companions.{name} another name")

    @cached_property
    def own_dims(self) -> set[str | None]:
        arrays = filter(None, map(self.inner.array, self.inner.paths()))
        return {dim for array in arrays for dim in array.dims}

    def _holder(self, path: str) -> tuple[GranuleFile, str]:
        name, _, rest = path.partition("/")
        return (self.companions[name].file, rest) if name in self.companions else (self.inner, path)

    def array(self, path: str) -> Array | None:
        name, _, rest = path.partition("/")
        if name not in self.companions:
            return self.inner.array(path)
        file, shown = self.companions[name]
        array = file.array(rest) if rest else None
        return _Array(self, path, array, shown) if array else None

    def names(self, group: str) -> list[str]:
        file, rest = self._holder(group)
        return file.names(rest) + ([] if group else list(self.companions))

    def attributes(self, group: str) -> Mapping[str, object]:
        file, rest = self._holder(group)
        return file.attributes(rest)

    def expect(self, paths: Iterable[str]) -> None:
        places = list(map(self._holder, paths))
        for file in self.inner, *(companion.file for companion in self.companions.values()):
            file.expect([path for holder, path in places if holder is file and path])

    def paths(self) -> list[str]:
        return self.inner.paths() + [
            f"{name}/{path}" for name, (file, _) in self.companions.items() for path in file.paths()
        ]
