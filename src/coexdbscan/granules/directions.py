"""Which columns and expressions are directions, and so need the statistics of `core.circular`."""

import ast
import math
from collections.abc import Mapping

from coexdbscan.granules.cf.units import full_turn
from coexdbscan.job import expressions

_RADIANS, _DEGREES = 2 * math.pi, 360.0
_CONVERSIONS = {"degrees": math.degrees, "radians": math.radians}


class Turns:
    """Finds the length of a full turn for any expression over a job's columns.

    A variable or a sampled feature is a direction if its units are an angle's. So are `lon`,
    `arctan2` and any remainder of 360 or 2π. A direction stays a direction when it is renamed,
    shifted, scaled, converted, added to another, or given a local mean or quantile.

    Parameters
    ----------
    features
        The job's features, as `job.features.written` gives them.
    units
        Those of the job's variables and sampled features.
    """

    def __init__(self, features: Mapping[str, object], units: Mapping[str, str]) -> None:
        self._features, self._units = features, units
        self._columns: dict[str, float | None] = {"lon": _DEGREES}

    def of(self, formula: str) -> float | None:
        """Return a full turn in the units of an expression, or None if it is no direction."""
        return self._of_node(ast.parse(expressions.parse(formula).text, mode="eval").body)

    def _of_column(self, name: str) -> float | None:
        match self._features.get(name):
            case str(formula) | {"local": "mean" | "median" | "quantile", "of": str(formula)}:
                return self.of(formula)
            case {"local": _}:
                return None
        return full_turn(self._units.get(name, ""))

    def _of_node(self, node: ast.expr) -> float | None:
        match node:
            case ast.Name(name):
                if name not in self._columns:
                    self._columns[name] = self._of_column(name)
                return self._columns[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return self._of_node(operand)
            case ast.Call(ast.Name("arctan2")):
                return _RADIANS
            case ast.Call(ast.Name(function), [argument]) if function in _CONVERSIONS:
                turn = self._of_node(argument)
                return turn and _CONVERSIONS[function](turn)
            case ast.BinOp(first, ast.Add() | ast.Sub(), second) | ast.IfExp(_, first, second):
                turns = {self._of_node(part) for part in (first, second) if _constant(part) is None}
                return turns.pop() if len(turns) == 1 else None
            case ast.BinOp(left, ast.Mult(), right):
                scaled = self._scaled(left, _constant(right))
                return scaled or self._scaled(right, _constant(left))
            case ast.BinOp(left, ast.Div(), right):
                divisor = _constant(right)
                return self._scaled(left, divisor and 1 / divisor)
            case ast.BinOp(_, ast.Mod(), right) if _constant(right) in (_DEGREES, _RADIANS):
                return _constant(right)
        return None

    def _scaled(self, node: ast.expr, factor: float | None) -> float | None:
        turn = self._of_node(node) if factor else None
        return turn * abs(factor) if turn and factor else None


def _constant(node: ast.expr) -> float | None:
    """Return the value of a part of an expression that uses no column, or else None."""
    expression = expressions.parse(ast.unparse(node))
    return None if expression.names else float(expression.on_columns({}))
