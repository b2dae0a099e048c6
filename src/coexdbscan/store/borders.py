"""The table of borders that each window has under a merge constraint."""

from collections.abc import Mapping

import numpy as np

from coexdbscan.core.border_table import Borders
from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store.arrays import open_array
from coexdbscan.store.format import Manifest
from coexdbscan.store.groups import BORDERS
from coexdbscan.store.kept import Kept

REGIONS = "regions"  # the key of a job's identity that says how its regions are found


def has_merge_constraint(clustering: Mapping[str, object]) -> bool:
    """Tell from a stored job or identity, as loading the job would import users' constraints."""
    constraints = clustering.get("constraints")
    listed = constraints if isinstance(constraints, list) else []
    return any({"penalty", "n_clusters"} <= each.keys() for each in listed)


def has_borders(manifest: Manifest) -> bool:
    clustering = manifest.identity["clustering"]
    return isinstance(clustering, dict) and REGIONS in clustering


def require_borders(root: Location, manifest: Manifest) -> None:
    if has_borders(manifest):
        return
    if has_merge_constraint(manifest.job["clustering"]):
        raise ResultError(
            f"{root} has no borders, as release 0.2.0 did not store them. Run its job again with "
            "--overwrite, which finds the regions anew"
        )
    raise ResultError(
        f"{root} has no borders: they lie between the regions of a merge constraint, such as "
        "same_fit, and its job has none"
    )


def read_borders(group: Location, kept: Kept | None = None) -> Borders:
    """Read a window's borders. Under a selection, keep those between two selected regions."""
    table = open_array(group / BORDERS)
    if not table.shape[0]:
        return Borders.none()
    columns = dict(zip(table.attributes["columns"], table.read(0, table.shape[0]).T, strict=True))
    columns |= {side: columns[side].astype(np.int64) for side in ("first", "second")}
    borders = Borders._make(columns[name] for name in Borders._fields)
    if kept is None:
        return borders
    mask = kept.mask()
    rows = mask[borders.first] & mask[borders.second]
    return Borders._make(column[rows] for column in borders)
