"""Help in errors: the names nearest to one that was not found, and lines to paste in a job."""

import difflib
import re
from collections.abc import Iterable, Mapping


def as_yaml(value: object) -> str:
    """One line that YAML reads back as the same text, number, list or mapping."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return as_yaml(value[0]) if len(value) == 1 else f"[{', '.join(map(as_yaml, value))}]"
    if not isinstance(value, str):
        return str(value).removesuffix(".0")
    if re.fullmatch(r"[A-Za-z/][\w./-]*", value) and value.lower() not in ("true", "false", "null"):
        return value
    escaped = (
        f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in value
    )
    return f'"{"".join(escaped)}"'


def as_lines(keys: Mapping[str, object]) -> str:
    """Keys of a job, quoted for a sentence."""
    return " and ".join(f"`{key}: {as_yaml(value)}`" for key, value in keys.items())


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
