"""From indexed points to the parts and terms of a division, and dividing points in memory."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.regions.program import Division, Stage
from coexdbscan.core.regions.sites import Lattice
from coexdbscan.core.regions.terms import Part, Terms
from coexdbscan.core.sphere import EARTH_RADIUS_KM


def terms_of(settings: Settings, observations: int, dims: int, extent: float = np.inf) -> Terms:
    """`extent` is the width of points in the plane. The sphere has its own."""
    assert settings.merge
    lattice = Lattice.of(*settings.geometry(dims), extent)
    unit = EARTH_RADIUS_KM if settings.metric == "great_circle" else 1.0
    return Terms(
        settings.merge,
        lattice,
        observations,
        settings.min_cluster_size,
        settings.min_samples,
        spatial_dims=dims - len(settings.radii),
        step_length=unit / lattice.scale[0],
    )


@kernel
def _gather(source: NDArray, rank: NDArray, out: NDArray, start: int, stop: int) -> None:
    for point in range(np.uint64(start), np.uint64(stop)):
        out[point] = source[np.uint64(rank[point])]


def part_of(around: Neighbourhoods, core: NDArray, owned: NDArray) -> Part:
    """The points in index order, which keeps nearby ones together. They have no state yet."""
    assert around.settings.merge
    rank, dims = around.rank, around.settings.merge.dims()
    values = np.empty((len(dims), len(rank)))
    for out, dim in zip(values, dims, strict=True):
        arrays = np.require(around.columns(dim), np.float64, ["C", "W"]), rank, out
        in_chunks(lambda *ends, arrays=arrays: _gather(*arrays, *ends), len(rank), around.threads)
    space = around.index.space
    coordinates = space.coordinates[: len(space.scale)]
    leader = around.nearest_core(core, owned)
    return Part(coordinates, values, rank, owned, core, leader, neighbourhoods=lambda: around)


def divide(around: Neighbourhoods, core: NDArray) -> tuple[NDArray[np.int32], Borders]:
    """The regions in index order, numbered by the rank of their first core point, and borders."""
    clusters, threads = around.link(core, borders=False), around.threads
    if not core.any():
        return clusters, Borders.none()
    part = part_of(around, core, np.ones_like(core))
    part.state = clusters

    count, dims = len(core), len(part.points)
    extent = np.inf
    if around.settings.metric != "great_circle":
        extent = (np.ptp(part.points[:, :count], axis=1) * around.settings.geometry(dims)[1]).max()
    division = Division(replace(terms_of(around.settings, count, dims, extent), cores=core.sum()))
    while division.stage is not Stage.DONE:
        part.state = division.renumbered(part.state, 0)
        division = division.advance([division.work_on(part, threads)], threads)
    region = division.regions_of(part.patch, part.state, threads)

    first_core = np.full(region.max() + 2, count, np.int32)  # the last is that of noise
    _find_firsts(region, core, around.rank, first_core)
    number = np.argsort(np.argsort(first_core[:-1])).astype(np.int32)
    assert division.borders
    return np.append(number, np.int32(NOISE))[region], division.borders.renumbered(number)


@kernel
def _find_firsts(region: NDArray, core: NDArray, rank: NDArray, first_core: NDArray) -> None:
    for point in range(len(region)):
        if core[point] and rank[point] < first_core[region[point]]:
            first_core[region[point]] = rank[point]
