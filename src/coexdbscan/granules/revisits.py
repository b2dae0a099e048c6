"""Whether a window sees one place many times, as a day of hourly fields does.

Clusters in such a window are smeared through time, and tracks chain separate events. Only positions
that repeat exactly count, as those of a fixed grid or of stations do. Overlapping swaths do not.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.job.quantities import NO_TIME, SECOND, duration_text

_PROBES = 64  # places whose times are counted
_MINUTE = 60 * SECOND


class Revisits(NamedTuple):
    """How many times a window sees a typical place, and the usual time between two of them."""

    times: int
    step_ns: int

    def advice(self) -> str:
        """Return a message that gives the finding, and the `window` that would mend it."""
        return (
            f"a window sees each place about {self.times:,} times, so its clusters mix time steps. "
            f"To give each step its own window, write `window: {duration_text(self.step_ns)}`"
        )


def find_revisits(parts: Iterable[tuple[NDArray, NDArray, NDArray[np.int64]]]) -> Revisits | None:
    """Return how often one window sees a typical place, or None if it does so only once.

    `parts` has the window's longitudes, latitudes and times in nanoseconds, in any number of
    pieces. The places that are counted come from the first piece that has observations.
    """
    probes = np.empty(0, np.complex128)  # positions, as lon + i × lat
    sightings = [np.empty((0, 2), np.int64)]  # rows of a probe's number and a time
    for lon, lat, time in parts:
        if not len(probes) and len(lon):
            rows = np.random.default_rng(0).integers(len(lon), size=_PROBES)
            probes = np.unique(lon[rows] + 1j * lat[rows])
        rows = np.flatnonzero(np.isin(lon, probes.real) & (time != NO_TIME))
        places = lon[rows] + 1j * lat[rows]
        is_probe = np.isin(places, probes)
        numbers = np.searchsorted(probes, places[is_probe])
        sightings.append(np.column_stack([numbers, time[rows[is_probe]]]))

    probe, time = np.unique(np.concatenate(sightings), axis=0).T
    times = _lower_median(np.bincount(probe)) if len(probe) else 0
    if times < 2:
        return None
    step = _lower_median(np.diff(time)[np.diff(probe) == 0])
    tick = _MINUTE if step >= _MINUTE else SECOND  # scans do not repeat to the nanosecond
    return Revisits(times, max(round(step / tick), 1) * tick)


def _lower_median(values: NDArray[np.int64]) -> int:
    return int(np.quantile(values, 0.5, method="lower"))
