"""Read a time that is written as text, by a `strptime` format such as `%d/%m/%Y %H:%M`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from coexdbscan.job.dates import in_sixtieth_second, instant
from coexdbscan.job.quantities import SECOND, instant_ns

_EXAMPLE = datetime(2001, 11, 22, 13, 44, 55, tzinfo=UTC)


class TimeFormat:
    """`is_date` is false for a time of day. A bad format raises ValueError."""

    def __init__(self, text: str) -> None:
        fields = set(re.findall(r"%(.)", text))
        self.text, self.is_date = text, bool(fields & set("Yyc"))
        has_day, has_month = "d" in fields, bool(fields & set("mbB"))
        is_time_of_day = fields & set("HI") and not (has_day or has_month or "j" in fields)
        if (has_day and not has_month) or not (self.is_date or is_time_of_day):
            raise ValueError(
                f"{text!r} must give a date with its year, as in %d/%m/%Y %H:%M, "
                "or only a time of day, as in %H%M"
            )
        try:
            example = _EXAMPLE.strftime(text)
            datetime.strptime(example, text)
        except (ValueError, re.error) as error:
            raise ValueError(f"{text!r} is not a strptime format: {error}") from None
        self.digits = len(example) if example.isdigit() else 0

    def nanoseconds(self, written: str) -> int:
        """Since 1970, or since midnight for a time of day. Raises ValueError if it does not fit."""
        if self.digits:
            # A number has lost its leading zeros, and strptime would read 130 as 13:00.
            written = written.zfill(self.digits)
        moment = datetime.strptime(written, self.text)
        if not self.is_date:
            moment = moment.replace(year=1970)
        return instant_ns(instant(moment))

    def leap_second(self, written: str) -> int | None:
        """Return the time of a text whose second is 60, which strptime refuses, or else None."""
        for match in re.finditer("60", written) if "%S" in self.text else ():
            with suppress(ValueError):
                time = self.nanoseconds(f"{written[: match.start()]}59{written[match.end() :]}")
                into_minute = time % (60 * SECOND)
                if into_minute >= 59 * SECOND:
                    return in_sixtieth_second(time - into_minute, time % SECOND)
        return None


@lru_cache(maxsize=64)
def time_format(text: str) -> TimeFormat:
    return TimeFormat(text)
