"""Two granules that hold the same observations at slightly different positions.

Reprocessing often moves each position by metres, so no row is an exact duplicate, and both versions
would count. To notice this cheaply, rows are put in cells of one second and about a kilometre, and
a sample of those cells is taken by their hash. Two granules are versions of each other if, in half
of the sampled cells of the smaller one, both have a row and those rows nearly coincide. Rows of
unrelated granules that share a cell lie much further apart.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.errors import GranuleError
from coexdbscan.job.quantities import NO_TIME, SECOND
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.store.groups import INDEX_BITS

_CELLS_PER_DEGREE = 100
_CELL_OFFSET = 0.382  # keeps the round positions of a grid away from the cells' edges
_NEAR = 0.2  # in cells, so about 200 m
_SAMPLED_PER_GRANULE = 256
_LEAST_MATCHES = 3
_MIX = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _hash_cells(time: NDArray, lon: NDArray, lat: NDArray, hashes: NDArray) -> None:
    for row in range(len(hashes)):
        column = np.int64((lon[row] + 180) * _CELLS_PER_DEGREE + _CELL_OFFSET)
        line = np.int64((lat[row] + 90) * _CELLS_PER_DEGREE + _CELL_OFFSET)
        mixed = np.uint64(time[row] // SECOND) * _MIX + np.uint64(column << 16 | line)
        mixed = (mixed ^ mixed >> np.uint64(32)) * _MIX
        hashes[row] = mixed ^ mixed >> np.uint64(29)


def refuse_displaced_copies(
    observations: Observations, names: Sequence[str], sources: NDArray[np.int64]
) -> None:
    """Raise GranuleError if two of the granules `names` look like versions of each other.

    `sources` numbers the granules so that the parts of one table or store have the same number.
    """
    time, lon, lat = (np.ascontiguousarray(observations[name]) for name in ("time", "lon", "lat"))
    cells = np.empty(len(time), np.uint64)
    _hash_cells(time, lon, lat, cells)
    one_in = max(1, len(time) // (_SAMPLED_PER_GRANULE * len(names)))
    rows = np.flatnonzero((cells <= np.uint64((2**64 - 1) // one_in)) & (time != NO_TIME))
    cell, source = cells[rows], sources[observations["rank"][rows] >> INDEX_BITS]
    place = np.column_stack([lon[rows] + 180, lat[rows] + 90]) * _CELLS_PER_DEGREE + _CELL_OFFSET

    # In each cell, the row nearest to the centre stands for its granule.
    order = np.lexsort((np.hypot(*(place % 1 - 0.5).T), source, cell))
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (np.diff(cell[order]) != 0) | (np.diff(source[order]) != 0)
    chosen = order[is_first]
    first, second = chosen[:-1], chosen[1:]
    apart = np.hypot(*(place[first] - place[second]).T)
    is_same = (lon[rows[first]] == lon[rows[second]]) & (lat[rows[first]] == lat[rows[second]])
    shared = cell[first] == cell[second]
    # Exact duplicates count against it, as granules that merely overlap have them.
    votes = np.where(is_same, -1, apart < _NEAR)[shared]
    pairs, pair_of = np.unique((source[first] << 32 | source[second])[shared], return_inverse=True)
    matches, sizes = np.bincount(pair_of, votes), np.bincount(source[chosen])
    earlier, later = pairs >> 32, pairs & 2**32 - 1
    needed = np.maximum(_LEAST_MATCHES, np.minimum(sizes[earlier], sizes[later]) / 2)
    for k in np.flatnonzero(matches >= needed)[:1]:
        raise GranuleError(
            f"{names[earlier[k]]} and {names[later[k]]} have observations at the same times and "
            "nearly the same positions, so both would count. If they are two versions, set "
            "input.versions, or remove one and --forget it. Or set input.duplicates to keep to "
            "use both."
        )
