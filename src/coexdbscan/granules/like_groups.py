"""Join like groups end to end, so that `BEAM*/height` is one array."""

import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.cf.decoding import Decoder
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key, text, units_of
from coexdbscan.granules.formats.overlay import Overlay, as_slices, with_gaps, without_picked_axes
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.input import Input, Variable

# Attributes, in any case or punctuation, that say what is missing and how values are packed.
_GAPS = re.compile(r"(?i)_?(fill|(code)?_?missing)[_ ]?value|valid_(range|min|max)")
_PACKING = re.compile(r"(?i)scale[_ ]?factor|slope|(add[_ ]?)?offset|intercept|_Unsigned")
_MEANINGS = ("calendar", "flag_meanings", "flag_values", "flag_masks")
_DETECTED = Variable.model_construct(path="")


def join_groups(file: GranuleFile, inputs: Input) -> GranuleFile:
    """The file with its like groups joined. It is the file itself if no path has a `*`."""
    # A joined file has these arrays already, and so has one with a `*` in a group's name.
    starred = [s for s in inputs.arrays() if _pattern(s.name) and file.array(s.name) is None]
    if not starred or isinstance(file, JoinedFile):
        return file
    patterns = sorted({_pattern(spec.name) for spec in starred})
    if len(patterns) > 1:
        raise MisfitError(
            f"the job joins both {patterns[0]} and {patterns[1]}. Use one pattern in every path"
        )
    optional = {spec.name for spec in starred if getattr(spec, "optional", False)}
    required = [spec.name for spec in starred if not getattr(spec, "optional", False)]
    if not required:
        raise MisfitError(
            f"only optional variables, such as {min(optional)}, are in {patterns[0]}. "
            "Set input.lon and input.lat, with the `*`"
        )
    return JoinedFile(file, required, {spec.name: spec for spec in inputs.arrays()}, optional)


def _pattern(path: str) -> str:
    """The path's groups, up to the last that has a `*`. Empty if none has."""
    match = re.match(r"(.*\*[^/]*)/", path)
    return match[1] if match else ""


def _matching_groups(file: GranuleFile, pattern: str) -> list[str]:
    groups = [""]
    for part in pattern.split("/"):
        wanted = re.compile(".*".join(map(re.escape, part.split("*"))))
        groups = [
            posixpath.join(group, name)
            for group in groups
            for name in sorted(file.names(group))
            if wanted.fullmatch(name) and file.array(posixpath.join(group, name)) is None
        ]
    return groups


