"""A result's frequency maps and composites, as a CF Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import NamedTuple, Unpack

import numpy as np
import psutil
import xarray as xr
from numpy.typing import NDArray

from coexdbscan.analysis.chunkwise import in_order, session_for
from coexdbscan.analysis.gridding.cells import Area, Axis, Cells, cells_of
from coexdbscan.analysis.gridding.periods import Periods, periods_of
from coexdbscan.analysis.gridding.sums import Composite, Totals, sum_chunk
from coexdbscan.analysis.provenance import provenance
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.granules.directions import Turns
from coexdbscan.pipeline.session import Where
from coexdbscan.store.result import StoredResult
from coexdbscan.store.selection import column_expression

Composites = str | Sequence[str] | Mapping[str, str]
_BYTES_PER_CELL = 56  # for the counts, again for each composite, and twice more for a direction
_SURELY_FITS = 2**27
_SUBSETS = {"seen": "that were seen", "in_cluster": "in a cluster"}
_UNITS = {"lon": "degrees_east", "lat": "degrees_north", "time": "s"}


class _Map(NamedTuple):
    name: str
    values: NDArray  # (periods, cells)
    long_name: str
    units: str | None
    method: str | None


def grid(
    result: StoredResult | str | PathLike[str],
    degrees: float = 1.0,
    *,
    composites: Composites = (),
    by: str | None = None,
    region: Area | None = None,
    **where: Unpack[Where],
) -> xr.Dataset:
    """How often each cell was seen, and how often it was in a cluster.

    Memory grows with the grid, and not with the result. A grid that needs more than half of the
    free memory is refused.

    Parameters
    ----------
    result
        A result, some of its windows, or its path.
    degrees
        The width and height of a cell. Cells start from the south-west corner of the region.
    composites
        Stored columns, or a dict of names and expressions, whose mean and standard deviation to
        map. Missing values, and results that are not finite, are left out. Directions are circular.
    by : {"month", "season", "monthly", "yearly"}, optional
        Group the windows by their starts. The first two pool all years, and the others give a
        series in time.
    region
        (west, east, south, north), which crosses the antimeridian if west exceeds east.
    **where
        The options of `run` that say where, such as `client`. The default is this process.

    Returns
    -------
    xarray.Dataset
        `windows_seen`, `windows_in_cluster` and their ratio `frequency`; `observations_seen`,
        `observations_in_cluster` and their ratio `observation_frequency`; and for each composite
        `NAME_mean_seen`, `NAME_std_seen`, `NAME_count_seen` and the same with `_in_cluster`.
    """
    result = result if isinstance(result, StoredResult) else StoredResult.open(result)
    cells, periods = cells_of(degrees, region), periods_of(result, by)
    expressions = _expressions(result, composites)
    turns = Turns(result.manifest.job["features"], result.units)
    mapped = [Composite(text, turns.of(text)) for text in expressions.values()]
    _require_memory(periods.size * cells.size, mapped)

    totals = {name: Totals(periods.size, cells.size, mapped) for name in _SUBSETS}
    chunks = list(result.chunks())
    calls = (partial(sum_chunk, chunk, cells, mapped) for chunk in chunks)
    with session_for(result, where) as session:
        for chunk, both in zip(chunks, in_order(session.workers, "grid", calls), strict=True):
            for total, sums in zip(totals.values(), both, strict=True):
                total.add(periods.of_window[chunk.window], chunk.window, sums)
    with np.errstate(invalid="ignore"):  # an empty cell has NaN
        maps = [*_counts(totals), *_composites(totals, expressions, _UNITS | result.units)]
    return _dataset(result, cells, periods, maps)


def _expressions(result: StoredResult, composites: Composites) -> dict[str, str]:
    if not isinstance(composites, Mapping):
        names = [composites] if isinstance(composites, str) else composites
        composites = {name: name for name in names}
    known = [*_UNITS, "is_core", *result.manifest.columns]
    expressions = {}
    for name, text in composites.items():
        if not str(name).isidentifier():
            raise JobError(f"composites: {name!r} cannot be a name. Give a name and an expression")
        try:
            expressions[name] = column_expression(str(text), known).text
        except ValueError as error:
            raise JobError(f"composites.{name}: {error}") from None
    return expressions


def _require_memory(cells: int, composites: Sequence[Composite]) -> None:
    needed = cells * _BYTES_PER_CELL * (1 + sum(3 if each.turn else 1 for each in composites))
    if needed <= _SURELY_FITS:
        return
    from distributed.system import MEMORY_LIMIT  # which heeds a batch job's limit, and loads slowly

    allowed = min(psutil.virtual_memory().available, MEMORY_LIMIT) / 2
    if needed > allowed:
        raise TooLargeError(
            f"a grid of {cells:,} cells needs {needed / 1e9:,.1f} GB, and half of the free memory "
            f"is {allowed / 1e9:,.1f} GB. Choose larger cells, a region or fewer periods"
        )


def _counts(totals: Mapping[str, Totals]) -> Iterator[_Map]:
    for noun, ratio in ("windows", "frequency"), ("observations", "observation_frequency"):
        counts = {subset: getattr(total, noun) for subset, total in totals.items()}
        # A window that covers two cells counts in both, so its counts are no sum over area.
        method = "sum" if noun == "observations" else None
        counted = "observations" if method else "windows with observations"
        for subset, which in _SUBSETS.items():
            meaning = f"number of {counted} {which}"
            yield _Map(f"{noun}_{subset}", counts[subset], meaning, "1", method)
        meaning = f"{noun}_in_cluster as a share of {noun}_seen"
        yield _Map(ratio, counts["in_cluster"] / counts["seen"], meaning, "1", method and "mean")


def _composites(
    totals: Mapping[str, Totals], expressions: Mapping[str, str], units: Mapping[str, str]
) -> Iterator[_Map]:
    for number, (name, text) in enumerate(expressions.items()):
        for subset, which in _SUBSETS.items():
            count, mean, std = totals[subset].finish(number)
            of, unit = f"of {text} over the observations {which}", units.get(text)
            yield _Map(f"{name}_mean_{subset}", mean, f"mean {of}", unit, "mean")
            meaning = f"standard deviation {of}"
            yield _Map(f"{name}_std_{subset}", std, meaning, unit, "standard_deviation")
            yield _Map(f"{name}_count_{subset}", count, f"number of values {of}", "1", "sum")


def _axis(name: str, axis: Axis, standard_name: str, letter: str) -> dict[str, xr.Variable]:
    edges = axis.edges()
    bounds = np.column_stack([edges[:-1], edges[1:]])
    described = {"standard_name": standard_name, "units": _UNITS[name], "axis": letter}
    encoding = {"bounds": f"{name}_bounds", "_FillValue": None}
    return {
        name: xr.Variable(name, bounds.mean(axis=1).round(11), described, encoding),
        f"{name}_bounds": xr.Variable((name, "bounds"), bounds, None, {"_FillValue": None}),
    }


def _dataset(
    result: StoredResult, cells: Cells, periods: Periods, maps: Sequence[_Map]
) -> xr.Dataset:
    dims = (*periods.dims, "lat", "lon")
    shape = (periods.size, cells.lat.size, cells.lon.size)[-len(dims) :]
    variables = {}
    for each in maps:
        methods = each.method and periods.cell_methods(each.method)
        described = {"long_name": each.long_name, "units": each.units, "cell_methods": methods}
        variables[each.name] = xr.Variable(
            dims,
            each.values.reshape(shape),
            {key: value for key, value in described.items() if value},
            {"zlib": True, "complevel": 1},
        )
    coords = _axis("lat", cells.lat, "latitude", "Y") | _axis("lon", cells.lon, "longitude", "X")
    title = "Frequency of clusters of satellite observations"
    attributes = provenance(result, "gridded") | {"title": title}
    return xr.Dataset(variables, periods.coords | coords, attributes)
