"""The normal equations of all regions' fits, and what a pair of regions loses by sharing one.

Whitening mixes points from both sides of a border, so the equations couple adjacent regions. They
are sparse blocks of p × p, for the p parameters of a fit. Several independent systems over the same
regions are held together as *layers*: node r × layers + k is the fit of region r in layer k.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.regions.arrays import LOW_HALF, pack, sum_by_key, sum_rows
from coexdbscan.core.regions.evidence.whitening import Filter

_NO_KEY = -1
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SINGULAR = 1e-11  # the share of a diagonal entry below which its pivot counts as 0
_MOST_SWEEPS = 40
_SETTLED = 0.02  # a sweep's gain in log-likelihood, for the node that gains most


class Layer(NamedTuple):
    """ZᵀZ and Zᵀy, where Z is the whitened design of all regions."""

    keys: NDArray[np.int64]  # row's region << 32 | column's
    blocks: NDArray[np.float64]  # (len(keys), p, p)
    right: NDArray[np.float64]  # (regions, p)


class _Row(NamedTuple):
    """Room for one row of Z: the regions that it touches, and its entries for each."""

    regions: NDArray[np.int64]
    entries: NDArray[np.float64]


@step
def _whiten_row(white: Filter, design: NDArray, region: NDArray, point: int, row: _Row) -> int:
    """Fill `row`, and count its regions."""
    count = 0
    for k in range(white.members.shape[1]):
        member, coefficient = uint64(white.members[point, k]), white.coefficient[point, k]
        if coefficient == 0:
            continue
        place = 0
        while place < count and row.regions[uint64(place)] != region[member]:
            place += 1
        if place == count:
            row.regions[count] = region[member]
            row.entries[count, :] = 0.0
            count += 1
        for i in range(design.shape[1]):
            row.entries[uint64(place), i] += coefficient * design[member, i]
    return count


@kernel
def _accumulate(
    white: Filter, design: NDArray, y: NDArray, region: NDArray, row: _Row, out: Layer
) -> bool:
    """Add up the first len(y) rows in a hash table of blocks. False if it gets too full."""
    mask, free = uint64(len(out.keys) - 1), len(out.keys) // 2
    for point in range(len(y)):
        count = _whiten_row(white, design, region, point, row)
        for a in range(count):
            for i in range(design.shape[1]):
                out.right[uint64(row.regions[a]), i] += row.entries[a, i] * y[point]
            for b in range(count):
                key = row.regions[a] << 32 | row.regions[b]
                slot = uint64(key) * _MIX >> uint64(32) & mask
                while out.keys[slot] != key and out.keys[slot] != _NO_KEY:
                    slot = slot + uint64(1) & mask
                free -= out.keys[slot] == _NO_KEY
                if free < 0:
                    return False
                out.keys[slot] = key
                for i in range(design.shape[1]):
                    for j in range(design.shape[1]):
                        out.blocks[slot, i, j] += row.entries[a, i] * row.entries[b, j]
    return True


def whitened_layer(
    white: Filter, design: NDArray, y: NDArray, region: NDArray, count: int
) -> Layer:
    """The layer of the first len(y) points. `y` is whitened, and there are `count` regions."""
    width, members = design.shape[1], white.members.shape[1]
    row = _Row(np.empty(members, np.int64), np.empty((members, width)))
    slots = 1 << (32 * min(count, len(y))).bit_length()
    while True:
        keys, blocks = np.full(slots, _NO_KEY), np.zeros((slots, width, width))
        out = Layer(keys, blocks, np.zeros((count, width)))
        if _accumulate(white, design, y, region, row, out):
            used = np.flatnonzero(keys != _NO_KEY)
            return Layer(keys[used], blocks[used], out.right)
        slots *= 2


class Equations(NamedTuple):
    """The blocks of node i are those from `start[i]` to `start[i + 1]`, in order of column."""

    start: NDArray[np.int64]
    keys: NDArray[np.int64]  # row's node << 32 | column's
    blocks: NDArray[np.float64]
    right: NDArray[np.float64]  # (regions, layers, p)
    fit: NDArray[np.float64]  # the solution, of the same shape

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Equations":
        keys = [layer.keys * len(layers) + (k << 32 | k) for k, layer in enumerate(layers)]
        blocks = np.concatenate([layer.blocks for layer in layers])
        right = np.stack([layer.right for layer in layers], axis=1)
        return _solved(np.concatenate(keys), blocks, right, np.zeros_like(right))

    def joined(self, number: NDArray, largest: NDArray) -> "Equations":
        """With region r as part of `number[r]`, whose fits start as those of its `largest` part."""
        layers = self.right.shape[1]
        node = (number[:, None] * layers + np.arange(layers)).ravel()
        keys = pack(node[self.keys >> 32], node[self.keys & LOW_HALF])
        right = sum_rows(number, self.right, len(largest))
        return _solved(keys, self.blocks, right, self.fit[largest])

    def gains(self, first: NDArray, second: NDArray) -> NDArray[np.float64]:
        """What each pair of regions gains in log-likelihood by having two fits and not one.

        All other regions keep their fits. The shape is (pairs, layers, 2): the whole gain, and
        that which is left if the two may have their own intercepts anyway.
        """
        _, layers, width = self.right.shape
        out = np.zeros((len(first), layers, 2))
        unexplained = np.empty((len(self.start) - 1, width))
        _fill_gains(self, first, second, unexplained, np.empty((2 * width + 1,) * 2), out)
        return out


def _solved(keys: NDArray, blocks: NDArray, right: NDArray, fit: NDArray) -> Equations:
    keys, blocks = sum_by_key(keys, blocks)
    regions, layers, width = right.shape
    start = np.searchsorted(keys, np.arange(regions * layers + 1) << 32)
    equations = Equations(start, keys, blocks, right, fit)
    _gauss_seidel(equations, np.empty((width + 1, width + 1)), np.empty(width))
    return equations


@step
def _block_of(equations: Equations, row: int, column: int) -> int:
    """Its place in `blocks`, or -1 if it is all zeros."""
    key, low, high = row << 32 | column, equations.start[row], equations.start[row + 1]
    while low < high:
        middle = (low + high) >> 1
        if equations.keys[uint64(middle)] == key:
            return middle
        low, high = (middle + 1, high) if equations.keys[uint64(middle)] < key else (low, middle)
    return -1


@step
def _fill_unexplained(equations: Equations, node: int, out: NDArray) -> None:
    """A node's right-hand side, less what the present fits give."""
    width = equations.right.shape[2]
    right, fit = equations.right.flat, equations.fit.flat
    for i in range(width):
        total = right[node * width + i]
        for block in range(uint64(equations.start[node]), uint64(equations.start[node + 1])):
            column = (equations.keys[block] & LOW_HALF) * width
            for j in range(width):
                total -= equations.blocks[block, i, j] * fit[uint64(column + j)]
        out[i] = total


