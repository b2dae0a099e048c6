"""Help for a name that was not found."""

import difflib
from collections.abc import Iterable


def nearest_names(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choices most like `name`, or else lists the first few.

    A path is also compared by its last part, which finds a variable in a forgotten group.
    """
    wanted = str(name).lower()

    def likeness(choice: str) -> float:
        pairs = (wanted, choice), (wanted.rpartition("/")[2], choice.rpartition("/")[2])
        return max(difflib.SequenceMatcher(None, a, b.lower()).ratio() for a, b in pairs)

    choices = sorted(choices)
    scores = {choice: likeness(choice) for choice in choices}
    close = sorted((c for c in choices if scores[c] >= 0.6), key=lambda c: -scores[c])
    if close:
        return f"Did you mean {' or '.join(close[:3])}?"
    if not choices:
        return "There are none."
    return f"Choose from {', '.join(choices[:12])}{', ...' if len(choices) > 12 else '.'}"
