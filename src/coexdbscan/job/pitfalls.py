"""Expressions that are well formed, but cannot mean what their writer meant."""

import ast
import re
from itertools import pairwise

OTHER_NAMES = {"ln": "log", "min": "minimum", "max": "maximum"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2")
}
_DATE = re.compile(r"(?<![\w.])(19|20)\d\d ?([-/]) ?[01]?\d ?\2 ?[0-3]?\d(?![\d.])")
_USE_PERIOD = "`time` is in seconds since 1970. Select dates with `period: {from: ..., until: ...}`"


def refuse_dates(source: str) -> None:
    date = _DATE.search(source)
    if date and re.search(r"\btime\b", source):
        raise ValueError(f"{date[0]} is not read as a date: {_USE_PERIOD}")


def refuse_impossible_bounds(node: ast.Compare) -> None:
    """A longitude from 0 to 360, or a year or a date in digits, compared with `lon` or `time`."""
    for op, (left, right) in zip(node.ops, pairwise([node.left, *node.comparators]), strict=True):
        for name, bound, above in ((left, right, ast.Gt), (right, left, ast.Lt)):
            match name, bound:
                case ast.Name("lon"), ast.Constant(int(n) | float(n)) if n > 180 or (
                    n == 180 and isinstance(op, above)
                ):
                    raise ValueError(
                        f"`lon` runs from -180 to 180 whatever the granule stores, so it never "
                        f"passes {n}. Use `region: {{west: ..., east: ...}}`, or `lon % 360`"
                    )
                case ast.Name("time"), ast.Constant(int(n)) if re.fullmatch(
                    r"(19|20)\d\d([01]\d[0-3]\d)?", str(n)
                ):
                    raise ValueError(f"{n} is not read as a date: {_USE_PERIOD}")
