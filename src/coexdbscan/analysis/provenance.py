"""What a netCDF file that is made from a result says of its origin."""

import json

from coexdbscan.store.publishing import without_folders
from coexdbscan.store.result import StoredResult
from coexdbscan.text import now


def provenance(result: StoredResult, made: str) -> dict[str, str]:
    """Global CF attributes. `made` says how, such as "exported"."""
    source = "a selection of the clusters of a result" if result.selection else "a result"
    return result.manifest.cf_attributes() | {
        "history": f"{now()} {made} from {source} that was updated {result.manifest.updated}",
        "coexdbscan_job": json.dumps(without_folders(result.manifest.job)),
    }
