"""What of a pandas or Dask DataFrame a job reads, in pieces that can travel to a worker."""

import re
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.table_layout import column_name, position_named

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.typing import Key


class Partition(NamedTuple):
    """The tasks that make one partition of a Dask DataFrame. The worker that reads it runs them."""

    graph: Mapping["Key", object]
    key: "Key"

    def compute(self) -> "pd.DataFrame":
        from dask.local import get_sync

        with library_call():
            return get_sync(self.graph, self.key)


def columns_to_read(frame: "pd.DataFrame | dd.DataFrame", named: set[str]) -> list[Hashable]:
    """Those that a job names or may detect. All, if it names one that is not there."""
    names = {label: column_name(str(label)) for label in frame.columns}
    if not named <= set(names.values()):
        return list(names)
    timed = {label for label, dtype in frame.dtypes.items() if dtype.kind in "mM"}
    return [
        label
        for label, name in names.items()
        if name in named
        or label in timed
        or position_named(name)
        or re.search("(?i)time|date|hour|hr|hh|min|sec|utc", name)
    ]


def gathered_if_persisted(frame: "dd.DataFrame") -> "pd.DataFrame | dd.DataFrame":
    """Its partitions are futures, which only their own client can fetch."""
    from distributed import futures_of

    futures = futures_of(frame)
    return futures[0].client.compute(frame).result() if futures else frame


def partitions_of(frame: "dd.DataFrame") -> list[Partition]:
    from dask.optimization import cull

    optimized = frame.optimize()
    graph = dict(optimized.__dask_graph__())
    return [Partition(cull(graph, [key])[0], key) for key in optimized.__dask_keys__()]
