"""Compare units by what they mean. Those that cannot be parsed are equal only as text."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from coexdbscan.errors import GranuleError

_SPELLINGS = {
    spelling: spellings.split()[0]
    for spellings in (
        "K kelvin kelvins Kelvin degK",
        "degC celsius Celsius degree_Celsius degrees_Celsius degree_C degrees_C °C",
        "m meter meters metre metres",
        "km kilometer kilometers kilometre kilometres",
        "s second seconds sec",
        "degree degrees deg",
        "hPa mbar millibar",
        "% percent",
        "molecules molecule molec",
        "mol mole moles",
    )
    for spelling in spellings.split()
}
_NO_UNITS = ("", "-", "none", "nounits", "unitless", "dimensionless")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_LONGEST = 200
_NAME = r"%|°?[^\W\d](?:\w*[^\W\d])?"
_NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"
# One term of a product, or a bracket around some. Only a number needs ^ before its power.
_TOKEN = re.compile(
    rf"""\s*(?:(?P<divide>/|per\b)|(?<=\S)[.](?!\d)|[*·])?\s*
    (?: (?P<open>(?<!\w)\()
      | (?: (?P<close>\)) | (?P<name>{_NAME}) | (?P<number>{_NUMBER})(?![-+\d]) )
        (?: (?:\s*\^\s*)? (?P<power>[-+]?\d+) | \^[({{](?P<bracketed>[-+]?\d+)[)}}] )?
        (?!\d|\.\d) (?(power)(?!\w))
    )""",
    re.VERBOSE,
)
_DEGREES = re.compile(
    r"(arc[ _]?|angular[ _]|decimal[ _])?(deg|degs|degrees?|°)"
    r"([ _]?(t|true|m|mag|magnetic|e|east|w|west|n|north)|\W?[ _].*(clockwise|north|true).*)?"
)


def full_turn(units: str) -> float | None:
    """A full turn in these units, or None if they are not an angle's."""
    units = units.strip().lower()
    if units in ("rad", "rads", "radian", "radians"):
        return 2 * math.pi
    return 360.0 if _DEGREES.fullmatch(units) else None


class _Product(NamedTuple):
    """Names above the line do not cancel those below it, as kg/kg is not mol/mol."""

    factor: Decimal
    above: Counter[str]
    below: Counter[str]

    def times(self, other: "_Product", power: int) -> "_Product":
        above, below = (other.above, other.below) if power > 0 else (other.below, other.above)
        return _Product(
            self.factor * other.factor**power,
            self.above + Counter({name: n * abs(power) for name, n in above.items()}),
            self.below + Counter({name: n * abs(power) for name, n in below.items()}),
        )


def same_units(first: str, second: str) -> bool:
    """Whether these are spellings of one unit, like `m/s`, `m s^-1` and `meters second-1`."""
    return first == second or _meaning(first) == _meaning(second)


@lru_cache(maxsize=256)
def _meaning(units: str) -> _Product | list[str]:
    text = "1" if units.strip().lower() in _NO_UNITS else units.strip().replace("**", "^")
    text = re.sub(f"[{_SUPERSCRIPTS}]+", r"^\g<0>", text)
    text = text.translate(str.maketrans(_SUPERSCRIPTS, "0123456789+-"))
    try:
        return _product(_tokens(text))
    except (ValueError, ArithmeticError):
        return [_SPELLINGS.get(word, word) for word in units.split()]


def _tokens(text: str) -> deque[re.Match[str]]:
    if len(text) > _LONGEST or " since " in text.lower():
        raise ValueError("not a product")
    tokens: deque[re.Match[str]] = deque()
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if not token or (token["close"] and token["divide"]):
            raise ValueError("not a product")
        tokens.append(token)
        position = token.end()
    return tokens


def _product(tokens: deque[re.Match[str]], is_inner: bool = False) -> _Product:
    """Take terms up to a closing bracket. As in UDUNITS, a slash divides by one term only."""
    product = _Product(Decimal(1), Counter(), Counter())
    while tokens and not tokens[0]["close"]:
        first = last = tokens.popleft()
        if first["open"]:
            term = _product(tokens, is_inner=True)
            last = tokens.popleft()
        else:
            names = [_SPELLINGS.get(first["name"], first["name"])] if first["name"] else []
            term = _Product(Decimal(first["number"] or 1), Counter(names), Counter())
        power = int(last["power"] or last["bracketed"] or 1)
        product = product.times(term, -power if first["divide"] else power)
    if bool(tokens) != is_inner:
        raise ValueError("unbalanced brackets")
    return product


def require_same_units(granules: Iterable[tuple[str, Mapping[str, str]]]) -> None:
    """Raise GranuleError unless the granules, each with its variables' units, agree."""
    seen: dict[str, tuple[str, str]] = {}
    for name, variables in granules:
        for variable, units in variables.items():
            usual, example = seen.setdefault(variable, (units, name))
            if not same_units(units, usual):
                raise GranuleError(
                    f"{name}: {variable} has units {units!r}, but {usual!r} in {example}"
                )
