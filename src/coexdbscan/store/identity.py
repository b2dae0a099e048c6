"""How a job differs from the one that made a result."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from coexdbscan.store import migrate
from coexdbscan.store.borders import REGIONS, has_merge_constraint
from coexdbscan.store.format import Manifest

if TYPE_CHECKING:
    from coexdbscan.job.model import Job

OTHER_REGIONS = "clustering: this version finds regions in another way"


def identity_of(job: "Job") -> dict[str, Any]:
    """Return a job's identity as it reads back from a manifest."""
    return json.loads(json.dumps(job.identity()))


def differences(old: object, new: object, field: str = "") -> Iterator[str]:
    """Describe each way in which a job's identity differs from a recorded one."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if (field, key) == ("clustering", REGIONS):
                # Gaining or losing a merge constraint shows in the constraints.
                if old.get(key) != new.get(key) and all(map(has_merge_constraint, (old, new))):
                    yield OTHER_REGIONS
            elif not migrate.is_newly_recorded(key, old):
                yield from differences(old.get(key), new.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{field}[{position}]")
    elif old != new:
        yield f"{field}: was {json.dumps(old)}, is now {json.dumps(new)}"


def changes_from(manifest: Manifest, job: "Job") -> list[str]:
    return list(differences(manifest.identity, identity_of(job)))


def gained_variables(manifest: Manifest, job: "Job") -> list[str]:
    """Return the optional variables that a job has and a result lacks. They drop no row."""
    stored = manifest.identity["input"].get("variables", {})
    return [n for n, spec in job.input.variables.items() if spec.optional and n not in stored]


def reads_otherwise(manifest: Manifest, job: "Job") -> str:
    """Return the first change to the job that may give a granule other rows, or else ""."""
    old, new = manifest.identity, identity_of(job)
    for name in gained_variables(manifest, job):
        del new["input"]["variables"][name]
    new["input"] = {key: value for key, value in new["input"].items() if value}
    for key in ("input", "window"):
        for change in differences(old[key], new[key], key):
            if not change.startswith("input.duplicates"):  # which applies after reading
                return change
    return ""
