"""The libraries of the `plot` and `geo` extras, which a plain install lacks."""

from importlib.util import find_spec

from coexdbscan.errors import MissingExtraError


def require(library: str) -> None:
    if find_spec(library) is None:
        raise MissingExtraError.of(f"plots and reports need {library}", "plot")


def require_geo() -> None:
    for library in ("shapely", "pyproj", "geopandas"):
        if find_spec(library) is None:
            raise MissingExtraError.of(f"outlines need {library}", "geo")