class JoinedFile(Overlay):
    """`groups` are those that have the `required` arrays, and `lengths` counts their rows."""

    def __init__(
        self,
        inner: GranuleFile,
        required: Sequence[str],
        specs: Mapping[str, Variable],
        optional: Iterable[str],
    ) -> None:
        super().__init__(inner)
        self.pattern, self.specs = _pattern(required[0]), specs
        self.optional = set(optional) - set(required)
        self.arrays: dict[str, Array | None] = {}
        self.matching = _matching_groups(inner, self.pattern)
        self.groups = self._with_observations(required)
        self.lengths: list[int] = []
        self.dim: str | None = None
        if self.groups:
            self._measure(required)

    def _in(self, group: str, path: str) -> str:
        return group + path.removeprefix(self.pattern)

    def _with_observations(self, required: Sequence[str]) -> list[str]:
        full: list[str] = []
        empty: list[str] = []
        for group in self.matching:
            paths = [self._in(group, path) for path in required]
            found = [array for array in map(self.inner.array, paths) if array]
            is_empty = not all(math.prod(array.shape) for array in found)
            if len(found) == len(paths):
                (empty if is_empty else full).append(group)
            elif found and not is_empty:
                lacking = next(path for path in paths if self.inner.array(path) is None)
                raise MisfitError(
                    f"has {found[0].path} but no {lacking}. Check the path, narrow "
                    f"{self.pattern}, or mark the variable `optional: true`"
                )
        return full or empty[:1]

    def _measure(self, required: Sequence[str]) -> None:
        """Rows lie along the axis whose length differs between groups, or else the first."""
        candidates = [[a for a in self._members(path) if a] for path in required]
        arrays = next(
            (each for each in candidates if any(math.prod(a.shape) != 1 for a in each)),
            candidates[0],
        )
        shapes = [array.shape or (1,) for array in arrays]
        axes = list(zip(*shapes, strict=False))
        uneven = [axis for axis, lengths in enumerate(axes) if len(set(lengths)) > 1]
        long = [axis for axis, lengths in enumerate(axes) if lengths[0] != 1]
        axis = (uneven or long or [0])[0]
        self.lengths = list(axes[axis])
        self.dim = arrays[0].dims[axis] if arrays[0].shape else None

    def _members(self, path: str) -> list[Array | None]:
        return [self.inner.array(self._in(group, path)) for group in self.groups]

    def _starred(self, path: str) -> str:
        for group in self.matching:
            if path.startswith(f"{group}/"):
                return self.pattern + path.removeprefix(group)
        return path

    def array(self, path: str) -> Array | None:
        # An attribute such as `coordinates` may name its own group, and means each group's own.
        path = path if path in self.specs else self._starred(path)
        if path not in self.arrays:
            self.arrays[path] = self._joined(path)
        return self.arrays[path]

    def _joined(self, path: str) -> Array | None:
        if path.startswith(f"{self.pattern}/"):
            members = self._members(path)
            return _JoinedArray(self, path, members) if any(members) else None
        shared = self.inner.array(path)
        rows = self.lengths[0] if len(self.lengths) > 1 and len(set(self.lengths)) == 1 else 0
        if shared and rows > 1 and (self.dim, rows) in zip(shared.dims, shared.shape, strict=True):
            return _JoinedArray(self, path, [shared] * len(self.groups))
        return shared

    def _places(self, path: str) -> list[str]:
        if f"{path}/".startswith(f"{self.pattern}/"):
            return [self._in(group, path) for group in self.groups]
        return [path]

    def names(self, group: str) -> list[str]:
        return list(
            dict.fromkeys(n for each in self._places(group) for n in self.inner.names(each))
        )

    def attributes(self, group: str) -> Mapping[str, object]:
        """Of like groups, only those on which they agree."""
        first, *others = list(map(self.inner.attributes, self._places(group))) or [{}]
        if not others:
            return first
        return {
            name: value
            for name, value in first.items()
            if all(text(other.get(name)) == text(value) for other in others)
        }

    def expect(self, paths: Iterable[str]) -> None:
        self.inner.expect(place for path in paths for place in self._places(path))

    def paths(self) -> list[str]:
        return list(dict.fromkeys(map(self._starred, self.inner.paths())))


def _differ(arrays: Sequence[Array], names: re.Pattern[str]) -> bool:
    said = [{n: text(a.attrs[n]) for n in a.attrs if names.fullmatch(n)} for a in arrays]
    return any(each != said[0] for each in said)


