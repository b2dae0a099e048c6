"""The `zarr.json` of a group or an array, with a checksum in its attributes."""

import json
from collections.abc import Mapping
from typing import Any

import google_crc32c

from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location, Put, put_now

METADATA = "zarr.json"
CHECKSUM = "checksum"
_ALGORITHM = "crc32c:"


class DamagedError(ResultError):
    """A file of a result is missing or, given a `cause`, is not what was written."""

    def __init__(self, path: Location, cause: str = "") -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    @property
    def finding(self) -> str:
        return f"{self.path} is damaged: {self.cause}" if self.cause else f"{self.path} is missing"

    def __str__(self) -> str:
        if self.cause:
            return f"{self.finding}. See `coexdbscan verify`."
        return (
            f"{self.finding}. If a later run has replaced it, open the result again. "
            "Otherwise see `coexdbscan verify`."
        )


def _checksum(content: Mapping[str, object], attributes: Mapping[str, object]) -> str:
    """It is of values and not of bytes, as Zarr's own tools may lay the file out anew."""
    fields = sorted(content.keys() - {"attributes", "consolidated_metadata"})
    text = json.dumps([[(name, content[name]) for name in fields], attributes])
    return f"{_ALGORITHM}{google_crc32c.value(text.encode()):08x}"


def encode_metadata(content: Mapping[str, object], attributes: Mapping[str, object]) -> bytes:
    content = {"zarr_format": 3, **content}
    checked = {**attributes, CHECKSUM: _checksum(content, attributes)}
    return json.dumps({**content, "attributes": checked}).encode()


def encode_group(attributes: Mapping[str, object]) -> bytes:
    return encode_metadata({"node_type": "group"}, attributes)


def decode_metadata(data: bytes, file: Location) -> dict[str, Any]:
    """Raise DamagedError if it fails its checksum. Format 1 has no checksum."""
    try:
        content = json.loads(data.decode())
        _check(content, content["attributes"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(file, str(error)) from None
    return content


def write_metadata(folder: Location, data: bytes, put: Put = put_now) -> None:
    """Write or replace the encoded metadata in `folder`."""
    folder.make_folder()
    put(folder / METADATA, data)


def read_metadata(folder: Location) -> dict[str, Any]:
    """Raise DamagedError if it is missing or damaged."""
    file = folder / METADATA
    try:
        return decode_metadata(file.get(), file)
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(file) from None


def _check(content: Mapping[str, object], attributes: Mapping[str, object]) -> None:
    """The checksum covers the attributes before it. Any after it are not ours."""
    covered: dict[str, object] = {}
    for name, value in attributes.items():
        # Either half marks it, so that damage to one cannot pass for format 1.
        if name == CHECKSUM or (isinstance(value, str) and value.startswith(_ALGORITHM)):
            if (name, value) != (CHECKSUM, _checksum(content, covered)):
                raise ValueError("its checksum fails")
            return
        covered[name] = value


def read_attributes(folder: Location) -> dict[str, Any]:
    return read_metadata(folder)["attributes"]
