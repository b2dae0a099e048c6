"""Show a granule with its product's quirks corrected, by amending the attributes of its arrays."""

from collections.abc import Hashable, Mapping, Sequence

from numpy.typing import NDArray

from coexdbscan.granules.cf.attributes import names_by_role, numbers
from coexdbscan.granules.formats.granule_file import (
    COUNTS_LEAP_SECONDS,
    TIME_ATTRIBUTES,
    UNCORRECTED,
    Array,
    GranuleFile,
    Key,
    text,
)
from coexdbscan.granules.formats.overlay import Overlay
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.products.table import describing, has_attributes, matching, with_quirks
from coexdbscan.job.products import Product, Quirk


def with_corrections(file: GranuleFile, own: Mapping[str, Product]) -> GranuleFile:
    """Return the file with the quirks of every entry that describes it, or as it is if none does.

    `own` has the job's entries.
    """
    entries = describing(file, with_quirks(own))
    quirks = [quirk for _, entry in entries for quirk in entry.quirks or ()]
    return _CorrectedFile(file, quirks) if quirks else file


def identifying_arrays(file: GranuleFile, own: Mapping[str, Product]) -> set[str]:
    """Return the paths that must stay in a part of the file, for its quirks to be recognised."""
    patterns = [pattern for _, entry in describing(file, with_quirks(own)) for pattern in entry.has]
    return {path for pattern in patterns for path in matching(pattern, file.paths())[:1]}


class _CorrectedArray:
    def __init__(self, inner: Array, attrs: Mapping[str, object]) -> None:
        self.inner, self.attrs = inner, attrs
        self.path, self.shape, self.dtype = inner.path, inner.shape, inner.dtype

    @property
    def dims(self) -> tuple[str | None, ...]:
        return self.inner.dims

    def read(self, key: Key) -> NDArray:
        return self.inner.read(key)


class _MisdecodedTime(_CorrectedArray):
    """A time that xarray has decoded without its quirk. Only a job that reads it fails."""

    def read(self, key: Key) -> NDArray:
        raise MisfitError(
            f"xarray has decoded {self.path} without a correction that this product needs. "
            "Open the Dataset with decode_times=False, or give the file's path"
        )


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
        quirks = [q for q in self._quirks if any(matching(p, [array.path]) for p in q.arrays)]
        if not quirks:
            return array
        encoding = array.attrs.get(TIME_ATTRIBUTES)
        if isinstance(encoding, dict):
            stored = {**encoding, **array.attrs}
            changes = _changes_of_all(stored, quirks)
            is_right = all(text(stored.get(name)) == text(new) for name, new in changes.items())
            return array if is_right else _MisdecodedTime(array, array.attrs)
        changes = _changes_of_all(array.attrs, quirks) if array.dtype.kind in "iuf" else {}
        if not changes:
            return array
        return _CorrectedArray(array, {**array.attrs, **changes, UNCORRECTED: array})


def _changes_of_all(attrs: Mapping[str, object], quirks: Sequence[Quirk]) -> dict[str, object]:
    """Return the changes of those quirks whose `when` the attributes meet. Later ones prevail."""
    changes: dict[str, object] = {}
    for quirk in quirks:
        if has_attributes(attrs, quirk.when):
            changes |= _changes(attrs, quirk)
    return changes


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
