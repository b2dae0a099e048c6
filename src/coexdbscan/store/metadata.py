"""The `zarr.json` of a group or an array, with a checksum in its attributes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c

from coexdbscan.errors import ResultError
from coexdbscan.storage.disk import OnDisk

METADATA = "zarr.json"
CHECKSUM = "checksum"
_ALGORITHM = "crc32c:"


class DamagedError(ResultError):
    """A file of a result is missing or, given a `cause`, is not what was written."""

    def __init__(self, path: Path, cause: str = "") -> None:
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


def _checksum(content: Mapping[str, Any], attributes: Mapping[str, Any]) -> str:
    """It is of values and not of bytes, as Zarr's own tools may lay the file out anew."""
    fields = sorted(content.keys() - {"attributes", "consolidated_metadata"})
    text = json.dumps([[(name, content[name]) for name in fields], attributes])
    return f"{_ALGORITHM}{google_crc32c.value(text.encode()):08x}"


def write_metadata(folder: Path, content: Mapping[str, Any], durable: bool = False) -> Path:
    """Write or replace the metadata in `folder`, and return its file."""
    content = {"zarr_format": 3, **content}
    attributes = content["attributes"]
    content["attributes"] = {**attributes, CHECKSUM: _checksum(content, attributes)}
    folder.mkdir(exist_ok=True)
    with OnDisk(folder / METADATA).create(durable) as file:
        file.write(json.dumps(content).encode())
    return folder / METADATA


def read_metadata(folder: Path) -> dict[str, Any]:
    """Raise DamagedError if it is missing or fails its checksum. Format 1 has no checksum."""
    try:
        with open(f"{folder}/{METADATA}", "rb", buffering=0) as file:  # noqa: PTH123 (quicker)
            content = json.loads(file.read().decode())
        _check(content)
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(folder / METADATA) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(folder / METADATA, str(error)) from None
    return content


def _check(content: Mapping[str, Any]) -> None:
    """The checksum covers the attributes before it. Any after it are not ours."""
    covered: dict[str, Any] = {}
    for name, value in content["attributes"].items():
        # Either half marks it, so that damage to one cannot pass for format 1.
        if name == CHECKSUM or (isinstance(value, str) and value.startswith(_ALGORITHM)):
            if (name, value) != (CHECKSUM, _checksum(content, covered)):
                raise ValueError("its checksum fails")
            return
        covered[name] = value


def read_attributes(folder: Path) -> dict[str, Any]:
    return read_metadata(folder)["attributes"]
