"""The dates that a granule states for itself, in its attributes and its name."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.ranking import words
from coexdbscan.analysis.advice.spellings import spellings, written_clock, written_date
from coexdbscan.granules.cf.time_clues import calendar_fields
from coexdbscan.granules.formats.granule_file import GranuleFile, text
from coexdbscan.job.date_patterns import date_pattern
from coexdbscan.job.input import TIME_FIELDS
from coexdbscan.job.quantities import DAY, SECOND, instant_ns

Part = dict[str, object]  # one entry of `input.time`

HOUR = 3600 * SECOND
# Words for a date that is not that of the observations.
OTHER_EVENT = re.compile(
    r"(?i)creat|production|produced|process|modif|issue|updat|build|generat|histor|epoch|equator"
    r"|crossing|calib|launch|mission|local|solar|forecast|ancillary|tle_"
)
_START = re.compile(r"(?i)start|begin|first")
_END = re.compile(r"(?i:stop|last|ending)|(?<![a-z])end|End|END")
_PLAIN = re.compile(
    r"(date|time|utc|stamp|obs|observation|acquisition|sensing|nominal|granule|product|image|scan"
    r"|data|year)+"
)
_ABOUT_THE_FILE = re.compile(r"(?i)meta|attrib|additional|^hdfeos$|extent|header|global|identif")
# HDF-EOS and others keep many entries in one attribute.
_ENTRY = re.compile(
    r'OBJECT\s*=\s*(\w+)\s+(?:(?:NUM_VAL|CLASS)\s*=.*\s+)*VALUE\s*=\s*"(.*)"|^(\w+)=(.*);',
    re.MULTILINE,
)
_USUAL_LENGTH = 3 * HOUR  # more than an orbit


class Stated(NamedTuple):
    """A granule's start, to the nearest `step`, and its `end` if that is given too.

    `parts` read the start in a job, and are empty if no job can.
    """

    source: str
    parts: list[Part]
    start: int
    step: int
    end: int | None = None

    @property
    def latest(self) -> int:
        """The last time that the granule is likely to have."""
        if self.end is not None:
            return self.end
        return self.start + (DAY if self.step == DAY else _USUAL_LENGTH)

    def share(self, times: NDArray[np.int64], margin: int = 60 * SECOND) -> float:
        """How many of the times lie within the granule's span."""
        return float(np.mean((times >= self.start - margin) & (times <= self.latest + margin)))

    def confirms(self, times: NDArray[np.int64]) -> bool:
        begins_here = -HOUR <= int(times.min()) - self.start <= self.step + HOUR
        return self.share(times, HOUR) >= 0.5 or (begins_here and self.end is None)


def stated_dates(file: GranuleFile, granule_name: str) -> list[Stated]:
    """The most exact come first, and of those the attributes."""
    found = [date for group in _groups(file, "") for date in _in_group(file, group)]
    named = list(_in_name(granule_name))
    agreed = [n for n in named if any(date.confirms(np.array([n.start])) for date in found)]
    for first in (agreed or named)[:1]:
        found += [first, *(n for n in named if n.step == DAY and 0 <= first.start - n.start < DAY)]
    distinct = {repr(date): date for date in found}
    return sorted(distinct.values(), key=lambda date: date.step)


def _groups(file: GranuleFile, group: str) -> Iterator[str]:
    yield group
    for name in file.names(group) if group.count("/") < 2 else ():
        path = posixpath.join(group, name)
        if _ABOUT_THE_FILE.search(name) and file.array(path) is None:
            yield from _groups(file, path)


def _in_name(granule_name: str) -> Iterator[Stated]:
    for found in spellings(posixpath.basename(granule_name)):
        day = re.sub(r"(?<=%[djY])[^%]*%H.*", "", found.format)
        readings = {found.format: (found.time, found.step), day: (found.time // DAY * DAY, DAY)}
        for pattern, (time, step) in readings.items():
            with suppress(ValueError):  # a name's pattern cannot have a month in letters
                is_readable = date_pattern(pattern).time_in(granule_name) == time
                parts: list[Part] = [{"name": pattern}] if is_readable else []
                yield Stated("the file's name", parts, time, step)


def _in_group(file: GranuleFile, group: str) -> Iterator[Stated]:
    attributes = file.attributes(group)
    texts = {posixpath.join(group, name): text(attributes[name]) for name in attributes}
    yield from _spans(texts)
    for name, content in texts.items():
        entries = {a or c: b or d for a, b, c, d in _ENTRY.findall(content)}
        for date in _spans(entries):
            yield date._replace(source=f"{date.source} in {name}", parts=[])


def _spans(texts: Mapping[str, str]) -> Iterator[Stated]:
    texts = {k: v for k, v in texts.items() if not OTHER_EVENT.search(posixpath.basename(k))}
    if texts.get("time_coverage_end", "").lower() in ("present", "ongoing"):
        return  # these are the dates of the whole archive
    dates = [*_written(texts), *_in_fields(texts)]
    ends = [date.start + date.step for date in dates if _END.search(date.source)]
    dates.sort(key=lambda date: "coverage" not in date.source)
    for date in dates:
        name = posixpath.basename(date.source.partition(" and ")[0])
        if _START.search(name) or _PLAIN.fullmatch("".join(words(name))):
            yield date._replace(end=min((end for end in ends if end > date.start), default=None))


def _written(texts: Mapping[str, str]) -> Iterator[Stated]:
    lowered = {name.lower(): name for name in texts}
    for name, content in texts.items():
        date = written_date(content)
        if date is None:
            continue
        parts: list[Part] = [{"attribute": name, **date.keys}]
        partner = lowered.get("time".join(name.lower().rsplit("date", 1)), name)
        clock = written_clock(texts[partner]) if date.step == DAY else None
        if clock:
            both = [*parts, {"attribute": partner, **clock.keys}]
            yield Stated(f"{name} and {partner}", both, date.time + clock.time, clock.step)
        if not clock or not _END.search(name):
            yield Stated(name, parts, date.time, date.step)


def _in_fields(texts: Mapping[str, str]) -> Iterator[Stated]:
    for fields in calendar_fields(texts):
        with suppress(ValueError, OverflowError):
            given = {key: float(texts[name]) for key, name in fields.items()}
            year, month, day = (int(given.pop(key, 1)) for key in ("year", "month", "day"))
            days = given.pop("day_of_year", 1) - 1
            rest = timedelta(days, **{f"{key}s": value for key, value in given.items()})
            time = instant_ns(datetime(year, month, day, tzinfo=UTC) + rest)
            step = SECOND if "second" in given else HOUR if given else DAY
            parts: list[Part] = [
                {"attribute": name, "units": TIME_FIELDS[key]} for key, name in fields.items()
            ]
            if 1950 < year < 2100:
                yield Stated(f"{fields['year']} and the like", parts, time, step)
