"""The months, seasons or years that windows are grouped in, by their starts."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.store.result import StoredResult


class _Grouping(NamedTuple):
    dim: str
    months: int  # in each period
    early: int = 0  # by how many months the year's first period starts before January


_GROUPINGS = {
    "month": _Grouping("month", 1),
    "season": _Grouping("season", 3, early=1),
    "monthly": _Grouping("time", 1),
    "yearly": _Grouping("time", 12),
}
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])


class Periods(NamedTuple):
    dims: tuple[str, ...]  # none if all windows are taken together
    size: int
    of_window: dict[int, int]  # by the window's start
    coords: dict[str, xr.Variable]

    def cell_methods(self, method: str) -> str:
        """In CF's words, how a statistic pools the observations of a cell and a period."""
        if "climatology_bounds" not in self.coords:
            return f"area: time: {method}"
        if method == "sum":
            return "area: sum time: sum within years time: sum over years"
        return f"area: time: {method} (the observations of all years are pooled)"


def periods_of(result: StoredResult, by: str | None) -> Periods:
    if by is not None and (not isinstance(by, str) or by not in _GROUPINGS):
        raise JobError(f"by must be one of {', '.join(_GROUPINGS)}, not {by!r}")
    window, starts = result.reading_job().window, [record.start for record in result.records]
    if by is None:
        coords = {}
        if window and starts:
            span = np.array([starts[0], starts[-1] + window.length_ns], "datetime64[ns]")
            coords = _time((), span, "bounds")
        return Periods((), 1, dict.fromkeys(starts, 0), coords)
    if not window:
        raise JobError(f"{result.root} is one window: `by` needs a job with `window`, such as 1d")
    if not starts:
        raise JobError(f"there is no window of {result.root} to group")

    dim, length, early = _GROUPINGS[by]
    months = np.array(starts, "datetime64[ns]").astype("datetime64[M]").astype(np.int64)
    period = (months + early) // length  # counted from 1970
    if dim == "time":
        first = last = np.arange(period[0], period[-1] + 1)
        group, coords = period - period[0], {}
    else:
        kinds, group = np.unique(period % (12 // length), return_inverse=True)
        first, last = np.array([period[group == k][[0, -1]] for k in range(len(kinds))]).T
        names = kinds.astype(np.int32) + 1 if dim == "month" else _SEASONS[kinds]
        coords = {dim: xr.Variable(dim, names, {"long_name": f"{dim} of the year"})}
    spans = (np.column_stack([first, last + 1]) * length - early).astype("datetime64[M]")
    role = "bounds" if dim == "time" else "climatology"
    coords |= _time((dim,), spans.astype("datetime64[ns]"), role)
    return Periods((dim,), len(first), dict(zip(starts, group.tolist(), strict=True)), coords)


def _time(dims: tuple[str, ...], spans: NDArray, role: str) -> dict[str, xr.Variable]:
    name = "time_bounds" if role == "bounds" else "climatology_bounds"
    encoding = {
        "units": "seconds since 1970-01-01",
        "calendar": "proleptic_gregorian",
        "dtype": "float64",
        "_FillValue": None,
    }
    described = {"standard_name": "time", "axis": "T"}
    # Named in the encoding, xarray writes the bounds as such and not as one more coordinate.
    time = xr.Variable(dims, spans[..., 0], described, encoding | {role: name})
    return {"time": time, name: xr.Variable((*dims, "bounds"), spans, None, encoding)}
