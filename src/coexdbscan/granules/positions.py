"""Positions that are not written as signed decimal degrees towards the east and the north.

They may count westwards or southwards, as their units or their column's heading says. Or they may
be spread over several variables: whole degrees, minutes, seconds and the letter of a hemisphere.
"""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.cf.decoding import Decoder, decoded
from coexdbscan.granules.formats.granule_file import HEADING, Array, GranuleFile, Key, text
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.hints import as_lines
from coexdbscan.job.input import Variable


class _Role(NamedTuple):
    key: str
    name: str
    forward: str
    backward: str
    limit: float  # in degrees. Larger values are fills, and are left for the reader to report.


_ROLES = {
    "lon": _Role("lon", "longitude", "east", "west", 720),
    "lat": _Role("lat", "latitude", "north", "south", 90),
}
_SUBDIVISIONS = {60: r"min(ute)?s?|m", 3600: r"sec(ond)?s?|s"}
_HEMISPHERE = r"hemi?(sphere)?|dir(ection)?|ref"


class SignedDegrees:
    """A longitude or latitude as decoded degrees east or north, with NaN for missing ones."""

    def __init__(
        self,
        file: GranuleFile,
        role: _Role,
        decoder: Decoder,
        is_backward: bool,
        subdivisions: Mapping[int, Array],
        hemisphere: Array | None,
    ) -> None:
        self._file, self._role, self._decoder = file, role, decoder
        self._is_backward, self._subdivisions = is_backward, subdivisions
        self._hemisphere = hemisphere
        self.path, self.shape = decoder.array.path, decoder.array.shape
        self.dtype: np.dtype = np.dtype(np.float64)
        self.attrs: Mapping[str, object] = {"units": f"degrees_{role.forward}"}

    @property
    def dims(self) -> tuple[str | None, ...]:
        return self._decoder.array.dims

    def read(self, key: Key) -> NDArray:
        decoder, role = self._decoder, self._role
        degrees = decoder.decode(decoder.native(decoder.array.read(key)))
        if decoder.units.lower().startswith("rad"):
            degrees = np.degrees(degrees)
        is_real = np.abs(degrees) <= role.limit
        angles = degrees
        if self._subdivisions and not np.any(degrees[is_real] % 1):
            angles = self._with_subdivisions(degrees, key)
        if self._hemisphere:
            angles = self._in_hemisphere(angles, self._hemisphere, key)
        elif self._is_backward:
            self._refuse_negative(angles[is_real])
            corrections.note(f"{role.name}s that count {role.backward}wards")
            angles = 0 - angles  # which gives no negative zero
        return np.where(is_real, angles, degrees)

    def _with_subdivisions(self, degrees: NDArray, key: Key) -> NDArray:
        """Add minutes and seconds. The sign may be on any part, as 0° may have lost it."""
        size, is_negative = np.abs(degrees), np.signbit(degrees)
        for per_degree, array in self._subdivisions.items():
            part = decoded(self._file, array, array.read(key))
            if "deg" not in self.path.lower() and _is_lower_bound(part, degrees):
                return degrees
            too_large = part[np.abs(part) > 60]
            if len(too_large):
                raise MisfitError(
                    f"{array.path} seems to subdivide the whole degrees of {self.path}, but holds "
                    f"{too_large[0]:g}, which is over 60. Correct the value, or rename the variable"
                )
            size = size + np.abs(part) / per_degree
            is_negative = is_negative | (part < 0)
        corrections.note("positions in degrees and minutes")
        return np.where(is_negative, -size, size)

    def _in_hemisphere(self, angles: NDArray, hemisphere: Array, key: Key) -> NDArray:
        forward, backward = self._role.forward, self._role.backward
        words = np.char.lower(np.char.strip(hemisphere.read(key).astype(str)))
        is_backward = np.isin(words, [backward, backward[0]])
        is_forward = np.isin(words, [forward, forward[0]])
        unclear = ~np.isnan(angles) & ~is_backward & ~(is_forward & (angles >= 0))
        if unclear.any():
            raise MisfitError(
                f"{self.path} is {angles[unclear][0]:g} where {hemisphere.path} is "
                f"{str(words[unclear][0]).upper()!r}, so its hemisphere is unclear. Correct the row"
            )
        if np.any(is_backward & (angles > 0)):
            corrections.note("positions with a column for their hemisphere")
        return np.where(is_backward, -np.abs(angles), angles)

    def _refuse_negative(self, angles: NDArray) -> None:
        """People also write `deg W` over numbers that already have the minus sign."""
        if self._decoder.spec.units is None and np.any(angles < 0):
            problem = f"is in degrees {self._role.backward}, but holds {angles.min():g}"
            raise _ask_for_direction(self._role, self._decoder, problem)


