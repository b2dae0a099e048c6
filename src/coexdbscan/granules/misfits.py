"""What can be wrong with an open granule. `open_granule` adds its name, for the user."""

from collections.abc import Mapping


class MisfitError(ValueError):
    """A granule is damaged, or does not fit the job."""


class MendableError(MisfitError):
    """A job does not fit a granule, but probably would with the keys `fix` under `input`."""

    def __init__(self, message: str, fix: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.fix = fix or {}


class UndeclaredFillError(MendableError):
    """Values look like fills that nothing declares. The job must say, so skipping is no cure."""


class PackingError(MisfitError):
    """The job must give `keys`, which are scale, offset or both, to unpack the array at `path`."""

    def __init__(self, message: str, path: str = "", keys: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.path, self.keys = path, keys
