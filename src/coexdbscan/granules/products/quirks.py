"""Show a granule with its product's quirks corrected, by amending the attributes of its arrays."""

from collections.abc import Hashable, Mapping, Sequence

from numpy.typing import NDArray

from coexdbscan.granules.cf.attributes import names_by_role, numbers
from coexdbscan.granules.formats.granule_file import (
    COUNTS_LEAP_SECONDS,
    UNCORRECTED,
    Array,
    GranuleFile,
    Key,
)
from coexdbscan.granules.formats.overlay import Overlay
from coexdbscan.granules.products.table import describing, has_attributes, matching, with_quirks
from coexdbscan.job.products import Product, Quirk


def with_corrections(file: GranuleFile, own: Mapping[str, Product]) -> GranuleFile:
    """Return the file with the quirks of every entry that describes it, or as it is if none does.

    `own` has the job's entries.
    """
    entries = describing(file, with_quirks(own))
    quirks = [quirk for _, entry in entries for quirk in entry.quirks or ()]
    return _CorrectedFile(file, quirks) if quirks else file


class _CorrectedArray:
    def __init__(self, inner: Array, attrs: Mapping[str, object]) -> None:
        self.inner, self.attrs = inner, attrs
        self.path, self.shape, self.dtype = inner.path, inner.shape, inner.dtype

    @property
    def dims(self) -> tuple[str | None, ...]:
        return self.inner.dims

    def read(self, key: Key) -> NDArray:
        return self.inner.read(key)


class _CorrectedFile(Overlay):
    def __init__(self, inner: GranuleFile, quirks: Sequence[Quirk]) -> None:
        super().__init__(inner)
        self._quirks = quirks
        self._arrays: dict[str, Array | None] = {}

    def array(self, path: str) -> Array | None:
        if path not in self._arrays:
            array = self.inner.array(path)
            self._arrays[path] = array and self._corrected(array)
        return self._arrays[path]

    def axis_keys(self, array: Array) -> tuple[Hashable, ...]:
        return self.inner.axis_keys(array.inner if isinstance(array, _CorrectedArray) else array)

    def _corrected(self, array: Array) -> Array:
        changes: dict[str, object] = {}
        for quirk in self._quirks:
            if _has_quirk(array, quirk):
                changes |= _changes(array.attrs, quirk)
        if not changes:
            return array
        return _CorrectedArray(array, {**array.attrs, **changes, UNCORRECTED: array})


def _has_quirk(array: Array, quirk: Quirk) -> bool:
    if array.dtype.kind not in "iuf" or not any(matching(p, [array.path]) for p in quirk.arrays):
        return False
    return has_attributes(array.attrs, quirk.when)


def _changes(attrs: Mapping[str, object], quirk: Quirk) -> dict[str, object]:
    """Return the attributes that say in CF's terms what the quirk says of an array."""
    changes: dict[str, object] = dict(quirk.attributes)
    if quirk.fill:
        changes["missing_value"] = [*numbers(attrs.get("missing_value")), *quirk.fill]
    if quirk.leap_seconds:
        changes[COUNTS_LEAP_SECONDS] = True
    if quirk.divide_by and not names_by_role(tuple(attrs))["scale"]:
        divisors = numbers(attrs.get(quirk.divide_by))
        if len(divisors) == 1 and divisors[0] not in (0, 1):
            changes["scale_factor"] = 1 / divisors[0]
    return changes
