"""Rank a granule's variables, for a product that the table does not know.

Only two things are clear from a file alone. Some variables are ancillary: errors, flags, counts,
corrections and geometry. And a measurement stands out if the title names it, if others give its
error or quality, or if it is marked as one. Beyond that, `init` says that it is guessing.
"""

import keyword
import posixpath
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coexdbscan.granules.cf.detection import STANDARD_NAMES, is_units_of
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.job.model import RESERVED
from coexdbscan.text import printable

# Words by which a variable says that it describes another.
_QUALIFIER = re.compile(
    r"flags?|flg|qual(ity)?|q[acf]|dqf|status|conf(idence)?|err(ors?)?|precision|unc(ert\w*)?"
    r"|noise|bias|sigma|std|stde?v|sdev|deviation|rms[de]?|a?priori?|kernel|covariance|residuals?"
    r"|chi\d?|dofs?|freedom|count(s|er)?|number|num|nobs|n?samples|weights?|iter(ations)?"
)
# Words for geometry, bookkeeping and inputs. A product can be about one, if its title says so.
_SUPPORT = re.compile(
    r"\w*(angle|zenith|azimuth|altitude|latitude|longitude)|[sv][za]a|alt|elevation|geoid|dem|scan"
    r"|track|orbit|row|pixel|index|id|version|mask|type|mode|spare|model(l?ed)?|climato\w*|tide"
    r"|reference|corr?|corrections?|offset|satellite|spacecraft|sensor|instrument|laser|distance"
    r"|range"
)
_SUPPORT_GROUP = re.compile(
    r"support|ancillary|auxiliary|aux|meta(data)?|geolocations?|navigation|inputs?|diagnostics?|qa"
)
_COORDINATE = re.compile(r"lat|lon|latitude|longitude|d?time|date|bounds|bnds")
_CALENDAR_FIELD = re.compile(r"((year|month|day|hour|minute|milli|second|of)s?_?)+")
_VERTICAL = re.compile(r"pres(sure)?|plev|depth|altitude|height|lev(els?)?")
_NEW_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z]{2})")
_SMALL_WORDS = {"of", "the", "and", "in", "at", "for", "from", "to", "on", "a", "data", "product"}
_TITLE = re.compile(r"title|long_?name|id|(\w+_)?short_?name|product(_?name|_?type)?")
_ANCILLARY = -10.0
_CLEAR_LEAD = 2.0


class Candidate(NamedTuple):
    """`name` is one that a job can give the array. `evidence` has each finding, and its weight."""

    name: str
    array: Array
    evidence: dict[str, float]

    @property
    def score(self) -> float:
        return sum(self.evidence.values())

    @property
    def is_ancillary(self) -> bool:
        return min(self.evidence.values(), default=0) <= _ANCILLARY

    @property
    def reasons(self) -> list[str]:
        """What speaks for it."""
        return [reason for reason, weight in self.evidence.items() if weight >= 1]

    def is_clear_beside(self, rivals: Sequence["Candidate"]) -> bool:
        """Whether it is the only measurement, or leads all others widely, for several reasons."""
        if self.is_ancillary or not rivals:
            return not self.is_ancillary
        lead = self.score - max(rival.score for rival in rivals)
        return len(self.reasons) > 1 and lead > _CLEAR_LEAD


def words(phrase: str) -> list[str]:
    """The words in lower case, also where only a capital parts them."""
    return re.findall(r"[a-z0-9]+", _NEW_WORD.sub(" ", phrase).lower())


def leaf_words(array: Array) -> list[str]:
    return words(posixpath.basename(array.path))


def long_name(array: Array) -> str:
    names = ("long_name", "Title", "title", "standard_name", "description")
    return next(filter(None, (text(array.attrs.get(name)) for name in names)), "")


def about(array: Array) -> str:
    """Return the array's long name and units, as one short line."""
    units = units_of(array)
    name = textwrap.shorten(long_name(array), 70, placeholder="...")
    return printable(f"{name} [{units}]" if units else name).strip()


def is_vertical(array: Array) -> bool:
    """Whether the array could hold the heights of a profile's levels."""
    name = leaf_words(array)
    return _is_marked_vertical(array) or bool(name and _VERTICAL.fullmatch(name[-1]))


def _is_marked_vertical(array: Array) -> bool:
    return text(array.attrs.get("axis")) == "Z" or "positive" in array.attrs


def short_name(path: str, taken: Collection[str]) -> str:
    """A name for the variable that expressions can use."""
    name = re.sub(r"[^a-z0-9]+", "_", posixpath.basename(path).lower()).strip("_")
    is_special = keyword.iskeyword(name) or name in (*RESERVED, "true", "false", "null")
    if is_special or not name.isidentifier():
        name = f"v_{name}"
    while name in taken:
        name += "_"
    return name


def rank_variables(
    file: GranuleFile, arrays: Sequence[Array], granule_name: str
) -> list[Candidate]:
    """The numeric arrays but for coordinates, likeliest first. A tie keeps the file's order."""
    context = _Context(file, arrays, granule_name)
    numeric = [array for array in arrays if array.dtype.kind in "iuf" and array.shape]
    unnamed = [Candidate("", a, context.evidence(a)) for a in numeric if not _is_coordinate(a)]
    named: dict[str, Candidate] = {}
    for candidate in sorted(unnamed, key=lambda candidate: -candidate.score):
        name = short_name(candidate.array.path, named)
        named[name] = candidate._replace(name=name)
    return list(named.values())


