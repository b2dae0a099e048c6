"""A bounded look at granules, for the commands that advise before a run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.layout import Layout
from coexdbscan.pipeline.granules.reader import BlockReader, Slab, slab_blocks
from coexdbscan.pipeline.quantities import SECOND


def sample_slabs(layout: Layout, most: int) -> list[Slab]:
    """All of a granule's slabs if it has at most `most`, or else that many, evenly spread."""
    blocks = list(slab_blocks(layout))
    count = min(most, len(blocks))
    chosen = (blocks[(2 * i + 1) * len(blocks) // (2 * count)] for i in range(count))
    return [BlockReader(layout, block).slab(start) for start, block in chosen]


def by_window(slabs: Sequence[Slab]) -> dict[int, dict[str, NDArray]]:
    """The columns of each window that has observations, with `time` in seconds."""
    parts = defaultdict(list)
    for slab in slabs:
        starts = np.zeros(len(slab.index), np.int64) if slab.window is None else slab.window
        columns = {"lon": slab.lon, "lat": slab.lat, "time": slab.time / SECOND, **slab.values}
        order = np.argsort(starts, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(starts[order])) + 1):
            if len(rows):
                parts[int(starts[rows[0]])].append({n: c[rows] for n, c in columns.items()})
    return {
        start: {name: np.concatenate([part[name] for part in found]) for name in found[0]}
        for start, found in parts.items()
    }
