"""What is known of a granule before it is opened."""

import hashlib
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from coexdbscan.granules.frames import Partition
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.results import StoredWindow
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.tables import TableFormat

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class ColumnUses(NamedTuple):
    """The columns that a job reads, as it spells them. Text cannot say what a column is for."""

    named: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()  # those that must hold numbers
    compared: frozenset[tuple[str, str]] = frozenset()  # each with a text that it is compared with


class Granule(NamedTuple):
    """A file, a Zarr store, an open Dataset or a window of a result. `size` is in bytes."""

    name: str
    fingerprint: str
    size: int
    location: str
    is_zarr: bool = False
    dataset: "xr.Dataset | None" = None
    stamp: str = ""  # the change time, where there is one: if it moves, the content may have
    touched: float | None = None  # when it was last written or changed, in seconds since 1970
    window: StoredWindow | None = None
    times: tuple[int, int] | None = None  # its first and last nanosecond, if a catalogue tells
    frame: "pd.DataFrame | Partition | None" = None
    table: TableFormat | None = None  # how it is written, if it is text
    columns: ColumnUses = ColumnUses()  # what the job does with them, if it is text
    part: range | None = None  # of the file's bytes, if the granule is only part of a table
    indices: range | None = None  # of its observations, if it is only part of a Zarr store
    store_length: int = 0  # the observations of that whole store
    is_from_folder: bool = False  # and so not asked for by its name or by a glob
    companions: tuple["Paired", ...] = ()
    endpoint: str = ""  # of S3, as the process that listed it knows it, for workers that do not

    @property
    def version(self) -> str:
        """Text that changes whenever the content may have."""
        return f"{self.fingerprint} {self.stamp}"

    @property
    def folder(self) -> str:
        """What comes before the name in the location, without secrets, or "" if nothing does."""
        shown = without_secrets(self.location)
        name = whole_name(self.name)
        if not shown.endswith(name):
            shown = unquote(shown)  # as names on the web are
        return shown.removesuffix(name) if shown.endswith(f"/{name}") else ""


class Paired(NamedTuple):
    """A granule's companion `name`. Where there is no `file`, `problem` says why."""

    name: str
    file: Granule | None
    problem: str = ""


def short_digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
