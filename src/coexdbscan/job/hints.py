"""Help in errors: the names nearest to one that was not found, and lines to paste in a job."""

import difflib
import re
from collections.abc import Iterable, Mapping

# What `init` and messages write for a value that only the user knows. A job that has it is refused.
FILL_IN = "<fill in>"


def as_yaml(value: object) -> str:
    """One line that YAML reads back as the same text, number, list or mapping."""
    if isinstance(value, Mapping):
        pairs = (f"{as_yaml(key)}: {as_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return as_yaml(value[0]) if len(value) == 1 else f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return "null" if value is None else str(value).removesuffix(".0")
    if re.fullmatch(r"[A-Za-z/][\w./-]*", value) and value.lower() not in ("true", "false", "null"):
        return value
    return f'"{"".join(map(_escaped, value))}"'


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    # A backtick would end the quotation in a message.
    is_plain = character.isprintable() and character != "`"
    return character if is_plain else f"\\U{ord(character):08x}"


def unfilled(content: object, key: str = "", depth: int = 4) -> list[str]:
    """The keys of a job whose value still has FILL_IN."""
    if isinstance(content, str):
        return [key.removeprefix(".")] if FILL_IN in content else []
    if isinstance(content, list):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or not depth:
        return []
    return [k for name, item in content.items() for k in unfilled(item, f"{key}.{name}", depth - 1)]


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