def _is_coordinate(array: Array) -> bool:
    name, units = posixpath.basename(array.path), units_of(array)
    return (
        text(array.attrs.get("standard_name")) in STANDARD_NAMES.values()
        or text(array.attrs.get("coverage_content_type")) == "coordinate"
        or any(is_units_of(role, units) for role in ("lon", "lat"))
        or _has(_COORDINATE, re.split(r"[\W_]+", name.lower()))
        or bool(_CALENDAR_FIELD.fullmatch(name.lower()))
        or " since " in units
        or (len(array.shape) == 1 and array.dims == (name,))
    )


def _has(pattern: re.Pattern[str], found: Sequence[str]) -> bool:
    return any(map(pattern.fullmatch, found))


class _Subject:
    """The words in which a file says what it is about."""

    def __init__(self, phrase: str) -> None:
        found = [word for word in words(phrase[:2000]) if word not in _SMALL_WORDS]
        self.words = {word.removesuffix("s") for word in found if not word.isdigit()}
        self.initials = "".join(word[0] for word in found[:30])

    def has(self, word: str) -> bool:
        return word.removesuffix("s") in self.words

    def share(self, array: Array) -> float:
        """Return how much of the array's name or long name it has, in words or as initials."""
        names = posixpath.basename(array.path), long_name(array), array.attrs.get("standard_name")
        return max(self._share(words(text(name))) for name in names)

    def _share(self, phrase: Sequence[str]) -> float:
        phrase = [word for word in phrase if word not in _SMALL_WORDS and len(word) > 1]
        if len(phrase) > 2 and "".join(word[0] for word in phrase) in self.words:
            return 1
        found = [self.has(w) or (2 < len(w) < 6 and w in self.initials) for w in phrase]
        return sum(found) / max(1, len(found))


class _Context:
    """What the file and its other variables say about each variable."""

    def __init__(self, file: GranuleFile, arrays: Sequence[Array], granule_name: str) -> None:
        attributes = file.attributes("")
        titles = [text(attributes[key]) for key in attributes if _TITLE.fullmatch(key.lower())]
        self.title = _Subject(" ".join([*titles, posixpath.basename(granule_name)]))
        self.keywords = _Subject(text(attributes.get("keywords")))
        self.named_by_others = {
            posixpath.basename(name)
            for array in arrays
            for key in ("ancillary_variables", "coordinates", "bounds", "quality_flag")
            for name in re.findall(r"[^\s,]+", text(array.attrs.get(key)))
            if posixpath.basename(name) != posixpath.basename(array.path)
        }
        self.qualified = set(map(_qualified_name, arrays))
        names = {posixpath.basename(array.path) for array in arrays}
        self.series = Counter(map(_without_digits, names))

    def evidence(self, array: Array) -> dict[str, float]:
        attrs, name = array.attrs, posixpath.basename(array.path)
        is_qualified = tuple(leaf_words(array)) in self.qualified or "ancillary_variables" in attrs
        is_marked = text(attrs.get("coverage_content_type")) == "physicalMeasurement"
        is_band = self.series[_without_digits(name)] > 1 or "band" in words(long_name(array))
        return {
            "it matches the file's title or name": 4 * self.title.share(array),
            "it matches the file's keywords": 2 * self.keywords.share(array),
            "other variables give its error or quality": 2.5 * is_qualified,
            "it is marked as a measurement": 1.5 * is_marked,
            "it has a standard name": 1.0 * ("standard_name" in attrs),
            "it has units": 0.5 * (units_of(array) not in ("", "1")),
            "it is not whole": 0.5 * (array.dtype.kind == "f" or "scale_factor" in attrs),
            "it is one band of several": -1.0 * is_band,
            "it is filed as support": -4.0 * _is_filed_as_support(array),
            "it is ancillary": _ANCILLARY * self._is_ancillary(array),
        }

    def _is_ancillary(self, array: Array) -> bool:
        name = leaf_words(array)
        return (
            _has(_QUALIFIER, name)
            or _has(_COORDINATE, name)
            or any(_SUPPORT.fullmatch(word) and not self.title.has(word) for word in name)
            or posixpath.basename(array.path) in self.named_by_others
            or text(array.attrs.get("axis")) == "Z"
            or any(key in array.attrs for key in ("flag_meanings", "flag_values", "flag_masks"))
        )


def _is_filed_as_support(array: Array) -> bool:
    """Whether its group, its content type or the start of its long name says so.

    Later words of a long name tell how it was made, as in "height, with bias removed".
    """
    content = text(array.attrs.get("coverage_content_type"))
    return (
        content.endswith("Information")
        or _has(_SUPPORT_GROUP, words(posixpath.dirname(array.path)))
        or _has(_QUALIFIER, words(long_name(array))[:3])
    )


def _qualified_name(array: Array) -> tuple[str, ...]:
    """Return the words of the name that this array qualifies, as `ch4_error` and `qc_ch4` do."""
    name = leaf_words(array)
    for position, word in enumerate(name):
        if _QUALIFIER.fullmatch(word):
            return tuple(name[:position] or name[1:])
    return ()


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)
