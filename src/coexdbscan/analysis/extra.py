"""The libraries of the `plot` and `geo` extras, which a plain install lacks."""

from importlib.util import find_spec

from coexdbscan.errors import MissingExtraError

_GEO = "shapely", "pyproj", "geopandas"


def require(library: str) -> None:
    if find_spec(library) is None:
        raise MissingExtraError.of(f"plots and reports need {library}", "plot")


def has_geo() -> bool:
    return all(map(find_spec, _GEO))


def require_geo(what: str = "outlines") -> None:
    for library in _GEO:
        if find_spec(library) is None:
            raise MissingExtraError.of(f"{what} need {library}", "geo")
