"""Shorthands for tests that write a granule and read it back."""

from collections import Counter

import netCDF4
import numpy as np

from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from coexdbscan.granules.slab import Slab
from coexdbscan.pipeline.methods.registry import load_job


def job_dict(granules, window=None, features=None, clustering=None, output="out.zarr", **inputs):
    return {
        "input": {"granules": granules, **inputs},
        "features": features,
        "window": window,
        "clustering": {"eps": "50 km", "min_samples": 3, **(clustering or {})},
        "output": output,
    }


def make_job(granules, **keys):
    return load_job(job_dict(granules, **keys))


def read(job):
    """All of a job's observations as one slab."""
    slabs = [slab for granule in list_granules(job) for slab in read_granule(job, granule)]
    index, lon, lat, time = (np.concatenate([slab[i] for slab in slabs]) for i in range(4))
    window = np.concatenate([slab.window for slab in slabs]) if job.window else None
    values = {name: np.concatenate([slab.values[name] for slab in slabs]) for name in job.columns}
    dropped = sum((Counter(slab.dropped) for slab in slabs), Counter())
    return Slab(index, lon, lat, time, window, values, dict(dropped), slabs[0].units)


def write(path, variables, file_format="NETCDF4", **attributes):
    """Write {path: (dims, stored values[, attributes])} exactly as given."""
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts(attributes)
        for name, (dims, values, *rest) in variables.items():
            values, attrs = np.asarray(values), dict(*rest)
            for dim, length in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, length)
            fill = attrs.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, dims.split(), fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attrs)
            variable[...] = values
    return path


def soundings(path, count=None, file_format="NETCDF4", **variables):
    """Write 1-D variables, given as values or (values, attributes), with positions if none are."""
    pairs = {k: v if isinstance(v, tuple) else (v, {}) for k, v in variables.items()}
    count = count or len(next(iter(pairs.values()))[0])
    pairs = {"lon": (np.linspace(0, 1, count), {}), "lat": (np.zeros(count), {})} | pairs
    return write(path, {name: ("n", *pair) for name, pair in pairs.items()}, file_format)


def dates(nanoseconds, unit="s"):
    return np.datetime_as_string(nanoseconds.astype("M8[ns]"), unit).tolist()
