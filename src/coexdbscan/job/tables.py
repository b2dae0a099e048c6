"""The `input.table` keys of a job: what a CSV file cannot say about itself."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from coexdbscan.job.schema import Section, as_list


class TableFormat(Section):
    """How CSV granules are written. A key is needed only where a message asks for it."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other mark may then separate thousands."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in a date such as `01/02/2024`."""
    encoding: str = "utf-8-sig"
    """The text encoding, such as `cp1252` or `utf-16`. The default is UTF-8."""
    missing: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """Further words that mean "missing" in a column of numbers or times."""
    text: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """Columns that are text, whatever they look like. Their words are stored as NaN."""
    percent: Literal["number", "fraction"] | None = None
    """Whether a cell such as `12%` is the number 12 or the fraction 0.12."""
    split: bool = True
    """If false, a large table stays one granule, and one worker reads it."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding such as cp1252") from None
        return name
