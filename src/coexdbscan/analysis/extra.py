"""The libraries of the `plot` extra, which a plain install lacks."""

from importlib.util import find_spec

from coexdbscan.errors import CoExDBSCANError

INSTALL = "pip install 'coexdbscan[plot]'"


class MissingExtraError(CoExDBSCANError, ImportError):
    """A plot or a report was asked for, and its library is not installed."""


def require(library: str) -> None:
    if find_spec(library) is None:
        raise MissingExtraError(f"plots and reports need {library}. Install it with: {INSTALL}")
