"""The Datasets and DataFrames of a job, as granules."""

import secrets
from itertools import pairwise

from coexdbscan.errors import JobError
from coexdbscan.granules.datasets import prepare
from coexdbscan.granules.frames import columns_to_read, gathered_if_persisted, partitions_of
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import PART_BYTES, byte_ranges, part_name
from coexdbscan.granules.products.quirks import identifying_arrays
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job, OpenData

OPEN_NAME = "dataset"


def open_granules(job: Job) -> list[Granule]:
    """The Datasets and DataFrames of a job. Those in a list are named by their place in it."""
    if job.dataset is None:
        raise JobError(
            "input.granules: this job read an xarray Dataset or a DataFrame. Pass the Dataset again"
        )
    if not isinstance(job.dataset, list | tuple):
        return _granules_in(job.dataset, OPEN_NAME, job)
    names = (f"{OPEN_NAME}/{place:06d}" for place in range(len(job.dataset)))
    pairs = zip(job.dataset, names, strict=True)
    return [granule for data, name in pairs for granule in _granules_in(data, name, job)]


def _granules_in(data: OpenData, name: str, job: Job) -> list[Granule]:
    """Only what a job may read is hashed, and travels to a worker."""
    import pandas as pd
    import xarray as xr
    from dask.base import tokenize

    from coexdbscan.granules.formats.dataset import DatasetFile

    named = {spec.name for spec in job.input.arrays()}
    split = not job.input.table or job.input.table.split
    if isinstance(data, xr.Dataset):
        dataset = prepare(data, named | identifying_arrays(DatasetFile(data), job.input.products))
        return [Granule(name, tokenize(dataset), dataset.nbytes, DATASET, dataset=dataset)]
    if not isinstance(data, pd.DataFrame) and not hasattr(data, "npartitions"):
        kind = f"{type(data).__module__.partition('.')[0]} {type(data).__name__}"
        raise JobError(f"input.granules: a {kind} cannot be read. Give a Dataset or a DataFrame")
    frame, location = data[columns_to_read(data, named)], f"<DataFrame {name}>"
    if not isinstance(frame, pd.DataFrame):
        frame = gathered_if_persisted(frame)
    if isinstance(frame, pd.DataFrame):
        size = int(frame.memory_usage().sum())
        cuts = [len(frame) * part.start // size for part in byte_ranges(size) if split]
        pieces = {part_name(name, a): frame.iloc[a:b] for a, b in pairwise([*cuts, len(frame)])}
        share = size // (len(pieces) or 1)
        return [
            Granule(each, tokenize(piece), share, location, frame=piece)
            for each, piece in (pieces or {name: frame}).items()
        ]
    # Dask's token need not change with the files behind it, so they are read in every run.
    token, stamp = tokenize(frame), secrets.token_hex(8)
    return [
        Granule(part_name(name, k), token, PART_BYTES, location, stamp=stamp, frame=each)
        for k, each in enumerate(partitions_of(frame))
    ]
