"""Compare units by what they mean."""

import re
from functools import lru_cache

_UNIT_SPELLINGS = {
    spelling: spellings.split()[0]
    for spellings in (
        "K kelvin kelvins Kelvin degK",
        "degC celsius Celsius degree_Celsius degrees_Celsius degree_C degrees_C",
        "m meter meters metre metres",
        "km kilometer kilometers kilometre kilometres",
        "s second seconds sec",
        "degree degrees deg",
        "hPa mbar millibar",
        "% percent",
    )
    for spelling in spellings.split()
}


def same_units(first: str, second: str) -> bool:
    return canonical_units(first) == canonical_units(second)


@lru_cache(maxsize=256)
def canonical_units(units: str) -> str:
    """One spelling for the likes of `m/s`, `m s^-1` and `meters second-1`."""
    if units.lower() in ("1", "-", "none", "nounits", "unitless", "dimensionless"):
        return ""
    terms = []
    for divide, name, power in re.findall(
        r"(/?)\s*([^\s/]+?)(?:(?<=[a-zA-Z])(-?\d+))?(?=[\s/]|$)", re.sub(r"\^|\*\*", "", units)
    ):
        exponent = int(power or 1) * (-1 if divide else 1)
        terms.append(_UNIT_SPELLINGS.get(name, name) + ("" if exponent == 1 else str(exponent)))
    return " ".join(terms)
