"""The windows of a result that is another job's input."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coexdbscan.errors import JobError
from coexdbscan.job.paths import is_url
from coexdbscan.job.quantities import SECOND
from coexdbscan.storage.locate import locate
from coexdbscan.store.manifest import read_manifest


class StoredWindow(NamedTuple):
    """A committed window. `group` is its folder in the result, and is new with each revision."""

    name: str
    group: str
    observations: int
    size: int  # about the bytes of its arrays, before compression
    features: Mapping[str, object]  # of the result's job, from which their units follow


def stored_windows(result: str, output: Path | str) -> list[StoredWindow]:
    """The windows of `result`, for a job that writes `output`."""
    place = locate(result, "input.granules")
    if is_url(result):
        is_own = place == locate(output)
    else:
        is_own = isinstance(output, Path) and output.exists() and output.samefile(result)
    if is_own:
        raise JobError(f"input.granules: {result} is this job's own output. Choose another output")
    manifest = read_manifest(place)
    row_bytes = 8 * (5 + len(manifest.columns))
    return [
        StoredWindow(
            _name(record.start),
            record.group,
            record.observations,
            record.observations * row_bytes,
            manifest.job["features"],
        )
        for record in manifest.windows.values()
        if record.observations
    ]


def _name(start: int) -> str:
    return str(np.datetime_as_string(np.datetime64(start, "ns"), "ns" if start % SECOND else "s"))
