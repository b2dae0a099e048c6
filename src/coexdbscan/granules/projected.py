"""Longitudes and latitudes for a grid that has only the axes of a projection."""

import os
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import MissingExtraError
from coexdbscan.granules import corrections
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.attributes import numbers
from coexdbscan.granules.cf.decoding import Decoder, decoded
from coexdbscan.granules.cf.grid_mappings import crs_of
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key, text, units_of
from coexdbscan.granules.misfits import MisfitError

if TYPE_CHECKING:
    import pyproj

_GRIDS_KEPT = 4
_MOST_CELLS_KEPT = 2**27  # a full disc at 1 km, in 2 GiB of temporary file
_METRES = {"m": 1.0, "meter": 1.0, "metre": 1.0, "km": 1e3, "kilometer": 1e3, "kilometre": 1e3}
_RADIANS = {"rad": 1.0, "radian": 1.0, "microradian": 1e-6, "urad": 1e-6, "degree": np.pi / 180}
_LOCK = threading.Lock()

# Meteosat Third Generation's x is positive to the west, and nothing but this name says so. The
# source is Satpy's reader fci_l1c_nc, which cites the product's user guide.
_WESTWARD_MAPPING = "mtg_geos_projection"

_Value = str | float | tuple[float, ...]
_Parameters = tuple[tuple[str, _Value], ...]


class _Axis(NamedTuple):
    """Values as float64 bytes, so that they can be part of a cache's key."""

    values: bytes
    units: str


