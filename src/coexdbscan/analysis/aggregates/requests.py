"""Reading what a user asks for, such as peak="max(excess)"."""

import ast
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from coexdbscan.analysis.aggregates import statistics
from coexdbscan.analysis.aggregates.statistics import POSITION, Statistic
from coexdbscan.analysis.columns import would_round
from coexdbscan.errors import JobError
from coexdbscan.granules.directions import Turns
from coexdbscan.job.expressions import MAX_LENGTH
from coexdbscan.job.hints import nearest_names
from coexdbscan.store.chunk import integer_columns
from coexdbscan.store.result import StoredResult
from coexdbscan.store.selection import column_expression

_USAGE = {
    **dict.fromkeys(["count", "sum", "min", "max", "mean", "std", "median"], "x"),
    **dict.fromkeys(["circular_mean", "argmin", "argmax"], "x"),
    "quantile": "x, 0.9",
    "weighted_mean": "x, weight",
}
_OF_TIMES = "min", "max", "mean", "median", "quantile", "weighted_mean"  # which give a time


class Request(NamedTuple):
    columns: list[str]  # of the table
    statistic: Statistic
    is_time: bool


def read_requests(asked: Mapping[str, object], result: StoredResult) -> list[Request]:
    if not asked:
        raise JobError('name at least one statistic, such as peak="max(x)"')
    requests, taken = [], {"window", "label"}
    for name, text in asked.items():
        try:
            request = _request(name, text, result)
        except ValueError as error:
            raise JobError(f"{name}: {error}") from None
        for column in taken.intersection(request.columns):
            raise JobError(f"{name}: the table already has a column {column}")
        taken.update(request.columns)
        requests.append(request)
    return requests


def _request(name: str, text: object, result: StoredResult) -> Request:
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError("a name has letters, digits and underscores, and starts with no digit")
    function, arguments = _call(text)
    columns = [*POSITION, "is_core", *result.manifest.columns]
    of = column_expression(arguments[0], columns).text
    statistic = _statistic(function, of, arguments[-1], columns, result)
    if isinstance(statistic, statistics.Position):
        return Request([f"{name}_{each}" for each in POSITION], statistic, False)
    return Request([name], statistic, of == "time" and function in _OF_TIMES)


def _call(text: object) -> tuple[str, list[str]]:
    """The statistic's name, and the text of each argument."""
    expected = f"expected one statistic of an expression, such as 'max(a - b)', not {text!r}"
    if not isinstance(text, str):
        raise ValueError(expected)
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it may have at most {MAX_LENGTH} characters")
    source = " ".join(text.split())
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError(expected) from None
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name):
        raise ValueError(expected)
    function = tree.func.id
    if function not in _USAGE:
        raise ValueError(f"there is no statistic {function}. {nearest_names(function, _USAGE)}")
    if tree.keywords or len(tree.args) != len(_USAGE[function].split(",")):
        raise ValueError(f"write {function}({_USAGE[function]})")
    return function, [ast.get_source_segment(source, node) or "" for node in tree.args]


def _statistic(
    function: str, of: str, last: str, columns: Collection[str], result: StoredResult
) -> Statistic:
    turns = Turns(result.manifest.job["features"], result.units)
    match function:
        case "min" | "max":
            return _extreme(of, np.fmin if function == "min" else np.fmax, result)
        case "argmin" | "argmax":
            return statistics.Position(of, np.fmin if function == "argmin" else np.fmax)
        case "median":
            return statistics.Quantile(of, 0.5, turns.of(of))
        case "quantile":
            return statistics.Quantile(of, _share(last), turns.of(of))
        case "weighted_mean":
            weight = column_expression(last, columns).text
            return _circular(statistics.WeightedMean(of, weight), turns.of(of), weight)
        case "circular_mean":
            return statistics.CircularMean(of, turns.of(of) or 360.0)
        case "count":
            return statistics.Count(of)
        case "sum":
            return statistics.Sum(of)
        case "mean":
            return _circular(statistics.Mean(of), turns.of(of))
    return _circular(statistics.Deviation(of), turns.of(of))


def _circular(ordinary: Statistic, turn: float | None, weight: str = "1") -> Statistic:
    """Return the statistic in its form for directions, if there is a `turn`."""
    if not turn:
        return ordinary
    circular = statistics.CircularMean(ordinary.of, turn, weight)
    return statistics.OfDirections(ordinary.of, ordinary, circular)


def _extreme(of: str, better: np.ufunc, result: StoredResult) -> Statistic:
    if of in result.manifest.columns:
        traits = integer_columns(list(result.chunks()), [of]).get(of)
        if traits and would_round(traits):
            return statistics.WholeExtreme(of, better, traits)
    return statistics.Extreme(of, better)


def _share(text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = np.nan
    if not 0 <= share <= 1:
        raise ValueError(f"a quantile is a number from 0 to 1, not {text}")
    return share
