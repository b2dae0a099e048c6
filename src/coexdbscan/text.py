"""Counts and times, as messages and manifests write them."""

from datetime import UTC, datetime, timedelta


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def start_text(start: int, form: str = "%Y-%m-%dT%H:%M:%S") -> str:
    return (datetime(1970, 1, 1) + timedelta(microseconds=start // 1000)).strftime(form)


def window_title(start: int, windowed: bool) -> str:
    """How messages name a window."""
    return f"the window of {start_text(start)}" if windowed else "the input"


def printable(words: str) -> str:
    """Return a file's text as one line that can neither end a comment nor steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in words)
