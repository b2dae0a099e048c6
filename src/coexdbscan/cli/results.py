"""Opening the part of a result that a command's options choose."""

from datetime import datetime
from typing import TYPE_CHECKING

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from coexdbscan.api.result import Result


def open_selected(path: str, select: str | None) -> "Result":
    """A result with the clusters that `--select` chooses."""
    from coexdbscan.api.result import open_result

    result = open_result(path)
    return result if select is None else result.select(select)


def open_period(
    path: str, since: datetime | None, until: datetime | None, select: str | None
) -> "Result":
    """The windows of a result that `--from` and `--until` choose. There is at least one."""
    from coexdbscan.api.result import open_result

    part = open_result(path).period(since, until)
    if not part.records:
        raise JobError(f"{path} has no window{' in that period' if since or until else ''}")
    return part if select is None else part.select(select)
