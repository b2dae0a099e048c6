"""The `companions` key of a job: other files that hold part of each granule's arrays."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo, field_validator

from coexdbscan.job.paths import absolute, as_pattern, is_url
from coexdbscan.job.schema import Section, distinctive_regex


def _group_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError(
            f"{name!r} cannot be a name. Use letters, digits and _, as in `geo: FILES`"
        )
    return name


CompanionName = Annotated[str, AfterValidator(_group_name)]


class Companion(Section):
    """A file that goes with each granule. Its arrays appear in a group of the companion's name."""

    files: str
    """A name or glob without a `/` is looked for in each granule's folder.

    Anything else is a file, folder, glob, URL or list file, as for `granules`.
    """
    match: Annotated[str, distinctive_regex(r"A\d+\.\d+")] | None = None
    r"""A regular expression for the part of the name that both files share, such as `A\d+\.\d+`.

    Without it, a granule takes the file in its own folder, or the one file that `files` names.
    """

    @classmethod
    def expand(cls, value: object) -> object:
        return {"files": value} if isinstance(value, str | os.PathLike) else value

    @field_validator("files", mode="before")
    @classmethod
    def _locate(cls, value: object, info: ValidationInfo) -> str:
        files = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
        if not files:
            raise ValueError("must be a file name, a glob, a folder or a URL")
        if is_url(files) or "/" not in files:
            return files
        return absolute(files, as_pattern((info.context or {})["folder"]))

    @property
    def is_beside(self) -> bool:
        """Whether it is looked for in each granule's folder."""
        return "/" not in self.files
