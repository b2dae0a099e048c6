"""Turn a count of all the seconds that have passed, as TAI and GPS clocks keep it, into UTC."""

import posixpath
import re

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import COUNTS_LEAP_SECONDS, Array, text
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND

# The months at whose start TAI − UTC changed, from the IERS's Bulletin C. It became 10 s in 1972,
# and has grown by one second at each of the others.
_MONTHS = """
    1972-01 1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07
    1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01
    2009-01 2012-07 2015-07 2017-01
"""
_CHANGES = np.array(_MONTHS.split(), "M8[ns]").view(np.int64)
_TAI_AHEAD = np.array([0, *range(10, 10 + len(_CHANGES))]) * SECOND
_LAST_MOMENTS = np.append(_CHANGES - 1000, np.iinfo(np.int64).max)
_TAI93_EPOCH = int(np.datetime64("1993-01-01", "ns").view(np.int64))
_DESCRIPTIONS = ("long_name", "title", "description")


def counts_leap_seconds(array: Array, epoch: int) -> bool:
    """Whether a count since `epoch` includes leap seconds, by the table of products or as TAI93.

    An epoch other than midnight may have been moved to allow for them already. Other counts that
    are called TAI are left alone, because products differ in whether their epoch is in UTC.
    """
    if COUNTS_LEAP_SECONDS in array.attrs:
        return epoch % DAY == 0
    if epoch != _TAI93_EPOCH:
        return False
    descriptions = [text(array.attrs[key]) for key in array.attrs if key.lower() in _DESCRIPTIONS]
    said = " ".join([posixpath.basename(array.path), *descriptions]).lower().replace("_", " ")
    return bool(re.search(r"\btai(93)?\b", said)) and not denies_leap_seconds(said)


def denies_leap_seconds(description: str) -> bool:
    """Whether a description in lower case has words such as "without leap seconds"."""
    return bool(re.search(r"\b(no|not|without|ignor\w+|exclud\w+) (\w+ )?leap", description))


def without_leap_seconds(times: NDArray[np.int64], epoch: int) -> NDArray[np.int64]:
    """UTC, from the sum of an epoch in UTC and the nanoseconds that have passed since.

    A time within a leap second becomes the last microsecond of its day, so order is kept.
    """
    gained = _TAI_AHEAD - _TAI_AHEAD[sum(change <= epoch for change in _CHANGES.tolist())]
    era = np.searchsorted(_CHANGES + gained[1:], times, side="right")
    known = times != NO_TIME
    utc = np.minimum(np.where(known, times, 0) - gained[era], _LAST_MOMENTS[era])
    return np.where(known, utc, NO_TIME)
