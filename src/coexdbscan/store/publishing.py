"""A result as others may see it: without the paths and host names of the site that made it."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from coexdbscan.errors import JobError
from coexdbscan.job.paths import is_url
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.format import FORMAT, Absence, Manifest
from coexdbscan.store.groups import GROUP_FILE
from coexdbscan.store.integrity import lost_windows
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import METADATA, DamagedError

_UNUSABLE = "it could not be used"


def without_folders(job: Mapping[str, Any], in_urls_too: bool = False) -> dict[str, Any]:
    """A job's document in which each absolute path is cut down to its last name."""

    def shortened(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: shortened(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(shortened, value))
        if not isinstance(value, str):
            return value
        is_private = value.startswith("/") or "file://" in value or (in_urls_too and is_url(value))
        return value.rstrip("/").rpartition("/")[2] if is_private else value

    public = shortened(job)
    if "modules" in public["clustering"]:
        public["clustering"]["modules"] = "."
    if in_urls_too:
        public["input"].pop("storage_options", None)
    return public


def publish(result: Location, copy: Location) -> None:
    """Copy a result's windows to a new place, and write its manifest last.

    The copy has no record of runs, earlier state, granule's folder or message of a failure.
    """
    manifest = read_manifest(result)
    if result.is_read_only:
        raise JobError(f"{result} is a web address, whose files cannot be listed to copy them")
    if copy.names():
        raise JobError(f"{copy} is not empty. Publish to a new folder or prefix")
    copy.make_folder(parents=True)
    for record in manifest.windows.values():
        _copy_group(result / record.group, copy / record.group)
    for start in lost_windows(copy, manifest.windows.values())[:1]:
        raise DamagedError(result / manifest.windows[start].group, "it lacks a file")
    catalog = Catalog()
    for granule in Catalog(result, manifest).records.values():
        catalog.put(granule._replace(folder=""))
    groups = catalog.save(copy, lambda stem: f"{stem}-{secrets.token_hex(4)}")
    public = replace(_without_messages(manifest), catalog=groups, history=[], retired={})
    public.job, public.format = without_folders(manifest.job, in_urls_too=True), FORMAT
    (copy / METADATA).put(public.encode(), durable=True)


def _without_messages(manifest: Manifest) -> Manifest:
    missing = {
        name: Absence(each.windows, each.problem and f"{name}: {_UNUSABLE}")
        for name, each in manifest.missing.items()
    }
    skipped = {name: f"{name}: {_UNUSABLE}" for name in manifest.skipped}
    return replace(manifest, missing=missing, skipped=skipped, held={}, spans=[])


def _copy_group(source: Location, target: Location) -> None:
    paths = [path for path in source.file_paths() if GROUP_FILE.fullmatch(path.rpartition("/")[2])]
    for folder in {path.rpartition("/")[0] for path in paths}:
        (target / folder if folder else target).make_folder(parents=True)
    source.map(lambda path: (target / path).put((source / path).get(), durable=True), paths)
