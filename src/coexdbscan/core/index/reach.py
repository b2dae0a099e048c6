"""Which points each of several groups reaches. The merge across tiles is built on this."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.index.bits import Bits, bits_of, first, insert, remove
from coexdbscan.core.index.grid import CellTable
from coexdbscan.core.index.search import ALL, neighbours
from coexdbscan.core.index.walk import Index


@kernel
def _list_sources(grid: CellTable, group_of: NDArray, targets: Bits, sources: NDArray) -> int:
    """List as (group, point) the members in cells with a target around them, and count them."""
    count = 0
    for cell in range(len(grid.cell_runs)):
        for run in range(grid.cell_runs[cell, 0], grid.cell_runs[cell, 1]):
            if first(targets, grid.runs[run, 0], grid.runs[run, 1]) < grid.runs[run, 1]:
                for point in range(grid.cell_start[cell], grid.cell_start[cell + 1]):
                    sources[count] = np.int64(group_of[point]) << 32 | point
                    count += group_of[point] >= 0
                break
    return count


@kernel
def _claim(
    index: Index, pairs: Rules, sources: NDArray, targets: Bits, groups: NDArray, found: NDArray
) -> tuple[int, int]:
    """Fill `groups` and `found` with whole groups while there is room for any one more.

    A target leaves the set while its group is at work, so each pair is found once. Return the
    number of sources done and of pairs found.
    """
    done = total = 0
    while done < len(sources) and total + len(index.rank) < len(found):
        group, group_start = sources[done] >> 32, total
        while done < len(sources) and sources[done] >> 32 == group:
            point = sources[done] & 0xFFFFFFFF
            for _ in range(neighbours(index, pairs, point, targets, found[total:], ALL)):
                remove(targets, found[total])
                groups[total] = group
                total += 1
            done += 1
        for target in found[group_start:total]:
            insert(targets, target)
    return done, total


def reach_in_parts(
    index: Index, pairs: Rules, group_of: NDArray[np.int32], is_target: NDArray[np.bool_]
) -> Iterator[NDArray[np.int32]]:
    """The answer of `reach` as arrays of shape (2, m) that hold whole groups, with m at most 2n."""
    targets, sources = bits_of(is_target), room(len(group_of), np.int64)
    sources = sources[: _list_sources(index.grid, group_of, targets, sources)]
    sources.sort()
    while len(sources):
        found = room((2, 2 * len(group_of) + 1), np.int32)
        done, total = _claim(index, pairs, sources, targets, found[0], found[1])
        yield found[:, :total].copy()
        sources = sources[done:]


def reach(
    index: Index, pairs: Rules, group_of: NDArray[np.int32], is_target: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each (group, target) in which the target is a neighbour of a member, once.

    Arrays are in index order, and points of no group have a negative `group_of`.
    """
    parts = reach_in_parts(index, pairs, group_of, is_target)
    groups, found = np.concatenate([np.empty((2, 0), np.int32), *parts], axis=1)
    return groups, found
