"""The units of features, where they plainly follow from those of the variables."""

import re
from collections.abc import Mapping


def units_of(formula: str, features: Mapping[str, object], known: Mapping[str, str]) -> str | None:
    """Those of a column, or of a sum or difference of columns that all have the same."""
    terms = [term.strip() for term in re.split("[+-]", formula)]
    if len(terms) > 1:
        found = {units_of(term, features, known) for term in terms}
        return found.pop() if len(found) == 1 else None
    definition = features.get(formula)
    if isinstance(definition, Mapping) and "local" in definition:
        units = units_of(definition["of"], features, known)
        return f"{units} km-1" if units and definition["local"] == "gradient" else units
    if isinstance(definition, str):
        return units_of(definition, features, known)
    return known.get(formula)