class _JoinedArray:
    """One array of each group, end to end. One with a single value is repeated over its rows.

    Searches open arrays that no job reads, so a `fault` is raised only on reading.
    """

    def __init__(self, file: JoinedFile, path: str, members: Sequence[Array | None]) -> None:
        self.path, self.members, self.lengths = path, members, file.lengths
        present = [member for member in members if member]
        self.first = present[0]
        self.dtype, self.attrs = self.first.dtype, self.first.attrs
        self.decoders: dict[str, Decoder] = {}
        self.unpacks = False
        self.is_repeated = all(math.prod(member.shape) == 1 for member in present)
        self.is_repeated &= not self.first.shape or set(file.lengths) != {1}
        self.dim, self.axis, self.fault = file.dim, 0, ""
        try:
            if len(present) < len(members) and path not in file.optional:
                group = file.groups[members.index(None)]
                raise MisfitError(f"has {self.first.path}, but {group} has no such variable")
            self.axis = 0 if self.is_repeated else self._axis_of_rows()
            self._reconcile(file.inner, present, file.specs.get(path, _DETECTED))
        except MisfitError as error:
            self.fault = str(error)
        own = () if self.is_repeated else self.first.shape
        self.shape = (*own[: self.axis], sum(self.lengths), *own[self.axis + 1 :])

    @property
    def dims(self) -> tuple[str | None, ...]:
        # Each group may have a name of its own for its rows.
        own = () if self.is_repeated else self.first.dims
        return (*own[: self.axis], self.dim, *own[self.axis + 1 :])

    def _axis_of_rows(self) -> int:
        shape = self.first.shape
        pairs = [(m, rows) for m, rows in zip(self.members, self.lengths, strict=True) if m]
        axes = [
            axis
            for axis in range(len(shape))
            if all(m.shape == (*shape[:axis], rows, *shape[axis + 1 :]) for m, rows in pairs)
        ]
        if not axes:
            shapes = ", ".join(str(member.shape) for member, _ in pairs)
            raise MisfitError(
                f"cannot join {self.path}, of shapes {shapes}, "
                f"in groups of {', '.join(map(str, self.lengths))} rows"
            )
        if len(axes) > 1:
            axes = [axis for axis in axes if self.first.dims[axis] == self.dim] or axes
        return axes[0]

    def _reconcile(self, file: GranuleFile, present: Sequence[Array], spec: Variable) -> None:
        """Where groups are stored differently, decode each just enough to make them alike."""
        for member in present[1:]:
            said = {n: [text(a.attrs.get(n)) for a in (self.first, member)] for n in _MEANINGS}
            said["units"] = [units_of(a) for a in (self.first, member) if spec.units is None]
            said["type"] = [str(a.dtype.kind in "iufb") for a in (self.first, member)]
            for name, values in said.items():
                if len(set(values)) > 1:
                    raise MisfitError(f"{self.first.path} and {member.path} differ in their {name}")
        if self.dtype.kind not in "iufb":
            return
        is_one_type = all(member.dtype == self.dtype for member in present)
        if is_one_type and not _differ(present, _GAPS) and not _differ(present, _PACKING):
            return
        self.decoders = {member.path: Decoder(file, member, spec) for member in present}
        packings = {(each.packing, each.unsigned) for each in self.decoders.values()}
        self.unpacks = len(packings) > 1 or not is_one_type
        if self.unpacks and (spec.scale is not None or spec.offset is not None):
            if len({packing for packing, _ in packings}) > 1:
                raise MisfitError(
                    f"{self.path} is packed differently in each group: "
                    "give both `scale` and `offset`, or neither"
                )
            raise MisfitError(f"{self.path} has another type in each group: remove its packing")
        self.dtype = np.dtype(np.float64) if self.unpacks else self.dtype
        self.attrs = {
            name: self.attrs[name]
            for name in self.attrs
            if not _GAPS.fullmatch(name) and not (self.unpacks and _PACKING.fullmatch(name))
        }

    def read(self, key: Key) -> NDArray:
        if self.fault:
            raise MisfitError(self.fault)
        slices = as_slices(key, self.shape)
        wanted = range(self.shape[self.axis])[slices[self.axis]]
        parts: list[NDArray | None] = []
        for member, stop in zip(self.members, accumulate(self.lengths), strict=True):
            start = stop - self.lengths[len(parts)]
            before, through = (len(range(wanted.start, n, wanted.step)) for n in (start, stop))
            rows = wanted[before:through]
            slices[self.axis] = slice(rows.start - start, rows.stop - start, rows.step)
            parts.append(self._part(member, slices) if rows else None)
        found = [part for part in parts if part is not None]
        if not found:
            slices[self.axis] = slice(0, 0, 1)
            found = [self._part(None, slices)]
        return without_picked_axes(np.concatenate(found, self.axis), key)

    def _part(self, member: Array | None, slices: Sequence[slice]) -> NDArray:
        spans = [range(each.start, each.stop, each.step) for each in slices]
        shape = tuple(map(len, spans))
        if member is None:
            return with_gaps(np.zeros(shape, self.dtype), np.ones(shape, bool), self.attrs)
        if self.is_repeated:
            values = member.read((0,) * len(member.shape))
        else:
            values = member.read(tuple(slice(s.start, s[-1] + 1, s.step) for s in spans))
        decoder = self.decoders.get(member.path)
        if decoder and self.unpacks:
            values = decoder.decode(decoder.native(values))
        elif decoder:
            gaps = decoder.missing(decoder.native(values))
            values = values if gaps is None else with_gaps(values, gaps, self.attrs)
        return np.broadcast_to(values, shape)
