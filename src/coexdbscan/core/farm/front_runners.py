"""The second phase of Bacteria-Farm: clusters grow from their front-runners (its Algorithm 3)."""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.index.kdtree import ROOT, Tree, build_tree, nearest, remove

_UNASSIGNED = -1


class _Runners(NamedTuple):
    """One cluster's front-runners, each with the nearest point that it found when it last looked.

    Points only ever go, so if that *target* is taken its distance is still a lower bound. A runner
    looks again only when that bound is the lowest, and a stranded one costs nothing meanwhile.
    """

    position: NDArray[np.float64]  # (runners, d)
    home: NDArray[np.uint64]  # a tree node that holds the position
    distance: NDArray[np.float64]  # squared, to the target; infinite for a runner not yet in use
    target: NDArray[np.uint64]  # a slot of the tree
    target_leaf: NDArray[np.uint64]
    winners: NDArray[np.uint64]  # a knockout tournament on distance, whose final is entry 1


def grow(
    points: NDArray[np.float64],
    starts: NDArray[np.float64],
    quotas: NDArray[np.int64],
    n_front_runners: int,
) -> NDArray[np.int64]:
    """Label `points` (n, d) by growing cluster i from `starts[i]` until it has `quotas[i]` points.

    Clusters grow in turn, and what is left is -1. The quotas sum to at most n, and squared
    distances must be finite. In a tie the earliest front-runner takes its lowest row.
    """
    tree = build_tree(points)
    n_front_runners = int(min(n_front_runners, quotas.max(initial=1)))
    seats = 1 << (n_front_runners - 1).bit_length()
    runners = _Runners(
        position=np.empty((seats, points.shape[1])),
        home=np.empty(seats, np.uint64),
        distance=np.full(seats, np.inf),
        target=np.empty(seats, np.uint64),
        target_leaf=np.empty(seats, np.uint64),
        winners=np.zeros(2 * seats, np.uint64),
    )
    for entry in range(2 * seats - 1, 0, -1):
        runners.winners[entry] = entry - seats if entry >= seats else runners.winners[2 * entry]
    by_slot = np.full(len(points), _UNASSIGNED, np.int32)
    labels = np.empty(len(points), np.int64)
    _grow(tree, runners, np.ascontiguousarray(starts), quotas, n_front_runners, by_slot, labels)
    return labels


@kernel
def _grow(
    tree: Tree,
    runners: _Runners,
    starts: NDArray,
    quotas: NDArray,
    n_front_runners: int,
    by_slot: NDArray,
    labels: NDArray,
) -> None:
    for cluster in range(len(quotas)):
        runner, in_use, size = uint64(0), 1, 0
        _place(tree, runners, runner, starts[cluster], uint64(ROOT))
        while size < quotas[cluster]:
            # `runner` has just been placed, or has lost its target.
            distance, slot, leaf = nearest(tree, runners.position[runner], runners.home[runner])
            runners.target[runner], runners.target_leaf[runner] = slot, leaf
            runner = _rank(runners, runner, distance)
            slot, leaf = runners.target[runner], runners.target_leaf[runner]
            if by_slot[slot] == _UNASSIGNED:
                by_slot[slot] = cluster
                size += 1
                remove(tree, leaf, slot)
                if in_use < n_front_runners:
                    runner, in_use = uint64(in_use), in_use + 1
                _place(tree, runners, runner, tree.points[slot], leaf)
        for retired in range(in_use):
            _rank(runners, uint64(retired), np.inf)
    for index in range(len(labels)):
        labels[tree.rows[index]] = by_slot[index]


@step
def _place(tree: Tree, runners: _Runners, runner: int, position: NDArray, home: int) -> None:
    for axis in range(len(tree.axes)):
        runners.position[runner, axis] = position[axis]
    runners.home[runner] = home


@step
def _rank(runners: _Runners, runner: int, distance: float) -> int:
    """Record a runner's new distance, and return the earliest runner with the lowest."""
    runners.distance[runner] = distance
    entry = uint64(len(runners.distance)) + runner
    while entry > uint64(1):
        rival = runners.winners[entry ^ uint64(1)]
        theirs = runners.distance[rival]
        beaten = (theirs < distance) | ((theirs == distance) & (rival < runner))
        runner, distance = (rival if beaten else runner), min(theirs, distance)
        entry >>= uint64(1)
        runners.winners[entry] = runner
    return runner
