"""Short names for JSON data, which tell whether it has changed."""

import hashlib
import json


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:24]
