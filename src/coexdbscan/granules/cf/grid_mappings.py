"""A CF grid mapping as a pyproj CRS, by the rules of CF's appendix F.

`pyproj.CRS.from_cf` departs from those rules in several ways, each of which would move a grid
without any error. So the attributes are first put in a form that it reads as CF means them.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from coexdbscan.granules.misfits import MisfitError

if TYPE_CHECKING:
    import pyproj

Attributes = dict[str, Any]

_FALSE_ORIGIN = ("false_easting", "false_northing")
_MOST_FALSE_METRES = 1e8
_ANGLE_TO_SKEW_GRID = 8814  # EPSG's code for that parameter
_NAMES_OF_THE_FIGURE = ("horizontal_datum_name", "reference_ellipsoid_name", "geographic_crs_name")
# Each mapping uses one name of a pair. pyproj takes a default where a file has only the other.
_SYNONYMS = (
    ("longitude_of_projection_origin", "longitude_of_central_meridian"),
    ("scale_factor_at_projection_origin", "scale_factor_at_central_meridian"),
)


def crs_of(mapping: Mapping[str, object], axis_metres: tuple[float, float]) -> "pyproj.CRS":
    """Return a mapping's CRS. `axis_metres` are the lengths of the units of x and y.

    Raises KeyError for a missing attribute, and MisfitError or pyproj's errors for a bad one.
    """
    import pyproj

    attributes: Attributes = dict(mapping)
    if "crs_wkt" in attributes or "spatial_ref" in attributes:
        return pyproj.CRS.from_cf(attributes)
    for first, second in (*_SYNONYMS, *map(reversed, _SYNONYMS)):
        if first in attributes:
            attributes.setdefault(second, attributes[first])
    _false_origin_in_metres(attributes, axis_metres)
    kind = attributes.get("grid_mapping_name")
    if kind in ("albers_conical_equal_area", "lambert_conformal_conic"):
        _with_two_parallels(attributes)
    elif kind == "polar_stereographic":
        _about_its_pole(attributes)
    _with_its_own_figure(attributes)
    crs = pyproj.CRS.from_cf(attributes)
    if kind == "oblique_mercator":
        return _with_north_up(crs, attributes["azimuth_of_central_line"])
    return crs


def _false_origin_in_metres(attributes: Attributes, axis_metres: tuple[float, float]) -> None:
    """CF gives it in the units of the axes. One that is too large for that is in metres already."""
    pairs = zip(_FALSE_ORIGIN, axis_metres, strict=True)
    converted = {name: attributes.get(name, 0.0) * metres for name, metres in pairs}
    if max(map(abs, converted.values())) < _MOST_FALSE_METRES:
        attributes.update(converted)


def _with_two_parallels(attributes: Attributes) -> None:
    """Given one, pyproj would put Albers's second on the equator, and Lambert's origin on it."""
    parallel = attributes["standard_parallel"]
    if isinstance(parallel, float):
        attributes["standard_parallel"] = parallel, parallel
        if attributes["grid_mapping_name"] == "lambert_conformal_conic":
            attributes.setdefault("latitude_of_projection_origin", parallel)


def _about_its_pole(attributes: Attributes) -> None:
    """pyproj knows only the longitude's former name, and takes the pole from the parallel."""
    former, current = "straight_vertical_longitude_from_pole", "longitude_of_projection_origin"
    if former not in attributes:
        attributes[former] = attributes[current]
    elif (attributes[former] - attributes.get(current, attributes[former])) % 360:
        raise MisfitError(
            f"its {former} is {attributes[former]:g}, but its {current} is "
            f"{attributes[current]:g}. CF gives both one meaning: delete the wrong one"
        )
    pole = attributes.get("latitude_of_projection_origin")
    if pole in (90, -90) and "standard_parallel" in attributes:
        attributes["standard_parallel"] = math.copysign(attributes["standard_parallel"], pole)


def _with_its_own_figure(attributes: Attributes) -> None:
    """Let the Earth's axes count before any name, and a semi-major axis alone give a sphere."""
    import pyproj

    major = attributes.get("semi_major_axis")
    if major and not (attributes.get("semi_minor_axis") or attributes.get("inverse_flattening")):
        names = {name: attributes[name] for name in _NAMES_OF_THE_FIGURE if name in attributes}
        if "inverse_flattening" not in attributes and set(names.values()) - {"unknown"}:
            named = pyproj.CRS.from_cf({"grid_mapping_name": "latitude_longitude", **names})
            if named.ellipsoid and abs(named.ellipsoid.semi_major_metre - major) < 1:
                return
        for name in "semi_major_axis", "semi_minor_axis", "inverse_flattening":
            attributes.pop(name, None)
        attributes.setdefault("earth_radius", major)
    if 6000 < attributes.get("earth_radius", 0) < 7000:  # some files give it in km
        attributes["earth_radius"] *= 1000
    if major or "earth_radius" in attributes:
        attributes.pop("horizontal_datum_name", None)


def _with_north_up(oblique: "pyproj.CRS", azimuth: float) -> "pyproj.CRS":
    """CF points to PROJ, whose y runs north at the centre. pyproj's runs along the central line."""
    import pyproj

    content = pyproj.CRS(oblique).to_2d().to_json_dict()
    for parameter in content.get("source_crs", content)["conversion"]["parameters"]:
        if parameter["id"]["code"] == _ANGLE_TO_SKEW_GRID:
            parameter["value"] = azimuth
    return pyproj.CRS.from_json_dict(content)
