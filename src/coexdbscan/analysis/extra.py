"""The libraries of the `plot` and `geo` extras, which a plain install lacks."""

from importlib.util import find_spec

from coexdbscan.errors import CoExDBSCANError

INSTALL = "pip install 'coexdbscan[plot]'"


class MissingExtraError(CoExDBSCANError, ImportError):
    """A plot, a report or an outline was asked for, and its library is not installed."""


def require(library: str) -> None:
    if find_spec(library) is None:
        raise MissingExtraError(f"plots and reports need {library}. Install it with: {INSTALL}")


def require_geo() -> None:
    for library in ("shapely", "pyproj", "geopandas"):
        if find_spec(library) is None:
            raise MissingExtraError(
                f"outlines need {library}. Install it with: pip install 'coexdbscan[geo]'"
            )
