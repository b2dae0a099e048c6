"""Rank a granule's variables by the evidence that each is what the product is for."""

import keyword
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.job.model import RESERVED

# Words by which a variable says that it describes another. Inputs have flags too, but as a rule
# only what the product itself estimates has an error, a prior or a kernel.
_OF_AN_ESTIMATE = re.compile(
    r"err(ors?)?|precision|unc(ert\w*)?|noise|bias|sigma|std|stde?v|sdev|deviation|rmse?"
    r"|a?priori?|kernel|covariance|residuals?|chi\d?"
)
_QUALIFIER = re.compile(
    rf"flags?|flg|qual(ity)?|q[acf]|status|conf(idence)?|{_OF_AN_ESTIMATE.pattern}"
)
# Words for geometry, bookkeeping and inputs. A product can be about one, if its title says so.
_SUPPORT = re.compile(
    r"\w*(angle|zenith|azimuth|altitude|latitude|longitude)|[sv][za]a|alt|elevation|geoid|dem|scan"
    r"|track|orbit|row|pixel|index|id|number|num|count(er)?|version|mask|type|mode|spare"
    r"|model(l?ed)?|climato\w*|reference|corr?|corrections?|offset|weights?|iter(ations)?"
    r"|satellite|spacecraft|sensor|instrument|topograph\w*|distance|range|orientation|hours"
)
_COORDINATE = re.compile(r"lat|lon|latitude|longitude|d?time|date|bounds|bnds")
_CALENDAR_FIELD = re.compile(r"((year|month|day|hour|minute|milli|second|of)s?_?)+")
_SUPPORT_GROUP = re.compile(
    r"support|ancillary|auxiliary|aux|meta(data)?|geolocations?|navigation|inputs?|diagnostics?|qa"
)
_BAND = re.compile(r"band|channel")
_VERTICAL = re.compile(r"pres(sure)?|plev|depth|altitude|height|lev(els?)?")
_NEW_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z]{2})")
_SMALL_WORDS = {"of", "the", "and", "in", "at", "for", "from", "to", "on", "a", "data", "product"}
# Where a file says what it is about, and how much that counts.
_SUBJECTS = (
    ("title", r"title|long_?name", 4.0),
    ("name", r"id|(\w+_)?short_?name|product(_?name|_?type)?", 3.0),
    ("keywords", r"keywords", 2.5),
    ("summary", r"summary|description|abstract", 2.0),
)
_ANCILLARY = -10.0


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
        """What speaks for it, strongest first."""
        ordered = sorted(self.evidence, key=lambda reason: -self.evidence[reason])
        return [reason for reason in ordered if self.evidence[reason] >= 1]


def words(phrase: str) -> list[str]:
    """The words in lower case, also where only a capital parts them."""
    return re.findall(r"[a-z0-9]+", _NEW_WORD.sub(" ", phrase).lower())


def leaf_words(array: Array) -> list[str]:
    return words(posixpath.basename(array.path))


def long_name(array: Array) -> str:
    names = ("long_name", "Title", "title", "standard_name", "description")
    return next(filter(None, (text(array.attrs.get(name)) for name in names)), "")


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
    name = posixpath.basename(array.path)
    return (
        _has(_COORDINATE, re.split(r"[\W_]+", name.lower()))
        or bool(_CALENDAR_FIELD.fullmatch(name.lower()))
        or " since " in units_of(array)
        or (len(array.shape) == 1 and array.dims == (name,))
    )


def _has(pattern: re.Pattern[str], found: Sequence[str]) -> bool:
    return any(map(pattern.fullmatch, found))


class _Subject:
    """The words of a title or the like, and the initials of each run of them."""

    def __init__(self, phrase: str) -> None:
        found = [word for word in words(phrase[:2000]) if word not in _SMALL_WORDS]
        self.words = {word.removesuffix("s") for word in found if not word.isdigit()}
        self.formulas = [w for w in self.words if re.fullmatch(r"[a-z]+\d[a-z]*", w) and w[2:]]
        self.initials = "".join(word[0] for word in found[:30])

    def has(self, word: str) -> bool:
        # A column of a gas takes a prefix, as XCO2 does.
        return word.removesuffix("s") in self.words or word[1:] in self.formulas

    def share(self, phrase: Sequence[str]) -> float:
        """How much of the phrase it has, with either side abbreviated or not."""
        phrase = [word for word in phrase if word not in _SMALL_WORDS and len(word) > 1]
        if len(phrase) > 2 and "".join(word[0] for word in phrase) in self.words:
            return 1
        found = [self.has(w) or (2 < len(w) < 6 and w in self.initials) for w in phrase]
        return sum(found) / max(1, len(found))


