"""How a result and its work folder are known, so that neither is read as input."""

import json
import re

LOCK = "coexdbscan.lock"
WORKER_MARKER = re.compile(r"\.marker-[0-9a-f-]+")  # by which workers show that they see a folder


def is_manifest(metadata: bytes) -> bool:
    """Whether the content of a `zarr.json` is that of a result's root."""
    try:
        return isinstance(json.loads(metadata)["attributes"]["coexdbscan"], dict)
    except (ValueError, KeyError, TypeError):
        return False