def _is_lower_bound(values: NDArray, degrees: NDArray) -> bool:
    """Whether `lat_min` is the southern edge of the cell at `lat`, and not its minutes."""
    above = degrees - values
    return bool(np.all((above >= 0) & (above <= 1)))


def signed_degrees(file: GranuleFile, role: str, decoder: Decoder) -> SignedDegrees | None:
    """Return a position, `lon` or `lat`, in its usual form. None if it already has that form."""
    about = _ROLES[role]
    subdivisions, hemisphere = _other_parts(file, about, decoder.array)
    is_backward = not hemisphere and _counts_backward(about, decoder)
    if not (is_backward or subdivisions or hemisphere):
        return None
    return SignedDegrees(file, about, decoder, is_backward, subdivisions, hemisphere)


def as_decoded(spec: Variable) -> Variable:
    """Return a position's keys without those that `SignedDegrees` has applied."""
    return spec.model_copy(update={"scale": None, "offset": None, "fill": (), "units": None})


def _counts_backward(role: _Role, decoder: Decoder) -> bool:
    """Whether positive values lie to the west or south. The job's `units` override the file."""
    if _says_backward(role, decoder.units):
        return True
    if decoder.spec.units is not None:
        return False
    attrs = decoder.array.attrs
    if _says_positive(role, text(attrs.get("long_name")).lower()):
        return True
    heading = text(attrs.get(HEADING))
    if not _says_backward(role, heading):
        return False
    if not re.search(r"(?i)deg|[°º(\[+]|pos", heading):  # lon_west may be the edge of a cell
        raise _ask_for_direction(role, decoder, f"may be in degrees {role.backward}")
    return True


def _direction(word: str) -> str:
    """Return a pattern for a direction such as `west`, in `deg W`, `degreesW` or `westward`."""
    return rf"(?<![a-z'])(deg(ree)?s?)?+({word[0]}|{word}(wards?)?)(?![a-z])"


def _says_positive(role: _Role, words: str) -> bool:
    backward = _direction(role.backward)
    if re.search(rf"{backward}\W*(is )?neg", words):
        return False
    before, after = r"(\+|positive)[ _]*(to the |for )?", r"[ _]*(is )?(\+|positive)"
    return bool(re.search(f"{before}{backward}|{backward}{after}", words))


def _says_backward(role: _Role, label: str) -> bool:
    """Whether units or a heading say so. `deg E/W` and `negative for west` do not."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).lower()  # degS is not degs
    if not re.search(_direction(role.backward), words):
        return False
    is_qualified = re.search(rf"{_direction(role.forward)}|neg|minus|[(, ]-\w", words)
    return _says_positive(role, words) or not is_qualified


def _ask_for_direction(role: _Role, decoder: Decoder, problem: str) -> MisfitError:
    path = decoder.array.path
    usual, reversed_ = (
        as_lines({role.key: decoder.spec.long_form(path, units=f"degrees_{direction}")})
        for direction in (role.forward, role.backward)
    )
    return MisfitError(
        f"{path} {problem}. If negative values lie to the {role.backward}, set {usual} under "
        f"input. If positive ones do, set {reversed_}"
    )


def _other_parts(
    file: GranuleFile, role: _Role, degrees: Array
) -> tuple[dict[int, Array], Array | None]:
    """Return the minutes and seconds, by how many make a degree, and the hemisphere's letters.

    They are known by their names, such as `lat_min` and `lat_hem` or `N/S` beside `lat_deg`.
    """
    group, name = posixpath.split(degrees.path)
    if HEADING not in degrees.attrs and "deg" not in name.lower():
        return {}, None
    stem = re.sub(r"(?<=.)(deg.*|d)$", "", _letters(name))
    paths = {_letters(other): posixpath.join(group, other) for other in file.names(group)}

    def find(pattern: str, kinds: str) -> Array | None:
        arrays = (file.array(path) for other, path in paths.items() if re.fullmatch(pattern, other))
        alike = (each for each in arrays if each and each.shape == degrees.shape)
        return next((each for each in alike if each.dtype.kind in kinds), None)

    subdivisions = {}
    for per_degree, ending in _SUBDIVISIONS.items():
        part = find(f"{stem}({ending})", "iuf")
        if part is None or f"{stem}max" in paths:  # lat_min is then a minimum
            break
        subdivisions[per_degree] = part
    initials = role.forward[0] + role.backward[0]
    return subdivisions, find(f"{stem}({_HEMISPHERE})|({stem})?{initials}", "OU")


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
