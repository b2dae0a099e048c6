"""The work place that goes with each kind of storage."""

from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location
from coexdbscan.store.bucket.work import BucketWork
from coexdbscan.store.disk.work import WorkFolder
from coexdbscan.store.work import WorkPlace


def work_place(output: Location, lease: str | None = None) -> WorkPlace:
    """`lease` is how long a lock in a bucket lasts, if not as Dask's configuration says."""
    if isinstance(output, InBucket):
        return BucketWork(output, lease)
    assert isinstance(output, OnDisk)
    return WorkFolder(output.path)
