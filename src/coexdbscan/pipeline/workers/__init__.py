"""Where a run executes: a local cluster, jobs in a batch queue, or somebody else's Dask cluster.

Importing this package does not import `distributed`; entering `connect` does.
"""

from coexdbscan.pipeline.workers.connection import connect
from coexdbscan.pipeline.workers.placement import Placement
from coexdbscan.pipeline.workers.pool import Pool

__all__ = ["Placement", "Pool", "connect"]
