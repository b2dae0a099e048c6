"""What a variable's attributes say about its values, in the spellings that products use."""

import re
from functools import lru_cache

import numpy as np

from coexdbscan.granules.formats.granule_file import text

# The names of the attributes in each role, in lower case and without `_` or spaces. The last two
# roles are for names that look like packing, but have no agreed meaning: one product's `scale`
# multiplies, and another's divides.
_QUANTITY = "(data|value|calibration|radiance|reflectance)"
_ROLES = {
    "scale": re.compile("scalefactor|slope"),
    "offset": re.compile("addoffset|offset|intercept"),
    "fill": re.compile("fillvalue|(code)?missingvalue"),
    "unknown scale": re.compile(
        rf"(?!scalefactor$){_QUANTITY}?"
        r"((scal(ed?|es|ing)|mult(ipl\w+)?|div(isor|ider?))(by|fac\w*|coef\w*|value)?|gain|factor)"
    ),
    "unknown offset": re.compile(rf"({_QUANTITY}|scale|scaling)offsets?|offsets"),
}
# A number as C or Fortran writes it, with any of CDL's suffixes for its type, as in 1.5f or 255UB.
_NUMBER = re.compile(r"(?i)([-+]?(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?)(?:u?(?:b|s|ll?)|[ufd])?")
_SEPARATOR = re.compile(r"\.{2,}|\bto\b|[\s,;()\[\]]")


def numbers(value: object) -> list[float]:
    """Return an attribute as Python numbers.

    Text such as `1b, 2b`, `0...3` or `1.0D+20` counts only if all of it is numbers.
    """
    if value is None:
        return []
    array = np.asarray(value)
    if array.dtype.kind in "iufb":
        return array.ravel().tolist()
    found: list[float] = []
    for word in filter(None, _SEPARATOR.split(text(value))):
        match = _NUMBER.fullmatch(word)
        if not match:
            return []
        digits = match[1].lower().replace("d", "e")
        found.append(int(digits) if digits.lstrip("+-").isdigit() else float(digits))
    return found


def is_words_with_digits(value: object) -> bool:
    """Whether an attribute is text that has a digit, but is not wholly numbers."""
    return not numbers(value) and bool(re.search(r"\d", text(value)))


def was_misread(value: object) -> bool:
    """Whether release 0.2.0, which took any digits in a text as a number, read it otherwise."""
    if np.asarray(value).dtype.kind in "iufb":
        return False
    return is_words_with_digits(value) or bool(re.search(r"(?i)[\d.]d[-+]?\d", text(value)))


@lru_cache(maxsize=256)
def names_by_role(names: tuple[str, ...]) -> dict[str, list[str]]:
    """Return those of the attributes' names that fit each role, with CF's own spelling first."""
    cf_first = sorted(names, key=lambda name: name not in ("scale_factor", "add_offset"))
    plain = {name: re.sub(r"[-_ ]", "", str(name)).lower() for name in cf_first}
    return {
        role: [name for name in plain if pattern.fullmatch(plain[name])]
        for role, pattern in _ROLES.items()
    }
