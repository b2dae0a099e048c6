"""Longitudes and latitudes for a grid that has only the axes of a projection."""

import os
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import MissingExtraError
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.decoding import decoded
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key, text, units_of
from coexdbscan.granules.misfits import MisfitError

_GRIDS_KEPT = 4
_MOST_CELLS_KEPT = 2**27  # a full disc at 1 km, in 2 GiB of temporary file
_METRES = {"m": 1.0, "meter": 1.0, "metre": 1.0, "km": 1e3, "kilometer": 1e3, "kilometre": 1e3}
_RADIANS = {"rad": 1.0, "radian": 1.0, "microradian": 1e-6, "urad": 1e-6, "degree": np.pi / 180}
_LOCK = threading.Lock()

_Parameters = tuple[tuple[str, str | float | tuple[float, ...]], ...]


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
            crs = pyproj.CRS.from_cf(mapping)
            is_rotated = crs.is_geographic
            globe = crs.source_crs if is_rotated else crs.geodetic_crs
            self.transformer = pyproj.Transformer.from_crs(crs, globe, always_xy=True)
        except KeyError as error:
            raise MisfitError(f"it lacks {error}") from None
        except (pyproj.exceptions.ProjError, TypeError, ValueError) as error:
            raise MisfitError(str(error)[:200]) from None
        factors = {"degree": 1.0, "": 1.0}
        if not is_rotated:
            metres = dict(_METRES)
            if mapping.get("grid_mapping_name") == "geostationary":
                height = float(np.asarray(mapping["perspective_point_height"]))
                metres |= {name: size * height for name, size in _RADIANS.items()}
            unit = crs.axis_info[0].unit_conversion_factor
            factors = {name: size / unit for name, size in metres.items()}
        self.x, self.y = (_scaled(axis, factors) for axis in (x, y))
        prime = crs.prime_meridian
        radians = float(prime.longitude) * float(prime.unit_conversion_factor) if prime else 0.0
        self.meridian = np.degrees(radians)
        self.is_kept = np.zeros(len(self.y), bool)
        self.lock = threading.Lock()
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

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


def _scaled(axis: _Axis, factors: Mapping[str, float]) -> NDArray[np.float64]:
    unit = axis.units.lower().partition("_")[0].removesuffix("s")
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
    file: GranuleFile, x: Array, y: Array, variables: Sequence[Array]
) -> tuple[ProjectedArray, ProjectedArray] | None:
    """Longitude and latitude, if `x` and `y` are the axes of a grid with a CF `grid_mapping`."""
    mapping = detection.grid_mapping(file, x, y, variables)
    if mapping is None:
        return None
    if detection.axis_role(x) == "lat" or detection.axis_role(y) == "lon":
        raise MisfitError(f"input.lon is {x.path} and input.lat is {y.path}: are they swapped?")
    axes = _axis(file, x), _axis(file, y)
    try:
        with _LOCK:
            positions = _positions(_parameters(mapping), *axes)
    except ImportError:
        raise MissingExtraError.of("a projected grid needs pyproj", "geo") from None
    except MisfitError as error:
        raise MisfitError(f"{mapping.path} cannot place this projected grid: {error}") from None
    return ProjectedArray(0, x, y, positions), ProjectedArray(1, x, y, positions)


def _axis(file: GranuleFile, array: Array) -> _Axis:
    values = decoded(file, array, array.read((slice(None),)))
    return _Axis(values.tobytes(), units_of(array))


def _parameters(mapping: Array) -> _Parameters:
    parameters: dict[str, str | float | tuple[float, ...]] = {}
    for name in mapping.attrs:
        if name.startswith("_") or name.isupper():  # the format's own
            continue
        value = np.ravel(np.asarray(mapping.attrs[name]))
        if value.dtype.kind in "iuf":
            numbers = tuple(map(float, value))
            parameters[name] = numbers[0] if len(numbers) == 1 else numbers
        else:
            parameters[name] = text(value)
    return tuple(sorted(parameters.items()))