class _Positions:
    """The positions of one grid. A row is computed when first read, and kept for later granules.

    Rows are kept in a temporary file, because a full disc would take a worker's whole memory.
    """

    def __init__(self, parameters: _Parameters, x: _Axis, y: _Axis) -> None:
        import pyproj

        mapping = dict(parameters)
        try:
            metres = _metres_by_unit(mapping)
            sizes = metres.get(_unit_of(x), 1.0), metres.get(_unit_of(y), 1.0)
            crs = crs_of(mapping, sizes)
            self.transformer = _to_globe(crs)
        except KeyError as error:
            raise MisfitError(f"it lacks {error}") from None
        except (pyproj.exceptions.ProjError, TypeError, ValueError) as error:
            raise MisfitError(str(error)[:200]) from None
        factors = {"degree": 1.0, "": 1.0}
        if not crs.is_geographic:  # as a rotated pole's is
            unit = crs.axis_info[0].unit_conversion_factor
            factors = {name: size / unit for name, size in metres.items()}
        self.x, self.y = (_scaled(axis, factors) for axis in (x, y))
        self.is_corrected = self._differs_from_pyproj(mapping)
        prime = crs.prime_meridian
        radians = float(prime.longitude) * float(prime.unit_conversion_factor) if prime else 0.0
        self.meridian = np.degrees(radians)
        self.is_kept = np.zeros(len(self.y), bool)
        self.lock = threading.Lock()
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def _differs_from_pyproj(self, mapping: dict[str, _Value]) -> bool:
        """Whether pyproj's own reading, which release 0.2.0 used, puts some cells elsewhere."""
        import pyproj

        x, y = np.meshgrid(*(axis[:: len(axis) // 16 + 1] for axis in (self.x, self.y)))
        with suppress(KeyError, TypeError, ValueError, pyproj.exceptions.ProjError):
            theirs = _to_globe(pyproj.CRS.from_cf(mapping)).transform(x, y)
            ours = self.transformer.transform(x, y)
            return not np.allclose(theirs, ours, rtol=0, atol=1e-7, equal_nan=True)
        return False  # that release refused the mapping

    def rows(self, part: int, rows: range) -> NDArray[np.float64]:
        """Longitudes (`part` 0) or latitudes (1), of shape (rows, x). NaN is off the globe."""
        values = np.empty((len(rows), len(self.x)))
        with self.lock:
            is_kept = self.is_kept[rows]
            for place in np.flatnonzero(is_kept):
                os.preadv(self.file.fileno(), [values[place]], self._offset(part, rows[place]))
            if not is_kept.all():
                values[~is_kept] = self._compute(np.asarray(rows)[~is_kept])[part]
        return values

    def _offset(self, part: int, row: int) -> int:
        return (2 * row + part) * self.x.nbytes

    def _compute(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        both = np.array(self.transformer.transform(*np.meshgrid(self.x, self.y[rows])))
        both[:, ~np.isfinite(both).all(0)] = np.nan
        both[0] += self.meridian
        if len(self.x) * len(self.y) <= _MOST_CELLS_KEPT:
            with suppress(OSError):  # on a full disk, they are computed again
                for place, row in enumerate(rows.tolist()):
                    pair = [both[0, place].tobytes(), both[1, place].tobytes()]
                    written = os.pwritev(self.file.fileno(), pair, self._offset(0, row))
                    self.is_kept[row] = written == 2 * self.x.nbytes
        return both


_positions = lru_cache(maxsize=_GRIDS_KEPT)(_Positions)


def _to_globe(crs: "pyproj.CRS") -> "pyproj.Transformer":
    import pyproj

    globe = crs.source_crs if crs.is_geographic else crs.geodetic_crs
    return pyproj.Transformer.from_crs(crs, globe, always_xy=True)


def _metres_by_unit(mapping: Mapping[str, _Value]) -> dict[str, float]:
    """Return the length on the map of each unit that a projection's axes may have."""
    if mapping.get("grid_mapping_name") != "geostationary":
        return _METRES
    height = float(np.asarray(mapping["perspective_point_height"]))
    return _METRES | {name: size * height for name, size in _RADIANS.items()}


def _unit_of(axis: _Axis) -> str:
    return axis.units.lower().partition("_")[0].removesuffix("s")


def _scaled(axis: _Axis, factors: Mapping[str, float]) -> NDArray[np.float64]:
    unit = _unit_of(axis)
    if unit not in factors:
        known = ", ".join(filter(None, factors))
        raise MisfitError(f"an axis has the units {axis.units!r}, and not one of {known}")
    return np.frombuffer(axis.values) * factors[unit]


class ProjectedArray:
    """The longitude or latitude of each cell, under the path of the axis that stands for it."""

    def __init__(self, part: int, x: Array, y: Array, positions: _Positions) -> None:
        self.part, self.positions = part, positions
        self.path: str = (x, y)[part].path
        self.shape: tuple[int, ...] = (*y.shape, *x.shape)
        self.dims: tuple[str | None, ...] = (*y.dims, *x.dims)
        self.dtype: np.dtype = np.dtype(np.float64)
        self.attrs: Mapping[str, object] = {"units": ("degrees_east", "degrees_north")[part]}

    def read(self, key: Key) -> NDArray:
        rows = range(self.shape[0])[key[0]]
        if isinstance(rows, range):
            return self.positions.rows(self.part, rows)[:, key[1]]
        return np.asarray(self.positions.rows(self.part, range(rows, rows + 1))[0, key[1]])


def geographic(
    file: GranuleFile, lon: Decoder, lat: Decoder, variables: Sequence[Array]
) -> tuple[ProjectedArray, ProjectedArray] | None:
    """Longitude and latitude, if `lon` and `lat` decode the axes of a CF `grid_mapping`."""
    x, y = lon.array, lat.array
    mapping = detection.grid_mapping(file, x, y, variables)
    if mapping is None:
        return None
    if detection.axis_role(x) == "lat" or detection.axis_role(y) == "lon":
        raise MisfitError(f"input.lon is {x.path} and input.lat is {y.path}: are they swapped?")
    # A job that gives x a scale says which way it runs.
    is_westward = mapping.path.endswith(_WESTWARD_MAPPING) and lon.spec.scale is None
    if is_westward:
        corrections.note("the mirrored grids of Meteosat Third Generation")
    axes = _axis(file, lon, -1 if is_westward else 1), _axis(file, lat, 1)
    try:
        with _LOCK:
            positions = _positions(_parameters(mapping), *axes)
    except ImportError:
        raise MissingExtraError.of("a projected grid needs pyproj", "geo") from None
    except MisfitError as error:
        raise MisfitError(f"{mapping.path} cannot place this projected grid: {error}") from None
    if positions.is_corrected:
        corrections.note("grid mappings that were not read as CF defines them")
    return ProjectedArray(0, x, y, positions), ProjectedArray(1, x, y, positions)


def _axis(file: GranuleFile, decoder: Decoder, sign: int) -> _Axis:
    array, spec = decoder.array, decoder.spec
    stored = array.read((slice(None),))
    values = decoder.decode(decoder.native(stored))
    if spec.scale is not None or spec.offset is not None or spec.fill:
        with suppress(MisfitError):  # without the job's keys, the axis may make no sense
            if not np.array_equal(values, decoded(file, array, stored), equal_nan=True):
                corrections.note("a scale, offset or fill on a projection's axis")
    return _Axis((sign * values).tobytes(), units_of(array))


def _parameters(mapping: Array) -> _Parameters:
    """Return a mapping's attributes, with numbers as floats even where they are stored as text."""
    parameters: dict[str, _Value] = {}
    for name in mapping.attrs:
        if name.startswith("_") or name.isupper():  # the format's own
            continue
        value = np.ravel(np.asarray(mapping.attrs[name]))
        found = tuple(map(float, numbers(value))) if not name.endswith("_name") else ()
        parameters[name] = found[0] if len(found) == 1 else found or text(value)
    return tuple(sorted(parameters.items()))
