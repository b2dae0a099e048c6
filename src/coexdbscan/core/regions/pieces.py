"""Pieces: the points of one patch that have one mark, summed up exactly.

A point's mark is twice its region, plus 1 if it is an outlier there. Tiles report their own points'
pieces, and the sums add up to the same whole numbers however the points were shared out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room, step
from coexdbscan.core.regions.arrays import LOW_HALF, Edges, pack, sum_by_key
from coexdbscan.core.regions.seeds import LARGEST_STEP, Seeds, Steps
from coexdbscan.core.regions.terms import Part

_COUNT, _CORES, _WEIGHT, _SUMS = range(4)  # then each product of two values, in two halves
_FULL_WEIGHT = 2.0**24  # weights are whole multiples of its inverse
_HALF_BITS = 31


class Report(NamedTuple):
    """What a tile found. Its edges join rows of `keys`."""

    keys: NDArray[np.int64]  # patch << 32 | mark
    sums: NDArray[np.int64]
    edges: Edges
    radius: NDArray[np.float64]  # of each piece; only the first report has it


class Pieces(NamedTuple):
    """All pieces, in order of patch and mark. Means are relative to `Steps.centre`."""

    patch: NDArray[np.int32]
    mark: NDArray[np.int32]
    size: NDArray[np.int64]
    cores: NDArray[np.int64]
    weight: NDArray[np.float64]  # of its points together, by which the moments are weighted too
    mean: NDArray[np.float64]  # (m, w)
    comoment: NDArray[np.float64]  # (m, w, w)


@step
def in_steps(steps: Steps, values: NDArray, row: int, column: int) -> np.int64:
    scaled = (values[column, row] - steps.centre[column]) * steps.per_unit[column]
    return np.int64(np.rint(min(max(scaled, -LARGEST_STEP), LARGEST_STEP)))


@step
def weight_of(steps: Steps, values: NDArray, row: int) -> float:
    """A point's inverse variance, from 2^-24 to 1."""
    if steps.error < 0:
        return 1.0
    share = min(steps.least_error / values[steps.error, row], 1.0)
    return max(np.rint(share * share * _FULL_WEIGHT), 1.0) / _FULL_WEIGHT


@kernel
def _fill_weights(steps: Steps, values: NDArray, out: NDArray) -> None:
    for row in range(len(out)):
        out[row] = weight_of(steps, values, row)


def weights_of(steps: Steps, values: NDArray) -> NDArray[np.float64]:
    out = np.empty(values.shape[1])
    _fill_weights(steps, values, out)
    return out


@step
def _weighted(number: int, weight: float) -> np.int64:
    """Each point's term is rounded by itself, so that sums still depend on no order."""
    return np.int64(number) if weight == 1 else np.int64(np.rint(number * weight))


@kernel
def _fill_steps(steps: Steps, values: NDArray, out: NDArray) -> None:
    for column in range(len(out)):
        for row in range(out.shape[1]):
            out[column, row] = in_steps(steps, values, row, column)


def as_steps(steps: Steps, values: NDArray) -> NDArray[np.int32]:
    out = np.empty(values.shape, np.int32)
    _fill_steps(steps, values, out)
    return out


@kernel
def _number_pieces(
    patch: NDArray, mark: NDArray, latest: NDArray, earlier: NDArray, keys: NDArray, piece: NDArray
) -> int:
    """The pieces of a patch are a list, from its `latest` through each one's `earlier`."""
    count = 0
    for row in range(len(patch)):
        found = -1
        if patch[row] >= 0:
            key = np.int64(patch[row]) << 32 | mark[row]
            found = latest[uint64(patch[row])]
            while found >= 0 and keys[uint64(found)] != key:
                found = earlier[uint64(found)]
            if found < 0:
                found, count = count, count + 1
                keys[found], earlier[found] = key, latest[patch[row]]
                latest[patch[row]] = found
        piece[row] = found
    return count


