"""Daily swaths of a trace gas, with plumes of known size on a sloping background."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.errors import JobError

PIXEL_KM = 7.0
THRESHOLD_PPB = 20.0
_FIRST_DAY = np.datetime64("2019-01-01")
_CENTRE = 58.0, 38.0
_SHAPE = 160, 120  # scan lines, and pixels in each
_NOISE_PPB = 4.0
_SOURCES_KM = np.array([[-210, -330], [180, -220], [-120, 0], [200, 130], [-180, 320]], float)


def write_plumes(folder: str | os.PathLike, days: int = 90, seed: int = 0) -> pd.DataFrame:
    """Write one netCDF swath a day, of `ch4` in pixels 7 km wide, and return the true plumes.

    Five sources each emit on some days, and each has its own season. The background rises by
    60 ppb across the swath, so no fixed threshold finds them all. Clouds hide some pixels, though
    none in a plume.

    Returns
    -------
    pandas.DataFrame
        `window` (the day), `lon`, `lat` and `peak` in ppb. `area_km2` and `total_excess`, in
        ppb km², cover the part that is more than 20 ppb above the background.
    """
    if not 1 <= days <= 3660:
        raise JobError(f"days must be from 1 to 3660, not {days!r}")
    Path(folder).mkdir(parents=True, exist_ok=True)
    plumes = []
    for day in range(days):
        random = np.random.default_rng([seed, day])
        east, north = _swath(random)
        excess = np.zeros(_SHAPE)
        for number, source in enumerate(_SOURCES_KM):
            if random.random() < 0.55 + 0.4 * np.cos(2 * np.pi * (day / 150 - number / 5)):
                shape, truth = _plume(east, north, source, random)
                excess += shape
                plumes.append({"window": _FIRST_DAY + day, **truth})
        ch4 = 1850 + 0.04 * east - 0.035 * north + excess + random.normal(0, _NOISE_PPB, _SHAPE)
        phases = random.uniform(0, 2 * np.pi, 2)
        cloudy = np.sin(east / 70 + phases[0]) * np.sin(north / 95 + phases[1]) > 0.7
        ch4 = np.ma.masked_where(cloudy & (excess < 1), ch4)
        _write(Path(folder), _FIRST_DAY + day, *_positions(east, north), ch4)
    columns = ["window", "lon", "lat", "peak", "area_km2", "total_excess"]
    return pd.DataFrame(plumes, columns=columns).astype({"window": "datetime64[ns]"})


def _swath(random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Kilometres east and north of the centre. The track shifts from day to day."""
    along, across = (np.indices(_SHAPE).T - np.array(_SHAPE) / 2).T * PIXEL_KM
    across = across + random.uniform(-40, 40)
    tilt = np.radians(-8)
    east = across * np.cos(tilt) + along * np.sin(tilt)
    return east, along * np.cos(tilt) - across * np.sin(tilt)


def _positions(east: NDArray, north: NDArray) -> tuple[NDArray, NDArray]:
    """By the sinusoidal projection, which keeps areas."""
    lat = _CENTRE[1] + north / KM_PER_DEGREE
    return _CENTRE[0] + east / KM_PER_DEGREE / np.cos(np.radians(lat)), lat


def _plume(
    east: NDArray, north: NDArray, source: NDArray, random: np.random.Generator
) -> tuple[NDArray, dict[str, float]]:
    """A Gaussian that is stretched downwind of its source, and what is true of it."""
    peak, length, width = random.uniform([50, 18, 10], [120, 30, 15])
    angle = random.uniform(0, 2 * np.pi)
    wind = np.array([np.cos(angle), np.sin(angle)])
    middle = source + length * wind
    x, y = east - middle[0], north - middle[1]
    along, across = (x * wind[0] + y * wind[1]) / length, (y * wind[0] - x * wind[1]) / width
    lon, lat = _positions(*middle)
    spread = 2 * np.pi * length * width
    truth = {
        "lon": float(lon),
        "lat": float(lat),
        "peak": peak,
        "area_km2": spread * np.log(peak / THRESHOLD_PPB),
        "total_excess": spread * (peak - THRESHOLD_PPB),
    }
    return peak * np.exp(-(along**2 + across**2) / 2), truth


def _write(folder: Path, day: np.datetime64, lon: NDArray, lat: NDArray, ch4: NDArray) -> None:
    with netCDF4.Dataset(folder / f"plumes_{day}.nc", "w") as file:
        file.title = "Synthetic methane plumes; not measurements"
        dims = [file.createDimension(*each) for each in zip(("line", "pixel"), _SHAPE, strict=True)]
        time = file.createVariable("time", "f8", dims[:1])
        time.units, time[:] = f"seconds since {day} 09:00:00", np.arange(_SHAPE[0])
        for name, units, values in (
            ("lon", "degrees_east", lon),
            ("lat", "degrees_north", lat),
            ("ch4", "ppb", ch4),
        ):
            variable = file.createVariable(name, "f4", dims, fill_value=-999)
            variable.units, variable[:] = units, values