@step
def _eliminate(system: NDArray) -> None:
    """Gaussian elimination on the upper triangle of a symmetric system.

    The last column is its right-hand side. The last row holds sizes beside which a pivot may be
    negligible. Such a pivot becomes infinite, which leaves its unknown at 0.
    """
    size = len(system) - 1
    for k in range(size):
        if system[k, k] <= _SINGULAR * system[size, k]:
            system[k, k] = np.inf
        for i in range(k + 1, size):
            factor = system[k, i] / system[k, k]
            for j in range(i, size + 1):
                system[i, j] -= factor * system[k, j]


@step
def _refit(equations: Equations, node: int, system: NDArray, change: NDArray) -> float:
    """Give a node its best fit beside the others', and return what that gains."""
    own, width = _block_of(equations, node, node), len(change)
    if own < 0:
        return 0.0
    _fill_unexplained(equations, node, change)
    for i in range(width):
        for j in range(width):
            system[i, j] = equations.blocks[own, i, j]
        system[i, width], system[width, i] = change[i], system[i, i]
    _eliminate(system)
    gain, fit = 0.0, equations.fit.flat
    for i in range(width - 1, -1, -1):
        total = system[i, width]
        gain += total * total / system[i, i] / 2
        for j in range(i + 1, width):
            total -= system[i, j] * change[j]
        change[i] = total / system[i, i]
        fit[node * width + i] += change[i]
    return gain


@kernel
def _gauss_seidel(equations: Equations, system: NDArray, change: NDArray) -> None:
    regions, layers, _ = equations.right.shape
    for layer in range(layers):
        for _ in range(_MOST_SWEEPS):
            largest = 0.0
            for region in range(regions):
                largest = max(largest, _refit(equations, region * layers + layer, system, change))
            if largest < _SETTLED:
                break


@step
def _fill_pair(equations: Equations, unexplained: NDArray, a: int, b: int, system: NDArray) -> bool:
    """The system for a change common to both nodes, and for how far a's fit is from b's.

    False if one of them has no points.
    """
    of_a, of_b = _block_of(equations, a, a), _block_of(equations, b, b)
    if min(of_a, of_b) < 0:
        return False
    between, blocks, fit = _block_of(equations, a, b), equations.blocks, equations.fit.flat
    width = blocks.shape[1]
    last = 2 * width
    for i in range(width):
        system[i, last] = unexplained[a, i] + unexplained[b, i]
        system[width + i, last] = unexplained[a, i]
        for j in range(width):
            cross = blocks[between, i, j] if between >= 0 else 0.0
            mirrored = blocks[between, j, i] if between >= 0 else 0.0
            own, apart = blocks[of_a, i, j], fit[a * width + j] - fit[b * width + j]
            system[i, j] = own + cross + mirrored + blocks[of_b, i, j]
            system[i, width + j] = own + mirrored
            system[width + i, width + j] = own
            system[i, last] += (own + mirrored) * apart
            system[width + i, last] += own * apart
        system[last, i] = blocks[of_a, i, i] + blocks[of_b, i, i]
        system[last, width + i] = blocks[of_a, i, i]
    return True


@kernel
def _fill_gains(
    equations: Equations,
    first: NDArray,
    second: NDArray,
    unexplained: NDArray,
    system: NDArray,
    out: NDArray,
) -> None:
    _, layers, width = equations.right.shape
    for node in range(len(unexplained)):
        _fill_unexplained(equations, node, unexplained[node])
    for pair in range(len(first)):
        for layer in range(layers):
            a, b = first[pair] * layers + layer, second[pair] * layers + layer
            if _fill_pair(equations, unexplained, a, b, system):
                _eliminate(system)
                for k in range(width, 2 * width):
                    gain = system[k, 2 * width] ** 2 / system[k, k] / 2
                    out[pair, layer, 0] += gain
                    out[pair, layer, 1] += gain if k > width else 0.0