@kernel
def _add_up(
    values: NDArray,
    owned: NDArray,
    core: NDArray,
    piece: NDArray,
    origins: NDArray,
    steps: Steps,
    apart: NDArray,
    sums: NDArray,
) -> None:
    width = len(values)
    for row in range(len(piece)):
        if piece[row] < 0 or not owned[row]:
            continue
        at = uint64(piece[row])
        sums[at, _COUNT] += 1
        sums[at, _CORES] += core[row]
        weight, column = weight_of(steps, values, row), _SUMS + width
        sums[at, _WEIGHT] += np.int64(weight * _FULL_WEIGHT)
        for i in range(width):
            apart[i] = in_steps(steps, values, row, i) - origins[i, at]
            sums[at, uint64(_SUMS + i)] += _weighted(apart[i], weight)
            for j in range(i + 1):
                product = _weighted(apart[i] * apart[j], weight)
                sums[at, uint64(column)] += product >> _HALF_BITS
                sums[at, uint64(column + 1)] += product & (1 << _HALF_BITS) - 1
                column += 2


def sum_up(part: Part, seeds: Seeds) -> tuple[Report, NDArray[np.int32]]:
    """A report with no edges, from the marks in `part.state`; and each point's row in it."""
    width, count = part.values.shape
    piece, keys = np.empty(count, np.int32), room(count, np.int64)
    latest = np.full(seeds.patches, -1, np.int32)
    found = _number_pieces(part.patch, part.state, latest, room(count, np.int32), keys, piece)
    keys = keys[:found].copy()

    origins = as_steps(seeds.steps, seeds.values.take(keys >> 32, axis=1))
    sums = np.zeros((found, _SUMS + width * (width + 2)), np.int64)
    apart = np.empty(width, np.int64)
    _add_up(part.values, part.owned, part.core, piece, origins, seeds.steps, apart, sums)
    return Report(keys, sums, Edges.unlinked(piece[:0], piece[:0]), np.empty(0)), piece


def combine(reports: Sequence[Report], seeds: Seeds) -> Pieces:
    keys = np.concatenate([report.keys for report in reports])
    keys, sums = sum_by_key(keys, np.concatenate([report.sums for report in reports]))
    occupied = sums[:, _COUNT] > 0  # a halo's edge may have pieces that no owner confirms
    keys, sums = keys[occupied], sums[occupied]

    patch, size = (keys >> 32).astype(np.int32), sums[:, _COUNT].copy()
    width, per_unit = len(seeds.values), seeds.steps.per_unit
    totals = sums[:, _SUMS : _SUMS + width] / per_unit
    weight = sums[:, _WEIGHT] / _FULL_WEIGHT
    offset = totals / weight[:, None]
    comoment = np.empty((len(keys), width, width))
    for pair, (i, j) in enumerate(zip(*np.tril_indices(width), strict=True)):
        high, low = sums[:, _SUMS + width + 2 * pair :][:, :2].T
        products = (high * 2.0**_HALF_BITS + low) / per_unit[i] / per_unit[j]
        comoment[:, i, j] = comoment[:, j, i] = products - offset[:, i] * totals[:, j]
    for dim in range(width):
        np.maximum(comoment[:, dim, dim], 0, out=comoment[:, dim, dim])

    mean = offset + as_steps(seeds.steps, seeds.values).T[patch] / per_unit
    mark = (keys & LOW_HALF).astype(np.int32)
    return Pieces(patch, mark, size, sums[:, _CORES].copy(), weight, mean, comoment)


def edges_between(reports: Sequence[Report], pieces: Pieces) -> Edges:
    """The reports' edges, between rows of `pieces`."""
    keys = pack(pieces.patch, pieces.mark)
    rows = (np.searchsorted(keys, report.keys).astype(np.int32) for report in reports)
    return Edges.joined(
        *(r.edges.renamed(at) for r, at in zip(reports, rows, strict=True))
    ).distinct()