class _Context:
    """What the file and its other variables say about each variable."""

    def __init__(self, file: GranuleFile, arrays: Sequence[Array], granule_name: str) -> None:
        about = file.attributes("")
        self.subjects = {}
        for place, keys, _ in _SUBJECTS:
            said = [text(about[key]) for key in about if re.fullmatch(keys, key.lower())]
            said += [posixpath.basename(granule_name)] if place == "name" else []
            self.subjects[place] = _Subject(" ".join(said))
        self.serving = {
            posixpath.basename(name)
            for array in arrays
            for key in ("ancillary_variables", "coordinates", "bounds", "quality_flag")
            for name in re.findall(r"[^\s,]+", text(array.attrs.get(key)))
            if posixpath.basename(name) != posixpath.basename(array.path)
        }
        self.names = {tuple(leaf_words(array)) for array in arrays}
        self.qualifiers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for array in arrays:
            stem, said = _qualified(array)
            self.qualifiers[stem] += said
        self.series = Counter(_without_digits(name) for name in self.names)

    def evidence(self, array: Array) -> dict[str, float]:
        return self._for(array) | self._against(array)

    def _for(self, array: Array) -> dict[str, float]:
        name, attrs = leaf_words(array), array.attrs
        phrases = words(long_name(array)), words(text(attrs.get("standard_name")))
        matches = {}
        for place, _, weight in _SUBJECTS:
            share = self.subjects[place].share
            best, second = sorted([share(name), max(map(share, phrases))], reverse=True)
            matches[place] = weight * (best + second / 2)
        place = max(matches, key=matches.__getitem__)
        qualifiers = self.qualifiers[tuple(name)]
        has_companions = qualifiers or "ancillary_variables" in attrs or "quality_flag" in attrs
        content = text(attrs.get("coverage_content_type"))
        groups = [words(group) for group in array.path.split("/")[:-1]]
        return {
            "its group is named after it": 3.0 * (name in groups),
            f"it matches the file's {place}": matches[place] + sum(matches.values()) / 4,
            "other variables give its error or quality": 2.5 * bool(has_companions),
            "they do more than flag it": 0.75 * _has(_OF_AN_ESTIMATE, qualifiers),
            "it has a standard name": 1.0 * ("standard_name" in attrs),
            "it is marked as a measurement": 1.5 * (content == "physicalMeasurement"),
            "it has units": 0.5 * (units_of(array) not in ("", "1")),
            "it is not whole": 0.5 * (array.dtype.kind == "f" or "scale_factor" in attrs),
        }

    def _against(self, array: Array) -> dict[str, float]:
        name, attrs, title = leaf_words(array), array.attrs, self.subjects["title"]
        described = _first_words(array)
        support = [word for word in name if _SUPPORT.fullmatch(word) and not title.has(word)]
        is_flag = any(key in attrs for key in ("flag_meanings", "flag_values", "flag_masks"))
        content = text(attrs.get("coverage_content_type"))
        groups = words(posixpath.dirname(array.path))
        is_band = self.series[_without_digits(name)] > 1 or _has(_BAND, words(long_name(array)))
        findings = {
            "it qualifies another": (_has(_QUALIFIER, name), 1.5 * _ANCILLARY),
            "it is geometry or an input": (support or _has(_COORDINATE, name), _ANCILLARY),
            "another names it": (posixpath.basename(array.path) in self.serving, _ANCILLARY),
            "it is a vertical axis": (text(attrs.get("axis")) == "Z", _ANCILLARY),
            "it is a flag": (is_flag, _ANCILLARY),
            "it is marked as support": (content.endswith(("Information", "coordinate")), -4),
            "it is described as a qualifier": (_has(_QUALIFIER, described), -4),
            "it is described as support": (_has(_SUPPORT, described), -1),
            "it is in a support group": (
                _has(_SUPPORT_GROUP, groups) or _has(_QUALIFIER, groups),
                -4,
            ),
            "it is an angle": (re.fullmatch(r"deg(rees?)?|rad(ians?)?", units_of(array)), -1),
            "it is a variant": (self.names & {tuple(name[1:]), tuple(name[:-1])}, -1),
            "it is one of several bands": (is_band, -1),
        }
        return {reason: weight for reason, (holds, weight) in findings.items() if holds} | {
            "it lies deep": -0.3 * array.path.count("/"),
        }


def _first_words(array: Array) -> list[str]:
    """Later words of a long name tell how it was made, as in "height, with bias removed"."""
    return words(long_name(array))[:3]


def _qualified(array: Array) -> tuple[tuple[str, ...], list[str]]:
    """The name that this array may qualify, and the words that say so, if any do.

    `ch4_error` and `qc_ch4` qualify `ch4`, and so does a `ch4_n` that is described as noise.
    """
    name = leaf_words(array)
    said = list(filter(_QUALIFIER.fullmatch, name))
    if said:
        return tuple(name[: name.index(said[0])] or name[1:]), said
    return tuple(name[:-1]), list(filter(_QUALIFIER.fullmatch, _first_words(array)))


def _without_digits(name: Sequence[str]) -> str:
    return re.sub(r"\d+", "#", " ".join(name))
