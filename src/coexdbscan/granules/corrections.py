"""Which values differ from those that release 0.2.0 stored, because a fault has been corrected.

A run must not put such values beside old ones in silence: see `pipeline/books/mixing.py`. There
are two ways to tell it of a correction.

- Code that reads or samples calls `note` where a corrected rule takes effect. Call it only if the
  values really differ, or unaffected results will have to be rebuilt. Call it where the values are
  used, and not behind a cache that outlives a granule.
- A feature that is computed for a whole window is known to differ from the job and the units
  alone. It has a rule in `job_corrections.of_job`.

A correction's name is stored in results and shown to users. It is a few plain words that fit after
"this version corrects", such as "longitudes that count westwards".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_NOTED: ContextVar[set[str]] = ContextVar("corrections")


def note(name: str) -> None:
    """Record that a correction changes the values being read. Outside `noting`, do nothing."""
    _NOTED.get(set()).add(name)


@contextmanager
def noting() -> Iterator[set[str]]:
    """Yield a set that gathers the corrections which this thread notes during the block."""
    names: set[str] = set()
    token = _NOTED.set(names)
    try:
        yield names
    finally:
        _NOTED.reset(token)
