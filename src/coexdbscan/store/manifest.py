"""Reading the manifest of a result."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any

from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store import migrate
from coexdbscan.store.format import FORMAT, Absence, EarlierState, Manifest, WindowRecord
from coexdbscan.store.metadata import CHECKSUM, METADATA, DamagedError, decode_metadata


class NoResultError(ResultError):
    """There is no manifest."""


def read_manifest(result: Location) -> Manifest:
    try:
        stored = (result / METADATA).get()
    except (FileNotFoundError, NotADirectoryError):
        stored = b" "
    if stored.isspace():  # as a bucket may have before its first commit
        cause = "is not a coexdbscan result" if result.exists() else "does not exist"
        raise NoResultError(f"{result} {cause}")
    return decode_manifest(stored, result)


def decode_manifest(stored: bytes, result: Location) -> Manifest:
    """Return the manifest in the bytes of a `zarr.json`. Errors name `result`."""
    file = result / METADATA
    attributes = decode_metadata(stored, file)["attributes"]
    content = attributes.get("coexdbscan")
    if not isinstance(content, dict):
        raise ResultError(f"{result} is not a coexdbscan result")
    if content.get("format") not in range(1, FORMAT + 1):
        raise ResultError(
            f"{result} has format {content.get('format')}, and this version reads up to {FORMAT}: "
            "upgrade coexdbscan"
        )
    if migrate.has_checksums(content["format"]) and CHECKSUM not in attributes:
        raise DamagedError(file, "it has no checksum")
    try:
        known = _known(migrate.manifest_content(content), [each.name for each in fields(Manifest)])
        known["windows"] = _by_start(known["windows"])
        known["held"] = _by_start(known.get("held", ()))
        known["missing"] = {
            name: Absence(**_known(each, Absence._fields))
            for name, each in known.get("missing", {}).items()
        }
        known["history"] = [
            EarlierState(**_known(each, EarlierState._fields)) for each in known.get("history", ())
        ]
        known["stored"] = stored
        return Manifest(**known)
    except (AttributeError, KeyError, TypeError) as error:
        raise DamagedError(file, str(error)) from None


def _known(content: Mapping[str, object], names: Collection[str]) -> dict[str, Any]:
    """Leave out what a later version added, which needs no new format if it is optional."""
    return {name: content[name] for name in names if name in content}


def _by_start(stored: Iterable[Mapping[str, object]]) -> dict[int, WindowRecord]:
    records = (WindowRecord(**_known(each, WindowRecord._fields)) for each in stored)
    return {record.start: record for record in records}
