"""Put values for observations back on the grid of their granule."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.block_reader import BlockReader
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.model import Job

if TYPE_CHECKING:
    import xarray as xr


def to_grid(
    job: Job, granule: Granule, index: NDArray, columns: Mapping[str, tuple[NDArray, object]]
) -> "xr.Dataset":
    """Scatter each column, given as (values, fill), to the positions `index` of the grid.

    The Dataset has the granule's dimensions, after subscripts, and `lon` and `lat` as coordinates.
    Longitudes are as the granule stores them, so that the result aligns with its variables.
    """
    import xarray as xr

    with open_granule(granule, job.input.storage_options) as file:
        layout = Layout(job, file)
        grid = layout.grid
        if len(index) and index.max() >= grid.size:
            raise MisfitError(
                "has fewer observations than when it was clustered. Run the job again"
            )
        names = grid.dims
        dims = [n if n and names.count(n) == 1 else f"dim_{axis}" for axis, n in enumerate(names)]
        reader = BlockReader(layout, tuple(map(range, grid.shape)))
        coords = {}
        for name, bound, units in (("lon", layout.lon, "east"), ("lat", layout.lat, "north")):
            axes = [axis for axis in range(len(dims)) if axis in bound.view.axes]
            angles = reader.angles(bound).reshape([grid.shape[axis] for axis in axes])
            coords[name] = [dims[axis] for axis in axes], angles, {"units": f"degrees_{units}"}
    data = {}
    for name, (values, fill) in columns.items():
        cells = np.full(grid.size, fill, values.dtype)
        cells[index] = values
        # Under a dimension's name it would become a coordinate, and clash with the granule's own.
        data[f"observation_{name}" if name in dims else name] = dims, cells.reshape(grid.shape)
    return xr.Dataset(data, coords, {"granule": granule.name})
