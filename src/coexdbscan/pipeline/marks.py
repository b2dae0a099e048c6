"""The names by which a result and its work folder are known, so that neither is read as input."""

import re

LOCK = "coexdbscan.lock"
CATALOG_GROUP = re.compile(r"granules-[0-9a-f]{8}")
