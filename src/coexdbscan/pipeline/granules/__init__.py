"""From the files that a job names to observations. A format's library loads on first use."""

from coexdbscan.pipeline.granules.listing import Granule, list_granules
from coexdbscan.pipeline.granules.reader import Slab, read_granule
from coexdbscan.pipeline.granules.scatter import to_grid
from coexdbscan.pipeline.granules.times import NO_TIME

__all__ = ["NO_TIME", "Granule", "Slab", "list_granules", "read_granule", "to_grid"]
